"""Lists of devices and meshes, kept symbolic until someone needs the ids."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from typing import NamedTuple

from hlolint.hlo.errors import HloError, check_device_count
from hlolint.hlo.syntax import Cursor, integers

Factor = tuple[int, int]
"""(size, stride): one digit of a device id."""


def merge_factors(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    """The shortest spelling, so that equal orders have equal factors."""
    merged: list[Factor] = []
    for size, stride in factors:
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return tuple(merged)


def expand_factors(factors: Sequence[Factor]) -> tuple[int, ...]:
    ids = [0]
    for size, stride in factors:
        ids = [start + step * stride for start in ids for step in range(size)]
    return tuple(ids)


def unused_factors(used: Iterable[Factor], count: int) -> list[Factor] | None:
    """The digits of 0..count-1 that `used` leaves out, major first. None if `used` overlaps."""
    gaps, covered = [], 1
    for size, stride in [*sorted((f for f in used if f[0] != 1), key=lambda f: f[1]), (1, count)]:
        if not size or not stride or stride % covered:
            return None
        gaps.append((stride // covered, covered))
        covered = size * stride
    return [gap for gap in reversed(gaps) if gap[0] != 1]


def _find_factors(ids: Sequence[int]) -> tuple[Factor, ...] | None:
    factors: list[Factor] = []
    block = 1
    while block < len(ids):
        stride, size = ids[block], 2
        while block * size < len(ids) and ids[block * size] == stride * size:
            size += 1
        factors.insert(0, (size, stride))
        block *= size
    whole = block == len(ids) and all(stride > 0 for _, stride in factors) and unused_factors(factors, block) == []
    return tuple(factors) if whole and expand_factors(factors) == tuple(ids) else None


class DeviceOrder:
    """A list of device ids: explicit, or a reshaped and transposed 0..n-1."""

    def __init__(self, *, ids: Sequence[int] | None = None, factors: Iterable[Factor] = ()) -> None:
        self.is_explicit = ids is not None
        if ids is None:
            self.factors = merge_factors(factors)
            self.count: int = check_device_count(prod(size for size, _ in self.factors))
        else:
            self.ids = tuple(ids)
            self.count = check_device_count(len(ids))

    @classmethod
    def iota(cls, dims: Sequence[int], transpose: Sequence[int] = ()) -> "DeviceOrder":
        if (transpose and sorted(transpose) != list(range(len(dims)))) or any(size < 1 for size in dims):
            raise HloError(f"the device list {list(dims)[:8]} cannot be transposed by {list(transpose)[:8]}")
        strides, count = [], 1
        for size in reversed(dims):
            strides.append(count)
            count *= size
            if count.bit_length() > 128:
                break
        check_device_count(count)
        return cls(factors=[(dims[axis], strides[-1 - axis]) for axis in transpose or range(len(dims))])

    @cached_property
    def ids(self) -> tuple[int, ...]:
        return expand_factors(self.factors or ())

    @cached_property
    def factors(self) -> tuple[Factor, ...] | None:
        """The digits, major first, if the list is a transposed iota, however it was spelled."""
        return _find_factors(self.ids)

    @property
    def is_identity(self) -> bool:
        return self.factors in ((), ((self.count, 1),))

    def pick(self, positions: Sequence[Factor]) -> "DeviceOrder":
        """The devices at the positions that the factors count through."""
        digits = [self._digits_at(position) for position in positions]
        if None not in digits:
            return DeviceOrder(factors=[factor for found in digits for factor in found or ()])
        return DeviceOrder(ids=[self.ids[position] for position in expand_factors(positions)])

    def _digits_at(self, position: Factor) -> list[Factor] | None:
        if self.factors is None:
            return None
        found, top = [], self.count
        for size, stride in self.factors:
            bottom = top // size
            low, high = max(position[1], bottom), min(position[0] * position[1], top)
            if low < high:
                if low % bottom or high % low or top % high or low % position[1]:
                    return None
                found.append((high // low, stride * low // bottom))
            top = bottom
        return found if prod(size for size, _ in found) == position[0] else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, DeviceOrder) or self.factors != other.factors:
            return False
        return self.factors is not None or self.ids == other.ids

    def __hash__(self) -> int:
        return hash(self.ids if self.factors is None else self.factors)


class AxisRef(NamedTuple):
    """A mesh axis, or the part of it that `'a':(pre_size)size` names."""

    name: str
    size: int
    stride: int
    pre_size: int | None = None

    @property
    def factor(self) -> Factor:
        return self.size, self.stride

    def __str__(self) -> str:
        return self.name if self.pre_size is None else f"{self.name}:({self.pre_size}){self.size}"


class Mesh:
    def __init__(self, axes: Sequence[tuple[str, int]], order: DeviceOrder | None = None) -> None:
        self.axes = tuple(axes)
        in_order = DeviceOrder.iota([size for _, size in axes])
        self.count = in_order.count
        self.order = order or in_order
        self._known: dict[tuple[str, tuple[int, int] | None], AxisRef] = {}
        if axes and self.order.count != self.count:
            raise HloError(f"a mesh of {self.count} devices lists {self.order.count}")

    def axis(self, name: str, part: tuple[int, int] | None = None) -> AxisRef:
        if (name, part) not in self._known:
            self._known[name, part] = self._find_axis(name, part)
        return self._known[name, part]

    def _find_axis(self, name: str, part: tuple[int, int] | None) -> AxisRef:
        names = [axis for axis, _ in self.axes]
        if name not in names and not (name.isdecimal() and len(name) < 9 and int(name) < len(names)):
            raise HloError(f"the mesh has no axis '{name[:40]}'")
        index = names.index(name) if name in names else int(name)
        name, size = self.axes[index]
        stride = prod(later for _, later in self.axes[index + 1 :])
        if part is None:
            return AxisRef(name, size, stride)
        if min(part) < 1 or size % prod(part):
            raise HloError(f"the mesh axis '{name[:40]}' of size {size} has no part ({part[0]}){part[1]}")
        return AxisRef(name, part[1], stride * size // prod(part), part[0])

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self.axes)


_WHOLE_AXES = r'\{((?:"\w+"(?:, "\w+")*)?)\}'
_AXIS_NAME = r"""'([^']*)'|"([^"]*)"|(\w+)"""


def read_iota(cursor: Cursor) -> DeviceOrder:
    dims = cursor.integer_list()
    return DeviceOrder.iota(dims, cursor.integer_list() if cursor.accept("T") else ())


def read_mesh(cursor: Cursor) -> Mesh:
    """`['a'=2,'b'=2], device_ids=(...)`, in XLA's spelling or in Shardy's."""
    cursor.expect("[")
    axes = []
    while not cursor.accept("]"):
        axis = cursor.require(rf"(?:{_AXIS_NAME})\s*=\s*(\d{{1,30}})\s*,?", "a mesh axis")
        axes.append((axis[1] or axis[2] or axis[3] or "", int(axis[4])))
    if not cursor.match(r",\s*device_ids\s*="):
        return Mesh(axes)
    if cursor.match(r"\((?=\s*\[)"):
        order = read_iota(cursor)
        cursor.expect(")")
        return Mesh(axes, order)
    return Mesh(axes, DeviceOrder(ids=cursor.integer_list()))


def read_axes(cursor: Cursor, mesh: Mesh) -> tuple[AxisRef, ...]:
    """`{'a', 'b':(2)4, ?}`."""
    if whole := cursor.match(_WHOLE_AXES):
        return tuple(mesh.axis(name[1:-1]) for name in whole[1].split(", ") if name)
    cursor.expect("{")
    axes = []
    while not cursor.accept("}"):
        if not cursor.accept("?"):
            name = cursor.require(_AXIS_NAME, "a mesh axis")
            part = cursor.match(r":\s*\(\d+\)\s*\d+")
            numbers = integers(part[0]) if part else ()
            axes.append(mesh.axis(name[1] or name[2] or name[3] or "", (numbers[0], numbers[1]) if part else None))
        cursor.accept(",")
    return tuple(axes)
