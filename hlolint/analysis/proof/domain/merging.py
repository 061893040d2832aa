"""Joins neighbouring pieces of one term, as when a halo is put beside a shard."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hlolint.analysis.proof.domain.boxes import Box, make_box
from hlolint.analysis.proof.domain.digits import Digits, Dims, Shape, digits_through, joined, run, size_of
from hlolint.analysis.proof.domain.per_device import (
    PerDevice,
    classes_by,
    device_count,
    filled,
    first_of_each,
    listed,
    per_device,
    taken,
)


class Placed(NamedTuple):
    """A piece, without its term."""

    box: Box
    offset: PerDevice
    dims: Dims


class _Block(NamedTuple):
    """A piece on one device."""

    starts: tuple[int, ...]
    sizes: tuple[int, ...]
    offset: int


_Pattern = tuple[int, Digits] | None
"""How a dimension goes on: the stride of its top digit, and the digits below. None if it has one element."""


def _pattern(digits: Digits) -> _Pattern:
    return (digits[0][1], digits[1:]) if digits else None


@lru_cache(maxsize=2048)
def merged(pieces: tuple[Placed, ...], shape: Shape, may_add_digits: bool) -> tuple[Placed, ...]:
    """The same elements in as few pieces as is easy. Without `may_add_digits`, pieces must continue their strides."""
    families: list[tuple[list[_Pattern], list[Placed]]] = []
    for piece in pieces:
        own = list(map(_pattern, piece.dims))
        for patterns, members in families:
            if all(a is None or b is None or a == b for a, b in zip(own, patterns, strict=True)):
                patterns[:] = [a or b for a, b in zip(own, patterns, strict=True)]
                members.append(piece)
                break
        else:
            families.append((own, [piece]))
    return tuple(piece for patterns, members in families for piece in _family(members, patterns, shape, may_add_digits))


def _family(pieces: list[Placed], patterns: list[_Pattern], shape: Shape, may_add_digits: bool) -> list[Placed]:
    if len(pieces) == 1:
        return pieces
    # Counted from their first pieces, many devices have the same offsets.
    base = pieces[0].offset
    relative = [Placed(box, offset - base, dims) for box, offset, dims in pieces]
    kinds = classes_by(*_numbers(relative))
    fewer = _joined([_taken(piece, first_of_each(kinds)) for piece in relative], patterns, shape, may_add_digits)
    whole = (_taken(piece, kinds) for piece in fewer or ())
    return [Placed(box, filled(offset + base, box.present), dims) for box, offset, dims in whole] or pieces


def _numbers(pieces: list[Placed]) -> list[PerDevice]:
    return [x for box, offset, _ in pieces for x in (*box.starts, *box.sizes, box.present, offset)]


def _taken(piece: Placed, sources: PerDevice) -> Placed:
    (starts, sizes, present), offset, dims = piece
    box = Box(
        tuple([taken(x, sources) for x in starts]), tuple([taken(x, sources) for x in sizes]), taken(present, sources)
    )
    return Placed(box, taken(offset, sources), dims)


def _joined(pieces: list[Placed], patterns: list[_Pattern], shape: Shape, may_add_digits: bool) -> list[Placed] | None:
    """None if they do not become fewer."""
    devices = _by_device(pieces)
    axes = [axis for axis in range(len(shape)) if len({piece.box.starts[axis] for piece in pieces}) > 1]
    if may_add_digits and len(axes) == 1 and (stacked := _stacked(pieces, devices, axes[0], shape[axes[0]])):
        return [stacked]
    for axis in reversed(axes):
        if patterns[axis] is None:
            stride = _stride_between(devices, axis) if may_add_digits else 0
            patterns[axis] = None if stride is None else (stride, ())
        if pattern := patterns[axis]:
            devices = [_continued(blocks, axis, pattern[0], size_of(pattern[1])) for blocks in devices]
    count = max(map(len, devices))
    if count == len(pieces):
        return None
    repacked = [_piece([blocks[n : n + 1] for blocks in devices], patterns) for n in range(count)]
    return None if None in repacked else list(filter(None, repacked))


def _by_device(pieces: list[Placed]) -> list[list[_Block]]:
    count = device_count(*_numbers(pieces))
    devices: list[list[_Block]] = [[] for _ in range(count)]
    for box, offset, _ in pieces:
        rank = len(box.starts)
        columns = (listed(x, count) for x in (*box.starts, *box.sizes, offset, box.present))
        for blocks, row in zip(devices, zip(*columns, strict=True), strict=True):
            if row[-1]:
                blocks.append(_Block(row[:rank], row[rank:-2], row[-2]))
    return [sorted(blocks) for blocks in devices]


def _stacked(pieces: list[Placed], devices: list[list[_Block]], axis: int, size: int) -> Placed | None:
    """Equal blocks that fill a dimension, from positions that form further digits."""
    box, _, dims = pieces[0]
    if box.sizes[axis] * len(pieces) != size or any(
        (piece.box.sizes, piece.box.present, piece.dims) != (box.sizes, box.present, dims) for piece in pieces
    ):
        return None
    patterns = {digits_through([block.offset for block in blocks]) for blocks in devices if blocks}
    outer = patterns.pop()
    if patterns or outer is None:
        return None
    offset = per_device(blocks[0].offset if blocks else 0 for blocks in devices)
    box = Box(_with(box.starts, axis, 0), _with(box.sizes, axis, size), box.present)
    return Placed(box, filled(offset, box.present), (*dims[:axis], joined(outer + dims[axis]), *dims[axis + 1 :]))


def _with(numbers: tuple[PerDevice, ...], axis: int, number: int) -> tuple[PerDevice, ...]:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


def _in_lines(blocks: Sequence[_Block], axis: int) -> list[_Block]:
    return sorted(blocks, key=lambda block: (_across(block, axis), block.starts[axis]))


def _across(block: _Block, axis: int) -> tuple[int, ...]:
    return block.starts[:axis] + block.starts[axis + 1 :] + block.sizes[:axis] + block.sizes[axis + 1 :]


def _touch(first: _Block, second: _Block, axis: int) -> bool:
    return first.starts[axis] + first.sizes[axis] == second.starts[axis] and _across(first, axis) == _across(
        second, axis
    )


def _stride_between(devices: list[list[_Block]], axis: int) -> int | None:
    """For slices of one element each, the stride that all neighbours agree on."""
    pairs = (pair for blocks in devices for pair in pairwise(_in_lines(blocks, axis)))
    strides = {second.offset - first.offset for first, second in pairs if _touch(first, second, axis)}
    return strides.pop() if len(strides) == 1 else None


def _continued(blocks: list[_Block], axis: int, stride: int, inner: int) -> list[_Block]:
    runs: list[_Block] = []
    for block in _in_lines(blocks, axis):
        if runs and _touch(last := runs[-1], block, axis):
            steps, rest = divmod(last.sizes[axis], inner)
            if not rest and last.offset + steps * stride == block.offset:
                size = last.sizes[axis] + block.sizes[axis]
                runs[-1] = last._replace(sizes=(*last.sizes[:axis], size, *last.sizes[axis + 1 :]))
                continue
        runs.append(block)
    return runs


def _piece(devices: list[list[_Block]], patterns: list[_Pattern]) -> Placed | None:
    """Of one block or none on each device."""
    spare = next(blocks[0] for blocks in devices if blocks)
    blocks = [own[0] if own else spare for own in devices]
    starts = tuple(map(per_device, zip(*(block.starts for block in blocks), strict=True)))
    sizes = tuple(map(per_device, zip(*(block.sizes for block in blocks), strict=True)))
    box = make_box(starts, sizes, per_device(map(len, devices)))
    if box is None:
        return None
    dims = []
    for size, pattern in zip(box.shape, patterns, strict=True):
        stride, inner = pattern or (0, ())
        if size % size_of(inner):
            return None
        dims.append(joined(run(size // size_of(inner), stride) + inner))
    return Placed(box, per_device(block.offset for block in blocks), tuple(dims))
