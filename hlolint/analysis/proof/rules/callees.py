"""What a reducer, a comparator or another small computation does, in a form that both stages can compare."""

from collections.abc import Hashable

from hlolint.analysis.proof.domain.cells import Reducer
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.scalar_ops import number_type
from hlolint.hlo import Computation, Instruction
from hlolint.hlo.attributes import WITHOUT_MEANING


def _source(instruction: Instruction) -> Instruction:
    """Past copies, and past changes of precision."""
    while instruction.operands and (
        instruction.has("forwards")
        or (instruction.opcode == "convert" and _type(instruction) == _type(instruction.operands[0]))
    ):
        instruction = instruction.operands[0]
    return instruction


def _type(instruction: Instruction) -> str:
    return number_type(instruction.shape.element_type)


def plain_reducer(computation: Computation, element_type: str) -> Reducer | None:
    """None unless it is one commutative op on its two parameters, or gives the second of them."""
    root, parameters = _source(computation.root), computation.parameters
    kind = number_type(element_type)
    if len(parameters) != 2 or _type(root) != kind:
        return None
    if root is parameters[1]:
        return Reducer("overwrite", kind)
    if not root.has("commutative") or len(root.operands) != 2 or set(map(_source, root.operands)) != set(parameters):
        return None
    same_on_truth_values = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
    return Reducer(same_on_truth_values.get(root.opcode, root.opcode) if kind == "pred" else root.opcode, kind)


def settings_of(instruction: Instruction, *left_out: str) -> Hashable:
    """All that decides what it computes from its operands."""
    if instruction.unknown_fields:
        raise Unrelated(f"it has the proto field {instruction.unknown_fields[0]}, which hlolint does not know")
    attributes = instruction.attributes.items()
    own = frozenset(item for item in attributes if item[0] not in WITHOUT_MEANING and item[0] not in left_out)
    return instruction.opcode, own, tuple(map(_text_of, instruction.callees))


def _text_of(computation: Computation) -> Hashable:
    """Equal for computations that do the same in the same way, in whatever order they list it."""
    numbers: dict[Instruction, Hashable] = {}
    known: dict[Hashable, int] = {}
    pending = [_source(computation.root)]
    while pending:
        instruction = pending[-1]
        operands = list(map(_source, instruction.operands))
        if missing := [operand for operand in operands if operand not in numbers]:
            pending += missing
            continue
        if instruction.gives_new_data or instruction.has("collective"):
            raise Unrelated("its function does more than compute")
        if instruction.opcode == "constant" and instruction.literal is None:
            raise Unrelated("the text leaves out the values of a constant")
        own = instruction.parameter_number if instruction.opcode == "parameter" else repr(instruction.literal)
        key = settings_of(instruction), str(instruction.shape), own, tuple(numbers[operand] for operand in operands)
        numbers[pending.pop()] = known.setdefault(key, len(known))
    return tuple(known)


def only_chooses(computation: Computation) -> bool:
    """Whether it gives one of its operands back, so that meeting an element twice changes nothing."""
    choosing = ("parameter", "compare", "select", "and", "or", "tuple")
    return all(
        own.has("forwards") or (own.opcode in choosing and (own.opcode not in ("and", "or") or _type(own) == "pred"))
        for own in computation.instructions
    )
