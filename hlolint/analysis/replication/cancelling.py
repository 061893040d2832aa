"""Terms that cancel. People write them on purpose, with `stop_gradient` on one, to give a value another gradient."""

from itertools import islice

from hlolint.analysis.scalars import integer_range
from hlolint.graph import Value, reducer_of, walk
from hlolint.hlo.attributes import WITHOUT_MEANING

_INVERSES = {"add": "subtract", "subtract": "add", "multiply": "divide", "divide": "multiply"}
_MOST_PAIRS = 200


def after_cancelling(opcode: str, left: Value, right: Value) -> Value | None:
    """`u` for `x + (u - x)`, `(u + x) - x` and the same with products, as in a straight-through gradient."""
    inverse, commutes = _INVERSES.get(opcode), opcode in ("add", "multiply")
    if inverse is None or ("divide" in (opcode, inverse) and integer_range(left.shape.element_type)):
        return None
    for outer, term in [(left, right), (right, left)] if commutes else [(left, right)]:
        if outer.opcode == inverse and len(outer.instruction.operands) == 2:
            first, second = outer.graph.operands(outer)
            if are_same(second, term):
                return first
            if not commutes and are_same(first, term):
                return second
    if not commutes and right.opcode == opcode and len(right.instruction.operands) == 2:
        first, second = right.graph.operands(right)
        return second if are_same(first, left) else None
    return None


def are_same(one: Value, other: Value) -> bool:
    """Whether two producers are one, or one expression that is written twice, as in `f(x) - stop_gradient(f(x))`."""

    def operands(pair: tuple[Value, Value]) -> list[tuple[Value, Value]]:
        return [] if pair[0] == pair[1] else list(zip(*map(one.graph.operands, pair), strict=True))

    pairs = walk([(one, other)], operands)
    return all(a == b or _do_the_same(a, b) for a, b in islice(pairs, _MOST_PAIRS)) and next(pairs, None) is None


def _do_the_same(one: Value, other: Value) -> bool:
    a, b = one.instruction, other.instruction
    if (a.opcode, one.path, len(a.operands)) != (b.opcode, other.path, len(b.operands)) or a.shape != b.shape:
        return False
    if a.opcode == "constant":
        return a.literal is not None and a.literal == b.literal
    if a.has("structural") or a.has("control-flow") or a.gives_new_data or a.target:
        return False
    if a.callees and not (
        reducer_of(a) == reducer_of(b) and all(len(op.callees[0].instructions) == 3 for op in (a, b))
    ):
        return False
    return all(a.attribute(key) == b.attribute(key) for key in {*a.attributes, *b.attributes} - WITHOUT_MEANING)
