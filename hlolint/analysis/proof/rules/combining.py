"""Sums and other reductions of values, within a device. They hide digits, and put partial results together."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial, reduce
from itertools import combinations, starmap
from math import prod

from hlolint.analysis.proof.domain.boxes import Box, intersection, shortened, whole
from hlolint.analysis.proof.domain.cells import (
    Cell,
    Fold,
    Hidden,
    Part,
    Reducer,
    View,
    is_constant,
    is_same_constant,
    rearranged,
)
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.digits import Digits, Shape, size_of
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import completed, neutral, overhang_of, parts_of
from hlolint.analysis.proof.domain.matching import by_name, terms_in
from hlolint.analysis.proof.domain.patchwork import (
    NOTHING_KNOWN,
    Patchwork,
    Piece,
    Value,
    assembled,
    narrowed,
    pieces_over,
    shape_of_value,
    spread,
)
from hlolint.analysis.proof.domain.per_device import PerDevice
from hlolint.analysis.proof.domain.regions import Application, by_regions
from hlolint.analysis.proof.domain.terms import Terms


def fold_of(reducer: Reducer, parts: Sequence[Part], shape: Shape) -> Cell:
    if parts:
        return Fold(reducer, tuple(parts))
    if (nothing := neutral(reducer)) is None:
        raise Unrelated(NOTHING_KNOWN)
    return spread(nothing, shape)


def as_reduced(terms: Terms, value: Value) -> Value:
    """By a name that the original reduces. A masked tile can also look like a part of any padded array.

    The original's names are noted here, also where it only drops a dimension of size 1.
    """
    named = by_name(terms, value)
    if terms.is_open:
        terms.reduced.update(terms_in(named))
    return named if terms_in(named).keys() <= terms.reduced else value


def settled(terms: Terms, value: Value) -> Value:
    """With each fold that is complete replaced by its term."""
    if isinstance(value, Fold) and isinstance(view := completed(terms, value), View):
        return view
    if not isinstance(value, Patchwork):
        piece = _settled_piece(terms, Piece(whole(shape := shape_of_value(value)), value))
        return value if piece.cell is value else assembled(shape, [piece])
    if not any(isinstance(cell, Fold) for _, cell in value.pieces):
        return value
    # What a shortened piece leaves open must not be taken for the background.
    return assembled(value.shape, [_settled_piece(terms, piece) for piece in value.regions])


def _settled_piece(terms: Terms, piece: Piece) -> Piece:
    box, cell = piece
    if not isinstance(cell, Fold):
        return piece
    if isinstance(view := completed(terms, cell, box.sizes), View):
        return Piece(box, view)
    too_long = None if terms.is_open else overhang_of(terms, cell)
    if too_long and (shorter := shortened(box, too_long)) and isinstance(own := narrowed(piece, shorter).cell, Fold):
        return Piece(shorter, view) if isinstance(view := completed(terms, own, shorter.sizes), View) else piece
    return piece


def _cells_combined(reducer: Reducer, cells: Sequence[Cell | None], shape: Shape, _sizes: Sizes) -> Cell:
    known = [cell for cell in cells if cell and not is_same_constant(cell, neutral(reducer))]
    if None in cells:
        raise Unrelated(NOTHING_KNOWN)
    if len(known) == 1:
        return known[0]
    return fold_of(reducer, [part for cell in known for part in parts_of(cell, reducer)], shape)


def are_apart(reducer: Reducer, first: Value, second: Value) -> bool:
    """Whether one of two values is neutral wherever the other is not."""
    return (
        isinstance(first, Patchwork)
        and isinstance(second, Patchwork)
        and first.background is not None
        and first.background == second.background == neutral(reducer)
        and not any(intersection(a.box, b.box) for a in first.pieces for b in second.pieces)
    )


def combined(terms: Terms, reducer: Reducer, first: Value, second: Value) -> Value:
    """Their sum, or the like, as a fold. It is not yet looked up."""
    shape = shape_of_value(first)
    if isinstance(first, Patchwork) and isinstance(second, Patchwork) and are_apart(reducer, first, second):
        return assembled(shape, first.pieces + second.pieces, first.background)
    labels = range(len(shape))
    return by_regions(terms, Application([labels, labels], shape, partial(_cells_combined, reducer)), [first, second])


def _hidden_digits(digits: Digits, size: PerDevice) -> Hidden:
    if not digits:
        return ()
    inner = size_of(digits[1:])
    if size % inner:
        raise Unrelated("it reduces over a part of a dimension that the proof cannot describe")
    return ((size // inner, digits[0][1]), *digits[1:])


def _reduced_cell(cell: Cell, box: Box, kept: Sequence[int], reducer: Reducer) -> Cell:
    def without_hidden(view: View) -> View:
        return View(view.term, view.offset, tuple(view.dims[axis] for axis in kept))

    gone = [axis for axis in range(len(box.sizes)) if axis not in kept]
    if all(box.sizes[axis] == 1 for axis in gone):
        return rearranged(cell, without_hidden)
    parts = [
        Part(without_hidden(view), hidden + tuple(d for a in gone for d in _hidden_digits(view.dims[a], box.sizes[a])))
        for view, hidden in parts_of(cell, reducer)
    ]
    return fold_of(reducer, parts, tuple(box.shape[axis] for axis in kept))


def only_where(cell: Cell, present: PerDevice, reducer: Reducer) -> list[Part]:
    """Its parts, which count for nothing on the devices where `present` is 0."""
    return [Part(view, hidden if present == 1 else (*hidden, (present, 0))) for view, hidden in parts_of(cell, reducer)]


def reduced(terms: Terms, value: Value, kept: Sequence[int], reducer: Reducer) -> Value:
    """Reduces all other dimensions than `kept`, with no start value."""
    old_shape = shape_of_value(value)
    shape = tuple(old_shape[axis] for axis in kept)
    if not prod(old_shape):
        return fold_of(reducer, [], shape)
    if not isinstance(value, Patchwork):
        return settled(terms, _reduced_cell(value, whole(old_shape), kept, reducer))
    nothing = neutral(reducer)
    layers: dict[Box, list[tuple[Cell | None, PerDevice]]] = {}
    for box, cell in pieces_over(value, nothing) if nothing else value.regions:
        if not is_same_constant(cell, nothing):
            own = Box(tuple(box.starts[axis] for axis in kept), tuple(box.sizes[axis] for axis in kept), box.present)
            result = None
            with suppress(Unrelated):  # the padding of an uneven tile may hold anything
                result = cell and _reduced_cell(cell, box, kept, reducer)
            # Where only some devices have a piece, a fold can say so itself, and needs no box.
            is_whole = result and not is_constant(result) and own[:2] == whole(shape)[:2]
            key = own._replace(present=1) if is_whole else own
            layers.setdefault(key, []).append((result, 1 if key == own else box.present))
    pieces = [Piece(box, _total(cells, reducer, box.shape)) for box, cells in layers.items()]
    if nothing is None and any(starmap(intersection, combinations(layers, 2))):
        raise Unrelated("it overwrites elements piece by piece")
    totals = [assembled(shape, [piece], nothing) for piece in pieces] if nothing else [assembled(shape, pieces)]
    return settled(terms, reduce(partial(combined, terms, reducer), totals)) if totals else fold_of(reducer, [], shape)


def _total(cells: list[tuple[Cell | None, PerDevice]], reducer: Reducer, shape: Shape) -> Cell | None:
    if any(cell is None for cell, _ in cells):
        return None
    if len(cells) == 1 and cells[0][1] == 1:
        return cells[0][0]
    return fold_of(
        reducer, [part for cell, present in cells if cell for part in only_where(cell, present, reducer)], shape
    )
