"""Finds the ops that give a split dimension a size that its axes do not divide."""

from collections.abc import Iterator

from hlolint.analysis.advice import is_in_shard_map
from hlolint.analysis.copies import MeshUse
from hlolint.analysis.splits import Uneven, cut_unevenly, loses_split, padded_dimensions, unfolded
from hlolint.api import Instruction, Shape
from hlolint.graph import runs_of

from .shifts import is_part_of_roll

MUCH_PADDING = 1.04
_LEAST_ELEMENTS = 1 << 12
_RESIZING = ("slice", "concatenate", "pad", "dynamic-slice")


def uneven_dimensions(use: MeshUse) -> list[list[Uneven]]:
    """Grouped by their axes. In each group, what the user stated comes first."""
    groups: dict[tuple[str, ...], list[Uneven]] = {}
    for found in (*_stated(use), *_reshaped(use), *_resized(use)):
        groups.setdefault(tuple(axis.name for axis in found.axes), []).append(found)
    return list(groups.values())


def _counts(op: Instruction) -> bool:
    """Inside a `shard_map`, shapes are one device's."""
    is_large = op.shape.size >= _LEAST_ELEMENTS
    return is_large and runs_of(op.computation).count > 0 and not is_in_shard_map(op)


def _stated(use: MeshUse) -> Iterator[Uneven]:
    account, module = use.account, use.program.first
    is_even: dict[tuple[Shape, object], bool] = {}
    for op in (*module.calls_having("constraint"), *module.entry.parameters):
        key = op.shape, op.attribute("sharding") or op.attribute("frontend_attributes")
        if key[1] and not is_even.get(key):
            value = account.graph.value(op)
            found = list(padded_dimensions(value, account.stated(value) or account.convert(op.sharding, value)))
            is_even[key] = not found
            yield from found if found and _counts(op) else ()


def _of_each_kind(use: MeshUse, *opcodes: str) -> Iterator[tuple[Instruction, tuple[int, ...], tuple[int, ...]]]:
    """The first op for each pair of shapes, with the dimensions of its operand and of its result."""
    seen = set()
    for op in use.program.first.find(*opcodes):
        if op.shape.size >= _LEAST_ELEMENTS and op.operands and (key := (op.operands[0].shape, op.shape)) not in seen:
            seen.add(key)
            yield op, op.operands[0].shape.dims, op.shape.dims


def _axis_products(use: MeshUse) -> set[int]:
    """The numbers of parts that some of the axes make together."""
    found = {1}
    for axis in use.axes:
        found |= {ways * axis.size for ways in found}
    return found - {1}


def _reshaped(use: MeshUse) -> Iterator[Uneven]:
    possible = _axis_products(use)
    for op, old, new in _of_each_kind(use, "reshape"):
        cuts = [(old[own], new[index]) for own, index in unfolded(old, new)]
        may_lose = any(whole % ways == 0 and loses_split(part, ways) for whole, part in cuts for ways in possible)
        if may_lose and _counts(op) and (found := cut_unevenly(use.account, use.account.graph.values(op)[0])):
            yield found


def _resized(use: MeshUse) -> Iterator[Uneven]:
    possible = _axis_products(use)
    for op, old, new in _of_each_kind(use, *_RESIZING):
        changed = {index for index, sizes in enumerate(zip(old, new, strict=False)) if sizes[0] != sizes[1] > 1}
        growths = [-(-new[index] // ways) * ways / new[index] for index in changed for ways in possible]
        # A slice that pads little also moves little. XLA gathers the operands of any uneven concatenation.
        if max(growths, default=1) > (1 if op.opcode == "concatenate" else MUCH_PADDING) and _counts(op):
            value = use.account.graph.values(op)[0]
            padded = () if is_part_of_roll(value) else padded_dimensions(value, use.account.spec(value))
            yield from (found for found in padded if found.dimension in changed)
