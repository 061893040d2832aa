"""Judges what lacks one mesh axis, and words the findings."""

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from math import fsum

from hlolint.analysis.advice import Advice
from hlolint.analysis.attribution import attribution_of
from hlolint.analysis.copies import ArgumentUse, MeshUse, named, of_each_kind, repeats_of
from hlolint.analysis.costs import Cost, memory_cost
from hlolint.analysis.saved_stacks import saved_stacks
from hlolint.analysis.splits import overlaps, spell
from hlolint.analysis.step import is_forward
from hlolint.analysis.traffic import Transfer
from hlolint.api import Finding, Instruction, Place, Rule, Severity, called_from, format_bytes, place
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import argument_name

from .activations import WideResult, computed_whole, gathers_into, sent_whole
from .state import Copied, copied_bytes, copied_state

_SHARE_OF_PROGRAM = 0.25
_LEAST_BYTES = 1 << 20  # less is not even a trial of a model
_FORMS_OF_ACTIVATION = 2  # it is live together with a cast, a function of it or its gradient
_RARER_NOTES = 2  # a choice that may be deliberate must cost this many times more
_LEAST_STEP_SECONDS = 0.001
_MOST_PLACES = 3


class Reporter:
    def __init__(self, rule: Rule, use: MeshUse, axis: AxisRef) -> None:
        self._rule, self._use, self._axis = rule, use, axis
        self._name, self._advice = named([axis]), Advice(use.program)
        self._sent = list(sent_whole(use, axis)) if use.step.is_per_device else []
        """Those that no finding has explained yet."""

    def findings(self) -> Iterator[Finding]:
        copied, _ = self._argument_bytes
        if self._sent or self._memory_severity(copied):
            for found in copied_state(self._use, self._axis):
                yield from self._data_parallel(found) if found.kind == "data parallel" else self._state(found)
        yield from self._activations()
        yield from self._stacks()

    @cached_property
    def _argument_bytes(self) -> tuple[int, int]:
        return copied_bytes(self._use, self._axis)

    @cached_property
    def _program_bytes(self) -> int:
        from hlolint.analysis.memory import total_at_most

        return total_at_most(self._use.program) or self._argument_bytes[1]

    def _saved(self, held: float) -> int:
        return int(held - held / self._axis.size)

    def _memory(self, held: float) -> Cost:
        cost = memory_cost(self._saved(held), self._use.program, self._rule.context.topology)
        return cost._replace(basis=f"what a split along {self._name} would free of the {format_bytes(held)}")

    def _memory_severity(self, held: float) -> Severity | None:
        """For this many bytes in copies."""
        saved = self._saved(held)
        if saved < min(self._rule.options["min_bytes"], max(_SHARE_OF_PROGRAM * self._argument_bytes[1], _LEAST_BYTES)):
            return None
        cost = self._memory(held)
        fills_device = cost.machine and (cost.share or 0.0) >= self._rule.options["min_share"]
        if not saved or not (fills_device or saved >= _SHARE_OF_PROGRAM * self._program_bytes):
            return None
        return "warning" if saved >= self._rule.options["min_bytes"] else "note"

    def _judge(self, held: float, transfers: set[Transfer], forms: int = 1) -> tuple[Severity | None, Cost]:
        """By memory or by the time of the collectives, whichever is worse."""
        severity, cost = self._memory_severity(held * forms), self._memory(held)
        if transfers:
            step = self._use.step
            time = step.cost(fsum(step.seconds_of(transfer.instruction) for transfer in transfers))  # in any order
            is_slow = step.seconds >= _LEAST_STEP_SECONDS
            if (time.share or 0.0) >= self._rule.options["min_share"] and (is_slow or held >= _LEAST_BYTES):
                severity = "warning" if is_slow else severity or "note"
            cost = max(cost, time, key=lambda one: one.share or 0.0)
        return severity, cost

    @cached_property
    def _is_repeated(self) -> bool:
        """Whether most of the work is repeated along the axis. A note about its copies would then add nothing."""
        repeats = (repeat for repeat in repeats_of(self._use) if overlaps(self._axis, repeat.axes))
        return any(repeat.share_of_flops > 0.5 for repeat in repeats)

    def _data_parallel(self, copied: Copied) -> Iterator[Finding]:
        held = sum(argument.leaf.local.bytes for argument in copied.state)
        if self._memory_severity(held / _RARER_NOTES) == "warning" and not self._is_repeated:
            at, *related = self._places(copied.state, copied.like)
            yield self._rule.note(
                f"the optimizer state{_common_path(copied.state)} is held in {self._axis.size} copies along "
                f"{self._name}, as in plain data parallelism: {format_bytes(held)} on each device",
                at,
                related=related,
                help=f"if memory is short, split it along {self._name} (ZeRO-1), or split the weights too (FSDP), "
                f"with {self._advice.place_argument()}",
                cause=(copied.kind, self._axis.name),
                data=self._data(held),
                cost=self._memory(held),
            )

    def _state(self, copied: Copied) -> Iterator[Finding]:
        products = [op.instruction for argument in copied.arguments for op, _ in argument.products]
        lines = set(map(_line_of, products)) if self._sent else set()
        sent = [found for found in self._sent if _line_of(found.product) in lines]
        sizes = {argument.leaf.local.size for argument in copied.arguments}
        gathers = set(gathers_into(self._use, self._axis, sizes)) if copied.kind in ("cache", "optimizer") else set()
        severity, cost = self._judge(copied.bytes, _transfers(sent) | gathers)
        if severity is None:
            return
        self._sent = [found for found in self._sent if found not in sent]
        at, *related = self._places(copied.arguments, copied.like)
        uses = self._uses(copied.arguments)
        message, help = self._wording(copied)
        regathered = [f"as a result, their new values are gathered over {self._name} in each step"] if gathers else []
        ops = [found.leaf.value.instruction for found in (*copied.arguments, *copied.state)]
        yield self._rule.finding(
            severity,
            message,
            at.or_line_of(*uses),
            related=[*related, *uses[1:]],
            notes=[*self._traffic(sent), *regathered],
            help=help,
            cause=(copied.kind, self._axis.name),
            involves=[*ops, *self._transfers_at(lines), *(gather.instruction for gather in gathers)],
            data=self._data(copied.bytes),
            cost=cost,
        )

    def _data(self, held: int) -> dict[str, object]:
        return {"axis": self._axis.name, "devices": self._axis.size, "bytes": held}

    def _uses(self, arguments: Sequence[ArgumentUse]) -> list[Place]:
        """An argument has no line, so those that read it stand in."""
        lines: dict[object, Place] = {}
        for argument in of_each_kind(arguments)[:_MOST_PLACES]:
            reads = (op.instruction for op, _ in argument.reads if is_forward(op))
            if op := min(reads, key=lambda op: op.has("elementwise"), default=None):
                spot = place(op, f"reads `{self._use.arguments.name(argument)}`")
                lines.setdefault(spot.source, spot)
        return [spot for spot in lines.values() if spot.source]

    def _transfers_at(self, lines: set[Hashable]) -> Iterator[Instruction]:
        """Those over the axis, which the products on these lines bring."""
        traffic = self._use.step.traffic
        for pattern, transfers in traffic.by_pattern.items() if lines else ():
            if self._axis.name in (traffic.mesh.names[axis] for axis in traffic.mesh.axes_of(pattern)):
                yield from (found.instruction for found in transfers if _line_of(found.instruction) in lines)

    def _places(self, arguments: Sequence[ArgumentUse], like: ArgumentUse | None) -> list[Place]:
        shown = [*of_each_kind(arguments)[:_MOST_PLACES], *([like] if like else [])]
        return [
            place(found.leaf.value.instruction, f"`{found.leaf.name}` is {spell(found.spec)}", focus="shape")
            for found in shown
        ]

    def _wording(self, copied: Copied) -> tuple[str, str]:
        axis, how = self._name, self._advice.place_argument()
        held, size = f"held in {self._axis.size} copies along {axis}", f"{format_bytes(copied.bytes)} on each device"
        if copied.kind == "optimizer":
            return (
                f"the optimizer state{_common_path(copied.arguments)} is {held}, which splits its weights: {size}",
                f"give each of its arrays the sharding of its weight, with {how}",
            )
        first, *others = dict.fromkeys(map(self._use.arguments.name, copied.arguments))
        names = f"`{first}`" + (f" and {len(others)} more are" if others else " is")
        them = "them" if others else "it"
        if copied.kind == "cache":
            is_batch = copied.like is not None and copied.like.role == "data"
            part = "the batch" if is_batch else "the heads of the weights"
            return (
                f"{names} {held}, which splits {part}: {size}",
                f"split {them} along {axis} in the same way, with {how}",
            )
        why = "which splits other weights" if copied.kind == "weights" else "though each device reads only its own part"
        with_state = ", with the optimizer state" if copied.state else ""
        return (
            f"{names} {held}, {why}: {size}{with_state}",
            f"split {them} along {axis}, with {how}; if the specs come from logical axis rules, add {axis} to the rule",
        )

    def _traffic(self, sent: Sequence[WideResult]) -> list[str]:
        transfers = _transfers(sent)
        if not transfers:
            return []
        size, runs = (
            format_bytes(max(found.bytes for found in sent)),
            sum(transfer.runs.count for transfer in transfers),
        )
        verb = " or ".join(
            sorted({"summed" if transfer.kind == "all-reduce" else "gathered" for transfer in transfers})
        )
        times = "once" if runs == 1 else f"{runs:,} times"
        return [f"as a result, activations of up to {size} are {verb} over {self._name} {times} a step"]

    def _activations(self) -> Iterator[Finding]:
        by_line: dict[Hashable, list[WideResult]] = {}
        least = self._rule.options["min_bytes"] / _FORMS_OF_ACTIVATION
        for found in (*self._sent, *computed_whole(self._use, self._axis, least)):
            by_line.setdefault(_line_of(found.product), []).append(found)
        for sent in by_line.values():
            forward = [found for found in sent if not found.is_backward]
            largest = max(forward, key=lambda found: found.bytes, default=None)
            if largest and (finding := self._activation(largest, sent)):
                yield finding

    def _activation(self, largest: WideResult, sent: Sequence[WideResult]) -> Finding | None:
        from hlolint.analysis.copies import Constraints

        constraints = Constraints(self._use, self._axis)
        origins = self._use.origins(largest.product, 1 if largest.transfer else self._axis.size)
        constraint = next((found for origin in origins for found in constraints.after(origin)), None)
        if constraint is None:
            return None  # an op needs it whole, or the user wrote the collective
        if any(weight.dims == constraint.value.shape.dims for weight in self._use.arguments.having("weight")):
            return None  # a gradient, in a dump that names no phases
        severity, cost = self._judge(largest.bytes, _transfers(sent), _FORMS_OF_ACTIVATION)
        if severity is None:
            return None
        at = place(constraint.value.instruction, f"{spell(constraint.spec)} lacks {self._name}", focus="sharding")
        return self._rule.finding(
            severity,
            f"this {constraint.noun} lacks {self._name}, so {constraint.value.shape} is held in {self._axis.size} "
            f"copies along it: {format_bytes(largest.bytes)} on each device",
            at,
            related=[*called_from(constraint.value.instruction), place(largest.product, "computed here")],
            notes=self._traffic(sent),
            help=constraint.fix(self._name),
            cause=(at.source, self._axis.name),
            involves=[
                *(transfer.instruction for transfer in _transfers(sent)),
                *(found.product for found in sent),
                *self._repeated_with_batch(),
            ],
            data=self._data(largest.bytes),
            cost=cost,
        )

    def _repeated_with_batch(self) -> Iterator[Instruction]:
        """Constraints that lose the axis of the batch are one mistake, wherever its work is then repeated."""
        if self._use.arguments.split_data(self._axis):
            repeats = (repeat for repeat in repeats_of(self._use) if overlaps(self._axis, repeat.axes))
            yield from (repeat.products[0].instruction for repeat in repeats)

    def _stacks(self) -> Iterator[Finding]:
        module = self._use.per_device
        saved = saved_stacks(module, self._rule.options["min_bytes"]) if module else ()
        large = (stack.array for stack in saved if not stack.invariant)
        stacks = [stack for stack in large if module and self._use.alike(self._axis, module).passes(stack)]
        held = sum(stack.shape.bytes for stack in stacks)
        if stacks and self._memory_severity(held / _RARER_NOTES) and not self._is_repeated:
            largest = max(stacks, key=lambda stack: stack.shape.bytes)
            how = self._advice.reshard()
            yield self._rule.note(
                f"the activations that a scan saves for the backward pass are held in {self._axis.size} copies along "
                f"{self._name}: {format_bytes(held)} on each device",
                place(largest.instruction, f"{largest.shape} is the same along {self._name}", focus="shape"),
                help=f"if memory is short, split the sequence or the features along {self._name} between layers, with {how}",
                cause=("stack", self._axis.name),
                data=self._data(held),
                cost=self._memory(held),
            )


def _transfers(results: Sequence[WideResult]) -> set[Transfer]:
    return {found.transfer for found in results if found.transfer}


def _line_of(op: Instruction) -> Hashable:
    found = attribution_of(op)
    return found.source, found.callers[: found.helper_count + 1]


def _common_path(arguments: Sequence[ArgumentUse]) -> str:
    """Such as " in `state.opt_state`". Empty where the dump has no names."""
    paths = [re.split(r"(?=[\[.])", argument.leaf.name) for argument in arguments]
    shared = takewhile(lambda keys: len(set(keys)) == 1, zip(*paths, strict=False))
    common = "".join(keys[0] for keys in shared)
    return f" in `{common}`" if common and argument_name(arguments[0].leaf.value.instruction.op_name) else ""
