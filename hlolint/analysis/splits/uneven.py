"""Dimensions that their mesh axes do not divide."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import NamedTuple

from hlolint.analysis.splits.account import ShardingAccount
from hlolint.analysis.splits.specs import Spec, ways_of
from hlolint.graph import Value
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.dimensions import reshape_groups


class Uneven(NamedTuple):
    value: Value
    dimension: int
    axes: tuple[AxisRef, ...]
    is_padded: bool = True
    """If not, it comes from a reshape, and keeps only as much of the axes as divides it."""

    @property
    def size(self) -> int:
        return self.value.shape.dims[self.dimension]

    @property
    def ways(self) -> int:
        return ways_of(self.axes)

    @property
    def padded_size(self) -> int:
        return -(-self.size // self.ways) * self.ways

    @property
    def growth(self) -> float:
        return self.padded_size / self.size

    @property
    def kept_ways(self) -> int:
        return self.ways if self.is_padded else gcd(self.size, self.ways)


def padded_dimensions(value: Value, spec: Spec | None) -> Iterator[Uneven]:
    for dimension, (size, axes) in enumerate(zip(value.shape.dims, spec or (), strict=False)):
        if size % ways_of(axes):
            yield Uneven(value, dimension, axes)


def unfolded(old: Sequence[int], new: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Each dimension that a reshape cuts into several, and the first of those. Its split goes to that one."""
    for (own, *_), (index, *_) in reshape_groups(old, new):
        if new[index] < old[own] and old[own] % new[index] == 0:
            yield own, index


def loses_split(size: int, ways: int) -> bool:
    """Whether a dimension that a reshape makes cannot take the split. One that divides it passes the rest on."""
    return size % ways != 0 and ways % size != 0


def cut_unevenly(account: ShardingAccount, reshape: Value) -> Uneven | None:
    """As when features that 8 devices split become 12 heads."""
    operand = reshape.own_operand
    if reshape.opcode != "reshape" or operand is None:
        return None
    for own, index in unfolded(operand.shape.dims, reshape.shape.dims):
        axes = (account.spec(operand) or ())[own : own + 1]
        if axes and loses_split(reshape.shape.dims[index], ways_of(axes[0])):
            return Uneven(reshape, index, axes[0], is_padded=False)
    return None
