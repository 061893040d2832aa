"""Activations that the devices along a mesh axis all hold."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from hlolint.analysis.copies import MeshUse
from hlolint.analysis.traffic import Transfer
from hlolint.api import Instruction, Value, value_graph
from hlolint.graph import walk
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import is_backward
from hlolint.hlo.ops import RESHAPES_AND_CASTS

_MOST_STEPS = 40


class WideResult(NamedTuple):
    """A product's result that is wider than its operands, and that each device along the axis holds whole.

    Healthy tensor parallelism splits such results, and sums or gathers only the narrow ones.
    """

    product: Instruction
    bytes: int
    transfer: Transfer | None = None
    """The collective that makes it whole. None if each device computes all of it."""

    @property
    def is_backward(self) -> bool:
        return is_backward(self.product.op_name)


def sent_whole(use: MeshUse, axis: AxisRef) -> Iterator[WideResult]:
    step = use.step
    products = [first.instruction for first, *_ in use.local_kinds if not first.is_kernel]
    sizes = {
        kind: {_result_size(op) for op in products if _is_wide(op, kind, axis.size)}
        for kind in ("all-reduce", "all-gather")
    }
    graph = value_graph(step.module)
    for pattern, transfers in step.traffic.by_pattern.items():
        if pattern.factors != (axis.factor,):
            continue
        for transfer in (found for found in transfers if sizes.get(found.kind)):
            for operand in (
                found for found in transfer.instruction.operands if found.shape.size in sizes[transfer.kind]
            ):
                product = _product_behind(graph.value(operand))
                if product and _is_wide(product, transfer.kind, axis.size):
                    parts = axis.size if transfer.kind == "all-gather" else 1
                    yield WideResult(product, operand.shape.bytes * parts, transfer)


def gathers_into(use: MeshUse, axis: AxisRef, sizes: set[int]) -> Iterator[Transfer]:
    """The all-gathers over the axis that give an array with one of these numbers of elements."""
    for pattern, transfers in use.step.traffic.by_pattern.items():
        for transfer in transfers if pattern.factors == (axis.factor,) else ():
            operands = transfer.instruction.operands if transfer.kind == "all-gather" else ()
            if any(operand.shape.size * axis.size in sizes for operand in operands):
                yield transfer


def computed_whole(use: MeshUse, axis: AxisRef, least_bytes: float) -> Iterator[WideResult]:
    for product, *_ in use.local_kinds:
        op = product.instruction
        size = next(iter(op.shape.leaves), op.shape).bytes
        is_wide = size >= least_bytes and not product.is_kernel and _is_wide(op, "all-reduce", 1)
        if is_wide and not is_backward(op.op_name) and use.alike(axis, op.module).passes_product(op):
            yield WideResult(op, size)


def _result_size(product: Instruction) -> int:
    return next(iter(product.shape.leaves), product.shape).size


def _is_wide(product: Instruction, kind: str, ways: int) -> bool:
    """Whether the whole result is larger than each whole operand, given the collective that follows."""
    operands = [operand.shape.size for operand in product.operands[:2]]
    if kind == "all-reduce":  # both operands are split, and the result is whole
        return _result_size(product) > ways * max(operands, default=0)
    # The result and one operand are split. A layer that keeps its width has a result of the other operand's size.
    whole = ways * _result_size(product)
    return whole > max(operands, default=0) and whole not in operands


def _product_behind(start: Value) -> Instruction | None:
    def earlier(value: Value) -> list[Value]:
        op = value.instruction
        is_passed = op.has("elementwise") or op.opcode in RESHAPES_AND_CASTS
        return value.graph.sources(value) or (value.operands if is_passed else [])

    behind = (value.instruction for value in islice(walk([start], earlier), _MOST_STEPS))
    return next((op for op in behind if op.has("contracts") and _result_size(op) == start.shape.size), None)
