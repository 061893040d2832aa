"""The order in which a ring visits its chips. Runtimes choose their own, so assume a good one."""

from __future__ import annotations

from functools import lru_cache
from itertools import combinations

from hlolint.topology.fabrics import Fabric, Grid

_MOST_TO_OPTIMIZE = 16
_SLOW_HOP = 1000.0


@lru_cache(maxsize=4096)
def best_tour(fabric: Fabric, chips: tuple[int, ...]) -> tuple[int, ...]:
    """A short round trip: a snake through the chips, improved by reversing stretches of it."""
    tour = sorted(chips, key=lambda c: _snake_position(fabric, c) if isinstance(fabric, Grid) else c)
    if not 3 < len(tour) <= _MOST_TO_OPTIMIZE:
        return tuple(tour)
    cost = {}
    for a, b in combinations(tour, 2):
        cost[a, b] = cost[b, a] = _length(fabric, a, b)
    improved = True
    while improved:
        improved = False
        for first, last in combinations(range(1, len(tour)), 2):
            before, a, b, after = tour[first - 1], tour[first], tour[last], tour[last + 1 - len(tour)]
            if cost[before, b] + cost[a, after] < cost[before, a] + cost[b, after] - 1e-9:
                tour[first : last + 1] = reversed(tour[first : last + 1])
                improved = True
    return tuple(tour)


def _length(fabric: Fabric, a: int, b: int) -> float:
    if isinstance(fabric, Grid):
        return fabric.distance(a, b)
    return sum((_SLOW_HOP if hop.link.slow else 1.0) + 1e9 / (hop.link.bandwidth or 1e12) for hop in fabric.route(a, b))


def _snake_position(grid: Grid, chip: int) -> int:
    position = 0
    for size, coordinate in reversed(list(zip(grid.shape, grid.coordinates(chip), strict=True))):
        position = position * size + (size - 1 - coordinate if position % 2 else coordinate)
    return position
