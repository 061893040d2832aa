"""Weights, optimizer state and caches that lack a mesh axis."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import prod
from typing import Literal, NamedTuple

from hlolint.analysis.copies import ArgumentUse, MeshUse
from hlolint.analysis.splits import overlaps
from hlolint.api import Sharding
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.dimensions import operand_dimensions
from hlolint.hlo.op_names import is_backward

_MINOR = 64  # an array this many times smaller than the largest is a bias or a scale, which nobody splits
_MOST_TRIED = 4


class Copied(NamedTuple):
    kind: Literal["weights", "used in parts", "optimizer", "cache", "data parallel"]
    arguments: Sequence[ArgumentUse]
    """Largest first."""
    state: Sequence[ArgumentUse] = ()
    """Optimizer state that goes with them."""
    like: ArgumentUse | None = None
    """One that the axis does split."""

    @property
    def bytes(self) -> int:
        return _bytes([*self.arguments, *self.state])


def copied_bytes(use: MeshUse, axis: AxisRef) -> tuple[int, int]:
    """Of the arguments that lack the axis, and of all. A cheap test, before each one's role is worked out."""
    copied = total = 0
    lacks_axis: dict[tuple[Sharding | None, int], bool] = {}
    for leaf in use.account.signature.arguments.values():
        local = leaf.local
        total += local.bytes
        if local.rank > 1:
            if (key := (leaf.sharding, local.rank)) not in lacks_axis:
                spec = use.account.convert(leaf.sharding, leaf.value)
                lacks_axis[key] = bool(spec) and not any(overlaps(axis, axes) for axes in spec or ())
            copied += local.bytes if lacks_axis[key] else 0
    return copied, total


def copied_state(use: MeshUse, axis: AxisRef) -> Iterator[Copied]:
    weights, state = (_major(use.arguments.having(role)) for role in ("weight", "optimizer"))
    split = [weight for weight in weights if weight.has(axis)]
    data = use.arguments.split_data(axis)
    free_state = _lacking(state, axis)
    with_split_state = {array.dims for array in state if array.has(axis)} - {weight.dims for weight in split}
    free = [weight for weight in _lacking(weights, axis) if weight.dims not in with_split_state]  # but for ZeRO-1

    def state_of(arguments: Sequence[ArgumentUse]) -> list[ArgumentUse]:
        """By shape, and only as many as fall to them, since other weights may have the same."""
        found = []
        for dims in dict.fromkeys(argument.dims for argument in arguments):
            each = sum(array.dims == dims for array in state) // sum(weight.dims == dims for weight in weights)
            count = max(each, 1) * sum(argument.dims == dims for argument in arguments)
            found += [array for array in free_state if array.dims == dims][:count]
        return found

    pairs = [(weight, _like(weight, split, len(weights), axis, is_data_axis=bool(data))) for weight in free]
    forgotten = Copied(
        "weights", [weight for weight, like in pairs if like], like=next((b for _, b in pairs if b), None)
    )
    if not split and not data and any(_is_used_in_parts(use, weight, axis) for weight in free[:_MOST_TRIED]):
        forgotten = Copied("used in parts", free)
    taken = state_of(forgotten.arguments)
    if forgotten.arguments:
        yield forgotten._replace(state=taken)
    plain = [weight for weight in free if weight not in forgotten.arguments]
    free_state = _without(free_state, taken)
    of_plain = state_of(plain)
    by_dims = {weight.dims: weight for weight in split}
    if behind := [array for array in _without(free_state, of_plain) if array.dims in by_dims]:
        yield Copied("optimizer", behind, like=by_dims[behind[0].dims])
    if of_plain and data:
        yield Copied("data parallel", plain, of_plain, data)
    caches = _lacking(_major(use.arguments.having("cache")), axis)
    if caches and (like := data or next((w for w in split if _shares_dimension(caches[0], w, axis)), None)):
        yield Copied("cache", caches, like=like)


def _bytes(arguments: Sequence[ArgumentUse]) -> int:
    return sum(argument.leaf.local.bytes for argument in arguments)


def _without(arguments: Sequence[ArgumentUse], others: Sequence[ArgumentUse]) -> list[ArgumentUse]:
    leaves = {other.leaf for other in others}
    return [argument for argument in arguments if argument.leaf not in leaves]


def _major(arguments: Sequence[ArgumentUse]) -> list[ArgumentUse]:
    """Largest first."""
    largest = max((prod(argument.dims) for argument in arguments), default=0)
    matrices = (found for found in arguments if len(found.dims) > 1 and prod(found.dims) * _MINOR**2 >= largest)
    return sorted(matrices, key=lambda argument: -argument.leaf.local.bytes)


def _lacking(arguments: Sequence[ArgumentUse], axis: AxisRef) -> list[ArgumentUse]:
    """Those that the axis could split."""
    free = (argument for argument in arguments if not argument.has(axis))
    return [argument for argument in free if any(size % axis.size == 0 for size in argument.leaf.local.dims)]


def _like(
    weight: ArgumentUse, split: Sequence[ArgumentUse], count: int, axis: AxisRef, *, is_data_axis: bool
) -> ArgumentUse | None:
    """A split weight that shows that this one was meant to be split, too.

    An axis of experts or of pipeline stages is not for the other weights. Nor is an axis of the batch that splits only
    a few, such as embedding tables. There, only a weight of the same rank and about the same size counts.
    """
    if not split:
        return None
    large = [found for found in split if prod(found.dims) * _MINOR >= prod(split[0].dims)]
    is_stack_axis = all((found.dimension_of(axis) or 0) < len(found.dims) - 2 for found in large)
    peers = (found for found in large if len(found.dims) == len(weight.dims))
    peer = next((found for found in peers if 2 * prod(weight.dims) >= prod(found.dims)), None)
    return peer if peer or is_stack_axis or (is_data_axis and 3 * len(split) < count) else split[0]


def _is_used_in_parts(use: MeshUse, weight: ArgumentUse, axis: AxisRef) -> bool:
    """Whether a product reads only each device's slice of it, because a constraint splits the activations."""
    forward = [(op, number) for op, number in weight.products if not is_backward(op.instruction.op_name)]
    for op, number in forward[:1] if use.has_global_shapes else ():
        for index, axes in enumerate(use.account.spec(op) or ()):
            if overlaps(axis, axes) and [n for n, _ in operand_dimensions(op.instruction, index)] == [number]:
                return True
        side = "rhs" if number == 0 else "lhs"
        other = use.account.spec(op.operands[1 - number]) or () if number < 2 else ()
        contracted = op.instruction.integers(f"{side}_contracting_dims")
        return any(overlaps(axis, axes) for index, axes in enumerate(other) if index in contracted)
    return False


def _shares_dimension(cache: ArgumentUse, weight: ArgumentUse, axis: AxisRef) -> bool:
    """Whether the cache has the heads that the axis splits. With one head for keys and values, it has none."""
    size = weight.dims[weight.dimension_of(axis) or 0]
    pairs = (first * second for first, second in combinations([dim for dim in cache.dims if dim > 1][-3:], 2))
    return size in cache.dims[1:] or size in pairs
