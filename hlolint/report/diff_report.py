"""What `hlolint diff` prints, as text and as JSON."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hlolint.analysis.attribution import Attribution
from hlolint.analysis.changes import BufferChange, CollectiveChange
from hlolint.analysis.traffic import CollectiveRow
from hlolint.api import SEVERITIES, Place
from hlolint.hlo import Source
from hlolint.report.comparison import Comparison, Growth, ProgramChange, StepTimes
from hlolint.report.json_report import attribution_fields, finding_object, json_text
from hlolint.report.memory_report import Locate, buffer_object, describe
from hlolint.report.styled import Styled
from hlolint.report.terminal import finding_lines, join_blocks, problem_lines, wrapped
from hlolint.report.words import layer_and_phase, location, one_line, source_location
from hlolint.units import format_bytes, format_seconds
from hlolint.wording import plural, shorten

VERSION = 1
_MOST_ROWS = 10
_MOST_PROGRAMS = 10
_SMALL = 0.01
"""As a share of a program's peak, or of the largest change in it."""
_SMALL_PART_OF_STEP = 0.002
_STAGE_NAMES = {"input": "before optimizations", "partitioned": "after partitioning", "final": "final module"}


def _growth_object(growth: Growth | None) -> dict[str, Any] | None:
    return None if growth is None else {"old": growth.old, "new": growth.new, "percent": growth.percent}


def _step_fields(compared: Comparison | ProgramChange) -> dict[str, Any]:
    times = compared.times
    return {
        "flops": _growth_object(compared.flops),
        "seconds": _growth_object(times.step if times else None),
        "exposed_seconds": _growth_object(times.exposed if times else None),
    }


def _row_object(row: CollectiveRow | None) -> dict[str, Any] | None:
    if row is None:
        return None
    return {
        "bytes": row.bytes,
        "times": row.times,
        "total_bytes": row.total_bytes,
        "instruction": row.instruction,
        "shape": row.shape,
        "reason": row.reason,
        **attribution_fields(row),
    }


def _program_object(program: ProgramChange) -> dict[str, Any]:
    return {
        "old_module": program.old_name,
        "new_module": program.new_name,
        "stage": program.stage,
        "wire_bytes": _growth_object(program.wire),
        "peak_bytes": _growth_object(program.memory),
        **_step_fields(program),
        "collectives": [
            {
                "change": change.verb,
                "kind": change.row.kind,
                "axis": change.row.axis,
                "group_size": change.row.group_size,
                "growth_bytes": change.growth,
                "old": _row_object(change.old),
                "new": _row_object(change.new),
            }
            for change in program.collectives
        ],
        "buffers": [
            {"growth_bytes": change.growth, "count": abs(change.number), **buffer_object(change.buffer)}
            for change in program.buffers
        ],
    }


def render_json(comparison: Comparison) -> str:
    found = {
        "version": VERSION,
        "new_findings": [finding_object(finding) for finding in comparison.new_findings],
        "fixed_findings": [finding_object(finding) for finding in comparison.fixed_findings],
        "wire_bytes": _growth_object(comparison.wire),
        "peak_bytes": _growth_object(comparison.memory),
        **_step_fields(comparison),
        "programs": [_program_object(program) for program in comparison.programs],
        "exceeded": list(comparison.exceeded),
        "notes": list(comparison.notes),
        "skipped": [skip._asdict() for skip in comparison.skipped],
        "errors": [problem._asdict() for problem in comparison.errors],
    }
    return json_text(found)


def _signed(size: int) -> str:
    return ("+" if size > 0 else "-") + format_bytes(abs(size))


def _sends(row: CollectiveRow) -> str:
    return (f"{row.times:,} x " if row.times != 1 else "") + format_bytes(row.bytes)


class _ProgramLayout:
    def __init__(self, program: ProgramChange, locate: Locate, width: int) -> None:
        self.program, self.locate, self.width = program, locate, width

    def lines(self) -> Iterator[Styled]:
        program = self.program
        name = one_line(program.name)
        if not (program.old_name and program.new_name):
            name += f" (only in the {'new' if program.new_name else 'old'} dump)"
        elif program.old_name != program.new_name:
            name += f" (was {one_line(program.old_name)})"
        yield Styled(name, "bold")
        yield from self._step()
        if program.collectives:
            said = f"The bytes on the wire ({_STAGE_NAMES[program.stage]}) {program.wire.describe()}:"
            yield from wrapped(Styled("  "), said, self.width)
            yield from self._collectives()
        # The peak of the same total can fall on another moment, with other buffers, which is not worth reporting.
        if program.memory and program.memory.change:
            buffers = _notable_buffers(program)
            yield from wrapped(
                Styled("  "), f"The peak memory {program.memory.describe()}{':' if buffers else '.'}", self.width
            )
            for change in buffers[:_MOST_ROWS]:
                what = describe(change.buffer, abs(change.number))
                what = f"argument {what}" if change.buffer.role == "argument" else what
                yield from self._row(change.growth, what, change.buffer.source, is_old=change.number < 0)
            yield from self._rest([change.growth for change in buffers[_MOST_ROWS:]])

    def _step(self) -> Iterator[Styled]:
        flops, times = self.program.flops, self.program.times
        if flops and _is_notable(flops, max(flops)):
            yield from wrapped(Styled("  "), f"The FLOPs {flops.describe()}.", self.width)
        if times and (parts := _notable_times(times)):
            yield from wrapped(Styled("  "), f"The modelled step time {times.step.describe()}:", self.width)
            for name, growth in parts:
                amount = ("+" if growth.change > 0 else "-") + format_seconds(abs(growth.change))
                head = Styled(f"{amount:>13}  ", "red" if growth.change > 0 else "green")
                yield from wrapped(Styled.assemble(head), f"{name} {growth.describe()}", self.width)

    def _collectives(self) -> Iterator[Styled]:
        changes = sorted(self.program.collectives, key=lambda change: -abs(change.growth))
        for change in sorted(changes[:_MOST_ROWS], key=lambda change: -change.growth):
            row = change.row
            layer = layer_and_phase(Attribution(scope=row.scope, phase=row.phase))
            what = _describe_change(change) + (f" ({layer})" if layer else "")
            yield from self._row(change.growth, what, row.source, is_old=change.new is None)
            if change.new and change.new.reason and change.growth > 0:
                yield from wrapped(Styled(" " * 15), one_line(change.new.reason), self.width)
        yield from self._rest([change.growth for change in changes[_MOST_ROWS:]])

    def _row(self, growth: int, what: str, source: Source | None, *, is_old: bool) -> Iterator[Styled]:
        head = Styled(f"{_signed(growth):>13}  ", "red" if growth > 0 else "green")
        spot = Place(self.program.file, source=source)
        if not is_old:
            spot = self.locate(spot)
        elif source and os.path.isabs(source.file):  # the file on disk is the new one, so only its path is used
            spot = self.locate(spot)._replace(source_text=None)
        where = f", {'was at' if is_old else 'at'} {source_location(spot)}" if source else ""
        yield from wrapped(Styled.assemble(head), what + where, self.width)
        if code := one_line(spot.source_text or "").strip():
            yield Styled(" " * len(head) + shorten(code, self.width - len(head)), "dim")

    @staticmethod
    def _rest(growths: list[int]) -> Iterator[Styled]:
        if growths:
            yield Styled(f"{_signed(sum(growths)):>13}  in {plural(len(growths), 'smaller change')}", "dim")


def _describe_change(change: CollectiveChange) -> str:
    row = change.row
    what = f"{one_line(row.kind)} over {one_line(row.axis)} {change.verb}"
    if change.old and change.new:
        return f"{what} from {_sends(change.old)} to {_sends(change.new)}"
    return what if row.times == 1 else f"{what} ({_sends(row)})"


def _notable_buffers(program: ProgramChange) -> list[BufferChange]:
    return [change for change in program.buffers if abs(change.growth) >= _SMALL * abs(program.buffers[0].growth)]


def _is_notable(growth: Growth, whole: float) -> bool:
    return abs(growth.change) > _SMALL_PART_OF_STEP * whole


def _notable_times(times: StepTimes) -> list[tuple[str, Growth]]:
    parts = {"compute": times.compute, "memory-bound time": times.memory, "exposed communication": times.exposed}
    notable = [(name, growth) for name, growth in parts.items() if _is_notable(growth, max(times.step))]
    return sorted(notable, key=lambda part: -part[1].change)


def _changed_programs(comparison: Comparison) -> list[ProgramChange]:
    """Without the many small programs that JAX also compiles."""
    least = _SMALL * max(comparison.memory or (0,))
    most_flops = max((max(one.flops) for one in comparison.programs if one.flops), default=0)
    longest = max((max(one.times.step) for one in comparison.programs if one.times), default=0)
    return [
        program
        for program in comparison.programs
        if program.collectives
        or (program.memory and program.memory.change and max(program.memory) >= least)
        or (program.flops and _is_notable(program.flops, most_flops))
        or (program.times and any(_is_notable(part, longest) for part in program.times[1:]))
    ]


def _step_summary(comparison: Comparison) -> str:
    flops, times = comparison.flops, comparison.times
    said = f" The FLOPs {flops.describe()}." if flops and any(flops) else ""
    return said + (f" The modelled step time {times.step.describe()}." if times else "")


def _summary(comparison: Comparison, hidden: int, width: int) -> Iterator[Styled]:
    rules: dict[str, list[str]] = {}
    for skip in comparison.skipped:
        rules.setdefault(skip.reason, []).append(skip.rule)
    for reason, names in rules.items():
        yield from wrapped(Styled("skipped ", "dim"), f"{', '.join(names)}: {one_line(reason)}", width, "dim", indent=2)
    for note in comparison.notes:
        yield from wrapped(Styled(), note, width, "dim", indent=2)
    memory = f", and the peak memory {comparison.memory.describe()}" if comparison.memory else ""
    more = f" --format json also has the changes in {plural(hidden, 'more program')}." if hidden else ""
    compared = f"Compared {plural(len(comparison.programs), 'program')}"
    wire = f"The bytes on the wire {comparison.wire.describe()}"
    yield from wrapped(Styled(), f"{compared}. {wire}{memory}.{_step_summary(comparison)}{more}", width)
    counts = Counter(finding.severity for finding in comparison.new_findings)
    found = ", ".join(plural(counts[severity], f"new {severity}") for severity in SEVERITIES if counts[severity])
    fixed = f", {len(comparison.fixed_findings):,} fixed" if comparison.fixed_findings else ""
    is_bad = counts["error"] or comparison.exceeded or comparison.errors
    incomplete = ", but the comparison is incomplete" if comparison.errors else ""
    verdict = f"{found or 'No new findings'}{fixed}{incomplete}."
    yield Styled(verdict, "bold" if is_bad or found else "bold green")
    for sentence in comparison.exceeded:
        yield from wrapped(Styled("Failed: ", "bold red"), f"{one_line(sentence)}.", width, indent=2)


def render(comparison: Comparison, locate: Locate, width: int = 80) -> Styled:
    blocks = [list(finding_lines(finding, width)) for finding in comparison.new_findings]
    for finding in comparison.fixed_findings:
        head = Styled.assemble((f"fixed[{finding.rule}]", "bold green"), ": ")
        blocks.append(
            list(wrapped(head, f"{one_line(finding.message)} (was at {location(finding.at)})", width, indent=2))
        )
    changed = _changed_programs(comparison)
    blocks += [list(_ProgramLayout(program, locate, width).lines()) for program in changed[:_MOST_PROGRAMS]]
    blocks += [list(problem_lines(problem, width)) for problem in comparison.errors]
    if comparison.programs or comparison.new_findings:
        blocks.append(list(_summary(comparison, len(changed[_MOST_PROGRAMS:]), width)))
    return join_blocks(blocks)
