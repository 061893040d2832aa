"""Inputs that expose faults: small exact values that differ, and indices at the edges of shards and beyond."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import prod

import numpy as np

from hlolint.analysis.equivalence.dependencies import inputs_behind
from hlolint.analysis.index_ranges import IndexRange, index_ranges, starts_at_edges
from hlolint.hlo import Instruction, Module, Shape
from hlolint.interpret.values import Array, float_limits, held_dtype, integer_range, is_float, rounded

_STYLES = ("whole", "fraction", "ramp", "positive", "small", "negative")
_ROUNDS_IN_RANGE = 12
_ROUNDS_BEYOND = 16
_MOST_BOUNDS = 32
_LONGEST_SHUFFLE = 1 << 18
_LEAST_SPAN = 9
"""Values reach at least this far on both sides of zero, so that they straddle the usual small thresholds."""


def _index_bounds(module: Module) -> dict[int, list[IndexRange]]:
    indices: dict[IndexRange, list[Instruction]] = {}
    for instruction in module.find("dynamic-slice", "dynamic-update-slice", "gather", "scatter"):
        for number, bound in index_ranges(instruction):
            if (index := instruction.operands[number]).opcode != "constant":
                indices.setdefault(bound, []).append(index)
    bounds: dict[int, list[IndexRange]] = {}
    for bound in sorted(indices)[:_MOST_BOUNDS]:
        for position in inputs_behind(module, indices[bound]):
            bounds.setdefault(position, []).append(bound)
    return bounds


class InputGenerator:
    """Makes one array for each leaf of the entry's parameters, with a row for each replica."""

    def __init__(self, module: Module, replicas: int, partitions: int, seed: int) -> None:
        self._shapes = [leaf for parameter in module.entry.parameters for leaf in parameter.shape.leaves]
        self._replicas, self._partitions, self._seed = replicas, partitions, seed
        is_integer = [shape.is_array and shape.element_type[0] in "su" for shape in self._shapes]
        self.bounds = {n: b for n, b in _index_bounds(module).items() if is_integer[n]} if any(is_integer) else {}

    def trials(self) -> Iterator[Callable[[], list[Array | None]]]:
        """What makes the inputs of each. The most telling come first, since the budget may allow only a few."""
        if not any(shape.size for shape in self._shapes):
            plan = [(0, False)]
        elif not self.bounds:
            plan = [(number, False) for number in range(len(_STYLES))]
        else:
            plan = [(n, False) for n in range(_ROUNDS_IN_RANGE)] + [(n, True) for n in range(_ROUNDS_BEYOND)]
            plan.sort(key=lambda trial: trial[0] + 2.5 if trial[1] else trial[0])
        return (partial(self._arrays, number, is_beyond) for number, is_beyond in plan)

    def _arrays(self, number: int, is_beyond: bool) -> list[Array | None]:
        return [self._array(position, number, is_beyond) for position in range(len(self._shapes))]

    def _array(self, position: int, number: int, is_beyond: bool) -> Array | None:
        shape = self._shapes[position]
        if not shape.is_array:
            return None
        generator = np.random.default_rng([self._seed, position, number, is_beyond])
        count, style = self._replicas * shape.size, _STYLES[number % len(_STYLES)]
        if shape.element_type == "pred":
            values = generator.random(count) < 0.5 if count > 1 else np.full(count, (number >> position % 2) % 2 == 0)
        elif position in self.bounds and count:
            values = self._indices(position, count, number, is_beyond, generator)
        elif is_float(shape.element_type):
            values = _floats(shape, count, style, generator)
            values = values + 1j * _floats(shape, count, style, generator) if shape.element_type[0] == "c" else values
            values = rounded(values, shape.element_type)
        else:
            low, high = integer_range(shape)
            values = _whole_numbers(count, style if low else "positive" if style != "small" else style, high, generator)
        if shape.element_type[0] in "su":
            low, high = integer_range(shape)
            values = np.clip(values, max(low, -(2**62)), min(high, 2**62))
        return values.astype(held_dtype(shape.element_type)).reshape(self._replicas, *shape.dims)

    def _indices(
        self, position: int, count: int, number: int, is_beyond: bool, generator: np.random.Generator
    ) -> Array:
        bounds = self.bounds[position]
        # One array can hold indices into several dimensions: some rounds fit the shortest, and some the longest.
        lasts = sorted({bound.last_start for bound in bounds} - {0}) or [0]
        last = lasts[-1 if number % 4 == 3 else 0]
        edges = starts_at_edges(bounds, last, self._partitions)
        if count == 1:
            rank = list(self.bounds).index(position)
            values = np.array([edges[(number * (rank + 1) + number // len(edges)) % len(edges)]])
            values = generator.integers(0, last + 1, 1) if number >= max(len(edges), 3) else values
        elif number % 3 == 2:
            values = generator.choice(edges, count)
        else:  # distinct as far as they can be, in case the program promises that
            others = generator.choice(last + 1, min(count, last + 1), replace=False).tolist()
            values = np.resize(list(dict.fromkeys([*edges[: count // 2 + 1], *others]))[:count], count)
            values = np.sort(values) if number % 3 else generator.permutation(values)
        if is_beyond:
            beyond = bounds[number % len(bounds)].starts_beyond
            values[generator.permutation(count)[: count // 4 + 1]] = beyond[number % len(beyond)]
        return values


def _whole_numbers(count: int, style: str, largest: int, generator: np.random.Generator) -> Array:
    """Never zero but in the small style, and distinct where the type has enough of them."""
    if style == "small":
        return generator.integers(0, 4, count)
    is_signed = style not in ("positive", "negative")
    span = max(min(max(-(-count // 2) if is_signed else count, _LEAST_SPAN), largest), 1)
    pool = np.concatenate([np.arange(1, span + 1), -np.arange(1, span + 1 if is_signed else 1)])
    if count == 1 and style == "whole":  # a lone number is often a count or a scale
        return generator.integers(2, 6, 1)
    if count > max(len(pool), _LONGEST_SHUFFLE):  # they cannot be distinct, and drawing is far quicker
        values = generator.integers(1, len(pool) + 1, count)
        values -= (values > span) * (2 * span + 1)
    else:
        values = generator.permutation(np.resize(pool, max(count, len(pool))))[:count]
    return np.sort(values) if style == "ramp" else -values if style == "negative" else values


def _floats(shape: Shape, count: int, style: str, generator: np.random.Generator) -> Array:
    spacing, _, largest = float_limits(shape.element_type)
    values = _whole_numbers(count, style, int(min(2 / spacing, largest, 2**20)), generator).astype(np.float64)
    if style in ("fraction", "positive"):
        # Small enough that products with matrices stay near 1, where `tanh` and `exp` still tell values apart.
        top = int(np.abs(values).max(initial=_LEAST_SPAN))
        fan_in = prod(shape.dims[-2:-1]) if style == "fraction" else 1
        values /= 2 ** (top.bit_length() - 1 + (fan_in.bit_length() // 2 if shape.bits > 8 else 0))
    return values


def nudged(arrays: Iterable[Array | None]) -> list[Array | None]:
    """The same inputs, with each float moved a little away from zero, so that no two results tie by chance."""
    generator = np.random.default_rng(0)
    return [
        x * (1 + (1 + generator.random(x.shape)) / 2**12) if x is not None and x.dtype.kind in "fc" else x
        for x in arrays
    ]
