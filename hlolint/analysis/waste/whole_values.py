"""Large arrays that every device holds or computes in full."""

from collections.abc import Iterator
from typing import NamedTuple

from hlolint.analysis.collectives import Collective
from hlolint.analysis.dataflow import Search, Value, handed_from, maker
from hlolint.analysis.devices import device_grid
from hlolint.analysis.entry_buffers import HOST_MEMORY, arguments_of, results_of
from hlolint.analysis.facts import fact
from hlolint.analysis.waste.device_slices import only_sliced
from hlolint.analysis.waste.invariance import gives_new_data
from hlolint.dump import Program
from hlolint.hlo import Instruction, Module
from hlolint.hlo.opcodes import COLLECTIVES_AND_STARTS

_EQUALIZING = ("all-gather", "all-reduce")
_HOLD_NOTHING_NEW = frozenset(
    ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "conditional", "call", "opt-barrier")
)
_NEVER_FUSED_AWAY = frozenset(("dot", "convolution", "sort", "fft", "scatter", "all-reduce", "cholesky"))
_COMPARABLE = 4  # an array counts as another form of one that has at least this fraction of its elements


def sameness(program: Program, *, among_all: bool) -> Search:
    """It passes values of the last module that are equal on all devices, or else within some collective's groups."""
    module = program.last
    whole = {(b.value.instruction.parameter_number, b.value.path) for b in arguments_of(program) if b.is_whole}
    partitions = device_grid(module).partitions

    def judge(value: Value) -> bool | None:
        instruction = value.instruction
        opcode = instruction.opcode
        if opcode == "parameter" and instruction.computation is module.entry:
            return (instruction.parameter_number, value.path) in whole
        if opcode in COLLECTIVES_AND_STARTS:
            return opcode.startswith(_EQUALIZING) and (
                not among_all or Collective(instruction).groups.size >= partitions
            )
        return False if opcode == "partition-id" or gives_new_data(instruction) else None

    return Search(judge)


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
    candidates = list(_large_arrays(module, least_bytes, is_fused=program.after is module))
    if not candidates:
        return
    same = sameness(program, among_all=True)
    # Zeros that start a sharded buffer are equal everywhere too, but they are not the whole of anything.
    is_fixed = Search(lambda value: False if _brings_data(value, module) else None)
    returned = {
        maker(Value(module.entry.root, result.value.path))[:2] for result in results_of(program) if result.is_whole
    }
    makers: dict[Value, Value] = {}
    origins: dict[Value, Value | None] = {}
    for candidate in candidates:
        if not same.passes(candidate):
            continue
        made = makers[candidate] = maker(candidate, makers)
        is_result = made[:2] in returned
        if not is_result and (made.instruction.opcode == "broadcast" or is_fixed.passes(candidate)):
            continue
        origin = _origin(made, origins)
        if origin and (is_result or _has_global_twin(program, made)):
            yield WholeValue(candidate, made.instruction, origin, is_result)


def _brings_data(value: Value, module: Module) -> bool:
    instruction = value.instruction
    is_argument = instruction.opcode == "parameter" and instruction.computation is module.entry
    return is_argument or instruction.opcode in COLLECTIVES_AND_STARTS


def _large_arrays(module: Module, least_bytes: float, *, is_fused: bool) -> Iterator[Value]:
    homes = {module.entry, *(home for caller in module.find("while", "conditional", "call") for home in caller.callees)}
    # A CPU hands whole chains of matrix products to a library, which keeps their results in buffers of its own.
    dots = module.find("dot") if is_fused else ()
    yield from (Value(dot) for dot in dots if dot.shape.bytes >= least_bytes and _is_in_library_call(dot))
    for home in sorted(homes, key=lambda home: -home.index):
        for instruction in home.instructions:
            opcode = instruction.opcode
            is_buffer = opcode not in _HOLD_NOTHING_NEW if is_fused else opcode in _NEVER_FUSED_AWAY
            if is_buffer and instruction.shape.bytes >= least_bytes and not opcode.endswith(("-start", "-update")):
                for path, leaf in instruction.shape.indexed_leaves():
                    is_scratch = opcode == "custom-call" and path[:1] > (0,) and leaf.rank == 1
                    if leaf.bytes >= least_bytes and leaf.layout.memory_space != HOST_MEMORY and not is_scratch:
                        yield Value(instruction, path)


def _is_in_library_call(op: Instruction) -> bool:
    callers = (caller for caller in op.computation.callers if caller.opcode == "fusion")
    return any("nn_fusion" in (caller.attribute("backend_config") or "") for caller in callers)


def _origin(made: Value, origins: dict[Value, Value | None]) -> Value | None:
    """None if it is a form of something that a collective brings only for a moment, or of a constant."""
    least = made.shape.size // _COMPARABLE
    seen, queue = {made}, [made]
    found: Value | None = made
    for value in queue:
        instruction = value.instruction
        if value in origins:
            found = origins[value]
        elif instruction.opcode.startswith("all-reduce"):
            found = None if only_sliced(value) else value
        elif instruction.opcode in COLLECTIVES_AND_STARTS or instruction.opcode == "constant":
            found = None
        elif (handed := handed_from(value)) is None and instruction.opcode == "parameter":
            found = value
        else:
            earlier = handed if handed is not None else [v for v in value.operands if v.shape.size >= least]
            queue += [step for step in earlier if step not in seen]
            seen.update(earlier)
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
