"""What a scan saves for the backward pass: arrays with a slot for each iteration."""

from collections.abc import Iterator
from typing import NamedTuple

from hlolint.graph import Loop, Value, invariant_values, is_unchanged, trip_count, value_graph
from hlolint.hlo import Module
from hlolint.hlo.op_names import is_backward, is_differentiated
from hlolint.hlo.ops import RESHAPES_AND_CASTS

_MOVES = RESHAPES_AND_CASTS | {"copy"}


class SavedStack(NamedTuple):
    loop: Loop
    array: Value
    """As an iteration leaves it."""

    @property
    def invariant(self) -> Value | None:
        """What each iteration writes into its slot, if that is the same every time."""
        write = self.array.graph.producer(self.array, _MOVES)
        if write.opcode != "dynamic-update-slice" or len(write.operands) < 2:
            return None
        slot = write.operands[1]
        is_one_slot = slot.shape.size * self.array.shape.dims[0] == self.array.shape.size > slot.shape.size
        return slot if is_one_slot and invariant_values(self.loop.body.computation).passes(slot) else None


def saved_stacks(module: Module, least_bytes: float) -> Iterator[SavedStack]:
    for op in module.find("while"):
        if not is_differentiated(op.op_name) or is_backward(op.op_name) or op.shape.bytes < least_bytes:
            continue
        graph = value_graph(module)
        loop = graph.loop(graph.value(op))
        for path, shape in op.shape.indexed_leaves():
            is_stack = shape.rank > 2 and shape.dims[0] == trip_count(op) and shape.bytes >= least_bytes
            if loop and is_stack and not is_unchanged(loop.state(path)):
                yield SavedStack(loop, graph.producer(loop.next_state(path)))
