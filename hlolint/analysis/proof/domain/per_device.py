"""Whole numbers that may differ from device to device.

A number that all devices share is a plain `int`. Any other is a `DeviceTable`, and equal tables are one object. A
program uses few tables, so arithmetic on them is mostly a look-up, however many devices there are.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import repeat
from typing import TypeAlias
from weakref import WeakValueDictionary


class DeviceTable:
    """One number for each device, not all the same. So it is true, as any number is that is not 0 everywhere."""

    __slots__ = ("__weakref__", "high", "low", "values")

    def __init__(self, values: tuple[int, ...]) -> None:
        self.values = values
        self.low, self.high = min(values), max(values)

    def __add__(self, other: PerDevice) -> PerDevice:
        return each(operator.add, self, other) if other else self

    def __sub__(self, other: PerDevice) -> PerDevice:
        return each(operator.sub, self, other) if other else self

    def __rsub__(self, other: int) -> PerDevice:
        return each(operator.sub, other, self)

    def __mul__(self, other: PerDevice) -> PerDevice:
        return self if other == 1 else each(operator.mul, self, other) if other else 0

    def __floordiv__(self, other: int) -> PerDevice:
        return self if other == 1 else each(operator.floordiv, self, other)

    def __mod__(self, other: int) -> PerDevice:
        return 0 if other == 1 else each(operator.mod, self, other)

    def __neg__(self) -> PerDevice:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<{', '.join(map(str, self.values[:8]))}{', ...' if len(self.values) > 8 else ''}>"


PerDevice: TypeAlias = int | DeviceTable
_TABLES: WeakValueDictionary[tuple[int, ...], DeviceTable] = WeakValueDictionary()


def per_device(numbers: Iterable[int]) -> PerDevice:
    values = tuple(numbers)
    if values[0] == values[-1] and values.count(values[0]) == len(values):
        return values[0]
    return _TABLES.get(values) or _TABLES.setdefault(values, DeviceTable(values))


@lru_cache(maxsize=4096)
def each(function: Callable[..., int], *numbers: PerDevice) -> PerDevice:
    """Applies a function on every device. Results are remembered, so the function must be a lasting one."""
    if DeviceTable not in map(type, numbers):
        return function(*numbers)
    return per_device(map(function, *(x.values if isinstance(x, DeviceTable) else repeat(x) for x in numbers)))


def on_device(number: PerDevice, device: int) -> int:
    return number.values[device] if isinstance(number, DeviceTable) else number


def listed(number: PerDevice, devices: int) -> Sequence[int]:
    return number.values if isinstance(number, DeviceTable) else (number,) * devices


def device_count(*numbers: PerDevice) -> int:
    """How many devices it takes to list these numbers: 1 if all devices agree."""
    return next((len(number.values) for number in numbers if isinstance(number, DeviceTable)), 1)


def lowest(number: PerDevice) -> int:
    return number.low if isinstance(number, DeviceTable) else number


def highest(number: PerDevice) -> int:
    return number.high if isinstance(number, DeviceTable) else number


def larger(a: PerDevice, b: PerDevice) -> PerDevice:
    if isinstance(a, int) and isinstance(b, int):
        return a if a >= b else b
    return a if lowest(a) >= highest(b) else b if lowest(b) >= highest(a) else each(max, a, b)


def smaller(a: PerDevice, b: PerDevice) -> PerDevice:
    if isinstance(a, int) and isinstance(b, int):
        return a if a <= b else b
    return a if highest(a) <= lowest(b) else b if highest(b) <= lowest(a) else each(min, a, b)


def clamped(number: PerDevice, low: int, high: int) -> PerDevice:
    return smaller(larger(number, low), high)


def _is_less(a: int, b: int) -> int:
    return int(a < b)


def less(a: PerDevice, b: PerDevice) -> PerDevice:
    """1 on the devices where it holds, and 0 on the others."""
    return 1 if highest(a) < lowest(b) else 0 if lowest(a) >= highest(b) else each(_is_less, a, b)


def equal(a: PerDevice, b: PerDevice) -> PerDevice:
    return 1 - less(a, b) - less(b, a)


def where(condition: PerDevice, yes: PerDevice, no: PerDevice) -> PerDevice:
    """The condition is 0 or 1."""
    return no + (yes - no) * condition


@lru_cache(maxsize=4096)
def taken(number: PerDevice, sources: PerDevice) -> PerDevice:
    """What each device gets if it reads the number of the device that `sources` names."""
    if not isinstance(number, DeviceTable):
        return number
    return (
        per_device(map(number.values.__getitem__, sources.values))
        if isinstance(sources, DeviceTable)
        else number.values[sources]
    )


@lru_cache(maxsize=256)
def stand_ins(present: DeviceTable) -> PerDevice:
    """For a device where `present` is 1, itself. For any other, the first such device."""
    first = present.values.index(1)
    return per_device(device if is_present else first for device, is_present in enumerate(present.values))


def filled(number: PerDevice, present: PerDevice) -> PerDevice:
    """With the number of its stand-in on each device where `present` is 0."""
    return taken(number, stand_ins(present)) if isinstance(present, DeviceTable) else number


def classes(keys: Iterable[Hashable]) -> PerDevice:
    """Numbers the devices from 0 on, and gives those with equal keys one number."""
    listed_keys = list(keys)
    numbers = {key: number for number, key in enumerate(dict.fromkeys(listed_keys))}
    return per_device(map(numbers.__getitem__, listed_keys))


@lru_cache(maxsize=256)
def classes_by(*numbers: PerDevice) -> PerDevice:
    """The devices that agree on all of these get one number."""
    tables = [number.values for number in dict.fromkeys(numbers) if isinstance(number, DeviceTable)]
    return classes(zip(*tables, strict=True)) if tables else 0


@lru_cache(maxsize=256)
def first_of_each(numbered: PerDevice) -> PerDevice:
    """The first device of each of these classes.

    What is `taken` from them has one entry for each class, so that work for each device is done only for each class.
    It has one for each device again once it is `taken` by the classes.
    """
    return per_device(map(numbered.values.index, range(numbered.high + 1))) if isinstance(numbered, DeviceTable) else 0
