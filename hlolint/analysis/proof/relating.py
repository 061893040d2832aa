"""Walks the partitioned stage, and describes each of its values in the original's terms."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hlolint.analysis.proof.domain.cells import Reducer, Term, View
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.known import numbers_in
from hlolint.analysis.proof.domain.matching import covers, starts_in, terms_in
from hlolint.analysis.proof.domain.patchwork import Patchwork, Value, assembled, only_on, window
from hlolint.analysis.proof.domain.per_device import DeviceTable
from hlolint.analysis.proof.domain.scalar_ops import number_type
from hlolint.analysis.proof.domain.splits import TileSplit, split_by
from hlolint.analysis.proof.domain.terms import operands_of
from hlolint.analysis.proof.flow import ArrayFlow, Carry, FlowLoop, FlowNode
from hlolint.analysis.proof.reading import Original
from hlolint.analysis.proof.rules.collectives import summed, teams_of
from hlolint.analysis.proof.stepping import step


class Tile(NamedTuple):
    """A node of the original, and the part of it that each device holds."""

    whole: FlowNode
    split: TileSplit
    fill: View | None = None
    """For a tile with a halo, the constant that it holds beyond the ends of the array."""


class Gap(NamedTuple):
    """A place where the proof does not go through."""

    node: FlowNode
    reason: str
    remedy: str = ""
    expected: Tile | None = None
    """What the node should hold, if it is an output or part of a loop's state."""


class Pairing(NamedTuple):
    """Two stages, and which part of each input and output each device holds."""

    original: Original
    flow: ArrayFlow
    inputs: Sequence[TileSplit]
    outputs: Sequence[TileSplit]

    def value_of(self, tile: Tile) -> Value:
        return _tile_of(self.original.values[tile.whole], tile.split, tile.fill)


def _tile_of(whole: Value, split: TileSplit, fill: View | None = None) -> Value:
    value = window(whole, split.starts, split.shape, fill)
    return value if split.present == 1 else assembled(split.shape, only_on(value, split.present))


class Relation:
    """One walk. The `assumed` nodes are taken to hold their tiles, whatever they compute."""

    def __init__(
        self,
        pairing: Pairing,
        assumed: dict[FlowNode, Tile] | None = None,
        memory: dict[Hashable, Value | Unrelated] | None = None,
    ) -> None:
        self.pairing = pairing
        self.terms = pairing.original.terms
        self.assumed = assumed or {}
        self.values: dict[FlowNode, Value | None] = {}
        self.gaps: list[Gap] = []
        self.inductions: dict[FlowLoop, FlowLoop] = {}
        """For each loop that is not the partitioner's own, the original's."""
        self._memory = memory
        """The results of earlier walks, so that this one works only where an assumption changes something."""
        self._running: list[FlowLoop] = []
        for node, whole, split in zip(pairing.flow.inputs, pairing.original.flow.inputs, pairing.inputs, strict=True):
            self.values[node] = self._input(Tile(whole, split))
        self._walk(pairing.flow.nodes)
        outputs = zip(pairing.flow.outputs, pairing.original.flow.outputs, pairing.outputs, strict=True)
        self.proved = [self._check_output(node, Tile(whole, split)) for node, whole, split in outputs]

    def _input(self, tile: Tile) -> Value:
        if 0 in tile.split.shape:
            return self.pairing.original.values[tile.whole]
        value = self.pairing.value_of(tile)
        if not tile.split.summed:
            return value
        summands = operands_of(value) if isinstance(value, View) else None
        if not summands:
            return Patchwork(tile.split.shape, (), None)
        rank = teams_of(tile.split.summed, self.terms.grid.devices).rank
        [(_, stride)] = value.term.tag.hidden  # type: ignore[union-attr]
        return summands[0]._replace(offset=summands[0].offset + rank * stride)

    def _check_output(self, node: FlowNode, tile: Tile) -> bool:
        if 0 in tile.whole.shape or tile.whole.kind == "nothing":
            return True
        if tile.split.summed and (value := self.values[node]):
            with suppress(Unrelated):
                teams = teams_of(tile.split.summed, self.terms.grid.devices)
                total = summed(self.terms, value, teams, Reducer("add", number_type(node.type)))
                if covers(self.terms, total, self.pairing.value_of(tile)):
                    return True
            self.gaps.append(Gap(node, "its summands do not add up to the original's output"))
            return False
        return self._check(node, tile, "it is not the device's tile of the original's output")

    def unrolled_around(self, node: FlowNode) -> FlowLoop | None:
        """The outermost loop of the partitioner's that it lies in. Its value is then that of one trip only."""
        return next((loop for loop in node.loops if loop not in self.inductions), None)

    def held_terms(self) -> set[Term]:
        return {term for value in self.values.values() if value for term in terms_in(value)}

    def holds(self, node: FlowNode, tile: Tile) -> bool:
        value = self.values[node]
        with suppress(Unrelated):
            return value is not None and covers(self.terms, value, self.pairing.value_of(tile))
        return False

    def _check(self, node: FlowNode, tile: Tile, reason: str) -> bool:
        if self.holds(node, tile):
            return True
        if self.values[node] is not None:
            self.gaps.append(Gap(node, reason, expected=tile))
        return False

    def _walk(self, nodes: list[FlowNode]) -> None:
        values = self.values
        for node in nodes:
            if node.kind == "while":
                loop = self.pairing.flow.loops[node]
                self._relate_loop(loop)
                results = (carry.result for carry in loop.carries if carry.result in self.assumed)
                values.update((result, self.pairing.value_of(self.assumed[result])) for result in results)
            elif node in self.assumed:
                values[node] = self.pairing.value_of(self.assumed[node])
            else:
                values[node] = self._relate(node, [values[operand] for operand in node.operands])

    def _relate(self, node: FlowNode, operands: list[Value | None]) -> Value | None:
        known = list(filter(None, operands))
        has_all = len(known) == len(operands)
        if not has_all:
            if node.kind not in ("select", "conditional") or operands[0] is None:
                return None
            known = [x or Patchwork(own.shape, (), None) for x, own in zip(operands, node.operands, strict=True)]
        result = None if self._memory is None else self._memory.get((node, *operands))
        if result is None:
            try:
                result = step(self.terms, node, known)
            except Unrelated as error:
                result = error.with_traceback(None)
            if self._memory is not None:
                self._memory[(node, *operands)] = result
        if not isinstance(result, Unrelated):
            return result
        if has_all:
            self.gaps.append(Gap(node, result.reason, result.remedy))
        return None

    def _relate_loop(self, loop: FlowLoop) -> None:
        self.values.update((carry.result, None) for carry in loop.carries)
        if any(self.values[carry.initial] is None for carry in loop.carries):
            return
        twins = self._twins(loop)
        for twin in twins:
            if guesses := self._guesses(loop, twin):
                self._by_induction(loop, twin, guesses)
                return
        namesake = next((twin for twin in twins if _is_namesake(loop, twin)), None)
        if namesake is None:
            self._unroll(loop)
            return
        for carry in loop.carries:
            for other in namesake.carries:
                split = split_by(other.state.sharding, other.state.shape, self.terms.grid)
                if other.state.path == carry.state.path and split and not self._guess(carry, namesake, []):
                    self._check(carry.initial, Tile(other.initial, split), "it starts a loop with another value")
        self.gaps.append(Gap(loop.node, "it does not start as the original's loop does"))

    def _twins(self, loop: FlowLoop) -> list[FlowLoop]:
        """The loops of the original that this one may be, the likeliest first."""
        around = self._running[-1] if self._running else None
        used = set(self.inductions.values()) - {self.inductions.get(loop)}
        twins = [twin for twin in self.pairing.original.flow.loops.values() if twin.node.loop is around]
        return sorted(twins, key=lambda twin: (not _is_namesake(loop, twin), twin in used))

    def _guesses(self, loop: FlowLoop, twin: FlowLoop) -> dict[Carry, Tile] | None:
        """For each carry, a tile of one of the twin's that it starts with."""
        guesses: dict[Carry, Tile] = {}
        for carry in loop.carries:
            guess = self._guess(carry, twin, [tile.whole for tile in guesses.values()])
            if guess is None:
                return None
            guesses[carry] = guess
        return guesses

    def _guess(self, carry: Carry, twin: FlowLoop, taken: list[FlowNode]) -> Tile | None:
        others = [
            other
            for other in twin.carries
            if len(other.state.shape) == len(carry.state.shape)
            and number_type(other.state.type) == number_type(carry.state.type)
        ]
        for other in sorted(others, key=lambda own: (own.state.path != carry.state.path, own.state in taken)):
            for split in self._splits(carry, other):
                if split.shape == carry.state.shape and self.holds(carry.initial, Tile(other.initial, split)):
                    return Tile(other.state, split)
        return None

    def _splits(self, carry: Carry, other: Carry) -> Iterator[TileSplit]:
        """A start that is constant fits any split, so that is the last thing to go by."""
        whole, shape, pairing = other.state.shape, carry.state.shape, self.pairing
        if declared := split_by(other.state.sharding, whole, self.terms.grid):
            yield declared._replace(summed=())
            return
        ends = zip(
            (*pairing.original.flow.inputs, *pairing.original.flow.outputs),
            (*pairing.inputs, *pairing.outputs),
            strict=True,
        )
        alike = next((split.starts for node, split in ends if (node.shape, split.shape) == (whole, shape)), ())
        value = self.values[carry.initial]
        starts = None if value is None else starts_in(value, pairing.original.values[other.initial], alike)
        if starts is not None:
            yield TileSplit(starts, shape)

    def _by_induction(self, loop: FlowLoop, twin: FlowLoop, guesses: dict[Carry, Tile]) -> None:
        """If the guesses hold at the start of a trip, they must hold at its end, and both loops must stop together."""
        self.inductions[loop] = twin
        self._running.append(twin)
        for carry, (state, split, _) in guesses.items():
            self.values[carry.state] = _tile_of(self.pairing.original.tested[state], split)
        self._walk(loop.condition)
        self.values.update((carry.state, self.pairing.value_of(tile)) for carry, tile in guesses.items())
        self._walk(loop.nodes)
        self._running.pop()
        pairs = [(carry, tile.whole.carry, tile.split) for carry, tile in guesses.items() if tile.whole.carry]
        reason = "it is not the device's tile of the original's state after a trip of the loop"
        checks = [self._check(carry.following, Tile(other.following, split), reason) for carry, other, split in pairs]
        if self._check(loop.test, Tile(twin.test, TileSplit((), ())), "it stops the loop at another time") and all(
            checks
        ):
            for carry, other, split in pairs:
                self.values[carry.result] = self.pairing.value_of(Tile(other.result, split))

    def _unroll(self, loop: FlowLoop) -> None:
        """For the loops that the partitioner makes, to overlap a dot with its collective."""
        state = [self.values[carry.initial] for carry in loop.carries]
        body, changing = loop.nodes, _changing(loop)
        while None not in state:
            self.terms.charge()
            self.values.update(zip((carry.state for carry in loop.carries), state, strict=True))
            self._walk(loop.condition)
            goes_on = numbers_in(self.values[loop.test])
            if goes_on is None or isinstance(goes_on, DeviceTable):
                break
            if not goes_on:
                self.values.update(zip((carry.result for carry in loop.carries), state, strict=True))
                return
            self._walk(body)
            body = changing
            state = [self.values[carry.following] for carry in loop.carries]
        self.gaps.append(Gap(loop.node, "the original has no such loop, and the proof cannot follow it trip by trip"))


def _changing(loop: FlowLoop) -> list[FlowNode]:
    """The nodes of its body that can differ from trip to trip."""
    changing = {carry.state for carry in loop.carries}
    for node in loop.nodes:
        if node.kind == "while" or any(own in changing or own.kind == "result" for own in node.operands):
            changing.add(node)
    return [node for node in loop.nodes if node in changing]


def _is_namesake(loop: FlowLoop, twin: FlowLoop) -> bool:
    own, other = loop.node.instruction, twin.node.instruction
    return own.op_name == other.op_name and len(own.shape.leaves) == len(other.shape.leaves)
