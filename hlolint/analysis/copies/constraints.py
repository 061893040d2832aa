"""The sharding constraints that lack a mesh axis, and the spec that would keep it."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from hlolint.analysis.copies.mesh_use import MeshUse
from hlolint.analysis.splits import Spec, is_constraint, is_result_sharding, overlaps, spell, ways_of
from hlolint.graph import Value, walk
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import primitive

_MOST_STEPS = 60
_WRITTEN = ("sharding_constraint", "reshard", "")


class Constraint(NamedTuple):
    value: Value
    spec: Spec
    drops: bool
    """Whether the array would have the axis without it."""
    better: Spec | None
    """With the axis, if it is clear which dimension should have it."""

    @property
    def is_written(self) -> bool:
        """As against the `out_sharding` of an op on Explicit axes, given or not."""
        return primitive(self.value.instruction.op_name) in _WRITTEN

    @property
    def noun(self) -> str:
        if is_result_sharding(self.value.instruction):
            return "entry of `out_shardings`"
        name = primitive(self.value.instruction.op_name)
        return "`reshard`" if name == "reshard" else "constraint" if self.is_written else "`out_sharding`"

    def fix(self, axis: str) -> str:
        example = f", as in `{spell(self.better)}`" if self.better else ""
        return f"add {axis} to this {self.noun}{example}; if its spec comes from logical axis rules, add it to the rule"


class Constraints:
    def __init__(self, use: MeshUse, axis: AxisRef) -> None:
        self._use, self._account, self._graph, self._axis = use, use.account, use.account.graph, axis

    def has_axis(self, spec: Spec | None) -> bool:
        return any(overlaps(self._axis, axes) for axes in spec or ())

    def lacking(self, value: Value) -> Constraint | None:
        """None for any other value."""
        op = value.instruction
        spec = (
            self._account.stated(value) if value.shape.rank and (is_constraint(op) or is_result_sharding(op)) else None
        )
        if spec is None or self.has_axis(spec) or value.own_operand is None:
            return None
        behind = islice(walk([value.own_operand], self._earlier), _MOST_STEPS)
        split = next((found for found in behind if self.arrives_split(found)), None)
        return Constraint(value, spec, split is not None, self._with_axis(value, spec, split))

    def after(self, product: Value) -> Iterator[Constraint]:
        """Those on its result, from which XLA propagates back to it."""
        later = walk([product], lambda value: () if is_constraint(value.instruction) else self._later(value))
        return filter(None, map(self.lacking, islice(later, _MOST_STEPS)))

    def _later(self, value: Value) -> Iterator[Value]:
        for kind, user, _ in self._graph.uses(value):
            keeps_array = user.instruction.has("elementwise") or user.instruction.has("rearranges")
            if kind == "forward" or (kind == "read" and keeps_array):
                yield user

    def _earlier(self, value: Value) -> list[Value]:
        op = value.instruction
        if is_constraint(op) or op.has("contracts") or op.has("shard-to-full") or op.opcode in ("broadcast", "reduce"):
            return []
        if op.opcode == "gather":  # rows from a split table are summed, as in a product
            return value.operands[1:]
        return [found for found in self._graph.inputs(value) if found.shape.rank]

    def arrives_split(self, value: Value) -> bool:
        return self.has_axis(self._own_spec(value))

    def _own_spec(self, value: Value) -> Spec | None:
        """Without what a later constraint decides."""
        if value.instruction.has("contracts"):
            return self._account.from_operands(value, list(map(self._account.spec, value.operands)))
        return self._account.stated(value)

    def _with_axis(self, value: Value, spec: Spec, split: Value | None) -> Spec | None:
        """An axis that splits the data goes on the batch dimension. Another stays where it was, if it can."""
        dims, axis = value.shape.dims, self._use.mesh.axis(self._axis.name)
        index = None
        if data := self._use.arguments.split_data(axis):
            batch = data.dims[data.dimension_of(axis) or 0]
            index = dims.index(batch) if batch in dims else None
        if index is None and split and split.shape.dims == dims:
            index = next(n for n, axes in enumerate(self._own_spec(split) or ()) if overlaps(self._axis, axes))
            if (free := self._batch_of_own_product(value)) is not None and index not in free:
                index = next((n for n in free if dims[n] % ways_of((*spec[n], axis)) == 0), None)
        if index is None or dims[index] % ways_of((*spec[index], axis)):
            return None
        return (*spec[:index], (*spec[index], axis), *spec[index + 1 :])

    def _batch_of_own_product(self, value: Value) -> tuple[int, ...] | None:
        """If it is multiplied with itself, as in `x @ x.mT`: the only dimensions that both sides can have split."""
        forms = dict.fromkeys(islice(walk([value], self._later), _MOST_STEPS))
        for _, product, number in (
            use for form in forms if form.shape.dims == value.shape.dims for use in self._graph.uses(form)
        ):
            if product.opcode == "dot" and all(operand in forms for operand in product.operands):
                return product.instruction.integers("rhs_batch_dims" if number else "lhs_batch_dims")
        return None
