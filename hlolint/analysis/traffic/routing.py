"""Lays a program's communication over a machine, for any order of its devices."""

from collections.abc import Sequence
from typing import NamedTuple

from hlolint.analysis.traffic.patterns import Pattern, canonical
from hlolint.hlo.devices import DeviceOrder, Factor
from hlolint.topology import Topology
from hlolint.topology.node_traffic import Load
from hlolint.topology.rings import RingGap, ring_gap
from hlolint.topology.routes import group_load, pair_load, strided_load
from hlolint.topology.strides import strided_groups


class Flow(NamedTuple):
    """All of a step's traffic that has one pattern."""

    pattern: Pattern
    volume: float
    """Bytes, in the unit that a `Load` is for."""
    is_data_parallel: bool = False


class Router:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self._loads: dict[object, Load] = {}
        self._gaps: dict[object, RingGap | None] = {}

    def load(self, pattern: Pattern, order: DeviceOrder) -> Load:
        """The load of one byte when position i is device `order.ids[i]`."""
        factors = _device_factors(pattern, order)
        key = (pattern, order) if factors is None else (pattern.style, factors, order.count)
        if key not in self._loads:
            all_to_all = pattern.style == "all-to-all"
            if factors is not None:
                load = strided_load(self.topology, factors, order.count, all_to_all=all_to_all)
            elif pattern.style == "pairs":
                load = pair_load(self.topology, [(order.ids[a], order.ids[b]) for a, b in pattern.members])
            else:
                load = group_load(self.topology, device_groups(pattern, order), all_to_all=all_to_all)
            self._loads[key] = load
        return self._loads[key]

    def gap(self, pattern: Pattern, order: DeviceOrder) -> RingGap | None:
        """The first group or pair that the runtime may not be able to serve."""
        if not self.topology.needs_ring:
            return None
        factors = _device_factors(pattern, order)
        key = (pattern, order) if factors is None else (factors, order.count)
        if key not in self._gaps:
            groups = device_groups(pattern, order) if factors is None else self._unlike_groups(factors, order.count)
            self._gaps[key] = next(filter(None, (ring_gap(self.topology, group) for group in groups)), None)
        return self._gaps[key]

    def _unlike_groups(self, factors: tuple[Factor, ...], count: int) -> Sequence[Sequence[int]]:
        """Regular groups repeat from node to node, and those that span nodes are not judged."""
        per_node, reach = self.topology.devices_per_node, factors[0][0] * factors[0][1] if factors else 1
        if reach % per_node == 0 and reach > per_node and factors[0][1] % per_node == 0:
            return ()
        return strided_groups(factors, per_node if per_node % reach == 0 and count > per_node else count)


def device_groups(pattern: Pattern, order: DeviceOrder) -> list[list[int]]:
    ids = order.ids
    return [[ids[position] for position in group] for group in pattern.members]


def _device_factors(pattern: Pattern, order: DeviceOrder) -> tuple[Factor, ...] | None:
    if pattern.factors is None or order.factors is None or pattern.count != order.count:
        return None
    group = order.pick(pattern.factors)
    return None if group.is_explicit else canonical(group.factors or ())
