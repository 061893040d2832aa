"""What the inventory asks of a log: whether it is text, holds a module, or says that the dump lacks files."""

import os
import re
from contextlib import suppress

from hlolint.dump.embedded import holds_hlo
from hlolint.dump.files import DumpError, DumpFile, Problem
from hlolint.dump.log_text import blocks
from hlolint.dump.names import foreign_suffix, parse_file_name
from hlolint.patterns import deferred

_CHUNK = 1 << 20
"""In characters."""
_LONGEST_MESSAGE = 8192
_WRITE_FAILURE = deferred(
    r"Could not (?:write XLA (?:debug )?data to (?P<path>[^\n]{1,4096}?): "
    r"|create directory(?:: [^\n]{1,4096}\. Error: | [^\n]{1,4096} for dumping))[^\r\n]{0,4096}"
)


def require_text(log: DumpFile) -> None:
    """Raises `DumpError` for a file in which no message could ever be found."""
    if reason := foreign_suffix(log.basename):
        raise DumpError(log.name, reason)
    with log.open_text() as stream:
        head = stream.read(4096)
    if 3 * head.count("\ufffd") > len(head) and re.search("[\0-\x06]", head):  # not just an older encoding
        raise DumpError(log.name, "is not text, so it was not read as a log; if it is compressed, unpack it first")


def prints_a_module(log: DumpFile) -> bool:
    """False if it cannot be read, which the search for messages reports."""
    with suppress(DumpError), log.open_text() as stream:
        return any(map(holds_hlo, blocks(stream, _CHUNK)))
    return False


def write_failure(log: DumpFile) -> Problem | None:
    """XLA goes on when it cannot write a file of the dump, and only logs that. Raises `DumpError`."""
    line, text = 1, ""
    with log.open_text() as stream:
        while chunk := stream.read(_CHUNK):
            line += text.count("\n", 0, max(len(text) - _LONGEST_MESSAGE, 0))
            text = text[-_LONGEST_MESSAGE:] + chunk + stream.readline(_LONGEST_MESSAGE)
            if found := next(filter(_may_lose_modules, _WRITE_FAILURE.finditer(text)), None):
                cause = found[0].rpartition("; ")[2].rpartition(": ")[2][:200]
                message = f"XLA could not write all of the dump ({cause}), so programs may be missing from it"
                return Problem(log.name, line + text.count("\n", 0, found.start()), message)
    return None


def _may_lose_modules(failure: re.Match[str]) -> bool:
    """In a healthy dump, the file of a kernel can have a name that is too long."""
    name = parse_file_name(os.path.basename(failure["path"] or ""))
    return "name too long" not in failure[0] or bool(name and name.stage)


def tail(log: DumpFile, size: int) -> str:
    """The last `size` characters. Raises `DumpError`."""
    text = ""
    with log.open_text() as stream:
        while chunk := stream.read(_CHUNK):
            text = (text + chunk)[-size:]
    return text
