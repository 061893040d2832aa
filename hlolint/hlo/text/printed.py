"""A quick scan of computations that stand as XLA prints them, one instruction a line.

Of valid text it gives the same result as the grammar, or none. Every line must fit, and the braces must balance.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from sys import intern
from typing import NamedTuple

from hlolint.hlo.ir import Computation, Instruction
from hlolint.hlo.text import sugar
from hlolint.hlo.text.nodes import TextInstruction
from hlolint.patterns import deferred

_BATCH = 32_000
"""Characters that are matched at a time. Most computations are far shorter, and a few are megabytes long."""
_NAME = r"[-.0-9A-Z_a-z]+"
_OPENING = rf"%?({_NAME})(?: \([^\n]*)? \{{"
_LINE = deferred(
    rf"\n(?:\}}\n\n{_OPENING}\n|)"  # the end of one computation and the start of the next
    rf"  (%|ROOT %|ROOT |)({_NAME}) = ((?:[a-z][^ ]*|\((?:[^)\n]*\))+?) [-0-9a-z]+)\("
    r"([*-~ -']*[()](?<![a-z]\()[^\n]*"  # an operand's shape may hold `(`, but a nested op needs the grammar
    r'(?:(?<=\{)(?:\n["}][^\n]*)+|))'  # the JSON in the attributes of a Pallas kernel takes several lines
)
_LINES_BETWEEN_BODIES = 3
_END_OF_BODY = deferred(r'\n\}(?![^\n]*\n(?:["}]|  ))')
OPENING = deferred(rf"\n*(ENTRY )?{_OPENING}(?=\n)")


class Scanned(NamedTuple):
    computations: list[Computation]
    shorthands: dict[Computation, list[TextInstruction]]
    """The ops that may be short for an async call."""
    last_line: int


def end_of_body(text: str, start: int) -> int:
    """The position of the line break before its `}`, or -1."""
    ending = _END_OF_BODY.search(text, start)
    return ending.start() if ending else -1


def end_of_batch(text: str, start: int) -> int:
    """The same, of the last computation that ends within a batch."""
    return text.rfind("\n}\n\n", start, start + _BATCH)


def scan(text: str, start: int, end: int, first: Computation, first_line: int) -> Scanned | None:
    """From after the `{` of `first`, which is on `first_line`, to the end of its body or of a later one."""
    if end <= start or not text.startswith("\n  ", start) or text.count("{", start, end) != text.count("}", start, end):
        return None
    computation, instructions, line = first, first.instructions, first_line
    computations = [first]
    shorthands: dict[Computation, list[TextInstruction]] = {}
    for opened, prefix, name, head, tail in chain.from_iterable(_batches(text, start, end)):
        line += 1
        if opened:
            line += _LINES_BETWEEN_BODIES
            computations.append(computation := Computation(opened, first.module))
            instructions = computation.instructions
        shape, opcode, may_be_shorthand = _read_head(head)
        instructions.append(instruction := TextInstruction(computation, line, prefix, name, shape, opcode, tail))
        if may_be_shorthand:
            shorthands.setdefault(computation, []).append(instruction)
        if "\n" in tail:
            line += tail.count("\n")
    if line - first_line != text.count("\n", start, end):
        first.instructions = []
        return None
    for computation in computations:
        listed: list[TextInstruction] = computation.instructions  # type: ignore[assignment]
        computation.root = listed[-1] if "R" in listed[-1].prefix else _marked_root(listed)
    return Scanned(computations, shorthands, line)


def _batches(text: str, start: int, end: int) -> Iterator[list[tuple[str, str, str, str, str]]]:
    while start < end:
        cut = text.find("\n  ", start + _BATCH, end)
        cut = end if cut < 0 else cut
        yield _LINE.findall(text, start, cut)
        start = cut


def _marked_root(instructions: list[TextInstruction]) -> Instruction:
    return next((op for op in instructions if "R" in op.prefix), instructions[-1])


@lru_cache(maxsize=4096)
def _read_head(head: str) -> tuple[str, str, bool]:
    """A shape and an opcode, and whether that may be the shorthand of an async op. Most lines repeat an earlier one."""
    shape, _, opcode = head.rpartition(" ")
    return intern(shape), intern(opcode), sugar.may_be_async_shorthand(opcode)
