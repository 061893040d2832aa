"""What an index leads into, and the values of it that are most likely to expose a fault of the partitioner."""

from contextlib import suppress
from typing import NamedTuple

from hlolint.hlo import Instruction
from hlolint.hlo.dimensions import indexed_dimensions

_MOST_SHARDS = 64


class IndexRange(NamedTuple):
    """An index picks `size` elements out of `length`."""

    length: int
    size: int

    @property
    def last_start(self) -> int:
        return max(self.length - self.size, 0)

    @property
    def starts_beyond(self) -> tuple[int, ...]:
        """Out of range. JAX adds the length to a negative index first."""
        length, size = self
        return length - size + 1, length, -length - 1, -1, 2 * length + 3, length - 1, -2 * length, length + 1


def starts_at_edges(ranges: list[IndexRange], last: int, partitions: int) -> list[int]:
    """Up to `last`, those at which a piece touches or crosses the border of two shards, however many there are."""
    counts = [count for count in range(2, min(partitions, _MOST_SHARDS) + 1) if partitions % count == 0]
    starts = [last, 0]
    for length, size in ranges:
        borders = (-(-length // count) * k for count in counts for k in range(1, count))
        starts += (border + step for border in borders for step in (-1, 0, -size, 1 - size, 1))
    return list(dict.fromkeys(start for start in starts if 0 <= start <= last))


def index_ranges(op: Instruction) -> list[tuple[int, IndexRange]]:
    """With the number of the operand that holds the index. Empty for an op that takes no index."""
    operands = op.operands
    dims = operands[0].shape.dims if len(operands) > 1 else ()
    if dims and op.opcode in ("dynamic-slice", "dynamic-update-slice"):
        first, piece = (1, op) if op.opcode == "dynamic-slice" else (2, operands[1])
        return list(zip(range(first, len(operands)), map(IndexRange, dims, piece.shape.dims), strict=False))
    if dims and op.opcode in ("gather", "scatter"):
        with suppress(LookupError, ValueError):  # attributes that do not fit are reported when the op is computed
            each = zip(dims, indexed_dimensions(op), strict=True)
            return [(len(operands) // 2, IndexRange(n, own.size)) for n, own in each if own.component is not None]
    return []
