"""Which values are the same in every iteration of a loop."""

from hlolint.analysis.dataflow import Search, Value, maker
from hlolint.hlo import Computation, Instruction

_ALWAYS_NEW = frozenset(("rng", "rng-get-and-update-state", "infeed", "recv", "recv-done"))
_MOST_REFILLS = 2  # a prefetch takes one; a longer chain is a pipeline that shifts new data along


def gives_new_data(instruction: Instruction) -> bool:
    """Whether equal operands can give it different results."""
    if instruction.opcode == "custom-call":
        return instruction.flag("custom_call_has_side_effect") and not instruction.target.startswith("xla.sdy.")
    return instruction.opcode in _ALWAYS_NEW


def is_carried_unchanged(body: Computation, path: tuple[int, ...]) -> bool:
    """Whether a loop's body returns this part of its state as it got it, or refills it from a part that it does."""
    seen: set[tuple[int, ...]] = set()
    while path not in seen and len(seen) < _MOST_REFILLS:
        seen.add(path)
        value = maker(Value(body.root, path))
        while earlier := _before_move(value):
            value = maker(earlier)
        if value.instruction.opcode != "parameter" or value.instruction.computation is not body:
            return False
        if value.path == path:
            return True
        path = value.path
    return False


def _before_move(value: Value) -> Value | None:
    instruction, operands = value.instruction, value.operands
    if operands and instruction.opcode in ("bitcast", "reshape"):
        return operands[0]
    if operands and instruction.target == "ConcatBitcast":  # a TPU prefetches an array in slices
        piece = maker(operands[0])
        if piece.instruction.opcode == "slice" and piece.operands and piece.operands[0].shape == value.shape:
            return piece.operands[0]
    return None


def invariance_in(body: Computation) -> Search:
    """It passes the values in a loop's body that no iteration changes."""

    def judge(value: Value) -> bool | None:
        instruction = value.instruction
        if instruction.opcode == "parameter" and instruction.computation is body:
            return is_carried_unchanged(body, value.path)
        return False if gives_new_data(instruction) else None

    return Search(judge)
