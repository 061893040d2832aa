"""Writes out what text abbreviates, so that it gives the same IR as the proto."""

from graphlib import CycleError, TopologicalSorter

from hlolint.hlo.attributes import CALLEE_KEYS
from hlolint.hlo.ir import Computation, Instruction, Module
from hlolint.hlo.ops import ELEMENTWISE, OPCODES, WITHOUT_CALLEES
from hlolint.hlo.shape import UNKNOWN, Shape, tuple_of
from hlolint.hlo.text.nodes import TextInstruction

_KEPT_ON_START = ("sharding", "metadata", "frontend_attributes", "control-predecessors", "async_execution_thread")


def add_implicit(
    computation: Computation, at: Instruction, name: str, shape: Shape, opcode: str, *operands: Instruction
) -> TextInstruction:
    """An instruction that has no line of its own, and borrows that of `at`."""
    tail = ", ".join(f"%{operand.name}" for operand in operands) + ")"
    instruction = TextInstruction(computation, at.line or 0, "%", name, str(shape), opcode, tail)
    instruction._shape, instruction._operands, instruction._attributes = shape, operands, {}
    computation.instructions.append(instruction)
    return instruction


def tuple_element(name: str, user: Instruction, known: dict[str, Instruction]) -> Instruction | None:
    """The omitted `get-tuple-element`s behind the operand `t#1#0`."""
    path, *indices = name.split("#")
    value = known.get(path)
    for index in indices:
        if value is None or not index.isdecimal() or len(index) > 9 or int(index) >= len(value.shape.elements):
            return None
        path += f"#{index}"
        if path not in known:
            element = add_implicit(
                user.computation, user, path, value.shape.elements[int(index)], "get-tuple-element", value
            )
            element.attributes["index"] = index
            element.tail += f", index={index}"
            known[path] = element
        value = known[path]
    return value


def may_be_async_shorthand(opcode: str) -> bool:
    return opcode.endswith(("-start", "-update", "-done")) and not opcode.startswith("async-")


def expand_async(instruction: TextInstruction) -> None:
    """Turns `reduce-scatter-start` into an `async-start` that calls a computation around the `reduce-scatter`."""
    wrapped, _, phase = instruction.opcode.rpartition("-")
    if phase != "start":
        operands = instruction.operands
        if instruction.opcode not in OPCODES or (operands and operands[0].opcode in ("async-start", "async-update")):
            _rename(instruction, f"async-{phase}", ())
            _bind_late(instruction)
        return
    parts = instruction.shape.elements
    has_async_shape = len(parts) >= 2 and parts[0].is_tuple
    if instruction.opcode in OPCODES and not (has_async_shape and _wraps(instruction)):
        return
    module = instruction.module
    body = Computation(f"async_wrapped.{len(module.computations)}", module)
    bound = (
        instruction.callees[0].parameters
        if wrapped in ("call", "fusion") and instruction.callees
        else instruction.operands
    )
    parameters = [_parameter(body, instruction, number, operand.shape) for number, operand in enumerate(bound)]
    result = parts[1] if len(parts) >= 2 else UNKNOWN
    root = add_implicit(body, instruction, instruction.name, result, wrapped, *parameters)
    root.tail, root._callees = instruction.tail, instruction.callees
    root._attributes = {key: value for key, value in instruction.attributes.items() if key != "sharding"}
    if wrapped == "parameter" and parameters:
        root = parameters[0]
        body.instructions.pop()
    body.root = root
    module.add(body)
    _rename(instruction, "async-start", (body,))


def _parameter(body: Computation, at: Instruction, number: int, shape: Shape) -> TextInstruction:
    parameter = add_implicit(body, at, f"async_param.{number}", shape, "parameter")
    parameter.tail = f"{number})"
    return parameter


def _bind_late(step: Instruction) -> None:
    """An update can supply operands, and an update or the done can supply the result's shape."""
    start = step
    while start.opcode != "async-start" and start.opcode.startswith("async-") and start.operands:
        start = start.operands[0]
    if start.opcode != "async-start" or not start.callees or start.callees[0].root.line != start.line:
        return
    body = start.callees[0]
    root = body.root
    if step.opcode == "async-done":
        root._shape = step.shape
    elif root.opcode != "parameter" and step.shape.elements:
        body.instructions.pop()
        for shape in step.shape.elements[0].elements[len(root.operands) :]:
            root._operands = (*root.operands, _parameter(body, start, len(root.operands), shape))
        body.instructions.append(root)


def _wraps(start: Instruction) -> bool:
    """A combined `all-gather-start` also begins with a tuple of operands, but has a tuple of as many results."""
    operands, results = start.shape.elements[:2]
    if start.opcode == "all-reduce-start":
        return True
    if start.operands and start.operands[0].shape.is_tuple:
        return False
    return len(operands.elements) == 1 and not results.is_tuple


def _rename(instruction: TextInstruction, opcode: str, callees: tuple[Computation, ...]) -> None:
    kept = {key: value for key, value in instruction.attributes.items() if key in _KEPT_ON_START}
    if config := instruction.attributes.get("backend_config"):
        kept["backend_config"] = config
    instruction._attributes, instruction._callees, instruction.opcode = kept, callees, opcode


def sort_callees_first(module: Module) -> None:
    graph = {
        computation: [
            callee
            for instruction in computation.instructions
            if isinstance(instruction, TextInstruction) and instruction.opcode not in WITHOUT_CALLEES
            for callee in instruction.named_callees()
        ]
        for computation in module.computations
    }
    try:
        module.reorder(list(TopologicalSorter(graph).static_order()))
    except CycleError as cycle:
        looped: Computation = cycle.args[1][0]
        raise looped.root.error(f"computation `{looped.name}` calls itself") from None


def is_inline_callee(key: str, value: str) -> bool:
    return key in CALLEE_KEYS and value.startswith("{") and "(" in value


def infer_shape(instruction: Instruction) -> Shape:
    """The result shape that hand-written text leaves out, for the ops where it is plain."""
    shapes, opcode = [operand.shape for operand in instruction.operands], instruction.opcode
    if opcode == "tuple":
        return tuple_of(tuple(shapes))
    if opcode in ("call", "conditional", "fusion") and instruction.callees:
        return instruction.callees[0].root.shape
    if not shapes:
        return UNKNOWN
    if opcode == "get-tuple-element" and 0 <= instruction.tuple_index < len(shapes[0].elements):
        return shapes[0].elements[instruction.tuple_index]
    if opcode in ("compare", "is-finite") and shapes[0].is_array:
        return Shape("pred", shapes[0].dims)
    if opcode in ("select", "clamp") and len(shapes) > 1:
        return shapes[1]
    if opcode in ELEMENTWISE or opcode in ("while", "opt-barrier", "reverse", "dynamic-update-slice"):
        return shapes[0]
    return UNKNOWN
