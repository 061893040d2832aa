"""The slices with which each device takes its own part of a whole array."""

from collections.abc import Callable, Hashable

from hlolint.analysis.dataflow import Value, handed_from, inputs, is_loop_state, readers
from hlolint.analysis.waste.invariance import is_carried_unchanged
from hlolint.hlo import Instruction
from hlolint.hlo.opcodes import ELEMENTWISE

_KEEPS_ELEMENTS = ELEMENTWISE | {"reshape", "bitcast", "bitcast-convert", "transpose"}
_LONGEST_FORMULA = 200
_PADDING = 1.1  # uneven shards are padded and trimmed by less than this factor


def device_formula(values: list[Value]) -> Hashable | None:
    """Stands for the formula by which the values follow from the device's id alone. None if they do not."""
    seen, queue, parts = set(values), list(values), set()
    for value in queue:
        instruction = value.instruction
        if len(queue) > _LONGEST_FORMULA:
            return None
        if is_loop_state(value) and not _is_fixed_state(value):
            return None
        if handed_from(value) is None:
            if instruction.opcode == "parameter":
                return None
            if instruction.opcode != "constant":
                parts.add(instruction.opcode)
            else:
                parts.add(str(instruction.literal) if instruction.shape.size == 1 else instruction.name)
        new = [earlier for earlier in dict.fromkeys(inputs(value)) if earlier not in seen]
        seen.update(new)
        queue += new
    return frozenset(parts) if parts & {"partition-id", "replica-id"} else None


def _is_fixed_state(state: Value) -> bool:
    loops = (caller for caller in state.instruction.computation.callers if caller.opcode == "while")
    return all(is_carried_unchanged(loop.callees[0], state.path) for loop in loops)


def slice_formula(instruction: Instruction) -> Hashable | None:
    """The formula of its offsets, if it is a slice that gives each device its own part."""
    if instruction.opcode != "dynamic-slice" or len(instruction.operands) < 2:
        return None
    whole, *offsets = Value(instruction).operands
    return device_formula(offsets) if instruction.shape.size < whole.shape.size else None


def keeps_elements(instruction: Instruction) -> bool:
    """Whether it works element by element or only rearranges, so that it could as well work on a part."""
    if instruction.opcode in ("pad", "slice") and instruction.operands:
        small, large = sorted((instruction.shape.size, instruction.operands[0].shape.size))
        return large <= small * _PADDING
    # A TPU splits 64-bit numbers into halves, and joins them, with custom calls.
    return instruction.opcode in _KEEPS_ELEMENTS or instruction.target.startswith("X64")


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
        for reading in readers(pending.pop()):
            if reading is None:
                return False
            reader = reading[0]
            if reader in seen:
                continue
            seen.add(reader)
            if through(reader):
                pending.append(Value(reader))
            elif (formula := part_of(reader)) is None:
                return False
            else:
                parts[formula, reader.shape.size] = reader.shape.size  # fusions each get a copy of one slice
    return 0 < sum(parts.values()) < value.shape.size
