"""Which waits could be hidden, and what is in the way."""

from collections.abc import Sequence

from hlolint.analysis.step import Step, Wait
from hlolint.api import Finding, Place, Rule, place
from hlolint.graph import enclosing_loops

from .dependence import Dependence

_WELL_HIDDEN = 1 / 3
_HOPELESS = 1.3  # past this ratio of collectives to compute, overlap is no cure
_NOTHING_HIDDEN = 0.05
_COMBINED = ("all-reduce", "all-gather", "reduce-scatter")
_MOST_EXAMINED = 200  # each takes a walk over its computation
_MOST_COMPARED = 20
_ASYNC_ON_GPU = "remove `--xla_gpu_disable_async_collectives` from `XLA_FLAGS`"
_SCHEDULER_ON_GPU = "add `--xla_gpu_enable_latency_hiding_scheduler=true` to `XLA_FLAGS`"
_ASYNC_ON_TPU = (
    "add `--xla_tpu_enable_async_collective_fusion=true --xla_tpu_enable_async_collective_fusion_fuse_all_gather=true "
    "--xla_tpu_overlap_compute_collective_tc=true --xla_enable_async_all_gather=true` to `LIBTPU_INIT_ARGS`"
)


def exposed(rule: Rule, step: Step) -> Finding | None:
    least = rule.options["min_share"]
    has_no_overlap = step.program.backend == "gpu" and _hidden_share(step.timeline.waits) < _NOTHING_HIDDEN
    least = least / 2 if has_no_overlap else least
    if step.share(step.exposed_seconds) < least or step.communication_seconds > _HOPELESS * step.busy_seconds:
        return None
    dependence = Dependence(step)
    longest = sorted(step.timeline.waits, key=lambda wait: -wait.seconds)[:_MOST_EXAMINED]
    waits = [wait for wait in longest if not _must_run_alone(step, wait)]
    if step.share(sum(wait.exposed_seconds for wait in waits)) < least:
        return None  # this spares a healthy step the reasons of its collectives, which are slow to find
    waits = [wait for wait in waits if _could_overlap(step, wait, dependence, has_no_overlap=has_no_overlap)]
    seconds = min(sum(wait.exposed_seconds for wait in waits), step.busy_seconds)
    if step.share(seconds) < least or _hidden_share(waits) >= _WELL_HIDDEN:
        return None
    worst = _typical(step, waits, dependence)
    obstacle, fix, related = _obstacle(step, worst, dependence)
    kind, axis = worst.transfer.kind, step.traffic.mesh.label(worst.transfer.pattern)
    return rule.finding(
        "warning" if step.is_real_size else "note",
        f"the device waits for collectives that could run beside its compute: {obstacle}",
        place(worst.transfer.instruction, f"it waits for this {kind} over `{axis}`"),
        related=related,
        help=fix,
        cause=obstacle,
        involves=[wait.transfer.instruction for wait in waits],
        cost=step.cost(seconds),
        data={"exposed_share": round(step.share(seconds), 3), "hidden_share": round(_hidden_share(waits), 3)},
    )


def _typical(step: Step, waits: Sequence[Wait], dependence: Dependence) -> Wait:
    """The longest wait with the obstacle that costs the most. The first gather of a step has one of its own."""
    by_obstacle: dict[str, list[Wait]] = {}
    for wait in sorted(waits, key=lambda wait: -wait.exposed_seconds)[:_MOST_COMPARED]:
        by_obstacle.setdefault(_obstacle(step, wait, dependence)[0], []).append(wait)
    return max(by_obstacle.values(), key=lambda same: sum(wait.exposed_seconds for wait in same))[0]


def _hidden_share(waits: Sequence[Wait]) -> float:
    total = sum(wait.seconds for wait in waits)
    return 1 - sum(wait.exposed_seconds for wait in waits) / total if total else 1.0


def _must_run_alone(step: Step, wait: Wait) -> bool:
    """Only some TPUs can run a reduce-scatter beside other work."""
    return step.program.backend == "tpu" and wait.transfer.kind == "reduce-scatter" and wait.done is None


def _could_overlap(step: Step, wait: Wait, dependence: Dependence, *, has_no_overlap: bool) -> bool:
    is_ring_step = wait.transfer.kind == "collective-permute" and bool(enclosing_loops(wait.start))
    if step.traffic.carries_weights(wait.transfer):
        return True
    return (has_no_overlap or is_ring_step) and dependence.spare_seconds(wait) >= wait.exposed_seconds / 2


def _obstacle(step: Step, wait: Wait, dependence: Dependence) -> tuple[str, str, list[Place]]:
    """In words, with its fix and its place."""
    is_gpu, waits = step.program.backend == "gpu", step.timeline.waits
    has_spare_work = dependence.spare_seconds(wait) >= wait.exposed_seconds / 2
    if has_spare_work and is_gpu and all(other.done is None for other in waits):
        fix = f"{_ASYNC_ON_GPU} if it is there, and {_SCHEDULER_ON_GPU}"
        return "the compiler made all of them synchronous", fix, []
    if has_spare_work and is_gpu:
        return "the schedule puts no work between their start and their end", _SCHEDULER_ON_GPU, []
    if has_spare_work:
        return "the compiler runs them alone", _ASYNC_ON_TPU, []
    blocker = dependence.blocker(wait)
    if blocker is None:
        loops = [place(loop, "the loop") for loop in enclosing_loops(wait.start)[:1]]
        fix = "unroll the loop with `unroll=2`, so that" if loops else "split the array into several, so that"
        return (
            "all the work beside them needs their result",
            f"{fix} one part can arrive while another is in use",
            loops,
        )
    related = [place(blocker, "it can start only after this")]
    if blocker.opcode == "opt-barrier":
        return (
            "a barrier holds them back",
            "remove the `optimization_barrier`, or leave their operands out of it",
            related,
        )
    fix = "send each part when it is ready, inside the loop or between the layers, and not all of it at the end"
    if is_gpu and blocker.opcode != "while" and wait.transfer.kind in _COMBINED:
        flag = f"--xla_gpu_{wait.transfer.kind.replace('-', '_')}_combine_threshold_bytes=33554432"
        fix = f"set `{flag}` in `XLA_FLAGS`, so that each part is sent when it is ready"
    return "they start only when the work that they depend on has ended", fix, related
