"""Chooses the line, the layer and the phase of an instruction."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from hlolint.analysis.attribution.helpers import call_graph
from hlolint.analysis.attribution.naming import is_named, named_helpers
from hlolint.analysis.sources import is_library, stand_ins, user_source, wrapped_and_wrappers
from hlolint.graph import Value, call_chain, enclosing_loops, fact, value_graph, walk
from hlolint.hlo import Computation, Instruction, Module, Source, op_names
from hlolint.hlo.op_names import Phase

_NEAREST_VALUES = 40
_SCAN_STEPS = ("dynamic_slice", "dynamic_update_slice", "broadcast_in_dim", "squeeze")
_NOT_MOVED = ("parameter", "constant", "iota", "after-all", "partition-id", "replica-id", "while", "conditional")


class Attribution(NamedTuple):
    """Plain data, so that it outlives its module."""

    source: Source | None = None
    """The innermost frame that is neither a library's nor a shared helper's."""
    callers: tuple[Source, ...] = ()
    """The rest of the user's stack, innermost first, helpers included."""
    scope: str | None = None
    """The layer's path, such as `decoder/block_0/mlp`, or else that of the argument which the op moves."""
    phase: Phase | None = None
    innermost: Source | None = None
    """The innermost frame that is not a library's, even if it is a helper's."""
    is_whole_model: bool = False
    """Whether the line runs many layers of a library, as `model.fit(...)` does. Then only `scope` says where it is."""
    helper_count: int = 0
    """How many of the first `callers` are helpers that `source` calls."""


def attribution_of(instruction: Instruction) -> Attribution:
    """An op that lost its metadata gets that of the value that it moves."""
    if not instruction.module.has_metadata:
        return Attribution()
    described = next(filter(_has_own_metadata, wrapped_and_wrappers(instruction)), None)
    argument = _argument_name(instruction)
    if described is None and _can_move(instruction):
        graph = value_graph(instruction.module)
        start = graph.value(instruction)
        for value in chain(_nearest(walk([start], _moved)), _nearest(walk([start], _receivers))):
            argument = argument or _argument_name(value.instruction)
            if _can_lend(value):
                described = value.instruction
                break
    found = _read(described or instruction)
    if argument and not found.scope and (found.source is None or found.is_whole_model):
        return found._replace(scope=argument)
    return found


def wrapper_call(instruction: Instruction) -> Source | None:
    """The caller, if the op's line is a function of one line with too few calls to count as a helper."""
    found = attribution_of(instruction)
    is_wrapper = found.source is not None and call_graph(instruction.module).is_one_line(found.source)
    return next(iter(found.callers[found.helper_count :]), None) if is_wrapper else None


def _has_own_metadata(instruction: Instruction) -> bool:
    """XLA gives the metadata of a loop or a call to the ops that it makes for it."""
    name = instruction.op_name
    if op_names.is_control_flow(name) and not instruction.has("control-flow"):
        return False
    if instruction.stack or op_names.scope(name):
        return True
    # A library's jitted function has no frames inside, since its callers share it. The call has them.
    calls = takewhile(lambda caller: caller.opcode == "call", call_chain(instruction.computation))
    return any(call.stack for call in calls)


def _argument_name(instruction: Instruction) -> str | None:
    is_argument = instruction.opcode == "parameter" and instruction.computation is instruction.module.entry
    return op_names.argument_name(instruction.op_name) if is_argument else None


def _can_move(instruction: Instruction) -> bool:
    return instruction.opcode not in _NOT_MOVED and not instruction.has("structural")


def _can_lend(value: Value) -> bool:
    """A fusion with several results has the metadata of only one of them."""
    op = value.instruction
    if not _can_move(op) or (op.opcode == "fusion" and value.path):
        return False
    return _has_own_metadata(op) and not _is_part_of_scan(op)


def _is_part_of_scan(op: Instruction) -> bool:
    """A scan slices its inputs and stacks its results at its own line, whichever layer they belong to."""
    if op_names.primitive(op.op_name) not in _SCAN_STEPS:
        return False
    return any(user_source(loop) == user_source(op) for loop in enclosing_loops(op)[:1])


def _nearest(values: Iterator[Value]) -> Iterator[Value]:
    return islice(values, 1, _NEAREST_VALUES)


def _moved(value: Value) -> list[Value]:
    """Of several operands the largest, since the others are offsets, masks or the smaller parts of a combined op."""
    if value.opcode == "dynamic-slice" and _is_part_of_scan(value.instruction):
        return []  # one layer's weight, which the op that reads it describes better
    if sources := value.graph.sources(value):
        return sources
    inputs = value.graph.inputs(value)
    largest = max((one.shape.bytes for one in inputs), default=0)
    return [one for one in inputs if one.shape.bytes == largest > 0]


def _receivers(value: Value) -> Iterator[Value]:
    return (use.value for use in islice(value.graph.uses(value), _NEAREST_VALUES))


def _read(instruction: Instruction) -> Attribution:
    innermost, name = user_source(instruction), instruction.op_name
    found = Attribution(innermost, (), op_names.scope(name), op_names.phase(name), innermost)
    if innermost is None:
        return found
    frames = _whole_stack(instruction, innermost)
    stack = [frame for frame in frames if frame == innermost or not is_library(frame.file)]
    source = own_line(stack, instruction.module)
    callers = tuple(frame for frame in stack if frame != source)
    calls_library = source == innermost and frames[0] != innermost
    is_whole_model = calls_library and (
        not callers or (found.scope is not None and call_graph(instruction.module).has_many_layers(source))
    )
    return found._replace(
        source=source, callers=callers, is_whole_model=is_whole_model, helper_count=stack.index(source)
    )


def _whole_stack(instruction: Instruction, innermost: Source) -> list[Source]:
    """Each line once. The stack of an op in a loop body or a jitted function goes on in that of its only caller."""
    stacks = ((one, one.full_stack()) for one in stand_ins(instruction))
    holder, frames = next(((one, stack) for one, stack in stacks if innermost in stack), (instruction, [innermost]))
    return list(dict.fromkeys([*frames, *_frames_around(holder.computation)]))


@fact
def _known_frames(module: Module) -> dict[Computation, list[Source]]:
    return {}


def _frames_around(computation: Computation) -> list[Source]:
    known = _known_frames(computation.module)
    if computation not in known:
        frames, inner = [], computation
        while len(callers := inner.callers) == 1:
            frames += callers[0].full_stack() if callers[0].opcode != "fusion" else []
            inner = callers[0].computation
        known[computation] = list(dict.fromkeys(frames))
    return known[computation]


def own_line(stack: Sequence[Source], module: Module) -> Source:
    """Of the user's frames, innermost first, the first that is no helper's.

    What a recognised helper calls is part of it. A helper that the config names may call the model's own code.
    """
    if len(stack) == 1:
        return stack[0]
    graph, named = call_graph(module), named_helpers()
    outermost_helper = next((depth for depth in reversed(range(len(stack) - 1)) if graph.is_helper(stack[depth])), -1)
    for depth, line in enumerate(stack):
        function = graph.functions.get(line, "")
        if is_named(line, function, named.not_helpers):
            return line
        if depth > outermost_helper and not is_named(line, function, named.helpers):
            return line
    return stack[0]
