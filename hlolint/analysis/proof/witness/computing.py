"""Single elements of the ops that compute. The arithmetic is the interpreter's."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

import numpy as np

from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.witness.elements import Elements, Request, Site, Steps, element_rule, points_of
from hlolint.analysis.proof.witness.moving import Index, filled_in, groups_of, interleaved, need, replaced, unpadded
from hlolint.hlo import Instruction
from hlolint.hlo.attributes import WindowDimension
from hlolint.hlo.dimensions import convolution_labels
from hlolint.hlo.ops import ELEMENTWISE
from hlolint.interpret import ops
from hlolint.interpret.errors import elided_constant, unsupported
from hlolint.interpret.ops.indexing import accumulate
from hlolint.interpret.ops.reductions import combine, fold, note_breaches
from hlolint.interpret.structure import plain_reducer
from hlolint.interpret.values import Array, held_dtype, is_float, leaves, rounded


def columns(keys: Array, shape: Sequence[int]) -> tuple[Array, list[Array]]:
    """One row for each element, so that each row can be filled with what that element is computed from."""
    return points_of(keys[:, None], shape)


def all_indices(elements: Elements, rows: int, sizes: Sequence[int], *, in_windows: bool = False) -> list[Array]:
    """With `in_windows`, the rule keeps an index of its own for each of them in each row."""
    elements.reserve(prod(sizes), len(sizes))
    elements.reserve(max(rows - 1, 0) * prod(sizes), len(sizes) + 1 if in_windows else 0)
    return points_of(np.arange(prod(sizes))[None], sizes)[1]


@lru_cache(maxsize=64)
def _literal(instruction: Instruction, path: tuple[int, ...], element_type: str) -> Array:
    values = instruction.literal
    if values is None:
        raise elided_constant(instruction.name)
    for position in path:
        values = values[position]
    array = np.array(values, held_dtype(element_type))
    return rounded(array, element_type) if is_float(element_type) else array


@element_rule("constant")
def _constant(_elements: Elements, site: Site, keys: Array) -> Steps:
    yield []
    values: Array = _literal(site.node.instruction, site.node.path, site.node.type)[keys % prod(site.node.shape)]
    return values


@element_rule("iota")
def _iota(_elements: Elements, site: Site, keys: Array) -> Steps:
    yield []
    return points_of(keys, site.node.shape)[1][site.node.instruction.integer("iota_dimension") or 0]


@element_rule("partition-id", "replica-id")
def _device_id(elements: Elements, site: Site, keys: Array) -> Steps:
    yield []
    return keys % elements.grid.partitions if site.node.kind == "partition-id" else keys // elements.grid.partitions


@element_rule("AllocateBuffer")
def _uninitialized(elements: Elements, site: Site, keys: Array) -> Steps:
    yield []
    return elements.machine.arithmetic.undefined(np.zeros(keys.shape, held_dtype(site.node.type)), np.ones(1, bool))


@element_rule(*ELEMENTWISE, "map", "bitcast-convert")
def _elementwise(elements: Elements, site: Site, keys: Array) -> Steps:
    node = site.node
    if node.path or any(operand.shape not in ((), node.shape) for operand in node.operands):
        raise unsupported(f"single elements of this form of `{node.instruction.opcode}`")
    operands = yield [
        Request(own, keys if own.shape == node.shape else keys // prod(node.shape)) for own in node.operands
    ]
    return elements.machine.on_elements(node.instruction, *operands)


@element_rule("conditional")
def _conditional(elements: Elements, site: Site, keys: Array) -> Steps:
    selector, *branches = site.node.operands
    chosen = elements.scalar(selector, site.trips)[keys // prod(site.node.shape)]
    chosen = np.where(chosen, 0, 1) if chosen.dtype == bool else chosen
    chosen = np.where((chosen < 0) | (chosen >= len(branches)), len(branches) - 1, chosen)
    results = yield [Request(branch, keys[chosen == number]) for number, branch in enumerate(branches)]
    return interleaved(results, chosen, site.node.type)


def _reduced(elements: Elements, node: FlowNode, rows: Sequence[Array], starts: Sequence[Array]) -> Array:
    machine, reducer = elements.machine, node.instruction.callees[0]
    note_breaches(machine, node.instruction, reducer, rows, starts)
    return (combine(machine, reducer, starts, fold(machine, reducer, rows, [1])) if rows[0].size else starts)[node.part]


@element_rule("reduce")
def _reduce(elements: Elements, site: Site, keys: Array) -> Steps:
    node, count = site.node, len(site.node.operands) // 2
    shape, gone = node.operands[0].shape, sorted(node.instruction.dimensions)
    devices, index = columns(keys, node.shape)
    kept, summed = iter(index), iter(all_indices(elements, len(keys), [shape[axis] for axis in gone]))
    source = [next(summed if axis in gone else kept) for axis in range(len(shape))]
    arrays = [need(operand, devices, source) for operand in node.operands[:count]]
    values = yield [*arrays, *(Request(start, devices[:, 0]) for start in node.operands[count:])]
    return _reduced(elements, node, values[:count], values[count:])


def _in_windows(
    windows: Sequence[WindowDimension], shape: Sequence[int], positions: Index, taps: Index
) -> tuple[list[Array], Array]:
    """The indices that these taps of these windows read, and whether they meet an element and not padding."""
    source, exists = [], np.ones((), bool)
    for window, size, position, tap in zip(windows, shape, positions, taps, strict=True):
        at = np.asarray(position * window.stride + tap * window.window_dilation)
        own, is_inside = unpadded(at, size, window.low, window.base_dilation)
        source.append(own)
        exists = exists & is_inside
    return source, exists


@element_rule("reduce-window")
def _reduce_window(elements: Elements, site: Site, keys: Array) -> Steps:
    node, count, windows = site.node, len(site.node.operands) // 2, site.node.instruction.window
    devices, index = columns(keys, node.shape)
    taps = all_indices(elements, len(keys), [window.size for window in windows], in_windows=True)
    source, exists = _in_windows(windows, node.operands[0].shape, index, taps)
    exists = np.broadcast_to(exists, np.broadcast_shapes(exists.shape, devices.shape))
    arrays = [need(operand, devices, source, exists) for operand in node.operands[:count]]
    values = yield [*arrays, *(Request(start, devices[:, 0]) for start in node.operands[count:])]
    # Padding is skipped, which only shows where the start value is not neutral.
    identity = {"add": 0, "xor": 0, "multiply": 1}.get(plain_reducer(node.instruction.callees[0]) or "")
    pairs = zip(values[:count], values[count:], strict=True)
    rows = [filled_in(exists, own, start[:, None] if identity is None else identity) for own, start in pairs]
    return _reduced(elements, node, rows, values[count:])


@element_rule("select-and-scatter")
def _select_and_scatter(elements: Elements, site: Site, keys: Array) -> Steps:
    """An element gets the source's value of each window that holds it and picks it."""
    node, windows, (operand, source, start) = site.node, site.node.instruction.window, site.node.operands
    sizes, (chooser, combiner) = [window.size for window in windows], site.node.instruction.callees
    if any(window.base_dilation * window.window_dilation != 1 for window in windows):
        raise unsupported("single elements of a dilated `select-and-scatter`")
    devices, index = columns(keys, node.shape)
    holds, positions = np.ones((len(keys), prod(sizes)), bool), []
    for window, count, at, tap in zip(
        windows, source.shape, index, all_indices(elements, len(keys), sizes, in_windows=True), strict=True
    ):
        position, exists = unpadded(at - tap, count, -window.low, window.stride)
        positions.append(position)
        holds &= exists
    rows, own_taps = np.nonzero(holds)
    positions = [position[holds][:, None] for position in positions]
    rivals, exist = _in_windows(
        windows, operand.shape, positions, all_indices(elements, len(rows), sizes, in_windows=True)
    )
    found, gifts, starts = yield [
        need(operand, devices[rows], rivals, exist),
        need(source, devices[rows], positions),
        Request(start, devices[:, 0]),
    ]
    values, best, each = filled_in(exist, found, 0), np.full(len(rows), -1), np.arange(len(rows))
    for rival in range(prod(sizes)) if len(rows) else ():
        [stays] = elements.machine.apply(chooser, values[each, best], values[:, rival])
        best = np.where(exist[:, rival] & ((best < 0) | ~stays), rival, best)
    note_breaches(elements.machine, node.instruction, combiner, [starts[None]], [starts])
    result, is_picked = starts.copy(), best == own_taps
    accumulate(elements.machine, combiner, [result], rows[is_picked], [gifts[is_picked, 0]])
    return result


def _sum_of_products(node: FlowNode, left: Array, right: Array) -> Array:
    dtype = held_dtype(node.type)
    total: Array = (left.astype(dtype) * right.astype(dtype)).sum(1, dtype=dtype)
    return total


@element_rule("dot")
def _dot(elements: Elements, site: Site, keys: Array) -> Steps:
    node, instruction = site.node, site.node.instruction
    devices, index = columns(keys, node.shape)
    sizes = [node.operands[0].shape[axis] for axis in instruction.integers("lhs_contracting_dims")]
    summed, free = all_indices(elements, len(keys), sizes), iter(index[len(instruction.integers("lhs_batch_dims")) :])
    needs = []
    for side, operand in zip(("lhs", "rhs"), node.operands, strict=True):
        known = dict(zip(instruction.integers(f"{side}_batch_dims"), index, strict=False))
        known |= zip(instruction.integers(f"{side}_contracting_dims"), summed, strict=True)
        needs.append(
            need(operand, devices, [known[a] if a in known else next(free) for a in range(len(operand.shape))])
        )
    left, right = yield needs
    return _sum_of_products(node, left, right)


@element_rule("convolution")
def _convolution(elements: Elements, site: Site, keys: Array) -> Steps:
    node, instruction, (image, kernel) = site.node, site.node.instruction, site.node.operands
    image_order, kernel_order, result_order = convolution_labels(instruction)
    windows = instruction.window
    spatial, inputs = "0123456789"[: len(windows)], kernel.shape[kernel_order.index("i")]
    devices, index = columns(keys, node.shape)
    at, sizes = dict(zip(result_order, index, strict=True)), dict(zip(result_order, node.shape, strict=True))
    feature, *taps = all_indices(elements, len(keys), [inputs, *(window.size for window in windows)], in_windows=True)
    extents = [image.shape[image_order.index(label)] for label in spatial]
    source, exists = _in_windows(windows, extents, [at[label] for label in spatial], taps)
    exists = np.broadcast_to(exists, (len(keys), feature.size))
    batch_group, feature_group = (
        at["f"] // (sizes["f"] // (instruction.integer(f"{kind}_group_count") or 1)) for kind in ("batch", "feature")
    )
    in_image = dict(zip(spatial, source, strict=True))
    in_image |= {"b": batch_group * sizes["b"] + at["b"], "f": feature_group * inputs + feature}
    in_kernel = {
        n: own.size - 1 - tap if own.reversed else tap for n, own, tap in zip(spatial, windows, taps, strict=True)
    }
    in_kernel |= {"i": feature, "o": at["f"]}
    left, right = yield [
        need(image, devices, [in_image[label] for label in image_order], exists),
        need(kernel, devices, [in_kernel[label] for label in kernel_order]),
    ]
    return _sum_of_products(node, filled_in(exists, left, 0), right)


@element_rule("all-reduce", "reduce-scatter")
def _all_reduce(elements: Elements, site: Site, keys: Array) -> Steps:
    node = site.node
    devices, index = columns(keys, node.shape)
    elements.reserve(len(keys) * groups_of(node, elements.grid, devices[0])[0].size)
    members, ranks = groups_of(node, elements.grid, devices[:, 0])
    source: Index = index
    if node.kind == "reduce-scatter":
        [axis] = node.instruction.dimensions
        source = replaced(index, axis, ranks[:, None] * node.shape[axis] + index[axis])
    [rows] = yield [need(node.operands[0], members, source)]
    return fold(elements.machine, node.instruction.callees[0], [rows], [1])[0]


@element_rule("sort", "topk", "TopK*")
def _sort(elements: Elements, site: Site, keys: Array) -> Steps:
    """The interpreter sorts each line that holds a wanted element."""
    node, shape = site.node, site.node.operands[0].shape
    axis = node.instruction.dimensions[0] if node.kind == "sort" and node.instruction.dimensions else len(shape) - 1
    at = points_of(keys, node.shape)[1][axis]
    firsts, line_of = np.unique(keys - at * prod(node.shape[axis + 1 :]), return_inverse=True)
    devices, index = columns(firsts, node.shape)
    elements.reserve(len(firsts) * shape[axis] * shape[axis].bit_length() ** 2 // 8)
    [along] = all_indices(elements, len(firsts), [shape[axis]])
    lines = yield [need(operand, devices, replaced(index, axis, along)) for operand in node.operands]
    rows = (len(firsts), *(size if other == axis else 1 for other, size in enumerate(shape)))
    results = ops.find(node.instruction)(elements.machine, node.instruction, *(line.reshape(rows) for line in lines))
    picked: Array = leaves(results)[node.part].reshape(len(firsts), -1)[line_of, at]
    return picked
