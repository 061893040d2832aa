"""What a bundle records of how it was linted. It is only ever shown to the reader, and never applied."""

import json
import re
import zipfile
from collections.abc import Iterable, Iterator

from hlolint import __version__
from hlolint.engine.settings import Settings

NAME = "bundle.json"
VERSION = 1
_LARGEST = 1 << 16


def manifest(settings: Settings) -> str:
    fields = {"version": VERSION, "hlolint": __version__, "topology": settings.topology, "hosts": settings.hosts}
    return json.dumps(fields, indent=2) + "\n"


def missing_flags(paths: Iterable[str], settings: Settings) -> Iterator[str]:
    """A sentence for each bundle whose findings need a flag that this run lacks."""
    for path in paths:
        recorded = _read(path)
        topology = recorded.get("topology")
        flags = ["--hosts"] * (recorded.get("hosts") is True and not settings.hosts)
        if (
            isinstance(topology, str)
            and re.fullmatch(r"\w[\w.:\-]{0,79}", topology, re.ASCII)
            and not settings.topology
        ):
            flags.append(f"--topology {topology}")
        if flags:
            yield f"{path} was made with {' '.join(flags)}; add that to get the findings in its reports"


def _read(path: str) -> dict[str, object]:
    try:
        with zipfile.ZipFile(path) as archive, archive.open(NAME) as member:
            fields = json.loads(member.read(_LARGEST))
    except Exception:  # no bundle, or a damaged one, which the lint itself reports
        return {}
    return fields if isinstance(fields, dict) and fields.get("version") == VERSION else {}
