"""Finds the first instruction that goes wrong.

The compiler copies an op's name and source line to all that it makes of the op. So an op of the original came out
right if one of its namesakes holds its value, tile by tile. The search walks back from the wrong output, stops at ops
that came out right, and blames the earliest of the rest that has a namesake in the shape of a tile.
"""

import re
from collections.abc import Hashable
from contextlib import suppress

from hlolint.analysis.equivalence.boundary import unowned
from hlolint.analysis.equivalence.dataflow import ancestry, output_node
from hlolint.analysis.equivalence.matching import Matching, unequal
from hlolint.analysis.equivalence.trial import Arrays, Bench
from hlolint.analysis.equivalence.verdict import Culprit
from hlolint.analysis.sources import user_source
from hlolint.hlo import Instruction, Module
from hlolint.hlo.opcodes import CONTROL_FLOW
from hlolint.interpret.cost import STEP
from hlolint.interpret.errors import OverBudget
from hlolint.interpret.values import Array, Value, float_limits, is_float, leaves

_PLUMBING = frozenset({"parameter", "constant", "tuple", "get-tuple-element", "copy", "custom-call", *CONTROL_FLOW})


def _origin(instruction: Instruction) -> Hashable:
    """Only the last part of an op's name survives inlining. Old versions append the op's parameters."""
    name = re.split(r"\[", instruction.op_name, maxsplit=1)[0] if "=" in instruction.op_name else instruction.op_name
    return name.rpartition("/")[2], user_source(instruction)


class _Recording:
    """The first value of each instruction that has a name, for as long as there is room."""

    def __init__(self, room: int) -> None:
        self.values: dict[Instruction, Array] = {}
        self._room = room

    def __call__(self, instruction: Instruction, value: Value) -> None:
        if instruction not in self.values and instruction.opcode not in _PLUMBING and instruction.op_name:
            array = next(iter(leaves(value)), None)
            if array is not None and array.size and array.nbytes <= self._room:
                self._room -= array.nbytes
                self.values[instruction] = array


class _Comparison:
    def __init__(self, bench: Bench, inputs: Arrays, memory: int) -> None:
        self._bench = bench
        original, compiled = _Recording(memory // 4), _Recording(memory // 4)
        bench.run_whole(bench.before, inputs, observer=original)
        bench.run_parts(bench.compiled, inputs, observer=compiled)
        self.original, self._compiled = original.values, compiled.values
        self.namesakes: dict[Hashable, list[Instruction]] = {}
        for instruction in self._compiled:
            self.namesakes.setdefault(_origin(instruction), []).append(instruction)
        self._closest: dict[Instruction, tuple[float, Instruction] | None] = {}

    def closest(self, original: Instruction) -> tuple[float, Instruction] | None:
        """The namesake that comes nearest, with the share of elements that it has wrong."""
        if original not in self._closest:
            namesakes = self.namesakes.get(_origin(original), []) if original in self.original else []
            scores = ((self._wrong_share(original, namesake), namesake) for namesake in reversed(namesakes))
            self._closest[original] = min(
                ((s, n) for s, n in scores if s is not None), key=lambda p: p[0], default=None
            )
        return self._closest[original]

    def _wrong_share(self, original: Instruction, namesake: Instruction) -> float | None:
        whole, parts, grid = self.original[original], self._compiled[namesake], self._bench.grid
        shape = original.shape.leaves[0]
        placing = unowned(shape, parts.shape[1:], grid.partitions) if whole.dtype == parts.dtype else None
        if placing is None:
            return None
        self._bench.meter.charge(20 * STEP + 20 * grid.devices * shape.size)
        matching = Matching(placing, grid)
        tolerance = max(8 * float_limits(shape.element_type)[0], 1e-3) if is_float(shape.element_type) else 0
        faults = matching.faults(unequal(matching.expected(whole), matching.actual(parts), tolerance))
        return matching.count(faults) / shape.size

    def is_right(self, original: Instruction) -> bool:
        closest = self.closest(original)
        return closest is not None and closest[0] == 0


def _producer(module: Module, output: int) -> Instruction:
    """The last op behind an output that computes something."""
    behind = [instruction for instruction, _ in ancestry([output_node(module, output)])]
    computing = [instruction for instruction in behind if instruction.opcode not in _PLUMBING]
    return next((i for i in computing if i.op_name), computing[0] if computing else behind[0])


def find_culprit(bench: Bench, inputs: Arrays, output: int, memory: int, known: Instruction | None) -> Culprit:
    """`known` is the op of the original that is at fault, where that needs no search."""
    culprit = Culprit(known or _producer(bench.before, output), _producer(bench.compiled, output))
    with suppress(OverBudget):
        comparison = _Comparison(bench, inputs, memory)
        original = known
        if original is None:
            behind = ancestry([output_node(bench.before, output)], lambda node: comparison.is_right(node[0]))
            unproven = {instruction for instruction, _ in behind}
            original = next(
                (i for i in comparison.original if i in unproven and comparison.closest(i)), culprit.original
            )
        closest, siblings = comparison.closest(original), comparison.namesakes.get(_origin(original), [])
        compiled = closest[1] if closest else siblings[-1] if siblings else culprit.compiled
        return Culprit(original, compiled, tuple(siblings))
    return culprit
