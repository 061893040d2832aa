"""Interior padding, as in the gradient of a strided slice and in a transposed convolution.

The dilated array is a term that holds all of the operand's term, with `gap` rows of the fill around each of its rows.
A position in it follows from the position in the operand alone, so a tile finds its part without knowing where it lies.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hlolint.analysis.proof.domain.boxes import Box, whole, with_range
from hlolint.analysis.proof.domain.cells import View, is_same_constant
from hlolint.analysis.proof.domain.digits import joined, run
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.patchwork import Piece, Value, inside, overlaid, regions_of, shape_of_value, spread
from hlolint.analysis.proof.domain.per_device import PerDevice, highest, lowest
from hlolint.analysis.proof.domain.terms import Terms

_NO_ROWS = "it dilates a dimension that the proof cannot describe"


class Dilation(NamedTuple):
    row: int
    """The stride of the dimension in the operand's term."""
    gap: int


def dilated(terms: Terms, value: Value, fill: View, axis: int, padding: Sequence[int]) -> Value:
    """Pads one dimension with a constant. `padding` is (low, high, interior).

    Each piece also takes in the gaps before and after it, since a tile cannot tell those from the padding at its ends.
    """
    low, high, gap = padding
    old = shape_of_value(value)
    shape = (*old[:axis], low + old[axis] + (old[axis] - 1) * gap + high, *old[axis + 1 :])
    before, rest = [], []
    for box, cell in regions_of(value):
        if is_same_constant(cell, fill):
            continue
        start, size = low + box.starts[axis] * (gap + 1), box.sizes[axis] * (gap + 1)
        rows = _spread_out(terms, cell, box, fill, axis, gap) if isinstance(cell, View) else None
        if rows is None and terms.is_open:
            raise Unrelated(_NO_ROWS)
        if rows is None:
            rest += inside([Piece(_along(box, axis, start, size - gap), None)], whole(shape))
            continue
        piece = Piece(_along(box, axis, start - gap, size + gap), rows)
        before += inside(inside([piece], _along(box, axis, start - gap, gap)), whole(shape))
        rest += inside(inside([piece], _along(box, axis, start, size)), whole(shape))
    return overlaid(overlaid(spread(fill, shape), before), rest)


def _along(box: Box, axis: int, start: PerDevice, size: PerDevice) -> Box:
    return with_range(box, axis, start, size) or box


def _spread_out(terms: Terms, view: View, box: Box, fill: View, axis: int, gap: int) -> View | None:
    """From the gap before its first row to the gap after its last. None unless each other digit lies within a row, or
    steps over whole rows."""
    stride = view.dims[axis][0][1] if len(view.dims[axis]) == 1 else 0
    if not view.dims[axis] and not terms.is_open:  # a single row does not show it
        stride = terms.dilated_rows.get((view.term, gap), 0)
    if not stride:
        return None
    row = abs(stride)
    first = last = column = view.offset % row
    for own, size in zip(view.dims, box.sizes, strict=True):
        for count, step in own:
            reach = ((size if len(own) == 1 else count) - 1) * step if step % row else 0  # an uneven tile ends early
            first, last = (first, last + reach) if step > 0 else (first + reach, last)
    if lowest(first) < 0 or highest(last) >= row:
        return None
    tag, operands = Dilation(row, gap), [View(view.term, 0, ()), spread(fill, ())]
    found = terms.apply(tag, operands) if terms.is_open else terms.find(tag, operands)
    if found is None:
        return None
    if terms.is_open:
        terms.dilated_rows[view.term, gap] = stride
    dims = [joined((size, step if step % row else step * (gap + 1)) for size, step in own) for own in view.dims]
    dims[axis] = run(box.shape[axis] * (gap + 1) + gap, stride)
    return View(found.term, (view.offset - column) * (gap + 1) + column + gap * (row - stride), tuple(dims))
