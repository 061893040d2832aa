"""Tells a Python loop over steps from one over layers or weights, by what its repeats share."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from hlolint.api import Computation, Instruction, value_graph, without_numbers
from hlolint.graph import call_chain
from hlolint.hlo.op_names import is_backward
from hlolint.hlo.ops import COLLECTIVES, RESHAPES_AND_CASTS

_PRODUCTS = ("dot", "convolution")
_MOST_LAYERS = 200
_SHARING_PRODUCTS = 1 / 3
"""In a recurrence, all but those for the weights' gradients. Layers that attend to one encoding have far fewer."""


class UnrolledLoop(NamedTuple):
    op: Instruction
    repeats: int
    instructions: int


def unrolled_loop(computation: Computation, sizes: Mapping[Computation, int], fewest: float) -> UnrolledLoop | None:
    alike: dict[Hashable, list[Instruction]] = {}
    for op in computation.instructions:
        if op.opcode != "get-tuple-element" and (stack := op.stack):
            alike.setdefault((op.opcode, is_backward(op.op_name), *stack), []).append(op)
        elif op.opcode == "call":  # older JAX gives the call of a jitted function no line, and its own copy of it
            alike.setdefault(tuple(without_numbers(callee.name) for callee in op.callees), []).append(op)

    def size_of(ops: Sequence[Instruction]) -> int:
        return sum(1 + sum(sizes[callee] for callee in op.callees if op.has("control-flow")) for op in ops)

    repeated = [ops for ops in alike.values() if len(ops) >= fewest]
    instructions = sum(map(size_of, repeated))
    if not repeated or 2 * instructions < sum(map(size_of, alike.values())):
        return None
    repeats = Counter(map(len, repeated)).most_common(1)[0][0]  # a helper's line is there several times in each trip
    members = {op for ops in repeated for op in ops}

    def in_loop(*opcodes: str) -> list[Instruction]:
        found = computation.module.find(*opcodes)
        return [op for op in found if op in members or not members.isdisjoint(call_chain(op.computation))]

    if in_loop(*COLLECTIVES) or not _is_over_steps(in_loop(*_PRODUCTS), computation, repeats, fewest):
        return None
    typical = [ops for ops in repeated if len(ops) == repeats]
    shown = max(typical, key=lambda ops: (not is_backward(ops[0].op_name), size_of(ops), ops[0].opcode in _PRODUCTS))
    inside = (op for callee in shown[0].callees for op in callee.instructions)
    return UnrolledLoop(next((op for op in (shown[0], *inside) if op.stack), shown[0]), repeats, instructions)


def _is_over_steps(products: Sequence[Instruction], computation: Computation, repeats: int, fewest: float) -> bool:
    """Steps use the same weights again, or else there are more of them than layers, arguments and results."""
    graph, entry = value_graph(computation.module), computation.module.entry
    runs = [value for op in products for value in graph.values(op)]
    operands = [{graph.producer(operand, RESHAPES_AND_CASTS) for operand in run.operands} for run in runs]
    uses = Counter(operand for own in operands for operand in own)
    sharing = sum(any(uses[operand] >= fewest for operand in own) for own in operands)
    if runs and sharing >= _SHARING_PRODUCTS * len(runs):
        return True
    arrays = max(sum(len(parameter.shape.leaves) for parameter in entry.parameters), len(entry.root.shape.leaves))
    return repeats > max(2 * arrays, _MOST_LAYERS if runs else 0)
