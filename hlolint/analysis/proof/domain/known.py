"""Arithmetic on what depends on no input: device ids, offset tables, iotas, and the masks that are made of them."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache

from hlolint.analysis.proof.domain.boxes import make_box
from hlolint.analysis.proof.domain.cells import INDEX, ZERO, Term, View, numbers
from hlolint.analysis.proof.domain.digits import is_repeated, joined, shared_digits, varied_axes
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.patchwork import Piece, Value, assembled
from hlolint.analysis.proof.domain.per_device import DeviceTable, PerDevice, clamped, each, per_device
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, integer_range
from hlolint.analysis.proof.domain.terms import operands_of
from hlolint.analysis.scalars import COMPARISONS, OPERATIONS

_DEEPEST = 24


def _quotient(a: int, b: int) -> int:
    if not b:
        raise Unrelated("it divides by zero")
    return int(OPERATIONS["divide"](a, b))


_EXACT_ON_REALS = "abs add clamp convert maximum minimum multiply negate select sign subtract"
_ON_REALS = {name: OPERATIONS[name] for name in _EXACT_ON_REALS.split()}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    **_ON_REALS,
    **{name: OPERATIONS[name] for name in ("and", "not", "or", "xor")},
    "divide": _quotient,
    "remainder": lambda a, b: a - _quotient(a, b) * b,
}
_ON_TRUTH_VALUES: dict[str, Callable[..., int]] = _ON_INTEGERS | {"not": operator.not_}


@lru_cache(maxsize=256)
def _function(op: ScalarOp) -> Callable[..., int] | None:
    limits = integer_range(op.type)
    if op.name == "compare":  # only a total order tells the two zeros apart
        function = None if len(op.detail) > 2 else COMPARISONS.get(str(op.detail[0]))
    else:
        function = (_ON_TRUTH_VALUES if op.type == "pred" else _ON_INTEGERS if limits else _ON_REALS).get(op.name)
    if function is None or op.type == "c":
        return None
    if limits is None:
        return function
    low, high = limits
    if op.type == "pred":
        return lambda *operands: int(bool(function(*operands)))
    if op.name == "convert" and op.detail == ("f",):
        return lambda x: min(max(x, low), high)
    return lambda *operands: (function(*operands) - low) % (high - low + 1) + low


def folded(op: ScalarOp, operands: Sequence[View]) -> View | None:
    """The result, if each operand is one whole number on each device."""
    if not all(view.term is INDEX and is_repeated(view.dims) for view in operands) or not (function := _function(op)):
        return None
    return View(INDEX, each(function, *(view.offset for view in operands)), operands[0].dims)


def affine(op: ScalarOp, operands: Sequence[View], limits: tuple[int, int] | None) -> View | None:
    """Sums and multiples of iotas are iotas again, as long as they stay within the limits of their type."""
    if limits is None or op.type == "pred" or not all(view.term is INDEX for view in operands):
        return None
    weights = {"add": (1, 1), "subtract": (1, -1), "negate": (-1,), "convert": (1,)}.get(op.name)
    if op.name == "multiply":
        varied, factor = operands if is_repeated(operands[1].dims) else operands[::-1]
        if not is_repeated(factor.dims) or isinstance(factor.offset, DeviceTable):
            return None
        operands, weights = [varied], (factor.offset,)
    if weights is None:
        return None
    offset = sum(view.offset * weight for view, weight in zip(operands, weights, strict=True))
    dims = tuple(
        joined((size, sum(map(operator.mul, strides, weights))) for size, strides in shared_digits(dimension))
        for dimension in zip(*(view.dims for view in operands), strict=True)
    )
    result = View(INDEX, offset, dims)
    low, high = result.bounds or limits
    return result if limits[0] <= low and high <= limits[1] else None


def distance(first: View, second: View) -> View | None:
    """The exact difference of two iotas, whatever their type."""
    return affine(ScalarOp("subtract", "f"), [first, second], (-(1 << 66), 1 << 66))


def decided(op: ScalarOp, operands: Sequence[View]) -> View | None:
    """A comparison, a clamp, a maximum or a minimum that the bounds of its operands settle."""
    if op.name not in ("compare", "clamp", "maximum", "minimum"):
        return None
    bounds = [own for view in operands if (own := view.bounds)]
    if len(bounds) != len(operands):
        return None
    if op.name == "clamp":
        return operands[1] if bounds[0][1] <= bounds[1][0] and bounds[1][1] <= bounds[2][0] else None
    (least, most), (other_least, other_most) = bounds
    gaps = {least - other_most, most - other_least}
    if min(gaps) < 0 < max(gaps) or not (compare := _function(op)):
        return None
    if op.name != "compare":
        return operands[(min(gaps) >= 0) == (op.name == "minimum")]
    outcomes = {compare(gap, 0) for gap in gaps}
    return numbers(outcomes.pop(), operands[0].shape) if len(outcomes) == 1 else None


def mask(op: ScalarOp, operands: Sequence[View]) -> Value | None:
    """A comparison of an iota with a number is true in a box."""
    if op.name != "compare" or len(op.detail) > 2:
        return None
    gap = distance(*operands)
    axes = varied_axes(gap.dims) if gap else []
    if gap is None or len(axes) != 1 or len(gap.dims[axes[0]]) != 1:
        return None
    shape, [axis], direction = gap.shape, axes, str(op.detail[0])
    [(size, stride)] = gap.dims[axis]
    if direction not in COMPARISONS:
        return None
    sign = 1 if stride > 0 else -1
    # The gap has the sign of `-stride` up to `first`, is zero up to `last`, and has the other sign from there on.
    first = clamped(-(gap.offset * sign // abs(stride)), 0, size)
    last = clamped(-gap.offset * sign // abs(stride) + 1, 0, size)
    pieces = []
    for low, high, example in ((0, first, -sign), (first, last, 0), (last, size, sign)):
        starts = tuple(low if other == axis else 0 for other in range(len(shape)))
        box = make_box(starts, (*shape[:axis], high - low, *shape[axis + 1 :]))
        if box and COMPARISONS[direction](example, 0):
            pieces.append(Piece(box, numbers(1, box.shape)))
    return assembled(shape, pieces, ZERO)


@lru_cache(maxsize=1024)
def _entries(table: Term, offset: PerDevice) -> PerDevice | None:
    entries = [table.values[position] for position in (offset.values if isinstance(offset, DeviceTable) else [offset])]
    are_whole = all(isinstance(x, int) or (isinstance(x, float) and x.is_integer()) for x in entries)
    return per_device(map(int, entries)) if are_whole else None


def recomputed(view: View, depth: int = 0) -> Value:
    """A view of a table or of a term of known numbers, as those numbers or as a mask where that is possible."""
    term = view.term
    if not term.is_known or term is INDEX or depth > _DEEPEST:
        return view
    if term.values:
        entries = _entries(term, view.offset) if is_repeated(view.dims) else None
        return view if entries is None else View(INDEX, entries, view.dims)
    operands = operands_of(view) if isinstance(term.tag, ScalarOp) and _function(term.tag) else None
    plain = []
    for operand in operands or ():
        if not isinstance(own := recomputed(operand, depth + 1), View) or own.term is not INDEX:
            return view
        plain.append(own)
    if not plain or not isinstance(term.tag, ScalarOp):
        return view
    return (
        folded(term.tag, plain)
        or affine(term.tag, plain, integer_range(term.tag.type))
        or mask(term.tag, plain)
        or view
    )


def numbers_in(value: object) -> PerDevice | None:
    """The one whole number that a value holds on each device, if that is known."""
    if not isinstance(value, View) or not value.term.is_known or not is_repeated(value.dims):
        return None
    plain = recomputed(value)
    return plain.offset if isinstance(plain, View) and plain.term is INDEX else None
