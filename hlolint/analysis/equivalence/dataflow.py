"""What a value is computed from, through tuples, calls, branches and loops."""

from collections.abc import Callable, Iterable, Iterator

from hlolint.hlo import Instruction, Module
from hlolint.hlo.opcodes import CUTS, JOINS

Path = tuple[int, ...]
Node = tuple[Instruction, Path]
"""An instruction, and the part of its result that is meant. An empty path means all of it."""
_LONGEST_PATH = 32


def _arguments(parameter: Instruction, path: Path) -> Iterator[Node]:
    number = parameter.parameter_number
    for caller in parameter.computation.callers:
        operands = caller.operands
        if caller.opcode in ("call", "fusion", "async-start"):
            yield from ((operand, path) for operand in operands[number : number + 1])
        elif caller.opcode == "while":
            yield from ((value, path) for value in (*operands, caller.callees[0].root))
        elif caller.opcode == "conditional":
            pairs = zip(caller.callees, operands[1:], strict=False)
            yield from ((operand, path) for branch, operand in pairs if branch is parameter.computation)


def _sources(instruction: Instruction, path: Path) -> Iterable[Node]:
    opcode, operands, callees = instruction.opcode, instruction.operands, instruction.callees
    if opcode == "parameter":
        return _arguments(instruction, path)
    if opcode == "get-tuple-element":
        return [(operand, (instruction.tuple_index, *path)[:_LONGEST_PATH]) for operand in operands]
    if path and path[0] < len(operands) and (opcode == "tuple" or instruction.target in (*CUTS, *JOINS)):
        return [(operands[path[0]], path[1:])]
    if opcode in ("call", "fusion"):
        return [(callee.root, path) for callee in callees]
    if opcode == "while":
        return [*((value, path) for value in (*operands, callees[0].root)), (callees[-1].root, ())]
    if opcode == "conditional":
        return [(operands[0], ()), *((branch.root, path) for branch in callees)]
    return [(operand, path if opcode in ("copy", "opt-barrier") else ()) for operand in operands]


def ancestry(starts: Iterable[Node], stops_at: Callable[[Node], bool] | None = None) -> dict[Node, None]:
    """The starts and all that they depend on, in the order found. A callee's callers are not told apart."""
    found: dict[Node, None] = {}
    seen = set(pending := list(starts))
    while pending:
        node = pending.pop()
        if not (stops_at and stops_at(node)):
            found[node] = None
            fresh = [source for source in _sources(*node) if source not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
    return found


def output_node(module: Module, output: int) -> Node:
    root = module.entry.root
    return root, [path for path, _ in root.shape.indexed_leaves()][output]


def index_operands(instruction: Instruction) -> list[tuple[Instruction, int, int]]:
    """For an op that indexes: (the index, the length of the dimension, the length of the piece)."""
    operands = instruction.operands
    dims = operands[0].shape.dims if operands else ()
    if instruction.opcode == "dynamic-slice":
        return list(zip(operands[1:], dims, instruction.shape.dims, strict=False))
    if len(operands) < 2:
        return []
    if instruction.opcode == "dynamic-update-slice":
        return list(zip(operands[2:], dims, operands[1].shape.dims, strict=False))
    if instruction.opcode == "gather":
        sizes, indexed = dict(enumerate(instruction.integers("slice_sizes"))), instruction.integers("start_index_map")
        indices = operands[1]
    else:
        dropped = instruction.integers("inserted_window_dims") + instruction.integers("input_batching_dims")
        window = (n for a, n in enumerate(operands[-1].shape.dims) if a in instruction.integers("update_window_dims"))
        sizes = dict(zip((axis for axis in range(len(dims)) if axis not in dropped), window, strict=False))
        indexed, indices = instruction.integers("scatter_dims_to_operand_dims"), operands[len(operands) // 2]
    return [(indices, dims[axis], sizes.get(axis, 1)) for axis in indexed if 0 <= axis < len(dims)]


def inputs_behind(module: Module, values: Iterable[Instruction]) -> set[int]:
    """The positions, among all leaves of the entry's parameters, of those that the values depend on."""
    found = ancestry((value, ()) for value in values)
    leaves = [
        (parameter, path) for parameter in module.entry.parameters for path, _ in parameter.shape.indexed_leaves()
    ]
    return {n for n, (p, path) in enumerate(leaves) if any((p, path[:k]) in found for k in range(len(path) + 1))}
