"""Runs both stages on one set of inputs, and decides whether what differs is more than XLA allows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlolint.analysis.equivalence.boundary import Boundary
from hlolint.analysis.equivalence.inputs import nudged
from hlolint.analysis.equivalence.matching import Matching, distance, finite_size, unequal
from hlolint.graph import DeviceGrid
from hlolint.hlo import Module
from hlolint.interpret.arithmetic import Exact, Rounded, Shaken
from hlolint.interpret.cost import Meter
from hlolint.interpret.errors import CannotRun
from hlolint.interpret.evaluator import Evaluator, Observer
from hlolint.interpret.tiles import PADDING, split
from hlolint.interpret.values import Array, float_limits, held_dtype, is_float, leaves, nested

Arrays = Sequence[Array | None]
_SHAKES = 4
_MARGIN = 8
"""A difference must be this many times larger than any change from rounding and open choices."""
_LEAST_DIFFERENCE = 2e-5


class Run(NamedTuple):
    outputs: list[Array]
    machine: Evaluator


class StagePair:
    """Two stages of one program, ready to be run on the same inputs."""

    def __init__(self, before: Module, compiled: Module, grid: DeviceGrid, boundary: Boundary, meter: Meter) -> None:
        self.before, self.compiled, self.grid, self.boundary, self.meter = before, compiled, grid, boundary, meter
        self.matchings = {n: Matching(tiling, grid) for n, tiling in enumerate(boundary.outputs) if tiling.whole.size}

    def _run(self, module: Module, arrays: Arrays, arithmetic: Exact | None, observer: Observer | None) -> Run:
        rest = iter(arrays)
        arguments = [nested(parameter.shape, rest) for parameter in module.entry.parameters]
        machine = Evaluator(module, self.grid, self.meter, arithmetic, observer)
        outputs = leaves(machine.run(arguments))
        declared = [
            (s.dims, held_dtype(s.element_type)) if s.is_array else None for s in module.entry.root.shape.leaves
        ]
        if [x if x is None else (x.shape[1:], x.dtype) for x in outputs] != declared:
            raise CannotRun("the program's outputs do not have the shapes that it declares")
        return Run(outputs, machine)

    def run_whole(
        self, module: Module, inputs: Arrays, arithmetic: Exact | None = None, observer: Observer | None = None
    ) -> Run:
        """For a stage whose shapes are global."""
        rows = [x if x is None or len(x) == 1 else x.repeat(self.grid.partitions, 0) for x in inputs]
        run = self._run(module, rows, arithmetic, observer)
        for output in (run.outputs[n] for n in self.matchings):
            copies = output.reshape(self.grid.replicas, self.grid.partitions, -1) if len(output) > 1 else None
            if copies is not None and distance(copies, copies[:, :1]).any():
                raise CannotRun("the original program already gives each device a result of its own")
        return run

    def run_parts(
        self, module: Module, inputs: Arrays, arithmetic: Exact | None = None, observer: Observer | None = None
    ) -> Run:
        """For a stage whose shapes are one device's."""
        replicas = np.arange(self.grid.devices) // self.grid.partitions
        parts = []
        for x, tiling in zip(inputs, self.boundary.inputs, strict=True):
            if x is not None and (len(x) > 1 or tiling.local != tiling.whole.dims):
                tiles = [tile or 0 for tile in tiling.tile_of or ()] * self.grid.replicas
                x = split(x, tiling.counts, tiling.local, PADDING)[replicas, tiles]
            parts.append(x)
        return self._run(module, parts, arithmetic, observer)


class Suspect:
    """One output that differs, and how far each of its elements moves when nothing but open choices change."""

    def __init__(self, matching: Matching, expected: Array, actual: Array, is_unequal: Array) -> None:
        self.matching, self.expected, self.actual, self.is_unequal = matching, expected, actual, is_unequal
        self.gap = distance(expected, actual)
        self.size = finite_size(expected)
        self.typical = float(np.median(self.size[matching.is_data]))
        self.spread = np.zeros(expected.shape)

    def widen(self, whole: Array | None, parts: Array | None) -> None:
        if whole is not None:
            self.spread = np.maximum(self.spread, distance(self.expected, self.matching.expected(whole)))
        if parts is not None:
            self.spread = np.maximum(self.spread, distance(self.actual, self.matching.actual(parts)))

    @property
    def allowance(self) -> Array:
        # A few runs can miss an element's spread by chance, so that of its neighbours is added.
        spread = self.spread + np.median(self.spread[self.matching.is_data])
        element_type = self.matching.tiling.whole.element_type
        if not is_float(element_type):
            return _MARGIN * spread
        spacing, smallest, _ = float_limits(element_type)
        allowed = _MARGIN * spread + max(2 * spacing, _LEAST_DIFFERENCE) * self.size + 1e-6 * self.typical + smallest
        return np.where(np.isinf(self.gap) & (_MARGIN * spread > self.size + self.typical), np.inf, allowed)

    @property
    def faults(self) -> Array:
        return self.matching.faults(self.is_unequal & (self.gap > self.allowance))

    @property
    def unsettled(self) -> Array:
        """Elements that are far apart, and yet within what the program leaves open."""
        return self.matching.faults(self.is_unequal & (4 * self.gap > self.size + self.typical))


class Trial:
    def __init__(self, stages: StagePair, inputs: list[Array | None], original: Run) -> None:
        self.stages, self.inputs, self.original = stages, inputs, original
        self.suspects: dict[int, Suspect] = {}
        self.unsettled: dict[int, int] = {}
        """For each output, how many of its elements this trial says nothing about."""
        self.rounded: list[Run] = []
        """Both stages in their own precision, once a difference is confirmed."""
        compiled = stages.run_parts(stages.compiled, inputs)
        for output, matching in stages.matchings.items():
            whole = original.outputs[output]
            expected, actual = matching.expected(whole), matching.actual(compiled.outputs[output])
            stages.meter.charge(12 * expected.size)
            self.unsettled[output] = int(np.isnan(whole).any(0).sum())
            is_unequal = unequal(expected, actual)
            if "unequal-copies" in original.machine.breaches.values() and actual.dtype.kind in "fc":
                is_unequal &= ~np.isnan(actual)  # each copy is the original's own result, as the first one is
            if matching.faults(is_unequal).any():
                self.suspects[output] = Suspect(matching, expected, actual, is_unequal)

    def dismiss(self, output: int) -> None:
        suspect = self.suspects.pop(output)
        self.unsettled[output] += suspect.matching.count(suspect.unsettled)

    def _variations(self) -> Iterator[tuple[Run | None, Run | None]]:
        stages, inputs = self.stages, self.inputs
        for seed in range(_SHAKES):
            for sign in (1, -1):
                yield stages.run_whole(stages.before, inputs, Shaken(seed, sign)), None
                if seed == 0:
                    # Noise on every op would set apart the copies that fusion makes of one value.
                    yield None, stages.run_parts(stages.compiled, inputs, Shaken(seed, sign, constants_only=True))
        whole, parts = (
            stages.run_whole(stages.before, inputs, Rounded()),
            stages.run_parts(stages.compiled, inputs, Rounded()),
        )
        self.rounded = [whole, parts]
        yield whole, parts

    def confirm(self) -> None:
        """Leaves only the suspects that stand however the open choices fall."""
        for whole, parts in self._variations() if self.suspects else ():
            for output, suspect in list(self.suspects.items()):
                self.stages.meter.charge(60 * suspect.gap.size)
                suspect.widen(whole and whole.outputs[output], parts and parts.outputs[output])
                if not suspect.faults.any():
                    self.dismiss(output)
            if not self.suspects:
                return
        if self.suspects and any(x is not None and x.dtype.kind in "fc" for x in self.inputs):
            self._rule_out_ties()

    def _rule_out_ties(self) -> None:
        """Round inputs make results tie, and rounding may break a tie either way. A real fault needs no tie."""
        stages, inputs = self.stages, nudged(self.inputs)
        whole, parts = stages.run_whole(stages.before, inputs), stages.run_parts(stages.compiled, inputs)
        for output, suspect in list(self.suspects.items()):
            expected = suspect.matching.expected(whole.outputs[output])
            gap = distance(expected, suspect.matching.actual(parts.outputs[output]))
            suspect.is_unequal = suspect.is_unequal & (2 * gap > suspect.allowance)
            if not suspect.faults.any():
                self.dismiss(output)
