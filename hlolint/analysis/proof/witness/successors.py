"""Where one element goes in an op that reads it. Where it goes to many places, a few are picked at random."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from hlolint.analysis.proof.domain.known import numbers_in
from hlolint.analysis.proof.domain.per_device import on_device
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.relating import Relation
from hlolint.analysis.proof.witness.moving import groups_of
from hlolint.graph import Collective
from hlolint.hlo.dimensions import convolution_labels, index_labels, indexed_dimensions, operand_dimensions
from hlolint.interpret.borders import tile_coordinates, tile_number

Place = tuple[int, Sequence[int]]
"""A device and an index."""


class ElementRead(NamedTuple):
    """An op reads this element of one of its operands."""

    relation: Relation
    user: FlowNode
    number: int
    device: int
    at: tuple[int, ...]
    random: Random
    is_searching: bool = False
    """Whether a guess will do, since it is computed."""

    @property
    def operand(self) -> FlowNode:
        return self.user.operands[self.number]

    @property
    def is_start(self) -> bool:
        """Whether it says where a slice is taken. A wrong one may still be clamped to the right place."""
        return self.user.kind == "dynamic-slice" and self.number > 0

    def picks(self, known: dict[int, int]) -> Iterator[Place]:
        """With any index in the dimensions that are not `known`. The first or the last gets past a causal mask."""
        for pick in (self.random.randrange, lambda _: 0, lambda size: size - 1):
            yield self.device, [known[a] if a in known else pick(n) for a, n in enumerate(self.user.shape)]

    def moved(self, axis: int, at: int) -> list[int]:
        return [*self.at[:axis], at, *self.at[axis + 1 :]]

    def starts(self, part: Sequence[int]) -> list[int | None]:
        """Of a dynamic slice or update. None where a start is data."""
        whole = self.user.operands[0].shape
        numbers = (numbers_in(self.relation.values.get(own)) for own in self.user.operands[-len(whole) :] if whole)
        each = zip(numbers, whole, part, strict=True)
        return [
            None if x is None and n < size else min(max(on_device(x or 0, self.device), 0), size - n)
            for x, size, n in each
        ]


def _reshape(read: ElementRead) -> Iterator[Place]:
    yield read.device, tile_coordinates(tile_number(read.at, read.operand.shape), read.user.shape)


def _reverse(read: ElementRead) -> Iterator[Place]:
    axes, shape = read.user.instruction.dimensions, read.user.shape
    yield read.device, [shape[axis] - 1 - at if axis in axes else at for axis, at in enumerate(read.at)]


def _slice(read: ElementRead) -> Iterator[Place]:
    steps = [
        divmod(at - start, step)
        for at, (start, _, step) in zip(read.at, read.user.instruction.slice_bounds, strict=True)
    ]
    if not any(rest for _, rest in steps):
        yield read.device, [at for at, _ in steps]


def _concatenate(read: ElementRead) -> Iterator[Place]:
    [axis] = read.user.instruction.dimensions
    yield (
        read.device,
        read.moved(axis, read.at[axis] + sum(own.shape[axis] for own in read.user.operands[: read.number])),
    )


def _pad(read: ElementRead) -> Iterator[Place]:
    if read.number == 0:
        yield (
            read.device,
            [low + at * (gap + 1) for at, (low, _, gap) in zip(read.at, read.user.instruction.padding, strict=True)],
        )


def _dynamic_slice(read: ElementRead) -> Iterator[Place]:
    if read.is_start:
        yield from read.picks({})
    else:
        each = zip(read.at, read.starts(read.user.shape), read.user.shape, strict=True)
        yield read.device, [min(at, size - 1) if start is None else at - start for at, start, size in each]


def _dynamic_update_slice(read: ElementRead) -> Iterator[Place]:
    part = read.user.operands[1].shape
    starts = read.starts(part)
    if read.number == 1:
        yield read.device, [at + (start or 0) for at, start in zip(read.at, starts, strict=True)]
    elif read.number == 0 and not all(
        x is not None and 0 <= at - x < n for at, x, n in zip(read.at, starts, part, strict=True)
    ):
        yield read.device, read.at


def _windows(read: ElementRead) -> Iterator[Place]:
    instruction, rank = read.user.instruction, len(read.user.shape)
    if read.user.kind == "convolution":
        image, kernel, result = convolution_labels(instruction)
        if read.number == 1:
            yield from read.picks({result.index("f"): read.at[kernel.index("o")]})
            return
        known = {result.index("b"): read.at[image.index("b")] % read.user.shape[result.index("b")]}
        axes = [(image.index(str(n)), result.index(str(n))) for n in range(rank - 2)]
    elif read.operand.shape:
        known, axes = {}, [(axis, axis) for axis in range(rank)]
    else:
        return
    for window, (own, axis) in zip(instruction.window, axes, strict=True):
        at = read.at[own] * window.base_dilation + window.low
        known[axis] = min(at // window.stride, read.user.shape[axis] - 1)
        tap, rest = divmod(at - known[axis] * window.stride, window.window_dilation)
        if rest or tap >= window.size:
            return
    yield from read.picks(known)


def _has_free_indices(read: ElementRead) -> bool:
    """Whether some input makes the op touch any given row."""
    indices = read.relation.values.get(read.user.operands[1])
    return not getattr(getattr(indices, "term", None), "is_known", False)


def _gather(read: ElementRead) -> Iterator[Place]:
    labels, shape = index_labels(read.user.instruction), read.user.shape
    if read.number == 1:
        yield from _by_dimensions(read)
    elif _has_free_indices(read) or read.is_searching:
        own_dimensions = list(zip(read.at, indexed_dimensions(read.user.instruction), strict=True))
        known = {labels[own.batch]: at for at, own in own_dimensions if own.batch is not None}
        for at, own in own_dimensions:
            if own.window is not None:
                known[own.window] = at if own.component is None else min(at, shape[own.window] - 1)
        yield from read.picks(known)


def _scatter(read: ElementRead) -> Iterator[Place]:
    labels = index_labels(read.user.instruction)
    if len(read.user.operands) != 3 or not (_has_free_indices(read) or read.is_searching):
        return
    if read.number == 1:
        yield from read.picks({})
        return
    if read.number == 0:
        yield read.device, read.at
        return
    sources = (
        own.window if own.batch is None else labels[own.batch] for own in indexed_dimensions(read.user.instruction)
    )
    yield from read.picks({axis: read.at[source] for axis, source in enumerate(sources) if source is not None})


def _collective(read: ElementRead) -> Iterator[Place]:
    user, grid = read.user, read.relation.terms.grid
    [members], [rank] = (own.tolist() for own in groups_of(user, grid, np.array([read.device])))
    receivers = [read.device, *read.random.sample(members, min(len(members), 8))]
    if user.kind == "all-reduce":
        # If the sum is sliced next, only one member keeps the element.
        keepers = [members[at * len(members) // size] for at, size in zip(read.at, user.shape, strict=True)]
        yield from ((device, read.at) for device in (*keepers, *receivers))
        return
    if not user.instruction.dimensions:  # an all-to-all with one operand for each member
        if user.part == rank:
            yield members[read.number], read.at
        return
    [axis] = user.instruction.dimensions
    if user.kind == "all-gather":
        yield from ((device, read.moved(axis, rank * read.operand.shape[axis] + read.at[axis])) for device in receivers)
        return
    block = read.operand.shape[axis] // len(members)
    receiver, at = divmod(read.at[axis], block)
    yield members[receiver], read.moved(axis, at + rank * block * (user.kind == "all-to-all"))


def _permute(read: ElementRead) -> Iterator[Place]:
    return (
        (target, read.at)
        for source, target in Collective(read.user.instruction).groups.members
        if source == read.device
    )


def _along_lines(read: ElementRead) -> Iterator[Place]:
    """For an op with several results, which sorts or reduces each line of its operands."""
    kind, rank = read.user.kind, len(read.at)
    worked = (rank - 1,) if kind == "topk" else read.user.instruction.dimensions
    kept = [axis for axis in range(rank) if axis not in worked]
    return read.picks({new if kind == "reduce" else axis: read.at[axis] for new, axis in enumerate(kept)})


def _by_dimensions(read: ElementRead) -> Iterator[Place]:
    instruction, known = read.user.instruction, {}
    if read.user.kind in ("sort", "topk", "reduce") and read.user.path:
        return _along_lines(read)
    if read.user.kind in ("conditional", "select-and-scatter") or not read.user.path:
        for axis, size in enumerate(read.user.shape):
            own = [(read.number, axis)] if read.user.kind == "conditional" else operand_dimensions(instruction, axis)
            for number, source in own:
                if number == read.number and read.operand.shape[source : source + 1] == (size,):
                    known[axis] = read.at[source]
    return read.picks(known)


_RULES: dict[str, Callable[[ElementRead], Iterator[Place]]] = {
    "reshape": _reshape,
    "reverse": _reverse,
    "slice": _slice,
    "concatenate": _concatenate,
    "pad": _pad,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "convolution": _windows,
    "reduce-window": _windows,
    "gather": _gather,
    "scatter": _scatter,
    "collective-permute": _permute,
    **dict.fromkeys(("all-reduce", "all-gather", "all-to-all", "reduce-scatter"), _collective),
}


def successors(read: ElementRead) -> Iterator[tuple[int, tuple[int, ...]]]:
    places = _RULES.get(read.user.kind, _by_dimensions)(read)
    for device, index in dict.fromkeys((device, tuple(index)) for device, index in places):
        if all(0 <= at < size for at, size in zip(index, read.user.shape, strict=True)):
            yield device, index


def likely_places(read: ElementRead) -> list[tuple[int, tuple[int, ...]]]:
    """Where to start a search, if the element has no successor or none that it changes."""
    guesses = list(successors(read._replace(is_searching=True)))
    return guesses or [(device, tuple(index)) for device, index in read.picks({})]
