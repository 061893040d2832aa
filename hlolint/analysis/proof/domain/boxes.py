"""Boxes of indices, one on each device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hlolint.analysis.proof.domain.charts import Overhang
from hlolint.analysis.proof.domain.digits import Shape
from hlolint.analysis.proof.domain.per_device import (
    DeviceTable,
    PerDevice,
    highest,
    larger,
    less,
    smaller,
    stand_ins,
    taken,
)


class Box(NamedTuple):
    """A device that lacks the box repeats the numbers of one that has it, so most code can ignore `present`."""

    starts: tuple[PerDevice, ...]
    sizes: tuple[PerDevice, ...]
    present: PerDevice = 1

    @property
    def shape(self) -> Shape:
        """Large enough for every device."""
        return tuple(map(highest, self.sizes))

    @property
    def volume(self) -> PerDevice:
        volume = self.present
        for size in self.sizes:
            volume *= size
        return volume

    def spans(self, axis: int, size: int) -> bool:
        return self.sizes[axis] == size and not self.starts[axis]


def whole(shape: Shape) -> Box:
    return Box((0,) * len(shape), shape)


@lru_cache(maxsize=4096)
def make_box(starts: tuple[PerDevice, ...], sizes: tuple[PerDevice, ...], present: PerDevice = 1) -> Box | None:
    """None if it is empty on every device."""
    for size in sizes:
        if isinstance(size, DeviceTable) or size <= 0:
            present *= less(0, size)
    if not isinstance(present, DeviceTable):
        return Box(starts, sizes) if present else None
    donors = stand_ins(present)
    return Box(tuple(taken(x, donors) for x in starts), tuple(taken(x, donors) for x in sizes), present)


def with_range(box: Box, axis: int, start: PerDevice, size: PerDevice) -> Box | None:
    starts, sizes = list(box.starts), list(box.sizes)
    starts[axis], sizes[axis] = start, size
    return make_box(tuple(starts), tuple(sizes), box.present)


def row_borders(first: PerDevice, length: PerDevice, row: int) -> list[PerDevice]:
    """Cuts a run into its start up to the first border of two rows, the whole rows, and the rest."""
    head = smaller(-first % row, length)
    return [0, head, head + larger(length - head, 0) // row * row, length]


def shortened(box: Box, overhang: Overhang) -> Box | None:
    sizes = tuple(smaller(size, overhang.sizes.get(axis, size)) for axis, size in enumerate(box.sizes))
    return make_box(box.starts, sizes, box.present * overhang.present)


def shifted(box: Box, by: Sequence[PerDevice]) -> Box:
    starts = tuple(start + step for start, step in zip(box.starts, by, strict=True))
    return make_box(starts, box.sizes, box.present) or box


@lru_cache(maxsize=4096)
def intersection(a: Box, b: Box) -> Box | None:
    starts, sizes = [], []
    for a_start, a_size, b_start, b_size in zip(a.starts, a.sizes, b.starts, b.sizes, strict=True):
        start, size = a_start, a_size
        if start != b_start or size != b_size:
            start = larger(a_start, b_start)
            size = smaller(a_start + a_size, b_start + b_size) - start
            if highest(size) <= 0:
                return None
        starts.append(start)
        sizes.append(size)
    return make_box(tuple(starts), tuple(sizes), a.present * b.present)


@lru_cache(maxsize=1024)
def difference(box: Box, hole: Box) -> tuple[Box, ...]:
    """Boxes that do not overlap, and together hold what is in `box` and not in `hole`."""
    common = intersection(box, hole)
    if common is None:
        return (box,)
    rest = [make_box(box.starts, box.sizes, box.present - common.present)]
    for axis, (start, size) in enumerate(zip(box.starts, box.sizes, strict=True)):
        hole_start = common.starts[axis]
        hole_end = hole_start + common.sizes[axis]
        for low, high in ((start, hole_start), (hole_end, start + size)):
            starts = (*common.starts[:axis], low, *box.starts[axis + 1 :])
            sizes = (*common.sizes[:axis], high - low, *box.sizes[axis + 1 :])
            rest.append(make_box(starts, sizes, common.present))
    return tuple(filter(None, rest))
