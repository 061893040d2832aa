"""The value graph. Only this module knows how tuples, calls, fusions, loops, branches and async chains pass values."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from functools import partial, wraps
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

from hlolint.graph.calls import CallSite, Frame, Frames
from hlolint.graph.facts import fact
from hlolint.graph.walks import walk
from hlolint.hlo import Instruction, Module, Shape
from hlolint.hlo.ops import COLLECTIVES, CONTROL_FLOW, OPCODES, having
from hlolint.hlo.shape import UNKNOWN

T = TypeVar("T")
Path = tuple[int, ...]
_COMPUTING = frozenset(OPCODES) - having("structural", "forwards", "async", "control-flow") - {"custom-call"}
"""The opcodes that pass nothing on, whatever their attributes are."""


class Value(NamedTuple):
    """An instruction's result in one frame, or the element of that tuple at `path`."""

    frame: Frame
    instruction: Instruction
    path: Path = ()

    @property
    def graph(self) -> ValueGraph:
        return value_graph(self.instruction.computation.module)

    @property
    def opcode(self) -> str:
        return self.instruction.opcode

    @property
    def shape(self) -> Shape:
        shape = self.instruction.shape
        for position in self.path:
            shape = shape.elements[position] if 0 <= position < len(shape.elements) else UNKNOWN
        return shape

    @property
    def operands(self) -> list[Value]:
        frame = self.frame
        return [_value((frame, operand, ())) for operand in self.instruction.operands]

    @property
    def own_operand(self) -> Value | None:
        """The first operand; for an op that works on several arrays at once, the one that gives this result."""
        is_one_of_several = self.path and len(self.instruction.operands) > 1 and self.instruction.has("variadic")
        return next(iter(_operand(self, self.path[-1] if is_one_of_several else 0)), None)

    @property
    def is_argument(self) -> bool:
        """Whether it is an argument of the whole program."""
        return self.instruction.opcode == "parameter" and self.frame.computation is self.instruction.module.entry


_value: Callable[[tuple[Frame, Instruction, Path]], Value] = partial(tuple.__new__, Value)
"""`Value(...)` without the call of a Python function, for the steps that every walk takes."""


class Use(NamedTuple):
    kind: Literal["forward", "read", "return"]
    value: Value
    """Where the array is passed on to, the op that computes with it, or the result of the program that it is."""
    operand: int = 0
    """For a read, which operand it is."""


class Loop(NamedTuple):
    op: Value
    body: Frame
    condition: Frame

    def initial(self, path: Path) -> Value:
        return _value((self.op.frame, self.op.instruction.operands[0], path))

    def state(self, path: Path) -> Value:
        """What the condition and the body get in each iteration."""
        return _value((self.body, self.body.computation.parameters[0], path))

    def next_state(self, path: Path) -> Value:
        return _result(self.body, path)

    @property
    def test(self) -> Value:
        return _result(self.condition, ())


def _operand(of: Value, number: int, path: Path = ()) -> list[Value]:
    operands = of.instruction.operands
    return [_value((of.frame, operands[number], path))] if 0 <= number < len(operands) else []


def _result(frame: Frame, path: Path) -> Value:
    return _value((frame, frame.computation.root, path))


def async_start(step: Instruction) -> Instruction:
    """The op that an async chain begins with, given any of its updates."""
    while step.opcode == "async-update" and step.operands:
        step = step.operands[0]
    return step


def _arguments(caller: Instruction, branch: int = 0) -> tuple[Instruction, ...]:
    """What a call, a fusion, a conditional or an async chain passes to the parameters of a callee."""
    if caller.opcode == "conditional":
        return caller.operands[branch + 1 : branch + 2]
    arguments = caller.operands
    if caller.opcode == "async-start":  # its updates can bind further operands, as for a TPU's SparseCore
        for update in islice(walk([caller], _updates), 1, None):
            arguments += update.operands[1:]
    return arguments


def _updates(step: Instruction) -> list[Instruction]:
    return [user for user in step.users if user.opcode == "async-update" and user.operands[0] is step]


class ValueGraph:
    """Where each value of a module comes from, and where it goes. It is built only as far as it is asked."""

    def __init__(self, module: Module) -> None:
        self._frames = Frames(module)
        self._producers: dict[Value, Value] = {}
        self._indices: dict[Instruction, list[int | None]] = {}
        self._uses: dict[Value, tuple[Use, ...]] = {}
        self._loops: dict[tuple[Frame, Instruction], Loop | None] = {}

    def value(self, instruction: Instruction, path: Path = ()) -> Value:
        """The instruction's result, whichever caller runs it."""
        return _value((self._frames.general(instruction.computation), instruction, path))

    def values(self, instruction: Instruction, path: Path = ()) -> list[Value]:
        """The instruction's result for each chain of callers that runs it."""
        return [Value(frame, instruction, path) for frame in self._frames.exact(instruction.computation)]

    def _enter(self, caller: Value, branch: int = 0) -> Frame:
        return self._frames.enter(CallSite(caller.frame, caller.instruction, branch))

    def loop(self, op: Value) -> Loop | None:
        """The parts of a `while`. None if it is not well formed."""
        return self._loop(op.frame, op.instruction)

    def _loop(self, frame: Frame, op: Instruction) -> Loop | None:
        if (frame, op) not in self._loops:
            is_whole = len(op.operands) == 1 and [len(callee.parameters) for callee in op.callees] == [1, 1]
            value = Value(frame, op)
            self._loops[frame, op] = Loop(value, self._enter(value), self._enter(value, 1)) if is_whole else None
        return self._loops[frame, op]

    def loop_of(self, state: Value) -> Loop | None:
        """The loop, if the value is part of the state of exactly one."""
        site = state.frame.site
        return self._loop(site.frame, site.caller) if site and self.is_loop_state(state) else None

    def loop_around(self, value: Value) -> Loop | None:
        """The innermost one that runs the value's op."""
        site = next((site for site in value.frame.stack if site.caller.opcode == "while"), None)
        return site and self._loop(site.frame, site.caller)

    def is_loop_state(self, value: Value) -> bool:
        if value.opcode != "parameter" or value.shape is UNKNOWN:  # in an ill-formed loop, a path can grow without end
            return False
        return any(site.caller.opcode == "while" and not site.branch for site in self._frames.sites(value.frame))

    def sources(self, value: Value) -> list[Value]:
        """One step back: the values that this one is a copy of. Empty if it is computed here.

        A loop's state has its initial and its next value, and a conditional has the result of each branch.
        """
        _, instruction, path = value
        opcode = instruction.opcode
        if opcode in _COMPUTING:
            return []
        if opcode == "get-tuple-element":
            return _operand(value, 0, (instruction.tuple_index, *path))
        if opcode == "tuple":
            return _operand(value, path[0], path[1:]) if path else []
        if opcode == "parameter":
            return [source for site in self._frames.sites(value.frame) for source in self._passed(site, value)]
        if opcode in CONTROL_FLOW:
            return self._returned(value)
        info = instruction.info
        if "forwards" in info.traits:
            return _operand(value, 0, path)
        return _async_sources(value) if "async" in info.traits else []

    def _passed(self, site: CallSite, parameter: Value) -> list[Value]:
        frame, caller, branch = site
        path, number = parameter.path, parameter.instruction.parameter_number
        if caller.opcode != "while":
            arguments = _arguments(caller, branch)
            return [_value((frame, arguments[number], path))] if 0 <= number < len(arguments) else []
        loop = self._loop(frame, caller)
        if loop is None or parameter.shape is UNKNOWN:
            return []
        return [loop.state(path)] if branch else [loop.initial(path), _result(parameter.frame, path)]

    def _returned(self, caller: Value) -> list[Value]:
        path = caller.path
        if caller.opcode == "while":
            loop = self.loop(caller)
            return [loop.initial(path), loop.next_state(path)] if loop and caller.shape is not UNKNOWN else []
        if caller.opcode == "async-start":
            if path[:1] != (1,):
                return []
            path = path[1:]
        return [_result(self._enter(caller, branch), path) for branch in range(len(caller.instruction.callees))]

    def producer(self, value: Value, through: Container[str] = (), stop_at: Container[str] = ()) -> Value:
        """The value where it is computed, also past the ops named in `through`, but never past those in `stop_at`.

        It stops where there are several sources, as at a loop or a conditional.
        """
        while True:
            if value.instruction.opcode not in _COMPUTING:
                value = self._follow(value, stop_at) if stop_at else self._producers.get(value) or self._follow(value)
            if not through or value.instruction.info.name not in through or not (operand := value.own_operand):
                return value
            value = operand

    def _follow(self, value: Value, stop_at: Container[str] = ()) -> Value:
        known, passed = {} if stop_at else self._producers, {value}
        while (opcode := value.instruction.opcode) not in _COMPUTING and value not in known and opcode not in stop_at:
            sources = self.sources(value)
            if len(sources) != 1 or sources[0] in passed:
                break
            passed.add(value := sources[0])
        found = known.get(value, value)
        known.update(dict.fromkeys(passed, found))
        return found

    def operand(self, value: Value, number: int) -> Value:
        """The producer of one operand."""
        return self.producer(Value(value.frame, value.instruction.operands[number]))

    def operands(self, value: Value) -> list[Value]:
        """The producer of each operand."""
        return list(map(self.producer, value.operands))

    def inputs(self, value: Value) -> list[Value]:
        """All that the value depends on directly, the tests of loops and conditionals included."""
        opcode = value.instruction.opcode
        sources = [] if opcode in _COMPUTING else self.sources(value)
        if opcode == "conditional":
            return [*sources, *_operand(value, 0)]
        if opcode == "while" and (loop := self.loop(value)):
            return [*sources, loop.test]
        if not sources and value.path and value.instruction.has("variadic") and (operand := value.own_operand):
            return [operand]
        return sources or value.operands

    def uses(self, value: Value) -> Iterator[Use]:
        """One step forward. From a whole tuple, each of its elements is followed."""
        if value not in self._uses:
            self._uses[value] = tuple(self._find_uses(value))
        return iter(self._uses[value])

    def _find_uses(self, value: Value) -> Iterator[Use]:
        frame, instruction, path = value
        if instruction is frame.computation.root:
            if frame is self._frames.top:
                yield Use("return", value)
            for site in self._frames.sites(frame):
                yield from self._leave(site, value)
        if instruction.opcode == "parameter" and (loop := self.loop_of(value)):
            yield Use("forward", Value(loop.condition, loop.condition.computation.parameters[0], path))
        for user in self._element_users(instruction, path[0]) if path else instruction.users:
            reader, operands, number = _value((frame, user, ())), user.operands, -1
            for _ in range(operands.count(instruction)):
                number = operands.index(instruction, number + 1)
                copies = None if user.opcode in _COMPUTING else self._copies(reader, number, path)
                if copies is None:
                    yield Use("read", reader, number)
                else:
                    for copy in copies:
                        yield Use("forward", copy)

    def _element_users(self, whole: Instruction, index: int) -> list[Instruction]:
        """The users of a tuple, without those that take another element. A loop's state has hundreds."""
        if whole not in self._indices:
            self._indices[whole] = [u.tuple_index if u.opcode == "get-tuple-element" else None for u in whole.users]
        return [user for user, own in zip(whole.users, self._indices[whole], strict=True) if own in (index, None)]

    def _leave(self, site: CallSite, result: Value) -> Iterator[Use]:
        caller, path = Value(site.frame, site.caller), result.path
        if caller.opcode != "while":
            yield Use("forward", caller._replace(path=(1, *path) if caller.opcode == "async-start" else path))
        elif site.branch:
            yield Use("read", caller)
        elif self.loop(caller):
            state = Value(result.frame, result.frame.computation.parameters[0], path)
            yield Use("forward", caller._replace(path=path))
            if state.shape is not UNKNOWN:
                yield Use("forward", state)

    def _copies(self, user: Value, number: int, path: Path) -> list[Value] | None:
        """Where the part at `path` of an operand goes. None if the user computes with it."""
        instruction, opcode, info = user.instruction, user.opcode, user.instruction.info
        if opcode == "tuple":
            return [_value((user.frame, instruction, (number, *path)))]
        if opcode == "get-tuple-element":
            return _element(user, instruction.tuple_index, path)
        if opcode == "while":
            loop = self.loop(user)
            return [loop.state(path)] if loop else None
        if opcode == "conditional":
            return self._parameter(user, number - 1, 0, path) if number else None
        if opcode in CONTROL_FLOW:
            return self._parameter(user, 0, number, path)
        if opcode == "async-update" and number:
            start = user._replace(instruction=async_start(instruction))
            bound = (
                n
                for n, argument in enumerate(_arguments(start.instruction))
                if argument is instruction.operands[number]
            )
            return [parameter for n in bound for parameter in self._parameter(start, 0, n, path) or ()] or None
        if "forwards" in info.traits:
            return [] if number else [_value((user.frame, instruction, path))]
        return _async_copies(user, number, path) if "async" in info.traits else None

    def _parameter(self, caller: Value, branch: int, number: int, path: Path) -> list[Value] | None:
        callees = caller.instruction.callees
        if branch >= len(callees) or number >= len(callees[branch].parameters):
            return None
        return [Value(self._enter(caller, branch), callees[branch].parameters[number], path)]

    def readers(self, value: Value, stop_at: Container[str] = ()) -> Iterator[Use]:
        """The ops that compute with the value, wherever it is passed, and the results of the program that it is.

        An op named in `stop_at` counts as reading the value, even if it only passes it on.
        """
        seen, pending = {value}, [value]
        while pending:
            for use in self.uses(pending.pop()):
                if use.kind != "forward":
                    yield use
                elif stop_at and use.value.instruction.info.name in stop_at:
                    yield use._replace(kind="read")
                elif use.value not in seen:
                    seen.add(use.value)
                    pending.append(use.value)


def _element(user: Value, index: int, path: Path) -> list[Value]:
    return [_value((user.frame, user.instruction, path[1:]))] if not path or path[0] == index else []


def _async_sources(value: Value) -> list[Value]:
    """On a TPU, each step of an async collective is a custom call beside its own copy of the collective."""
    instruction, info, path = value.instruction, value.instruction.info, value.path
    if info.name == "AsyncCollectiveStart":  # it gives the collective's operand, its result, and flags
        started = _operand(value, 0)
        return _operand(started[0], 0) if started and path == (0,) else started
    if info.name == "AsyncCollectiveDone":
        return [operand for operand in value.operands if operand.opcode in COLLECTIVES]
    if instruction.opcode == "copy-start":  # it gives the copy, the original, and a flag
        return _operand(value, 0, path[1:]) if path[:1] in ((0,), (1,)) else []
    return [] if info.done or info.result_index is None else _operand(value, 0, (info.result_index, *path))


def _async_copies(user: Value, number: int, path: Path) -> list[Value] | None:
    info = user.instruction.info
    if info.name == "AsyncCollectiveDone":
        return [user._replace(path=path)] if user.instruction.operands[number].opcode in COLLECTIVES else []
    if info.result_index is None or user.opcode in COLLECTIVES:
        return None
    if info.name in ("copy-start", "AsyncCollectiveStart"):
        return [user._replace(path=(info.result_index, *path))]
    return _element(user, info.result_index, path)


@fact
def value_graph(module: Module) -> ValueGraph:
    return ValueGraph(module)


def value_fact(compute: Callable[[Value], T]) -> Callable[[Value], T]:
    """Like `fact`, for a question about one value that is asked again and again."""

    @wraps(compute)
    def lookup(value: Value) -> T:
        facts = value.frame.computation.module.facts
        known: dict[Value, T] = facts.get(compute) or facts.setdefault(compute, {})
        if value not in known:
            known[value] = compute(value)
        return known[value]

    return lookup
