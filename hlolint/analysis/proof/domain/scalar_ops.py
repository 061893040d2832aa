"""Elementwise ops as the tags of terms."""

from collections.abc import Hashable, Sequence
from functools import cache
from typing import NamedTuple

from hlolint.analysis import scalars
from hlolint.analysis.proof.domain.cells import View
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.hlo.ops import having

COMMUTATIVE = having("commutative")


class ScalarOp(NamedTuple):
    name: str
    type: str
    """Of the result, as `number_type` gives it."""
    detail: tuple[Hashable, ...] = ()
    """Whatever else decides the result, such as the direction of a comparison."""


@cache
def number_type(element_type: str) -> str:
    """The proof is in real arithmetic, so `f` stands for all real types, and `c` for the complex ones."""
    return {"f": "f", "b": "f", "c": "c"}.get(element_type[0], element_type)


@cache
def integer_range(element_type: str) -> tuple[int, int] | None:
    """To the proof, truth values are integers too."""
    return (0, 1) if element_type == "pred" else scalars.integer_range(element_type)


@cache
def exact_range(element_type: str) -> tuple[int, int] | None:
    """The whole numbers that the type holds without a gap."""
    bits = {"bf16": 8, "f16": 11, "f32": 24, "f64": 53}.get(element_type)
    return (-(1 << bits), 1 << bits) if bits else integer_range(element_type)


def _in_order(op: ScalarOp, operands: Sequence[View]) -> Sequence[View]:
    return operands[::-1] if op.name in COMMUTATIVE and operands[0].term.number > operands[1].term.number else operands


def found(terms: Terms, op: ScalarOp, operands: Sequence[View], sizes: Sizes) -> View | None:
    operands = _in_order(op, operands)
    result = terms.find(op, operands, sizes)
    if result is None and op.name in COMMUTATIVE and operands[0].term.number == operands[1].term.number:
        return terms.find(op, operands[::-1], sizes)
    return result


def applied(terms: Terms, op: ScalarOp, operands: Sequence[View], sizes: Sizes) -> View:
    return found(terms, op, operands, sizes) or added(terms, op, operands, sizes)


def added(terms: Terms, op: ScalarOp, operands: Sequence[View], sizes: Sizes) -> View:
    """For an op that is not `found`."""
    return terms.add(op, _in_order(op, operands), sizes)
