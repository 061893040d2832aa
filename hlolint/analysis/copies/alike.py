"""A quick test for values that are equal along a mesh axis. It stops at the first sign of a difference."""

from collections.abc import Hashable

from hlolint.analysis import replication
from hlolint.analysis.replication import differing_pair, group_labels, groups_along
from hlolint.graph import Collective, Search, Value, device_grid, value_graph
from hlolint.hlo import Instruction, Module
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import layer_kind
from hlolint.hlo.ops import COLLECTIVES


def kind_of(product: Instruction) -> Hashable:
    """The same for a product in each of a model's equal layers."""
    op_name, source, frame_id = product.metadata
    return product.shape, *[operand.shape for operand in product.operands], layer_kind(op_name), frame_id or source


def first_array(op: Value) -> Value:
    """A library call also returns its workspace."""
    return op._replace(path=(0,)) if op.shape.is_tuple else op


def runs_along(collective: Instruction, axis: AxisRef) -> bool:
    """Whether it joins devices that have different places on the axis."""
    groups = Collective(collective).groups
    if groups.factors is not None and not collective.opcode.startswith("collective-permute"):
        return any(stride < axis.size * axis.stride and axis.stride < size * stride for size, stride in groups.factors)
    return any(len({member // axis.stride % axis.size for member in group}) > 1 for group in groups.members)


class Alike:
    """For a module with one device's shapes. `before` has the shardings of its arguments."""

    def __init__(self, module: Module, before: Module | None, axis: AxisRef) -> None:
        self._before, self._axis = before, axis
        self._graph, self._grid = value_graph(module), device_grid(module)
        self.groups = groups_along([axis.factor], self._grid.devices)
        self._search = Search(self._inputs, self._judge)
        self._differing_kinds: set[Hashable] = set()

    def passes(self, value: Value) -> bool:
        return self._search.passes(self._graph.producer(value))

    def passes_product(self, product: Instruction) -> bool:
        """The answer for one layer ends the searches that reach the same product in another layer."""
        is_alike = self.passes(first_array(self._graph.value(product)))
        if not is_alike:
            self._differing_kinds.add(kind_of(product))
        return is_alike

    def _inputs(self, value: Value) -> list[Value]:
        return list(map(self._graph.producer, self._graph.inputs(value)))

    def _judge(self, value: Value) -> bool | None:
        op = value.instruction
        if op.opcode in COLLECTIVES:
            return self._judge_collective(op)
        if value.is_argument:
            pieces = replication.input_labels(value, self._before)
            is_across_replicas = self._axis.size * self._axis.stride > self._grid.partitions
            return pieces is not None and not is_across_replicas and not differing_pair(pieces, self.groups)
        if op.has("contracts"):
            return False if kind_of(op) in self._differing_kinds else None
        is_index = value.shape.size == 1 and value.shape.element_type.startswith(("s", "u", "pred"))
        if is_index and (known := replication.indices_of(op.module).of(value)):
            return not differing_pair(known.may, self.groups)
        return False if op.opcode in ("partition-id", "replica-id") or op.gives_new_data else None

    def _judge_collective(self, op: Instruction) -> bool | None:
        if not runs_along(op, self._axis):
            return None
        if not op.opcode.startswith(("all-gather", "all-reduce")):
            return False
        return None if differing_pair(group_labels(Collective(op).groups), self.groups) else True
