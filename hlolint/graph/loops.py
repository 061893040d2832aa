"""How often loops run, and which of their values stay the same."""

import re
from typing import NamedTuple

from hlolint.graph.calls import call_chain, callers_first
from hlolint.graph.facts import fact
from hlolint.graph.values import Value, value_graph
from hlolint.graph.walks import Search
from hlolint.hlo import Computation, Instruction, Module
from hlolint.hlo.ops import RESHAPES_AND_CASTS

_MOST_REFILLS = 2  # a prefetch takes one; a longer chain is a pipeline that shifts new data along


class Runs(NamedTuple):
    """How often something runs in one execution of the program. Each branch of a conditional counts as taken."""

    count: int  # type: ignore[assignment]
    is_exact: bool = True
    """False if a loop around it has an unknown trip count, which is then counted as one."""


def _integer_constant(value: Value) -> int | None:
    constant = value.graph.producer(value, RESHAPES_AND_CASTS).instruction
    elements = constant.literal if constant.shape.size == 1 else None
    return elements[0] if elements and isinstance(elements[0], int) else None


def _counted_trips(op: Instruction) -> int | None:
    """For a loop that counts from one constant to another."""
    graph = value_graph(op.module)

    def producer(value: Value) -> Value:
        return graph.producer(value, RESHAPES_AND_CASTS)

    loop = graph.loop(graph.value(op))
    if loop is None or (test := producer(loop.test)).opcode != "compare" or len(test.operands) != 2:
        return None
    counter, bound = map(producer, test.operands)
    if counter != loop.state(counter.path):
        return None
    if bound == loop.state(bound.path) == producer(loop.next_state(bound.path)):
        bound = loop.initial(bound.path)
    advance = producer(loop.next_state(counter.path))
    terms = advance.operands
    if advance.opcode not in ("add", "subtract") or len(terms) != 2 or producer(terms[0]) != counter:
        return None
    start, step, limit = map(_integer_constant, (loop.initial(counter.path), terms[1], bound))
    if start is None or limit is None or not step:
        return None
    step = -step if advance.opcode == "subtract" else step
    direction = test.instruction.attribute("direction")
    if direction not in (("LT", "LE") if step > 0 else ("GT", "GE")):
        return None
    distance = limit - start if step > 0 else start - limit
    if direction in ("LE", "GE"):
        distance += 1
    return max(-(-distance // abs(step)), 0)


@fact
def _trip_counts(module: Module) -> dict[Instruction, int | None]:
    return {}


def trip_count(loop: Instruction) -> int | None:
    counts = _trip_counts(loop.module)
    if loop not in counts:
        known = re.search(r"known_trip_count\W+n\W+(\d{1,18})", loop.attribute("backend_config") or "")
        counts[loop] = int(known[1]) if known else _counted_trips(loop)
    return counts[loop]


@fact
def _runs(module: Module) -> dict[Computation, Runs]:
    return {module.entry: Runs(1)}


def runs_of(computation: Computation) -> Runs:
    known = _runs(computation.module)
    if computation in known:
        return known[computation]
    for callee in callers_first([computation], known):
        count, is_exact = 0, True
        for caller in callee.callers:
            trips = trip_count(caller) if caller.opcode == "while" else 1
            outer = known[caller.computation]
            count += outer.count * (1 if trips is None else trips)
            is_exact = is_exact and outer.is_exact and trips is not None
        known[callee] = Runs(min(count, 1 << 63), is_exact)
    return known[computation]


def enclosing_loops(instruction: Instruction) -> list[Instruction]:
    """Innermost first."""
    return [caller for caller in call_chain(instruction.computation) if caller.opcode == "while"]


def is_unchanged(state: Value) -> bool:
    """Whether a loop's body returns this part of its state as it got it, or refills it from a part that it does."""
    root = state.instruction.computation.root
    for _ in range(_MOST_REFILLS):
        following = _before_prefetch(state._replace(instruction=root))
        if following == state:
            return True
        if following.instruction is not state.instruction:
            break
        state = following
    return False


def _before_prefetch(value: Value) -> Value:
    """A TPU prefetches an array in slices, and joins them again."""
    graph = value.graph
    while (value := graph.producer(value, ("bitcast", "reshape"))).instruction.target == "ConcatBitcast":
        piece = next(iter(graph.operands(value)), value)
        if piece.opcode != "slice" or not piece.operands or piece.operands[0].shape != value.shape:
            break
        value = piece.operands[0]
    return value


def invariant_values(body: Computation) -> Search[Value]:
    """It passes the values in a loop's body that no iteration changes."""

    def judge(value: Value) -> bool | None:
        if value.opcode == "parameter" and value.frame.computation is body:
            return is_unchanged(value)
        return False if value.instruction.gives_new_data else None

    return Search(value_graph(body.module).inputs, judge)
