"""Where the time of a step goes, by op, source line, layer and phase. Plain data, so that it outlives its program."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hlolint.analysis import reasons
from hlolint.analysis.attribution import Attribution, attribution_of
from hlolint.analysis.step.account import Step
from hlolint.analysis.step.kernels import Kernel
from hlolint.analysis.step.pricing import Price
from hlolint.analysis.step.schedule import Wait
from hlolint.analysis.step.totals import StepTotals, step_totals
from hlolint.analysis.traffic import Pattern, Traffic
from hlolint.hlo import Instruction, op_names

Work = Literal["compute", "memory", "unknown", "communication"]
SMALL_OPS = "small ops"
_UNPLACED_SHARE = 0.01
"""The smallest kernels, up to this share of the step, share one row. They are most of the kernels to find lines for."""
_ALWAYS_PLACED = 200


class TimeRow(NamedTuple):
    """Ops of one sort, with one source line, layer and phase."""

    work: Work
    """What bounds a kernel. One whose work is `unknown` has the time of its bytes, which is the least it can take."""
    op: str
    seconds: float
    """What all its runs add to the step. For a collective, that is the exposed part."""
    times: int
    flops: int
    bytes: int
    """To and from memory, or on the wire, in all its runs."""
    instructions: int
    instruction: str
    """The name of the costliest one."""
    origin: Attribution
    hidden_seconds: float = 0.0
    axis: str | None = None
    shape: str | None = None
    reason: str | None = None
    """Why they are there. Where no sentence holds for all, that of the costliest."""


class TimeTable(NamedTuple):
    totals: StepTotals
    rows: tuple[TimeRow, ...]
    """The costliest first. Their seconds add up to the step's."""


def time_table(step: Step) -> TimeTable:
    rows = sorted([*_kernel_rows(step), *_collective_rows(step)], key=lambda row: (-row.seconds, -row.hidden_seconds))
    return TimeTable(step_totals(step), tuple(rows))


def work_of(kernel: Kernel, price: Price) -> Work:
    return "unknown" if kernel.is_opaque else "compute" if price.is_compute_bound else "memory"


def name_of(kernel: Kernel) -> str:
    """As the user knows it: JAX's primitive, or the name of a custom kernel."""
    op = kernel.main_op
    if kernel.is_opaque or not op.module.has_metadata:
        return op.target or op.opcode
    name = op.op_name
    primitive = op_names.primitive(name)
    if kernel.products and primitive == "transpose":  # the compiler folded that into the product
        return "dot_general"
    return primitive if primitive.isidentifier() and not op_names.is_control_flow(name) else op.opcode


class _Run(NamedTuple):
    """All the runs of a kernel."""

    seconds: float
    times: int
    kernel: Kernel
    work: Work


def _kernel_rows(step: Step) -> Iterator[TimeRow]:
    runs = [
        _Run(price.seconds * kernel.runs, kernel.runs, kernel, work_of(kernel, price))
        for kernel, price in step.kernels.values()
    ]
    runs.sort(key=lambda run: -run.seconds)
    remaining, least = step.busy_seconds, _UNPLACED_SHARE * step.seconds
    alike: dict[tuple[Work, str, Attribution], list[_Run]] = {}
    origins, nowhere = _Origins(), Attribution()
    for rank, run in enumerate(runs):
        if rank < _ALWAYS_PLACED or remaining > least or run.work == "unknown":
            key = run.work, name_of(run.kernel), origins.of(run.kernel.main_op)
        else:
            key = run.work, SMALL_OPS, nowhere
        alike.setdefault(key, []).append(run)
        remaining -= run.seconds
    for (work, name, origin), same in alike.items():
        yield TimeRow(
            work,
            name,
            sum(run.seconds for run in same),
            sum(run.times for run in same),
            sum(run.times * product.flops for run in same for product in run.kernel.products),
            sum(run.times * run.kernel.bytes for run in same),
            len(same),
            same[0].kernel.instruction.name,
            origin,
        )


class _Origins:
    """The ops of one line of a layer have the same metadata, so it is read once."""

    def __init__(self) -> None:
        self._known: dict[object, Attribution] = {}

    def of(self, op: Instruction) -> Attribution:
        key: object = None
        if op.module.has_metadata:
            name, source, frame = op.metadata
            has_own_line = (source or frame) and not op_names.is_control_flow(name)
            layer = op_names.scope(name), op_names.phase(name)
            key = (op.full_frame_id(), source, layer, op.computation) if has_own_line else op
        if key not in self._known:
            self._known[key] = attribution_of(op)
        return self._known[key]


def _collective_rows(step: Step) -> Iterator[TimeRow]:
    alike: dict[tuple[str, Pattern, str, Attribution, object], list[Wait]] = {}
    for wait in step.timeline.waits:
        transfer, reason = wait.transfer, step.traffic.reason(wait.transfer)
        key = transfer.kind, transfer.pattern, transfer.shape, step.traffic.origin(transfer)
        alike.setdefault((*key, reason and reasons.form_of(reason)), []).append(wait)
    for (kind, pattern, shape, origin, _), same in alike.items():
        costliest = max(same, key=lambda wait: wait.exposed_seconds).transfer
        reason = _common_reason(step.traffic, same) or step.traffic.reason(costliest)
        yield TimeRow(
            "communication",
            kind,
            sum(wait.exposed_seconds for wait in same),
            sum(wait.transfer.runs.count for wait in same),
            0,
            sum(wait.transfer.wire_bytes * wait.transfer.runs.count for wait in same),
            len(same),
            costliest.instruction.name,
            origin,
            sum(max(wait.seconds - wait.exposed_seconds, 0.0) for wait in same),
            step.traffic.mesh.label(pattern),
            shape,
            reason.text if reason else None,
        )


def _common_reason(traffic: Traffic, waits: list[Wait]) -> "reasons.Reason | None":
    """In the order of their words, so that the forward and the backward pass get the same sentence."""
    found = sorted(filter(None, (traffic.reason(wait.transfer) for wait in waits)), key=lambda reason: reason.text)
    return reasons.merged(found) if found else None
