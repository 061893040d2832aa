"""A program's output, in which rules look for the errors that leave no other trace."""

import re
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from itertools import chain, islice, takewhile
from os.path import commonprefix
from string import ascii_letters
from typing import IO, NamedTuple

from hlolint.analysis.sources import is_library
from hlolint.dump.log_text import CLOCK, LONGEST_PREFIX, blocks
from hlolint.hlo import Source
from hlolint.patterns import deferred

_FRAME = deferred(
    r'File \\?"(?P<a>[^"\n]{1,1000}?)\\?", line (?P<a_line>\d{1,9})'  # Python
    r"|(?<![^\s│])(?P<b>[^\s:│]{1,1000}\.py):(?P<b_line>\d{1,9})(?:: in |, in | in |: $)",  # pytest, IPython and rich
    re.MULTILINE,
)
_PYTEST_LAST_FRAME = deferred(r"^(\S{1,1000}\.py):(\d{1,9}): \w+Error$", re.MULTILINE)
_PYTHON_TRACEBACK = "Traceback (most recent call last)"
_PYTEST_TRACEBACK = deferred(r"___ \S[^\n]{0,200} ___")
_LONGEST_TRACEBACK = 200
_LONGEST_WRAPPED = 2000
_LINES_AFTER_ERROR_NAME = 4
_NEIGHBOURS = 8
"""In lines."""
_BLOCK = 1 << 20
"""A message is read at least this far, which holds two lists of 65,536 devices."""
_BEFORE = 128 << 10
"""In characters."""
_ZEROS = str.maketrans("123456789", "0" * 9)


class Log:
    """Read once, from start to end, with a few megabytes in memory."""

    def __init__(self, name: str, stream: IO[str]) -> None:
        self.name = name
        self._stream = stream

    def messages(self, phrases: Collection[str]) -> Iterator["LogMessage"]:
        """One for each place that has one of the phrases, also where a line break divides it."""
        line, before, current = 1, "", ""
        for following in chain(blocks(self._stream, _BLOCK), [""]):
            text, start = before + current + following, len(before)
            hits = sorted((at, phrase) for phrase in phrases for at in _find(phrase, text, start, start + len(current)))
            for position, phrase in hits:
                line, start = line + text.count("\n", start, position), position
                message = LogMessage(self.name, line, phrase, text, position)
                if text.startswith(phrase, position) or any(message.readings()):
                    yield message
            line += text.count("\n", start, len(before) + len(current))
            before, current = (before + current)[-_BEFORE:], following


def _find(phrase: str, text: str, start: int, end: int) -> Iterator[int]:
    """Where the phrase may be. A line break leaves one of its halves whole."""
    first, second = phrase[: len(phrase) // 2].strip(), phrase[len(phrase) // 2 :].strip()
    for half, offset in ((first, 0), (second, phrase.rindex(second))):
        position = start - 1
        while (position := text.find(half, position + 1, end + len(half) - 1)) >= 0:
            if text.startswith(phrase, position - offset):
                if not offset:
                    yield position
            elif _may_be_divided(phrase, text, position, offset):
                yield position


def _may_be_divided(phrase: str, text: str, position: int, offset: int) -> bool:
    """A quick test, since half a phrase can be everyday words."""
    if offset:
        earliest = max(position - _BEFORE // 16, 0)
        starts = (phrase[:at] for at in range(1, offset + 1) if text.endswith(phrase[at:offset], earliest, position))
        return any(
            text.find(f"{end}\n", earliest, position) >= 0 for start in starts for end in {start, start.rstrip()}
        )
    line, newline, _ = text[position : position + len(phrase) + 1].partition("\n")
    return bool(newline) and phrase.startswith(line.rstrip())


@cache
def _with_any_spaces(phrase: str) -> re.Pattern[str]:
    return re.compile(r"\s*".join(map(re.escape, phrase.replace(" ", ""))))


class Reading(NamedTuple):
    """A message on one line, with single spaces."""

    before: str
    """The last words before the phrase."""
    after: str
    """What follows the phrase. It may be cut, and it may go on into other output."""


class LogMessage:
    """A place in a log that has one of a rule's `log_phrases`."""

    def __init__(self, file: str, line: int, phrase: str, text: str, position: int) -> None:
        self.file = file
        self.line = line
        self.phrase = phrase
        self._text, self._position = text, position
        earliest = max(position - _BEFORE, 0)
        self._start = text.rfind("\n", earliest, position) + 1 or earliest
        # The next message of its kind is no part of this one.
        self._end = _next(text, phrase, position + len(phrase), _next(text, "\n", position, position + _BLOCK))

    def readings(self) -> Iterator[Reading]:
        """As its line has it, and then joined with the next lines, in case it was wrapped. Take the first that fits."""
        yield from self._reading(self._text[self._start : self._position], self._text[self._position : self._end])
        yield from self._joined_readings

    @property
    def own_line(self) -> str:
        """With any prefix."""
        return self._text[self._start : _next(self._text, "\n", self._position, self._position + _BLOCK)]

    def surroundings(self, count: int) -> Iterator[tuple[list[str], list[str]]]:
        """The lines before its own, and those from its own on: first of its process alone, then of the whole log."""
        for prefix in self._prefixes:
            *earlier, lead = self._lines_before(prefix)[-count - 1 :] or [""]
            later = (line[1] for line in prefix.finditer(self._text, self._end, self._end + _BLOCK))
            yield earlier, [lead + self._text[self._position : self._end], *islice(later, count)]

    @cached_property
    def _joined_readings(self) -> list[Reading]:
        readings: list[Reading] = []
        rest = self._text[self._position : self._end]
        for prefix in self._prefixes:
            *earlier, lead = self._lines_before(prefix)[-2:] or [""]
            following = (line[1] for line in prefix.finditer(self._text, self._end, self._end + _BLOCK))
            later = list(takewhile(lambda line: self.phrase not in line, islice(following, _LONGEST_WRAPPED)))
            # A terminal breaks lines of equal length anywhere, and other tools break them at spaces.
            is_even = bool(later) and len(lead + rest) == len(later[0])
            for glue in ("", " ") if is_even else (" ", ""):
                readings += self._reading(glue.join([*earlier, lead]), glue.join([rest, *later]))
        return readings

    def _lines_before(self, prefix: re.Pattern[str]) -> list[str]:
        """Without their prefix. The last is its own, up to the phrase."""
        return prefix.findall("\n" + self._text[max(self._start - _BEFORE, 0) : self._position])

    def _reading(self, lead: str, rest: str) -> Iterator[Reading]:
        lead, size = lead[-LONGEST_PREFIX:], len(self.phrase)
        text = lead + rest
        found = _with_any_spaces(self.phrase).search(text, max(len(lead) - size, 0), len(lead) + 2 * size + 16)
        if found and found.start() <= len(lead) + 1:
            yield Reading(" ".join(text[: found.start()].split()), " ".join(text[found.end() :].split()))

    @cached_property
    def _prefixes(self) -> list[re.Pattern[str]]:
        """Patterns for the lines of its process, and for all lines, since a logger may mark only the first."""
        prefix = self._prefix()
        own = r"[\d:.,]+".join(map(re.escape, CLOCK.split(prefix)))
        near = "\n" + self._text[max(self._start - _BEFORE, 0) : self._end + _BEFORE]
        if not any(islice(re.finditer(rf"\n{own}", near), 1, 2)):  # it holds a counter
            own = r" *\d+".join(map(re.escape, re.split(r" *\d+", prefix)))
        return [re.compile(rf"\n{pattern}(.*)") for pattern in dict.fromkeys([own, ""])]

    def _prefix(self) -> str:
        """What its line and a line near it start with, apart from their digits."""
        text, earliest = self._text, max(self._start - _BEFORE, 0)
        lead = text[self._start : min(self._position, self._start + LONGEST_PREFIX)]
        nearby = [
            *text[earliest : self._start].rsplit("\n", _NEIGHBOURS),
            *text[self._end : self._end + _BEFORE].split("\n", _NEIGHBOURS)[1:],
        ]
        if (traceback := text.rfind(_PYTHON_TRACEBACK, earliest, self._start)) >= 0:
            nearby.append(text[text.rfind("\n", 0, traceback) + 1 : traceback])
        # A line that shares the error's name or the phrase as well is the same message from another process.
        name = re.search(r"(?:Error|Exception)\b", lead)
        too_long = name.end() if name else len(lead) + len(self.phrase) // 4
        masked = text[self._start : self._start + too_long].translate(_ZEROS)
        sizes = (len(commonprefix([masked, line[:too_long].translate(_ZEROS)])) for line in nearby)  # noqa: RUF071
        shared = [lead[:size].rstrip(ascii_letters) for size in sizes if size < too_long]
        # Spaces that only some lines have belong to their text.
        return max(shared, key=lambda prefix: (len(prefix.rstrip()), prefix.endswith(" "), -len(prefix)), default="")

    @cached_property
    def caller(self) -> Source | None:
        """The user's innermost frame in the traceback that ends at this message."""
        for prefix in self._prefixes:
            lines = self._lines_before(prefix)[-_LONGEST_TRACEBACK:]
            text = "\n".join(lines)
            sections = [match.end() for match in _PYTEST_TRACEBACK.finditer(text)]
            start = max([text.rfind(_PYTHON_TRACEBACK), *sections])
            if start >= 0 and re.search(r"(?:Error|Exception)\b", " ".join(lines[-_LINES_AFTER_ERROR_NAME:])):
                frames = [
                    Source(frame["a"] or frame["b"], int(frame["a_line"] or frame["b_line"]))
                    for frame in _FRAME.finditer(text, start)
                ]
                frames += self._last_frame_of_pytest() if start in sections else ()
                return next((frame for frame in reversed(frames) if not is_library(frame.file)), None)
        return None

    def _last_frame_of_pytest(self) -> list[Source]:
        following = islice(self._text[self._end : self._end + _BEFORE].split("\n", _NEIGHBOURS + 1), _NEIGHBOURS + 1)
        found = _PYTEST_LAST_FRAME.search("\n".join(following))
        return [Source(found[1], int(found[2]))] if found else []


def _next(text: str, sought: str, start: int, end: int) -> int:
    found = text.find(sought, start, end)
    return found if found >= 0 else min(end, len(text))
