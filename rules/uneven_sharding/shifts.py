"""Tells an uneven dimension that is only a step of a shift, as the 7 in `concatenate([new, x[:-1]])` of 8 rows."""

from hlolint.analysis.splits import Uneven
from hlolint.api import Value

_JOINS = ("concatenate", "pad")


def is_part_of_roll(cut: Value) -> bool:
    """XLA knows the slices that are joined again as a rotation, and pads none of them."""
    graph = cut.graph

    def is_roll(join: Value) -> bool:
        parts = graph.operands(join) if join.opcode == "concatenate" else []
        is_of_one_array = all(one.opcode == "slice" and graph.operands(one) == graph.operands(cut) for one in parts)
        return len(parts) == 2 and is_of_one_array and join.shape.dims == cut.operands[0].shape.dims

    return cut.opcode == "slice" and any(is_roll(use.value) for use in graph.readers(cut))


def shift_of(found: Uneven) -> int:
    """By how many places a slice and a join, in either order, move an array whose length stays. 0 if they do not."""
    value, graph, axis = found.value, found.value.graph, found.dimension
    for reader in (use.value for use in graph.readers(value) if use.kind == "read" and found.is_padded):
        if value.opcode == "slice" and reader.opcode in _JOINS and reader.shape.dims == value.operands[0].shape.dims:
            return _offset(reader, value, axis) - _start(value, axis)
        if value.opcode in _JOINS and reader.opcode == "slice":
            for whole in (one for one in graph.operands(value) if one.shape.dims == reader.shape.dims):
                return _offset(value, whole, axis) - _start(reader, axis)
    return 0


def _start(cut: Value, axis: int) -> int:
    return sum(start for start, *_ in cut.instruction.slice_bounds[axis : axis + 1])


def _offset(join: Value, part: Value, axis: int) -> int:
    if join.opcode == "pad":
        return sum(low for low, *_ in join.instruction.padding[axis : axis + 1])
    parts = join.graph.operands(join)
    return sum(one.shape.dims[axis] for one in parts[: parts.index(part)]) if part in parts else 0
