"""Picks the parts that hold HLO out of a stream of text, so that a long log is never in memory as a whole."""

from collections.abc import Iterator
from typing import IO

from hlolint.dump.files import MAX_FILE_BYTES
from hlolint.dump.log_text import blocks
from hlolint.dump.passages import next_header
from hlolint.hlo.errors import MAX_LINE_BYTES, HloError
from hlolint.hlo.text.fragments import find_instruction
from hlolint.units import format_bytes

_BLOCK = 64 << 10
_LONGEST_PAUSE = 4 << 20
"""Characters of other output in the middle of a module. After more, the module counts as cut short."""


class Stretch:
    """Lines in a row, with one module or with several that are interleaved."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.has_header = False
        self.holds_hlo = False
        self._parts: list[str] = []
        self._open_modules = self._open_braces = self._counted = self._pause = self._size = 0

    def add(self, text: str, *, is_header: bool) -> None:
        self._size += len(text)
        if self._size > MAX_FILE_BYTES:
            raise HloError(f"this module is over the limit of {format_bytes(MAX_FILE_BYTES)}", line=self.line)
        self._parts.append(text)
        self._open_modules += int(is_header)
        self.has_header |= is_header
        has_sign = is_header or bool(find_instruction(text)) or "ENTRY " in text or "file_name_id=" in text
        self.holds_hlo |= has_sign
        self._pause = 0 if has_sign else self._pause + len(text)

    @property
    def is_closed(self) -> bool:
        if not self.holds_hlo:
            return True
        for text in self._parts[self._counted :]:  # only now, since a file with one module never asks
            self._open_modules -= text.count("ENTRY ")
            self._open_braces += text.count("{") - text.count("}")
        self._counted = len(self._parts)
        return self._open_modules <= 0 and self._open_braces <= 0

    @property
    def has_ended(self) -> bool:
        if not self._pause:
            return False
        return self._pause > (_LONGEST_PAUSE if "\n" in self._parts[-1] else MAX_LINE_BYTES) or self.is_closed

    def following(self) -> "Stretch":
        return Stretch(self.line + sum(text.count("\n") for text in self._parts))

    def take_text(self) -> str:
        text, self._parts = "".join(self._parts), []
        return text.rstrip("\0")  # a file system can pad what a crash left


def stretches(stream: IO[str]) -> Iterator[Stretch]:
    stretch = Stretch(1)
    for text, is_header in _divided_at_headers(stream):
        if stretch.has_ended or (is_header and (stretch.is_closed or not stretch.has_header)):
            ended, stretch = stretch, stretch.following()
            if ended.holds_hlo:
                yield ended
        stretch.add(text, is_header=is_header)
    if stretch.holds_hlo:
        yield stretch


def _divided_at_headers(stream: IO[str]) -> Iterator[tuple[str, bool]]:
    """Pieces of text, and whether the first line of each has a module's header."""
    has_newlines = False
    for block in blocks(stream, _BLOCK):
        has_newlines |= "\n" in block
        text = block if has_newlines else block.replace("\r", "\n")
        start, position, is_header = 0, 0, False
        while (header := next_header(text, position)) >= 0:
            line_start = text.rfind("\n", 0, header) + 1
            if line_start > start:
                yield text[start:line_start], is_header
            start, is_header, position = line_start, True, text.find("\n", header) + 1 or len(text)
        yield text[start:], is_header
