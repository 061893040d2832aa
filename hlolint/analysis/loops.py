"""Loop nesting and trip counts."""

import re
from typing import NamedTuple

from hlolint.analysis.facts import fact
from hlolint.hlo import Computation, Instruction, Module

_SAME_VALUE = ("copy", "convert", "bitcast", "reshape")


class Runs(NamedTuple):
    """How often something runs in one execution of the program. Each branch of a conditional counts as taken."""

    count: int  # type: ignore[assignment]
    is_exact: bool = True
    """False if a loop around it has an unknown trip count, which is then counted as one."""


def see_through(value: Instruction) -> Instruction:
    """The instruction behind copies, casts, tuples and the parameters of calls that have one caller."""
    while True:
        if value.opcode in _SAME_VALUE and value.operands:
            value = value.operands[0]
        elif value.opcode == "get-tuple-element" and value.operands and value.operands[0].opcode == "tuple":
            elements = value.operands[0].operands
            if not 0 <= value.tuple_index < len(elements):
                return value
            value = elements[value.tuple_index]
        elif value.opcode == "parameter" and (passed := argument_of(value)):
            value = passed
        else:
            return value


def argument_of(parameter: Instruction) -> Instruction | None:
    """What the only call or fusion that calls this parameter's computation passes for it."""
    callers = parameter.computation.callers
    if len(callers) != 1 or callers[0].opcode not in ("call", "fusion", "async-start"):
        return None
    operands, number = callers[0].operands, parameter.parameter_number
    return operands[number] if 0 <= number < len(operands) else None


def producer(value: Instruction) -> Instruction:
    """Like `see_through`, but also looks into a fusion or call for the op that makes its result."""
    for _ in range(100):
        value = see_through(value)
        if value.opcode not in ("fusion", "call") or not value.callees:
            break
        value = value.callees[0].root
    return value


def integer_constant(value: Instruction) -> int | None:
    value = producer(value)
    elements = value.literal if value.opcode == "constant" and value.shape.size == 1 else None
    return elements[0] if elements and isinstance(elements[0], int) else None


def _state_index(value: Instruction, computation: Computation) -> int | None:
    value = see_through(value)
    if value.opcode != "get-tuple-element" or not value.operands:
        return None
    state = see_through(value.operands[0])
    return value.tuple_index if state.opcode == "parameter" and state.computation is computation else None


def _counted_trips(loop: Instruction) -> int | None:
    """For a loop that counts from one constant to another."""
    if len(loop.callees) != 2 or len(loop.operands) != 1:
        return None
    body, condition = loop.callees
    test, initial, result = producer(condition.root), see_through(loop.operands[0]), see_through(body.root)
    if test.opcode != "compare" or len(test.operands) != 2 or initial.opcode != "tuple" or result.opcode != "tuple":
        return None
    index, bound_index = (_state_index(operand, condition) for operand in test.operands)
    size = min(len(initial.operands), len(result.operands))
    if index is None or not 0 <= index < size:
        return None
    bound = test.operands[1]
    if (
        bound_index is not None
        and 0 <= bound_index < size
        and _state_index(result.operands[bound_index], body) == bound_index
    ):
        bound = initial.operands[bound_index]
    advance = producer(result.operands[index])
    if (
        advance.opcode not in ("add", "subtract")
        or len(advance.operands) != 2
        or _state_index(advance.operands[0], body) != index
    ):
        return None
    start, step, limit = (integer_constant(value) for value in (initial.operands[index], advance.operands[1], bound))
    if start is None or limit is None or not step:
        return None
    step = -step if advance.opcode == "subtract" else step
    direction = test.attribute("direction")
    if direction not in (("LT", "LE") if step > 0 else ("GT", "GE")):
        return None
    distance = (limit - start) * (1 if step > 0 else -1) + (direction in ("LE", "GE"))
    return max(-(-distance // abs(step)), 0)


@fact
def _trip_counts(module: Module) -> dict[Instruction, int | None]:
    return {}


def trip_count(loop: Instruction) -> int | None:
    counts = _trip_counts(loop.module)
    if loop not in counts:
        known = re.search(r"known_trip_count\W+n\W+(\d{1,18})", loop.attribute("backend_config") or "")
        counts[loop] = int(known[1]) if known else _counted_trips(loop)
    return counts[loop]


@fact
def _runs(module: Module) -> dict[Computation, Runs]:
    return {module.entry: Runs(1)}


def runs_of(computation: Computation) -> Runs:
    known = _runs(computation.module)
    pending = [computation]
    while computation not in known:
        callers = pending[-1].callers
        if missing := [caller.computation for caller in callers if caller.computation not in known]:
            pending += missing
            continue
        count, is_exact = 0, True
        for caller in callers:
            trips = trip_count(caller) if caller.opcode == "while" else 1
            outer = known[caller.computation]
            count += outer.count * (1 if trips is None else trips)
            is_exact = is_exact and outer.is_exact and trips is not None
        known[pending.pop()] = Runs(min(count, 1 << 63), is_exact)
    return known[computation]


def call_chain(computation: Computation) -> list[Instruction]:
    """The callers from this computation out to the entry. Of several callers, the first is followed."""
    chain = []
    while callers := computation.callers:
        chain.append(callers[0])
        computation = callers[0].computation
    return chain


def enclosing_loops(instruction: Instruction) -> list[Instruction]:
    """Innermost first."""
    return [caller for caller in call_chain(instruction.computation) if caller.opcode == "while"]
