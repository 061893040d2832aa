"""Gives a collective its sentence."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

from hlolint.analysis.reasons.evidence import End, ends, ends_of_collective, evidence_of, is_users_call
from hlolint.analysis.reasons.marks import makers
from hlolint.analysis.reasons.matching import ALL_SIGNS, Fit, Matcher
from hlolint.analysis.reasons.merging import merged
from hlolint.analysis.reasons.needs import SUMS, Need
from hlolint.analysis.reasons.sentences import Detail, Reason, Sentence, written_by_user
from hlolint.analysis.reasons.weights import Weights, argument_behind
from hlolint.analysis.splits import ShardingAccount
from hlolint.dump import Program
from hlolint.graph import Value, device_grid, value_graph
from hlolint.hlo import Instruction, Mesh
from hlolint.wording import plural

_DETAILS = (
    Detail(),
    Detail(origins=False),
    Detail(origins=False, names=False),
    Detail(origins=False, specs=False),
    Detail(origins=False, names=False, lines=False),
    Detail(origins=False, names=False, specs=False),
    Detail(origins=False, names=False, specs=False, lines=False),
)


class Explainer:
    def __init__(self, program: Program, mesh: Mesh) -> None:
        self._program, self._mesh = program, mesh

    def reason(self, collective: Instruction, kind: str, axes: tuple[str, ...]) -> Reason | None:
        """Of a collective or a send over these mesh axes. Where it has several arrays, that of the largest."""
        op = value_graph(collective.module).value(collective)
        arrays = op.operands if collective.has("variadic") and kind != "all-to-all" else op.operands[:1]
        if not arrays or not axes:
            return None
        if not collective.module.is_partitioned:
            return written_by_user(collective.op_name, "+".join(axes))
        number = max(range(len(arrays)), key=lambda n: arrays[n].shape.bytes) if len(arrays) > 1 else 0
        reason = self._explain(op, number, kind, axes) or self._without_need(op, number, kind, axes)
        if reason and len(arrays) > 1:
            others = plural(len(arrays) - 1, "other array")
            return reason._replace(text=f"{reason.text}; the same collective also carries {others}")
        return reason

    def _without_need(self, op: Value, number: int, kind: str, axes: tuple[str, ...]) -> Reason | None:
        name = op.instruction.op_name
        if is_users_call(name) or device_grid(self._program.first).partitions == 1:
            return written_by_user(name, "+".join(axes))
        if kind == "all-gather" and self._needs:  # the second half of an all-reduce
            halves = (found for found in makers(op.operands[number]) if found.opcode == "reduce-scatter")
            if half := next(halves, None):
                return self._explain(half, half.path[-1] if half.path else 0, "reduce-scatter", axes)
        return None

    def _explain(self, op: Value, number: int, kind: str, axes: tuple[str, ...]) -> Reason | None:
        return self._needs.explain(op, number, kind, axes) if self._needs else None

    @cached_property
    def _needs(self) -> "_GlobalModule | None":
        program = self._program
        module = program.propagated or program.before
        if module is None:
            return None
        is_stated = module is program.propagated
        return _GlobalModule(ShardingAccount(module, self._mesh, program.per_device, is_stated=is_stated))


class _GlobalModule:
    """The stage with global shapes, whose needs the collectives meet."""

    def __init__(self, account: ShardingAccount) -> None:
        self._account, self._matcher, self._weights = account, Matcher(account), Weights(account)
        self._ends: dict[Need, set[End]] = {}

    def explain(self, op: Value, number: int, kind: str, axes: tuple[str, ...]) -> Reason | None:
        devices = prod(self._account.mesh.axis(name).size for name in axes)
        match = self._matcher.match(evidence_of(op, number, kind, axes, devices))
        if match is None:
            return None
        fit, needs = match
        for reached in ends_of_collective(op, number) if len(needs) > 1 else ():  # equal layers differ in their weights
            needs = [need for need in needs if reached & self._ends_of(need)] or needs
            if len(needs) == 1:
                break
        is_one_array = len({(need.cause, need.value) for need in needs}) == 1 and needs[0].cause not in SUMS
        if is_one_array and fit.signs == ALL_SIGNS:
            needs = needs[:1]  # one collective serves several readers of the same array
        return self._common_reason(needs, kind, axes, fit)

    def _ends_of(self, need: Need) -> set[End]:
        if need not in self._ends:
            if need.result is not None:
                self._ends[need] = {("result", need.result)}
            elif need.cause in (*SUMS, "written") and (weights := self._weights.gradient_of(need.op)):
                self._ends[need] = ends("updates", weights)
            elif need.cause in SUMS:
                self._ends[need] = ends("made from", map(argument_behind, need.op.operands))
            else:
                self._ends[need] = ends("sends", [argument_behind(need.value)])
                self._ends[need] |= ends("used with", map(argument_behind, need.op.operands))
        return self._ends[need]

    def _common_reason(self, needs: Sequence[Need], kind: str, axes: tuple[str, ...], fit: Fit) -> Reason | None:
        """The fullest sentence that is true of all the needs that fit equally well."""
        account = self._account
        is_declared = (need.cause == "halo" and account.stated(account.holder(need.value)) for need in needs)
        is_sure = fit.is_known and (account.is_stated or fit.has_size or all(is_declared))
        for detail in _DETAILS:
            detail = detail._replace(inferred=is_sure)
            if reason := merged(Sentence(account, self._weights, need, axes, detail).reason(kind) for need in needs):
                return reason
        return None
