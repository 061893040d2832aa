"""Large arrays that every device holds or computes in full."""

from collections.abc import Iterator
from typing import NamedTuple

from hlolint.analysis.advice import random_numbers_fix
from hlolint.analysis.device_slices import only_sliced
from hlolint.analysis.sameness import sameness
from hlolint.analysis.saved_stacks import saved_stacks
from hlolint.api import Instruction, Module, Program, Value, value_graph
from hlolint.graph import Search, fact, signature_of, walk
from hlolint.hlo.ops import COLLECTIVES, having
from hlolint.hlo.shape import HOST_MEMORY

_HOLD_NOTHING_NEW = having("structural", "no-buffer") | {"constant"}
_NEVER_FUSED_AWAY = frozenset(("dot", "convolution", "sort", "fft", "scatter", "all-reduce", "cholesky"))
_COMPARABLE = 4  # an array counts as another form of one that has at least this fraction of its elements


class WholeValue(NamedTuple):
    value: Value
    op: Instruction
    """What makes it, inside whatever fusions and calls wrap that."""
    origin: Value
    """The first large array of those that it is computed from: itself, an argument or another such value."""
    is_result: bool


def whole_values(program: Program, least_bytes: float) -> Iterator[WholeValue]:
    """Those that the last module computes. What it gathers, and other forms of that, are left out."""
    module = program.last
    graph = value_graph(module)
    large = list(_large_arrays(module, least_bytes, is_fused=program.after is module))
    candidates = list(filter(sameness(program, among_all=True).passes, large)) if large else []
    if not candidates:
        return
    # Zeros that start a sharded buffer are equal everywhere too, but they are not the whole of anything.
    is_fixed = Search(graph.inputs, lambda value: False if value.is_argument or value.opcode in COLLECTIVES else None)
    results = signature_of(module, program.first).results
    returned = {graph.producer(result.value)[1:] for result in results if result.is_replicated}
    # A scan that saves one value many times needs no sharding, but to save it once.
    repeats = (stack.array for stack in saved_stacks(module, least_bytes) if stack.invariant)
    origins: dict[Value, Value | None] = dict.fromkeys(repeats)
    for candidate in candidates:
        made = graph.producer(candidate)
        is_result = made[1:] in returned
        if not is_result and (made.opcode == "broadcast" or is_fixed.passes(candidate)):
            continue
        origin = _origin(program, made, origins)
        if origin and (is_result or _has_global_twin(program, made)):
            yield WholeValue(candidate, made.instruction, origin, is_result)


def _large_arrays(module: Module, least_bytes: float, *, is_fused: bool) -> Iterator[Value]:
    graph = value_graph(module)
    homes = {module.entry, *(home for caller in module.find("while", "conditional", "call") for home in caller.callees)}
    # A CPU hands whole chains of matrix products to a library, which keeps their results in buffers of its own.
    dots = module.find("dot") if is_fused else ()
    yield from (graph.value(dot) for dot in dots if dot.shape.bytes >= least_bytes and _is_in_library_call(dot))
    for home in sorted(homes, key=lambda home: -home.index):
        for instruction in home.instructions:
            opcode = instruction.opcode
            is_buffer = opcode not in _HOLD_NOTHING_NEW if is_fused else opcode in _NEVER_FUSED_AWAY
            if is_buffer and instruction.shape.bytes >= least_bytes and not opcode.endswith("-start"):
                for path, leaf in instruction.shape.indexed_leaves():
                    is_scratch = opcode == "custom-call" and path[:1] > (0,) and leaf.rank == 1
                    if leaf.bytes >= least_bytes and leaf.layout.memory_space != HOST_MEMORY and not is_scratch:
                        yield graph.value(instruction, path)


def _is_in_library_call(op: Instruction) -> bool:
    callers = (caller for caller in op.computation.callers if caller.opcode == "fusion")
    return any("nn_fusion" in (caller.attribute("backend_config") or "") for caller in callers)


def _origin(program: Program, made: Value, origins: dict[Value, Value | None]) -> Value | None:
    """None if it is a form of something that a collective brings only for a moment, or of a constant."""
    least = made.shape.size // _COMPARABLE
    graph = made.graph

    def earlier(value: Value) -> list[Value]:
        return graph.sources(value) or [operand for operand in value.operands if operand.shape.size >= least]

    found: Value | None = made
    for value in walk([made], earlier):
        if value in origins:
            found = origins[value]
        elif value.opcode.startswith("all-reduce"):
            # A sum that is only sliced is a reduce-scatter on an accelerator. Random bits are really joined whole.
            is_brief = only_sliced(value) and not random_numbers_fix(program, value.instruction)
            found = None if is_brief else value
        elif value.opcode in COLLECTIVES or value.opcode == "constant":
            found = None
        elif value.is_argument:
            found = value
        else:
            continue
        break
    origins[made] = found
    return found


def _has_global_twin(program: Program, made: Value) -> bool:
    """Whether an array had this size before partitioning. If not, it is a shard that happens to repeat."""
    before = program.before
    return before is None or made.shape.size in _sizes(before)


@fact
def _sizes(module: Module) -> set[int]:
    return {instruction.shape.size for instruction in module.instructions()}
