"""Pads, at the ends and between the elements."""

from collections.abc import Sequence
from contextlib import suppress
from math import prod

from hlolint.analysis.proof.domain.boxes import whole
from hlolint.analysis.proof.domain.cells import View, is_constant
from hlolint.analysis.proof.domain.dilation import dilated
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.matching import by_name, opened, terms_in
from hlolint.analysis.proof.domain.patchwork import (
    Value,
    inside,
    moved,
    overlaid,
    regions_of,
    shape_of_value,
    spread,
    window,
)
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.movement import relabelled
from hlolint.analysis.proof.rules.opaque import in_parallel
from hlolint.analysis.proof.rules.table import rule

Padding = Sequence[tuple[int, int, int]]
"""(low, high, interior) for each dimension."""


def _dilated_whole(terms: Terms, value: Value, fill: Value, gaps: tuple[int, ...]) -> Value:
    shape = tuple(size + (size - 1) * gap for size, gap in zip(shape_of_value(value), gaps, strict=True))
    labels = [None if gap else axis for axis, gap in enumerate(gaps)]
    return in_parallel(terms, ("dilate", gaps), [value, fill], [labels, []], shape)


def _dilated_by_rows(terms: Terms, value: Value, fill: Value, padding: Padding) -> Value:
    if not isinstance(fill, View) or not is_constant(fill):
        raise Unrelated("it dilates a shard with a value that is no constant")
    for axis, own in enumerate(padding):
        value = dilated(terms, value, fill, axis, own) if own[2] else value
    return _bordered(value, fill, [(0, 0, 0) if own[2] else own for own in padding])


def padded(terms: Terms, value: Value, fill: Value, padding: Padding) -> Value:
    shape = shape_of_value(value)
    if not any(interior for *_, interior in padding):
        return _bordered(value, fill, padding)
    if not terms.is_open and 0 not in shape:
        # Also a tile of a single row, which has no gaps inside, is a part of an array that has.
        for reading in (by_name(terms, value), opened(terms, value)):
            if _is_dilated(terms, reading, padding):
                with suppress(Unrelated):
                    return _dilated_by_rows(terms, reading, fill, padding)
    with_gaps = [(low, high, interior * (size > 1)) for size, (low, high, interior) in zip(shape, padding, strict=True)]
    return _dilated_in_any_way(terms, value, fill, with_gaps)


def _dilated_in_any_way(terms: Terms, value: Value, fill: Value, padding: Padding) -> Value:
    """The original dilates by rows if it can, since only then can the dilated dimension be split."""
    if not any(gaps := tuple(interior for *_, interior in padding)):
        return _bordered(value, fill, padding)
    for reading in (opened(terms, value), by_name(terms, value)) if terms.is_open else ():
        with suppress(Unrelated):
            return _dilated_by_rows(terms, reading, fill, padding)
    try:
        return _bordered(_dilated_whole(terms, value, fill, gaps), fill, padding)
    except Unrelated:
        if terms.is_open:
            raise
        return _dilated_by_rows(terms, opened(terms, value), fill, padding)


def _is_dilated(terms: Terms, value: Value, padding: Padding) -> bool:
    """Whether the original dilates all of its terms by rows."""
    return all((term, gap) in terms.dilated_rows for term in terms_in(value) for *_, gap in padding if gap)


def _bordered(value: Value, fill: Value, padding: Padding) -> Value:
    """Adds the padding at the ends."""
    shape = shape_of_value(value)
    result = tuple(low + size + high for size, (low, high, _) in zip(shape, padding, strict=True))
    lows = [low for low, _, _ in padding]
    if result == shape and not any(lows):
        return value
    if not prod(shape):
        return relabelled(fill, [], result)
    if isinstance(fill, View) and is_constant(fill):
        return window(value, [-low for low in lows], result, spread(fill, ()))
    return overlaid(relabelled(fill, [], result), inside(moved(regions_of(value), lows), whole(result)))


@rule("pad")
def _pad(terms: Terms, node: FlowNode, value: Value, fill: Value) -> Value:
    return padded(terms, value, fill, node.instruction.padding)
