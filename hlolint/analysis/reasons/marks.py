"""What ties an op after the partitioner to the op that it came from: its Python stack and its name."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, takewhile
from typing import NamedTuple

from hlolint.analysis.attribution import own_line
from hlolint.analysis.sources import is_library
from hlolint.graph import Value, fact, value_fact, walk
from hlolint.hlo import Instruction, Module, Source
from hlolint.hlo.op_names import primitive
from hlolint.hlo.ops import COLLECTIVES, having

_MOST_NEIGHBOURS = 60
MOVES = having("rearranges", "forwards") | {"convert", "slice", "dynamic-slice", "concatenate", "pad", "ConcatBitcast"}
"""The ops that compute nothing. The compiler adds many of them around a collective."""
_PASSED = MOVES | COLLECTIVES | {"dynamic-update-slice"}


class Mark(NamedTuple):
    primitive: str
    stack: tuple[Source, ...]
    path: frozenset[str]
    """The parts of its op name."""

    @property
    def key(self) -> tuple[str, tuple[Source, ...]]:
        """Marks with different keys are never of the same op."""
        return self.primitive, self.stack[:1]


class Likeness:
    """How far marks agree. Inlining and merging change both the stack and the name, so few are equal."""

    def __init__(self, module: Module) -> None:
        self._module = module.compiled_from or module
        self._known: dict[tuple[Mark, Mark], int | None] = {}

    def best(self, found: Iterable[Mark | None], expected: Iterable[Mark | None]) -> int | None:
        """Larger for a pair that agrees further. None if no pair can be of one op."""
        pairs = [
            (one, other)
            for other in expected
            for one in found
            if one and other and one.primitive == other.primitive and one.key == other.key
        ]
        for pair in pairs:
            if pair not in self._known:
                self._known[pair] = self._compare(*pair)
        return max((score for pair in pairs if (score := self._known[pair]) is not None), default=None)

    def _compare(self, one: Mark, other: Mark) -> int | None:
        frames = list(zip(one.stack, other.stack, strict=False))
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], frames))
        if shared < len(frames) and self._line(one) != self._line(other):
            return None  # they share only a helper, as all the dense layers of a model do
        return shared - len(one.path ^ other.path)

    def _line(self, mark: Mark) -> Source | None:
        stack = [frame for frame in mark.stack if not is_library(frame.file)]
        return own_line(stack, self._module) if stack else None


def full_name(value: Value) -> str:
    """Until calls are inlined, the ops of a function are named without its callers."""
    name = value.instruction.op_name
    for site in value.frame.stack:
        if site.caller.opcode == "call" and not name.startswith(("jit(", "pjit(")):
            name = f"{site.caller.op_name}/{name}"
    return name


@value_fact
def mark_of(value: Value) -> Mark | None:
    """Without metadata, as from PyTorch/XLA, only the kind of op is left."""
    instruction = value.instruction
    if value.is_argument:
        return Mark(f"argument {instruction.parameter_number} {value.path}", (), frozenset())
    if not instruction.op_name:
        kind = "product" if instruction.has("contracts") else instruction.info.name
        is_telling = not (_is_passed(value) or value.graph.sources(value) or kind == "constant")
        return Mark(kind, (), frozenset()) if is_telling else None
    name = full_name(value)
    calls = (site.caller for site in value.frame.stack if site.caller.opcode == "call")
    stack = [*instruction.stack, *(frame for call in calls for frame in call.stack)]
    return Mark(primitive(name), tuple(dict.fromkeys(stack)), frozenset(name.split("/")))


def marks_of(values: Iterable[Value]) -> tuple[Mark, ...]:
    return tuple(dict.fromkeys(filter(None, map(mark_of, values))))


def _is_passed(value: Value) -> bool:
    """Among ops with names, those without one, such as the masks of a halo exchange, are the partitioner's own."""
    instruction = value.instruction
    if instruction.info.name in _PASSED or instruction.opcode == "select":
        return True
    return instruction.has("elementwise") and not instruction.op_name and has_names(instruction.module)


@fact
def has_names(module: Module) -> bool:
    return any(instruction.op_name for instruction in module.entry.instructions)


def _nearest(start: Value, step: Callable[[Value], Iterable[Value]]) -> list[Value]:
    return list(islice(walk([start], step), _MOST_NEIGHBOURS))


@fact
def _receivers(module: Module) -> dict[int | None, Instruction]:
    return {done.channel_id: done for done in module.find("recv-done") if done.channel_id is not None}


def result_for(op: Value, number: int) -> Value:
    """The array that an op makes of one of its operands, also if the op is async or works on several at once."""
    instruction = op.instruction
    if instruction.opcode == "send" and (received := _receivers(instruction.module).get(instruction.channel_id)):
        return op.graph.value(received, (0,))
    index = instruction.info.result_index if instruction.has("collective") else None
    path = () if index is None else (index,)
    is_one_of_several = instruction.has("variadic") and len(instruction.operands) > 1
    return op._replace(path=(*path, number) if is_one_of_several else path)


def makers(value: Value, is_on_way: Callable[[Value], bool] | None = None) -> list[Value]:
    """The value, and the ops behind it up to the first that computes."""

    def earlier(current: Value) -> Iterable[Value]:
        sources = current.graph.sources(current)
        if sources or not _is_passed(current):
            return sources
        if current.instruction.has("variadic"):
            return filter(None, [current.own_operand])
        return (operand for operand in current.operands if operand.shape.rank)

    return _nearest(value, lambda current: filter(is_on_way, earlier(current)))


def readers(value: Value) -> list[Value]:
    """The ops that read the value, up to the first that computes."""

    def later(current: Value) -> Iterator[Value]:
        for kind, user, number in current.graph.uses(current) if current not in last else ():
            if kind == "read" and not _is_passed(user):
                last.add(user)
            yield result_for(user, number) if kind == "read" else user

    last: set[Value] = set()
    return _nearest(value, later)[1:]
