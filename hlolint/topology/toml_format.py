"""Reads the TOML form of a machine, which presets and users' files share."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from hlolint.topology.fabrics import Fabric, Grid, Island, Link, Switch, Wiring
from hlolint.topology.model import PRODUCT_KINDS, Speed, Topology, TopologyError
from hlolint.units import FLOP_RATE, SIZE, SPEED, parse_amount, parse_seconds

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
MAX_CHIPS = 2**20
_FABRICS = ("switch", "grid", "wiring")
_MACHINE_KEYS = (
    *("version", "name", "description", "source", "notes", "device_memory"),
    *("devices_per_chip", "nodes", "needs_ring", "network", "speed", *_FABRICS),
)
_LINK_KEYS = ("name", "bandwidth", "efficiency", "pair_efficiency", "startup", "latency")
_SPEED_KEYS = (*PRODUCT_KINDS, "memory_bandwidth", "launch", "compute_efficiency", "memory_efficiency", "source")


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise TopologyError(f"not valid TOML: {error}") from None


def topology_from_table(data: dict[str, Any], default_name: str) -> Topology:
    version = data.get("version")
    if version is None:
        raise TopologyError(f"`version = {FORMAT_VERSION}` is missing from the top of the file")
    if type(version) is not int or version != FORMAT_VERSION:
        raise TopologyError(f"`version` is {version!r}, but this hlolint reads {FORMAT_VERSION}")
    machine = _Table(data, "", _MACHINE_KEYS)
    fabric = _read_fabric(machine)
    nodes = machine.count("nodes", default=1)
    network = None
    if "network" in data:
        network = machine.table("network", _LINK_KEYS).link("network", slow=True)
    elif nodes > 1:
        raise TopologyError(f"{nodes} nodes need a [network] table")
    memory = machine.amount("device_memory", SIZE, '"80 GB" or "16 GiB"')
    return Topology(
        name=machine.get("name", str, default_name),
        chips_per_node=fabric.chips,
        fabric=fabric,
        devices_per_chip=machine.count("devices_per_chip", default=1),
        nodes=nodes,
        network=network,
        device_memory=None if memory is None else int(memory),
        needs_ring=machine.get("needs_ring", bool, False),
        description=machine.get("description", str, ""),
        source=machine.get("source", str, ""),
        notes=tuple(machine.items("notes", str)),
        speed=_read_speed(machine.table("speed", _SPEED_KEYS)) if "speed" in data else None,
    )


def _read_speed(table: _Table) -> Speed:
    peaks = {kind: flops for kind in PRODUCT_KINDS if (flops := table.amount(kind, FLOP_RATE, '"989 TFLOP/s"'))}
    if not peaks:
        raise TopologyError('[speed] needs the peak of at least one type, as in `bf16 = "989 TFLOP/s"`')
    bandwidth = table.amount("memory_bandwidth", SPEED, '"3.35 TB/s"')
    if bandwidth is None:
        raise table.error("memory_bandwidth", "is missing")
    typical, launch = Speed(peaks, bandwidth), table.seconds("launch")
    return typical._replace(
        launch_seconds=typical.launch_seconds if launch is None else launch,
        compute_efficiency=table.share("compute_efficiency") or typical.compute_efficiency,
        memory_efficiency=table.share("memory_efficiency") or typical.memory_efficiency,
        source=table.get("source", str, ""),
    )


def _read_fabric(machine: _Table) -> Fabric:
    present = [key for key in _FABRICS if key in machine.data]
    if len(present) != 1:
        raise TopologyError("exactly one of the tables [switch], [grid] and [wiring] is needed")
    if present == ["switch"]:
        switch = machine.table("switch", (*_LINK_KEYS, "chips"))
        return Switch(switch.count("chips"), switch.link("switch"))
    if present == ["grid"]:
        return _read_grid(machine.table("grid", (*_LINK_KEYS, "shape", "wrap")))
    return _read_wiring(machine.table("wiring", ("chips", "links", "bus", "islands")))


def _read_grid(table: _Table) -> Grid:
    shape = tuple(table.items("shape", int))
    if not shape or min(shape) < 1:
        raise table.error("shape", "must list the chips along each axis, such as [4, 4]")
    wrap = tuple(table.items("wrap", bool)) or (False,) * len(shape)
    if len(wrap) != len(shape):
        raise table.error("wrap", f"must have one entry for each of the {len(shape)} axes")
    speeds = table.data.get("bandwidth")
    if not isinstance(speeds, list):
        return Grid(shape, wrap, (table.link("link"),) * len(shape))
    if len(speeds) != len(shape):
        raise table.error("bandwidth", f"must be one speed, or one for each of {len(shape)} axes")
    axes = (_Table({**table.data, "bandwidth": speed}, table.path, table.data) for speed in speeds)
    return Grid(shape, wrap, tuple(axis.link("link") for axis in axes))


def _read_wiring(table: _Table) -> Wiring:
    chips = table.count("chips")
    direct = []
    for entry in table.tables("links", (*_LINK_KEYS, "slow", "pairs")):
        link = entry.link("link")
        for pair in entry.chip_lists("pairs", chips):
            if len(pair) != 2 or pair[0] == pair[1]:
                raise entry.error("pairs", f"holds {pair}, which is not two different chips")
            direct.append((pair[0], pair[1], link))
    islands = [
        Island(frozenset(members), entry.link("uplink", slow=True))
        for entry in table.tables("islands", (*_LINK_KEYS, "slow", "chips"))
        for members in entry.chip_lists("chips", chips)
    ]
    bus = None
    if "bus" in table.data:
        bus = table.table("bus", (*_LINK_KEYS, "slow")).link("bus")
    elif islands:
        raise table.error("islands", "need a [wiring.bus] table, whose uplinks they describe")
    wiring = Wiring(chips, tuple(direct), bus, tuple(islands))
    if lost := wiring.unreachable():
        raise table.error("links", f"do not join chip {lost[0]} to chip 0; add a link or a bus")
    return wiring


_TYPE_NAMES = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class _Table:
    """A TOML table whose getters name the key at fault."""

    def __init__(self, data: dict[str, Any], path: str, allowed: Iterable[str]) -> None:
        self.data = data
        self.path = path
        known = sorted(allowed)
        for key in data:
            if key not in known:
                from difflib import get_close_matches

                near = get_close_matches(key, known, n=1)
                hint = f"did you mean `{near[0]}`?" if near else f"the keys are {', '.join(known)}"
                raise self.error(key, f"is not a known key; {hint}")

    def error(self, key: str, problem: str) -> TopologyError:
        return TopologyError(f"`{self.path}{key}` {problem}")

    def get(self, key: str, kind: type, default: object = None) -> Any:
        value = self.data.get(key, default)
        if value is None:
            raise self.error(key, "is missing")
        if type(value) is not kind:
            raise self.error(key, f"must be {_TYPE_NAMES[kind]}, not {value!r}")
        return value

    def items(self, key: str, kind: type) -> list[Any]:
        values: list[Any] = self.get(key, list, [])
        for value in values:
            if type(value) is not kind:
                raise self.error(key, f"holds {value!r}, but each entry is {_TYPE_NAMES[kind]}")
        return values

    def count(self, key: str, default: int | None = None) -> int:
        value: int = self.get(key, int, default)
        if not 1 <= value <= MAX_CHIPS:
            raise self.error(key, f"must be from 1 to {MAX_CHIPS}, not {value}")
        return value

    def amount(self, key: str, units: Mapping[str, float], example: str) -> float | None:
        if key not in self.data:
            return None
        value = self.data[key]
        amount = parse_amount(value, units) if isinstance(value, str) else None
        if amount is None:
            raise self.error(key, f"must be above 0 and read like {example}, not {value!r}")
        return amount

    def seconds(self, key: str) -> float | None:
        if key not in self.data:
            return None
        value = self.data[key]
        seconds = parse_seconds(value) if isinstance(value, str) else None
        if seconds is None:
            raise self.error(key, f'must read like "1.5 us", not {value!r}')
        return seconds

    def share(self, key: str) -> float | None:
        value = self.data.get(key)
        if value is not None and (type(value) not in (int, float) or not 0.001 <= value <= 1):
            raise self.error(key, f"must be a number from 0.001 to 1, not {value!r}")
        return value

    def link(self, default_name: str, *, slow: bool = False) -> Link:
        bandwidth = self.amount("bandwidth", SPEED, '"450 GB/s" or "400 Gb/s"')
        link = Link(self.get("name", str, default_name), bandwidth, self.get("slow", bool, slow))
        return link._replace(
            efficiency=self.share("efficiency") or link.efficiency,
            pair_efficiency=self.share("pair_efficiency"),
            startup=self.seconds("startup"),
            latency=self.seconds("latency"),
        )

    def table(self, key: str, allowed: Iterable[str]) -> _Table:
        return _Table(self.get(key, dict), f"{self.path}{key}.", allowed)

    def tables(self, key: str, allowed: Iterable[str]) -> list[_Table]:
        return [_Table(entry, f"{self.path}{key}.", allowed) for entry in self.items(key, dict)]

    def chip_lists(self, key: str, chips: int) -> list[list[int]]:
        self.get(key, list)
        lists = self.items(key, list)
        for members in lists:
            if not members or any(type(c) is not int or not 0 <= c < chips for c in members):
                raise self.error(key, f"holds {members}, but chips run from 0 to {chips - 1}")
        return lists
