"""Follows an array forward, to see whether it is only ever read through a cast to a narrower type."""

from collections.abc import Iterator

from hlolint.hlo import Instruction

_Position = tuple[Instruction, tuple[int, ...]]
"""An array: an instruction, and the index into its result."""

_REARRANGING = ("bitcast", "reshape", "transpose", "copy", "slice", "dynamic-slice", "opt-barrier", "add-dependency")
_TAKEN_FROM = {"all-gather-done": 1, "async-done": 1, "copy-done": 0}
"""Which element of its start's result a done gives."""
_MOST_POSITIONS = 10_000


def _into(user: Instruction, number: int, index: tuple[int, ...]) -> list[_Position] | None:
    """Where operand `number` of the user goes. None if the user computes with it."""
    opcode = user.opcode
    if opcode in _REARRANGING:
        return [(user, index)] if number == 0 else None
    if opcode == "tuple":
        return [(user, (number, *index))]
    if opcode == "get-tuple-element" or opcode in _TAKEN_FROM:
        return [(user, index[1:])] if index[:1] == (_TAKEN_FROM.get(opcode, user.tuple_index),) else []
    if opcode == "copy-start":
        return [(user, (0, *index))]
    callees = user.callees
    if opcode == "conditional" and number:
        callees, number = callees[number - 1 : number], 0
    elif opcode not in ("fusion", "call", "while"):
        return None
    if not callees or any(number >= len(callee.parameters) for callee in callees):
        return None
    return [(callee.parameters[number], index) for callee in callees]


def _uses(value: Instruction) -> Iterator[tuple[Instruction, int]]:
    for user in value.users:
        yield from ((user, number) for number, operand in enumerate(user.operands) if operand is value)


def narrowing_casts(start: Instruction, index: tuple[int, ...], bits: int) -> list[Instruction]:
    """The converts that read this array of `bits`-wide elements. Empty if anything else reads it, or it is a result."""
    casts: dict[Instruction, None] = {}
    seen, pending = {(start, index)}, [(start, index)]
    while pending:
        value, index = pending.pop()
        onward: list[_Position] = []
        if value is value.computation.root:
            callers = value.computation.callers
            if not callers:
                return []
            for caller in callers:
                onward.append((caller, (1, *index) if caller.opcode == "async-start" else index))
                if caller.opcode == "while":
                    onward += _into(caller, 0, index) or ()
        for user, number in _uses(value):
            if user.opcode == "convert" and user.shape.bits < bits:
                casts[user] = None
            elif (positions := _into(user, number, index)) is None:
                return []
            else:
                onward += positions
        fresh = [position for position in onward if position not in seen]
        seen.update(fresh)
        pending += fresh
        if len(seen) > _MOST_POSITIONS:
            return []
    return sorted(casts, key=lambda cast: (cast.computation.index, cast.name))
