"""Follows one wrong element forwards, to see whether it gets to an output.

A wrong value does no harm if it is sliced off, masked, outweighed in a maximum or made up for in a sum. So for as long
as that is cheap, each op on the way is computed twice: as it is, and as it would be with the right value.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from math import prod
from random import Random
from typing import NamedTuple

from hlolint.analysis.proof.domain.cells import is_constant
from hlolint.analysis.proof.domain.matching import terms_in
from hlolint.analysis.proof.domain.per_device import on_device
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.relating import Relation
from hlolint.analysis.proof.witness.successors import ElementRead, likely_places, successors
from hlolint.analysis.proof.witness.worlds import Spot, Worlds
from hlolint.graph import reducer_of, trip_count, walk
from hlolint.interpret.values import is_float

_MOVES = (
    *("all-gather", "all-to-all", "broadcast", "collective-permute", "concatenate", "convert", "dynamic-slice"),
    *("dynamic-update-slice", "pad", "reshape", "reverse", "slice", "transpose"),
)
_STEP = 16
_COMPUTED_STEPS = 4 * _STEP
_CHEAP_STEP, _ALL_CHEAP_STEPS = 3_000_000, 60_000_000
"""Work. Steps that take so little hardly count, so a short way is computed to its end."""
_MOST_SEARCHES = 6
_MOST_VISITS = 200
"""Of one node."""
_MOST_PLACES = 20_000


class _Place(NamedTuple):
    node: FlowNode
    device: int
    at: tuple[int, ...]
    steps_to_compute: int
    is_consumed: bool = False
    """Whether an op of the original's has read it. The partitioner cannot make up for a fault after that."""
    searched: tuple[FlowNode, Spot] | None = None


def _only_moves(read: ElementRead) -> bool:
    """JAX drops dimensions of size 1 with a sum, in the gradient of a broadcast, and floors a maximum at `-inf`."""
    node, values = read.user, read.relation.values
    if node.kind in ("maximum", "minimum"):
        return is_constant(values[node.operands[1 - read.number]]) and values[node] == values[read.operand]
    is_sum = node.kind == "reduce" and reducer_of(node.instruction) == "add"
    return (node.kind in _MOVES and not read.is_start) or (is_sum and prod(node.shape) == prod(node.operands[0].shape))


class Ways:
    """Which nodes lead to a proved output, through what `relation`, the proof with the repairs, has related."""

    def __init__(self, relation: Relation) -> None:
        self.relation, flow = relation, relation.pairing.flow
        relation.terms.charge(len(relation.values) // 16)
        self.outputs = {node: number for number, node in enumerate(flow.outputs) if relation.proved[number]}
        self._users: dict[FlowNode, list[tuple[FlowNode, int | None]]] = {}
        """With None, an op that is not looked into: a loop's state, or a loop of the partitioner's."""
        for node in flow.all_nodes():
            carry, unrolled = node.carry, relation.unrolled_around(node)
            read = [carry.initial, carry.following] if carry and node.kind == "carry" else node.operands
            for number, operand in enumerate([carry.following] if carry and node.kind == "result" else read):
                if unrolled and not relation.unrolled_around(operand):
                    self._users.setdefault(operand, []).extend(
                        (own.result, None) for own in unrolled.carries if own.state.shape
                    )
                elif not unrolled:
                    self._users.setdefault(operand, []).append((node, None if carry else number))
        operands: dict[FlowNode, list[FlowNode]] = {}
        for node, uses in self._users.items():
            for user, _ in uses:
                if self._is_passable(user):
                    operands.setdefault(user, []).append(node)
        self.leading_out = set(walk(self.outputs, lambda node: operands.get(node, ())))

    def _is_passable(self, node: FlowNode) -> bool:
        return node not in self.relation.assumed and self.relation.values.get(node) is not None

    def uses(self, node: FlowNode) -> list[tuple[FlowNode, int | None]]:
        """The last user comes first, since it is the one nearest to the outputs."""
        uses = (use for use in self._users.get(node, ()) if use[0] in self.leading_out and self._is_passable(use[0]))
        return sorted(uses, key=lambda use: (use[0].kind == "carry", -use[0].number))


class Arrival(NamedTuple):
    output: int
    spot: Spot
    searched: tuple[FlowNode, Spot] | None
    """The last element on the way that a search found. It may come from another wrong element than the first."""


class Reach:
    def __init__(self, ways: Ways, worlds: Worlds) -> None:
        self._ways, self._relation, self._outputs = ways, ways.relation, ways.outputs
        self._worlds, self._random = worlds, Random(0)
        self._cheap_work = 0
        self._dead_ends: list[tuple[ElementRead, _Place]] = []

    def arrival_from(self, node: FlowNode, starts: Iterable[Spot]) -> tuple[Spot, Arrival] | None:
        """The first of these wrong elements that gets to an output."""
        if any(trip_count(loop.node.instruction) == 0 for loop in node.loops):
            return None
        starts = list(starts)
        for start in starts:
            if arrival := self._follow(_Place(node, *start, _COMPUTED_STEPS)):
                return start, arrival
        for dead_end in islice(self._dead_ends, _MOST_SEARCHES):  # it grows meanwhile
            if (place := self._searched(*dead_end)) and (arrival := self._follow(place)):
                return starts[0], arrival
        return None

    def _follow(self, start: _Place) -> Arrival | None:
        pending = [iter([start])]
        seen: set[tuple[FlowNode, int, tuple[int, ...]]] = set()
        visits: Counter[FlowNode] = Counter()
        while pending and len(seen) < _MOST_PLACES:
            place = next(pending[-1], None)
            if place is None:
                pending.pop()
            elif place.node in self._outputs and self._is_data(place):
                return Arrival(self._outputs[place.node], place[1:3], place.searched)
            elif place[:3] not in seen and visits[place.node] < _MOST_VISITS:
                self._relation.terms.charge()
                seen.add(place[:3])
                visits[place.node] += 1
                pending.append(self._onwards(place))
        return None

    def _is_data(self, place: _Place) -> bool:
        number, pairing = self._outputs[place.node], self._relation.pairing
        split, whole = pairing.outputs[number], pairing.original.flow.outputs[number].shape
        each = zip(split.starts, place.at, whole, strict=True)
        return bool(on_device(split.present, place.device)) and all(
            on_device(x, place.device) + at < n for x, at, n in each
        )

    def _onwards(self, place: _Place) -> Iterator[_Place]:
        relation = self._relation
        for user, number in self._ways.uses(place.node):
            if number is None:
                is_state = user.carry is not None and user.carry.loop in relation.inductions
                at = place.at if is_state else tuple(map(self._random.randrange, user.shape))
                yield _Place(user, place.device, at, 0, place.is_consumed or not is_state, place.searched)
                continue
            read, has_passed = ElementRead(relation, user, number, place.device, place.at, self._random), False
            for device, at in successors(read):
                following = place._replace(node=user, device=device, at=at)
                if passed := following if _only_moves(read) else self._through(read, following):
                    has_passed = True
                    yield passed
            if not has_passed and place.steps_to_compute and all(own.user is not user for own, _ in self._dead_ends):
                self._dead_ends.append((read, place))

    def _searched(self, read: ElementRead, place: _Place) -> _Place | None:
        """Past an op that did not pass the element on. An index may lead elsewhere, and others may be wrong too."""
        user = read.user
        spot = self._worlds.difference_near(user, likely_places(read), self._relation.terms.grid.devices)
        if spot is None:
            return None
        found = place._replace(node=user, device=spot[0], at=spot[1], searched=(user, spot))
        return self._computed(found._replace(is_consumed=place.is_consumed or self._makes_a_term(read)), _CHEAP_STEP)

    def _makes_a_term(self, read: ElementRead) -> bool:
        before, after = self._relation.values[read.operand], self._relation.values[read.user]
        return before is not None and after is not None and not terms_in(after).keys() <= terms_in(before).keys()

    def _computed(self, place: _Place, work: int) -> _Place:
        """Whole numbers are followed further, since it is they that are masked and clamped."""
        used = _STEP if is_float(place.node.type) else _STEP // 4
        if work < _CHEAP_STEP and self._cheap_work < _ALL_CHEAP_STEPS:
            self._cheap_work, used = self._cheap_work + work, 1
        return place._replace(steps_to_compute=max(place.steps_to_compute - used, 0))

    def _through(self, read: ElementRead, place: _Place) -> _Place | None:
        """The place after an op that computes, unless the difference ends there."""
        place = place._replace(is_consumed=place.is_consumed or self._makes_a_term(read))
        meter = self._relation.terms.meter
        spent = meter.spent
        differs = self._worlds.differ_at(place.node, place[1:3]) if place.steps_to_compute else None
        if differs is not None:
            return self._computed(place, meter.spent - spent) if differs else None
        is_linear = read.user.kind in ("add", "select", "conditional")
        if read.is_start or not (place.is_consumed or is_linear) or self._is_masked(read, place):
            return None
        return place._replace(steps_to_compute=0)

    def _is_masked(self, read: ElementRead, place: _Place) -> bool:
        user, values = read.user, self._relation.values
        if user.kind in ("select", "conditional") and read.number:
            other, needed = user.operands[0], read.number
        elif user.kind in ("multiply", "and"):
            other, needed = user.operands[1 - read.number], 0
        else:
            return False
        value = values.get(other)
        if value is not None and not all(term.is_known for term in terms_in(value)):
            # Some operands let it through, unless it is just these indices that the program masks.
            return bool(needed) and (self._worlds.is_beyond or not place.is_consumed)
        found = self._worlds.value(other, place[1:3])
        if found is None or not needed:
            return found is None or not found[0]
        chosen = int(not found[0]) if found.dtype == bool else int(found[0])
        return needed != (chosen + 1 if 0 <= chosen < len(user.operands) - 1 else len(user.operands) - 1)
