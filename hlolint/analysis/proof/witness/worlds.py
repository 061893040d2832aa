"""The compiled stage twice, on one set of trial values: as it is, and with the wrong elements of one node put right."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from math import prod

import numpy as np
from numpy.random import Generator

from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.witness.elements import Elements, Points, points_of
from hlolint.interpret.cost import Meter
from hlolint.interpret.errors import CannotRun
from hlolint.interpret.values import Array

Spot = tuple[int, tuple[int, ...]]
"""A device and an index."""
World = Callable[[], Elements]
_WORK_FOR_A_STEP = 150_000_000
_WORK_FOR_A_SEARCH = 250_000_000
_BATCHES = (16, 1024, 1 << 16)
_LEAST_DIFFERENCE = 1e-7
"""Far less than a wrong result must differ by, since a sum dilutes one wrong term. Both compute in `float64`."""


class Worlds:
    def __init__(self, actual: World, repaired: World | None, meter: Meter, *, is_beyond: bool = False) -> None:
        """Without `repaired`, that is too costly to compute."""
        self._actual, self._repaired, self._meter = actual, repaired, meter
        self.is_beyond = is_beyond
        """Whether the witness needs an index out of range, which programs tend to mask later."""
        self._too_costly: set[FlowNode] = set()

    def value(self, node: FlowNode, spot: Spot) -> Array | None:
        """As it is. None if it cannot be computed."""
        with suppress(CannotRun), self._meter.limited(_WORK_FOR_A_STEP):
            return self._actual().values(node, key_of(node, spot))
        return None

    def differ_at(self, node: FlowNode, spot: Spot) -> bool | None:
        """None if that cannot be told."""
        both = None if node in self._too_costly else self._both(node, key_of(node, spot), _WORK_FOR_A_STEP)
        if both is None:
            self._too_costly.add(node)
            return None
        return None if all(own != own for [own] in both) else bool(are_unequal(*both)[0])  # NaN in both

    def difference_near(self, node: FlowNode, seeds: Sequence[Spot], devices: int) -> Spot | None:
        """Searches an element of the node in which they differ, in ever more of those around the seeds."""
        generator, end = np.random.default_rng(0), self._meter.spent + _WORK_FOR_A_SEARCH
        for count in _BATCHES if node not in self._too_costly else ():
            for axes in _directions(seeds, len(node.shape)):
                is_anywhere = len(axes) == len(node.shape) and count > _BATCHES[0]
                keys = _around(generator, node.shape, seeds[0], axes, count, devices if is_anywhere else None)
                if (both := self._both(node, keys, end - self._meter.spent)) is None:
                    return None
                if (found := keys[are_unequal(*both)]).size:
                    return spots_of(found[:1], node.shape)[0]
        return None

    def _both(self, node: FlowNode, keys: Array, work: int) -> tuple[Array, Array] | None:
        with suppress(CannotRun), self._meter.limited(work):
            return self._repaired and (self._actual().values(node, keys), self._repaired().values(node, keys))
        return None


def key_of(node: FlowNode, spot: Spot) -> Array:
    return np.asarray(Points(np.array([spot[0]]), spot[1] if node.shape else ()).keys(node.shape))


def spots_of(keys: Array, shape: Sequence[int]) -> list[Spot]:
    devices, index = points_of(keys, shape)
    return [(int(device), tuple(map(int, at))) for device, *at in zip(devices, *index, strict=True)]


def are_unequal(actual: Array, repaired: Array) -> Array:
    if actual.dtype.kind not in "fc":
        return np.asarray(actual != repaired)
    return ~np.isclose(actual, repaired, rtol=_LEAST_DIFFERENCE, atol=_LEAST_DIFFERENCE**2, equal_nan=True)


def _directions(seeds: Sequence[Spot], rank: int) -> Iterator[tuple[int, ...]]:
    """The sets of axes to search along: those that the seeds leave open, all, and each alone."""
    left_open = tuple(axis for axis in range(rank) if len({at[axis] for _, at in seeds}) > 1)
    everywhere = tuple(range(rank))
    return iter(dict.fromkeys([left_open or everywhere, everywhere, *((axis,) for axis in everywhere)]))


def _around(
    generator: Generator,
    shape: Sequence[int],
    seed: Spot,
    axes: Sequence[int],
    count: int,
    devices: int | None,
) -> Array:
    """The keys of so many elements that are the seed but for these axes, and with `devices`, but for the device."""
    sizes = [shape[axis] for axis in axes]
    total = prod(sizes) * (devices or 1)
    owners, index = points_of(np.arange(total) if total <= count else generator.integers(0, total, count), sizes)
    moved = dict(zip(axes, index, strict=True))
    at = [moved.get(axis, own) for axis, own in enumerate(seed[1])]
    return np.unique(Points(owners + (0 if devices else seed[0]), at).keys(shape))
