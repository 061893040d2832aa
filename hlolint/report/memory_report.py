"""What `hlolint memory` prints, as text and as JSON."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hlolint.analysis.attribution import Attribution
from hlolint.analysis.memory import Buffer, Group, MemoryProfile
from hlolint.api import Place
from hlolint.dump import Problem
from hlolint.hlo import Source
from hlolint.hlo.op_names import layer_kind
from hlolint.report.json_report import attribution_fields, json_text
from hlolint.report.styled import Styled
from hlolint.report.terminal import join_blocks, problem_lines, wrapped
from hlolint.report.words import layer_and_phase, one_line, source_location
from hlolint.units import format_bytes
from hlolint.wording import plural, shorten

VERSION = 1
CPU_CAVEAT = (
    "A CPU figure is only a rough guide to an accelerator's: the compilers fuse, widen and recompute differently."
)
_GROUPS = 10
_ROWS_IN_GROUP = 3
_SMALL = 0.01
"""A program below this share of the largest gets one line, and a group below this share of its program is summed up."""
_TRAITS = {
    "saved-by-scan": "saved by a scan",
    "stacked-by-loop": "stacked by a loop",
    "gathered": "all-gathered",
    "donated": "donated",
    "not-donated": "not donated",
}

Locate = Callable[[Place], Place]
"""Adds the path and the text of the source line, if the file is available."""


class Unmeasured(NamedTuple):
    module: str
    file: str
    reason: str


class MemorySurvey(NamedTuple):
    profiles: list[MemoryProfile]
    """Largest first."""
    unmeasured: list[Unmeasured]
    errors: list[Problem]


def _source(source: Source | None) -> dict[str, Any] | None:
    return source._asdict() if source else None


def buffer_object(buffer: Buffer) -> dict[str, Any]:
    return {
        "bytes": buffer.size,
        "padding_bytes": buffer.size - buffer.data_size,
        "shape": buffer.shape,
        "role": buffer.role,
        "name": buffer.name,
        "instruction": buffer.instruction,
        **attribution_fields(buffer.attribution),
        "trait": buffer.trait or None,
        "copies": buffer.copies,
    }


def _profile_object(profile: MemoryProfile) -> dict[str, Any]:
    return {
        "module": profile.module,
        "file": profile.file,
        "backend": profile.backend,
        "device": profile.device_name,
        "device_bytes": profile.device_memory,
        "refused": profile.is_refused,
        "peak_bytes": profile.total,
        "argument_bytes": profile.arguments,
        "output_bytes": profile.outputs,
        "temporary_bytes": profile.temporaries,
        "constant_bytes": profile.constants,
        "explained_bytes": profile.explained,
        "peak": {"instruction": profile.peak_instruction, "source": _source(profile.peak_source)},
        "buffers": [buffer_object(buffer) for buffer in sorted(profile.buffers, key=lambda buffer: -buffer.size)],
        "notes": [note for note in (profile.gap, CPU_CAVEAT if profile.backend == "cpu" else "") if note],
    }


def render_json(survey: MemorySurvey) -> str:
    found = {
        "version": VERSION,
        "programs": [_profile_object(profile) for profile in survey.profiles],
        "skipped": [one._asdict() for one in survey.unmeasured],
        "errors": [problem._asdict() for problem in survey.errors],
    }
    return json_text(found)


def _share(part: int, whole: int) -> str:
    percent = 100 * part / whole if whole else 100
    return "<1%" if 0 < percent < 1 else f"{percent:.0f}%"


def _heading(profile: MemoryProfile, width: int) -> Iterator[Styled]:
    memory, style = profile.device_memory, "bold"
    needs = f"{one_line(profile.module)} needs {format_bytes(profile.total)} on each device"
    if memory:
        needs += f": {_share(profile.total, memory)} of {format_bytes(memory)} ({one_line(profile.device_name or '')})"
        style = "bold red" if profile.total > memory else style
    if profile.is_refused:
        needs += ", and the compiler refused it"
    yield from wrapped(Styled(), needs, width, style, indent=2)
    yield Styled("  " + one_line(profile.file), "dim")
    donated = sum(buffer.size for buffer in profile.buffers if buffer.trait == "donated")
    parts = {"arguments": profile.arguments, "outputs": profile.outputs, "temporaries": profile.temporaries}
    if profile.constants >= _SMALL * profile.total > 0:
        parts["constants"] = profile.constants
    for name, size in parts.items() if any(parts.values()) else ():
        remark = f"  (and {format_bytes(donated)} in donated arguments)" if name == "outputs" and donated else ""
        yield Styled(f"  {name:<12}{format_bytes(size):>9} {_share(size, profile.total):>4}{remark}")


def describe(buffer: Buffer, count: int = 1) -> str:
    """`2 x f32[8,128], saved by a scan (decoder/mlp, forward)`. Of numbered layers, the first is named."""
    facts = [(f"{count:,} x " if count > 1 else "") + one_line(buffer.shape)]
    if buffer.role == "argument":
        name = one_line(buffer.name)
        facts[0] = f"{facts[0]} such as {name}" if count > 1 else f"{name}: {facts[0]}"
    elif buffer.role != "temporary":
        facts.append(buffer.role)
    if buffer.size - buffer.data_size >= _SMALL * buffer.size:
        facts.append(f"padded from {format_bytes(count * buffer.data_size)}")
    facts += [_TRAITS[buffer.trait]] if buffer.trait else []
    if buffer.copies > 1:
        facts.append(f"replicated {buffer.copies:,} times")
    layer = layer_and_phase(buffer.attribution)
    return ", ".join(facts) + (f" ({layer})" if layer else "")


def _group_lines(
    group: Group, profile: MemoryProfile, locate: Locate, width: int, *, is_whole: bool
) -> Iterator[Styled]:
    spot = locate(Place(profile.file, source=group.source))
    head = f"{format_bytes(group.size):>10} {_share(group.size, profile.total):>4}  "
    label = source_location(spot) or one_line(group.label)
    if len(group.buffers) == 1 and group.buffers[0].role == "argument":
        yield from wrapped(Styled(head, "bold"), "argument " + describe(group.buffers[0]), width)
        return
    code, room = one_line(spot.source_text or "").strip(), width - len(head) - len(label) - 2
    yield Styled.assemble(
        (head, "bold"), (label, "bold blue"), ("  " + shorten(code, room) if code and room > 15 else "", "dim")
    )
    alike: dict[Buffer, list[Buffer]] = {}
    for buffer in group.buffers:
        kind = Attribution(scope=layer_kind(buffer.attribution.scope), phase=buffer.attribution.phase)
        alike.setdefault(buffer._replace(name="", instruction="", attribution=kind), []).append(buffer)
    rows = sorted(alike.values(), key=lambda row: -row[0].size * len(row))
    if not is_whole:
        rows = [row for row in rows if row[0].size * len(row) >= _SMALL / 100 * group.size]
    shown = rows if is_whole or len(rows) <= _ROWS_IN_GROUP + 1 else rows[:_ROWS_IN_GROUP]
    for row in shown:
        size = Styled(" " * len(head) + f"{format_bytes(row[0].size * len(row)):>9}  ")
        yield from wrapped(size, describe(row[0], len(row)), width)
    if rest := [buffer for row in rows[len(shown) :] for buffer in row]:
        size_of_rest = format_bytes(sum(buffer.size for buffer in rest))
        yield Styled(" " * len(head) + f"{size_of_rest:>9}  {plural(len(rest), 'other buffer')}", "dim")


def _profile_lines(profile: MemoryProfile, locate: Locate, width: int, *, is_whole: bool) -> Iterator[Styled]:
    yield from _heading(profile, width)
    if profile.groups:
        where = source_location(locate(Place(profile.file, source=profile.peak_source)))
        during = f", while `{one_line(profile.peak_instruction)}` runs" if profile.peak_instruction else ""
        yield Styled()
        yield from wrapped(Styled("  "), f"Live at the peak{during}{f' ({where})' if where else ''}:", width)
    shown = profile.groups
    if not is_whole:
        shown = tuple(g for rank, g in enumerate(shown[:_GROUPS]) if not rank or g.size >= _SMALL / 10 * profile.total)
    for group in shown:
        yield from _group_lines(group, profile, locate, width, is_whole=is_whole)
    listed = sum(group.size for group in shown)
    said = [f"This list explains {_share(listed, profile.total)} of the total."] if shown else []
    if rest := sum(len(group.buffers) for group in profile.groups[len(shown) :]):
        said.append(f"--all adds {plural(rest, 'smaller buffer')} ({format_bytes(profile.explained - listed)}).")
    if profile.gap:
        said.append(f"Buffers are missing, because {profile.gap}.")
    elif profile.total - profile.explained >= _SMALL * profile.total > 0:
        gaps = format_bytes(profile.total - profile.explained)
        said.append(f"Gaps between buffers, and space for buffers that are live at other times, take {gaps}.")
    yield from wrapped(Styled("  "), " ".join(said), width)


def _closing_lines(survey: MemorySurvey, small: list[MemoryProfile], width: int) -> Iterator[Styled]:
    said = []
    if small:
        largest = f"{one_line(small[0].module)} ({format_bytes(small[0].total)})"
        said.append(f"--all also shows {plural(len(small), 'smaller program')}, of which the largest is {largest}.")
    for reason, count in Counter(one.reason for one in survey.unmeasured).items():
        first = one_line(next(one.module for one in survey.unmeasured if one.reason == reason))
        others = f" and {count - 1:,} more" if count > 1 else ""
        said.append(f"Skipped {first}{others}: {reason}.")
    if any(profile.backend == "cpu" for profile in survey.profiles):
        said.append(CPU_CAVEAT)
    if any(profile.device_memory is None for profile in survey.profiles):
        said.append("To compare with a device's size, name the machine with --topology.")
    for sentence in said:
        yield from wrapped(Styled(), sentence, width, indent=2)


def render(survey: MemorySurvey, locate: Locate, width: int = 80, *, is_whole: bool = False) -> Styled:
    """Small programs and small buffers are only summed up, unless `is_whole`."""
    least = 0 if is_whole or not survey.profiles else _SMALL * survey.profiles[0].total
    blocks = [
        list(_profile_lines(one, locate, width, is_whole=is_whole)) for one in survey.profiles if one.total >= least
    ]
    blocks += [list(problem_lines(problem, width)) for problem in survey.errors]
    blocks.append(list(_closing_lines(survey, [one for one in survey.profiles if one.total < least], width)))
    return join_blocks(block for block in blocks if block)
