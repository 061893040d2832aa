"""The ops that could hand a pipeline's activations from each stage to the next."""

from collections.abc import Iterator
from typing import NamedTuple

from hlolint.api import Instruction, Module, value_graph
from hlolint.hlo.ops import having


class Shift(NamedTuple):
    stages: int
    is_between_devices: bool
    """A permute. Otherwise the stages lie along a dimension of one array, which moves up by one place."""
    is_ring: bool = False


def find_shifts(module: Module) -> dict[Instruction, Shift]:
    found = {}
    sizes = {size for product in module.find(*having("contracts")) for size in batch_sizes(product)} - {0, 1}
    lengths = sizes | {size + 1 for size in sizes}
    for op in module.find("collective-permute", *(("concatenate", "pad") if sizes else ())):
        if op.opcode == "collective-permute":
            shift = _along_devices(op)
        elif lengths.isdisjoint(op.shape.dims):
            continue
        else:
            shift = next((Shift(stages, False) for stages in _shifted_lengths(op) if stages > 1), None)
        if shift and (shift.is_between_devices or shift.stages in sizes):
            found[op] = shift
    return found


def _along_devices(permute: Instruction) -> Shift | None:
    """If its pairs form rings or chains that all have one length."""
    following = {pair[0]: pair[1] for pair in permute.source_target_pairs}
    heads = following.keys() - following.values()
    is_ring, lengths = not heads, set()
    for start in [*heads, *following]:
        members, device = set(), start
        while device in following:
            members |= {device, device := following.pop(device)}
        if members:
            lengths.add(len(members))
    return Shift(stages, True, is_ring) if len(lengths) == 1 and (stages := lengths.pop()) > 1 else None


def _shifted_lengths(op: Instruction) -> Iterator[int]:
    """`roll(x, 1)` and `concatenate([new, x[:-1]])` join a slice to one row. A pad of one row comes with a slice."""
    if op.opcode == "concatenate":
        axes = op.dimensions if len(op.operands) == 2 else ()
    else:
        axes = tuple(axis for axis, (low, *_) in enumerate(op.padding) if low == 1)
    if len(axes) != 1 or not 0 <= axes[0] < op.shape.rank:
        return
    graph, (axis,) = value_graph(op.module), axes
    length = op.shape.dims[axis]
    for operand in graph.value(op).operands:
        if operand.shape.dims[axis : axis + 1] == (length - 1,):
            part = graph.producer(operand)
            if part.opcode == "slice" and part.operands and part.operands[0].shape == op.shape:
                yield length
            elif op.opcode == "pad":
                yield length - 1
        elif op.opcode == "pad" and operand.shape == op.shape:
            yield length


def batch_sizes(product: Instruction) -> list[int]:
    """A `vmap` over stages gives each of their products a batch dimension, or groups of features."""
    if product.opcode == "convolution":
        return list(product.integers("feature_group_count"))
    axes = product.integers("lhs_batch_dims")
    dims = product.operands[0].shape.dims if axes and product.operands else ()
    return [dims[axis] for axis in axes if 0 <= axis < len(dims)]
