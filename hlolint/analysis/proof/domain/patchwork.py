"""Values that are made of pieces: joined and padded arrays, halos, masks, and uneven shards."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple, TypeAlias

from hlolint.analysis.proof.domain.boxes import (
    Box,
    difference,
    intersection,
    make_box,
    row_borders,
    shifted,
    whole,
    with_range,
)
from hlolint.analysis.proof.domain.cells import (
    INDEX,
    Cell,
    Fold,
    Part,
    View,
    first_view,
    is_constant,
    is_same_constant,
    numbers,
    sent,
    sliced,
)
from hlolint.analysis.proof.domain.digits import Shape, cut, is_repeated, repeated, shape_of, size_of
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.merging import Placed, merged
from hlolint.analysis.proof.domain.per_device import (
    DeviceTable,
    PerDevice,
    filled,
    highest,
    lowest,
    stand_ins,
    taken,
    where,
)

_MOST_PIECES = 600
NOTHING_KNOWN = "it holds nothing that the original computes"


class Piece(NamedTuple):
    box: Box
    cell: Cell | None
    """Of the box's own shape. None where the elements are unknown, as in the padding of an uneven shard."""


class Patchwork:
    """Its pieces do not overlap. Between them lies a constant, or with None, something unknown."""

    def __init__(self, shape: Shape, pieces: tuple[Piece, ...], background: View | None) -> None:
        self.shape = shape
        self.pieces = pieces
        self.background = background

    @cached_property
    def regions(self) -> list[Piece]:
        """Pieces that cover all of it."""
        gaps = [whole(self.shape)] if _volume(self.pieces) != prod(self.shape) else []
        for piece in self.pieces:
            gaps = [rest for gap in gaps for rest in difference(gap, piece.box)]
            if len(gaps) > 2:
                gaps = [
                    gap.box for gap in merged(tuple(Placed(g, 0, repeated(g.shape)) for g in gaps), self.shape, False)
                ]
            _check_count(len(gaps))
        fill = self.background
        return [*self.pieces, *(Piece(gap, fill and spread(fill, gap.shape)) for gap in gaps)]

    def is_same_as(self, other: Patchwork) -> bool:
        """Whether both are the same views in the same places."""
        is_plain = all(isinstance(cell, View) for _, cell in self.pieces)
        return is_plain and self.background == other.background and set(self.pieces) == set(other.pieces)

    def __repr__(self) -> str:
        return f"Patchwork({self.shape}, {list(self.pieces)}, {self.background})"


Value: TypeAlias = Cell | Patchwork


def shape_of_value(value: Value) -> Shape:
    if isinstance(value, View):
        return shape_of(value.dims)
    return value.shape if isinstance(value, Patchwork) else first_view(value).shape


def spread(constant: View, shape: Shape) -> View:
    return View(constant.term, constant.offset, repeated(shape))


def regions_of(value: Value) -> list[Piece]:
    return value.regions if isinstance(value, Patchwork) else [Piece(whole(shape_of_value(value)), value)]


def _volume(pieces: Iterable[Piece]) -> PerDevice:
    return sum(piece.box.volume for piece in pieces)


def _check_count(pieces: int) -> None:
    if pieces > _MOST_PIECES:
        raise Unrelated("it is made of too many pieces")


def narrowed(piece: Piece, box: Box) -> Piece:
    """The part of a piece that lies in a box inside its own."""
    cell, starts = piece.cell, piece.box.starts
    if cell is None or box == piece.box:
        return Piece(box, cell)
    if isinstance(box.present, DeviceTable) and box.present != piece.box.present:
        donors = stand_ins(box.present)
        cell, starts = sent(cell, donors), tuple(taken(start, donors) for start in starts)
    return Piece(box, sliced(cell, [new - old for new, old in zip(box.starts, starts, strict=True)], box.sizes))


def in_patterns(piece: Piece, box: Box) -> list[Box]:
    """Cuts a box inside the piece where it straddles a digit, as 4 of 28 heads do if those were 4 groups of 7."""
    for axis, digits in enumerate(first_view(piece.cell).dims) if piece.cell and box != piece.box else ():
        if len(digits) < 2:
            continue
        start, size = filled(box.starts[axis] - piece.box.starts[axis], box.present), box.sizes[axis]
        with suppress(Unrelated):
            cut(digits, start, highest(size), 1, size)
            continue
        for inner in reversed(range(1, len(digits))):
            ends = row_borders(start, size, size_of(digits[inner:]))
            parts = [with_range(box, axis, box.starts[axis] + a, b - a) for a, b in pairwise(ends)]
            if box not in parts:
                return [own for part in parts if part for own in in_patterns(piece, part)]
    return [box]


def inside(pieces: Iterable[Piece], box: Box) -> list[Piece]:
    commons = ((piece, intersection(piece.box, box)) for piece in pieces)
    return [narrowed(piece, part) for piece, common in commons if common for part in in_patterns(piece, common)]


def moved(pieces: Iterable[Piece], by: Sequence[PerDevice]) -> list[Piece]:
    return [Piece(shifted(box, by), cell) for box, cell in pieces] if any(by) else list(pieces)


def pieces_over(value: Value, background: View | None) -> Sequence[Piece]:
    """All that must be laid over this background to give the value."""
    if isinstance(value, Patchwork):
        return value.pieces if value.background == background else value.regions
    return regions_of(value)


def laid_in(box: Box, value: Value | None) -> list[Piece]:
    """The pieces of a value that has the shape of the box, once it is put there."""
    if not isinstance(value, Patchwork):
        return [Piece(box, value)]
    return inside(moved(value.regions, box.starts), box)


def assembled(shape: Shape, pieces: Iterable[Piece], background: View | None = None) -> Value:
    """The simplest value with these pieces, which must lie inside the shape and must not overlap."""
    pieces = list(pieces)
    if _volume(pieces) == prod(shape):
        constants = (cell for _, cell in pieces if isinstance(cell, View) and is_constant(cell))
        background = None if any(cell is None for _, cell in pieces) else next(constants, None)
    if background is None:
        kept = [piece for piece in pieces if piece.cell is not None]
    else:
        background = spread(background, ())
        kept = [piece for piece in pieces if not is_same_constant(piece.cell, background)]
    kept = _merged(kept, shape) if len(kept) > 1 else kept
    _check_count(len(kept))
    if not kept and background:
        return spread(background, shape)
    if len(kept) == 1 and kept[0].box == whole(shape) and kept[0].cell:
        return kept[0].cell
    return _one_number_each(shape, kept, background) or Patchwork(shape, tuple(kept), background)


def _one_number_each(shape: Shape, pieces: list[Piece], background: View | None) -> View | None:
    """Such as a device's entry of a table of flags. The other stage may compute it from the device id."""
    if background is None or background.term is not INDEX:
        return None
    number = background.offset
    for box, cell in pieces:
        if not (isinstance(cell, View) and cell.term is INDEX and is_repeated(cell.dims)):
            return None
        if box[:2] != whole(shape)[:2]:
            return None
        number = where(box.present, cell.offset, number)
    return numbers(number, shape)


def _merged(pieces: list[Piece], shape: Shape) -> list[Piece]:
    families: dict[Hashable, list[Piece]] = {}
    for piece in pieces:
        families.setdefault(_family(piece), []).append(piece)
    result = []
    for family in families.values():
        first = family[0].cell
        if len(family) == 1 or first is None:
            result += family
            continue
        term = first_view(first).term
        placed = tuple(Placed(box, *first_view(cell)[1:]) for box, cell in family if cell)
        # New digits of whole numbers would turn a mask, or a vector of indices, into something less plain.
        for box, offset, dims in merged(placed, shape, term is not INDEX):
            view = View(term, offset, dims)
            result.append(
                Piece(
                    box, Fold(first.reducer, (Part(view, first.parts[0].hidden),)) if isinstance(first, Fold) else view
                )
            )
    return result


def _family(piece: Piece) -> Hashable:
    """Pieces of one family differ only in their offsets and digits."""
    cell = piece.cell
    if isinstance(cell, View):
        return cell.term
    if isinstance(cell, Fold) and len(cell.parts) == 1:
        [(view, hidden)] = cell.parts
        if all(isinstance(count, int) for count, _ in hidden):
            return view.term, cell.reducer, hidden
    return piece


def window(value: Value, starts: Sequence[PerDevice], shape: Shape, outside: View | None = None) -> Value:
    """A slice. Where it reaches beyond the value, it holds the constant `outside`, or else something unknown."""
    full = shape_of_value(value)
    if shape == full and not any(starts):
        return value
    fits = all(lowest(a) >= 0 and highest(a) + n <= size for a, n, size in zip(starts, shape, full, strict=True))
    if fits and not isinstance(value, Patchwork):
        with suppress(Unrelated):
            return sliced(value, starts, shape)
    background = value.background if fits and isinstance(value, Patchwork) else outside
    pieces = inside(pieces_over(value, background), Box(tuple(starts), shape))
    return assembled(shape, moved(pieces, [-start for start in starts]), background)


def overlaid(base: Value, pieces: Sequence[Piece]) -> Value:
    """The base, with these pieces on top."""
    background: View | None = None
    if isinstance(base, Patchwork):
        under, background = list(base.pieces), base.background
    elif isinstance(base, View) and is_constant(base):
        under, background = [], base
    else:
        under = regions_of(base)
    for hole, _ in pieces:
        under = [part for piece in under for rest in difference(piece.box, hole) for part in inside([piece], rest)]
        _check_count(len(under))
    return assembled(shape_of_value(base), [*under, *pieces], background)


def only_on(value: Value, devices: PerDevice) -> list[Piece]:
    """Its pieces on the devices where `devices` is 1."""
    shape = shape_of_value(value)
    box = make_box((0,) * len(shape), shape, devices)
    return inside(regions_of(value), box) if box else []


def received(value: Value, sources: PerDevice) -> Value:
    """What each device holds after it has read the value of the device that `sources` names."""
    if not isinstance(value, Patchwork):
        return sent(value, sources)
    pieces = []
    for (starts, sizes, present), cell in value.pieces:
        starts, sizes = (tuple(taken(number, sources) for number in numbers) for numbers in (starts, sizes))
        if box := make_box(starts, sizes, taken(present, sources)):
            donors = filled(sources, box.present)
            pieces.append(Piece(box, cell and sliced(sent(cell, donors), (0,) * len(starts), box.shape)))
    return assembled(value.shape, pieces, value.background)
