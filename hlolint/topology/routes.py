"""The cost model: what a collective puts on each link of a machine.

Collectives are hierarchical: a group exchanges inside each node, and sends between nodes only
what the other nodes lack. Every load here is for a payload of one byte, and scales with it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from hlolint.topology.fabrics import Grid
from hlolint.topology.model import Topology
from hlolint.topology.node_traffic import ON_CHIP, Load, NodeTraffic, longest, slowest_link
from hlolint.topology.strides import Factors, offsets_of, strided_groups

_MOST_UNEVEN_DEVICES = 1024


class _Part(NamedTuple):
    """The members that one group has in one node."""

    devices: tuple[int, ...]
    group_nodes: int
    group_size: int


def group_load(topology: Topology, groups: Iterable[Sequence[int]], *, all_to_all: bool) -> Load:
    """An all-gather whose result is one byte, or an all-to-all whose operand is."""
    per_node = topology.devices_per_node
    parts: dict[int, list[_Part]] = defaultdict(list)
    for group in groups:
        members: dict[int, list[int]] = defaultdict(list)
        for device in sorted(group):
            members[device // per_node].append(device % per_node)
        for node, devices in members.items():
            parts[node].append(_Part(tuple(devices), len(members), len(group)))
    distinct_nodes = dict.fromkeys(tuple(sorted(node)) for node in parts.values())
    return _busiest([_node_load(topology, node, all_to_all) for node in distinct_nodes])


def strided_load(topology: Topology, factors: Factors, count: int, *, all_to_all: bool) -> Load:
    """`group_load` for regular groups over devices 0 to count - 1, without listing them all."""
    per_node, fabric = min(topology.devices_per_node, count), topology.fabric
    inside = _below(factors, per_node) if count % per_node == 0 else None
    if inside is None:
        return _uneven_load(topology, factors, count, all_to_all)
    size, here = _members(factors), _members(inside)
    if isinstance(fabric, Grid) and per_node == topology.devices_per_node:
        levels = [_below(inside, topology.devices_per_chip * stride) for stride in (*fabric.strides, fabric.chips)]
        if None not in levels:
            return _regular_grid_load(topology, fabric, [level or () for level in levels], size, all_to_all)
    return _node_load(topology, [_Part(g, size // here, size) for g in strided_groups(inside, per_node)], all_to_all)


def _regular_grid_load(topology: Topology, grid: Grid, levels: list[Factors], size: int, all_to_all: bool) -> Load:
    """All lines along an axis carry the same, so one is routed. `levels[i]` is a group's part below axis i."""
    on_chip, here = _members(levels[0]), _members(levels[-1])
    chips, groups_on_chip = here // on_chip, topology.devices_per_chip // on_chip
    node = NodeTraffic(topology)
    leaving = _leaving(here, size // here, size, all_to_all) * topology.devices_per_node / here
    node.leave(range(grid.chips), leaving, size // here)
    if on_chip > 1:
        node.links.setdefault(ON_CHIP)
    axes = [axis for axis in range(len(grid.shape)) if levels[axis] != levels[axis + 1]]
    for axis in axes:
        unit = topology.devices_per_chip * grid.strides[axis]
        lows = [(n * stride, max(stride, unit)) for n, stride in levels[axis + 1] if n * stride > unit]
        sent = here * on_chip / size if all_to_all else (chips - 1) / chips / len(axes)
        for span in strided_groups(tuple((top // low, low // unit) for top, low in lows), grid.shape[axis]):
            node.spread(grid, axis, 0, span, sent * groups_on_chip, all_to_all, grid.chips // grid.shape[axis])
    return node.load(in_phases=not all_to_all)


def _uneven_load(topology: Topology, factors: Factors, count: int, all_to_all: bool) -> Load:
    """Nodes that cut the groups unevenly differ a little, so the first ones stand for the rest."""
    per_node = topology.devices_per_node
    offsets = offsets_of(factors)
    nodes_from: dict[int, int] = {}
    distinct_nodes: dict[tuple[_Part, ...], None] = {}
    for start in range(0, min(count, max(per_node, _MOST_UNEVEN_DEVICES)), per_node):
        members: dict[tuple[int, int], list[int]] = defaultdict(list)
        for device in range(start, min(start + per_node, count)):
            first = device - sum([device // stride % size * stride for size, stride in factors])
            members[first % per_node, first].append(device - start)
        for phase, _ in members:
            if phase not in nodes_from:
                nodes_from[phase] = len({(phase + offset) // per_node for offset in offsets})
        parts = tuple(_Part(tuple(own), nodes_from[phase], len(offsets)) for (phase, _), own in members.items())
        distinct_nodes[parts] = None
    return _busiest([_node_load(topology, parts, all_to_all) for parts in distinct_nodes])


def pair_load(topology: Topology, pairs: Iterable[tuple[int, int]]) -> Load:
    """One byte from each source to its target."""
    per_node = topology.devices_per_node
    transfers: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for source, target in pairs:
        if source != target:
            stays = source // per_node == target // per_node
            local = (source % per_node, target % per_node if stays else -1)
            transfers[source // per_node].append(local)
    loads = []
    for distinct_node in dict.fromkeys(tuple(sorted(node)) for node in transfers.values()):
        node = NodeTraffic(topology)
        for source, target in distinct_node:
            if target < 0:
                node.leave([topology.chip_of(source)], 1.0)
            else:
                node.send(topology.chip_of(source), topology.chip_of(target), 1.0)
        loads.append(node.load(in_phases=False))
    return _busiest(loads)


def _members(factors: Factors) -> int:
    return prod(size for size, _ in factors)


def _leaving(here: int, group_nodes: int, group_size: int, all_to_all: bool) -> float:
    """What the `here` members that a group has in one node send to its other nodes."""
    return here * (group_size - here) / group_size if all_to_all else (group_nodes - 1) / group_nodes


def _below(factors: Factors, bound: int) -> Factors | None:
    """The part of the factors that stays in a block of `bound` devices, or None if blocks cut groups unevenly."""
    inside = []
    for size, stride in factors:
        if bound % (size * stride) == 0:
            inside.append((size, stride))
        elif stride < bound and bound % stride == 0 and size * stride % bound == 0:
            inside.append((bound // stride, stride))
        elif stride % bound:
            return None
    return tuple(inside)


def _node_load(topology: Topology, parts: Iterable[_Part], all_to_all: bool) -> Load:
    node = NodeTraffic(topology)
    for devices, group_nodes, group_size in parts:
        chips, here = tuple(dict.fromkeys([device // topology.devices_per_chip for device in devices])), len(devices)
        node.leave(chips, _leaving(here, group_nodes, group_size, all_to_all), group_nodes)
        if here > len(chips):
            node.links.setdefault(ON_CHIP)
        if len(chips) > 1:
            # What each chip has for all the chips of this part, itself included.
            total = here * here / len(chips) / group_size if all_to_all else 1.0
            node.exchange(chips, total, all_to_all)
    return node.load(in_phases=not all_to_all)


def _busiest(loads: list[Load]) -> Load:
    if len(loads) < 2:
        return loads[0] if loads else Load()
    times = [load.seconds for load in loads if load.seconds is not None]
    leaving = [load for load in loads if load.network_bytes]
    return Load(
        max(load.network_bytes for load in loads),
        max(load.slow_bytes for load in loads),
        max(load.hop_bytes for load in loads),
        max(load.hops for load in loads),
        max(times) if len(times) == len(loads) else None,
        slowest_link(load.slowest for load in leaving or loads if load.slowest),
        longest(load.inside for load in loads),
        longest(load.between for load in loads),
    )
