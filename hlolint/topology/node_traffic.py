"""Adds up the bytes on each wire of one node, and the time that they take."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from hlolint.topology.fabrics import Fabric, Grid, Link, Switch
from hlolint.topology.model import Topology
from hlolint.topology.tours import best_tour

ON_CHIP = Link("on chip")
_MOST_PEERS = 32  # an all-to-all over scattered chips is routed to this many peers of each


class Leg(NamedTuple):
    """The part of a collective that runs inside a node, or between nodes."""

    link: Link
    """The kind that takes longest."""
    seconds: float
    """At the link's full speed."""
    steps: int
    """For a piece to reach the last member: the members of a ring but one, or the hops across a grid."""


class Load(NamedTuple):
    """The traffic of one collective, in the node that has the most."""

    network_bytes: float = 0.0
    """Sent to other nodes."""
    slow_bytes: float = 0.0
    """Sent over slow links inside the node, such as PCIe."""
    hop_bytes: float = 0.0
    """On a grid, bytes times the links that they pass."""
    hops: int = 0
    """The most grid links between a chip and the next one that it must reach."""
    seconds: float | None = 0.0
    """What the busiest links need at their full speed, to rank layouts by; None if a speed is unknown."""
    slowest: Link | None = None
    inside: Leg | None = None
    between: Leg | None = None
    """The parts inside a node and between nodes, from which `timing.py` gives the time on a real machine."""


class NodeTraffic:
    def __init__(self, topology: Topology) -> None:
        assert topology.fabric is not None
        self.fabric: Fabric = topology.fabric
        self.network = topology.network
        self.links: dict[Link, None] = {}
        self.wires: dict[Link, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
        self.senders: set[int] = set()
        self.network_bytes = self.slow_bytes = self.hop_bytes = 0.0
        self.hops = self.steps = self.network_steps = 0
        self.axis_steps: dict[int, int] = defaultdict(int)

    def leave(self, chips: Iterable[int], size: float, nodes: int = 2) -> None:
        """Sends to the rest of a group that has members in this many nodes."""
        if size:
            self.network_steps = max(self.network_steps, nodes - 1)
            self.senders.update(chips)
            self.network_bytes += size

    def send(self, source: int, target: int, size: float, *, neighbours: bool = True) -> None:
        route = self.fabric.route(source, target)
        if not route:
            self.links.setdefault(ON_CHIP)
        for hop in route:
            self.wires[hop.link][hop.wire] += size
        if any(hop.link.slow for hop in route):
            self.slow_bytes += size
        self.steps = max(self.steps, len(route) if isinstance(self.fabric, Grid) else 1)
        if route and isinstance(self.fabric, Grid):
            self.hop_bytes += size * len(route)
            if neighbours:
                self.hops = max(self.hops, len(route))

    def exchange(self, chips: tuple[int, ...], total: float, all_to_all: bool) -> None:
        """Each chip sends `total / len(chips)` for each of the others."""
        count = len(chips)
        sent = total * (count - 1) / count
        if isinstance(self.fabric, Grid) and self._by_axis(self.fabric, chips, total, all_to_all):
            return
        self.steps = max(self.steps, count - 1)
        if isinstance(self.fabric, Switch):
            wires = self.wires[self.fabric.link]
            for chip in chips:
                wires["out", chip] += sent
        elif all_to_all:
            shifts = range(1, count, -(-count // _MOST_PEERS))
            for shift in shifts:
                for index, chip in enumerate(chips):
                    self.send(chip, chips[index - shift], sent / len(shifts), neighbours=False)
            self._note_gaps(best_tour(self.fabric, chips))
        else:
            tour = best_tour(self.fabric, chips)
            for index, chip in enumerate(tour):
                self.send(chip, tour[index - 1], sent / 2, neighbours=False)
                self.send(tour[index - 1], chip, sent / 2, neighbours=False)
            self._note_gaps(tour)

    def _note_gaps(self, tour: Sequence[int]) -> None:
        if isinstance(self.fabric, Grid):
            gaps = [self.fabric.distance(tour[i - 1], chip) for i, chip in enumerate(tour)]
            self.hops = max(self.hops, sorted(gaps)[-2])  # the longest is only the way back

    def _by_axis(self, grid: Grid, chips: tuple[int, ...], total: float, all_to_all: bool) -> bool:
        """If the chips are a box, perhaps with gaps, let them use all of its axes at once."""
        spans = [
            tuple(sorted({chip // stride % size for chip in chips}))
            for size, stride in zip(grid.shape, grid.strides, strict=True)
        ]
        if prod(map(len, spans)) != len(chips):
            return False
        axes = [axis for axis, span in enumerate(spans) if len(span) > 1]
        sent = total if all_to_all else total * (len(chips) - 1) / len(chips) / len(axes)
        for axis in axes:
            size, stride, span = grid.shape[axis], grid.strides[axis], spans[axis]
            for chip in chips:
                if chip // stride % size == span[0]:
                    self.spread(grid, axis, chip - span[0] * stride, span, sent, all_to_all)
        return True

    def spread(
        self, grid: Grid, axis: int, first: int, span: tuple[int, ...], sent: float, all_to_all: bool, lines: int = 1
    ) -> None:
        """Each chip at `span` on the line from chip `first` sends `sent`, on this and `lines - 1` lines like it."""
        shares, gap = _line_shares(grid.shape[axis], grid.wrap[axis], span, all_to_all)
        stride, link = grid.strides[axis], grid.links[axis]
        self.hops = max(self.hops, gap)
        farthest = min(span[-1] - span[0], grid.shape[axis] // 2) if grid.wrap[axis] else span[-1] - span[0]
        self.axis_steps[axis] = max(self.axis_steps[axis], farthest)
        for (start, end), share in shares:
            self.wires[link][first + start * stride, first + end * stride] += sent * share
            self.hop_bytes += sent * share * lines

    def load(self, *, in_phases: bool) -> Load:
        """A ring works inside the nodes and then between them; other transfers all go at once."""
        busiest = {link: max(wires.values()) for link, wires in self.wires.items()}
        steps = max(self.steps, sum(self.axis_steps.values()))
        timed = [Leg(link, size / link.bandwidth, steps) for link, size in busiest.items() if link.bandwidth]
        inside, between = longest(timed), None
        if self.senders and self.network and self.network.bandwidth:
            seconds = self.network_bytes / len(self.senders) / self.network.bandwidth
            between = Leg(self.network, seconds, self.network_steps)
        is_known = len(timed) == len(busiest) and (between is not None or not self.senders)
        times = [leg.seconds if leg else 0.0 for leg in (inside, between)]
        return Load(
            self.network_bytes,
            self.slow_bytes,
            self.hop_bytes,
            self.hops,
            (sum(times) if in_phases else max(times)) if is_known else None,
            self.network if self.senders else slowest_link([*self.links, *busiest]),
            inside,
            between,
        )


def longest(legs: Iterable[Leg | None]) -> Leg | None:
    return max(filter(None, legs), key=lambda leg: (leg.seconds, leg.steps), default=None)


@lru_cache(maxsize=4096)
def _line_shares(
    size: int, wrap: bool, span: tuple[int, ...], all_to_all: bool
) -> tuple[list[tuple[tuple[int, int], float]], int]:
    """Bytes on each link of one grid line if its members send one each, and their widest gap."""
    shares: dict[tuple[int, int], float] = defaultdict(float)
    ring = [(span[index - 1], member) for index, member in enumerate(span)]
    if all_to_all:
        transfers = [(a, b, 1 / len(span)) for a in span for b in span if a != b]
    else:
        transfers = [(a, b, 0.5) for pair in ring for a, b in (pair, pair[::-1])]
    line = Grid((size,), (wrap,), (ON_CHIP,))
    for start, end, share in transfers:
        steps = line.steps(0, start, end)
        # Half way round a ring, both ways are as short, and each takes half.
        ways = (steps, -steps) if wrap and size > 2 and 2 * abs(steps) == size else (steps,)
        for way in ways:
            step = 1 if way > 0 else -1
            for at in range(start, start + way, step):
                shares[at % size, (at + step) % size] += share / len(ways)
    return list(shares.items()), sorted(line.distance(a, b) for a, b in ring)[-2]


def slowest_link(links: Iterable[Link]) -> Link | None:
    def slowness(link: Link) -> tuple[bool, bool, float, bool]:
        # At equal speed an uplink, whose name extends its bus's, says more than the bus.
        return link.slow, link != ON_CHIP, -(link.bandwidth or 0.0), " " in link.name

    return max(links, key=slowness, default=None)
