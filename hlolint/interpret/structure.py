"""What can be told about a module without running it."""

from hlolint.graph import fact, walk
from hlolint.hlo import Computation, Instruction, Module


def has_no_elements(instruction: Instruction) -> bool:
    """Whether its result holds no element, as with a token. What it is made from then does not matter."""
    shape = instruction.shape
    if instruction.opcode == "async-start" and not instruction.operands:
        return False  # an update gives it its operands and its shape
    if shape.is_tuple:
        return all(not leaf.size and leaf.element_type != "unknown" for leaf in shape.leaves)
    return not shape.size and shape.element_type != "unknown"


def needed_values(instruction: Instruction) -> tuple[Instruction, ...]:
    """The instructions that it is computed from."""
    if has_no_elements(instruction):
        return ()
    operands = instruction.operands
    # This call names only a collective, but hands on the collective's input as well.
    return (*operands, *operands[0].operands) if operands and instruction.target == "AsyncCollectiveStart" else operands


@fact
def _live(module: Module) -> dict[Computation, list[Instruction]]:
    return {}


def live_instructions(computation: Computation) -> list[Instruction]:
    """Those that the result depends on, in order. That leaves out prints and other side effects."""
    known = _live(computation.module)
    if computation not in known:
        needed, found = {computation.root}, []
        for instruction in reversed(computation.instructions):
            if instruction in needed:
                found.append(instruction)
                needed.update(needed_values(instruction))
        known[computation] = found[::-1]
    return known[computation]


def reachable(*roots: Computation) -> list[Computation]:
    """The roots and what their results need, callees first."""

    def needed_callees(caller: Computation) -> list[Computation]:
        return [callee for op in live_instructions(caller) if not has_no_elements(op) for callee in op.callees]

    return sorted(walk(roots, needed_callees), key=lambda computation: computation.index)


def plain_reducer(computation: Computation) -> str | None:
    """The opcode, if the computation is one commutative op on its two parameters."""
    root = computation.root
    is_plain = root.has("commutative") and len(root.operands) == 2 == len(computation.parameters)
    return root.opcode if is_plain and set(root.operands) == set(computation.parameters) else None


def region_call(join: Instruction) -> Instruction | None:
    """The call of the manual region's body that this join ends."""
    value = join
    while value.operands and (value is join or value.opcode in ("copy", "get-tuple-element", "tuple") or value.target):
        if value is not join and value.callees:
            break
        value = value.operands[0]
    return value if value is not join and value.opcode in ("call", "custom-call") and value.callees else None


@fact
def manual_computations(module: Module) -> set[Computation]:
    """Those that run inside a manual region, where each device has values of its own."""
    return set(
        reachable(*(call.callees[0] for join in module.calls_having("shard-to-full") if (call := region_call(join))))
    )
