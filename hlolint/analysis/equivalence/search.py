"""Tries inputs until the two stages differ, or the trials or the budget are used up."""

import numpy as np

from hlolint.analysis.equivalence.boundary import DUMP_PROTOS, Boundary
from hlolint.analysis.equivalence.dependencies import (
    behind_output,
    inputs_behind,
    rests_on_doubtful_claim,
)
from hlolint.analysis.equivalence.inputs import InputGenerator
from hlolint.analysis.equivalence.locating import find_culprit
from hlolint.analysis.equivalence.passes import find_broken_pass
from hlolint.analysis.equivalence.trial import StagePair, Trial
from hlolint.analysis.equivalence.verdict import Difference, Input, Limits, Progress, Verdict, shown_meter
from hlolint.analysis.index_ranges import index_ranges
from hlolint.analysis.replication import doubt_about_arguments
from hlolint.dump import Program
from hlolint.graph import DeviceGrid, signature_of
from hlolint.hlo import Instruction, Module, Shape
from hlolint.interpret.cost import portion_of
from hlolint.interpret.errors import CannotRun, OverBudget, unsupported
from hlolint.interpret.ops import is_modelled
from hlolint.interpret.values import Array, native_dtype

_WORK_AN_INPUT = 12
_TELLING_TRIALS, _PORTIONS = 8, 3
"""Later trials rarely find more, so they get only so many portions of the budget."""


def search(
    program: Program, before: Module, compiled: Module, grid: DeviceGrid, limits: Limits, progress: Progress | None
) -> Verdict:
    # Twice as much lets the last trial finish, and stops an endless loop.
    meter = shown_meter(2 * limits.for_trials, progress, "running it in full")
    boundary = Boundary(program, before, compiled, grid.partitions)
    if any(tiling.unreduced for tiling in (*boundary.inputs, *boundary.outputs)):
        raise unsupported("programs whose inputs or outputs are unreduced")
    stages = StagePair(before, compiled, grid, boundary, meter)
    if not stages.matchings:
        raise CannotRun("it has no output to compare")
    with np.errstate(all="ignore"):
        return _Search(program, stages, limits).run()


class _Search:
    def __init__(self, program: Program, stages: StagePair, limits: Limits) -> None:
        self.program, self.stages, self.limits = program, stages, limits
        self.generator = InputGenerator(stages.before, stages.grid.replicas, stages.grid.partitions, limits.seed)
        self.trials = 0
        self.has_doubtful_output = False
        self.sizes = {output: matching.tiling.whole.size for output, matching in stages.matchings.items()}
        self.unsettled = dict(self.sizes)
        self.doubt = CannotRun("no trial input keeps the program's promise of sorted or unique indices")
        """The reason to give if no trial reaches a verdict."""

    def run(self) -> Verdict:
        found = self._find()
        verdict = Verdict(
            "agrees", compiled=self.stages.compiled, trials=self.trials, elements=sum(self.sizes.values())
        )
        if found:
            self._check_trust()
            return verdict._replace(status="differs", difference=self._explain(found))
        if self.has_doubtful_output:
            raise CannotRun(doubt_about_arguments(self.stages.before) or "")
        if self.unsettled == self.sizes:
            raise self.doubt
        return verdict._replace(unsettled=sum(self.unsettled.values()))

    def _find(self) -> Trial | None:
        """A trial that differs, with all its indices in range if there is one."""
        found = None
        for make_inputs in self.generator.trials():
            if self._has_tried_enough:
                break
            try:
                trial = self._tried(make_inputs(), needs_range=found is not None)
            except OverBudget:
                if not self.trials:
                    raise
                break  # these inputs make a loop long, but others did not
            if trial is None:
                continue
            try:
                self._judge(trial)
            except OverBudget:
                if found:
                    break
                raise OverBudget("the budget is too small to separate a real difference from rounding") from None
            if trial.suspects:
                found = trial
                if not self._stray_index(list(trial.original.machine.out_of_range)):
                    break
            del trial  # or it would stay in memory during the next
        return found

    @property
    def _has_tried_enough(self) -> bool:
        most = self.limits.for_trials
        if self.trials >= _TELLING_TRIALS:
            most = min(most, _PORTIONS * portion_of(self.limits.work))
        return self.trials > 0 and self.stages.meter.spent > most

    def _tried(self, inputs: list[Array | None], *, needs_range: bool) -> Trial | None:
        """None if the inputs break a promise of the program's, or put an index out of a range that is needed."""
        self.stages.meter.charge(_WORK_AN_INPUT * sum(array.size for array in inputs if array is not None))
        original = self.stages.run_whole(self.stages.before, inputs)
        machine = original.machine
        if machine.broken_promises or (needs_range and self._stray_index(list(machine.out_of_range))):
            return None
        return Trial(self.stages, inputs, original)

    def _judge(self, trial: Trial) -> None:
        before, meter = self.stages.before, self.stages.meter
        self.doubt = CannotRun("its results are NaN, or depend on rounding, ties or other choices that XLA leaves open")
        if "reducer" in trial.original.machine.breaches.values():
            self.doubt = CannotRun(
                "the program reduces with a function that is not associative, so XLA does not define its result",
                "write the reduction as a `lax.scan`, or apply the function to the elements before summing them",
            )
        draws = set(before.find("rng", "rng-bit-generator"))
        for output in list(trial.suspects) if draws else ():
            if not draws.isdisjoint(behind_output(before, output)):
                trial.dismiss(output)
                trial.unsettled[output] = self.sizes[output]
                self.doubt = CannotRun(
                    "its results depend on random numbers that each backend makes in its own way",
                    "use JAX's default generator, threefry2x32",
                )
        if "unequal-copies" in trial.original.machine.breaches.values():
            for output in [own for own in trial.suspects if rests_on_doubtful_claim(before, own)]:
                trial.dismiss(output)
                self.has_doubtful_output = True
        meter.budget += self.limits.work
        trial.confirm()
        meter.budget -= self.limits.work
        self.trials += 1
        self.unsettled = {output: min(count, trial.unsettled[output]) for output, count in self.unsettled.items()}

    def _stray_index(self, clamping: list[Instruction]) -> Instruction | None:
        """Of the ops that met an index out of range, one that has it from the inputs."""

        def from_inputs(ops: list[Instruction]) -> bool:
            return bool(inputs_behind(self.stages.before, (op.operands[n] for op in ops for n, _ in index_ranges(op))))

        if not clamping or not from_inputs(clamping):
            return None
        while len(clamping) > 1:
            first, second = clamping[: len(clamping) // 2], clamping[len(clamping) // 2 :]
            clamping = first if from_inputs(first) else second
        return clamping[0]

    def _check_trust(self) -> None:
        """A difference is not held against the compiler if it may come from a guess of ours."""
        if any(tiling.is_guess for tiling in self.stages.boundary.inputs):
            raise CannotRun("the dump does not say how the inputs are split", DUMP_PROTOS)
        if self.stages.before.find("bitcast"):
            raise CannotRun("the original has a `bitcast`, whose meaning changes when XLA assigns layouts")
        for call in filter(is_modelled, self.stages.compiled.find("custom-call")):
            raise CannotRun(
                f"the results differ, but hlolint may be misreading the library call `{call.target}`",
                "dump with --xla_dump_hlo_pass_re=spmd, so that the partitioner's own output can be checked",
            )

    def _explain(self, trial: Trial) -> Difference:
        stages, machine = self.stages, trial.original.machine
        output, suspect = next(iter(trial.suspects.items()))
        matching, faults = suspect.matching, suspect.faults
        spot = np.unravel_index(np.where(faults, matching.elements, self.sizes[output]).argmin(), faults.shape)
        whole, parts = (run.outputs[output] for run in trial.rounded)
        behind = set(behind_output(stages.before, output))
        breach = next(((kind, at) for at, kind in machine.breaches.items() if at in behind), None)
        error = float(suspect.gap[spot] / (suspect.size[spot] + suspect.typical or 1))
        stages.meter.budget = stages.meter.spent + self.limits.work
        return Difference(
            self._inputs(trial),
            tuple(map(self._native, trial.rounded[0].outputs, stages.before.entry.root.shape.leaves)),
            output,
            tuple(map(int, np.unravel_index(matching.elements[spot], matching.tiling.whole.dims))),
            int(matching.devices[spot[0]]),
            matching.expected(whole)[spot].item(),
            matching.actual(parts)[spot].item(),
            matching.count(faults),
            find_culprit(stages, trial.inputs, output, error, self.limits.memory, breach and breach[1]),
            self._stray_index([op for op in machine.out_of_range if op in behind]),
            breach,
            None if breach else find_broken_pass(self.program, stages, trial.inputs, output, suspect),
        )

    def _native(self, array: Array | None, shape: Shape) -> Array | None:
        if array is None:
            return None
        rows = np.arange(self.stages.grid.replicas) * self.stages.grid.partitions
        picked = array if len(array) == len(rows) else array[rows % len(array)]
        return picked.astype(native_dtype(shape.element_type))

    def _inputs(self, trial: Trial) -> tuple[Input, ...]:
        arguments = signature_of(self.stages.before).arguments.values()
        return tuple(
            Input(
                leaf.name_or(f"argument {leaf.number}"),
                leaf.value.instruction.parameter_number,
                str(leaf.value.shape),
                self._native(array, leaf.value.shape),
                position in self.generator.bounds,
            )
            for position, (leaf, array) in enumerate(zip(arguments, trial.inputs, strict=True))
            if array is not None
        )
