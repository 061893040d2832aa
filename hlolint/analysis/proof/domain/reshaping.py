"""Reshapes. A piece that is no box in the new shape is cut into pieces that are."""

from collections.abc import Iterator
from itertools import pairwise
from math import prod

from hlolint.analysis.proof.domain.boxes import Box, row_borders, whole, with_range
from hlolint.analysis.proof.domain.cells import View, rearranged
from hlolint.analysis.proof.domain.digits import Shape, regrouped
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.patchwork import Patchwork, Piece, Value, assembled, narrowed
from hlolint.analysis.proof.domain.per_device import PerDevice, smaller
from hlolint.hlo.dimensions import reshape_groups

_MOST_ROWS = 64
"""Of a piece that falls apart into one piece for each row."""


def reshaped(value: Value, shape: Shape) -> Value:
    if not isinstance(value, Patchwork):
        return rearranged(value, lambda view: View(view.term, view.offset, regrouped(view.dims, shape)))
    if prod(shape) != prod(value.shape):
        raise Unrelated("its shape does not fit its operand's")
    pieces = [new for piece in value.pieces for new in _reshaped_piece(piece, value.shape, shape)]
    if len(pieces) == len(value.pieces):
        return Patchwork(shape, tuple(pieces), value.background)
    return assembled(shape, pieces, value.background)


def _reshaped_piece(piece: Piece, old: Shape, new: Shape) -> Iterator[Piece]:
    box, starts, sizes = piece.box, list(whole(new).starts), list(whole(new).sizes)
    for old_axes, new_axes in reshape_groups(old, new):
        cut = [axis for axis in old_axes if not box.spans(axis, old[axis])]
        if not cut:
            continue
        # In row-major order the piece must be one run, and that run must lie along one of the new dimensions.
        axis = cut[-1]
        rows = next((outer for outer in old_axes if outer < axis and box.sizes[outer] != 1), None)
        if rows is not None:
            parts = [
                with_range(box, rows, box.starts[rows] + n, smaller(box.sizes[rows] - n, 1)) for n in _rows(box, rows)
            ]
        else:
            weight = {own: prod(old[inner] for inner in old_axes if inner > own) for own in old_axes}
            first, length = sum(box.starts[own] * weight[own] for own in old_axes), box.sizes[axis] * weight[axis]
            unit = _lay_out(first, length, new_axes, new, starts, sizes)
            if unit is None:
                continue
            parts = _at_borders(box, axis, first, length, weight[axis], unit)
        for part in filter(None, parts):
            yield from _reshaped_piece(narrowed(piece, part), old, new)
        return
    result = Box(tuple(starts), tuple(sizes), box.present)
    cell = piece.cell and rearranged(piece.cell, lambda view: view._replace(dims=regrouped(view.dims, result.shape)))
    yield Piece(result, cell)


def _rows(box: Box, axis: int) -> range:
    if box.shape[axis] > _MOST_ROWS:
        raise Unrelated("it reshapes across the border of two pieces")
    return range(box.shape[axis])


def _lay_out(
    first: PerDevice, length: PerDevice, axes: list[int], shape: Shape, starts: list[PerDevice], sizes: list[PerDevice]
) -> int | None:
    """Enters a run into `starts` and `sizes`. If it is no box, gives the length of the rows that it cuts across."""
    for axis in axes:
        unit = prod(shape[inner] for inner in axes if inner > axis)
        starts[axis] = first // unit
        if not first % unit and not length % unit:
            sizes[axis] = length // unit
            return None
        if (first + length - 1) // unit != first // unit:
            return unit
        sizes[axis], first = 1, first % unit
    return None


def _at_borders(box: Box, axis: int, first: PerDevice, length: PerDevice, weight: int, unit: int) -> list[Box | None]:
    ends = row_borders(first, length, unit)
    parts = [with_range(box, axis, box.starts[axis] + a // weight, (b - a) // weight) for a, b in pairwise(ends)]
    if any(end % weight for end in ends) or box in parts:
        raise Unrelated("it reshapes across the border of two pieces")
    return parts
