"""Finds in a dump what a message speaks of."""

import re
from collections.abc import Sequence

from hlolint.analysis.failures.quotes import QuotedOp
from hlolint.analysis.sources import is_library, user_source
from hlolint.dump import Program
from hlolint.graph import fact
from hlolint.hlo import Instruction, Module, Source


def may_be_from(op: QuotedOp, program: Program) -> bool:
    """A quick test. JAX starts an op's name with that of its program, as `jit(step)/` for `jit_step`."""
    outermost = re.match(r"(p?jit|pmap)\((.*?)\)/", op.op_name)
    if outermost is None or not program.name.startswith(outermost[1]):
        return True
    return _letters("".join(outermost.groups())) in _letters(program.name) or op.op_name in _by_op_name(program.first)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text)


def is_named(name: str, program: Program) -> bool:
    """JAX and XLA replace the odd characters of a name in different ways."""
    return _letters(name) == _letters(program.name)


def recency(program: Program) -> float:
    """A trifle to add to a fit: of programs that fit alike, the one that was compiled last is the likeliest."""
    return min(program.module_id or 0, 10**6) * 1e-12


def named_ops(op: QuotedOp | None, stack: Sequence[Source], program: Program) -> list[Instruction]:
    """What the user wrote, for an op that a message prints or gives the Python stack of."""
    if op and not may_be_from(op, program):
        return []
    stages = filter(None, (program.last, program.partitioned, program.propagated))
    if printed := op and next(filter(None, (_printed_as(op, module) for module in stages)), None):
        return origins_of_op(printed, program) or [printed]
    module, line = program.propagated or program.first, op.source if op and op.source else next(iter(stack), None)
    if op is None:
        called = [one for one in module.find("custom-call") if line in one.stack[:1]] if line else []
        return called if len({one.target for one in called}) == 1 else []
    if not op.op_name:
        # The partitioner makes up parameters to try out a method, so their shape says nothing about the user's.
        alike = module.find(op.opcode) if op.opcode != "parameter" else []
        return [one for one in alike if str(one.shape) == op.shape and line in (None, *one.stack)]
    named = [one for one in _by_op_name(module).get(op.op_name, []) if line in (None, *one.stack)]
    if not named and line:  # until calls are inlined, an op has only the end of its name, and its caller has the line
        own = next((frame for frame in (line, *stack) if not is_library(frame.file)), line)
        inside = (one for name, ops in _by_op_name(module).items() if name and op.op_name.endswith(name) for one in ops)
        named = [one for one in inside if user_source(one) == own]
    # Shardy numbers the frames anew, so a message's frame is that of the stages after it.
    same_frame = [one for one in named if op.frame_id == one.metadata.frame_id and module is not program.before]
    return _likeliest_first(same_frame or named, op.opcode)


def on_channel(channel: int | None, program: Program) -> list[Instruction]:
    return [op for op in program.last.with_attribute("channel_id") if op.channel_id == channel]


def origins_of_op(op: Instruction, program: Program) -> list[Instruction]:
    """The ops before the partitioner that come from the same call in the user's code."""
    module = program.propagated or program.first
    if op.module is module:
        return [op]
    named = _by_op_name(module).get(op.op_name, []) if op.op_name else []
    same_stack = [one for one in named if one.stack == op.stack]
    same_frame = [one for one in same_stack if one.metadata.frame_id == op.metadata.frame_id]
    return _likeliest_first(same_frame or same_stack, op.opcode)


def _likeliest_first(ops: list[Instruction], opcode: str) -> list[Instruction]:
    """One call can give several ops, as a slice does with those that clamp its index."""
    return sorted(ops, key=lambda op: (op.has("structural"), op.has("elementwise"), op.opcode != opcode))


def _printed_as(op: QuotedOp, module: Module) -> Instruction | None:
    """The very instruction. Passes use names again, so all that the message shows must agree."""
    alike = (one for one in module.find(op.opcode) if one.name == op.name and op.op_name in ("", one.op_name))
    return next((one for one in alike if str(one.shape) == op.shape), None)


def is_called_from(line: Source | None, program: Program) -> bool:
    """Whether the line is on the stack of one of its ops. Old text dumps have no stacks."""
    return line is not None and line in _lines(program.first)


@fact
def _by_op_name(module: Module) -> dict[str, list[Instruction]]:
    named: dict[str, list[Instruction]] = {}
    for instruction in module.instructions():
        named.setdefault(instruction.op_name, []).append(instruction)
    return named


@fact
def _lines(module: Module) -> set[Source]:
    frames = module.full_frames()
    return {call.source for call in map(frames.call, frames.locations) if call}
