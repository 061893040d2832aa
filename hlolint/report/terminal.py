"""The report for people, in the style of rustc. It is built from `Styled`, so nothing from a dump is read as markup."""

import textwrap
from collections.abc import Iterable, Iterator

from hlolint.api import Finding, Place
from hlolint.dump import Problem
from hlolint.engine.result import Result
from hlolint.report.styled import Styled
from hlolint.report.words import (
    dump_location,
    how_it_was_read,
    layer_and_phase,
    left_out,
    notes_of,
    one_line,
    origin_remarks,
    printable,
    skipped_by_reason,
    source_location,
    verdict,
    what_was_read,
)
from hlolint.wording import shorten

_COLOURS = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
_FRAME = "bold blue"


def wrapped(head: Styled, body: str, width: int, style: str = "", indent: int | None = None) -> Iterator[Styled]:
    """The first line of `body` is prose. Later ones are drawings or code, and stay as they are."""
    prose, *verbatim = printable(body).split("\n")
    margin = " " * (len(head) if indent is None else indent)
    lines = textwrap.wrap(
        prose,
        width,
        initial_indent=" " * len(head),
        subsequent_indent=margin,
        break_long_words=False,
        break_on_hyphens=False,
    )
    yield Styled.assemble(head, (lines[0][len(head) :] if lines else "", style))
    yield from (Styled(line, style) for line in lines[1:])
    if max(map(len, verbatim), default=0) + len(margin) > width:
        margin = margin[:4]
    yield from (Styled((margin + line).rstrip()) for line in verbatim)


def join_blocks(blocks: Iterable[Iterable[Styled]]) -> Styled:
    """Each block is a list of lines. An empty line goes between blocks."""
    return Styled("\n\n").join(Styled("\n").join(block) for block in blocks)


class _FindingLayout:
    def __init__(self, finding: Finding, width: int) -> None:
        self.finding = finding
        self.width = width
        spots = (finding.at, *finding.related)
        numbers = [number for spot in spots for number in (spot.line, spot.source and spot.source.line) if number]
        self.gutter = len(str(max(numbers, default=10)))
        self.room = max(width - self.gutter - 3, 30)

    def lines(self) -> Iterator[Styled]:
        finding, colour = self.finding, _COLOURS[self.finding.severity]
        head = Styled.assemble((f"{finding.severity}[{finding.rule}]", colour), (": ", "bold"))
        yield from wrapped(head, one_line(finding.message), self.width, "bold", indent=self.gutter + 3)
        yield from self._place(finding.at, None, "-->", "^", colour)
        for previous, spot in zip((finding.at, *finding.related), finding.related, strict=False):
            yield from self._place(spot, previous, ":::", "-", _FRAME)
        yield self._row()
        for label, body in [
            *origin_remarks(finding.at),
            *(("note", note) for note in notes_of(finding)),
            ("help", finding.help),
        ]:
            if body:
                yield from wrapped(
                    Styled.assemble((" " * self.gutter + " = ", _FRAME), (f"{label}: ", "bold")), body, self.width
                )

    def _row(self, number: int | None = None, text: str = "", style: str = "") -> Styled:
        return Styled.assemble((f"{number or '':>{self.gutter}} |", _FRAME), (f" {text}" if text else "", style))

    def _pointer(self, arrow: str, location: str) -> Styled:
        return Styled.assemble((" " * self.gutter + arrow + " ", _FRAME), location)

    def _place(self, spot: Place, previous: Place | None, arrow: str, mark: str, colour: str) -> Iterator[Styled]:
        if previous:
            yield self._row()
        already_shown = (previous.source, self.finding.at.source) if previous else ()
        shows_source = spot.source is not None and spot.source not in already_shown
        if spot.source and shows_source:
            layer = f" ({layer_and_phase(spot)})" if previous and spot.scope else ""
            yield self._pointer(arrow, f"{source_location(spot)}{layer}")
            if code := one_line(spot.source_text or "").strip():
                yield self._row(spot.source.line, shorten(code, self.room))
            arrow = ":::"
            if spot.file == spot.source.file:
                yield from self._label(spot.message, 0, colour)
                return
        if shows_source or not (previous and previous.file == spot.file and spot.excerpt):
            yield self._pointer(arrow, dump_location(spot))
        if spot.excerpt is None:
            yield from self._label(spot.message, 0, colour)
            return
        rows, start, end = spot.excerpt.rows(self.room)
        text = rows[-1]
        start, end = len(one_line(text[:start])), len(one_line(text[:end]))
        yield from (self._row(None if index else spot.line, one_line(row)) for index, row in enumerate(rows))
        underline, label = " " * start + mark * max(end - start, 1), one_line(spot.message)
        if len(underline) + len(label) < self.room:
            yield self._row(None, f"{underline} {label}".rstrip(), colour)
        elif len(label) < start:
            yield self._row(None, label.rjust(start - 1) + underline[start - 1 :], colour)
        else:
            yield self._row(None, underline, colour)
            yield from self._label(label, max(min(start, self.room - len(label)), 0), colour)

    def _label(self, label: str, column: int, colour: str) -> Iterator[Styled]:
        for line in textwrap.wrap(one_line(label), self.room - column, break_on_hyphens=False):
            yield self._row(None, " " * column + line, colour)


def finding_lines(finding: Finding, width: int) -> Iterator[Styled]:
    return _FindingLayout(finding, width).lines()


def problem_lines(problem: Problem, width: int) -> Iterator[Styled]:
    location = dump_location(problem)
    head = Styled.assemble(("error", _COLOURS["error"]), (": ", "bold"))
    yield from wrapped(head, f"{location}: {problem.message}" if location else problem.message, width, indent=2)


def summary_lines(result: Result, width: int) -> Iterator[Styled]:
    for skip in skipped_by_reason(result):
        yield from wrapped(Styled("skipped ", "dim"), skip, width, "dim", indent=2)
    for sentence in left_out(result):
        yield from wrapped(Styled(), sentence, width, "dim")
    on_machine = f" for {one_line(result.topology)}" if result.topology else ""
    yield from wrapped(Styled(), f"Read {what_was_read(result)} {how_it_was_read(result)}{on_machine}.", width)
    worst = "error" if result.errors else result.findings[0].severity if result.findings else None
    yield Styled(verdict(result), _COLOURS[worst] if worst else "bold green")


def render(result: Result, width: int = 80) -> Styled:
    blocks = [finding_lines(finding, width) for finding in result.findings]
    blocks += [problem_lines(problem, width) for problem in result.errors]
    if result.modules or result.logs:
        blocks.append(summary_lines(result, width))
    return join_blocks(blocks)
