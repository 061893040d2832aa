"""Finds out which elements of a term an op computes, from the elements of its operands that it reads."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import NamedTuple

from hlolint.analysis.proof.domain.digits import Digits, Dims, SharedDigit, digits_through, joined, shared_digits
from hlolint.analysis.proof.domain.per_device import (
    PerDevice,
    classes_by,
    device_count,
    equal,
    highest,
    less,
    listed,
    lowest,
    on_device,
    smaller,
)

Sizes = tuple[PerDevice, ...] | None
"""How much of each dimension holds data on each device. None for all of it."""


class Axis(NamedTuple):
    size: int
    strides: tuple[int, ...]
    """In each operand."""
    step: int
    """In the term."""


class Chart(NamedTuple):
    """A term's element at `base + Σ coordinate * step` is made of those at `origin + Σ coordinate * stride`."""

    axes: tuple[Axis, ...]
    origins: tuple[PerDevice, ...]
    base: PerDevice = 0


class Overhang(NamedTuple):
    sizes: dict[int, PerDevice]
    """Of the dimensions that must be cut short."""
    present: PerDevice
    is_flush: bool
    """Whether the first tiles start where the term does."""


class _Run(NamedTuple):
    """The top digit of a dimension, on its way along an axis."""

    pace: int
    size: int
    dimension: int
    inner: int


def _merged(digits: list[SharedDigit]) -> list[SharedDigit]:
    """Joins digits that follow each other in every operand, so that a reshape does not matter."""
    axes: list[SharedDigit] = []
    for size, strides in sorted(digits, key=lambda digit: tuple(map(abs, digit[1]))):
        for number, (inner_size, inner_strides) in enumerate(axes):
            if strides == tuple(inner_size * stride for stride in inner_strides):
                axes[number] = inner_size * size, inner_strides
                break
        else:
            axes.append((size, strides))
    return axes


def _without_overlaps(digits: list[SharedDigit]) -> list[SharedDigit]:
    """Digits of one operand that meet its elements several times, as in the distances `i - j`, become one."""
    for operand in range(len(digits[0][1]) if len(digits) > 1 else 0):
        own = [digit for digit in digits if digit[1][operand] and sum(map(bool, digit[1])) == 1]
        reach = 1 + sum((size - 1) * strides[operand] for size, strides in own)
        if prod(size for size, _ in own) > reach:
            digits = [digit for digit in digits if digit not in own] + [(reach, tuple(map(int, map(bool, own[0][1]))))]
    return digits


def _chart(digits: list[SharedDigit], origins: Sequence[PerDevice], core: int, lanes: PerDevice) -> Chart:
    forwards = []
    for size, strides in digits:
        if next(filter(None, strides), 0) < 0:
            origins = [origin + (size - 1) * stride for origin, stride in zip(origins, strides, strict=True)]
            strides = tuple(-stride for stride in strides)
        if any(strides):
            forwards.append((size, strides))
    axes, step = [], core
    for size, strides in _merged(_without_overlaps(forwards)):
        axes.append(Axis(size, strides, step))
        step *= size
    return Chart(tuple(axes), tuple(origins), lanes * step)


def _own_digits(dims: tuple[Dims, ...]) -> list[SharedDigit]:
    return [digit for dimension in zip(*dims, strict=True) for digit in shared_digits(dimension)]


@lru_cache(maxsize=1024)
def chart_by_lanes(offsets: tuple[PerDevice, ...], dims: tuple[Dims, ...], core: int, lanes: PerDevice) -> Chart:
    """Each class of devices in `lanes` gets a part of the term to itself. Only those devices will find it again."""
    return _chart(_own_digits(dims), offsets, core, lanes)


@lru_cache(maxsize=1024)
def chart_of(offsets: tuple[PerDevice, ...], dims: tuple[Dims, ...], core: int) -> Chart:
    """The chart of a new term, with room for `core` elements at each point.

    In a manual region the devices read different elements. If they do so in a pattern, that makes further axes.
    """
    devices = device_count(*offsets)
    patterns = [digits_through(listed(offset, devices)) for offset in offsets]
    if devices > 1 and None not in patterns and _can_share(found := [digits or () for digits in patterns]):
        firsts = [on_device(offset, 0) for offset in offsets]
        chart = _chart([*_own_digits(dims), *shared_digits(tuple(found))], firsts, core, 0)
        if locate(chart, offsets, dims, None):
            return chart
    return chart_by_lanes(offsets, dims, core, classes_by(*offsets))


def _can_share(dimensions: list[Digits]) -> bool:
    borders = sorted({prod(size for size, _ in digits[n:]) for digits in dimensions for n in range(len(digits))})
    return all(outer % inner == 0 for inner, outer in pairwise(borders))


@lru_cache(maxsize=8192)
def locate(
    chart: Chart, offsets: tuple[PerDevice, ...], dims: tuple[Dims, ...], sizes: Sizes
) -> tuple[PerDevice, Dims] | None:
    """The offset and the digits, in the term, of what is made of these operands. None unless all of it lies inside."""
    below: list[PerDevice] = [0] * len(chart.axes)
    above: list[PerDevice] = [0] * len(chart.axes)
    result = []
    for number, dimension in enumerate(zip(*dims, strict=True)):
        shared, digits = shared_digits(dimension), []
        for position, (size, strides) in enumerate(shared):
            if not any(strides):
                digits.append((size, 0))
                continue
            if (found := _axis_along(chart.axes, size, strides)) is None:
                return None
            axis, pace = found
            inner = prod(inner_size for inner_size, _ in shared[1:])
            count = size if position or sizes is None else -(-sizes[number] // inner)
            (above if pace > 0 else below)[axis] += (count - 1) * pace
            digits.append((size, pace * chart.axes[axis].step))
        result.append(joined(digits))
    coordinates, rests = _coordinates(chart, offsets)
    if any(rests):
        return None
    offset = chart.base
    for (size, _, step), coordinate, down, up in zip(chart.axes, coordinates, below, above, strict=True):
        if lowest(coordinate + down) < 0 or highest(coordinate + up) >= size:
            return None
        offset += coordinate * step
    return offset, tuple(result)


@lru_cache(maxsize=1024)
def overhang(chart: Chart, offsets: tuple[PerDevice, ...], dims: tuple[Dims, ...]) -> Overhang | None:
    """A guess at how much of these operands the term covers, if only the last tiles reach beyond it."""
    coordinates, rests = _coordinates(chart, offsets)
    present: PerDevice = 1
    for rest in rests:
        present *= equal(rest, 0)
    for axis, coordinate in zip(chart.axes, coordinates, strict=True):
        present *= less(-1, coordinate) * less(coordinate, axis.size)
    runs: dict[int, list[_Run]] = {}
    for number, dimension in enumerate(zip(*dims, strict=True)):
        (size, strides), *inner = shared_digits(dimension) or [(1, ())]
        if any(strides) and (found := _axis_along(chart.axes, size, strides)) and found[1] > 0:
            runs.setdefault(found[0], []).append(_Run(found[1], size, number, prod(n for n, _ in inner)))
    sizes: dict[int, PerDevice] = {}
    for number, own in runs.items():
        sizes |= _cut_to_fit(own, chart.axes[number].size - coordinates[number], present)
    return Overhang(sizes, present, not any(map(lowest, coordinates))) if present and (sizes or present != 1) else None


def _cut_to_fit(runs: list[_Run], room: PerDevice, present: PerDevice) -> dict[int, PerDevice]:
    """Several dimensions share an axis if an op reads them as one flat range. The innermost that can be is cut."""
    reach = sum((run.size - 1) * run.pace for run in runs)
    for run in sorted(runs):
        others = reach - (run.size - 1) * run.pace
        count = smaller(-((others - room) // run.pace), run.size)
        if run == max(runs) or not present * less(count, 1):
            return {} if count == run.size else {run.dimension: count * run.inner}
    return {}


@lru_cache(maxsize=4096)
def _axis_along(axes: tuple[Axis, ...], size: int, strides: tuple[int, ...]) -> tuple[int, int] | None:
    """The axis that a digit walks along, and how many coordinates each of its steps takes."""
    operand = next(number for number, stride in enumerate(strides) if stride)
    fitting = []
    for number, axis in enumerate(axes):
        pace = strides[operand] // axis.strides[operand] if axis.strides[operand] else 0
        if abs(pace) * (size - 1) < axis.size and strides == tuple(pace * stride for stride in axis.strides):
            fitting.append((number, pace))
    return min(fitting, key=lambda found: abs(found[1]), default=None)


def _coordinates(chart: Chart, offsets: tuple[PerDevice, ...]) -> tuple[list[PerDevice], list[PerDevice]]:
    """Of the first element, and what they leave of each offset. They are guessed, and count only if nothing is left."""
    rests = [offset - origin for offset, origin in zip(offsets, chart.origins, strict=True)]
    coordinates: list[PerDevice] = [0] * len(chart.axes)
    if not any(rests):
        return coordinates, rests
    for operand, numbers in _solving_order(chart.axes):
        axes = [chart.axes[number] for number in numbers]
        rest = rests[operand] - sum((axis.size - 1) * min(axis.strides[operand], 0) for axis in axes)
        for number, (size, strides, _) in zip(numbers, axes, strict=True):
            quotient, rest = rest // abs(strides[operand]), rest % abs(strides[operand])
            coordinate = coordinates[number] = quotient if strides[operand] > 0 else size - 1 - quotient
            rests = [left - coordinate * stride for left, stride in zip(rests, strides, strict=True)]
    return coordinates, rests


@lru_cache(maxsize=1024)
def _solving_order(axes: tuple[Axis, ...]) -> list[tuple[int, list[int]]]:
    """Operands, each with the axes that it settles. Windows overlap in an image, so its kernel must go first."""
    order, left = [], list(range(len(axes)))
    while left:
        options = []
        for operand in range(len(axes[0].strides)):
            own = sorted(((abs(axes[n].strides[operand]), n) for n in left if axes[n].strides[operand]), reverse=True)
            overlap = any(outer < inner * axes[n].size for (outer, _), (inner, n) in pairwise(own))
            if own:
                options.append((overlap, operand, [n for _, n in own]))
        _, operand, numbers = min(options)
        order.append((operand, numbers))
        left = [number for number in left if number not in numbers]
    return order


def operand_positions(chart: Chart, operand: int, offset: PerDevice, dims: Dims) -> tuple[PerDevice, Dims] | None:
    """The reverse of `locate`: from elements of the term to those of one operand."""
    axes = tuple(Axis(size, (step,), strides[operand]) for size, strides, step in chart.axes)
    steps = [axis.step for axis in chart.axes]
    split = tuple(tuple(part for digit in digits for part in _split_at(steps, *digit)) for digits in dims)
    return locate(Chart(axes, (chart.base,), chart.origins[operand]), (offset,), (split,), None)


def _split_at(steps: list[int], size: int, stride: int) -> Digits:
    """A digit may run on from one axis of the term into the next."""
    parts = []
    for step in steps if stride else ():
        inner = step // abs(stride)
        if step % stride == 0 and 1 < inner < size and size % inner == 0:
            parts.append((inner, stride))
            size, stride = size // inner, stride * inner
    return ((size, stride), *reversed(parts))


def translated(
    offset: PerDevice, dims: Dims, source: tuple[PerDevice, Dims], target: tuple[PerDevice, Dims]
) -> tuple[PerDevice, Dims] | None:
    """Given one array as a view of two terms, turns a part of it from positions in the first to ones in the second."""
    both = chart_by_lanes((source[0], target[0]), (source[1], target[1]), 1, 0)
    axes = tuple(Axis(size, strides[:1], strides[1]) for size, strides, _ in both.axes if strides[0])
    return locate(Chart(axes, both.origins[:1], both.origins[1]), (offset,), (dims,), None)
