"""Whether a dimension of a value is split over devices, in a module that the partitioner has not seen yet.

Few values carry a sharding there, so this follows the dimension back to the nearest one that does, much as XLA's
propagation follows it forward.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlolint.api import Instruction, Module, Sharding, Value
from hlolint.graph import declared_sharding, fact, value_fact, walk
from hlolint.hlo.dimensions import operand_dimensions
from hlolint.hlo.ops import ELEMENTWISE

_KEEPS_SHARDING = ELEMENTWISE | {"reverse", "reshape", "custom-call"}


class Split(NamedTuple):
    shards: int
    origin: Instruction
    """The instruction whose sharding says so."""
    axes: tuple[str, ...]
    """The mesh axes, where the dump names them."""


class _Dimension(NamedTuple):
    value: Value
    axis: int


@fact
def _known_whole(module: Module) -> set[_Dimension]:
    """Remembered, so that many scans do not each search the whole module."""
    return set()


def split_of(value: Value, axis: int) -> Split | None:
    whole, passed = _known_whole(value.instruction.module), []
    for dimension in walk([_Dimension(value, axis)], lambda later: () if later in whole else _earlier(later)):
        if dimension not in whole and (split := _declared_split(dimension)):
            return split
        passed.append(dimension)
    whole.update(passed)
    return None


def split_of_users(value: Value, axis: int) -> Split | None:
    """The same, from a constraint that comes after the value. XLA propagates those backwards."""
    reached = walk([value], _later, depth_first=True)
    return next(filter(None, (_declared_split(_Dimension(later, axis)) for later in reached)), None)


def _earlier(dimension: _Dimension) -> Iterable[_Dimension]:
    value, axis = dimension
    if _sharding_of(value) and not _is_open(dimension):
        return ()
    if sources := value.graph.sources(value):
        return [_Dimension(source, axis) for source in sources]
    operands = value.operands
    mapped = operand_dimensions(value.instruction, axis)
    return (_Dimension(operands[number], own) for number, own in mapped if operands[number].shape.dims[own] > 1)


def _later(value: Value) -> Iterator[Value]:
    for kind, user, _ in () if _sharding_of(value) else value.graph.uses(value):
        if kind == "forward" or (user.opcode in _KEEPS_SHARDING and user.shape.dims == value.shape.dims):
            yield user


def _declared_split(dimension: _Dimension) -> Split | None:
    sharding = _sharding_of(dimension.value)
    if sharding is None or (shards := sharding.tiles_on(dimension.axis)) == 1:
        return None
    axes = sharding.axes[dimension.axis] if sharding.axes else ()
    return Split(shards, dimension.value.instruction, tuple(str(axis) for axis in axes if axis.size > 1))


@value_fact
def _sharding_of(value: Value) -> Sharding | None:
    instruction = value.instruction
    if instruction.has("full-to-shard") and not instruction.sharding:
        return Sharding("manual")
    is_annotated = instruction.attribute("sharding") or instruction.attribute("frontend_attributes")
    sharding = declared_sharding(instruction) if is_annotated else None
    leaf = sharding and sharding.at(instruction.shape, value.path)
    return None if leaf is None or leaf.kind == "unknown" else leaf


def _is_open(dimension: _Dimension) -> bool:
    """A constraint may leave a dimension to propagation."""
    constraint = dimension.value.instruction
    config = constraint.attribute("backend_config") or ""
    return "unspecified_dims" in config and dimension.axis in constraint.integers("backend_config")
