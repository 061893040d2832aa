"""Finds pipelines in the compiler's input, and counts their ticks.

A pipeline's mark is that a stage keeps nothing: all that it computes in one tick reaches the next tick through the
shift. In ring attention, a collective matmul or a halo exchange, part of the result stays where it is.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hlolint.analysis.sources import user_source
from hlolint.analysis.step import forward_flops, is_forward
from hlolint.api import Instruction, Module, Value, value_graph
from hlolint.graph import Loop, is_unchanged, trip_count, walk
from hlolint.hlo.ops import RESHAPES_AND_CASTS

from .shifts import Shift, batch_sizes

_CHOICES = ("select", "conditional", "scatter", "dynamic-update-slice", "partition-id", "replica-id")
"""One of these lets the first stage take a new microbatch in place of what the last stage sent."""
_MOST_TRIPS_BACK = 2


class Pipeline(NamedTuple):
    shift: Instruction
    loop: Instruction | None
    """None if its ticks are unrolled."""
    stages: int
    ticks: int
    share: float
    """Of the FLOPs of the model's forward pass."""

    @property
    def bubble(self) -> float:
        return (self.stages - 1) / self.ticks


class _Tick(NamedTuple):
    """All that leads to one shift from the shifts before it."""

    products: frozenset[Value]
    earlier: list[Value]
    """The shifts that its products read."""
    carried: list[Value]
    """The parts of the loop's state that it reads."""
    keeps_results: bool
    chooses: bool


class _Spot(NamedTuple):
    value: Value
    trips_back: int = 0
    feeds_product: bool = False


def _runs_in(value: Value, loop: Loop) -> bool:
    return any(site.caller is loop.op.instruction for site in value.frame.stack)


def _kind_of(product: Value) -> object:
    return user_source(product.instruction), product.shape


class Schedules:
    def __init__(self, module: Module, shifts: Mapping[Instruction, Shift]) -> None:
        self._graph, self._flops = value_graph(module), forward_flops(module)
        sizes = {size for product in self._flops for size in batch_sizes(product.instruction)}
        self._shifts = {op: one for op, one in shifts.items() if one.is_between_devices or one.stages in sizes}
        self._ticks: dict[Value, _Tick] = {}

    def pipelines(self) -> Iterator[Pipeline]:
        by_line: dict[object, list[Value]] = {}
        for op, kind in self._shifts.items():
            by_line.setdefault((user_source(op), kind), []).extend(filter(is_forward, self._graph.values(op)))
        counted: set[Value] = set()
        for shifts in by_line.values():
            # A schedule can be written in parts, such as a loop that fills the pipeline and one that drains it.
            parts = []
            for shift in reversed(shifts):
                if self._tick(shift).products - counted:
                    if not (chain := self._chain(shift)):
                        break
                    parts.append(self._pipeline(chain))
                    counted.update(*(self._tick(link).products for link in chain))
            if parts and all(part.ticks for part in parts):
                whole = max(parts, key=lambda part: part.ticks)
                whole = whole._replace(ticks=sum(p.ticks for p in parts), share=sum(p.share for p in parts))
                if whole.ticks >= whole.stages:
                    yield whole

    def _chain(self, last: Value) -> list[Value]:
        """The shifts of successive ticks, latest first. In a loop, the chain ends with one that it has already."""
        chain = [last]
        while chain.count(chain[-1]) == 1:
            tick = self._tick(chain[-1])
            if tick.keeps_results or not self._is_stage(tick, self._shifts[chain[-1].instruction]):
                return []
            earlier = next((one for one in tick.earlier if self._is_like(one, last) and self._tick(one).products), None)
            if earlier is None:
                break
            shared = tick.products & self._tick(earlier).products
            if self._graph.loop_around(earlier) is None and 2 * self._total(shared) > self._total(tick.products):
                return []
            chain.append(earlier)
        return chain if len(chain) > 1 else []

    def _is_like(self, one: Value, other: Value) -> bool:
        return self._shifts[one.instruction].stages == self._shifts[other.instruction].stages

    def _is_stage(self, tick: _Tick, shift: Shift) -> bool:
        if shift.is_between_devices:
            return tick.chooses or not shift.is_ring
        batched = frozenset(one for one in tick.products if shift.stages in batch_sizes(one.instruction))
        return 2 * self._total(batched) > self._total(tick.products)

    def _pipeline(self, chain: list[Value]) -> Pipeline:
        """Its `ticks` are 0 if they cannot be counted."""
        shift, ticks = chain[-1], [self._tick(link) for link in chain]
        stages = self._shifts[shift.instruction].stages
        products = frozenset().union(*(tick.products for tick in ticks))
        share = self._total(products) / sum(self._flops.values())
        loop, per_trip = self._graph.loop_around(shift), len(chain) - 1 - chain.index(shift)
        if loop is None or not per_trip:
            is_read = any(self._graph.readers(chain[0]))  # then one more tick follows the last shift
            return Pipeline(shift.instruction, None, stages, len(chain) + is_read, share)
        goes_on = any(self._is_under_way(loop.initial(state.path)) for tick in ticks for state in tick.carried)
        trips = 0 if goes_on else trip_count(loop.op.instruction) or 0
        looped = frozenset(one for one in products if _runs_in(one, loop))
        in_loop = trips * per_trip
        tick_flops = self._total(looped) / max(in_loop, 1)
        left = min(round(self._total(self._remainder(looped)) / tick_flops), per_trip - 1) if in_loop and looped else 0
        share = max(share, tick_flops * (in_loop + left) / sum(self._flops.values()))
        return Pipeline(shift.instruction, loop.op.instruction, stages, in_loop + left, share)

    def _remainder(self, looped: frozenset[Value]) -> frozenset[Value]:
        """A loop that is unrolled in part leaves ticks over. The last may have no shift, so their products count."""
        kinds = set(map(_kind_of, looped))
        loops = {self._graph.loop_around(shift) for op in self._shifts for shift in self._graph.values(op)}
        alike = (one for one in self._flops if _kind_of(one) in kinds)
        return frozenset(one for one in alike if not any(loop and _runs_in(one, loop) for loop in loops))

    def _is_under_way(self, initial: Value) -> bool:
        """Whether an outer loop hands on what a shift left, as one over the rounds of a circular schedule does."""
        state = self._graph.producer(initial, RESHAPES_AND_CASTS)
        if not self._graph.is_loop_state(state) or is_unchanged(state) or not state.shape.rank:
            return False
        outer = self._graph.loop_of(state)
        return outer is not None and self._graph.producer(outer.next_state(state.path)).opcode == "while"

    def _total(self, products: frozenset[Value]) -> int:
        return sum(self._flops[product] for product in products)

    def _tick(self, shift: Value) -> _Tick:
        if shift not in self._ticks:
            self._ticks[shift] = self._trace(shift)
        return self._ticks[shift]

    def _trace(self, shift: Value) -> _Tick:
        loop = self._graph.loop_around(shift)

        def is_carried(value: Value) -> bool:
            return loop is not None and value == loop.state(value.path)

        def earlier(spot: _Spot) -> Iterator[_Spot]:
            value, trips_back, feeds_product = spot
            if loop and is_carried(value):
                if trips_back < _MOST_TRIPS_BACK:
                    yield _Spot(loop.next_state(value.path), trips_back + 1, feeds_product)
            elif value.instruction not in self._shifts:
                feeds_product = feeds_product or value in self._flops
                yield from (_Spot(one, trips_back, feeds_product) for one in self._inputs(value))

        spots = list(walk(map(_Spot, shift.operands), earlier))
        runs = {(spot.value, spot.trips_back) for spot in spots if spot.value in self._flops}
        products = frozenset(product for product, _ in runs)
        return _Tick(
            products,
            [spot.value for spot in spots if spot.feeds_product and spot.value.instruction in self._shifts],
            [spot.value for spot in spots if is_carried(spot.value)],
            keeps_results=2 * sum(self._flops[product] for product, _ in runs) > 3 * self._total(products),
            chooses=any(spot.value.opcode in _CHOICES for spot in spots),
        )

    def _inputs(self, value: Value) -> list[Value]:
        """Where a select has a shifted side, the other side is only for the stage at one end."""
        sides = self._graph.operands(value)[1:] if value.opcode == "select" else []
        return [side for side in sides if side.instruction in self._shifts] or self._graph.inputs(value)
