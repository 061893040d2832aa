"""Finds, in the module with global shapes, where the products that devices repeat lost their mesh axis."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from hlolint.analysis.advice import is_in_shard_map
from hlolint.analysis.attribution import attribution_of, wrapper_call
from hlolint.analysis.copies.alike import runs_along
from hlolint.analysis.copies.arguments import ArgumentUse
from hlolint.analysis.copies.constraints import Constraint, Constraints
from hlolint.analysis.copies.mesh_use import MeshUse
from hlolint.analysis.copies.repeats import Repeat
from hlolint.analysis.reasons import argument_behind
from hlolint.analysis.splits import Uneven, cut_unevenly, is_constraint, overlaps
from hlolint.analysis.step import is_forward, phase_of
from hlolint.graph import Value, runs_of, walk

_MOST_KINDS = 24
_MOST_STEPS = 3000


class Loss(NamedTuple):
    kind: Literal[
        "constraint", "reshape", "lookup", "collective", "shard_map", "data", "weights", "optimizer", "unknown"
    ]
    values: tuple[Value, ...] = ()
    """The ops or the arguments at fault, the likeliest first."""
    constraints: tuple[Constraint, ...] = ()
    arguments: tuple[ArgumentUse, ...] = ()
    uneven: Uneven | None = None


def loss_of(use: MeshUse, repeat: Repeat) -> Loss:
    return _Search(use, repeat).loss() if use.has_global_shapes else Loss("unknown")


class _Search:
    def __init__(self, use: MeshUse, repeat: Repeat) -> None:
        self._use, self._repeat, self._axis = use, repeat, repeat.axes[0]
        self._graph, self._constraints = use.account.graph, Constraints(use, repeat.axes[0])
        origins = [found for kind in repeat.kinds[:_MOST_KINDS] for found in use.origins(kind.instruction, repeat.ways)]
        self._products = list(dict.fromkeys(op for op in origins if is_forward(op))) or origins

    def loss(self) -> Loss:
        """The suspects, in the order in which they are likely for this kind of axis."""
        if not self._products:
            return Loss("unknown")
        suspects = [self._in_shard_map, self._in_optimizer, self._at_reshape]
        if self._use.arguments.split_data(self._axis):
            suspects += [self._at_dropping_constraint, self._at_any_constraint, self._at_data, self._at_lookup]
        elif self._repeat.is_whole_model:
            suspects += [self._at_dropping_constraint, self._at_data, self._at_any_constraint, self._at_lookup]
        else:
            suspects += [self._at_weights, self._at_dropping_constraint, self._at_weights_constraint]
            suspects += [self._at_any_constraint]
        return next(filter(None, (suspect() for suspect in suspects)), Loss("unknown"))

    @cached_property
    def _behind(self) -> list[Value]:
        """What the products are computed from, nearest first, back to where the axis is in use."""

        def earlier(value: Value) -> Iterator[Value]:
            if not self._is_end(value):
                yield from (found for found in self._graph.inputs(value) if found.shape.rank or found.shape.is_tuple)

        return list(islice(walk(self._products, earlier), _MOST_STEPS))

    def _is_end(self, value: Value) -> bool:
        op = value.instruction
        if op.has("collective"):
            return runs_along(op, self._axis)
        if is_constraint(op):
            return self._constraints.has_axis(self._use.account.stated(value))
        return op.has("contracts") and value not in self._products and self._constraints.arrives_split(value)

    def _in_shard_map(self) -> Loss | None:
        if not is_in_shard_map(self._products[0].instruction):
            return None
        inside = list(islice(walk(self._products, self._inside_region), _MOST_STEPS))
        exchanges = [value for value in inside if value.instruction.has("collective") and self._is_end(value)]
        if exchanges := [value for value in exchanges if not self._is_weight(value)] or exchanges:
            return Loss("collective", tuple(exchanges))
        cuts = tuple(value for value in inside if value.instruction.has("full-to-shard"))
        is_manual = any(self._is_manual(cut) for cut in cuts)
        return Loss("shard_map", cuts) if is_manual else None

    def _inside_region(self, value: Value) -> list[Value]:
        op = value.instruction
        is_end = op.has("full-to-shard") or (op.has("collective") and self._is_end(value))
        return [] if is_end else [found for found in self._graph.inputs(value) if found.shape.size > 1]

    def _is_manual(self, cut: Value) -> bool:
        """A `shard_map` can leave some axes to the compiler."""
        listed = cut.instruction.frontend_attributes.get("xla.sdy.manual_axes")
        return listed is None or f'"{self._axis.name}"' in listed

    def _in_optimizer(self) -> Loss | None:
        """As with Muon or Shampoo, whose products work on the summed gradients."""
        if any(phase_of(op) for op in self._products):
            return None
        sizes = {operand.shape.size for op in self._products for operand in op.operands}
        state = [found for found in self._reached("optimizer") if found.leaf.value.shape.size in sizes]
        return _at_arguments("optimizer", state)

    def _at_reshape(self) -> Loss | None:
        for value in self._behind:
            uneven = cut_unevenly(self._use.account, value)
            if uneven and overlaps(self._axis, uneven.axes) and uneven.ways == uneven.kept_ways * self._axis.size:
                return Loss("reshape", (value,), uneven=uneven)
        return None

    @cached_property
    def _lacking(self) -> list[Constraint]:
        """The constraints without the axis. Those in the layers' loop come first, and then the earliest."""
        after = (found for product in self._products for found in self._constraints.after(product))
        behind = filter(None, map(self._constraints.lacking, self._behind))
        found = {constraint.value.instruction: constraint for constraint in (*after, *behind)}

        def order(constraint: Constraint) -> tuple[bool, int, int, int]:
            op = constraint.value.instruction
            return not is_forward(constraint.value), -runs_of(op.computation).count, op.computation.index, op.line or 0

        return sorted(found.values(), key=order)

    def _at_dropping_constraint(self) -> Loss | None:
        return _at_constraints([found for found in self._lacking if found.drops and not self._is_weight(found.value)])

    def _at_weights_constraint(self) -> Loss | None:
        return _at_constraints([found for found in self._lacking if found.drops])

    def _at_any_constraint(self) -> Loss | None:
        """On Explicit axes every op has one, which only repeats what its operands have."""
        written = (found for found in self._lacking if found.is_written and not self._is_weight(found.value))
        return _at_constraints(list(written))

    def _at_data(self) -> Loss | None:
        return _at_arguments("data", self._reached("data"))

    def _at_lookup(self) -> Loss | None:
        """Rows that are picked from a split array, as for a shuffled minibatch, arrive on every device."""
        has_axis, spec = self._constraints.has_axis, self._use.account.spec
        lookups = (value for value in self._behind if value.opcode == "gather" and value.operands)
        losing = [value for value in lookups if has_axis(spec(value.operands[0])) and not has_axis(spec(value))]
        return Loss("lookup", (max(losing, key=lambda value: value.shape.bytes),)) if losing else None

    def _at_weights(self) -> Loss | None:
        read = {argument_behind(operand) for product in self._products for operand in product.operands}
        weights = self._use.arguments.having("weight", "cache")
        return _at_arguments("weights", [w for w in weights if w.leaf.value in read and not w.has(self._axis)])

    def _reached(self, role: Literal["data", "optimizer"]) -> list[ArgumentUse]:
        behind = set(self._behind)
        found = self._use.arguments.having(role)
        return [argument for argument in found if argument.leaf.value in behind and not argument.has(self._axis)]

    def _is_weight(self, value: Value) -> bool:
        return argument_behind(value) in self._weights

    @cached_property
    def _weights(self) -> set[Value]:
        return {weight.leaf.value for weight in self._use.arguments.having("weight")}


def _at_constraints(constraints: list[Constraint]) -> Loss | None:
    lines: dict[object, Constraint] = {}
    for found in constraints:
        op = found.value.instruction
        lines.setdefault((attribution_of(op).source or op, wrapper_call(op)), found)
    return Loss("constraint", tuple(found.value for found in constraints), tuple(lines.values())) if lines else None


def _at_arguments(kind: Literal["data", "weights", "optimizer"], arguments: list[ArgumentUse]) -> Loss | None:
    ordered = tuple(sorted(arguments, key=lambda argument: -argument.leaf.local.bytes))
    return Loss(kind, tuple(argument.leaf.value for argument in ordered), arguments=ordered) if ordered else None
