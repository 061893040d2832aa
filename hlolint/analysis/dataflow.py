"""Follows one array through tuples, copies, calls, fusions, loops and async pairs, to what makes it or reads it."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hlolint.hlo import Computation, Instruction, Shape

_UNCHANGED = frozenset(("copy", "opt-barrier", "domain", "add-dependency", "async-update", "all-reduce-done"))
_MARKERS = ("Sharding", "SPMD", "xla.sdy.", "annotate_device_placement", "LayoutConstraint", "MoveTo")
_CALLS = ("call", "fusion")
_DONES = ("async-done", "all-gather-done", "collective-permute-done")
_REMEMBERED_CALLS = 4  # with no limit, nested calls of shared functions have exponentially many paths
_DEEPEST_TUPLE = 16  # an ill-formed loop can nest its state without end


class Value(NamedTuple):
    """An instruction's result, or the part of it at `path`."""

    instruction: Instruction
    path: tuple[int, ...] = ()
    calls: tuple[Instruction, ...] = ()
    """The calls that were entered on the way here, so that a shared function is left where it was entered."""

    @property
    def shape(self) -> Shape:
        shape = self.instruction.shape
        for position in self.path:
            if 0 <= position < len(shape.elements):
                shape = shape.elements[position]
        return shape

    @property
    def operands(self) -> list["Value"]:
        return [Value(operand, (), self.calls) for operand in self.instruction.operands]


def _operand(of: Instruction, position: int, path: tuple[int, ...], calls: tuple[Instruction, ...]) -> list[Value]:
    operands = of.operands
    is_there = 0 <= position < len(operands) and len(path) <= _DEEPEST_TUPLE
    return [Value(operands[position], path, calls)] if is_there else []


def _element(of: Instruction, path: tuple[int, ...], calls: tuple[Instruction, ...]) -> list[Value]:
    return _operand(of, path[0], path[1:], calls) if path else Value(of, (), calls).operands


def handed_from(value: Value) -> list[Value] | None:
    """Where the value comes from, if its instruction only hands it on. None if it is made here."""
    instruction, path, calls = value
    opcode = instruction.opcode
    if opcode == "get-tuple-element":
        return _operand(instruction, 0, (instruction.tuple_index, *path), calls)
    if opcode == "tuple":
        return _element(instruction, path, calls)
    if opcode in _UNCHANGED:
        return _operand(instruction, 0, path, calls)
    if opcode == "parameter":
        return _arguments(value) or None
    if opcode in ("copy-start", "copy-done"):
        return _operand(instruction, 0, (), calls)
    if opcode in _DONES:
        return _operand(instruction, 0, (1, *path), calls)
    if opcode == "custom-call":
        return _behind_marker(value)
    if opcode == "async-start" and path[:1] == (0,):
        return _element(instruction, path[1:], calls)
    if opcode in (*_CALLS, "async-start") and instruction.callees:
        inner = path[1:] if opcode == "async-start" else path
        return [Value(instruction.callees[0].root, inner, (*calls, instruction)[-_REMEMBERED_CALLS:])]
    if opcode == "while" and instruction.callees:
        return _loop_state(instruction, path, calls)
    if opcode == "conditional":
        return [Value(branch.root, path, calls) for branch in instruction.callees]
    return None


def _loop_state(loop: Instruction, path: tuple[int, ...], calls: tuple[Instruction, ...]) -> list[Value]:
    return [*_operand(loop, 0, path, calls), Value(loop.callees[0].root, path, calls)]


def _arguments(parameter: Value) -> list[Value]:
    instruction, path, calls = parameter
    home = instruction.computation
    if calls and calls[-1].callees[0] is home:
        return _operand(calls[-1], instruction.parameter_number, path, calls[:-1])
    found = []
    for caller in home.callers:
        if caller.opcode == "while":
            found += _loop_state(caller, path, calls)
        elif caller.opcode == "conditional":
            found += _operand(caller, caller.callees.index(home) + 1, path, calls)
        elif caller.opcode in (*_CALLS, "async-start"):
            found += _operand(caller, instruction.parameter_number, path, ())
    return found


def _behind_marker(value: Value) -> list[Value] | None:
    call, path, calls = value
    target, operands = call.target, call.operands
    if target.startswith(_MARKERS):
        return _element(call, path, calls) if len(operands) > 1 else _operand(call, 0, (), calls)
    # On a TPU, an async collective's start gives (operand, result, flags...), and its done reads a copy of the op.
    if target == "AsyncCollectiveStart" and operands:
        return _operand(operands[0] if path == (0,) else call, 0, (), calls)
    if target == "AsyncCollectiveDone":
        return [operand for operand in value.operands if operand.instruction.channel_id is not None] or None
    return None


def inputs(value: Value) -> list[Value]:
    """All that the value depends on directly, the tests of loops and conditionals included."""
    handed = handed_from(value)
    if handed is None:
        return value.operands
    instruction = value.instruction
    if instruction.opcode == "conditional":
        return handed + value.operands[:1]
    if instruction.opcode == "while":
        return handed + [Value(test.root, (), value.calls) for test in instruction.callees[1:]]
    return handed


class Search:
    """Tells whether all that a value depends on passes a test, and remembers what it learns.

    `judge` gives True for a value that passes whatever its inputs, False for one that fails, or None to look on.
    """

    def __init__(self, judge: Callable[[Value], bool | None]) -> None:
        self._judge = judge
        self._known: dict[Value, bool] = {}

    def passes(self, value: Value) -> bool:
        known = self._known
        reached_from: dict[Value, Value | None] = {value: None}
        queue = [value]  # breadth first: a value that fails usually has a near reason
        for current in queue:
            verdict = known[current] if current in known else self._judge(current)
            if verdict is False:
                step: Value | None = current
                while step is not None:
                    known[step], step = False, reached_from[step]
                return False
            for earlier in () if verdict else inputs(current):
                if earlier not in reached_from:
                    reached_from[earlier] = current
                    queue.append(earlier)
        known.update(dict.fromkeys(queue, True))
        return True


def is_loop_state(value: Value) -> bool:
    instruction = value.instruction
    if instruction.opcode != "parameter" or (value.calls and value.calls[-1].callees[0] is instruction.computation):
        return False
    return any(caller.opcode == "while" for caller in instruction.computation.callers)


def maker(value: Value, known: Mapping[Value, Value] | None = None) -> Value:
    """What makes the value, as far as there is one answer: it stops at a loop's state and at a conditional."""
    while not is_loop_state(value) and (handed := handed_from(value)) and len(handed) == 1:
        value = handed[0]
        if known and value in known:
            return known[value]
    return value


def readers(value: Value) -> Iterator[tuple[Instruction, Instruction] | None]:
    """(op, the operand through which it reads the value), and None where the program returns the value."""
    seen, pending = set(), [(value.instruction, value.path)]
    while pending:
        holder, path = step = pending.pop()
        if step in seen or len(path) > _DEEPEST_TUPLE:
            continue
        seen.add(step)
        home = holder.computation
        if holder is home.root:
            if home is home.module.entry:
                yield None
            pending += _returned(home, path)
        for user in holder.users:
            handed = _handed_to(user, holder, path)
            if handed is None:
                yield user, holder
            else:
                pending += handed


_Step = tuple[Instruction, tuple[int, ...]]


def _returned(home: Computation, path: tuple[int, ...]) -> Iterator[_Step]:
    for caller in home.callers:
        yield caller, (1, *path) if caller.opcode == "async-start" else path
        if caller.opcode == "while":
            yield from ((state, path) for callee in caller.callees for state in callee.parameters)


def _handed_to(user: Instruction, holder: Instruction, path: tuple[int, ...]) -> list[_Step] | None:
    opcode = user.opcode
    if opcode == "get-tuple-element":
        return [(user, path[1:])] if not path or path[0] == user.tuple_index else []
    if opcode in _DONES:
        return [(user, path[1:])]
    if opcode in _UNCHANGED or opcode == "copy-done" or user.target == "AsyncCollectiveDone":
        return [(user, path)]
    if opcode == "copy-start":
        return [(user, ())]
    positions = [position for position, operand in enumerate(user.operands) if operand is holder]
    if opcode == "tuple":
        return [(user, (position, *path)) for position in positions]
    if opcode == "while":
        return [(state, path) for callee in user.callees for state in callee.parameters]
    if opcode == "conditional":
        branches = (branch for n, branch in enumerate(user.callees) if n + 1 in positions)
        return [(argument, path) for branch in branches for argument in branch.parameters]
    if opcode in (*_CALLS, "async-start") and user.callees:
        arguments = user.callees[0].parameters
        return [(arguments[position], path) for position in positions if position < len(arguments)]
    return None
