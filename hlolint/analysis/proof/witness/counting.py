"""Tests a sum of any length: if one of its terms is 1 and all others are 0, its value is how often that term counts.

Likewise, one term can decide a maximum or an `any`. Trial values hardly ever show that it is missing.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

from hlolint.analysis.proof.domain.boxes import whole
from hlolint.analysis.proof.domain.cells import Fold, Part, Reducer, View
from hlolint.analysis.proof.domain.folds import FoldTag, Range, ranges_by_device, unfolded
from hlolint.analysis.proof.domain.patchwork import Piece, Value, inside, regions_of, shape_of_value
from hlolint.analysis.proof.domain.per_device import on_device
from hlolint.analysis.proof.domain.terms import Terms

_RANGES_IN_A_STEP = 16
_LONGEST_COMPUTED = {"add": 1 << 15, "look-up": 1 << 15, "maximum": 64, "minimum": 64, "and": 4, "or": 4}


class Miscount(NamedTuple):
    """In the first element of the device's tile."""

    device: int
    expected: int
    actual: int
    terms: int
    """Of the original's sum."""
    reducer: str
    """Its opcode, or `look-up` for the sum that stands for a `gather`."""

    @property
    def is_beyond_trials(self) -> bool:
        return self.terms > _LONGEST_COMPUTED[self.reducer]


def _summands(value: Value | None, reducer: Reducer) -> list[Part]:
    if isinstance(value, View):
        parts: Sequence[Part] = [Part(value, ())]
    else:
        parts = value.parts if isinstance(value, Fold) and value.reducer == reducer else []
    return [unfolded(part, reducer) or part for part in parts]


def _count(position: int, ranges: Sequence[Range]) -> int:
    total = 0
    for first, digits in ranges:
        rest, times = position - first, 1
        for size, stride in sorted(digits, key=lambda digit: -digit[1]):
            digit = rest // stride if stride else 0
            rest, times = rest - digit * stride, times * (0 <= digit < size) * (1 if stride else size)
        total += times * (rest == 0)
    return total


def _is_plain(ranges: Sequence[Range]) -> bool:
    """Whether each range names a position in one way only."""
    for _, digits in ranges:
        reach = 0
        for size, stride in sorted(digits, key=lambda digit: digit[1]):
            if stride < 0 or 0 < stride <= reach:
                return False
            reach += (size - 1) * stride
    return True


def _corners(ranges: Sequence[Range]) -> Iterator[int]:
    for first, digits in ranges:
        yield from (first, first + sum((size - 1) * stride for size, stride in digits))
        yield from (first + (size - 1) * stride for size, stride in digits)


def _first_miscount(
    terms: Terms, do_repeats_count: bool, right: Sequence[Range], own: Sequence[Range]
) -> tuple[int, int] | None:
    """How often a term should count, and how often it does."""
    both = [*right, *own]
    for position in dict.fromkeys(_corners(both)) if _is_plain(both) else ():
        terms.charge(len(both) // _RANGES_IN_A_STEP)
        times, counted = _count(position, right), _count(position, own)
        if times != counted and (do_repeats_count or not times or not counted):
            return times, counted
    return None


def miscounts(terms: Terms, actual: Value | None, expected: Value) -> Iterator[Miscount]:
    for (box, cell), (other, wanted) in product(_at_first_element(actual), _at_first_element(expected)):
        present = box.present * other.present
        yield from (own for own in _miscounts(terms, cell, wanted) if on_device(present, own.device))


def _at_first_element(value: Value | None) -> list[Piece]:
    shape = shape_of_value(value) if value else ()
    return inside(regions_of(value), whole((1,) * len(shape))) if value and 0 not in shape else []


def _miscounts(terms: Terms, actual: Value | None, expected: Value | None) -> Iterator[Miscount]:
    """From the last device to the first."""
    tag = expected.term.tag if isinstance(expected, View) else None
    if not isinstance(tag, FoldTag) or tag.reducer.opcode not in _LONGEST_COMPUTED:
        return
    wanted, held = _summands(expected, tag.reducer), _summands(actual, tag.reducer)
    if not held or len({part.view.term for part in (*wanted, *held)}) > 1:
        return
    devices, opcode = terms.grid.devices, tag.reducer.opcode
    reducer = "look-up" if terms.makers[wanted[0].view.term.number].kind == "gather" else opcode
    rights, owns = (
        ranges_by_device([(view.offset, hidden) for view, hidden in parts], devices) for parts in (wanted, held)
    )
    # The members of a group hold the same terms.
    first_miscount = cache(partial(_first_miscount, terms, opcode == "add"))
    for device in reversed(range(devices)):
        if found := first_miscount(tuple(rights[device]), tuple(sorted(owns[device]))):
            yield Miscount(device, *found, prod(size for size, _ in tag.hidden), reducer)
