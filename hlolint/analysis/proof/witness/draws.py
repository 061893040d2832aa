"""Trial values for arrays of any size. An element's value is a hash of its position, so none is ever stored."""

from math import prod
from typing import NamedTuple

import numpy as np

from hlolint.analysis.index_ranges import IndexRange, index_ranges, starts_at_edges
from hlolint.analysis.proof.domain.scalar_ops import integer_range
from hlolint.analysis.proof.evidence import Number
from hlolint.analysis.proof.flow import ArrayFlow, FlowNode, sources
from hlolint.graph import reducer_of, walk
from hlolint.interpret.values import Array, float_limits, held_dtype, is_float, rounded

_MOST_BOUNDS = 64
_ROUNDS_FOR_SCALARS = 8
_FEW_TIES = 256


def index_bounds(flow: ArrayFlow) -> dict[FlowNode, list[IndexRange]]:
    """For each integer that an index is made of, the dimensions that it leads into."""
    indices: dict[IndexRange, list[FlowNode]] = {}
    for node in flow.all_nodes():
        for number, bound in index_ranges(node.instruction) if node.kind == node.instruction.opcode else ():
            if bound.last_start:
                indices.setdefault(bound, []).append(node.operands[number])
    bounds: dict[FlowNode, list[IndexRange]] = {}
    for bound in sorted(indices)[:_MOST_BOUNDS]:
        for node in walk(indices[bound], _made_of):
            bounds.setdefault(node, []).append(bound)
    return bounds


def _made_of(node: FlowNode) -> list[FlowNode]:
    """An index that is looked up in a table is the table's entry, and says nothing of the index into the table."""
    is_look_up = node.kind in ("gather", "dynamic-slice")
    return [source for source in (node.operands[:1] if is_look_up else sources(node)) if source.type[0] in "su"]


def _written_number(node: FlowNode) -> Number | None:
    """What all its elements are, if it is a constant or the broadcast of one."""
    *_, source = walk([node], lambda own: own.operands if own.kind in ("broadcast", "convert", "reshape") else ())
    is_single = source.kind == "constant" and not source.path and prod(source.shape) == 1
    return literal[0] if is_single and (literal := source.instruction.literal) else None


def _hashed(positions: Array, salt: int) -> Array:
    """The finalizer of SplitMix64."""
    x = positions.astype(np.uint64) + np.uint64(salt * 0x9E3779B97F4A7C15 % 2**64)
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray((x ^ x >> np.uint64(31)) >> np.uint64(1), np.int64)


class Draws(NamedTuple):
    """One trial."""

    bounds: dict[FlowNode, list[IndexRange]]
    partitions: int
    seed: int
    round: int
    is_sparse: bool
    """Whether few indices lie on the edges. Many would make the sums of a scatter long."""
    is_beyond: bool = False
    """Whether some indices are out of range."""
    is_nudged: bool = False
    """Whether each float is moved a little, so that no two results tie by chance."""
    is_wide: bool = False
    """Whether a few floats are far larger than the rest. Of many even draws, the largest all round to one number."""
    scale: int = 1
    """Of all floats."""
    thresholds: tuple[int, ...] = ()
    """If there are any, whole numbers that are no indices lie next to these."""

    def values(self, node: FlowNode, salt: int, positions: Array) -> Array:
        """For elements of an array of the node's type. Arrays with another salt are unrelated."""
        salt = hash((self.seed, self.round, salt)) % 2**32
        bits = _hashed(positions, salt)
        if is_float(node.type):
            real = self._floats(node.type, bits)
            return real + 1j * self._floats(node.type, bits >> 30) if node.type[0] == "c" else real
        low, high = integer_range(node.type) or (0, 1)
        if node in self.bounds:
            values = self._indices(node, bits)
        elif self.thresholds and node.type != "pred":
            step = self.round if prod(node.shape) == 1 else bits >> 8
            values = np.array(self.thresholds)[bits % len(self.thresholds)] + (step + 1) % 3 - 1
        else:
            values = bits & 1 if node.type == "pred" else bits % 199 - (99 if self.round % 2 == 0 and low else -1)
        return np.clip(values, max(low, -(2**62)), min(high, 2**62)).astype(held_dtype(node.type))

    def _floats(self, element_type: str, bits: Array) -> Array:
        """Long sums would saturate `tanh`, so most are small and signed. Positive ones suit roots and logarithms."""
        values = (bits % 2**15 - 2**14 + 0.5) / 2**14
        values = (values, values / 2 + 1, values / 64)[self.round % 3]
        real_type = {"c64": "f32", "c128": "f64"}.get(element_type, element_type)
        if self.is_wide:
            values = np.sign(values) * 2**22 / (bits % 2**30 + 1)
        if self.is_wide or self.scale > 1:
            largest = float_limits(real_type)[2]
            values = np.clip(values * self.scale, -largest, largest)
        values = rounded(values, real_type)
        return values * (1 + (1 + (bits >> 40) % 4096 / 4096) / 2**12) if self.is_nudged else values

    def edges(self, node: FlowNode) -> tuple[list[int], IndexRange]:
        bound = self.bounds[node][-1 if self.round % 4 == 3 else 0]
        return starts_at_edges([bound], bound.last_start, self.partitions), bound

    def _indices(self, node: FlowNode, bits: Array) -> Array:
        edges, bound = self.edges(node)
        beyond = np.array(bound.starts_beyond)
        anywhere = (bits >> 8) % (bound.last_start + 1)
        if prod(node.shape) == 1:
            chosen = beyond[self.round % len(beyond)] if self.is_beyond else edges[self.round % len(edges)]
            return np.full(bits.shape, chosen) if self.is_beyond or self.round % 4 != 3 else anywhere
        is_at_edge = bits % max(prod(node.shape) // (4 * len(edges)) if self.is_sparse else 0, 2) == 0
        values = np.where(is_at_edge, np.array(edges)[(bits >> 32) % len(edges)], anywhere)
        return np.where((bits >> 4) % 4 == 0, beyond[(bits >> 32) % len(beyond)], values) if self.is_beyond else values


def trials(
    bounds: dict[FlowNode, list[IndexRange]], free: list[FlowNode], ops: list[FlowNode], partitions: int, seed: int
) -> list[Draws]:
    """For a value that the `ops` make of the `free` nodes. The most telling come first, those out of range last."""
    indices = [node for node in free if node in bounds]
    met = {bound for node in ops for _, bound in index_ranges(node.instruction)}
    bounds = bounds | {node: own for node in indices if (own := [bound for bound in bounds[node] if bound in met])}
    rounds = _ROUNDS_FOR_SCALARS if any(prod(node.shape) == 1 for node in indices) else 3
    is_sparse = any(node.kind == "scatter" for node in ops)
    in_range = [Draws(bounds, partitions, seed, number, is_sparse) for number in range(rounds if free else 1)]
    beyond = [trial._replace(is_beyond=True) for trial in in_range[: rounds if rounds > 3 else 1] if indices]
    wide = [in_range[0]._replace(is_wide=True)] if free and any(map(_picks_the_largest, ops)) else []
    has_numbers = any(node.type[0] in "su" and node not in bounds for node in free)
    thresholds = _thresholds(ops) if has_numbers else ()
    near = [trial._replace(thresholds=thresholds) for trial in in_range[:3] if thresholds]
    return wide + in_range + near + beyond


def _picks_the_largest(node: FlowNode) -> bool:
    is_long = node.kind in ("reduce", "sort", "topk") and prod(node.operands[0].shape) > _FEW_TIES
    return is_long and (node.kind != "reduce" or reducer_of(node.instruction) not in ("add", "and", "or", "multiply"))


def _thresholds(ops: list[FlowNode]) -> tuple[int, ...]:
    """The whole numbers that these ops compare with, and the widths that they shift within."""
    compared = (_written_number(own) for node in ops if node.kind == "compare" for own in node.operands)
    widths = (node.instruction.shape.bits // 2 for node in ops if node.kind.startswith("shift-"))
    return tuple(sorted({n for n in (*compared, *widths) if isinstance(n, int) and abs(n) < 2**62}))
