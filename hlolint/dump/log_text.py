"""What all readers of a log share: its text in pieces of bounded size, and the parts of a line's prefix."""

from collections.abc import Iterator
from typing import IO

from hlolint.patterns import deferred

CLOCK = deferred(r"\d\d?:\d\d:\d\d(?:[.,]\d+)?|(?<![\d.])\d+\.\d+(?![\d.])|\d{10,}")
"""A time of day, or a count of seconds. It differs between the lines of one process."""
LONGEST_PREFIX = 1000
WORD = r"[\w.\-]+"

_COLOUR = deferred(r"(?:\x1b|\\u001b|\\x1b)\[[0-9;]*[A-Za-z]")
_SPELLED_ESCAPE = deferred(r"\\(?:u001b|x1b)")


def blocks(stream: IO[str], size: int) -> Iterator[str]:
    """Whole lines, without colours and with `\\n` at their ends. Only a line longer than `size` is divided."""
    while block := stream.read(size) + stream.readline(size):
        if "\r" in block:
            block = block.replace("\r\r\n", "\n").replace("\r\n", "\n")
        yield _COLOUR.sub("", block) if "\x1b" in block or ("\\" in block and _SPELLED_ESCAPE.search(block)) else block
