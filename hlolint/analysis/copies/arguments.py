"""Tells a program's weights from its optimizer state, its caches and its data, by how each is used."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Literal, NamedTuple

from hlolint.analysis import reasons
from hlolint.analysis.splits import ShardingAccount, Spec, overlaps, ways_of
from hlolint.analysis.step import is_forward
from hlolint.graph import Leaf, Value, walk
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import is_backward, layer_kind
from hlolint.hlo.ops import ALL_GATHERS, MANUAL_BORDERS, RESHAPES_AND_CASTS

Role = Literal["weight", "optimizer", "cache", "data"]
Read = tuple[Value, int]
"""An op, and which of its operands the array is."""
_Type = tuple[str, tuple[int, ...]]
_MOST_STEPS = 200
_KEEPS_ARRAY = RESHAPES_AND_CASTS | MANUAL_BORDERS | {*ALL_GATHERS, "slice", "dynamic-slice", "bitcast-convert"}
_UPDATES = ("dynamic-update-slice", "scatter")


class ArgumentUse(NamedTuple):
    leaf: Leaf
    spec: Spec
    role: Role
    reads: tuple[Read, ...]

    @property
    def products(self) -> tuple[Read, ...]:
        return _products(self.reads)

    @property
    def dims(self) -> tuple[int, ...]:
        """Global."""
        if self.leaf.whole:
            return self.leaf.whole.dims
        return tuple(size * ways_of(axes) for size, axes in zip(self.leaf.local.dims, self.spec, strict=False))

    def dimension_of(self, axis: AxisRef) -> int | None:
        """The one that the axis splits."""
        return next((index for index, axes in enumerate(self.spec) if overlaps(axis, axes)), None)

    def has(self, axis: AxisRef) -> bool:
        return self.dimension_of(axis) is not None


def of_each_kind(arguments: Iterable[ArgumentUse]) -> list[ArgumentUse]:
    """The first of those that differ only in the number of their layer."""
    kinds: dict[object, ArgumentUse] = {}
    for argument in arguments:
        kinds.setdefault((layer_kind(argument.leaf.name), argument.dims), argument)
    return list(kinds.values())


def _tree_of(leaf: Leaf) -> str:
    """The parameter of the user's function that the array is in."""
    return re.split(r"[\[.]", leaf.name)[0]


def _type_of(value: Value) -> _Type:
    return value.shape.element_type, value.shape.dims


def _grouped(leaves: Iterable[Leaf]) -> dict[_Type, list[Leaf]]:
    groups: dict[_Type, list[Leaf]] = {}
    for leaf in leaves:
        groups.setdefault(_type_of(leaf.value), []).append(leaf)
    return groups


class Arguments:
    def __init__(self, account: ShardingAccount) -> None:
        self._account, self._graph = account, account.graph
        self._weights = reasons.Weights(account)
        self._replaced: dict[_Type, set[Value | None]] = {}
        """The arguments of each type that a result replaces. None stands for any of them."""

    @cached_property
    def all(self) -> list[ArgumentUse]:
        """The arrays on the devices whose shardings are known."""
        leaves = self._account.signature.arguments.values()
        specs = {leaf: self._account.convert(leaf.sharding, leaf.value) for leaf in leaves if leaf.local.rank}
        reads = {leaf: self._reads(leaf.value) for leaf in specs}
        roles = {leaf: self._role(leaf, reads[leaf]) for leaf in specs}
        trees = {_tree_of(leaf) for leaf, role in roles.items() if role == "weight"}
        weights = {leaf.value for leaf, role in roles.items() if role in ("weight", None) and _tree_of(leaf) in trees}
        return [
            ArgumentUse(leaf, spec, roles[leaf] or _in_first_layer(leaf, reads[leaf], weights), tuple(reads[leaf]))
            for leaf, spec in specs.items()
            if spec and not leaf.is_on_host
        ]

    def having(self, *roles: Role) -> list[ArgumentUse]:
        return [argument for argument in self.all if argument.role in roles]

    def split_data(self, axis: AxisRef) -> ArgumentUse | None:
        """The largest input that the axis splits, as in data parallelism."""
        split = (argument for argument in self.having("data") if argument.has(axis))
        return max(split, key=lambda argument: argument.leaf.local.size, default=None)

    def name(self, argument: ArgumentUse) -> str:
        """Short, and without the keys that all its siblings have."""
        return self._weights.name(argument.leaf.value) or argument.leaf.name

    def _reads(self, argument: Value) -> list[Read]:
        """The ops that use the array, after casts, slices and scales."""
        reads: list[Read] = []

        def later(value: Value) -> Iterator[Value]:
            for kind, user, number in self._graph.readers(value):
                if kind == "read" and self._passes_on(user, number):
                    is_one_of_several = user.instruction.has("variadic") and len(user.operands) > 1
                    yield user._replace(path=(number,)) if is_one_of_several else user
                elif kind == "read":
                    reads.append((user, number))

        for _ in islice(walk([argument], later), _MOST_STEPS):
            pass
        return reads

    def _passes_on(self, op: Value, number: int) -> bool:
        instruction = op.instruction
        if instruction.has("elementwise"):
            others = (operand for n, operand in enumerate(op.operands) if n != number)
            return all(self._graph.producer(other, RESHAPES_AND_CASTS).opcode == "broadcast" for other in others)
        picks_layers = op.opcode == "gather" and len(instruction.integers("offset_dims")) > 1
        return (instruction.has("variadic") or number == 0) and (instruction.info.name in _KEEPS_ARRAY or picks_layers)

    def _role(self, leaf: Leaf, reads: list[Read]) -> Role | None:
        """None for an array that meets another argument in a product, as the input and the first weight do."""
        shape = leaf.value.shape
        if shape.element_type == "pred" or (shape.element_type[0] in "su" and shape.bits > 8):
            return "data"
        is_table = any(op.opcode == "gather" and number == 0 for op, number in reads)
        if self._is_returned(leaf.value):
            if not self._has_backward_pass and any(op.opcode in _UPDATES and number == 0 for op, number in reads):
                return "cache"
            if self._is_training:
                is_read = _products(reads) or any(op.opcode in ("broadcast", "custom-call") for op, _ in reads)
                return "weight" if is_read or is_table else "optimizer"
        met = _arguments_met(reads)
        if not met:
            return "weight" if is_table else "data"
        if self._is_training and any(other and self._is_returned(other) for other in met):
            return "data"
        return None if any(met) else "weight"

    def _is_returned(self, argument: Value) -> bool:
        """Whether a result is its new value. The shape tells, unless more arguments than results have it."""
        key = _type_of(argument)
        if key not in self._replaced:
            results = self._results.get(key, [])
            is_ambiguous = 0 < len(results) < len(self._by_type[key])
            self._replaced[key] = {
                self._weights.replaced_by(leaf.value.path) if is_ambiguous else None for leaf in results
            }
        return not self._replaced[key].isdisjoint({argument, None})

    @cached_property
    def _by_type(self) -> dict[_Type, list[Leaf]]:
        return _grouped(self._account.signature.arguments.values())

    @cached_property
    def _results(self) -> dict[_Type, list[Leaf]]:
        return _grouped(self._account.signature.results)

    @cached_property
    def _has_backward_pass(self) -> bool:
        ops = self._account.module.find("dot", "convolution", "while", "call", "fusion")
        return any(is_backward(op.op_name) for op in ops)

    @cached_property
    def _is_training(self) -> bool:
        """PyTorch/XLA and old versions of JAX name no phase. There it shows in that the matrices are updated."""
        matrices = [leaf.value for leaf in self._account.signature.arguments.values() if leaf.value.shape.rank > 1]
        returned = sum(_type_of(matrix) in self._results for matrix in matrices)
        is_updated = len(self._account.signature.results) > 1 and 2 * returned >= len(matrices)
        return self._has_backward_pass or is_updated


def _products(reads: Iterable[Read]) -> tuple[Read, ...]:
    return tuple(
        (op, number) for op, number in reads if op.instruction.has("contracts") and number < 2 <= len(op.operands)
    )


def _arguments_met(reads: Iterable[Read]) -> list[Value | None]:
    """For each product of the forward pass, the argument that its other operand is, if any."""
    forward = ((op, number) for op, number in _products(reads) if is_forward(op))
    return [reasons.argument_behind(op.operands[1 - number]) for op, number in forward]


def _in_first_layer(leaf: Leaf, reads: list[Read], weights: set[Value]) -> Role:
    """A weight is in one tree with the other weights. Failing that, a product is `input @ weight`."""
    if leaf.value in weights:
        return "weight"
    return "data" if weights.intersection(_arguments_met(reads)) or _products(reads)[0][1] == 0 else "weight"
