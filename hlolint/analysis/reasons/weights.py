"""Which argument a value is a copy of, and which weight a sum is the gradient of."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from hlolint.analysis.frameworks import is_torch
from hlolint.analysis.reasons.marks import MOVES, full_name, has_names, result_for
from hlolint.analysis.splits import ShardingAccount, is_result_sharding
from hlolint.graph import Value, value_fact, walk
from hlolint.hlo.op_names import argument_name, is_backward, scope
from hlolint.hlo.ops import COLLECTIVES, MANUAL_BORDERS

_MOST_STEPS = 600
_MOST_KEYS = 3
_KEEPS_VALUES = (MOVES | MANUAL_BORDERS | {"broadcast", "all-gather"}) - {"concatenate", "pad"}
_KEEPS_GRADIENT = MOVES | MANUAL_BORDERS | COLLECTIVES | {"dynamic-update-slice", "broadcast"}


def _keeps_values(value: Value) -> bool:
    """A gather of whole matrices picks layers from a stack, as against rows from a table."""
    instruction = value.instruction
    is_layer = instruction.opcode == "gather" and len(instruction.integers("offset_dims")) > 1
    return is_layer or instruction.info.name in _KEEPS_VALUES


@value_fact
def _copied(value: Value) -> list[Value]:
    if sources := value.graph.sources(value):
        return sources
    operand = value.own_operand if _keeps_values(value) else None
    return [operand] if operand else []


@value_fact
def argument_behind(value: Value) -> Value | None:
    """The argument that the value is, after casts, reshapes and the slice that takes one layer of a stack."""
    copies = islice(walk([value], _copied), _MOST_STEPS)
    ends = list(islice((found for found in copies if not _copied(found)), 2))
    return ends[0] if len(ends) == 1 and ends[0].is_argument else None


def _copies(start: Value) -> Iterator[Value]:
    """The value, its copies, and the ops that read one of them."""

    def later(value: Value) -> Iterator[Value]:
        if value.instruction.info.name in _KEEPS_VALUES or value == start or value.graph.sources(value):
            for kind, user, number in value.graph.uses(value):
                yield result_for(user, number) if kind == "read" else user

    return islice(walk([start], later), _MOST_STEPS)


def first_reader(op: Value) -> Value:
    """The op itself, unless it only casts or moves an array for a later one."""
    copies = (found for found in _copies(op) if not found.graph.sources(found)) if _keeps_values(op) else ()
    return next((found for found in copies if not _keeps_values(found)), op)


def _updated(value: Value) -> Iterator[Value]:
    for kind, user, number in value.graph.uses(value):
        instruction = user.instruction
        if kind == "forward":
            yield user
        elif kind == "read" and (
            instruction.has("elementwise")
            or instruction.info.name in _KEEPS_GRADIENT
            or (user.opcode == "reduce" and user.shape.size == value.shape.size)
            or (user.opcode == "scatter" and len(instruction.integers("update_window_dims")) > 1)
        ):
            yield result_for(user, number)


def update_path(value: Value) -> list[Value]:
    """All that follows from the value through elementwise ops alone. For a gradient, that is the optimizer."""
    return list(islice(walk([value], _updated), _MOST_STEPS))


def arguments_met(path: Iterable[Value]) -> list[Value]:
    """Also those that are scaled first, as by weight decay."""
    operands = dict.fromkeys(one for value in path if value.instruction.has("elementwise") for one in value.operands)
    return list(dict.fromkeys(filter(None, map(argument_behind, walk(operands, _scaled)))))


def _scaled(value: Value) -> list[Value]:
    """The array that a product with a scalar is made of."""
    value = value.graph.producer(value)
    operands = value.operands if value.opcode == "multiply" else []
    arrays = [one for one in operands if value.graph.producer(one).opcode != "broadcast"]
    return arrays if len(arrays) == 1 else []


def elementwise_inputs(value: Value) -> list[Value]:
    return value.graph.sources(value) or (value.operands if value.instruction.has("elementwise") else [])


def one_of(names: Iterable[str]) -> str | None:
    """One path for several, such as `mlp/{up,gate}/kernel` or `blocks/*/up`. None if they have too little in common."""
    paths = [name.split("/") for name in dict.fromkeys(names)]
    if len({len(path) for path in paths}) != 1:
        return None
    keys = [_alternatives(choices) for choices in zip(*paths, strict=True)]
    if all(len(choices) > 1 for choices in keys):
        return None
    return "/".join(c[0] if len(c) == 1 else "*" if len(c) > _MOST_KEYS else f"{{{','.join(c)}}}" for c in keys)


def _alternatives(keys: Iterable[str]) -> list[str]:
    """A key may stand for several already."""
    found = list(dict.fromkeys(one for key in keys for one in (key[1:-1].split(",") if key[:1] == "{" else [key])))
    return ["*"] if "*" in found else found


def is_result(value: Value) -> bool:
    return value.instruction is value.instruction.module.entry.root


def returned(result: Value) -> Value:
    """A result of the program, before it gets the sharding that `out_shardings` asks for."""
    value = result if result.opcode != "tuple" else next(iter(result.graph.sources(result)), result)
    return value.operands[0] if is_result_sharding(value.instruction) else value


def is_only_returned(value: Value) -> bool:
    return all(use.kind == "return" for use in value.graph.readers(value))


class Weights:
    def __init__(self, account: ShardingAccount) -> None:
        self._account, self._graph = account, account.graph
        self._gradients: dict[Value, list[Value]] = {}

    def is_weight(self, argument: Value) -> bool:
        """In a training step, a weight is also a result. Elsewhere, any float argument may be one."""
        shape = argument.shape
        is_float = shape.element_type.startswith(("f", "bf"))
        return is_float and (shape.dims in self._result_dims or not self._is_training)

    @cached_property
    def _result_dims(self) -> set[tuple[int, ...]]:
        return {leaf.value.shape.dims for leaf in self._account.signature.results}

    @cached_property
    def _has_phases(self) -> bool:
        return has_names(self._account.module) and not is_torch(self._account.module)

    @cached_property
    def _is_training(self) -> bool:
        return any(is_backward(op.op_name) for op in self._account.module.find("dot", "convolution", "while", "call"))

    def gradient_of(self, op: Value) -> list[Value]:
        """The weights that the result may be the gradient of. Empty if it is no gradient of a weight."""
        if op not in self._gradients:
            name = full_name(op)
            self._gradients[op] = self._find_gradient(op, name) if is_backward(name) or not self._has_phases else []
        return self._gradients[op]

    def _find_gradient(self, op: Value, name: str) -> list[Value]:
        passed = update_path(op)
        result_dims = {value.shape.dims for value in passed if is_result(value) and value.shape.rank}
        found = [argument for argument in arguments_met(passed) if argument.shape.dims in result_dims]
        if not is_backward(name):  # PyTorch/XLA names no phase, so only a step by a learning rate shows a gradient
            is_scaled = any(value.opcode == "multiply" for value in passed)
            has_weight = any(self._is_updated(argument_behind(operand)) for operand in op.operands)
            found = found if is_scaled and not has_weight else []
        elif not found:
            arguments = (leaf.value for leaf in self._account.signature.arguments.values())
            found = [argument for argument in arguments if argument.shape.dims in result_dims]
        return [argument for argument in found if self._is_used_by_model(argument)]

    def _is_updated(self, argument: Value | None) -> bool:
        return argument is not None and argument.shape.dims in self._result_dims

    def _is_used_by_model(self, argument: Value) -> bool:
        """As against the optimizer's moments, which only elementwise ops read."""
        heavy = ("gather", "broadcast", "custom-call")
        return any(v.instruction.has("contracts") or v.instruction.info.name in heavy for v in _copies(argument))

    def replaced_by(self, result: tuple[int, ...]) -> Value | None:
        """The argument whose new value a result is: the nearest of its shape."""
        new = returned(self._graph.value(self._account.module.entry.root, result))
        reached = islice(walk([new], elementwise_inputs), _MOST_STEPS)
        found = (value for value in reached if value.is_argument and value.shape.dims == new.shape.dims)
        return next(found, None)

    def name(self, argument: Value) -> str | None:
        """Its path, cut to the last keys that tell it from its siblings. None where the dump has no names."""
        name = self._names.get(argument)
        if name is None or len(keys := self._keys[argument]) < 3 or self._is_numbered(argument):
            return name
        siblings = [other for other in self._keys.values() if other[:2] == keys[:2] and other != keys]
        tails = (keys[-length:] for length in range(3, len(keys)) if not keys[-length].isdigit())
        unique = (tail for tail in tails if not any(other[-len(tail) :] == tail for other in siblings))
        return "/".join(next(unique, keys))

    def layer(self, argument: Value) -> str | None:
        """The layer that reads a weight whose path says nothing, such as `state[0][33]`."""
        if not (self._is_numbered(argument) and self.is_weight(argument)):
            return None
        return next(filter(None, (scope(full_name(value)) for value in _copies(argument) if value != argument)), None)

    def _is_numbered(self, argument: Value) -> bool:
        keys = self._keys.get(argument, [])
        return len(keys) != 1 and all(key.isdigit() for key in keys[1:])

    @cached_property
    def _names(self) -> dict[Value, str]:
        """flax wraps each array in an object, whose field `value` says nothing."""
        leaves = self._account.signature.arguments.values()
        named = (leaf for leaf in leaves if argument_name(leaf.value.instruction.op_name))
        return {leaf.value: leaf.name.removesuffix(".value") for leaf in named}

    @cached_property
    def _keys(self) -> dict[Value, list[str]]:
        return {value: re.findall(r"[^\[\]'\".]+", name) for value, name in self._names.items()}
