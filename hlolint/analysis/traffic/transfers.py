"""Everything that a module sends between devices, in one form: collectives, sends, and traffic between TPU slices."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlolint.analysis.machine import IDS_PER_SLICE
from hlolint.analysis.traffic.patterns import Pattern, Style, regular_factors
from hlolint.graph import Runs, collectives, device_grid, ring_bytes, runs_of, transfer_pairs
from hlolint.hlo import DeviceGroups, Instruction, Module
from hlolint.hlo.syntax import integers

_STYLES: dict[str, Style] = {
    "all-to-all": "all-to-all",
    "ragged-all-to-all": "all-to-all",
    "collective-permute": "pairs",
    "send": "pairs",
}


class Transfer(NamedTuple):
    instruction: Instruction
    kind: str
    pattern: Pattern
    members: int
    """Of its largest group; for pairs, 2."""
    operand_bytes: int
    wire_bytes: int
    """What each device sends in one execution."""
    runs: Runs

    @property
    def group_size(self) -> int:
        """For pairs, the most devices that they link."""
        return max(self.pattern.largest_linked_set, 2) if self.pattern.style == "pairs" else self.members

    @property
    def shape(self) -> str:
        """Of the result on one device."""
        op = self.instruction
        shape = op.shape
        if op.opcode == "send":
            received = (recv for recv in op.module.find("recv") if recv.channel_id == op.channel_id)
            shape = next(received, op).shape
            shape = shape.elements[0] if shape.elements else shape
        elif self.kind == "reduce-scatter" and op.opcode == "all-reduce":  # a fusion with the slice that follows
            shape = op.computation.root.shape
        elif (index := op.info.result_index) is not None and index < len(shape.elements):
            shape = shape.elements[index]
        arrays = [f"{leaf.element_type}[{','.join(map(str, leaf.dims))}]" for leaf in shape.leaves]
        return arrays[0] if len(arrays) == 1 else f"({', '.join(arrays)})"

    @property
    def volume(self) -> float:
        """The bytes of one execution, in the unit that the pattern's `Load` is for."""
        if self.pattern.style != "ring":
            return self.operand_bytes
        return self.wire_bytes * self.members / max(self.members - 1, 1)


def find_transfers(module: Module, count: int, device_ids: Sequence[int] | None) -> list[Transfer]:
    """Over the `count` positions of the whole job. What never runs, or stays on its device, is left out."""
    patterns = _Patterns(count, _slice_positions(module, count, device_ids))
    transfers = []
    for collective in collectives(module):
        if (wire_bytes := collective.wire_bytes) and (runs := collective.runs).count:
            kind, groups = collective.effective_kind, collective.groups
            pattern = patterns.of(_STYLES.get(kind, "ring"), groups)
            sizes = groups.largest_size, collective.operand_bytes, wire_bytes
            transfers.append(Transfer(collective.instruction, kind, pattern, *sizes, runs))
    for send, kind, pattern in _sends(module, patterns, device_ids or ()):
        operand_bytes = send.operands[0].shape.bytes
        size = 2 if pattern.style == "pairs" else max(pattern.largest_linked_set, 2)
        wire_bytes, runs = ring_bytes(kind, operand_bytes, size), runs_of(send.computation)
        if wire_bytes and runs.count:
            transfers.append(Transfer(send, kind, pattern, size, operand_bytes, wire_bytes, runs))
    return transfers


class _Patterns:
    """Gives equal groups the same `Pattern`, so that each is routed once."""

    def __init__(self, count: int, slices: list[list[int]] | None) -> None:
        self._count = count
        self._slices = slices
        self._known: dict[object, Pattern] = {}
        self._seen: dict[tuple[Style, int], tuple[DeviceGroups, Pattern]] = {}

    def of(self, style: Style, groups: DeviceGroups) -> Pattern:
        """For groups that are numbered as the module does."""
        key = style, id(groups)  # comparing listed groups would take as long as they are
        if key not in self._seen:
            self._seen[key] = groups, self._build(style, groups)
        return self._seen[key][1]

    def _build(self, style: Style, groups: DeviceGroups) -> Pattern:
        if style != "pairs" and not self._slices and groups.order.count == self._count and groups.factors is not None:
            return self._shared(Pattern(style, self._count, groups.factors))
        if self._slices and all(0 <= member < len(self._slices[0]) for member in groups.order.ids):
            return self.listed(style, [[own[m] for m in group] for own in self._slices for group in groups.members])
        return self.listed(style, groups.members)

    def listed(self, style: Style, groups: Sequence[Sequence[int]]) -> Pattern:
        """For positions of the whole job. Groups that XLA would refuse give a pattern with no members."""
        if not all(0 <= member < self._count for group in groups for member in group):
            groups = ()
        factors = None if style == "pairs" else regular_factors(groups, self._count)
        return self._shared(Pattern(style, self._count, factors, tuple(tuple(group) for group in groups if group)))

    def _shared(self, pattern: Pattern) -> Pattern:
        key = pattern.style, pattern.factors, pattern.members if pattern.factors is None else None
        return self._known.setdefault(key, pattern)


def _slice_positions(module: Module, count: int, device_ids: Sequence[int] | None) -> list[list[int]] | None:
    """The positions in each slice, if the module is one slice's share of a larger job."""
    own = device_grid(module).devices
    if own == count or not device_ids:
        return None
    slices: dict[int, list[int]] = {}
    for position, device in enumerate(device_ids):
        slices.setdefault(device // IDS_PER_SLICE, []).append(position)
    return list(slices.values()) if all(len(positions) == own for positions in slices.values()) else None


def _sends(
    module: Module, patterns: _Patterns, device_ids: Sequence[int]
) -> Iterator[tuple[Instruction, str, Pattern]]:
    known: dict[tuple[str, str], Pattern] = {}
    for send in module.find("send"):
        attributes = send.frontend_attributes if send.operands else {}
        if target := attributes.get("_xla_megascale_target"):
            kind = attributes.get("_xla_megascale_transfer_type", "ONE_TO_ONE").lower().replace("_", "-")
            kind = "collective-permute" if kind == "one-to-one" or "->" in target else kind
            if (kind, target) not in known:
                style = _STYLES.get(kind, "ring")
                groups = _groups_across_slices(target, device_ids)
                known[kind, target] = patterns.listed(style, [g for g in groups if style != "pairs" or len(g) == 2])
            yield send, kind, known[kind, target]
        elif send.operands and (pairs := transfer_pairs(send)):
            yield send, "send", patterns.of("pairs", pairs)


def _groups_across_slices(target: str, device_ids: Sequence[int]) -> list[list[int]]:
    """Reads `{{100000,200000},...}`, `{{100003->200000},...}`, or `{1,2}x`: the same device of those slices."""
    position = {device: index for index, device in enumerate(device_ids)}
    slices, is_product, _ = target.partition("x")
    if is_product:
        own_ids = sorted({device % IDS_PER_SLICE for device in device_ids})
        groups = [[number * IDS_PER_SLICE + own for number in integers(slices)] for own in own_ids]
    else:
        groups = [list(integers(group.replace("->", ","))) for group in re.findall(r"\{[^{}]*\}", target)]
    return [[position[device] for device in group] for group in groups if all(d in position for d in group)]
