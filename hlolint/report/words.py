"""Wording that every format shares."""

import re
from collections import Counter

from hlolint.api import SEVERITIES, Finding, Place
from hlolint.dump import Problem
from hlolint.engine.result import Result
from hlolint.units import plural

_UNPRINTABLE = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(text: str) -> str:
    """Spells out control characters, so that text from a dump cannot steer a terminal. Line breaks stay."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda char: " " if char[0] == "\t" else ascii(char[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def dump_location(spot: Place | Problem) -> str:
    return one_line(spot.file or "") + (f":{spot.line}" if spot.line else "")


def source_location(spot: Place) -> str | None:
    return f"{one_line(spot.source_path or spot.source.file)}:{spot.source.line}" if spot.source else None


def notes_of(finding: Finding) -> list[str]:
    """The rule's own notes, then what folding did."""
    notes = list(finding.notes)
    if finding.count > 1 or finding.programs > 1:
        places = [plural(finding.count, "time")] * (finding.count > 1)
        places += [f"in {finding.programs:,} programs"] * (finding.programs > 1)
        notes.append(f"this occurs {' '.join(places)}; the first is shown")
    if finding.also:
        notes.append(f"also seen by {', '.join(finding.also)}")
    return notes


def tally(result: Result) -> str:
    """`1 error, 2 warnings`, or `no findings`."""
    counts = Counter(finding.severity for finding in result.findings)
    return ", ".join(plural(counts[severity], severity) for severity in SEVERITIES if counts[severity]) or "no findings"


def what_was_read(result: Result) -> str:
    """`2 programs (4 files, 1,024 instructions; cpu, up to 8 devices)`."""
    files = len({module.file for module in result.modules})
    sizes = f"{plural(files, 'file')}, {plural(sum(module.instructions for module in result.modules), 'instruction')}"
    devices = {program.devices for program in result.programs} or {1}
    machine = sorted({one_line(program.backend) for program in result.programs if program.backend})
    machine.append("up to " * (len(devices) > 1) + plural(max(devices), "device"))
    return f"{plural(len(result.programs), 'program')} ({sizes}; {', '.join(machine)})"
