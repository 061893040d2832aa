"""Keeps the result of an analysis on its module, so that it is computed once and released with it."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from hlolint.hlo import Module

T = TypeVar("T")


def fact(compute: Callable[[Module], T]) -> Callable[[Module], T]:
    @wraps(compute)
    def lookup(module: Module) -> T:
        facts = module.facts
        if compute not in facts:
            facts[compute] = compute(module)
        return facts[compute]  # type: ignore[no-any-return]

    return lookup
