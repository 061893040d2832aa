"""Computes single elements of any node on any device, however large the arrays are.

It first goes backwards and collects which elements of each node are needed, and then forwards to compute them.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import NamedTuple, TypeVar

import numpy as np

from hlolint.analysis.proof.evidence import Allowance
from hlolint.analysis.proof.flow import FlowLoop, FlowNode
from hlolint.analysis.proof.stepping import MALFORMED
from hlolint.graph import DeviceGrid, trip_count
from hlolint.hlo import Module
from hlolint.interpret.arithmetic import ROUNDING, Exact
from hlolint.interpret.attributes import check_attributes
from hlolint.interpret.errors import CannotRun, OverBudget
from hlolint.interpret.evaluator import Evaluator
from hlolint.interpret.values import Array, held_dtype, is_float

_NODE_WORK = 60_000
_ELEMENT_WORK = 20
_SORTING_WORK = 50
_NUMBER_BYTES = 8
_SCRATCH = 8
"""Numbers for each element, while it is listed, sorted or computed."""
_CHUNK = 1 << 15
"""Given values are made in lists of this length, whose temporaries fit into a cache."""
_MOST_TRIPS = 2000

Trips = tuple[int, ...]
"""For each loop around a node, from the outermost on, which of its trips is meant."""


class Points(NamedTuple):
    """Elements on devices, as arrays that broadcast against each other."""

    devices: Array
    at: Sequence[Array | int]

    def keys(self, shape: Sequence[int]) -> Array:
        keys = self.devices
        for size, at in zip(shape, self.at, strict=True):
            keys = keys * size + at
        return keys


def points_of(keys: Array, shape: Sequence[int]) -> tuple[Array, list[Array]]:
    """A key is an element's number, if the arrays of all devices lie one after the other."""
    index = []
    for size in reversed(shape):
        rest = keys // size  # several times quicker than `divmod`
        index.append(keys - rest * size)
        keys = rest
    return keys, index[::-1]


class Request(NamedTuple):
    node: FlowNode
    keys: Array
    """Of any shape. The values come back in the same."""
    trips: Trips | None = None
    """None for those of the node that asks."""


class Site(NamedTuple):
    node: FlowNode
    trips: Trips


Steps = Generator[Sequence[Request], list[Array], Array]
"""A rule says once what it needs, is sent the values, and returns its own."""
ElementRule = Callable[["Elements", Site, Array], Steps]
Given = Callable[[FlowNode, Array], Array | None]
"""The values of elements that are not to be computed, such as those of inputs."""
F = TypeVar("F", bound=ElementRule)
ELEMENT_RULES: dict[str, ElementRule] = {}


def element_rule(*kinds: str) -> Callable[[F], F]:
    def register(function: F) -> F:
        ELEMENT_RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def _site(node: FlowNode, trips: Trips) -> Site:
    depth = len(node.loops)
    return Site(node, (*trips, *(0,) * depth)[:depth])


def _time_of(site: Site) -> tuple[int, ...]:
    """Sorts the latest first."""
    outer = (
        number for loop, trip in zip(site.node.loops, site.trips, strict=True) for number in (loop.node.number, trip)
    )
    return tuple(-number for number in (*outer, site.node.number))


class Elements:
    """Of one stage, on one set of inputs. Raises `CannotRun` at an unknown op, or beyond its allowance."""

    def __init__(
        self, module: Module, grid: DeviceGrid, given: Given, allowance: Allowance, arithmetic: Exact | None = None
    ) -> None:
        self.grid = grid
        self.machine = Evaluator(module, grid, allowance.meter, arithmetic)
        self._given = given
        self._space = allowance.space
        self._scalars: dict[Site, Array] = {}
        """On all devices."""
        self._trip_counts: dict[Site, int] = {}

    def reserve(self, count: int, kept: int = 0) -> None:
        """To be called before so many elements are listed. The rule keeps `kept` numbers for each while it waits."""
        self._hold(count * kept, count * _SCRATCH)
        self.machine.meter.charge(count * _ELEMENT_WORK)

    def _hold(self, numbers: int, scratch: int = 0) -> None:
        """Until the evaluation ends."""
        self._space.held += numbers * _NUMBER_BYTES
        if self._space.held + scratch * _NUMBER_BYTES > self._space.limit:
            raise OverBudget("one element depends on more elements than fit into memory")

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """What is reserved within it is free again afterwards."""
        held = self._space.held
        try:
            yield
        finally:
            self._space.held = held

    def at(self, node: FlowNode, points: Points, trips: Trips = ()) -> Array:
        return self.values(node, np.asarray(points.keys(node.shape)), trips)

    def scalar(self, node: FlowNode, trips: Trips) -> Array:
        """Its value on each device."""
        return self.values(node, np.arange(self.grid.devices), trips)

    def values(self, node: FlowNode, keys: Array, trips: Trips = ()) -> Array:
        try:
            with self.briefly(), np.errstate(all="ignore"):
                return self._evaluate(_site(node, trips), keys)
        except (*MALFORMED, RecursionError) as error:
            raise CannotRun("hlolint does not know the form of one of its ops") from error

    def _evaluate(self, last: Site, last_keys: Array) -> Array:
        wanted: dict[Site, list[Array]] = {last: [last_keys]}
        queue = [(_time_of(last), last)]
        started = []
        while queue:
            site = heapq.heappop(queue)[1]
            keys, places = self._united(site.node, wanted[site])
            steps, tickets = self._steps(site, keys), []
            requests = next(steps)
            if listed := sum(request.keys.size for request in requests if request.keys is not keys):
                self._hold(listed + len(keys) * (len(site.node.shape) + 1))  # the rule has taken its keys apart
            for node, own, trips in requests:
                source = _site(node, site.trips if trips is None else trips)
                if source not in wanted:
                    wanted[source] = []
                    heapq.heappush(queue, (_time_of(source), source))
                tickets.append((source, len(wanted[source])))
                wanted[source].append(own)
            started.append((site, steps, tickets, places))
        answers: dict[tuple[Site, int], Array] = {}
        while started:
            site, steps, tickets, places = started.pop()
            try:
                steps.send([answers.pop(ticket) for ticket in tickets])
            except StopIteration as end:
                for number, (asked, place) in enumerate(zip(wanted.pop(site), places, strict=True)):
                    answers[site, number] = end.value[place].reshape(asked.shape)
        return answers[last, 0]

    def _united(self, node: FlowNode, asked: list[Array]) -> tuple[Array, list[Array | slice]]:
        """Each element once, and where in that list each request finds its own."""
        if prod(node.shape) * self.grid.devices >= 1 << 62:
            raise CannotRun("its arrays have more elements than can be numbered")
        lists = [keys.reshape(-1) for keys in asked]
        are_same = all(own is lists[0] or np.array_equal(own, lists[0]) for own in lists[1:])
        self.machine.meter.charge(_NODE_WORK)
        count = len(lists[0]) if are_same else sum(map(len, lists))
        self._hold(count, count * (_SCRATCH + len(node.shape)))  # its values
        self.reserve(count)
        keys = (lists[0] if are_same else np.concatenate(lists)).astype(np.int64, copy=False)
        if are_same and (keys[1:] > keys[:-1]).all():
            return keys, [slice(None)] * len(lists)
        if are_same and len(keys) and keys.min() == keys.max():  # a scalar, as under a broadcast
            return keys[:1], [np.zeros(len(keys), np.int8)] * len(lists)
        self.machine.meter.charge(len(keys) * _SORTING_WORK)
        keys, inverse = np.unique(keys, return_inverse=True)
        self._hold(len(keys) + len(inverse) * (len(lists) if are_same else 1))
        if are_same:
            return keys, [inverse] * len(lists)
        return keys, list(np.split(inverse, np.cumsum([len(own) for own in lists])[:-1]))

    def _steps(self, site: Site, keys: Array) -> Steps:
        node = site.node
        if not keys.size:
            known: Array | None = np.zeros(0, held_dtype(node.type))
        else:
            known = self._scalars[site][keys] if site in self._scalars else self._given_values(node, keys)
        if known is not None:
            yield []
            return known.astype(held_dtype(node.type), copy=False)
        if node.kind not in ELEMENT_RULES:
            raise CannotRun(
                f"hlolint cannot compute single elements of `{(node.instruction.target or node.kind)[:60]}`"
            )
        check_attributes(node.instruction)
        result = yield from ELEMENT_RULES[node.kind](self, site, keys)
        result = np.broadcast_to(result, keys.shape).astype(held_dtype(node.type), copy=False)
        if is_float(node.type) and node.instruction.opcode in ROUNDING and not node.instruction.target:
            result = self.machine.arithmetic.settle(node.instruction, result[None], node.type)[0]
        if len(keys) == prod(node.shape) * self.grid.devices == self.grid.devices:
            self._scalars[site] = result
        return result

    def _given_values(self, node: FlowNode, keys: Array) -> Array | None:
        first = self._given(node, keys[:_CHUNK])
        if first is None or len(keys) <= _CHUNK:
            return first
        rest = (self._given(node, keys[start : start + _CHUNK]) for start in range(_CHUNK, len(keys), _CHUNK))
        return np.concatenate([first, *(values for values in rest if values is not None)])

    def trips_of(self, loop: FlowLoop, outer: Trips) -> int:
        site = Site(loop.node, outer)
        if site not in self._trip_counts:
            if (trip_count(loop.node.instruction) or 0) > _MOST_TRIPS:
                raise OverBudget("a loop has too many trips to follow single elements through it")
            trips = 0
            while (goes_on := self.scalar(loop.test, (*outer, trips))).any():
                if not goes_on.all() or trips > _MOST_TRIPS:
                    raise CannotRun("a loop has too many trips, or not equally many on all devices")
                trips += 1
            self._trip_counts[site] = trips
        return self._trip_counts[site]
