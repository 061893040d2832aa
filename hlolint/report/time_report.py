"""What `hlolint time` prints, as text and as JSON."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from textwrap import wrap
from typing import Any, NamedTuple

from hlolint.analysis.step import SMALL_OPS, StepTotals, TimeRow, TimeTable
from hlolint.dump import Problem
from hlolint.hlo.op_names import layer_kind
from hlolint.report.json_report import attribution_fields, json_text
from hlolint.report.words import one_line
from hlolint.units import format_flops, format_seconds
from hlolint.wording import plural

VERSION = 1
_BOUNDS = {
    "compute": "compute",
    "memory": "memory bandwidth",
    "launches": "the launches of small kernels",
    "communication": "communication",
}
_MOST_ROWS, _MOST_COLLECTIVES, _MOST_OTHER_PROGRAMS = 4, 3, 3
_SMALL = 0.005
"""Of the step's time."""
_LEAST_IN_LAYERS = 0.25
"""Where less of the time is in named layers, the costliest of them says little about the step."""


def render_json(tables: Sequence[TimeTable], errors: Sequence[Problem]) -> str:
    found = {"version": VERSION, "programs": list(map(_table_object, tables)), "errors": [e._asdict() for e in errors]}
    return json_text(found)


def _table_object(table: TimeTable) -> dict[str, Any]:
    totals = table.totals

    def timed(figure: object) -> object:
        return figure if totals.topology else None

    return {
        "module": totals.program,
        "file": totals.file,
        "stage": totals.stage,
        "devices": totals.devices,
        "topology": totals.topology,
        "is_per_device": totals.is_per_device,
        "is_scheduled": totals.is_scheduled,
        "matmul_flops": totals.matmul_flops,
        "kernel_flops": totals.kernel_flops,
        "flops_by_type": totals.flops_by_kind,
        "seconds": timed(totals.seconds),
        "compute_seconds": timed(totals.compute_seconds),
        "memory_seconds": timed(totals.memory_seconds),
        "exposed_seconds": timed(totals.exposed_seconds),
        "communication_seconds": timed(totals.communication_seconds),
        "peak_share": timed(totals.share(totals.seconds_at_peak)),
        "bound": timed(totals.bound),
        "notes": list(totals.notes),
        "rows": [
            {
                "kind": row.work,
                "op": row.op,
                "seconds": timed(row.seconds),
                "hidden_seconds": timed(row.hidden_seconds),
                "share": totals.share(row.seconds),
                "times": row.times,
                "flops": None if row.work == "unknown" else row.flops,
                "bytes": row.bytes,
                "instructions": row.instructions,
                "instruction": row.instruction,
                **attribution_fields(row.origin),
                "axis": row.axis,
                "shape": row.shape,
                "reason": row.reason,
            }
            for row in table.rows
        ],
    }


class _RowGroup(NamedTuple):
    name: str
    rows: list[TimeRow]

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)


def _grouped(rows: Iterable[TimeRow], name_of: Callable[[TimeRow], str | None]) -> list[_RowGroup]:
    """The costliest first, without the rows that have no name."""
    groups: dict[str, list[TimeRow]] = {}
    for row in rows:
        if name := name_of(row):
            groups.setdefault(name, []).append(row)
    return sorted((_RowGroup(*group) for group in groups.items()), key=lambda group: -group.seconds)


def _layers_of(rows: Iterable[TimeRow]) -> list[_RowGroup]:
    """A model's numbered layers are taken together, as `block_*/mlp`."""
    groups = _grouped(rows, lambda row: row.origin.scope and f"/{layer_kind(row.origin.scope)}")
    return [group._replace(name=_pattern({row.origin.scope or "" for row in group.rows})) for group in groups]


def _pattern(paths: set[str]) -> str:
    pieces = zip(*(re.findall(r"\d+|\D+", path) for path in sorted(paths)), strict=False)
    return "".join(same[0] if len(set(same)) == 1 else "*" for same in pieces)


def _for_any_layer(reason: str | None) -> str:
    return re.sub(r"`[^`]*`", lambda name: layer_kind(name[0]), reason or "")


def line_of(row: TimeRow) -> str | None:
    source = row.origin.source
    return f"{os.path.basename(source.file)}:{source.line}" if source else None


def _lines_of(rows: Iterable[TimeRow]) -> list[_RowGroup]:
    groups = _grouped(rows, lambda row: row.origin.source and f"{row.origin.source.file}:{row.origin.source.line}")
    return [group._replace(name=line_of(group.rows[0]) or "") for group in groups]


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def headline(totals: StepTotals) -> str:
    devices = plural(totals.devices, "device")
    if not totals.topology:
        return f"{devices}, time not known"
    time = f"{'over ' if totals.gap else ''}~{format_seconds(totals.seconds)}"
    return f"{time} a step, modelled for {devices} of {totals.topology}"


def verdict(totals: StepTotals) -> str:
    bound = f"Bound by {_BOUNDS[totals.bound]}. " if totals.topology and totals.bound else ""
    return bound + _flops_sentence(totals)


def _flops_sentence(totals: StepTotals) -> str:
    if not totals.flops:
        return "It has no matrix products."
    kinds = [(kind, flops / totals.flops) for kind, flops in totals.flops_by_kind.items()]
    mix = ", ".join(f"{percent(share)} {kind}" for kind, share in kinds if share >= _SMALL)
    mix = kinds[0][0] if kinds[0][1] >= 1 - _SMALL else mix
    who = "Each device does" if totals.is_per_device else "All devices together do"
    peak = f", at {percent(totals.share(totals.seconds_at_peak))} of peak FLOP/s" if totals.topology else ""
    return f"{who} {format_flops(totals.flops)} ({mix}){peak}."


def render_text(tables: Sequence[TimeTable], width: int, *, shows_all: bool) -> str:
    """The first of `tables` fills one screen, and the others get a line."""
    shown = tables if shows_all else tables[:1]
    blocks = [block for table in shown for block in _TableLayout(table, width, shows_all=shows_all).blocks()]
    blocks.append(list(_other_programs([table.totals for table in tables[len(shown) :]], width)))
    return "".join(f"{text}\n" for text in ["\n\n".join("\n".join(block) for block in blocks if block)] if text)


def _other_programs(others: Sequence[StepTotals], width: int) -> Iterator[str]:
    def described(totals: StepTotals) -> str:
        if not totals.is_per_device:
            return f"{totals.program} (not partitioned)"
        figure = f"~{format_seconds(totals.seconds)}" if totals.topology else format_flops(totals.flops)
        return f"{totals.program} ({figure})"

    if others:
        named = ", ".join(map(described, others[:_MOST_OTHER_PROGRAMS]))
        more = ", ..." if len(others) > _MOST_OTHER_PROGRAMS else ""
        yield from _wrapped(f"--all also shows {plural(len(others), 'other program')}: {named}{more}", width)


def _wrapped(text: str, width: int, head: str = "", indent: int = 0) -> list[str]:
    options: dict[str, Any] = {"break_on_hyphens": False, "break_long_words": False}
    return wrap(one_line(text), width, initial_indent=head, subsequent_indent=" " * (indent or len(head)), **options)


class _TableLayout:
    def __init__(self, table: TimeTable, width: int, *, shows_all: bool) -> None:
        self.totals, self.rows, self.width, self.shows_all = table.totals, table.rows, width, shows_all

    def blocks(self) -> Iterator[list[str]]:
        yield list(self._heading())
        if self.totals.is_per_device and self.totals.seconds:
            yield list(self._parts())
            layers = _layers_of(self.rows)
            if self.shows_all or self.totals.share(sum(layer.seconds for layer in layers)) >= _LEAST_IN_LAYERS:
                yield self._section("Layers", layers, _MOST_ROWS, self._layer)
            lines = _lines_of(self.rows)
            yield self._section("Lines", lines, _MOST_ROWS, self._line)
            if not lines:
                ops = _grouped(self.rows, lambda row: None if row.op == SMALL_OPS else row.op)
                yield self._section("Ops (the dump has no source lines)", ops, _MOST_ROWS, self._layer)
            yield self._section(self._collectives_title(), self._collectives(), _MOST_COLLECTIVES, self._transfer)
        yield list(self._notes())

    def _heading(self) -> Iterator[str]:
        yield from _wrapped(f"{self.totals.program}: {headline(self.totals)}", self.width)
        yield from _wrapped(verdict(self.totals), self.width)

    def _figures(self, seconds: float) -> str:
        time = f"{'~' + format_seconds(seconds) if seconds else '0':>9}" if self.totals.topology else ""
        return f" {time} {percent(self.totals.share(seconds)):>4}  "

    def _entry(self, seconds: float, text: str) -> list[str]:
        return _wrapped(text, self.width, self._figures(seconds))

    def _parts(self) -> Iterator[str]:
        totals = self.totals
        if not totals.topology:
            yield "Shares of the time, modelled for a typical accelerator"
        yield from self._entry(totals.compute_seconds, "compute")
        yield from self._entry(totals.memory_seconds, "memory-bound kernels")
        if totals.communication_seconds:
            hidden = max(totals.communication_seconds - totals.exposed_seconds, 0.0)
            yield from self._entry(totals.exposed_seconds, f"exposed communication{self._hidden(hidden)}")

    def _hidden(self, seconds: float) -> str:
        if self.totals.share(seconds) < _SMALL:
            return ""
        amount = f"~{format_seconds(seconds)}" if self.totals.topology else percent(self.totals.share(seconds))
        return f" ({amount} more is hidden)"

    def _section(
        self, title: str, groups: list[_RowGroup], most: int, lines_of: Callable[[_RowGroup], list[str]]
    ) -> list[str]:
        if not self.shows_all:
            groups = [group for group in groups[:most] if self.totals.share(group.seconds) >= _SMALL]
        return [*_wrapped(title, self.width), *(line for group in groups for line in lines_of(group))] if groups else []

    def _layer(self, group: _RowGroup) -> list[str]:
        """A long path loses its start, which most layers share."""
        head, name = self._figures(group.seconds), one_line(group.name)
        room = self.width - len(head)
        return [head + (name if len(name) <= room or self.shows_all else f"...{name[3 - room :]}")]

    def _line(self, group: _RowGroup) -> list[str]:
        ops = [op.name for op in _grouped(group.rows, lambda row: row.op) if op.seconds >= group.seconds / 5]
        return self._entry(group.seconds, f"{group.name}  {', '.join(ops)}")

    def _collectives_title(self) -> str:
        shares = [(axis.name, self.totals.share(axis.seconds)) for axis in _grouped(self.rows, lambda row: row.axis)]
        axes = [f"{name} {percent(share)}" for name, share in shares[:_MOST_COLLECTIVES] if share >= _SMALL]
        return "Collectives, by exposed time" + (f" ({', '.join(axes)})" if len(shares) > 1 and axes else "")

    def _collectives(self) -> list[_RowGroup]:
        """Those that differ only in phase or in the number of their layer are taken together."""
        rows = (row for row in self.rows if row.work == "communication")
        return _grouped(
            rows, lambda row: f"{row.op} {row.axis} {row.shape} {line_of(row)} {_for_any_layer(row.reason)}"
        )

    def _transfer(self, group: _RowGroup) -> list[str]:
        row, times = group.rows[0], sum(row.times for row in group.rows)
        shape = row.shape if len(row.shape or "") <= 40 else plural((row.shape or "").count("["), "array")
        where = f", at {line_of(row)}" if row.origin.source else ""
        hidden = self._hidden(sum(row.hidden_seconds for row in group.rows))
        lines = self._entry(group.seconds, f"{times:,} x {row.op} of {shape} over {row.axis}{where}{hidden}")
        return lines + _wrapped(
            _pattern({row.reason or "" for row in group.rows}), self.width, " " * len(self._figures(0.0))
        )

    def _notes(self) -> Iterator[str]:
        if kernels := _grouped((row for row in self.rows if row.work == "unknown"), lambda row: row.op):
            shown = kernels if self.shows_all else kernels[:_MOST_ROWS]
            names = ", ".join(map(self._unknown_kernel, shown))
            more = f" and {len(kernels) - len(shown):,} more" if kernels[len(shown) :] else ""
            text = f"the work of {names}{more}. Only the bytes are priced, so the step may take longer"
            yield from _wrapped(text, self.width, "unknown: ", indent=2)
        for note in self.totals.notes:
            yield from _wrapped(note, self.width, "note: ", indent=2)

    @staticmethod
    def _unknown_kernel(group: _RowGroup) -> str:
        where = f", at {line_of(group.rows[0])}" if group.rows[0].origin.source else ""
        return f"{group.name} ({plural(sum(row.times for row in group.rows), 'run')}{where})"
