"""Compares a node of the compiled stage with its tile of the original, at sampled elements."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from hlolint.analysis.proof.domain.boxes import Box, whole
from hlolint.analysis.proof.evidence import Allowance
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.relating import Tile
from hlolint.analysis.proof.witness import computing, indexing  # noqa: F401 (they register their rules)
from hlolint.analysis.proof.witness.draws import Draws
from hlolint.analysis.proof.witness.elements import Elements, Given, Points, points_of
from hlolint.analysis.proof.witness.moving import as_array
from hlolint.graph import DeviceGrid
from hlolint.interpret.arithmetic import Exact, Shaken
from hlolint.interpret.errors import CannotRun, OverBudget
from hlolint.interpret.values import Array, float_limits, is_float

_GROWTH, _MOST_SAMPLES = 8, 8192
_LEAST_SAMPLES = 2
ENOUGH = 16
"""With fewer elements of a node that has more, agreement says too little."""
_MOST_CONFIRMED = 8
_SHAKES = 3
_MARGIN = 8
"""A difference must be this many times larger than any change from rounding and open choices."""
_LEAST_DIFFERENCE = 2e-5


class _Batch(NamedTuple):
    """Samples on one device share much of their work, as when a scatter reads all its indices."""

    elements: int
    devices: int

    def times(self, factor: int) -> "_Batch":
        return _Batch(min(self.elements * factor, _MOST_SAMPLES), min(self.devices * factor, _MOST_SAMPLES // 16))

    def divided(self, factor: int) -> "_Batch":
        return _Batch(max(self.elements // factor, _LEAST_SAMPLES), max(self.devices // factor, 2))


class TooDeep(OverBudget):
    """Already in the original, an element rests on too many others. So no other compiled stage would do better."""


class _Values(NamedTuple):
    """Of one batch of samples."""

    size: _Batch
    keys: Array
    expected: Array
    actual: Array
    cost: int


class Mismatch(NamedTuple):
    draws: Draws
    keys: Array
    """Of the elements that are confirmed to be wrong, in the compiled node."""
    expected: Array
    actual: Array
    original: Elements
    """It has noted what the original did on the way to the first of them."""


class SampleResult(NamedTuple):
    compared: int
    mismatch: Mismatch | None = None
    obstacle: type[CannotRun] | None = None
    """Not the exception itself, whose traceback would keep all arrays of the evaluation alive."""


def are_far_apart(expected: Array, actual: Array, element_type: str, spread: Array | float = 0.0) -> Array:
    if not is_float(element_type):
        return np.asarray((expected != actual) & (np.asarray(spread) == 0))
    spacing, smallest, _ = float_limits(element_type)
    size: Array = np.where(np.isfinite(expected), np.abs(expected), 0)
    with np.errstate(all="ignore"):
        allowed = _MARGIN * spread + max(2 * spacing, _LEAST_DIFFERENCE) * size + 1e-6 * np.median(size) + smallest
        apart: Array = np.abs(expected - actual) > allowed
    return apart


class TileComparison(NamedTuple):
    node: FlowNode
    tile: Tile
    grid: DeviceGrid
    given: Callable[[Draws, bool], Given]
    """For a trial, the values that the original (True) or the compiled stage (False) rests on."""
    allowance: Allowance

    def elements(self, draws: Draws, is_original: bool, arithmetic: Exact | None = None) -> Elements:
        module = (self.tile.whole if is_original else self.node).instruction.module
        return Elements(module, self.grid, self.given(draws, is_original), self.allowance, arithmetic)

    def in_whole(self, keys: Array) -> Points:
        devices, index = points_of(keys, self.node.shape)
        starts = (as_array(start, self.grid.devices)[devices] for start in self.tile.split.starts)
        sharding = self.tile.whole.sharding
        is_own = self.tile.whole.instruction.computation is not self.tile.whole.instruction.module.entry or (
            sharding is not None and sharding.is_manual
        )
        owners = devices if is_own else devices - devices % self.grid.partitions
        return Points(owners, [at + start for at, start in zip(index, starts, strict=True)])

    def is_data(self, keys: Array) -> Array:
        """False for the padding of an uneven tile, and on a device that holds nothing."""
        result: Array = as_array(self.tile.split.present, self.grid.devices)[keys // prod(self.node.shape)] == 1
        for at, size in zip(self.in_whole(keys).at, self.tile.whole.shape, strict=True):
            result &= (np.asarray(at) >= 0) & (np.asarray(at) < size)
        return result

    def expected(self, original: Elements, keys: Array) -> Array:
        return original.at(self.tile.whole, self.in_whole(keys))

    def run(
        self, trials: Sequence[Draws], work: int, doubtful: Sequence[Box] = (), count: int = _LEAST_SAMPLES
    ) -> SampleResult:
        """Spends about `work` on samples, most of which lie in the `doubtful` boxes. It starts with `count` of them."""
        meter, compared, size = self.allowance.meter, 0, _Batch(count, 2)
        end, has_unknowns = meter.spent + work, False
        # A single index has only one value in each trial, so all trials are made, if need be with fewer samples.
        last_end = end + meter.portion if len(trials) > 4 else end
        try:
            for number, draws in enumerate(trials):
                if number and meter.spent >= last_end:
                    break
                generator = np.random.default_rng([draws.seed, draws.round, draws.is_beyond])
                while True:
                    batch = self._largest(draws, partial(self._sampled, generator, draws, doubtful), size, work)
                    compared += int(np.isfinite(batch.expected).sum())
                    if mismatch := self._mismatch(draws, batch):
                        return SampleResult(compared, mismatch)
                    has_unknowns |= bool((np.isfinite(batch.expected) & np.isnan(batch.actual)).any())
                    cost = max(batch.cost, 1) * (len(trials) - number)
                    room, may_grow = (end - meter.spent) // cost, number == 0 and batch.size == size
                    size = batch.size.times(min(room, _GROWTH)) if may_grow and room > 1 else batch.size
                    if size == batch.size:
                        break
                size = size.divided(max(cost // max(last_end - meter.spent, work // 2, 1), 1))
        except OverBudget as error:
            return SampleResult(0 if has_unknowns else compared, obstacle=type(error))
        except CannotRun:
            return SampleResult(0, obstacle=CannotRun)
        # NaN stands for what the proof has not related. That is no difference, but no agreement either.
        return SampleResult(0, obstacle=TooDeep) if has_unknowns else SampleResult(compared)

    def mismatch_among(self, draws: Draws, keys: Array) -> Mismatch | None:
        meter, start, keys = self.allowance.meter, self.allowance.meter.spent, keys[:_MOST_SAMPLES]
        expected = self.expected(self.elements(draws, True), keys)
        actual = self.elements(draws, False).values(self.node, keys)
        return self._mismatch(draws, _Values(_Batch(len(keys), 1), keys, expected, actual, max(meter.spent - start, 1)))

    def _largest(self, draws: Draws, sampled: Callable[[_Batch], Array], size: _Batch, work: int) -> _Values:
        """Takes fewer samples until they fit. What an element costs shows only as it is computed."""
        meter = self.allowance.meter
        while True:
            keys, start, is_least = sampled(size), meter.spent, size.elements <= _LEAST_SAMPLES
            expected = None
            try:
                with meter.limited(meter.left if is_least else max(work, meter.portion // 4)):
                    expected = self.expected(self.elements(draws, True), keys)
                    actual = self.elements(draws, False).values(self.node, keys)
                return _Values(size, keys, expected, actual, meter.spent - start)
            except OverBudget as error:
                if is_least:
                    raise (TooDeep if expected is None else OverBudget)(error.reason) from None
                size = size.divided(_GROWTH)

    def _sampled(self, generator: np.random.Generator, draws: Draws, doubtful: Sequence[Box], size: _Batch) -> Array:
        boxes, hot = [*doubtful[:_MOST_CONFIRMED], whole(self.node.shape)], _hot_positions(draws)
        share = size._replace(elements=max(size.elements // len(boxes), 1))
        distinct = np.unique(np.concatenate([self._in_box(generator, share, hot, box) for box in boxes]))
        return distinct[self.is_data(distinct)]

    def _in_box(self, generator: np.random.Generator, batch: _Batch, hot: Array, box: Box) -> Array:
        """Faults gather at the borders of tiles, on the last device, and where an index points."""
        everyone, count = self.grid.devices, batch.elements
        holders = np.flatnonzero(as_array(box.present * self.tile.split.present or box.present, everyone))
        chosen = generator.permutation(holders)[: batch.devices - 1]
        devices = np.where(generator.random(count) < 0.2, holders[-1], generator.choice(chosen, count))
        index = []
        for start, size, tile in zip(box.starts, box.sizes, self.tile.split.starts, strict=True):
            first, length = as_array(start, everyone)[devices], as_array(size, everyone)[devices]
            kind, at = generator.random(count), generator.integers(0, length)
            at = np.where(kind < 0.4, generator.choice([0, 0, 1, 2, 3, -4, -3, -2, -1, -1], count), at)
            at = np.where(kind > 0.8, generator.choice(hot, count) - as_array(tile, everyone)[devices] - first, at)
            index.append(first + at % length)
        return Points(devices, index).keys(self.node.shape)

    def _mismatch(self, draws: Draws, batch: _Values) -> Mismatch | None:
        _, keys, expected, actual, cost = batch
        wrong = np.flatnonzero(are_far_apart(expected, actual, self.node.type)) if keys.size else keys
        if not wrong.size:
            return None
        with np.errstate(all="ignore"):
            gaps = np.abs(expected[wrong] * 1.0 - actual[wrong] * 1.0) / (np.abs(expected[wrong] * 1.0) + 1e-30)
        meter = self.allowance.meter
        # Each element is computed ten more times.
        most = min(max(len(keys) * meter.portion // (20 * cost), _LEAST_SAMPLES), _MOST_CONFIRMED)
        wrong = np.sort(wrong[np.argsort(-np.minimum(gaps, 1), kind="stable")[:most]])
        budget, spent = meter.budget, meter.spent
        meter.budget = spent + 16 * budget  # few programs get this far, so confirming is extra work
        try:
            return self._confirmed(draws, keys[wrong], expected[wrong], actual[wrong])
        finally:
            meter.budget, meter.spent = budget, spent + (meter.spent - spent) // 4

    def _confirmed(self, draws: Draws, keys: Array, expected: Array, actual: Array) -> Mismatch | None:
        """Leaves the elements that differ however rounding, ties and all else that XLA leaves open may fall."""
        spread = np.zeros(keys.shape)
        for seed in range(_SHAKES):
            for sign in (1, -1):
                pairs = [(expected, self.expected(self.elements(draws, True, Shaken(seed, sign)), keys))]
                if seed == 0:
                    shaken = self.elements(draws, False, Shaken(seed, sign, constants_only=True))
                    pairs.append((actual, shaken.values(self.node, keys)))
                for plain, other in pairs:
                    with np.errstate(all="ignore"):
                        moved = np.where(plain == other, 0, np.abs(plain * 1.0 - other * 1.0))
                    spread = np.maximum(spread, np.nan_to_num(moved, nan=np.inf, posinf=np.inf))
            if not are_far_apart(expected, actual, self.node.type, spread).any():
                return None
        nudged = draws._replace(is_nudged=True)
        again = self.expected(self.elements(nudged, True), keys), self.elements(nudged, False).values(self.node, keys)
        stands = are_far_apart(expected, actual, self.node.type, spread) & are_far_apart(
            *again, self.node.type, spread / 2
        )
        if not stands.any():
            return None
        original = self.elements(draws, True)
        self.expected(original, keys[stands][:1])
        return Mismatch(draws, keys[stands], expected[stands], actual[stands], original)


def _hot_positions(draws: Draws) -> Array:
    """Where the trial's indices are likely to point."""
    positions = [0]
    for node in (node for node in draws.bounds if node.kind == "input"):
        edges, (length, size) = draws.edges(node)
        first = int(np.clip(draws.values(node, node.part, np.zeros(1, np.int64))[0], -length, length - size)) % length
        positions += [first - 1, first, first, first + size - 1, first + size] if prod(node.shape) == 1 else edges
    return np.array(positions)
