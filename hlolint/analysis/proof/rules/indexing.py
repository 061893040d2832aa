"""Ops whose indices are data. Gathers and scatters are sums over `where(index == position, element, nothing)`.

A gather sums over the positions, and a scatter over the updates. So a device that holds some of the positions, or some
of the updates, holds a partial sum, just as it does in a dot.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import partial

from hlolint.analysis.proof.domain.boxes import make_box, whole
from hlolint.analysis.proof.domain.cells import INDEX, ZERO, Cell, Fold, Guarded, Reducer, Shifted, View, numbers
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.digits import Shape
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import as_view, neutral
from hlolint.analysis.proof.domain.known import distance, numbers_in
from hlolint.analysis.proof.domain.matching import by_name
from hlolint.analysis.proof.domain.patchwork import (
    Value,
    inside,
    moved,
    overlaid,
    regions_of,
    shape_of_value,
    spread,
    window,
)
from hlolint.analysis.proof.domain.per_device import DeviceTable, PerDevice, clamped, less
from hlolint.analysis.proof.domain.regions import Application, Labels, aligned, by_regions, computed
from hlolint.analysis.proof.domain.reshaping import reshaped
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, number_type
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.callees import plain_reducer
from hlolint.analysis.proof.rules.combining import reduced
from hlolint.analysis.proof.rules.elementwise import elementwise
from hlolint.analysis.proof.rules.indices import Index, as_index, component, in_shard, start_of_slice
from hlolint.analysis.proof.rules.movement import diagonal, relabelled
from hlolint.analysis.proof.rules.opaque import in_parallel
from hlolint.analysis.proof.rules.table import Rule, rule
from hlolint.hlo.dimensions import IndexedDimension, index_labels, indexed_dimensions

_UNDESCRIBED = "it indexes a shard in a way that the proof cannot describe"


def _in_either_way(relate: Callable[..., Value]) -> Rule:
    """A device's single index can be its share of known ones, which the original had to search for like any others."""

    def both(terms: Terms, node: FlowNode, *operands: Value) -> Value:
        indices = [cell for _, cell in regions_of(operands[1]) if isinstance(cell, View)]
        if not terms.is_open and any(view.term is INDEX and isinstance(view.offset, DeviceTable) for view in indices):
            with suppress(Unrelated):
                return relate(terms, node, True, *operands)
        return relate(terms, node, False, *operands)

    return both


def _term(
    terms: Terms, tag: Hashable, labels: Sequence[Labels], cells: Sequence[Cell | None], shape: Shape, sizes: Sizes
) -> Value:
    """The last cells are pairs of an index and its positions."""
    views = [as_view(terms, cell and aligned(cell, own, shape), sizes) for cell, own in zip(cells, labels, strict=True)]
    for last in range(len(views) - 1, 1, -2):
        # Only the distance matters. It is the same once a known index and its positions count from the shard's start.
        if gap := distance(views[last - 1], views[last]):
            views[last - 1 : last + 1] = gap, numbers(0, shape)
    return terms.apply(tag, views, sizes) if len(views) > 1 else views[0]


def _match(
    terms: Terms, reducer: Reducer, labels: Sequence[Labels], cells: Sequence[Cell | None], shape: Shape, sizes: Sizes
) -> Value:
    """The padding of uneven shards matches nothing: its positions lie beyond all indices, and its indices are -1."""
    try:
        return _term(terms, ("where-equal", reducer), labels, cells, shape, sizes)
    except Unrelated:
        bounds = [cell.bounds if isinstance(cell, View) else None for cell in cells[1:]]
        pairs = zip(bounds[::2], bounds[1::2], strict=True)
        if (nothing := neutral(reducer)) and any(a and b and (a[1] < b[0] or b[1] < a[0]) for a, b in pairs):
            return spread(nothing, shape)
        raise


def _summed(
    terms: Terms, reducer: Reducer, operands: Sequence[Value], labels: Sequence[Labels], shape: Shape, rank: int
) -> Value:
    """The operands are the elements, then pairs of an index and its positions."""
    if len(operands) == 1 and len(shape) == rank:
        return relabelled(operands[0], labels[0], shape)
    matches = computed(terms, Application(labels, shape, partial(_match, terms, reducer, labels)), operands)
    return reduced(terms, matches, range(rank), reducer)


@rule("gather")
@_in_either_way
def _gather(terms: Terms, node: FlowNode, searches: bool, table: Value, indices: Value) -> Value:
    batch = index_labels(node.instruction)
    starts: list[PerDevice] = []
    sizes: list[int] = []
    labels: list[int | None] = []
    searched: dict[int, tuple[Index, IndexedDimension]] = {}
    dimensions = indexed_dimensions(node.instruction)
    for axis, (size, own) in enumerate(zip(node.operands[0].shape, dimensions, strict=True)):
        start: PerDevice = 0
        length, label = own.size, own.window
        index = None if own.component is None else component(terms, node, indices, own.component)
        if own.batch is not None:
            length, label = size, batch[own.batch]
        elif index is not None and (own.size < size or (index.shift is not None and size == 1)):
            # A count that starts elsewhere on each device may run off the shard. `window` leaves that part unknown.
            counting = None if searches or terms.is_open or own.size > 1 else index.counting()
            if not (counting and isinstance(counting.start, DeviceTable)):
                index = start_of_slice(terms, index, size, own.size)
                counting = index.counting()
            if (fixed := index.fixed(searches)) is not None:
                start = fixed
            elif counting and own.size == 1:
                label, start, length = batch[counting.axis], counting.start, counting.length
            else:
                length, label, searched[axis] = size, None, (index, own)
        starts.append(start)
        sizes.append(length)
        labels.append(label)
    table = window(table, starts, tuple(sizes))
    for axis, label in enumerate(labels):
        if label is not None and (first := labels.index(label)) != axis:  # as with the labels `arange(batch)`
            table, sizes[axis], labels[axis] = diagonal(by_name(terms, table), first, axis), 1, None
    kept = [axis for axis, label in enumerate(labels) if label is not None or axis in searched]
    table = reshaped(table, tuple(sizes[axis] for axis in kept))
    labels = [labels[axis] for axis in kept]
    if any(own.size > 1 for _, own in searched.values()):
        _refuse_shifts(index for index, _ in searched.values())
        tag = "gather", tuple(own.window for _, own in searched.values())
        operands = [table, *(index.value for index, _ in searched.values())]
        return in_parallel(terms, tag, operands, [labels, *[batch] * len(searched)], node.shape)
    return _looked_up(terms, node, table, labels, [index for index, _ in searched.values()], batch)


def _refuse_shifts(indices: Iterable[Index]) -> None:
    if any(index.shift is not None for index in indices):
        raise Unrelated(_UNDESCRIBED)


def _guarded(
    terms: Terms, found: Value, indices: Sequence[tuple[Index, int]], batch: Labels, otherwise: Value
) -> Value:
    """Marks the result of an op with a shifted index. Each index comes with the size of its dimension."""
    shifted = [(index.value, index.shift, size) for index, size in indices if index.shift is not None]
    if not shifted:
        return found
    (index, shift, size), *others = shifted

    def guard(cells: Sequence[Cell | None], shape: Shape, _sizes: Sizes) -> Value:
        own, at, other = cells
        if others or not (isinstance(own, View | Fold) and isinstance(at, View) and isinstance(other, View)):
            raise Unrelated(_UNDESCRIBED)
        return Guarded(own, in_shard(aligned(at, batch, shape), shift, size), other)

    axes = range(len(shape := shape_of_value(found)))
    return by_regions(terms, Application([axes, batch, axes], shape, guard), [found, index, otherwise])


def _looked_up(
    terms: Terms, node: FlowNode, table: Value, table_labels: Labels, indices: Sequence[Index], batch: Labels
) -> Value:
    """Each dimension of the table without a label is searched with one of the indices."""
    rank = len(node.shape)
    lengths = [size for size, label in zip(shape_of_value(table), table_labels, strict=True) if label is None]
    hidden = iter(range(rank, rank + len(lengths)))
    operands: list[Value] = [table]
    labels: list[Labels] = [[next(hidden) if label is None else label for label in table_labels]]
    for number, (index, length) in enumerate(zip(indices, lengths, strict=True)):
        operands += index.value, index.positions(length)
        labels += [batch, [rank + number]]
    reducer = Reducer("or" if node.type == "pred" else "add", number_type(node.type))
    found = _summed(terms, reducer, operands, labels, (*node.shape, *lengths), rank)
    return _guarded(terms, found, list(zip(indices, lengths, strict=True)), batch, numbers(0, node.shape))


def _starts(terms: Terms, kind: str, indices: Sequence[Value], shape: Shape, part: Shape) -> list[PerDevice | Index]:
    """Of a dynamic slice or update, clamped: as numbers where they are known."""
    starts: list[PerDevice | Index] = []
    for index, size, length in zip(indices, shape, part, strict=True):
        known = 0 if length == size and not isinstance(index, Shifted | Guarded) else numbers_in(index)
        if known is None:
            starts.append(start_of_slice(terms, as_index(index, kind), size, length))
        else:
            starts.append(clamped(known, 0, size - length))
    return starts


@rule("dynamic-slice")
def _dynamic_slice(terms: Terms, node: FlowNode, value: Value, *indices: Value) -> Value:
    shape = node.operands[0].shape
    starts = _starts(terms, node.operands[-1].type, indices, shape, node.shape)
    unknown = {axis: start for axis, start in enumerate(starts) if not isinstance(start, int | DeviceTable)}
    kept = tuple((shape if axis in unknown else node.shape)[axis] for axis in range(len(shape)))
    value = window(value, [start if isinstance(start, int | DeviceTable) else 0 for start in starts], kept)
    labels = [None if axis in unknown else axis for axis in range(len(shape))]
    if any(node.shape[axis] > 1 for axis in unknown):
        _refuse_shifts(unknown.values())
        operands = [value, *(index.value for index in unknown.values())]
        return in_parallel(terms, "dynamic-slice", operands, [labels, *[()] * len(unknown)], node.shape)
    return _looked_up(terms, node, value, labels, list(unknown.values()), ()) if unknown else value


@rule("dynamic-update-slice")
def _dynamic_update_slice(terms: Terms, node: FlowNode, value: Value, update: Value, *indices: Value) -> Value:
    part, kind, axes = node.operands[1].shape, node.operands[-1].type, range(len(node.shape))
    if 0 in part:
        return value
    starts = _starts(terms, kind, indices, node.shape, part)
    if len(known := [start for start in starts if isinstance(start, int | DeviceTable)]) == len(starts):
        return overlaid(value, moved(regions_of(update), known))
    placed = {
        axis: Index(numbers(start, ()), kind) if isinstance(start, int | DeviceTable) else start
        for axis, start in enumerate(starts)
        if start != 0 or part[axis] < node.shape[axis]
    }
    if any(part[axis] > 1 for axis in placed):
        own = [None if axis in placed else axis for axis in axes]
        _refuse_shifts(placed.values())
        operands = [value, update, *(index.value for index in placed.values())]
        return in_parallel(terms, "dynamic-update-slice", operands, [own, own, *[()] * len(placed)], node.shape)
    others = [axis for axis in axes if axis not in placed]
    operands = [value, reshaped(update, tuple(part[axis] for axis in others))]
    labels: list[Labels] = [axes, others]
    for axis, index in placed.items():
        operands += index.value, index.positions(node.shape[axis])
        labels += [(), [axis]]
    written = computed(
        terms, Application(labels, node.shape, partial(_term, terms, "replace-where-equal", labels)), operands
    )
    return _guarded(terms, written, [(index, node.shape[axis]) for axis, index in placed.items()], (), value)


@rule("scatter")
@_in_either_way
def _scatter(terms: Terms, node: FlowNode, searches: bool, *operands: Value) -> Value:
    reducer = plain_reducer(node.instruction.callees[0], node.type) if len(operands) == 3 else None
    if reducer is None:
        raise Unrelated("it combines its updates with a function of its own")
    target, indices, updates = operands
    rank, update_shape, batch = len(node.shape), node.operands[2].shape, index_labels(node.instruction)
    if 0 in update_shape:
        return target
    dimensions = indexed_dimensions(node.instruction)
    label_of = {batch[own.batch]: axis for axis, own in enumerate(dimensions) if own.batch is not None}
    label_of |= {own.window: axis for axis, own in enumerate(dimensions) if own.window is not None and own.size > 1}
    # The updates go to a box of the target, which is all of it unless an index is known.
    starts: list[PerDevice] = [0] * rank
    sizes = list(node.shape)
    fits: PerDevice = 1
    tests: list[tuple[Value, View, Labels]] = []
    for axis, (size, own) in enumerate(zip(node.shape, dimensions, strict=True)):
        if own.batch is not None:
            continue
        index = Index(ZERO, "s32") if own.component is None else component(terms, node, indices, own.component)
        counting = index.counting()
        if (fixed := index.fixed(searches)) is not None:
            starts[axis], sizes[axis] = fixed, own.size
            fits *= less(-1, fixed) * less(fixed, size - own.size + 1)
        elif counting and own.size == 1 and batch[counting.axis] not in label_of:
            starts[axis], sizes[axis], label_of[batch[counting.axis]] = counting.start, counting.length, axis
        elif own.size == 1:
            tests.append((index.value, index.positions(size), [axis]))
        elif own.size == size:
            tests.append((index.value, numbers(index.shift or 0, ()), []))
        else:
            raise Unrelated("it writes slices of several elements at indices that are not constants")
    hidden = [axis for axis in range(len(update_shape)) if axis not in label_of]
    label_of |= {axis: rank + number for number, axis in enumerate(hidden)}
    values: list[Value] = [updates]
    labels: list[Labels] = [[label_of[axis] for axis in range(len(update_shape))]]
    for value, positions, along in tests:
        values += [value, positions]
        labels += [[label_of[axis] for axis in batch], along]
    total = _summed(terms, reducer, values, labels, (*sizes, *(update_shape[axis] for axis in hidden)), rank)
    bounds = make_box(*whole(node.shape)[:2], fits)
    if bounds is None:
        return target
    if tests or reducer.opcode != "overwrite":
        old = window(by_name(terms, target), starts, tuple(sizes))
        total = elementwise(terms, ScalarOp(*reducer), None, [old, total])
    return overlaid(target, inside(moved(regions_of(total), starts), bounds))
