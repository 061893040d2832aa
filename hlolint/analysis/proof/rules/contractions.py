"""Reductions and dots. Each is an elementwise term, of which some digits are then reduced away."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from math import prod

from hlolint.analysis.proof.domain.cells import (
    ZERO,
    Candidate,
    Cell,
    Fold,
    Part,
    Reducer,
    View,
    is_constant,
    is_same_constant,
)
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.digits import Shape
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import INCOMPLETE, as_view, neutral
from hlolint.analysis.proof.domain.matching import by_name
from hlolint.analysis.proof.domain.patchwork import Value, shape_of_value, spread
from hlolint.analysis.proof.domain.regions import Application, Labels, aligned, by_regions, computed
from hlolint.analysis.proof.domain.reshaping import reshaped
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, applied, number_type
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.domain.windows import sliding_windows
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.callees import only_chooses, plain_reducer, settings_of
from hlolint.analysis.proof.rules.combining import as_reduced, reduced
from hlolint.analysis.proof.rules.opaque import along_windows, in_parallel
from hlolint.analysis.proof.rules.padding import padded
from hlolint.analysis.proof.rules.table import rule
from hlolint.hlo.attributes import WindowDimension


def _free_reducer(node: FlowNode, operands: Sequence[Value]) -> Reducer | None:
    """The reducer, if the elements may be taken in any grouping, and the start value any number of times."""
    reducer = plain_reducer(node.instruction.callees[0], node.type) if len(operands) == 2 else None
    return reducer if reducer and is_same_constant(operands[1], neutral(reducer)) else None


@rule("reduce")
def _reduce(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    rank, count = len(node.operands[0].shape), len(operands) // 2
    kept = [axis for axis in range(rank) if axis not in node.instruction.dimensions]
    if reducer := _free_reducer(node, operands):
        return reduced(terms, as_reduced(terms, operands[0]), kept, reducer)
    if only_chooses(node.instruction.callees[0]) and all(map(is_constant, operands[count:])):
        return _chosen(terms, node, operands[:count], operands[count:], kept)
    labels = [kept.index(axis) if axis in kept else None for axis in range(rank)]
    tag = settings_of(node.instruction), node.part
    return in_parallel(terms, tag, operands, [labels] * count + [[]] * count, node.shape)


def _chosen(
    terms: Terms, node: FlowNode, arrays: Sequence[Value], starts: Sequence[Value], kept: Sequence[int]
) -> Value:
    """For `argmax` and its like. The arrays become one array of tuples, which is reduced as a maximum is."""
    reducer = Reducer("choose", "", (settings_of(node.instruction, "dimensions"), *starts))
    shape, nothing = shape_of_value(arrays[0]), neutral(reducer)

    def as_tuples(cells: Sequence[Cell | None], region: Shape, sizes: Sizes) -> Value:
        if nothing and all(
            isinstance(x, View) and is_same_constant(cell, x) for cell, x in zip(cells, starts, strict=True)
        ):
            return spread(nothing, region)
        fold = first.fold if isinstance(first := cells[0], Candidate) else None
        if fold and fold.reducer == reducer and list(cells) == [Candidate(fold, part) for part in range(len(cells))]:
            return fold
        return terms.apply("tuple", [as_view(terms, cell, sizes) for cell in cells], sizes)

    def own_part(cells: Sequence[Cell | None], _region: Shape, sizes: Sizes) -> Value:
        [best] = cells
        fold = Fold(reducer, (Part(best, ()),)) if isinstance(best, View) else best
        if isinstance(best, View):
            with suppress(Unrelated):
                return terms.apply((reducer, node.part), [best], sizes)
        if not isinstance(fold, Fold):
            raise Unrelated(INCOMPLETE)
        return Candidate(fold, node.part)

    tuples = computed(terms, Application([range(len(shape))] * len(arrays), shape, as_tuples), arrays)
    return by_regions(
        terms, Application([range(len(kept))], node.shape, own_part), [reduced(terms, tuples, kept, reducer)]
    )


def padded_for(terms: Terms, value: Value, fill: Value, windows: Sequence[WindowDimension], counts: Shape) -> Value:
    """Only as much padding is added as the windows reach, since a halo may hold anything beyond that."""
    padding = []
    for size, count, window in zip(shape_of_value(value), counts, windows, strict=True):
        reach = (count - 1) * window.stride + (window.size - 1) * window.window_dilation + 1
        high = reach - window.low - (size - 1) * window.base_dilation - 1
        if not 0 <= window.high - high < window.stride:
            raise Unrelated("its windows do not fit its shape")
        padding.append((window.low, high, window.base_dilation - 1))
    return padded(terms, value, fill, padding)


@rule("reduce-window")
def _reduce_window(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    reducer = _free_reducer(node, operands)
    if reducer is None:
        return along_windows(terms, node, *operands)
    value = by_name(terms, padded_for(terms, operands[0], operands[1], node.instruction.window, node.shape))
    windows = sliding_windows(value, node.instruction.window, node.shape)
    return reduced(terms, windows, range(len(node.shape)), reducer)


@rule("select-and-scatter")
def _select_and_scatter(terms: Terms, node: FlowNode, array: Value, source: Value, start: Value) -> Value:
    """The gradient of a pooling. If its windows tile the array, each is on its own, so they can be split."""
    windows, counts = node.instruction.window, node.operands[1].shape
    shape = tuple(size for count, window in zip(counts, windows, strict=True) for size in (count, window.size))
    are_adjacent = all(window == WindowDimension(window.size, window.size) for window in windows)
    if not are_adjacent or prod(shape) != prod(node.shape):
        return along_windows(terms, node, array, source, start)
    positions = range(0, len(shape), 2)
    labels = [[axis if axis in positions else None for axis in range(len(shape))], positions, []]
    operands = reshaped(by_name(terms, array), shape), source, start
    return reshaped(in_parallel(terms, (settings_of(node.instruction), node.type), operands, labels, shape), node.shape)


def _products(
    terms: Terms, op: ScalarOp, labels: Sequence[Labels], cells: Sequence[Cell | None], shape: Shape, sizes: Sizes
) -> Value:
    if all(is_same_constant(cell, ZERO) for cell in cells):  # the masked padding of uneven shards
        return spread(ZERO, shape)
    views = [as_view(terms, cell and aligned(cell, own, shape), sizes) for cell, own in zip(cells, labels, strict=True)]
    return applied(terms, op, views, sizes)


def _masked_products(
    terms: Terms, op: ScalarOp, labels: Sequence[Labels], cells: Sequence[Cell | None], shape: Shape, sizes: Sizes
) -> Value:
    """A halo reaches a little way under the padding of the other operand. Data is finite, unlike some constants."""
    try:
        return _products(terms, op, labels, cells, shape, sizes)
    except Unrelated:
        others = [cell for cell in cells if not is_same_constant(cell, ZERO)]
        if len(others) == 1 and isinstance(others[0], View) and not others[0].term.is_known:
            return spread(ZERO, shape)
        raise


def contracted(
    terms: Terms,
    node: FlowNode,
    operands: Sequence[Value],
    labels: Sequence[Labels],
    rank: int,
    is_masked: bool = False,
) -> Value:
    """An einsum, whose first `rank` labels are those of the result."""
    sizes = {
        label: n
        for x, own in zip(operands, labels, strict=True)
        for label, n in zip(own, shape_of_value(x), strict=True)
    }
    shape, kind = tuple(sizes[label] for label in range(len(sizes))), number_type(node.type)
    if 0 in shape:
        return spread(ZERO, shape[:rank])
    if any(number_type(own.type) != kind and not (kind[0] == own.type[0] == "s") for own in node.operands):
        kind = f"{kind} of {node.operands[0].type} and {node.operands[1].type}"
    multiply = partial(_masked_products if is_masked else _products, terms, ScalarOp("multiply", kind), labels)
    products = computed(terms, Application(labels, shape, multiply), operands)
    return reduced(
        terms, products, range(rank), Reducer("or" if node.type == "pred" else "add", number_type(node.type))
    )


@rule("dot")
def _dot(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    """The result has the batch dimensions, then the free ones of each side."""
    labels, rank = [], len(node.shape)
    free = iter(range(len(node.instruction.integers("lhs_batch_dims")), rank))
    for side, operand in zip(("lhs", "rhs"), node.operands, strict=True):
        batch, summed = (node.instruction.integers(f"{side}_{role}_dims") for role in ("batch", "contracting"))
        labels.append(
            [
                batch.index(axis) if axis in batch else rank + summed.index(axis) if axis in summed else next(free, -1)
                for axis in range(len(operand.shape))
            ]
        )
    return contracted(terms, node, operands, labels, rank)
