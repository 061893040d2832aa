"""Puts a need into words."""

import os
from math import prod
from typing import Literal, NamedTuple

from hlolint.analysis.attribution import Attribution, attribution_of
from hlolint.analysis.reasons.marks import full_name
from hlolint.analysis.reasons.needs import SUMS, Need, uneven
from hlolint.analysis.reasons.weights import Weights, argument_behind, first_reader, is_only_returned, one_of
from hlolint.analysis.splits import ShardingAccount, Spec, axis_names, is_constraint, spell
from hlolint.graph import Value
from hlolint.hlo.op_names import is_backward, primitive

ReasonKind = Literal[
    "weight gathered",
    "gradient summed",
    "contraction over a split dimension",
    "lookup in a split dimension",
    "operand gathered",
    "change of sharding",
    "op that cannot be split",
    "halo",
    "written by the user",
]
_NOUNS = {
    "reduce": "reduction",
    "dot": "product",
    "ragged-dot": "product",
    "convolution": "convolution",
    "gather": "lookup",
    "dot_general": "product",
    "conv_general_dilated": "convolution",
}
"""By opcode, or by the primitive that made the op."""


class Reason(NamedTuple):
    kind: ReasonKind
    text: str
    is_on_weight: bool = False
    """For a collective that the user wrote: whether it is applied to a weight."""
    weight: str | None = None
    """The path of the weight that is sent, whose gradient is sent, or that the op works with."""
    needed_at: Attribution | None = None
    """The line of the op that the sentence names."""


class Detail(NamedTuple):
    """What a sentence may state. Less is stated where several needs fit, or where a sharding is not confirmed."""

    names: bool = True
    lines: bool = True
    specs: bool = True
    origins: bool = True
    """Who decided a sharding."""
    inferred: bool = True
    """The shardings that no argument or constraint declares."""


def written_by_user(name: str, axes: str, where: str = "") -> Reason:
    call = f"`{primitive(name)}`" if name else "this collective"
    if is_backward(name) and "rematted_computation" not in name:
        text = f"the backward pass of the per-device code{where} runs {call} over `{axes}`"
    else:
        text = f"the code{where} itself calls {call} over `{axes}`"
    return Reason("written by the user", text)


def _line_of(op: Value) -> Attribution:
    """Without the layer and the phase, so that equal layers have equal reasons."""
    return attribution_of(op.instruction)._replace(scope=None, phase=None)


class Sentence:
    """For one need, and the mesh axes of the collective that meets it."""

    def __init__(
        self, account: ShardingAccount, weights: Weights, need: Need, axes: tuple[str, ...], detail: Detail
    ) -> None:
        self._account, self._weights, self._need, self._detail = account, weights, need, detail
        self._names = frozenset(axes) & need.axes
        self._label = "+".join(name for name in axes if name in need.axes)
        self._axes = f"`{self._label}`"
        self._gains_axes = not frozenset(axes) <= need.axes
        self._has_specs = detail.specs and detail.inferred

    def reason(self, kind: str) -> Reason:
        """`kind` is that of the collective."""
        need = self._need
        is_sum = need.cause in SUMS or (need.cause == "written" and "reduce" in kind)
        if is_sum and (weights := self._weights.gradient_of(need.op)):
            reason = self._gradient(weights, kind)
        else:
            reason, weights = self._reason(kind), self._weights_involved()
        return reason._replace(weight=self._path(weights), needed_at=reason.needed_at or _line_of(need.op))

    def _reason(self, kind: str) -> Reason:
        need = self._need
        if need.cause == "written":
            return self._written()
        if need.cause in SUMS:
            return self._sum(kind)
        if need.cause == "halo":
            text = f"{self._op} reads elements of neighbouring devices (a halo) in a dimension that {self._splits}"
            return Reason("halo", text + self._since(need.value))
        if need.cause == "unsplittable":
            text = f"XLA does not split {self._op} along a dimension that {self._splits}"
            return Reason("op that cannot be split", text + self._since(need.value))
        argument = argument_behind(need.value)
        is_gather = kind == "all-gather" or (self._is_step(kind) and need.cause == "operand")
        if is_gather and argument and self._weights.is_weight(argument) and need.result is None:
            return self._weight(argument, kind)
        return self._operand(kind) if need.cause == "operand" else self._change()

    def _weights_involved(self) -> list[Value]:
        need = self._need
        if need.result is not None:
            return list(filter(None, [self._weights.replaced_by(need.result)]))
        arguments = filter(None, map(argument_behind, [need.value, *self._inputs]))
        return [found for found in arguments if self._weights.is_weight(found)][:1] or self._gradient_made

    def _path(self, weights: list[Value]) -> str | None:
        names = list(filter(None, map(self._weights.name, weights)))
        return one_of(names) if len(names) == len(weights) else None

    @property
    def _inputs(self) -> list[Value]:
        need = self._need
        return need.op.operands[:2] if need.op.instruction.has("contracts") else [need.value]

    @property
    def _gradient_made(self) -> list[Value]:
        return self._weights.gradient_of(self._need.op) if self._need.op.instruction.has("contracts") else []

    @property
    def _splits(self) -> str:
        return f"{self._axes} splits"

    @property
    def _op(self) -> str:
        return self._described(self._need.op)

    def _described(self, op: Value) -> str:
        instruction, name = op.instruction, primitive(op.instruction.op_name).removeprefix("aten__")
        if instruction.has("full-to-shard") or name == "shard_map":
            return f"the `shard_map`{self._at(op)}"
        if is_constraint(instruction):
            return f"the constraint{self._at(op)}"
        noun = _NOUNS.get(op.opcode) or _NOUNS.get(name)
        if noun is None and not (self._detail.lines or self._detail.specs):
            return "an op"
        return f"the {noun or f'`{name or instruction.target or op.opcode}`'}{self._at(op)}"

    def _at(self, op: Value) -> str:
        origin = attribution_of(op.instruction) if self._detail.lines else None
        if origin and origin.source and not (origin.is_whole_model and origin.scope):
            return f" at {os.path.basename(origin.source.file)}:{origin.source.line}"
        return f" in `{origin.scope}`" if origin and origin.scope else ""

    def _named(self, arguments: list[Value], otherwise: str) -> str:
        """For what is one of these arguments."""
        first = arguments[0]
        name = self._path(arguments) if self._detail.names else None
        layer = self._weights.layer(first) if self._detail.names and len(arguments) == 1 else None
        if name:
            return f"`{name}` of `{layer}`" if layer else f"`{name}`"
        if self._detail.specs and all(other.shape.dims == first.shape.dims for other in arguments):
            otherwise += f" of shape {list(first.shape.dims)}"
        return f"{otherwise} in `{layer}`" if layer else otherwise

    def _argument(self, argument: Value) -> str:
        return self._named([argument], "an argument")

    def _origin(self, value: Value) -> str:
        """Such as ` (set by the constraint at mlp.py:12)`."""
        is_wanted = self._detail.origins and self._detail.inferred
        decider = self._account.decided_by(value, self._names) if is_wanted else None
        if decider is None:
            return ""
        if not decider.is_argument:
            return f" (set by {self._described(decider)})" if self._at(decider) else ""
        return "" if decider == argument_behind(value) else f" (split like {self._argument(decider)})"

    def _stated(self, value: Value, role: str) -> str:
        """Such as "`w` is P('data', None)". An argument is given as the user wrote it, if that split still holds."""
        spec = self._account.spec(value) or ()
        argument = argument_behind(value)
        declared = self._account.spec(argument) if argument else None
        if argument and declared and axis_names(declared) == axis_names(spec):
            return f"{self._argument(argument)} is {spell(declared)}"
        return f"{self._argument(argument) if argument else role} is {spell(spec)}{self._origin(value)}"

    def _since(self, *values: Value) -> str:
        if not (self._has_specs and values):
            return ""
        roles = ["its input", "the other input"]
        ordered = sorted(values, key=lambda value: argument_behind(value) is not None)
        return ", since " + " and ".join(map(self._stated, ordered, roles))

    def _is_step(self, kind: str) -> bool:
        return kind == "collective-permute" and not self._gains_axes

    def _in_steps(self, kind: str) -> str:
        return "; the compiler does this in steps, while the product runs" if self._is_step(kind) else ""

    def _telling_inputs(self) -> list[Value]:
        """Those that the axes split, and a weight even if they do not: it may be the weight that lacks them."""
        specs = ((value, self._account.spec(value)) for value in self._inputs)
        names = self._names | self._need.other_axes if self._gains_axes else self._names
        return [value for value, spec in specs if spec and (names & axis_names(spec) or argument_behind(value))]

    def _gradient(self, weights: list[Value], kind: str) -> Reason:
        text = f"the gradient of {self._named(weights, 'a weight')} is summed over {self._axes}"
        if self._need.cause == "written":
            text += f" by `{primitive(self._need.op.instruction.op_name) or kind}`{self._at(self._need.op)}"
            return Reason("gradient summed", text)
        text += ", since each device computes it from only its part of the data"
        return Reason("gradient summed", text + self._origin(self._need.value) + self._in_steps(kind))

    def _written(self) -> Reason:
        need = self._need
        reason = written_by_user(full_name(need.op), self._label, self._at(need.op))
        argument = argument_behind(need.value)
        if argument is None:
            return reason
        text = f"{reason.text}, on {self._argument(argument)}"
        return reason._replace(text=text, is_on_weight=self._weights.is_weight(argument))

    def _sum(self, kind: str) -> Reason:
        need = self._need
        since = self._since(*self._telling_inputs())
        if need.cause == "lookup":
            verb = "adds up updates" if need.op.opcode == "scatter" else "takes elements"
            text = f"{self._op} {verb} from a dimension that {self._splits}{since}"
            return Reason("lookup in a split dimension", text)
        verb = "runs" if need.op.opcode == "reduce" else "contracts"
        text = f"{self._op} {verb} over a dimension that {self._splits}{since}{self._in_steps(kind)}"
        return Reason("contraction over a split dimension", text)

    def _weight(self, argument: Value, kind: str) -> Reason:
        need, declared = self._need, self._account.spec(argument)
        text = self._named([argument], "a weight")
        if self._detail.specs and declared and self._names <= axis_names(declared):
            text += f" is stored as {spell(declared)}, and"
        op = need.op
        if need.cause == "reshard":
            op = self._account.constrained_by(op) or first_reader(op)
        is_returned = need.cause == "reshard" and not is_constraint(op.instruction) and is_only_returned(op)
        purpose = "the program's result" if is_returned else self._described(op)
        text += f" is gathered over {self._axes} for {purpose}"
        if self._detail.specs and need.wanted and is_constraint(op.instruction):
            text += f", which asks for {spell(need.wanted)}"
        return Reason("weight gathered", text + self._in_steps(kind), needed_at=_line_of(op))

    def _operand(self, kind: str) -> Reason:
        need, text = self._need, self._op
        if self._detail.names and (weights := self._gradient_made):
            text += f", which gives the gradient of {self._named(weights, 'a weight')},"
        is_whole = kind == "all-gather" or self._is_step(kind)
        text += f" needs an input {'whole' if is_whole else 'split in another way'} along {self._axes}"
        if self._has_specs:
            others = [value for value in self._telling_inputs() if value != need.value]
            text += ", since " + self._stated(need.value, "that input")
            text += "".join(f" and {self._stated(value, 'the other')}" for value in others)
            result = self._account.spec(need.op)
            is_contested = any(self._names & axis_names(self._account.spec(value) or ()) for value in others)
            if not is_contested and result and self._account.is_stated:
                text += f" and the result is {spell(result)}"
        return Reason("operand gathered", text + self._in_steps(kind))

    def _change(self) -> Reason:
        need = self._need
        wanted: Spec | None = need.wanted or (self._account.spec(need.op) if self._account.is_stated else None)
        argument = argument_behind(need.value)
        subject = self._argument(argument) if argument else "a value"
        if need.result is not None:
            replaced = self._weights.replaced_by(need.result)
            subject = f"the new value of {self._named([replaced], 'an argument')}" if replaced else subject
            purpose = "for the program's result"
        elif need.value == need.op and self._detail.names:
            subject, purpose = f"the result of {self._op}", self._later_constraint()
        else:
            purpose = f"for {self._op} {self._later_constraint()}".strip()
            if need.op.instruction.has("elementwise") and (asking := self._account.constrained_by(need.op)):
                purpose = f"for {self._described(asking)}"
        if self._has_specs:
            origin = "" if need.value == need.op else self._origin(need.value)
            target = spell(wanted) if wanted else "another sharding"
            text = f"{subject} changes from {spell(need.spec)}{origin} to {target} {purpose}"
            return Reason("change of sharding", text.strip() + self._uneven())
        text = f"{subject} changes its split over {self._axes} {purpose}".strip()
        if self._detail.specs and need.is_guess and wanted:
            text += f", which {'asks for' if need.result is None else 'is'} {spell(wanted)}"
        return Reason("change of sharding", text)

    def _uneven(self) -> str:
        need = self._need
        for size, axes in (uneven(need.value, need.spec) or uneven(need.op, self._account.spec(need.op) or ())).items():
            if self._names & axis_names([axes]):
                return f"; a dimension of {size} does not divide into {prod(axis.size for axis in axes)} equal parts"
        return ""

    def _later_constraint(self) -> str:
        op = self._need.op
        constraint = self._account.constrained_by(op) if self._detail.origins and self._detail.inferred else None
        return f"(set by {self._described(constraint)})" if constraint and constraint != op else ""
