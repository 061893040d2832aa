"""Which dimensions of an op's operands become which dimension of its result."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

from hlolint.hlo.attributes import INDEXING_KEYS
from hlolint.hlo.ir import Instruction
from hlolint.hlo.ops import DimensionMap

Dimensions = list[tuple[int, int]]
"""(operand number, dimension)."""


def operand_dimensions(op: Instruction, dimension: int) -> Dimensions:
    """Empty if the dimension is new, or if the op's row has no map."""
    operands, name = op.operands, op.info.dimensions
    found = _MAPS[name](op, dimension) if name and operands else []
    return [(n, axis) for n, axis in found if n < len(operands) and 0 <= axis < operands[n].shape.rank]


def _reshape(op: Instruction, dimension: int) -> Dimensions:
    """The dimensions that start at the same place in row-major order."""
    start, dims = prod(op.shape.dims[:dimension]), op.operands[0].shape.dims
    return [(0, axis) for axis in range(len(dims)) if prod(dims[:axis]) == start]


def reshape_groups(old: Sequence[int], new: Sequence[int]) -> list[tuple[list[int], list[int]]]:
    """The dimensions that a reshape merges or splits together, before and after it, without those of size 1."""
    groups: list[tuple[list[int], list[int]]] = []
    if prod(old) != prod(new) or 0 in old:
        return groups
    rests = [[axis for axis, size in enumerate(shape) if size > 1] for shape in (old, new)]
    while rests[0]:
        group: tuple[list[int], list[int]] = [rests[0].pop(0)], [rests[1].pop(0)]
        while (old_size := prod(old[a] for a in group[0])) != (new_size := prod(new[a] for a in group[1])):
            side = int(new_size < old_size)
            group[side].append(rests[side].pop(0))
        groups.append(group)
    return groups


def _other_axes(operand: Instruction, *left_out: int) -> list[int]:
    return [axis for axis in range(operand.shape.rank) if axis not in left_out]


def _reduce(op: Instruction, dimension: int) -> Dimensions:
    return [(0, axis) for axis in _other_axes(op.operands[0], *op.dimensions)[dimension : dimension + 1]]


def _dot(op: Instruction, dimension: int) -> Dimensions:
    """The result has the batch dimensions, then the free ones of each side."""
    batch: Dimensions = []
    free: Dimensions = []
    for number, (side, operand) in enumerate(zip(("lhs", "rhs"), op.operands, strict=False)):
        batch_dims, contracted = op.integers(f"{side}_batch_dims"), op.integers(f"{side}_contracting_dims")
        batch += [(number, axis) for axis in batch_dims[dimension : dimension + 1]]
        free += [(number, axis) for axis in _other_axes(operand, *batch_dims, *contracted)]
    return batch or free[dimension - len(op.integers("lhs_batch_dims")) :][:1]


def _gather(op: Instruction, dimension: int) -> Dimensions:
    offset_dims = op.integers("offset_dims")
    if dimension in offset_dims:
        kept = _other_axes(op.operands[0], *op.integers("collapsed_slice_dims"), *op.integers("operand_batching_dims"))
        return [(0, axis) for axis in kept[offset_dims.index(dimension) :][:1]]
    position = sum(axis not in offset_dims for axis in range(dimension))
    return [(1, axis) for axis in _other_axes(op.operands[-1], *op.integers("index_vector_dim"))[position:][:1]]


def _convolution(op: Instruction, dimension: int) -> Dimensions:
    inputs, _, outputs = op.string("dim_labels").partition("->")
    label = outputs[dimension : dimension + 1]
    return [(0, inputs.find(label))] if label not in ("", "f") else []


_MAPS: dict[DimensionMap, Callable[[Instruction, int], Dimensions]] = {
    "same": lambda op, dimension: [(number, dimension) for number in range(len(op.operands))],
    "first": lambda _, dimension: [(0, dimension)],
    "broadcast": lambda op, dimension: [(0, axis) for axis, to in enumerate(op.dimensions) if to == dimension],
    "transpose": lambda op, dimension: [(0, axis) for axis in op.dimensions[dimension : dimension + 1]],
    "reshape": _reshape,
    "reduce": _reduce,
    "dot": _dot,
    "gather": _gather,
    "convolution": _convolution,
}


def worked_dimensions(op: Instruction, number: int) -> list[int]:
    """The dimensions of an operand along which the op moves or combines elements, although the result has them too."""
    dims = op.operands[number].shape.dims
    if op.opcode in ("sort", "concatenate", "reverse", "scan"):
        return list(op.dimensions)
    if op.opcode == "fft":
        return list(range(len(dims) - len(op.integers("fft_length")), len(dims)))
    if op.opcode in ("slice", "dynamic-slice", "pad", "dynamic-update-slice"):
        part = op.operands[1].shape if op.opcode == "dynamic-update-slice" and op.operands[1:] else op.shape
        shifted = [axis for axis, (low, *_) in enumerate(op.padding) if low]
        return [axis for axis, sizes in enumerate(zip(dims, part.dims, strict=False)) if len(set(sizes)) > 1] + shifted
    wide = [axis for axis, window in enumerate(op.window) if window.size > 1]
    if op.opcode == "convolution":
        labels = op.string("dim_labels").partition("->")[0].split("_")[min(number, 1) :][:1]
        return [own.find(str(axis)) for own in labels for axis in wide]
    return wide


def convolution_labels(op: Instruction) -> list[str]:
    """Of the image, the kernel and the result, as in `b01f`, `01io` and `b01f`."""
    return op.string("dim_labels").replace("->", "_").split("_")


class IndexedDimension(NamedTuple):
    """A dimension of the array that a gather reads or a scatter writes. "Slices" are the result, or the updates."""

    size: int
    """Of one slice."""
    window: int | None
    """The dimension of the slices that runs along it."""
    component: int | None
    """The entry of an index vector that says where a slice starts."""
    batch: int | None
    """The dimension of the indices, not counting that of the vectors, that it is paired with."""


def indexing_numbers(op: Instruction) -> list[tuple[int, ...]]:
    """Of a gather or scatter: the window, collapsed and indexed dimensions, and the batch ones of both operands."""
    return list(map(op.integers, INDEXING_KEYS[op.opcode].split()))


def _slices(op: Instruction) -> tuple[int, ...]:
    return (op if op.opcode == "gather" else op.operands[-1]).shape.dims


def indexed_dimensions(op: Instruction) -> list[IndexedDimension]:
    windows, collapsed, indexed, own_batch, index_batch = indexing_numbers(op)
    vector = op.integer("index_vector_dim") or 0
    window_of = dict(zip(_other_axes(op.operands[0], *collapsed, *own_batch), windows, strict=True))
    batch_of = {axis: paired - (paired > vector) for axis, paired in zip(own_batch, index_batch, strict=True)}
    return [
        IndexedDimension(
            _slices(op)[window_of[axis]] if axis in window_of else 1,
            window_of.get(axis),
            indexed.index(axis) if axis in indexed else None,
            batch_of.get(axis),
        )
        for axis in range(op.operands[0].shape.rank)
    ]


def index_labels(op: Instruction) -> list[int]:
    """For each dimension of the indices but that of the vectors, the dimension of the slices that runs along it."""
    windows = indexing_numbers(op)[0]
    return [axis for axis in range(len(_slices(op))) if axis not in windows]
