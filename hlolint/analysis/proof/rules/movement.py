"""Ops that make arrays, or move elements within a device. They change a view's digits and its offset."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod

from hlolint.analysis.proof.domain.boxes import with_range
from hlolint.analysis.proof.domain.cells import INDEX, Term, View, constant, constant_term, numbers, rearranged, sliced
from hlolint.analysis.proof.domain.digits import (
    Shape,
    digits_through,
    joined,
    regrouped,
    repeated,
    row_major,
    run,
    shared_digits,
    span,
)
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.matching import by_name
from hlolint.analysis.proof.domain.patchwork import (
    Patchwork,
    Piece,
    Value,
    assembled,
    moved,
    narrowed,
    regions_of,
    shape_of_value,
    window,
)
from hlolint.analysis.proof.domain.per_device import larger, per_device, smaller
from hlolint.analysis.proof.domain.regions import Labels, aligned, projected
from hlolint.analysis.proof.domain.reshaping import reshaped
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, exact_range, number_type
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.domain.windows import sliding_windows
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.table import rule
from hlolint.hlo.attributes import WindowDimension
from hlolint.interpret.errors import elided_constant

_UNINITIALIZED = Term("uninitialized")


@rule("constant")
def _constant(terms: Terms, node: FlowNode) -> Value:
    values = node.instruction.literal
    if values is None:
        raise elided_constant(node.instruction.name)
    for position in node.path:
        values = values[position]
    terms.charge(len(values) // 200)
    if len(values) != prod(node.shape):
        raise Unrelated("its values do not fit its shape")
    if values.count(values[0]) == len(values):
        return constant(values[0], node.shape)
    if all(type(value) is int for value in values) and (digits := digits_through(values)):
        with suppress(Unrelated):  # an iota that was folded, or a regular table of offsets
            return View(INDEX, values[0], regrouped((digits,), node.shape))
    return View(constant_term(values), 0, row_major(node.shape))


@rule("nothing")
def _nothing(_terms: Terms, node: FlowNode) -> Value:
    return numbers(0, node.shape)


@rule("AllocateBuffer")
def _uninitialized(_terms: Terms, node: FlowNode) -> Value:
    return View(_UNINITIALIZED, 0, repeated(node.shape))


@rule("iota")
def _iota(terms: Terms, node: FlowNode) -> Value:
    along = node.instruction.integer("iota_dimension") or 0
    counting = View(INDEX, 0, tuple(run(size, int(axis == along)) for axis, size in enumerate(node.shape)))
    limits = exact_range(node.type)
    if limits and node.shape[along] - 1 <= limits[1]:
        return counting
    return terms.apply(ScalarOp("iota", number_type(node.type), (node.type,)), [counting])


@rule("partition-id", "replica-id")
def _device_id(terms: Terms, node: FlowNode) -> Value:
    place = 1 if node.kind == "partition-id" else 0
    return numbers(per_device(divmod(device, terms.grid.partitions)[place] for device in range(terms.grid.devices)), ())


def by_name_or_pieces(terms: Terms, node: FlowNode, value: Value, move: Callable[[Value], Value]) -> Value:
    """A mosaic's name survives any move. Integers stay in pieces if they can, since indices are read one by one.

    So does the uneven tile of one term, which would also pass for a part of any array that the term is joined into.
    """
    if not isinstance(value, Patchwork):
        return move(value)
    if node.type[0] in "su" or (len(value.pieces) == 1 and value.background is None):
        with suppress(Unrelated):
            return move(value)
    return move(by_name(terms, value))


def relabelled(value: Value, labels: Labels, shape: Shape) -> Value:
    """Transposes and broadcasts."""
    if not isinstance(value, Patchwork):
        return aligned(value, labels, shape)
    boxes = (projected(box, labels, shape) for box, _ in value.pieces)
    pieces = (
        Piece(box, cell and aligned(cell, labels, box.shape))
        for box, (_, cell) in zip(boxes, value.pieces, strict=True)
    )
    return Patchwork(shape, tuple(pieces), value.background)


@rule("broadcast")
def _broadcast(terms: Terms, node: FlowNode, value: Value) -> Value:
    return by_name_or_pieces(terms, node, value, lambda own: relabelled(own, node.instruction.dimensions, node.shape))


def transposed(value: Value, order: Sequence[int]) -> Value:
    shape = shape_of_value(value)
    return relabelled(value, [order.index(axis) for axis in range(len(shape))], tuple(shape[axis] for axis in order))


@rule("transpose")
def _transpose(terms: Terms, node: FlowNode, value: Value) -> Value:
    return by_name_or_pieces(terms, node, value, lambda own: transposed(own, node.instruction.dimensions))


def diagonal(value: Value, axis: int, other: int) -> Value:
    """The elements whose indices agree in two dimensions of one length. The `other` is left with a length of 1."""
    shape, pieces = shape_of_value(value), []
    for piece in regions_of(value):
        starts, sizes, _ = piece.box
        start = larger(starts[axis], starts[other])
        size = smaller(starts[axis] + sizes[axis], starts[other] + sizes[other]) - start
        rows = with_range(piece.box, axis, start, size)
        square = rows and with_range(rows, other, start, size)
        if square and isinstance(view := narrowed(piece, square).cell, View):
            dims = list(view.dims)
            dims[axis] = joined((n, sum(strides)) for n, strides in shared_digits((dims[axis], dims[other])))
            dims[other] = ()
            pieces.append(Piece(with_range(square, other, 0, 1) or square, view._replace(dims=tuple(dims))))
    return assembled((*shape[:other], 1, *shape[other + 1 :]), pieces)


@rule("reshape")
def _reshape(terms: Terms, node: FlowNode, value: Value) -> Value:
    return by_name_or_pieces(terms, node, value, lambda own: reshaped(own, node.shape))


@rule("bitcast")
def _bitcast(terms: Terms, node: FlowNode, value: Value) -> Value:
    source, target = node.instruction.operands[0].shape, node.instruction.shape
    if source.layout.tiles or target.layout.tiles or source.element_type != target.element_type:
        raise Unrelated("it reinterprets memory")
    old, new = source.layout.minor_to_major[::-1], target.layout.minor_to_major[::-1]

    def move(own: Value) -> Value:
        in_memory = reshaped(transposed(own, old), tuple(node.shape[axis] for axis in new))
        return relabelled(in_memory, new, node.shape)

    return by_name_or_pieces(terms, node, value, move)


def reversed_along(value: Value, axes: Sequence[int]) -> Value:
    def flip(view: View) -> View:
        dims = (tuple((n, -stride) for n, stride in own) if a in axes else own for a, own in enumerate(view.dims))
        return View(view.term, view.offset + sum(span(tuple(view.dims[axis] for axis in axes))), tuple(dims))

    if not isinstance(value, Patchwork):
        return rearranged(value, flip)
    pieces = []
    for box, cell in value.pieces:
        ends = enumerate(zip(box.starts, box.sizes, value.shape, strict=True))
        starts = tuple(total - start - size if axis in axes else start for axis, (start, size, total) in ends)
        spare = [box.shape[axis] - size if axis in axes else 0 for axis, size in enumerate(box.sizes)]
        pieces.append(Piece(box._replace(starts=starts), cell and sliced(rearranged(cell, flip), spare, box.shape)))
    return Patchwork(value.shape, tuple(pieces), value.background)


@rule("reverse")
def _reverse(terms: Terms, node: FlowNode, value: Value) -> Value:
    return by_name_or_pieces(terms, node, value, lambda own: reversed_along(own, node.instruction.dimensions))


@rule("slice")
def _slice(terms: Terms, node: FlowNode, value: Value) -> Value:
    starts, limits, steps = zip(*node.instruction.slice_bounds, strict=True) if node.shape else ((), (), ())
    ends = zip(starts, limits, steps, node.shape, node.operands[0].shape, strict=True)
    if not all(
        0 <= start <= limit <= size and len(range(start, limit, step)) == n for start, limit, step, n, size in ends
    ):
        raise Unrelated("its bounds do not fit its shape")
    if not isinstance(value, Patchwork) and max(steps, default=1) > 1:
        return sliced(value, starts, node.shape, steps)
    part = window(value, starts, tuple((count - 1) * step + 1 for count, step in zip(node.shape, steps, strict=True)))
    if max(steps, default=1) == 1:
        return part
    return reshaped(sliding_windows(part, [WindowDimension(1, step) for step in steps], node.shape), node.shape)


def concatenated(values: Sequence[Value], axis: int) -> Value:
    shape, pieces, length = shape_of_value(values[0]), [], 0
    for value in values:
        own = shape_of_value(value)
        if own[:axis] + own[axis + 1 :] != shape[:axis] + shape[axis + 1 :]:
            raise Unrelated("its operands differ in shape")
        if own[axis]:
            pieces += moved(regions_of(value), [length * (other == axis) for other in range(len(own))])
        length += own[axis]
    return assembled((*shape[:axis], length, *shape[axis + 1 :]), pieces)


@rule("concatenate")
def _concatenate(_terms: Terms, node: FlowNode, *values: Value) -> Value:
    return concatenated(values, node.instruction.dimensions[0])
