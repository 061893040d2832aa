"""The three ways to wire the chips of a node, and the route between two chips on each."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import networkx as nx


class Link(NamedTuple):
    """A kind of connection."""

    name: str
    bandwidth: float | None = None
    """Bytes a second in one direction, where known."""
    slow: bool = False
    """Whether it is a boundary that heavy traffic should avoid."""
    efficiency: float = 0.8
    """The share of the bandwidth that a large collective reaches."""
    pair_efficiency: float | None = None
    """The same for a group of two, where that is lower."""
    startup: float | None = None
    """Seconds that each collective takes before its first step. Where None, `timing.py` has a typical figure."""
    latency: float | None = None
    """Seconds for each step from one member to the next."""


class Hop(NamedTuple):
    """One direction of one wire. Routes that hold equal hops share its bandwidth."""

    wire: Hashable
    link: Link


@dataclass(frozen=True)
class Switch:
    """Every chip reaches every other at the full speed of its own port."""

    chips: int
    link: Link

    def linked(self, a: int, b: int) -> bool:
        return a != b

    def route(self, a: int, b: int) -> list[Hop]:
        return [Hop(("out", a), self.link), Hop(("in", b), self.link)] if a != b else []


@dataclass(frozen=True)
class Grid:
    """A line, ring, mesh or torus. Chip numbers run along the first axis first."""

    shape: tuple[int, ...]
    wrap: tuple[bool, ...]
    links: tuple[Link, ...]
    """One for each axis."""

    @property
    def chips(self) -> int:
        return prod(self.shape)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        return tuple(prod(self.shape[:axis]) for axis in range(len(self.shape)))

    def coordinates(self, chip: int) -> tuple[int, ...]:
        return tuple(chip // s % n for s, n in zip(self.strides, self.shape, strict=True))

    def steps(self, axis: int, start: int, end: int) -> int:
        """The signed number of hops on the short way between two coordinates of an axis."""
        steps = end - start
        if self.wrap[axis] and 2 * abs(steps) > self.shape[axis]:
            steps += self.shape[axis] if steps < 0 else -self.shape[axis]
        return steps

    def distance(self, a: int, b: int) -> int:
        ends = zip(self.coordinates(a), self.coordinates(b), strict=True)
        return sum(abs(self.steps(axis, start, end)) for axis, (start, end) in enumerate(ends))

    def linked(self, a: int, b: int) -> bool:
        return self.distance(a, b) == 1

    def route(self, a: int, b: int) -> list[Hop]:
        """Axis by axis, the short way round each."""
        if (a, b) not in self._routes:
            self._routes[a, b] = self._find_route(a, b)
        return self._routes[a, b]

    @cached_property
    def _routes(self) -> dict[tuple[int, int], list[Hop]]:
        return {}

    def _find_route(self, a: int, b: int) -> list[Hop]:
        hops = []
        for axis, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True)):
            here = a // stride % size
            steps = self.steps(axis, here, b // stride % size)
            for _ in range(abs(steps)):
                there = (here + (1 if steps > 0 else -1)) % size
                following = a + (there - here) * stride
                hops.append(Hop((a, following), self.links[axis]))
                a, here = following, there
        return hops


class Island(NamedTuple):
    """Chips that share one uplink to the others, as behind a PCIe bridge. Islands may nest."""

    chips: frozenset[int]
    uplink: Link


@dataclass(frozen=True)
class Wiring:
    """Any graph of direct links, with a bus or forwarding for the chips that have none."""

    chips: int
    direct: tuple[tuple[int, int, Link], ...] = ()
    bus: Link | None = None
    """Each chip's port on a bus that reaches all. Without one, chips forward for each other."""
    islands: tuple[Island, ...] = ()

    @cached_property
    def _links(self) -> dict[tuple[int, int], Link]:
        return {pair: link for a, b, link in self.direct for pair in ((a, b), (b, a))}

    @cached_property
    def graph(self) -> nx.Graph[int]:
        import networkx as nx

        graph: nx.Graph[int] = nx.Graph()
        graph.add_nodes_from(range(self.chips))
        graph.add_edges_from((a, b) for a, b, _ in self.direct)
        return graph

    def linked(self, a: int, b: int) -> bool:
        return (a, b) in self._links

    def unreachable(self) -> list[int]:
        """The chips that chip 0 has no route to."""
        if self.bus:
            return []
        import networkx as nx

        return sorted(set(range(self.chips)) - nx.node_connected_component(self.graph, 0))

    def route(self, a: int, b: int) -> list[Hop]:
        if a == b:
            return []
        if self.linked(a, b):
            return [Hop((a, b), self._links[a, b])]
        if self.bus is None:
            import networkx as nx

            path = nx.shortest_path(self.graph, a, b)
            return [Hop(pair, self._links[pair]) for pair in pairwise(path)]
        uplinks = [
            Hop(("up" if a in island.chips else "down", index), island.uplink)
            for index, island in enumerate(self.islands)
            if (a in island.chips) != (b in island.chips)
        ]
        return [Hop(("out", a), self.bus), *uplinks, Hop(("in", b), self.bus)]


Fabric = Switch | Grid | Wiring
