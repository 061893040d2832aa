"""Shrinks dimensions. All those of one size shrink together, which keeps most ops valid without shape inference."""

from collections.abc import Iterator, Sequence
from math import prod

from hlolint.hlo import Shape
from hlolint.hlo.attributes import WindowDimension, parse_padding, parse_slice, parse_window
from hlolint.hlo.dimensions import reshape_groups
from hlolint.hlo.draft import Body, Draft, Op
from hlolint.hlo.printing import braced
from hlolint.hlo.shape import tuple_of
from hlolint.hlo.syntax import integers
from hlolint.workflows.reduce.compiler import device_counts
from hlolint.workflows.reduce.search import CannotEdit, Reduction

_SIZE_LISTS = ("dynamic_slice_sizes", "slice_sizes", "fft_length")
_SCALING = frozenset({"full-to-shard", "shard-to-full", "collective"})


class _Sizes(dict[int, int]):
    """The new size for each old one. Others stay."""

    def __missing__(self, size: int) -> int:
        return size


def _choices(draft: Draft) -> list[tuple[int, int]]:
    """(old size, new size): the largest dimensions first, and the smallest sizes for each."""
    devices = prod(device_counts(draft))
    sizes = sorted({size for _, op in draft.ops() for leaf in op.shape.leaves for size in leaf.dims}, reverse=True)
    return [
        (old, new) for old in sizes for new in sorted({2, devices, 2 * devices, old // 8, old // 2}) if 1 < new < old
    ]


def _shrink(draft: Draft, choices: list[tuple[int, int]]) -> None:
    sizes = _Sizes(choices)
    while unknown := next(
        (pair for pair in _implied(draft, sizes) if pair[0] != pair[1] and pair[0] not in sizes), None
    ):
        if unknown[0] == 1 or not 0 < unknown[1] < unknown[0]:
            raise CannotEdit
        sizes[unknown[0]] = unknown[1]
    if any(sizes[old] != new for old, new in _implied(draft, sizes)):
        raise CannotEdit
    for body, op in [(body, _resized(op, body, sizes)) for body, op in draft.ops()]:
        body.put(op)
    draft.attributes.pop("entry_computation_layout", None)


def _implied(draft: Draft, sizes: _Sizes) -> Iterator[tuple[int, int]]:
    """(old size, the new size that some op needs it to have)."""
    for body, op in draft.ops():
        operands, result = [body.ops[name].shape for name in op.operands], op.shape.leaves[:1]
        if not operands or not result:
            continue
        before, after = operands[0].dims, result[0].dims
        if op.opcode == "pad":
            for size, padded, (low, high, gap) in zip(
                before, after, parse_padding(op.attributes["padding"]), strict=True
            ):
                yield padded, low + high + sizes[size] + gap * max(sizes[size] - 1, 0)
        elif op.opcode == "concatenate":
            (axis,) = integers(op.attributes["dimensions"])
            yield after[axis], sum(sizes[operand.dims[axis]] for operand in operands)
        elif op.opcode == "slice":
            for length, (start, limit, stride) in zip(after, _bounds(op, before, sizes), strict=True):
                yield length, len(range(start, limit, stride))
        elif op.opcode == "reduce-window":
            for size, length, window in zip(before, after, _window(op, before, sizes), strict=True):
                span = (sizes[size] - 1) * window.base_dilation + window.low + window.high
                yield length, (span - (window.size - 1) * window.window_dilation) // window.stride + 1
        elif op.opcode == "reshape":
            for old, new in reshape_groups(before, after):
                yield from _balanced([before[axis] for axis in old], [after[axis] for axis in new], sizes)
        elif op.info.traits & _SCALING:
            for one, other in zip((leaf for shape in operands for leaf in shape.leaves), op.shape.leaves, strict=False):
                for pair in zip(one.dims, other.dims, strict=False):
                    yield from _balanced(pair[:1], pair[1:], sizes)


def _balanced(one: Sequence[int], other: Sequence[int], sizes: _Sizes) -> Iterator[tuple[int, int]]:
    """Both products must shrink by the same factor. The largest free size of the side that lags makes up for it."""
    ahead, behind = (prod(sizes[size] for size in own) * prod(rest) for own, rest in ((one, other), (other, one)))
    if ahead != behind:
        lagging, ahead, behind = (other, ahead, behind) if ahead < behind else (one, behind, ahead)
        free = [size for size in lagging if size not in sizes and size * ahead % behind == 0]
        yield (max(free), max(free) * ahead // behind) if free else (min(sizes), 0)  # no size can be 0


def _bounds(op: Op, dims: Sequence[int], sizes: _Sizes) -> Iterator[tuple[int, int, int]]:
    """A slice that only trims the ends trims as much as before. Any other keeps its share, or else its length."""
    for size, length, (start, limit, stride) in zip(
        dims, op.shape.dims, parse_slice(op.attributes["slice"]), strict=True
    ):
        new, trimmed = sizes[size], size - (limit - start)
        if trimmed < min(new, length) and (new != size or length not in sizes):
            yield start, new - (size - limit), stride
            continue
        wanted = sizes[length] if length in sizes else max(length * new // size, 1)
        extent = limit - start if wanted == length else (wanted - 1) * stride + 1
        first = max(min(start * new // size, new - extent), 0)
        yield first, min(first + extent, new), stride


def _window(op: Op, dims: Sequence[int], sizes: _Sizes) -> Iterator[WindowDimension]:
    """One that spans the whole dimension, as for a cumulative sum, still does."""
    for size, window in zip(dims, parse_window(op.attributes.get("window", "")), strict=True):
        low, high = (sizes[size] - 1 if pad == size - 1 else pad for pad in (window.low, window.high))
        yield window._replace(size=sizes[size], low=low, high=high) if window.size == size else window


def _resized(op: Op, body: Body, sizes: _Sizes) -> Op:
    shape = _resized_shape(op.shape, sizes)
    if op.opcode == "constant" and shape != op.shape:
        raise CannotEdit
    changed = {
        key: braced([sizes[n] for n in integers(op.attributes[key])]) for key in _SIZE_LISTS if key in op.attributes
    }
    dims = body.ops[op.operands[0]].shape.dims if op.operands else ()
    if op.opcode == "slice":
        changed["slice"] = braced([f"[{start}:{limit}:{stride}]" for start, limit, stride in _bounds(op, dims, sizes)])
    elif op.opcode == "reduce-window" and dims:
        windows = list(_window(op, dims, sizes))
        fields: dict[str, Sequence[object]] = {
            "size": [window.size for window in windows],
            "stride": [window.stride for window in windows],
            "pad": [f"{window.low}_{window.high}" for window in windows],
            "lhs_dilate": [window.base_dilation for window in windows],
            "rhs_dilate": [window.window_dilation for window in windows],
        }
        spelled = (
            f"{key}={'x'.join(map(str, row))}" for key, row in fields.items() if key == "size" or set(row) != {1}
        )
        changed["window"] = "{" + " ".join(spelled) + "}"
    return op.with_attributes(**changed)._replace(shape=shape)


def _resized_shape(shape: Shape, sizes: _Sizes) -> Shape:
    if shape.is_tuple:
        return tuple_of(tuple(_resized_shape(element, sizes) for element in shape.elements))
    dims = tuple(sizes[size] for size in shape.dims)
    return shape if dims == shape.dims else Shape(shape.element_type, dims, shape.layout, dynamic=shape.dynamic)


SHRINKING_DIMENSIONS = Reduction("shrinking dimensions", _choices, _shrink, is_one_at_a_time=True)
