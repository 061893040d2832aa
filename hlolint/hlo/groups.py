"""Replica groups in every spelling, and what their numbers mean."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal

from hlolint.hlo.devices import (
    AxisRef,
    DeviceOrder,
    Factor,
    Mesh,
    read_axes,
    read_iota,
    read_mesh,
    unused_factors,
)
from hlolint.hlo.errors import HloError, check_device_count
from hlolint.hlo.syntax import Cursor, integers

GroupMode = Literal["cross-replica", "cross-partition", "cross-replica-and-partition", "flattened"]


class DeviceGroups:
    """`count` groups, the first of `size` members. Members are logical ids: positions in the device assignment.

    `order` lists all members, group after group. Equal groups compare equal, however they were spelled.
    """

    def __init__(
        self, order: DeviceOrder, sizes: int | Sequence[int], mesh: Mesh | None = None, axes: tuple[AxisRef, ...] = ()
    ) -> None:
        self.order = order
        self.mesh = mesh
        self.axes = axes
        self._sizes: tuple[int, ...] | None = None
        if isinstance(sizes, int):
            self.size, self.count = sizes, order.count // sizes
        else:
            self.size, self.count = sizes[0] if sizes else 0, len(sizes)
            self._sizes = tuple(sizes) if len(set(sizes)) > 1 else None
        self.is_uniform = self._sizes is None
        self.largest_size = max(self._sizes or [self.size])

    @classmethod
    def of(cls, groups: Sequence[Sequence[int]]) -> "DeviceGroups":
        return cls(DeviceOrder(ids=[member for group in groups for member in group]), [len(group) for group in groups])

    @cached_property
    def members(self) -> tuple[tuple[int, ...], ...]:
        """Every group's ids. On large machines, prefer `factors`."""
        groups, start, ids = [], 0, self.order.ids
        for size in self._sizes or [self.size] * self.count:
            groups.append(ids[start : start + size])
            start += size
        return tuple(groups)

    @cached_property
    def factors(self) -> tuple[Factor, ...] | None:
        """The digits of the id that vary inside a group, or None if the groups are irregular."""
        if not self.is_uniform or not self.size or self.order.factors is None:
            return None
        inside = self.order.pick([(self.size, 1)])
        return None if inside.is_explicit else inside.factors

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceGroups) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @property
    def _key(self) -> tuple[object, ...]:
        return self.size, self.count, self._sizes, self.order


@lru_cache(maxsize=256)
def parse_groups(text: str) -> DeviceGroups:
    cursor = Cursor(text, "replica groups")
    if cursor.accept("mesh"):
        mesh = read_mesh(cursor)
        axes = read_axes(cursor, mesh)
        inside = [axis.factor for axis in axes]
        outside = unused_factors(inside, mesh.count)
        if outside is None:
            raise HloError("replica groups use one mesh axis twice")
        return DeviceGroups(mesh.order.pick([*outside, *inside]), DeviceOrder(factors=inside).count, mesh, axes)
    if cursor.peek("["):
        grid = cursor.integer_list()
        cursor.expect("<=")
        order = read_iota(cursor)
        if len(grid) != 2 or min(grid) < 1 or grid[0] * grid[1] != order.count:
            raise HloError(f"replica groups {list(grid)[:8]} do not hold {order.count} devices")
        return DeviceGroups(order, grid[1])
    return DeviceGroups.of(parse_id_lists(text))


@lru_cache(maxsize=256)
def parse_id_lists(text: str) -> tuple[tuple[int, ...], ...]:
    """`{{0,1},{2,3}}`."""
    cursor = Cursor(text, "a list of device ids")
    cursor.expect("{")
    inner = cursor.text[cursor.position :]
    groups = re.findall(r"\{([-\d,\s]*)\}", inner)
    if not re.fullmatch(r"[\s,]*\}\s*", re.sub(r"\{[-\d,\s]*\}", "", inner)):
        raise cursor.error("lists of numbers")
    lists = tuple(map(integers, groups))
    check_device_count(max((max(ids) for ids in lists if ids), default=0))
    return lists


def resolve_groups(groups: DeviceGroups, mode: GroupMode, replicas: int, partitions: int) -> DeviceGroups:
    """The groups as flattened ids, `replica * partitions + partition`."""
    if not groups.count:
        everyone = {"cross-partition": partitions, "flattened": replicas * partitions}.get(mode, replicas)
        groups = DeviceGroups(DeviceOrder.iota([everyone]), everyone)
    if mode == "flattened" or (replicas if mode == "cross-partition" else partitions) == 1:
        return groups
    check_device_count(groups.order.count * (replicas if mode == "cross-partition" else partitions))
    factors = groups.order.factors if groups.is_uniform and groups.size else None
    if factors is not None:
        by_replica = [(size, stride * partitions) for size, stride in factors]
        if mode == "cross-partition":
            return DeviceGroups(DeviceOrder(factors=[(replicas, partitions), *factors]), groups.size)
        if mode == "cross-replica":
            return DeviceGroups(DeviceOrder(factors=[(partitions, 1), *by_replica]), groups.size)
        return DeviceGroups(DeviceOrder(factors=[*by_replica, (partitions, 1)]), groups.size * partitions)
    listed, each = groups.members, range(partitions)
    if mode == "cross-partition":
        return DeviceGroups.of([[r * partitions + p for p in group] for r in range(replicas) for group in listed])
    if mode == "cross-replica":
        return DeviceGroups.of([[r * partitions + p for r in group] for p in each for group in listed])
    return DeviceGroups.of([[r * partitions + p for r in group for p in each] for group in listed])
