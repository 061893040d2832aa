"""Who talks to whom in a collective, apart from any machine."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal

from hlolint.graph import linked_devices
from hlolint.hlo.devices import Factor, merge_factors
from hlolint.hlo.groups import DeviceGroups
from hlolint.topology.strides import strided_groups

Style = Literal["ring", "all-to-all", "pairs"]


def canonical(factors: Iterable[Factor]) -> tuple[Factor, ...]:
    """One spelling for a set of digits: the order inside a group does not change its route."""
    return merge_factors(sorted(factors, key=lambda factor: -factor[1]))


def regular_factors(groups: Sequence[Sequence[int]], count: int) -> tuple[Factor, ...] | None:
    """The digits that vary inside the groups, in whatever order groups and members are listed."""
    ordered = DeviceGroups.of(sorted(sorted(group) for group in groups))
    return canonical(ordered.factors) if ordered.order.count == count and ordered.factors is not None else None


class Pattern:
    """Who talks to whom, as positions in the device assignment: regular groups, listed groups, or pairs."""

    def __init__(
        self, style: Style, count: int, factors: Iterable[Factor] | None = None, listed: Sequence[Sequence[int]] = ()
    ) -> None:
        self.style = style
        self.count = count
        self.factors = None if factors is None else canonical(factors)
        self._listed = listed

    @cached_property
    def members(self) -> Sequence[Sequence[int]]:
        return self._listed if self.factors is None else strided_groups(self.factors, self.count)

    @cached_property
    def linked_sets(self) -> Sequence[Sequence[int]]:
        """The groups; for pairs, the sets of devices that they join."""
        return linked_devices(self._listed, self.count) if self.style == "pairs" else self.members

    @cached_property
    def largest_linked_set(self) -> int:
        return max(map(len, self.linked_sets), default=0)

    @cached_property
    def span(self) -> tuple[Factor, ...] | None:
        """The digits of a position that vary within a linked set, or None if the sets are irregular."""
        if self.factors is not None:
            return self.factors
        return regular_factors(self.linked_sets, self.count)
