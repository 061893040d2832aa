"""Decides how a program can be checked, and on which stages, before anything heavy is loaded."""

from functools import partial

from hlolint.analysis.equivalence.stages import grid_of, has_partitioner_stages
from hlolint.analysis.equivalence.verdict import Limits, Needs, Progress, Verdict
from hlolint.dump import Program
from hlolint.graph import DeviceGrid, trip_count
from hlolint.hlo import Module
from hlolint.interpret.cost import STEP, Effort, elements, estimate, least_work
from hlolint.interpret.errors import CannotRun, OverBudget

RUNS = 12
"""The budget must cover this many runs of both stages, since a difference is only believed after more runs."""
_COMPARING = 12
"""Work for each output element on each device."""
_COPIES = 8 * 12
"""Bytes for each output element on each device, while results are compared."""


def check_program(
    program: Program, limits: Limits, *, is_thorough: bool = False, progress: Progress | None = None
) -> Verdict:
    """Runs a program that is small enough, and proves or samples any other.

    With `is_thorough`, a proof is also tried where it is unlikely to succeed or adds nothing to the verdict's status,
    and a program that cannot be checked is measured in full.
    """
    if missing := missing_stage(program):
        return missing
    ran = run_in_full(program, limits, progress)
    if ran.status == "differs" or not (is_thorough or (ran.status != "agrees" and has_partitioner_stages(program))):
        return ran

    from hlolint.analysis.equivalence.full_size import FullSizeCheck

    check = FullSizeCheck(program, limits, progress)
    if ran.status == "agrees":
        return ran._replace(proved_between=check.proved_between, proof_stop=check.proof_stop)
    verdict = check.verdict(may_sample=bool(ran.needs) or has_partitioner_stages(program))
    if verdict.status != "not-checked":
        return verdict
    if ran.needs and is_thorough:
        ran = _measured(program, limits) or ran
    if has_partitioner_stages(program):
        return verdict._replace(needs=verdict.needs or ran.needs)
    return ran


def _measured(program: Program, limits: Limits) -> Verdict | None:
    """All that a run would need, or else what would stop it anyway."""
    stopped, needs = None, Needs()
    for compiled in dict.fromkeys((program.last, program.partitioned or program.last)):
        try:
            grid = grid_of(program.first, compiled)
            # The last stage is measured before it is seen to be of no use, so it must fit in any case.
            if own := _needs(program.first, compiled, grid, limits, is_exact=True):
                needs = Needs(max(needs.work, own.work), max(needs.memory, own.memory), own.is_enough)
            _prepare(program.first, compiled, grid)
            return _too_large(needs) if needs.work else stopped
        except CannotRun as error:
            stopped = stopped or _stopped(error, limits)
    return stopped


def run_in_full(program: Program, limits: Limits, progress: Progress | None) -> Verdict:
    """With the interpreter."""
    before = program.first
    verdict = _check_stage(program, before, program.last, limits, progress)
    if verdict.status == "not-checked" and not verdict.needs and program.partitioned not in (None, program.last):
        # What stood in the way may be the backend's, and the partitioner's work can be checked without it.
        earlier = _check_stage(program, before, program.partitioned or before, limits, progress)
        if earlier.status != "not-checked":
            return earlier._replace(reason=verdict.reason)
        return earlier if earlier.needs else verdict
    return verdict


def missing_stage(program: Program) -> Verdict | None:
    if has_partitioner_stages(program) and program.propagated and program.partitioned:
        return None
    remedy = "give the whole folder of a compilation that finished, with JAX's compilation cache off"
    if program.before is None:
        return Verdict("not-checked", "the dump lacks the program as it was before optimizations", remedy)
    if not program.last.is_partitioned or program.finished is False:
        return Verdict("not-checked", "the dump lacks the compiled program", remedy)
    return None


def obstacle(program: Program, limits: Limits) -> Verdict | None:
    """What would stop the check of a program that has both stages, as far as is known without running it."""
    found = _obstacle_in(program.first, program.last, limits)
    if found and not found.needs and program.partitioned not in (None, program.last):
        return _obstacle_in(program.first, program.partitioned or program.last, limits)
    return found


def _obstacle_in(before: Module, compiled: Module, limits: Limits) -> Verdict | None:
    try:
        grid = grid_of(before, compiled)
        if needs := _needs(before, compiled, grid, limits, is_exact=False):
            return _too_large(needs)
        _prepare(before, compiled, grid)
    except CannotRun as error:
        return _stopped(error, limits)
    return None


def _check_stage(
    program: Program, before: Module, compiled: Module, limits: Limits, progress: Progress | None
) -> Verdict:
    try:
        grid = grid_of(before, compiled)
        if needs := _needs(before, compiled, grid, limits, is_exact=False):
            return _too_large(needs)

        from hlolint.analysis.equivalence.search import search

        return search(program, before, compiled, grid, limits, progress)
    except CannotRun as error:
        return _stopped(error, limits)


def _prepare(before: Module, compiled: Module, grid: DeviceGrid) -> None:
    from hlolint.interpret.evaluator import prepare

    for module in (before, compiled):
        prepare(module, grid.devices)


def _too_large(needs: Needs) -> Verdict:
    return Verdict("not-checked", "it is too large for the budget", needs=needs)


def _needs(before: Module, compiled: Module, grid: DeviceGrid, limits: Limits, *, is_exact: bool) -> Needs | None:
    """None if a run fits into the limits. Without `is_exact`, measuring stops once it is known not to."""
    allowed = min(limits.work // RUNS, limits.for_trials)
    measure = partial(_cost_of_trial, before, compiled, grid, None if is_exact else allowed)
    cost = measure(has_owners=True)
    # Where the owners are unknown, each device is compared with the whole. No proto is read in vain to find out.
    is_open = is_exact or (cost.work <= allowed and cost.memory <= limits.memory)
    if is_open and not _declares_owners(before) and not compiled.placement.output_sharding:
        cost = measure(has_owners=False)
    if cost.work <= allowed and cost.memory <= limits.memory:
        return None
    loops = (loop for module in (before, compiled) for loop in module.find("while"))
    return Needs(cost.work * RUNS, cost.memory, is_exact and all(trip_count(loop) is not None for loop in loops))


def _stopped(error: CannotRun, limits: Limits) -> Verdict:
    if isinstance(error, OverBudget):
        return Verdict("not-checked", error.reason, needs=Needs(10 * limits.work, is_enough=False))
    return Verdict("not-checked", error.reason, error.remedy, error.detail)


def _cost_of_trial(
    before: Module, compiled: Module, grid: DeviceGrid, give_up_at: int | None, *, has_owners: bool
) -> Effort:
    input_bytes = sum(parameter.shape.bytes for parameter in before.entry.parameters)
    if give_up_at is not None and input_bytes > give_up_at:  # which spares a large model any closer look
        return Effort(input_bytes, input_bytes)
    floor = least_work(before) + least_work(compiled) + grid.devices * STEP
    if give_up_at is not None and floor > give_up_at:
        return Effort(floor, 0)
    outputs = elements((compiled if has_owners else before).entry.root.shape) * grid.devices
    inputs = sum(elements(p.shape) for p in before.entry.parameters) * grid.replicas
    inputs += sum(elements(p.shape) for p in compiled.entry.parameters) * grid.devices
    work, memory = _COMPARING * (inputs + outputs) + grid.devices * STEP, 0
    for module, per_device in ((before, grid.replicas > 1), (compiled, True)):
        if give_up_at is not None and work > give_up_at:
            break
        cost = estimate(module, grid.devices, per_device=per_device, give_up_at=give_up_at)
        work, memory = work + cost.work, max(memory, cost.memory)
    return Effort(max(work, floor, input_bytes), memory + _COPIES * outputs + 16 * inputs)


def _declares_owners(before: Module) -> bool:
    is_free = "true" in before.attributes.get("allow_spmd_sharding_propagation_to_output", "")
    return before.format == "text" and before.entry.root.sharding is not None and not is_free
