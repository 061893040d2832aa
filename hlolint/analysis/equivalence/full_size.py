"""Checks a program of any size: proves what it can, and tests the rest at single elements."""

from contextlib import suppress
from functools import lru_cache
from math import prod

from hlolint.analysis import proof
from hlolint.analysis.equivalence.boundary import DUMP_PROTOS, Boundary, Tiling
from hlolint.analysis.equivalence.dependencies import rests_on_doubtful_claim
from hlolint.analysis.equivalence.stages import grid_of, has_partitioner_stages
from hlolint.analysis.equivalence.verdict import BrokenPass, Limits, Needs, Progress, Verdict, mention, shown_meter
from hlolint.dump import Program
from hlolint.graph import DeviceGrid
from hlolint.hlo import Module
from hlolint.interpret.cost import Meter
from hlolint.interpret.errors import CannotRun, OverBudget

_MOST_SAMPLED_OUTPUTS = 16
_Splits = tuple[list[proof.TileSplit], list[proof.TileSplit]]
"""Of the inputs, and of the outputs."""


@lru_cache(maxsize=256)
def _split(tiling: Tiling, grid: DeviceGrid) -> proof.TileSplit:
    if tiling.tile_of is None or tiling.is_guess:
        raise CannotRun("the dump does not say how the inputs and outputs are split", DUMP_PROTOS)
    tiles = tiling.tile_of * grid.replicas
    starts = tuple(
        proof.per_device((tile or 0) // prod(tiling.counts[axis + 1 :]) % tiling.counts[axis] * size for tile in tiles)
        for axis, size in enumerate(tiling.local)
    )
    summed = proof.summed_groups(tiling.unreduced, grid) if tiling.unreduced else ()
    return proof.TileSplit(starts, tiling.local, proof.per_device(int(tile is not None) for tile in tiles), summed)


class FullSizeCheck:
    """The proof compares the stages around the partitioner. Without them it takes the first and the next one."""

    def __init__(self, program: Program, limits: Limits, progress: Progress | None) -> None:
        self._program, self._limits, self._progress = program, limits, progress
        # In a run of many programs the largest gets all of the budget, the next one half, and so on.
        self._work = limits.work // (1 + program.run_size.larger if limits.programs > 1 else 1)
        propagated = program.propagated if has_partitioner_stages(program) else None
        self._original, self._compiled = propagated or program.first, program.partitioned or program.last
        self._is_around_partitioner = propagated is not None and program.partitioned is not None
        self._splits: _Splits | None = None
        self._relation: proof.Relation | None = None
        self._obstacle = CannotRun("it has no output to compare")
        try:
            self._grid = grid = grid_of(self._original, self._compiled)
            boundary = Boundary(program, self._original, self._compiled, grid.partitions)
            if any(tiling.whole.size for tiling in boundary.outputs):
                self._splits = (
                    [_split(own, grid) for own in boundary.inputs],
                    [_split(own, grid) for own in boundary.outputs],
                )
                self._relation = proof.prove(
                    self._original, self._compiled, grid, *self._splits, self._meter("proving")
                )
        except CannotRun as error:
            self._obstacle = error

    def _meter(self, task: str) -> Meter:
        return shown_meter(self._work, self._progress, task)

    def _allowance(self, task: str) -> proof.Allowance:
        return proof.Allowance(self._meter(task), proof.Space(self._limits.memory), self._limits.seed)

    @property
    def proved_between(self) -> tuple[Module, Module] | None:
        return (self._original, self._compiled) if self._relation and all(self._relation.proved) else None

    @property
    def proof_stop(self) -> str:
        """Across other passes than the partitioner a stop is the rule, and no news."""
        return self._not_checked().reason if self._is_around_partitioner and not self.proved_between else ""

    def verdict(self, *, may_sample: bool) -> Verdict:
        """Each of the proof, the samples of the outputs and those of single ops may use up the budget once."""
        verdict, before = self._tested(may_sample), self._program.before or self._original
        if verdict.witness and rests_on_doubtful_claim(before, verdict.witness.output):
            from hlolint.analysis.replication import doubt_about_arguments

            return Verdict("not-checked", doubt_about_arguments(before) or "", compiled=self._compiled)
        has_stopped = verdict.status == "agrees" or (verdict.status == "not-checked" and self._relation is not None)
        return verdict._replace(proof_stop=self.proof_stop) if has_stopped else verdict

    def _tested(self, may_sample: bool) -> Verdict:
        agreement = Verdict("agrees", compiled=self._compiled, proved_between=self.proved_between)
        found = self._sample_outputs(self._splits) if may_sample and self._splits else None
        if found and found.witness:
            return found
        if self._relation and not self.proved_between and self._is_around_partitioner:
            ops = proof.sample_ops(self._relation, self._allowance("testing single ops"))
            if ops.witness:
                witness = ops.witness._replace(is_hidden=found is not None and self._is_hidden(ops.witness))
                name = self._program.stage_of(self._compiled).name
                broken = BrokenPass(name.after_pass, self._original.stage, name.label)
                return Verdict("differs", compiled=self._compiled, witness=witness, broken_pass=broken)
            if ops.is_complete and ops.compared and not found:
                return agreement._replace(samples=ops.compared, sampled_ops=ops.assumed)
        return found or (agreement if self.proved_between else self._not_checked())

    def _is_hidden(self, witness: proof.Witness) -> bool:
        """The program may never give the op such operands, as when they are constant or its padding is zero."""
        if self._relation and witness.shows_at:
            with suppress(CannotRun):
                return proof.is_right_from_the_inputs(self._relation, witness, self._allowance("testing one element"))
        return False

    def _not_checked(self) -> Verdict:
        if self._relation:
            gap = proof.first_gap(self._relation)
            stage = "the original" if gap.node.instruction.module is self._original else "the compiled program"
            reason = f"the proof stops at {mention(gap.node.instruction)} in {stage}: {gap.reason}"
            return Verdict("not-checked", reason, gap.remedy, compiled=self._compiled)
        if isinstance(self._obstacle, OverBudget):
            more = Needs(max(10 * self._limits.work, 10**9), is_enough=False)
            return Verdict("not-checked", "the proof takes more work than the budget allows", needs=more)
        return Verdict("not-checked", self._obstacle.reason, self._obstacle.remedy, self._obstacle.detail)

    def _shallow_outputs(self) -> tuple[list[int], bool]:
        """Those to sample, and whether they include all that are not proved."""
        flow = self._relation.pairing.original.flow if self._relation else proof.ArrayFlow(self._original)
        proved = self._relation.proved if self._relation else [False] * len(flow.outputs)
        sizes = {number: prod(node.shape) for number, node in enumerate(flow.outputs) if node.kind != "nothing"}
        ranked = sorted(filter(sizes.get, sizes), key=lambda number: (proved[number], -sizes[number]))
        most = min(self._work, 10**10)
        # Samples also see the later passes, but a model's step counter is not worth reading two more stages for.
        if not ranked or (proved[ranked[0]] and not proof.is_shallow(flow, ranked[0], most)):
            return [], False
        shallow = [number for number in ranked[:_MOST_SAMPLED_OUTPUTS] if proof.is_shallow(flow, number, most)]
        if not all(proved) and all(proved[number] for number in shallow):
            return [], False
        return shallow, all(proved[number] or number in shallow for number in ranked)

    def _sample_outputs(self, splits: _Splits) -> Verdict | None:
        """Over as many passes as can be followed. None if that neither finds a difference nor completes the check."""
        program, allowance = self._program, self._allowance("testing single elements")
        pairs = (program.first, program.last), (program.first, self._compiled), (self._original, self._compiled)
        with suppress(CannotRun):
            outputs, is_complete = self._shallow_outputs()
            samples = 0
            for original, compiled in dict.fromkeys(pairs) if outputs else ():
                if original.find("bitcast"):  # its meaning changes when XLA assigns layouts
                    continue
                with suppress(CannotRun):
                    found = proof.sample_outputs((original, compiled), self._grid, splits, outputs, allowance)
                    if found.witness:
                        return self._explained(found.witness, original, compiled, allowance.meter)
                    samples, is_complete = samples + found.compared, is_complete and found.is_complete
                    outputs = list(found.unsampled)  # an earlier stage may lack what stood in the way
                    if not outputs:
                        verdict = Verdict("agrees", compiled=compiled, proved_between=self.proved_between)
                        return verdict._replace(samples=samples) if samples and is_complete else None
        return None

    def _explained(self, witness: proof.Witness, original: Module, compiled: Module, meter: Meter) -> Verdict:
        from hlolint.analysis.equivalence.locating import last_op_behind
        from hlolint.analysis.equivalence.passes import bisect

        meter.budget = meter.spent + 4 * self._work
        broken = None
        if witness.is_wrong_in and not witness.breach:
            broken = bisect(self._program, original, compiled, witness.is_wrong_in, meter)
        source, place = (last_op_behind(module, witness.output) for module in (original, compiled))
        if witness.breach:
            source = witness.breach[1]
        elif self._relation and self._is_around_partitioner and not self._relation.proved[witness.output]:
            source = proof.first_missed(self._relation, witness.output) or source
        witness = witness._replace(original=source, compiled=place, is_wrong_in=None)
        return Verdict("differs", compiled=compiled, witness=witness, broken_pass=broken)
