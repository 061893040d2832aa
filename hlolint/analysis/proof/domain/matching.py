"""Compares values piece by piece, and names the ones that are a part of a joined or padded array of the original.

Such an array is a *mosaic*: a term whose pieces are on record. Where a value lies in it is a guess, which is checked.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hlolint.analysis.proof.domain.boxes import Box, intersection, make_box
from hlolint.analysis.proof.domain.cells import INDEX, Cell, Fold, Term, View, first_view, sliced_view
from hlolint.analysis.proof.domain.charts import translated
from hlolint.analysis.proof.domain.digits import Shape, is_repeated, repeated, row_major, size_of
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import as_view, completed
from hlolint.analysis.proof.domain.known import recomputed
from hlolint.analysis.proof.domain.patchwork import (
    Patchwork,
    Piece,
    Value,
    assembled,
    in_patterns,
    laid_in,
    narrowed,
    overlaid,
    regions_of,
    shape_of_value,
    window,
)
from hlolint.analysis.proof.domain.per_device import (
    PerDevice,
    classes_by,
    equal,
    filled,
    highest,
    less,
    lowest,
    where,
)
from hlolint.analysis.proof.domain.splits import split_by
from hlolint.analysis.proof.domain.terms import Terms

Starts = tuple[PerDevice, ...]


def covers(terms: Terms, actual: Value, expected: Value) -> bool:
    """Whether `actual` equals `expected` on every device, wherever that is known."""
    if actual == expected and isinstance(actual, View):
        return True
    if shape_of_value(actual) != shape_of_value(expected):
        return False
    if isinstance(actual, Patchwork) and isinstance(expected, Patchwork) and actual.is_same_as(expected):
        return True
    with suppress(Unrelated):
        if _covers(terms, actual, expected):
            return True
        plain = opened(terms, actual), opened(terms, expected)
        return plain != (actual, expected) and _covers(terms, *plain)
    return False


def _covers(terms: Terms, actual: Value, expected: Value) -> bool:
    return next(doubtful_boxes(terms, actual, expected), None) is None


def doubtful_boxes(terms: Terms, actual: Value, expected: Value) -> Iterator[Box]:
    """Where the two are not seen to be equal."""
    for wanted in regions_of(expected):
        terms.charge()
        for piece in regions_of(actual) if wanted.cell else ():
            if not (common := intersection(wanted.box, piece.box)):
                continue
            for box in (own for part in in_patterns(wanted, common) for own in in_patterns(piece, part)):
                own, other = narrowed(piece, box).cell, narrowed(wanted, box).cell
                if _are_equal(terms, own, other, box):
                    continue
                if isinstance(own, View) and isinstance(other, View) and own._replace(offset=other.offset) == other:
                    box = make_box(box.starts, box.sizes, box.present * (1 - equal(own.offset, other.offset))) or box
                yield box


def _are_equal(terms: Terms, actual: Cell | None, expected: Cell | None, box: Box) -> bool:
    if isinstance(actual, Fold):
        actual = completed(terms, actual, box.sizes)
    if not isinstance(actual, View) or not isinstance(expected, View):
        return False
    if actual == expected:
        return True
    plain = recomputed(actual)
    return isinstance(plain, View) and plain == recomputed(expected)


def opened(terms: Terms, value: Value) -> Value:
    """With each slice of a mosaic replaced by its pieces."""
    if terms.mosaics.keys().isdisjoint(terms_in(value)):
        return value
    pieces = []
    for box, cell in regions_of(value):
        content: Value | None = cell
        if isinstance(cell, View) and (mosaic := terms.mosaics.get(cell.term)):
            name = _name_of(terms, cell.term)
            starts = starts_in(cell, name)
            if starts is not None and laid_in(box, window(name, starts, cell.shape)) == [(box, cell)]:
                content = window(mosaic, starts, cell.shape)
        pieces += laid_in(box, content)
    return assembled(shape_of_value(value), pieces)


def _name_of(terms: Terms, term: Term) -> View:
    key = next(iter(terms_in(terms.mosaics[term])))
    return next(name for name in terms.mosaics_with[key] if name.term is term)


def terms_in(value: Value) -> dict[Term, None]:
    """Those that tell where the value lies. A constant alone does not."""
    views = [
        first_view(cell) for _, cell in (value.pieces if isinstance(value, Patchwork) else regions_of(value)) if cell
    ]
    return dict.fromkeys(view.term for view in views if view.term.number >= 0 or len(view.term.values) > 1) or {
        INDEX: None
    }


def _position(offset: PerDevice, whole: View) -> tuple[list[PerDevice], PerDevice]:
    """The index of a term's element in a view of the term, and 1 on the devices where the view holds it."""
    digits = [
        (abs(stride), stride < 0, size, axis, size_of(own[position + 1 :]))
        for axis, own in enumerate(whole.dims)
        for position, (size, stride) in enumerate(own)
        if stride
    ]
    rest = offset - whole.offset + sum((size - 1) * stride for stride, is_reversed, size, *_ in digits if is_reversed)
    index: list[PerDevice] = [0] * len(whole.dims)
    is_inside = 1 - less(rest, 0)
    for stride, is_reversed, size, axis, weight in sorted(digits, reverse=True):
        digit, rest = rest // stride, rest % stride
        index[axis] += (size - 1 - digit if is_reversed else digit) * weight
        is_inside *= less(digit, size)
    return index, is_inside * equal(rest, 0)


def starts_in(part: Value, whole: Value, otherwise: Sequence[PerDevice] = ()) -> Starts | None:
    """A guess at where a slice was taken. `otherwise` serves where the elements do not tell."""
    rank = len(shape_of_value(whole))
    if len(shape_of_value(part)) != rank:
        return None
    starts, anchors = list(otherwise or (0,) * rank), terms_in(whole)
    for box, cell in part.pieces if isinstance(part, Patchwork) else regions_of(part):
        if not isinstance(cell, View) or cell.term not in anchors:
            continue
        for source, view in whole.pieces if isinstance(whole, Patchwork) else regions_of(whole):
            if (
                isinstance(view, View)
                and view.term is cell.term
                and (view.term.number >= 0 or not is_repeated(view.dims))
            ):
                index, is_inside = _position(cell.offset, view)
                is_inside *= box.present * source.present
                for axis, digits in enumerate(view.dims):
                    if not digits or not is_repeated((digits,)):
                        start = source.starts[axis] + index[axis] - box.starts[axis]
                        starts[axis] = where(is_inside, start, starts[axis])
    return tuple(starts)


def _declared_starts(terms: Terms, name: View, shape: Shape) -> Starts:
    """Where the tiles start, by the sharding of the op that made the mosaic."""
    maker = terms.makers[name.term.number]
    split = split_by(maker.sharding, maker.shape, terms.grid) if maker.shape == name.shape else None
    if split is None:
        return (0,) * len(shape)
    return tuple(start if own < size else 0 for start, own, size in zip(split.starts, shape, name.shape, strict=True))


def _declared_tiles(terms: Terms, name: View, shape: Shape) -> Iterator[Starts]:
    """Those of this shape, the last sharding first. In a mosaic that repeats itself, the elements do not tell."""
    maker = terms.makers[name.term.number]
    for sharding in reversed(maker.shardings) if maker.shape == name.shape != shape else ():
        if (split := split_by(sharding, maker.shape, terms.grid)) and split.shape == shape:
            yield split.starts


def _places(terms: Terms, value: Value) -> Iterator[tuple[View, Starts]]:
    shape, own = shape_of_value(value), terms_in(value)
    for name in terms.mosaics_with.get(next(iter(own)), ()):
        if len(name.dims) == len(shape):
            terms.charge()
            declared = _declared_starts(terms, name, shape)
            guessed = starts_in(value, terms.mosaics[name.term], declared) or declared
            tiles = () if terms.is_open else _declared_tiles(terms, name, shape)
            known = dict.fromkeys((*tiles, guessed, declared))
            yield from ((name, starts) for starts in known)
            is_windowed = terms.makers[name.term.number].kind in ("convolution", "reduce-window")
            if is_windowed and not terms.is_open and INDEX not in own:
                # No sharding describes the padded operand, and its last devices may hold nothing that places them.
                ends = [size if tile < size else 0 for tile, size in zip(shape, name.shape, strict=True)]
                if (starts := starts_in(value, terms.mosaics[name.term], ends)) and starts not in known:
                    yield name, starts


def _find_name(terms: Terms, value: Value) -> Value | None:
    shape, uneven = shape_of_value(value), []
    for name, starts in _places(terms, value):
        ends = zip(starts, shape, name.shape, strict=True)
        are_split = [own < size for start, own, size in ends if highest(start) + own > size]
        if min(map(lowest, starts), default=0) < 0 or not all(are_split):
            continue
        if are_split:  # the last tiles reach beyond it
            uneven.append((name, starts))
        elif _is_slice(terms, value, name, starts):
            return window(name, starts, shape)
    masked = value.background if isinstance(value, Patchwork) else None
    for name, starts in () if terms.is_open else uneven:
        for padding in dict.fromkeys((masked, None)):
            if _is_slice(terms, value, name, starts, padding):
                return window(name, starts, shape, padding)
    return None


def _is_slice(terms: Terms, value: Value, name: View, starts: Starts, padding: View | None = None) -> bool:
    try:
        return _covers(terms, value, window(terms.mosaics[name.term], starts, shape_of_value(value), padding))
    except Unrelated:
        return False


def named(terms: Terms, value: Value) -> Value | None:
    """The value as a slice of a mosaic. The original makes one if there is none."""
    found = _find_name(terms, value) if terms.mosaics else None
    if found is None and terms.mosaics and (in_pieces := opened(terms, value)) is not value:
        found = _find_name(terms, in_pieces)
    return found or (new_mosaic(terms, value) if terms.is_open else None)


def by_name(terms: Terms, value: Value) -> Value:
    """Pieces as one view, where the original has a name for them."""
    return (named(terms, value) or value) if isinstance(value, Patchwork) else value


def partly_named(terms: Terms, value: Value) -> Iterator[Value]:
    """As slices of mosaics, unknown where it differs from them. A halo lacks the rows that only spare results read."""
    shape = shape_of_value(value)
    for name, starts in _places(terms, value) if isinstance(value, Patchwork) and not terms.is_open else ():
        with suppress(Unrelated):
            holes = doubtful_boxes(terms, value, window(terms.mosaics[name.term], starts, shape))
            yield overlaid(window(name, starts, shape), [Piece(box, None) for box in holes])


def new_mosaic(terms: Terms, value: Value) -> View:
    shape = shape_of_value(value)
    pieces = [Piece(box, as_view(terms, cell, box.sizes)) for box, cell in regions_of(opened(terms, value))]
    views = [first_view(cell) for _, cell in pieces if cell]
    lanes = classes_by(
        *(x for box, _ in pieces for x in (*box.starts, *box.sizes, box.present)), *(v.offset for v in views)
    )
    # Along a dimension where nothing changes, the term repeats too, as the terms of other ops do.
    is_varied = [
        not all(box.spans(axis, size) for box, _ in pieces)
        or not all(is_repeated((view.dims[axis],)) for view in views)
        for axis, size in enumerate(shape)
    ]
    core = tuple(size if varies else 1 for size, varies in zip(shape, is_varied, strict=True))
    term, offset, _ = terms.fresh("mosaic", core, lanes)
    term.is_known = all(view.term.is_known for view in views)
    dims = zip(row_major(core), repeated(shape), is_varied, strict=True)
    name = View(term, offset, tuple(own if varies else same for own, same, varies in dims))
    mosaic = terms.mosaics[term] = Patchwork(shape, tuple(pieces), None)
    for key in terms_in(mosaic):
        terms.mosaics_with.setdefault(key, []).append(name)
    return name


def other_names(terms: Terms, view: View) -> Iterator[View]:
    """The view as one of a mosaic. A tile of a joined array can lie within one piece on every device."""
    for name in terms.mosaics_with.get(view.term, ()) if view.term is not INDEX else ():
        terms.charge()
        tiles = (starts for starts in _declared_tiles(terms, name, view.shape) if _is_slice(terms, view, name, starts))
        if (starts := next(tiles, None)) and isinstance(tile := window(name, starts, view.shape), View):
            yield tile
            continue
        offset: PerDevice = 0
        missing: PerDevice = 1
        spellings = set()
        with suppress(Unrelated):
            for box, source in terms.mosaics[name.term].pieces if isinstance(name.offset, int) else ():
                if isinstance(source, View) and source.term is view.term:
                    devices = _position(view.offset, source)[1] * missing
                    own = filled(view.offset, devices)
                    target = sliced_view(name, box.starts, box.shape)
                    if devices and (found := translated(own, view.dims, source[1:], target[1:])):
                        offset, missing = where(devices, found[0], offset), missing - devices
                        spellings.add(found[1])
        if not missing and len(spellings) == 1:
            yield View(name.term, offset, spellings.pop())
