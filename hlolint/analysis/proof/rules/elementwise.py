"""Elementwise ops. The result is the original's term for that op on those operands."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from hlolint.analysis.proof.domain.bounds import bounds_of
from hlolint.analysis.proof.domain.cells import (
    INDEX,
    ZERO,
    Cell,
    Fold,
    RangeTest,
    Reducer,
    Shifted,
    View,
    is_constant,
    is_same_constant,
)
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.digits import Shape
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import as_view, neutral
from hlolint.analysis.proof.domain.known import affine, decided, folded, mask, numbers_in, recomputed
from hlolint.analysis.proof.domain.matching import terms_in
from hlolint.analysis.proof.domain.patchwork import (
    NOTHING_KNOWN,
    Patchwork,
    Value,
    assembled,
    only_on,
    shape_of_value,
)
from hlolint.analysis.proof.domain.per_device import DeviceTable, PerDevice, equal, less
from hlolint.analysis.proof.domain.regions import Application, by_regions, readings
from hlolint.analysis.proof.domain.scalar_ops import (
    COMMUTATIVE,
    ScalarOp,
    added,
    exact_range,
    found,
    integer_range,
    number_type,
)
from hlolint.analysis.proof.domain.terms import Terms, TooLong
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.callees import settings_of
from hlolint.analysis.proof.rules.combining import are_apart, combined, settled
from hlolint.analysis.proof.rules.guards import compared, floored_and_shifted, joined_tests, selected
from hlolint.analysis.proof.rules.movement import relabelled
from hlolint.analysis.proof.rules.opaque import by_identity
from hlolint.analysis.proof.rules.table import rule
from hlolint.graph import collective_sites
from hlolint.hlo.ops import ELEMENTWISE

Limits = tuple[int, int] | None
"""The whole numbers that the result's type holds exactly."""
_CHOICES = ("select", "conditional")


def _scalar_op(node: FlowNode) -> ScalarOp:
    instruction, kind, result = node.instruction, node.kind, number_type(node.type)
    if kind == "compare":
        is_total = instruction.attribute("type") == "TOTALORDER" or instruction.attribute("order") == "TOTAL"
        detail = instruction.attribute("direction"), number_type(node.operands[0].type)
        return ScalarOp(kind, result, (*detail, "total") if is_total else detail)
    if kind == "convert":
        return ScalarOp(kind, result, (number_type(node.operands[0].type),))
    if kind in ("bitcast-convert", "map", "reduce-precision", "stochastic-convert") or instruction.target:
        return ScalarOp(
            kind, result, (settings_of(instruction), node.type, node.part, *(own.type for own in node.operands))
        )
    return ScalarOp(kind, result)


@rule(*ELEMENTWISE, "map")
def _elementwise(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    op = _scalar_op(node)
    if op.name == "convert" and op.detail == (op.type,):
        return operands[0]
    spread = list(operands)
    for number, own in enumerate(node.operands):
        if own.shape != node.shape:
            spread[number] = relabelled(operands[number], [], node.shape)
    return elementwise(terms, op, exact_range(node.type), spread)


@rule("bitcast-convert")
def _bitcast_convert(terms: Terms, node: FlowNode, value: Value) -> Value:
    return (_elementwise if node.shape == node.operands[0].shape else by_identity)(terms, node, value)


@rule("conditional")
def _conditional(terms: Terms, node: FlowNode, selector: Value, *results: Value) -> Value:
    sites = collective_sites(node.instruction.module)
    is_shared = isinstance(selector, View) and not isinstance(selector.offset, DeviceTable)
    if not is_shared and not terms.is_open and any(branch in sites for branch in node.instruction.callees):
        raise Unrelated("the devices may take different branches, and one has a collective")
    op = ScalarOp("select" if node.operands[0].type == "pred" else "conditional", number_type(node.type))
    return elementwise(terms, op, None, [relabelled(selector, [], node.shape), *results])


def elementwise(terms: Terms, op: ScalarOp, limits: Limits, operands: Sequence[Value]) -> Value:
    if unchanged := _unchanged(op, operands):
        return unchanged
    if len(views := [operand for operand in operands if isinstance(operand, View)]) == len(operands):
        with suppress(Unrelated):  # the usual case
            return _of_views(terms, op, limits, views, None)
    shape = shape_of_value(operands[0])
    reducer = Reducer(op.name, op.type) if op.name in COMMUTATIVE and not terms.is_open else None
    if reducer and Fold in map(type, operands):
        return settled(terms, combined(terms, reducer, *operands))
    in_pieces = Application([range(len(shape))] * len(operands), shape, partial(_in_any_way, terms, op, limits))
    for reading in readings(terms, operands):
        cells = [operand for operand in reading if not isinstance(operand, Patchwork)]
        if len(cells) == len(reading):
            try:
                return _as_in_the_original(terms, op, limits, cells, None)
            except Unrelated as error:
                if not isinstance(error, TooLong):
                    continue
        if reading != list(operands):
            try:
                result = by_regions(terms, in_pieces, reading)
            except Unrelated:  # an uneven tile also passes for a part of any array that it is joined into
                continue
            if terms.is_open or not terms_in(result).keys() <= {term for own in reading for term in terms_in(own)}:
                return result
            # No op of the original's reads these names, so they were a wrong guess, or the op is the partitioner's own.
            with suppress(Unrelated):
                return by_regions(terms, in_pieces, operands)
            return result
    if reducer and are_apart(reducer, *operands):
        return combined(terms, reducer, *operands)
    return by_regions(terms, in_pieces, operands)


def _unchanged(op: ScalarOp, operands: Sequence[Value | None]) -> Value | None:
    """The operand that the op gives back as it is, if there is one."""
    if op.name in _CHOICES:
        if isinstance(selector := operands[0], View) and selector.term is INDEX and is_constant(selector):
            masks = _branch_masks(op, selector.offset, len(operands) - 1)
            return operands[1 + masks.index(1)]
        return operands[1] if len(set(operands[1:])) == 1 else None
    if op.name in COMMUTATIVE:
        nothing = neutral(Reducer(op.name, op.type))
        if is_same_constant(operands[0], nothing):
            return operands[1]
        return operands[0] if is_same_constant(operands[1], nothing) else None
    return operands[0] if op.name == "subtract" and is_same_constant(operands[1], ZERO) else None


def _branch_masks(op: ScalarOp, selector: PerDevice, count: int) -> list[PerDevice]:
    """For each branch, 1 on the devices that take it. An index that is out of range takes the last."""
    firsts = [less(0, selector)] if op.name == "select" else [equal(selector, n) for n in range(count - 1)]
    return [*firsts, 1 - sum(firsts)]


def _as_in_the_original(
    terms: Terms, op: ScalarOp, limits: Limits, cells: Sequence[Cell | None], sizes: Sizes
) -> Value:
    return _of_views(terms, op, limits, [as_view(terms, cell, sizes) for cell in cells], sizes)


def _of_views(terms: Terms, op: ScalarOp, limits: Limits, operands: Sequence[View], sizes: Sizes) -> Value:
    """What holds alike for a whole array and for its tiles comes first, so that both stages take the same way."""
    views = list(map(_written_out, operands))
    are_numbers = all([view.term is INDEX for view in views])  # noqa: C419
    if are_numbers and (result := (all(map(is_constant, views)) and folded(op, views)) or affine(op, views, limits)):
        return result
    if simple := decided(op, views) or found(terms, op, views, sizes) or (are_numbers and folded(op, views)):
        return simple
    if not terms.is_open:
        plain = [own if isinstance(own := recomputed(view), View) else view for view in views]
        if plain != views:
            return _of_views(terms, op, limits, plain, sizes)
    result = added(terms, op, views, sizes)
    result.term.bounds = bounds_of(op, views)  # it is new, so these operands are all that it is made of
    return result


def _written_out(view: View) -> View:
    """One entry of a constant table, as a constant."""
    return recomputed(view) if view.term.values and is_constant(view) else view  # type: ignore[return-value]


def _in_any_way(
    terms: Terms, op: ScalarOp, limits: Limits, cells: Sequence[Cell | None], shape: Shape, sizes: Sizes
) -> Value:
    if unchanged := _unchanged(op, cells):
        return unchanged
    try:
        return _as_in_the_original(terms, op, limits, cells, sizes)
    except Unrelated as error:
        if terms.is_open or isinstance(error, TooLong):
            raise
        if (result := _partitioners_own(terms, op, cells, shape)) is None:
            raise
        return result


def _partitioners_own(terms: Terms, op: ScalarOp, cells: Sequence[Cell | None], shape: Shape) -> Value | None:
    """The ops that the partitioner adds: masks, shifted indices, and sums of partial results."""
    first, last = cells[0], cells[-1]
    if op.name in _CHOICES:
        return _chosen(terms, op, cells, shape)
    if first is None or last is None:
        return None
    if isinstance(first, RangeTest) and isinstance(last, RangeTest):
        return joined_tests(op.name, first, last)
    if op.name in COMMUTATIVE:
        return settled(terms, combined(terms, Reducer(op.name, op.type), first, last))
    if isinstance(first, Fold) and op.name == "subtract" and integer_range(op.type):
        return floored_and_shifted(first, numbers_in(last))
    if not isinstance(first, View) or not isinstance(last, View):
        return None
    plain = [own for view in (first, last) if isinstance(own := recomputed(view), View)]
    if len(plain) == 2 and (boxes := mask(op, plain)):
        return boxes
    bound = numbers_in(last)
    if bound is not None and op.name == "subtract" and integer_range(op.type):
        return Shifted(first, bound)
    if bound is not None and op.name == "compare" and integer_range(str(op.detail[1])):
        return compared(first, str(op.detail[0]), bound)
    return None


def _chosen(terms: Terms, op: ScalarOp, cells: Sequence[Cell | None], shape: Shape) -> Value | None:
    selector, *branches = cells
    if isinstance(selector, RangeTest) and op.name == "select":
        return selected(selector, *branches)
    known = [branch or Patchwork(shape, (), None) for branch in branches]
    if (index := numbers_in(selector)) is not None:
        masks = _branch_masks(op, index, len(branches))
        return assembled(
            shape, (piece for own, devices in zip(known, masks, strict=True) for piece in only_on(own, devices))
        )
    if isinstance(selector, View) and isinstance(boxes := recomputed(selector), Patchwork):
        return elementwise(terms, op, None, [boxes, *known])
    if None in cells:
        raise Unrelated(NOTHING_KNOWN)
    return None
