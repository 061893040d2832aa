"""Finds the ops that give a split dimension a size that its axes do not divide."""

from collections.abc import Callable, Iterator
from functools import partial

from hlolint.analysis.advice import is_in_shard_map
from hlolint.analysis.copies import MeshUse
from hlolint.analysis.splits import Uneven, cut_unevenly, loses_split, padded_dimensions, unfolded
from hlolint.api import Instruction, Shape, Value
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


def _by_shapes(use: MeshUse, *opcodes: str) -> Iterator[tuple[list[Instruction], tuple[int, ...], tuple[int, ...]]]:
    """The ops of each pair of shapes, with the dimensions of their operand and of their result."""
    kinds: dict[tuple[Shape, Shape], list[Instruction]] = {}
    for op in use.program.first.find(*opcodes):
        if op.shape.size >= _LEAST_ELEMENTS and op.operands:
            kinds.setdefault((op.operands[0].shape, op.shape), []).append(op)
    return ((ops, old.dims, new.dims) for (old, new), ops in kinds.items())


def _first_found(use: MeshUse, ops: list[Instruction], find: Callable[[Value], list[Uneven]]) -> list[Uneven]:
    """Ops of equal shapes may be split in other ways. One stands for each line, since layers repeat their lines."""
    by_line: dict[object, Instruction] = {}
    for op in ops:
        by_line.setdefault((op.metadata.frame_id, op.metadata.source), op)
    values = (use.account.graph.values(op)[0] for op in by_line.values() if _counts(op))
    return next(filter(None, map(find, values)), [])


def _axis_products(use: MeshUse) -> set[int]:
    """The numbers of parts that some of the axes make together."""
    found = {1}
    for axis in use.axes:
        found |= {ways * axis.size for ways in found}
    return found - {1}


def _reshaped(use: MeshUse) -> Iterator[Uneven]:
    possible = _axis_products(use)
    for ops, old, new in _by_shapes(use, "reshape"):
        cuts = [(old[own], new[index]) for own, index in unfolded(old, new)]
        if any(whole % ways == 0 and loses_split(part, ways) for whole, part in cuts for ways in possible):
            yield from _first_found(use, ops, lambda value: list(filter(None, [cut_unevenly(use.account, value)])))


def _resized(use: MeshUse) -> Iterator[Uneven]:
    def padded(changed: set[int], value: Value) -> list[Uneven]:
        dimensions = () if is_part_of_roll(value) else padded_dimensions(value, use.account.spec(value))
        return [found for found in dimensions if found.dimension in changed]

    possible = _axis_products(use)
    for ops, old, new in _by_shapes(use, *_RESIZING):
        changed = {index for index, sizes in enumerate(zip(old, new, strict=False)) if sizes[0] != sizes[1] > 1}
        growth = max((-(-new[index] // ways) * ways / new[index] for index in changed for ways in possible), default=1)
        # A slice that pads little also moves little. XLA gathers the operands of any uneven concatenation.
        costly = [op for op in ops if growth > (1 if op.opcode == "concatenate" else MUCH_PADDING)]
        yield from _first_found(use, costly, partial(padded, changed))
