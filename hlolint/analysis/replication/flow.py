"""Follows a value back to the op that makes it, through tuples, calls, fusions and async pairs."""

from hlolint.analysis.facts import fact
from hlolint.hlo import Computation, Instruction, Module, Shape
from hlolint.hlo.opcodes import CONTROL_FLOW
from hlolint.hlo.shape import UNKNOWN

_MOST_FRAMES = 64  # of one computation, when a question starts inside it
_CALLS = ("call", "fusion")
_SAME_VALUE = frozenset(("copy", "opt-barrier", "add-dependency", "domain", "async-update", "all-reduce-done"))
_RESULT_INDEX = {"async-done": 1, "all-gather-done": 1, "collective-permute-done": 1, "copy-done": 0}
_ANNOTATIONS = frozenset(
    """Sharding LayoutConstraint MoveToDevice MoveToHost AssumeGatherIndicesInBound annotate_device_placement
    xla.sdy.FuncResultSharding xla.sdy.PropagationBarrier xla.sdy.ShardingGroup""".split()  # noqa: SIM905
)
RESHAPES = frozenset(("reshape", "bitcast", "convert", "transpose"))


class Frame:
    """A computation as one chain of callers runs it. `branch` is its place among the caller's callees."""

    __slots__ = ("branch", "caller", "computation", "parent")

    def __init__(self, computation: Computation, caller: Instruction | None, parent: "Frame | None", branch: int):
        self.computation = computation
        self.caller = caller
        self.parent = parent
        self.branch = branch


Value = tuple[Frame, Instruction, tuple[int, ...]]
"""One array: an instruction in a frame, and an index into its tuple."""


def shape_of(value: Value) -> Shape:
    shape = value[1].shape
    for index in value[2]:
        shape = shape.elements[index] if 0 <= index < len(shape.elements) else UNKNOWN
    return shape


def loop_of(value: Value) -> tuple[Frame, Instruction] | None:
    """The `while` and its frame, if the value is part of a loop's state."""
    frame, instruction, _ = value
    if instruction.opcode == "parameter" and frame.parent and frame.caller and frame.caller.opcode == "while":
        # In a loop whose shapes do not fit, the index could grow with each trip.
        return None if shape_of(value) is UNKNOWN else (frame.parent, frame.caller)
    return None


def is_whole_loop(loop: Instruction) -> bool:
    return len(loop.operands) == 1 and len(loop.callees) == 2 and all(len(c.parameters) == 1 for c in loop.callees)


class Flow:
    def __init__(self, module: Module) -> None:
        self.top = Frame(module.entry, None, None, 0)
        self._entered: dict[tuple[Frame, Instruction, int], Frame] = {}
        self._frames: dict[Computation, list[Frame]] = {module.entry: [self.top]}
        self._producers: dict[Value, Value] = {}
        # Shared callees can multiply the frames at each level of calls. Past this, a call is a black box.
        self._budget = 20 * module.instruction_count + 50_000

    def enter(self, frame: Frame, caller: Instruction, branch: int = 0) -> Frame | None:
        key = frame, caller, branch
        if key not in self._entered:
            if branch >= len(caller.callees) or self._budget < 0:
                return None
            callee = caller.callees[branch]
            self._budget -= len(callee.instructions)
            self._entered[key] = Frame(callee, caller, frame, branch)
        return self._entered[key]

    def frames_of(self, computation: Computation) -> list[Frame]:
        """The ways in which the program reaches it. None for a reducer or dead code."""
        known, pending = self._frames, [computation]
        while computation not in known:
            callee = pending[-1]
            callers = [caller for caller in callee.callers if caller.opcode in CONTROL_FLOW]
            if missing := [caller.computation for caller in callers if caller.computation not in known]:
                pending += dict.fromkeys(missing)
                continue
            pending.pop()
            if callee not in known:
                ways = [(frame, caller) for caller in callers for frame in known[caller.computation]]
                entered = (self.enter(f, caller, caller.callees.index(callee)) for f, caller in ways[:_MOST_FRAMES])
                known[callee] = list(filter(None, entered))
        return known[computation]

    def operand(self, value: Value, number: int) -> Value:
        return self.producer((value[0], value[1].operands[number], ()))

    def operands(self, value: Value) -> list[Value]:
        return [self.producer((value[0], operand, ())) for operand in value[1].operands]

    def result(self, frame: Frame, path: tuple[int, ...] = ()) -> Value:
        return self.producer((frame, frame.computation.root, path))

    def initial(self, state: Value) -> Value:
        """What a part of a loop's state holds before the first trip."""
        frame = state[0]
        assert frame.parent and frame.caller
        return self.producer((frame.parent, frame.caller.operands[0], state[2]))

    def behind(self, value: Value, opcodes: frozenset[str] = RESHAPES) -> Value:
        while value[1].opcode in opcodes and value[1].operands:
            value = self.operand(value, 0)
        return value

    def producer(self, value: Value) -> Value:
        """The value where it is computed. A loop's state is always its body's parameter."""
        known, passed = self._producers, []
        while value not in known:
            passed.append(value)
            earlier = self._step(*value)
            if earlier is None:
                known[value] = value
            else:
                value = earlier
        found = known[value]
        for alias in passed:
            known[alias] = found
        return found

    def _step(self, frame: Frame, instruction: Instruction, path: tuple[int, ...]) -> Value | None:
        opcode = instruction.opcode
        if opcode == "parameter":
            return self._argument(frame, instruction, path)
        if opcode in _CALLS or (opcode == "async-start" and path[:1] == (1,)):
            inner = self.enter(frame, instruction)
            return (inner, inner.computation.root, path if opcode in _CALLS else path[1:]) if inner else None
        operands = instruction.operands
        if not operands:
            return None
        if opcode == "get-tuple-element":
            return frame, operands[0], (instruction.tuple_index, *path)
        if opcode == "tuple":
            return (frame, operands[path[0]], path[1:]) if path and 0 <= path[0] < len(operands) else None
        if opcode in _SAME_VALUE or (opcode == "custom-call" and instruction.target in _ANNOTATIONS):
            return frame, operands[0], path
        if opcode in _RESULT_INDEX:
            return frame, operands[0], (_RESULT_INDEX[opcode], *path)
        return (frame, operands[0], path[1:]) if opcode == "copy-start" and path[:1] in ((0,), (1,)) else None

    def _argument(self, frame: Frame, parameter: Instruction, path: tuple[int, ...]) -> Value | None:
        caller, parent = frame.caller, frame.parent
        if caller is None or parent is None:
            return None
        if caller.opcode == "while":
            body = self.enter(parent, caller) if frame.branch and is_whole_loop(caller) else None
            return (body, body.computation.parameters[0], path) if body else None
        number = frame.branch + 1 if caller.opcode == "conditional" else parameter.parameter_number
        return (parent, caller.operands[number], path) if 0 <= number < len(caller.operands) else None


@fact
def flow_of(module: Module) -> Flow:
    return Flow(module)
