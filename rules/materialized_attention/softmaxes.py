"""Finds attention in the compiler's input: a product, an exponential of it, and a product that sums over the keys."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import prod
from typing import NamedTuple

from hlolint.analysis.sources import user_source
from hlolint.analysis.step import is_forward
from hlolint.api import Instruction, Value, value_graph
from hlolint.graph import invariant_values, is_unchanged, walk
from hlolint.hlo.ops import ELEMENTWISE, RESHAPES_AND_CASTS

_KEEPS_ELEMENTS = ELEMENTWISE | RESHAPES_AND_CASTS
_MOST_FEATURES = 1024  # with more, as for the logits of a loss, the product takes longer than the trips to memory
_NEAREST = 200  # masks, biases, soft caps and dropout take fewer ops than this
_FEWEST_KEYS_PER_FEATURE = 4  # with fewer, the scores are hardly larger than the queries


class Attention(NamedTuple):
    scores: Value
    exponential: Value
    mix: Value
    """The product of the weights and the values."""
    queries: int
    """With grouped heads, those of one head."""
    keys: int

    @property
    def is_blockwise(self) -> bool:
        """Whether these are the scores of only a block of the queries or keys, as in a fused kernel."""
        is_cut = any(_is_block(self, operand) for operand in self.scores.operands)
        return is_cut or _has_running_maximum(self) or _is_mapped_over_queries(self)


def whole_attentions(exponentials: list[Instruction], fewest_positions: float) -> list[list[Attention]]:
    """Those that are not written in blocks. The layers that share a line and a shape come together."""
    by_line: dict[object, list[Attention]] = {}
    for op in exponentials:
        for found in map(_around, filter(is_forward, value_graph(op.module).values(op))):
            if found and min(found.queries, found.keys) >= fewest_positions and not found.is_blockwise:
                by_line.setdefault((user_source(found.scores.instruction), found.scores.shape.dims), []).append(found)
    return list(by_line.values())


def _around(exponential: Value) -> Attention | None:
    graph, size = exponential.graph, exponential.shape.size

    def earlier(value: Value) -> Iterator[Value]:
        if value.opcode in _KEEPS_ELEMENTS:
            yield from (operand for operand in graph.operands(value) if operand.shape.size == size)

    def later(value: Value) -> Iterator[Value]:
        if value.opcode in _KEEPS_ELEMENTS:
            yield from (use.value for use in graph.readers(value) if use.kind == "read")

    # The backward pass of a cross-entropy also multiplies a softmax with a matrix.
    for scores in _products(exponential, earlier):
        features = _contracted(scores.instruction)
        mixes = _products(exponential, later) if features <= _MOST_FEATURES else ()
        for mix in filter(is_forward, mixes):
            keys = _contracted(mix.instruction)
            sides = [_free_lengths(scores.instruction, number) for number in (0, 1)]
            queries = next((max(sides[1 - n], default=0) for n in (1, 0) if keys in sides[n]), 0)
            is_told_from_loss = mix.instruction.op_name or scores.instruction.integers("lhs_batch_dims")
            if queries and keys >= _FEWEST_KEYS_PER_FEATURE * features and is_told_from_loss:
                return Attention(scores, exponential, mix, queries, keys)
    return None


def _products(start: Value, step: Callable[[Value], Iterator[Value]]) -> Iterator[Value]:
    near = islice(walk([start], step), _NEAREST)
    return (value for value in near if value.opcode == "dot" and len(value.operands) == 2)


def _contracted(dot: Instruction) -> int:
    summed = dot.integers("lhs_contracting_dims")
    return prod(size for axis, size in enumerate(dot.operands[0].shape.dims) if axis in summed)


def _free_lengths(dot: Instruction, number: int) -> list[int]:
    side = ("lhs", "rhs")[number]
    bound = dot.integers(f"{side}_contracting_dims") + dot.integers(f"{side}_batch_dims")
    return [size for axis, size in enumerate(dot.operands[number].shape.dims) if axis not in bound]


def _is_block(attention: Attention, operand: Value) -> bool:
    """A block goes round a ring, or is cut from a longer sequence."""
    graph = operand.graph
    origin = graph.producer(operand, RESHAPES_AND_CASTS | {"multiply", "divide"})
    if any(graph.producer(one).opcode == "collective-permute" for one in (origin, *graph.sources(origin))):
        return True
    is_cut = origin.opcode in ("slice", "dynamic-slice")
    is_shorter = attention.queries < attention.keys and attention.keys not in origin.shape.dims
    return is_cut and is_shorter


def _is_mapped_over_queries(attention: Attention) -> bool:
    """Each iteration of a loop attends to the same values, and takes nothing from the iteration before it.

    That holds whatever lies between the cut and the scores, such as a projection or a rotation.
    """
    graph = attention.scores.graph
    loop = graph.loop_around(attention.scores)
    if loop is None:
        return False
    fixed = invariant_values(loop.body.computation)
    if sum(map(fixed.passes, attention.mix.operands)) != 1:
        return False
    behind = walk([attention.scores], lambda value: () if value == loop.state(value.path) else graph.inputs(value))
    return all(is_unchanged(value) for value in behind if value == loop.state(value.path) and value.shape.rank)


def _has_running_maximum(attention: Attention) -> bool:
    """An online softmax subtracts the larger of this block's maximum and that of the blocks before it."""
    graph, moves = attention.exponential.graph, RESHAPES_AND_CASTS | {"broadcast"}
    difference = graph.producer(attention.exponential.operands[0], moves)
    if difference.opcode != "subtract" or len(difference.operands) != 2:
        return False
    largest = graph.producer(difference.operands[1], moves)
    sides = (graph.producer(operand, moves) for operand in largest.operands)
    return largest.opcode == "maximum" and all(side.opcode != "constant" for side in sides)
