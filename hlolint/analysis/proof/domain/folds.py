"""Partial sums and other reductions: joins their parts, and finds the term that they add up to."""

from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from hlolint.analysis.proof.domain.cells import (
    Cell,
    Fold,
    Hidden,
    Part,
    Reducer,
    Term,
    View,
    constant,
    is_same_constant,
)
from hlolint.analysis.proof.domain.charts import Overhang, Sizes
from hlolint.analysis.proof.domain.digits import Digit, Digits, digits_through, joined
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.per_device import (
    DeviceTable,
    PerDevice,
    classes_by,
    device_count,
    first_of_each,
    highest,
    listed,
    lowest,
    per_device,
    taken,
)
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, applied, found, integer_range
from hlolint.analysis.proof.domain.terms import Terms, operands_of

INCOMPLETE = "it reads a partial sum, or one that the original does not compute"
_IDEMPOTENT = ("maximum", "minimum", "and", "or", "overwrite", "choose")
_NO_CHOICE = View(Term("no choice"), 0, ())

Range = tuple[int, Digits]
"""The positions that one device reduces over: the first, and the digits."""


class FoldTag(NamedTuple):
    reducer: Reducer
    hidden: Digits


@lru_cache(maxsize=64)
def neutral(reducer: Reducer) -> View | None:
    if reducer.opcode == "choose":
        return _NO_CHOICE
    low, high = integer_range(reducer.type) or (float("-inf"), float("inf"))
    all_bits = high if low == 0 else -1
    values = {"add": 0, "or": 0, "xor": 0, "multiply": 1, "maximum": low, "minimum": high, "and": all_bits}
    return constant(values[reducer.opcode], ()) if reducer.opcode in values else None


def parts_of(cell: Cell, reducer: Reducer) -> tuple[Part, ...]:
    if isinstance(cell, View):
        return () if is_same_constant(cell, neutral(reducer)) else (Part(cell, ()),)
    if isinstance(cell, Fold) and cell.reducer == reducer:
        return cell.parts
    raise Unrelated(INCOMPLETE)


def _are_alike(ranges: Sequence[Range]) -> bool:
    spellings = [digits for _, digits in ranges]
    return spellings.count(spellings[0]) == len(spellings)


def _shortest(digits: Iterable[Digit]) -> Digits:
    """The order of hidden digits does not matter."""
    return joined(sorted(digits, key=lambda digit: digit[::-1], reverse=True))


def joined_range(ranges: Sequence[Range], reducer: Reducer) -> Range | None:
    """One range for all of these, if they form one."""
    if not _are_alike(ranges):
        ranges = _end_to_end(ranges)
    if not _are_alike(ranges):
        ranges = _end_to_end([(start, _shortest(digits)) for start, digits in ranges])
    if not _are_alike(ranges):
        return None
    starts = [start for start, _ in ranges]
    starts = sorted(set(starts) if reducer.opcode in _IDEMPOTENT else starts)
    outer = digits_through(starts)
    return None if outer is None else (starts[0], outer + ranges[0][1])


def _end_to_end(ranges: Sequence[Range]) -> Sequence[Range]:
    """Joins ranges of unequal lengths, as those of uneven shards are."""
    counted = [(start, {stride: size for size, stride in digits}) for start, digits in ranges]
    if any(len(counts) != len(digits) for (_, counts), (_, digits) in zip(counted, ranges, strict=True)):
        return ranges
    strides = sorted({stride for _, counts in counted for stride in counts})
    for stride in strides:
        if stride <= 0 or len({counts.get(stride, 1) for _, counts in counted}) == 1:
            continue
        by_end: dict[Hashable, list[tuple[int, dict[int, int]]]] = {}
        for start, counts in sorted(counted, key=lambda item: item[0]):
            others = tuple(counts.get(other, 1) for other in strides if other != stride)
            first, earlier = waiting.pop() if (waiting := by_end.get((start, others))) else (start, {stride: 0})
            length = earlier[stride] + counts.get(stride, 1)
            by_end.setdefault((first + length * stride, others), []).append((first, counts | {stride: length}))
        counted = [item for items in by_end.values() for item in items]
    return [(start, tuple((n, s) for s in strides if (n := counts.get(s, 1)) > 1)) for start, counts in counted]


def ranges_by_device(parts: Sequence[tuple[PerDevice, Hidden]], devices: int) -> list[list[Range]]:
    result: list[list[Range]] = [[] for _ in range(devices)]
    for offset, hidden in parts:
        strides = [stride for _, stride in hidden]
        rows = zip(listed(offset, devices), *(listed(count, devices) for count, _ in hidden), strict=True)
        known: dict[tuple[int, ...], Digits] = {}
        for ranges, row in zip(result, rows, strict=True):
            if (counts := row[1:]) not in known:
                known[counts] = tuple(digit for digit in zip(counts, strides, strict=True) if digit[0] != 1)
            if all(counts):
                ranges.append((row[0], known[counts]))
    return result


def packed(ranges: Sequence[Range | None]) -> tuple[PerDevice, Hidden] | None:
    """The offset and the hidden digits that give each device its range, or with None, nothing."""
    spellings = {own[1] for own in ranges if own}
    spare = next((own for own in ranges if own), None)
    if spare is None:
        return None
    filled = [own or spare for own in ranges]
    hidden: Hidden = spare[1]
    if len(spellings) > 1:
        counts = {digits: {stride: size for size, stride in digits} for digits in spellings}
        if any(len(own) != len(digits) for digits, own in counts.items()):
            return None
        strides = sorted({stride for own in counts.values() for stride in own})
        hidden = tuple((per_device(counts[digits].get(s, 1) for _, digits in filled), s) for s in strides)
    if None in ranges:
        hidden = (*hidden, (per_device(int(own is not None) for own in ranges), 0))
    return per_device(start for start, _ in filled), hidden


@lru_cache(maxsize=1024)
def _one_part(parts: tuple[tuple[PerDevice, Hidden], ...], reducer: Reducer) -> tuple[PerDevice, Hidden] | None:
    # Counted from their first parts, many devices have the same ranges.
    base = parts[0][0]
    parts = tuple((offset - base, hidden) for offset, hidden in parts)
    kinds = classes_by(*(x for offset, hidden in parts for x in (offset, *(count for count, _ in hidden))))
    firsts = first_of_each(kinds)
    few = [(taken(at, firsts), tuple((taken(n, firsts), stride) for n, stride in hidden)) for at, hidden in parts]
    totals = []
    for ranges in ranges_by_device(few, highest(kinds) + 1):
        totals.append(joined_range(ranges, reducer) if ranges else None)
        if ranges and totals[-1] is None:
            return None
    devices = device_count(base, kinds)
    own = zip(map(totals.__getitem__, listed(kinds, devices)), listed(base, devices), strict=True)
    return packed([total and (start + total[0], total[1]) for total, start in own])


def tidied(fold: Fold) -> Fold:
    """With one part for each term, where its parts form one range."""
    if len(fold.parts) == 1:
        return fold
    families: dict[Hashable, list[Part]] = {}
    for part in fold.parts:
        if all(count for count, _ in part.hidden) and not is_same_constant(part.view, neutral(fold.reducer)):
            families.setdefault((part.view.term, part.view.dims), []).append(part)
    parts = []
    for family in families.values():
        one = len(family) > 1 and _one_part(tuple((view.offset, hidden) for view, hidden in family), fold.reducer)
        parts += [Part(family[0].view._replace(offset=one[0]), one[1])] if one else family
    return Fold(fold.reducer, tuple(parts)) if parts else fold


@lru_cache(maxsize=1024)
def _canonical(hidden: Hidden, reducer: Reducer) -> tuple[int, Digits] | None:
    """How far the first position moves, and the digits in one spelling. None if the devices differ in them."""
    digits, shift = [], 0
    for count, stride in hidden:
        if not stride and reducer.opcode in _IDEMPOTENT and lowest(count) > 0:
            continue
        if isinstance(count, DeviceTable) or not count:
            return None
        digits.append((count, abs(stride)))
        shift += (count - 1) * min(stride, 0)
    return shift, _shortest(digits)


def unfolded(part: Part, reducer: Reducer) -> Part | None:
    """A reduction of reductions, as one reduction."""
    tag, view = part.view.term.tag, part.view
    if (
        not isinstance(tag, FoldTag)
        or tag.reducer != reducer
        or any(isinstance(n, DeviceTable) for n, _ in part.hidden)
    ):
        return None
    outer = tuple(((count, stride),) for count, stride in part.hidden if isinstance(count, int) and count > 1)
    operands = operands_of(View(view.term, view.offset, view.dims + outer))
    if not operands:
        return None
    term, offset, dims = operands[0]
    rank = len(view.dims)
    return Part(View(term, offset, dims[:rank]), (*(digit for digits in dims[rank:] for digit in digits), *tag.hidden))


def _term_of(terms: Terms, part: Part, reducer: Reducer, sizes: Sizes) -> View | None:
    canonical = _canonical(part.hidden, reducer)
    if canonical is None:
        return None
    shift, hidden = canonical
    view = part.view._replace(offset=part.view.offset + shift) if shift else part.view
    if not hidden:
        return view
    tag = FoldTag(reducer, hidden)
    if terms.is_open:
        terms.reduced.add(view.term)
        return terms.apply(tag, [view], sizes)
    if result := terms.find(tag, [view], sizes):
        return result
    # A device's partial sum can happen to be a term of the original too.
    deeper = unfolded(part, reducer)
    return deeper and _term_of(terms, deeper, reducer, sizes)


def completed(terms: Terms, fold: Fold, sizes: Sizes = None) -> View | Fold:
    """The term that the fold is, or else the fold itself."""
    op, total = ScalarOp(*fold.reducer), None
    for part in tidied(fold).parts:
        view = _term_of(terms, part, fold.reducer, sizes)
        if view and total:
            view = (applied if terms.is_open else found)(terms, op, [total, view], sizes)
        if view is None:
            return fold
        total = view
    return total or fold


def overhang_of(terms: Terms, fold: Fold) -> Overhang | None:
    """For a fold that would be complete if its last tiles were shorter."""
    (view, hidden), *others = fold.parts
    canonical = None if others else _canonical(hidden, fold.reducer)
    return canonical and terms.overhang(
        FoldTag(fold.reducer, canonical[1]), [view._replace(offset=view.offset + canonical[0])]
    )


def as_view(terms: Terms, cell: Cell | None, sizes: Sizes = None) -> View:
    if isinstance(cell, Fold):
        cell = completed(terms, cell, sizes)
    if isinstance(cell, View):
        return cell
    raise Unrelated(INCOMPLETE if isinstance(cell, Fold) else "it reads a value that the original does not compute")
