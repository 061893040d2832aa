"""The slices with which each device takes its own part of a whole array."""

from collections.abc import Callable, Hashable

from hlolint.graph import (
    Value,
    is_unchanged,
    value_fact,
    value_graph,
    walk,
)
from hlolint.hlo import Instruction
from hlolint.hlo.ops import having

_KEEPS_ELEMENTS = having("elementwise", "rearranges") | {"bitcast-convert"}
_PADDING = 1.1  # uneven shards are padded and trimmed by less than this factor


def device_formula(values: list[Value]) -> Hashable | None:
    """Stands for the formula by which the values follow from the device's id alone. None if they do not."""
    formulas = [_parts_of_formula(value.graph.producer(value)) for value in values]
    parts = frozenset().union(*filter(None, formulas))
    return parts if None not in formulas and parts & {"partition-id", "replica-id"} else None


@value_fact
def _parts_of_formula(result: Value) -> frozenset[str] | None:
    """The ops and the constants that it is made of. None if it also depends on data."""
    graph, parts = result.graph, set()
    for value in walk([result], graph.inputs):
        instruction = value.instruction
        if value.is_argument or (graph.is_loop_state(value) and not is_unchanged(value)):
            return None
        if instruction.opcode == "constant":
            parts.add(str(instruction.literal) if instruction.shape.size == 1 else instruction.name)
        elif not graph.sources(value):
            parts.add(instruction.opcode)
    return frozenset(parts)


def slice_formula(instruction: Instruction) -> Hashable | None:
    """The formula of its offsets, if it is a slice that gives each device its own part."""
    if instruction.opcode != "dynamic-slice" or len(instruction.operands) < 2:
        return None
    whole, *offsets = value_graph(instruction.module).value(instruction).operands
    return device_formula(offsets) if instruction.shape.size < whole.shape.size else None


def keeps_elements(instruction: Instruction) -> bool:
    """Whether it works element by element or only rearranges, so that it could as well work on a part."""
    if instruction.opcode in ("pad", "slice") and instruction.operands:
        small, large = sorted((instruction.shape.size, instruction.operands[0].shape.size))
        return large <= small * _PADDING
    return instruction.info.name in _KEEPS_ELEMENTS


def only_sliced(
    value: Value,
    *,
    through: Callable[[Instruction], bool] = keeps_elements,
    part_of: Callable[[Instruction], Hashable | None] = slice_formula,
) -> bool:
    """Whether each device takes its part of the value, perhaps after some ops, and never reads the rest."""
    parts: dict[Hashable, int] = {}
    seen, pending = set(), [value]
    while pending:
        for kind, reader, _ in value.graph.readers(pending.pop()):
            if kind == "return":
                return False
            if reader in seen:
                continue
            seen.add(reader)
            if through(reader.instruction):
                pending.append(reader)
            elif (formula := part_of(reader.instruction)) is None:
                return False
            else:
                parts[formula, reader.shape.size] = reader.shape.size  # fusions each get a copy of one slice
    return 0 < sum(parts.values()) < value.shape.size
