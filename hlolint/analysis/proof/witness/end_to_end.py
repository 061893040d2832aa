"""Computes single elements of the outputs from the inputs, in both stages. It trusts only the declared shardings."""

from collections.abc import Sequence
from functools import partial
from math import prod

import numpy as np

from hlolint.analysis.proof.cones import is_shallow
from hlolint.analysis.proof.domain.splits import TileSplit
from hlolint.analysis.proof.evidence import Allowance, Sampling, Witness
from hlolint.analysis.proof.flow import ArrayFlow, FlowNode, sources
from hlolint.analysis.proof.relating import Tile
from hlolint.analysis.proof.witness.comparing import ENOUGH, Mismatch, TileComparison, TooDeep
from hlolint.analysis.proof.witness.draws import Draws, index_bounds, trials
from hlolint.analysis.proof.witness.elements import Elements, Given, Points, points_of
from hlolint.analysis.proof.witness.moving import as_array
from hlolint.analysis.proof.witness.worlds import are_unequal, key_of
from hlolint.graph import DeviceGrid, walk
from hlolint.hlo import Module
from hlolint.interpret.errors import CannotRun, unsupported
from hlolint.interpret.tiles import PADDING
from hlolint.interpret.values import Array

_PORTIONS = 8
"""For all outputs together."""
_SCALES = (1, 1, 1, 1, 8, 64, 1024, 65536)
"""Large inputs get past thresholds, as in `relu(x - 5)`."""


def _ends(flow: ArrayFlow) -> list[tuple[int, ...]]:
    return [node.shape for node in (*flow.inputs, *flow.outputs)]


class EndToEnd:
    def __init__(
        self,
        original: Module,
        compiled: Module,
        grid: DeviceGrid,
        inputs: Sequence[TileSplit],
        outputs: Sequence[TileSplit],
    ) -> None:
        if any(split.summed for split in (*inputs, *outputs)):
            raise unsupported("programs whose inputs or outputs are unreduced")
        self.original, self.compiled = ArrayFlow(original), ArrayFlow(compiled)
        self.grid, self.inputs, self.outputs = grid, inputs, outputs
        if _ends(self.compiled) != [split.shape for split in (*inputs, *outputs)] or len(_ends(self.original)) != len(
            _ends(self.compiled)
        ):
            raise CannotRun("the two stages have different inputs or outputs")

    def _given(self, draws: Draws, is_whole: bool) -> Given:
        def given(node: FlowNode, keys: Array) -> Array | None:
            if node.kind != "input":
                return None
            whole, split = self.original.inputs[node.part], self.inputs[node.part]
            devices, index = points_of(keys, node.shape)
            is_data = np.ones(keys.shape, bool)
            if not is_whole:
                index = [
                    at + as_array(start, self.grid.devices)[devices]
                    for at, start in zip(index, split.starts, strict=True)
                ]
                for at, size in zip(index, whole.shape, strict=True):
                    is_data &= at < size
            values = draws.values(whole, node.part, Points(devices // self.grid.partitions, index).keys(whole.shape))
            return np.where(is_data, values, np.array(PADDING).astype(values.dtype))

        return given

    def sample(self, outputs: Sequence[int], allowance: Allowance) -> Sampling:
        bounds, meter = index_bounds(self.original), allowance.meter
        counts: dict[int, int] = {}
        blocked: list[int] = []
        end = min(meter.budget, meter.spent + _PORTIONS * meter.portion)
        for done, output in enumerate(outputs):
            comparison, behind, free = self._comparison(output, allowance)
            work = min(max(end - meter.spent, 0) // (2 * (len(outputs) - done)), meter.portion)
            count = next((n for n in (256, 64, 16) if is_shallow(self.original, output, min(work, 10**9), n)), 2)
            outcome = comparison.run(
                trials(bounds, free, behind, self.grid.partitions, allowance.seed), work, count=count
            )
            if outcome.mismatch:
                return Sampling(self._witness(comparison, outcome.mismatch, output, free))
            is_enough = outcome.compared >= min(ENOUGH, prod(comparison.tile.whole.shape))
            counts[output] = outcome.compared if is_enough else 0
            if outcome.obstacle not in (None, TooDeep) and not is_enough:
                blocked.append(output)
        is_complete = all(count or output in blocked for output, count in counts.items())
        return Sampling(compared=sum(counts.values()), is_complete=is_complete, unsampled=tuple(blocked))

    def contradicts(self, witness: Witness, allowance: Allowance) -> bool:
        """Whether the element of the output that it flows into is right, on all trials of the inputs."""
        assert witness.shows_at
        comparison, behind, free = self._comparison(witness.output, allowance)
        key = key_of(comparison.node, witness.shows_at)
        drawn = partial(trials, index_bounds(self.original), free, behind, self.grid.partitions)
        scales = enumerate(_SCALES, allowance.seed)
        for draws in (own._replace(scale=scale) for seed, scale in scales for own in drawn(seed)):
            expected = comparison.expected(comparison.elements(draws, True), key)
            if are_unequal(comparison.elements(draws, False).values(comparison.node, key), expected).any():
                return False
        return True

    def _comparison(self, output: int, allowance: Allowance) -> tuple[TileComparison, list[FlowNode], list[FlowNode]]:
        """With all that the output is computed from in the original, and the inputs among that."""
        tile = Tile(self.original.outputs[output], self.outputs[output])
        comparison = TileComparison(self.compiled.outputs[output], tile, self.grid, self._given, allowance)
        behind = list(walk([tile.whole], sources))
        return comparison, behind, [node for node in behind if node.kind == "input"]

    def _witness(self, comparison: TileComparison, mismatch: Mismatch, output: int, free: list[FlowNode]) -> Witness:
        draws, machine, key = mismatch.draws, mismatch.original.machine, mismatch.keys[:1]
        indices = [node for node in free if node in draws.bounds and prod(node.shape) == 1]
        return Witness(
            "inputs",
            comparison.tile.whole.instruction,
            comparison.node.instruction,
            output,
            tuple(int(np.asarray(at)[0]) for at in comparison.in_whole(key).at),
            int(key[0]) // prod(comparison.node.shape),
            mismatch.expected[0].item(),
            mismatch.actual[0].item(),
            draws.seed,
            next(iter(machine.out_of_range), comparison.tile.whole.instruction) if draws.is_beyond else None,
            next(((kind, at) for at, kind in machine.breaches.items()), None),
            tuple((node.part, int(draws.values(node, node.part, np.zeros(1, np.int64))[0])) for node in indices),
            partial(self._is_wrong_in, comparison, mismatch, output),
        )

    def _is_wrong_in(self, comparison: TileComparison, mismatch: Mismatch, output: int, module: Module) -> bool | None:
        key, like = mismatch.keys[:1], self.compiled if module.is_partitioned else self.original
        try:
            flow = ArrayFlow(module)
            if _ends(flow) != _ends(like):
                return None
            given = self._given(mismatch.draws, not module.is_partitioned)
            elements, node = Elements(module, self.grid, given, comparison.allowance), flow.outputs[output]
            found = elements.values(node, key) if module.is_partitioned else elements.at(node, comparison.in_whole(key))
        except CannotRun:
            return None
        expected, actual = complex(mismatch.expected[0]), complex(mismatch.actual[0])
        return not 4 * abs(complex(found[0]) - expected) < abs(actual - expected)
