"""Tests the nodes at which a proof needs repair. One is reported only with a wrong element that reaches an output."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from math import prod
from typing import NamedTuple

import numpy as np

from hlolint.analysis.proof.domain.boxes import Box, make_box, whole
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.matching import doubtful_boxes
from hlolint.analysis.proof.domain.per_device import on_device, per_device
from hlolint.analysis.proof.evidence import Allowance, Number, Sampling, Witness
from hlolint.analysis.proof.flow import Carry, FlowLoop, FlowNode
from hlolint.analysis.proof.relating import Relation, Tile
from hlolint.analysis.proof.repairs import Repair, repairs, rivals
from hlolint.analysis.proof.witness.comparing import ENOUGH, Mismatch, TileComparison
from hlolint.analysis.proof.witness.counting import Miscount, miscounts
from hlolint.analysis.proof.witness.draws import Draws, index_bounds, trials
from hlolint.analysis.proof.witness.elements import Elements
from hlolint.analysis.proof.witness.free_values import FreeValues, maybe_misplaced
from hlolint.analysis.proof.witness.reach import Reach, Ways
from hlolint.analysis.proof.witness.worlds import Spot, Worlds, are_unequal, key_of, spots_of
from hlolint.graph import reducer_of, trip_count, walk
from hlolint.interpret.errors import CannotRun, OverBudget
from hlolint.interpret.values import Array, is_float

_PORTIONS = 12
"""For all ops together."""
_MOST_COUNTS = 512
_MOST_FOLLOWED = 4
_WORK_FOR_A_RETRY = 30_000_000


class _Outcome(NamedTuple):
    witness: Witness | None = None
    agreed: int = 0
    """How many elements did, if they are enough."""
    is_final: bool = True
    """False if it may come out otherwise once more is proved."""
    needs_a_way: bool = False
    """Whether an element is wrong, which only matters if the node leads to an output."""
    is_too_deep: bool = False


class _Proof:
    """The proof with all repairs so far, and what the tests of its assumptions share."""

    def __init__(self, relation: Relation) -> None:
        self.relation, self.ways = relation, Ways(relation)
        self.misplaced = maybe_misplaced(relation)
        self.index_bounds = index_bounds(relation.pairing.original.flow)


def sample_repairs(failed: Relation, allowance: Allowance) -> Sampling:
    """The fewest repairs come first. If one fault shows in many places, those lie too far behind it to be tested."""
    outcomes: dict[FlowNode, _Outcome] = {}
    with allowance.meter.limited(_PORTIONS * allowance.meter.portion):
        found = _sampled(failed, repairs(failed, earliest=False), outcomes, allowance)
        if found.witness or not any(outcome.is_too_deep for outcome in outcomes.values()):
            return found
        return _sampled(failed, repairs(failed, earliest=True), {}, allowance)


def _sampled(
    failed: Relation, proposed: Iterator[Repair], outcomes: dict[FlowNode, _Outcome], allowance: Allowance
) -> Sampling:
    made: list[Repair] = []
    proved = sum(failed.proved)
    with suppress(OverBudget):
        for latest in proposed:
            made.append(latest)
            if sum(latest.after.proved) <= proved:
                continue
            proved = sum(latest.after.proved)
            if witness := _test_all(made, outcomes, allowance):
                return Sampling(witness)
    if proved < len(failed.proved) or len(outcomes) < len(made) or not all(own.agreed for own in outcomes.values()):
        return Sampling()
    compared = sum(own.agreed for own in outcomes.values())
    return Sampling(compared=compared, is_complete=True, assumed=tuple(node.instruction for node in outcomes))


def _test_all(made: list[Repair], outcomes: dict[FlowNode, _Outcome], allowance: Allowance) -> Witness | None:
    """Tests those whose outcome is still open, and notes it."""
    proof, meter = _Proof(made[-1].after), allowance.meter
    for repair in made:
        earlier = outcomes.get(repair.node)
        if earlier and (earlier.is_final or (earlier.needs_a_way and repair.node not in proof.ways.leading_out)):
            continue
        doubted = [own.node for own in made if own.node not in outcomes or not outcomes[own.node].agreed]
        # The first nodes get the most, so that many of them do not take long.
        work = min(meter.left // 4, max(meter.portion - meter.spent // 4, meter.portion // 4))
        test, tile = partial(_Test, proof, repair, doubted, allowance), proof.relation.assumed[repair.node]
        for is_shallow in (False, True):
            if not (outcome := test(tile, is_shallow=is_shallow).run(work)).is_too_deep:
                break
        others = rivals(repair, proof.relation) if outcome.witness and outcome.witness.rests_on == "operands" else []
        if any(test(other, is_shallow=is_shallow).seems_right() for other in others):
            outcome = _Outcome()
        outcomes[repair.node] = outcome
        if outcome.witness:
            return outcome.witness
    return None


def _is_running_sum(carry: Carry) -> bool:
    """As a residual stream is. Other state may stay the same in a further trip, which writes the last row again."""
    return carry.following is not carry.state and carry.state in walk([carry.following], _summands)


def _summands(node: FlowNode) -> list[FlowNode]:
    if node.kind == "scatter" and reducer_of(node.instruction) == "add":
        return node.operands[:1]
    return node.operands if node.kind in ("add", "convert") else []


def _counting_nodes(loop: FlowLoop) -> list[FlowNode]:
    """Its test, and the start and the step of what that reads."""
    counters = [carry for carry in loop.carries if carry.state in loop.test.operands]
    return [loop.test, *(node for carry in counters for node in (carry.initial, carry.following))]


class _Test:
    """Of one of the assumptions of a proof."""

    def __init__(
        self,
        proof: _Proof,
        repair: Repair,
        doubted: list[FlowNode],
        allowance: Allowance,
        tile: Tile,
        *,
        is_shallow: bool,
    ) -> None:
        node, self._cause, earlier, _ = repair
        self._ways, relation = proof.ways, proof.relation
        self._relation, self._node, self._tile, self._seed = relation, node, tile, allowance.seed
        self._actual, self._expected = earlier.values.get(node), relation.pairing.value_of(self._tile)
        self._is_on_firm_ground = set(earlier.assumed).isdisjoint(doubted)
        self._grid, self._meter = relation.terms.grid, allowance.meter
        free = FreeValues(relation, self._tile.whole, node, doubted, proof.misplaced, is_shallow=is_shallow)
        self._comparison = TileComparison(node, self._tile, self._grid, free.given, allowance)
        self._trials = trials(proof.index_bounds, free.makers, free.ops, self._grid.partitions, allowance.seed)
        if is_shallow:  # the program may have kept a free index in range
            self._trials = [trial for trial in self._trials if not trial.is_beyond]

    def run(self, work: int) -> _Outcome:
        if witness := self._other_trips():
            return _Outcome(witness)
        counts = list(islice(miscounts(self._relation.terms, self._actual, self._expected), _MOST_COUNTS))
        if counts and counts[0].is_beyond_trials and self._is_on_firm_ground:
            witness = self._counted(counts)
            # Only computed values get past a mask on the indices, and those of a look-up are cheap.
            if witness or counts[0].reducer != "look-up":
                return _Outcome(witness, is_final=False, needs_a_way=True)
        doubtful = self._doubtful(counts)
        result = self._comparison.run(self._trials, work, doubtful)
        if result.mismatch:
            return _Outcome(self._reaching(result.mismatch, doubtful), is_final=False, needs_a_way=True)
        if result.compared >= min(ENOUGH, prod(self._node.shape)) and not counts and self._can_agree:
            return _Outcome(agreed=result.compared)
        is_final = result.obstacle is not CannotRun and (self._is_on_firm_ground or not counts)
        return _Outcome(is_final=is_final, is_too_deep=result.obstacle is not None)

    def seems_right(self) -> bool:
        result = self._comparison.run(self._trials, _WORK_FOR_A_RETRY, count=ENOUGH)
        return result.compared > 0 and result.mismatch is None

    def _other_trips(self) -> Witness | None:
        """A loop that stops at another time leaves a sum in its state with too many terms, or too few."""
        loops = (own for own in self._relation.inductions if self._node in _counting_nodes(own))
        if (loop := next(loops, None)) is None:
            return None
        ops = self._relation.inductions[loop].node.instruction, loop.node.instruction
        expected, actual = map(trip_count, ops)
        others = self._relation.pairing.original.flow.loops
        # With the trips of another loop, it may only have been paired with the wrong one.
        if expected is None or actual is None or actual in (trip_count(own.instruction) for own in others):
            return None
        for result in (carry.result for carry in loop.carries if _is_running_sum(carry)):
            if found := self._uncomputed_reach().arrival_from(result, [(0, (0,) * len(result.shape))]):
                return Witness("one-term", *ops, found[1].output, (), 0, expected, actual, self._seed, reducer="while")
        return None

    def _uncomputed_reach(self) -> Reach:
        return Reach(self._ways, Worlds(partial(self._comparison.elements, self._trials[0], False), None, self._meter))

    def _reaching(self, first: Mismatch, doubtful: list[Box]) -> Witness | None:
        """A wrong element may be masked by `relu`, or lost in the root of a negative sum. Other trials find others."""
        later = self._trials[self._trials.index(first.draws) + 1 :]
        if not first.draws.is_wide and is_float(self._node.type):  # to get through a long `argmax`
            later.insert(0, first.draws._replace(is_wide=True))
        others = (self._comparison.run([draws], _WORK_FOR_A_RETRY, doubtful, ENOUGH).mismatch for draws in later)
        if self._node in self._ways.leading_out:
            with suppress(OverBudget), self._meter.limited(self._meter.portion):
                return next(filter(None, map(self._computed, filter(None, chain([first], others)))), None)
        return None

    @property
    def _can_agree(self) -> bool:
        """Samples miss the trip on which a loop ends, and the fill around a halo."""
        tests = (loop.test for loop in self._node.loops)
        is_test = self._node in walk(tests, lambda node: (own for own in node.operands if own.type == "pred"))
        return not is_test and self._tile.fill is None

    def _doubtful(self, counts: list[Miscount]) -> list[Box]:
        if counts:
            devices = {count.device for count in counts}
            box = make_box(
                *whole(self._node.shape)[:2], per_device(int(d in devices) for d in range(self._grid.devices))
            )
            return [box] if box else []
        with suppress(Unrelated):
            return (
                list(islice(doubtful_boxes(self._relation.terms, self._actual, self._expected), 8))
                if self._actual
                else []
            )
        return []

    def _counted(self, counts: list[Miscount]) -> Witness | None:
        """If the sum is sliced next, only a few devices keep its first element."""
        at = (0,) * len(self._node.shape)
        by_device = {count.device: count for count in counts}
        found = self._uncomputed_reach().arrival_from(self._node, [(device, at) for device in by_device])
        if found is None:
            return None
        (device, _), arrival = found
        witness = self._witness(arrival.output, device, at, by_device[device].expected, by_device[device].actual)
        return witness._replace(rests_on="one-term", reducer=counts[0].reducer)

    def _computed(self, mismatch: Mismatch) -> Witness | None:
        draws = mismatch.draws
        actual, repaired = partial(self._comparison.elements, draws, False), partial(self._repaired, draws)
        worlds = Worlds(actual, repaired, self._meter, is_beyond=draws.is_beyond)
        spots = spots_of(mismatch.keys[:_MOST_FOLLOWED], self._node.shape)
        found = Reach(self._ways, worlds).arrival_from(self._node, spots)
        if found is None:
            return None
        spot, (output, shows_at, searched) = found
        number = spots.index(spot)
        if searched:
            if (behind := self._wrong_behind(draws, *searched)) is None:
                return None
            mismatch, number, [spot] = behind, 0, spots_of(behind.keys[:1], self._node.shape)
        machine = mismatch.original.machine
        return self._witness(output, *spot, mismatch.expected[number].item(), mismatch.actual[number].item())._replace(
            out_of_range=next(iter(machine.out_of_range), self._tile.whole.instruction) if draws.is_beyond else None,
            breach=next(((kind, op) for op, kind in machine.breaches.items()), None),
            shows_at=shows_at,
        )

    def _wrong_behind(self, draws: Draws, later: FlowNode, spot: Spot) -> Mismatch | None:
        """Confirms the wrong elements of the node that an element of a later one is computed from."""
        repaired: list[Array] = []
        self._repaired(draws, repaired).values(later, key_of(later, spot))
        return self._comparison.mismatch_among(draws, np.unique(np.concatenate(repaired))) if repaired else None

    def _repaired(self, draws: Draws, noted: list[Array] | None = None) -> Elements:
        """The compiled stage, with the original's values where the node is wrong. Their keys are `noted`."""
        comparison = self._comparison
        usual, original = comparison.given(draws, False), comparison.elements(draws, True)

        def given(node: FlowNode, keys: Array) -> Array | None:
            if node is not self._node:
                return usual(node, keys)
            values = comparison.elements(draws, False).values(node, keys).copy()
            data = np.flatnonzero(comparison.is_data(keys))
            expected = comparison.expected(original, keys[data])
            is_wrong = are_unequal(values[data], expected)
            values[data[is_wrong]] = expected[is_wrong]
            if noted is not None:
                noted.append(keys[data[is_wrong]])
            return values

        return Elements(self._node.instruction.module, self._grid, given, comparison.allowance)

    def _witness(self, output: int, device: int, at: tuple[int, ...], expected: Number, actual: Number) -> Witness:
        element = tuple(on_device(start, device) + own for start, own in zip(self._tile.split.starts, at, strict=True))
        original, compiled = self._tile.whole.instruction, self._cause.instruction
        return Witness("operands", original, compiled, output, element, device, expected, actual, self._seed)
