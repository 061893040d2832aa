"""Counts the work and memory that evaluating a module takes.

Work is counted from shapes and never from the clock, so every run agrees. A unit is about a nanosecond of one core.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from typing import NamedTuple

from hlolint.graph import trip_count
from hlolint.hlo import Computation, Instruction, Module, Shape
from hlolint.hlo.ops import COLLECTIVES, CONTROL_FLOW, MANUAL_BORDERS, having
from hlolint.interpret.errors import OverBudget, unsupported
from hlolint.interpret.structure import (
    has_no_elements,
    live_instructions,
    manual_computations,
    plain_reducer,
    reachable,
    region_call,
)

STEP = 6_000
"""The work of any instruction, however small its arrays."""
TICK = 10**8
"""Progress is reported after this much work."""
_ELEMENT_BYTES = 8
_DEEPEST_REDUCERS = 8
_FREE = having("structural", "control-flow") | {"constant", "opt-barrier"}
_PER_DEVICE = COLLECTIVES | {"dynamic-update-slice", "custom-call"}
_WEIGHTS = {
    **dict.fromkeys(("exponential", "log", "tanh", "logistic", "rsqrt", "sqrt", "divide", "select", "clamp"), 8),
    **dict.fromkeys(("exponential-minus-one", "log-plus-one", "sine", "cosine", "tan", "gather", "remainder"), 20),
    **dict.fromkeys(("power", "atan2", "cbrt", "fft", "rng-bit-generator", "popcnt", "count-leading-zeros"), 50),
    "erf": 150,
}
_STEPS = {"gather": 12, "scatter": 25, "dynamic-slice": 4, "dynamic-update-slice": 4, "pad": 3, "reduce": 4, "dot": 3}


class Effort(NamedTuple):
    work: int
    memory: int
    """Bytes."""


def portion_of(budget: int) -> int:
    """The most work for one attempt that may well find nothing, so that a large budget is not used up on a few."""
    return max(budget // 100, 10**9)


class Meter:
    """Counts work as it is done, which also stops a loop that never ends. `show` is told the count now and then."""

    def __init__(self, budget: int, show: Callable[[int], None] | None = None) -> None:
        self.budget = budget
        self.portion = portion_of(budget)
        self.spent = 0
        self._show, self._due = show, 0

    @property
    def left(self) -> int:
        return self.budget - self.spent

    def charge(self, work: int) -> None:
        self.spent += work
        if self.spent > self.budget:
            raise OverBudget("a loop runs for longer than the budget allows")
        self._due -= work
        if self._due <= 0 and self._show:
            self._due = TICK
            self._show(self.spent)

    @contextmanager
    def limited(self, work: int) -> Iterator[None]:
        """Within it, `OverBudget` is raised after that much work. The rest of the budget is kept."""
        budget, most = self.budget, max(min(self.budget, self.spent + work), self.spent)
        self.budget = min(budget, most)
        try:
            yield
        finally:
            self.budget, self.spent = budget, min(self.spent, most)  # what went beyond it was refused, and not done


def elements(shape: Shape) -> int:
    return sum(leaf.size for leaf in shape.leaves) if shape.is_tuple else shape.size


def _result_size(instruction: Instruction) -> int:
    """Without the workspace that a library call returns."""
    leaves = instruction.shape.leaves
    if len(leaves) > 1 and instruction.target.startswith("__") and leaves[-1].element_type in ("s8", "u8"):
        return elements(instruction.shape) - leaves[-1].size
    return elements(instruction.shape)


def _window_size(instruction: Instruction) -> int:
    return prod(max(dimension.size, 1) for dimension in instruction.window)


def _padded_size(instruction: Instruction) -> int:
    """Of the first operand, once its window's padding and dilation are applied."""
    shape = instruction.operands[0].shape
    growth = prod(max(d.base_dilation, 1) for d in instruction.window)
    extents = zip(shape.dims, instruction.window, strict=False)
    if instruction.opcode == "convolution":
        labels = (instruction.attribute("dim_labels") or "").partition("_")[0]
        extents = zip(
            (size for _, size in sorted(zip(labels, shape.dims, strict=False))), instruction.window, strict=False
        )
    size = shape.size * growth
    for extent, d in extents:
        size = size * (extent + max(d.low, 0) + max(d.high, 0)) // max(extent, 1)
    return size


def _sort_rounds(instruction: Instruction) -> int:
    dims = instruction.operands[0].shape.dims
    axis = (instruction.dimensions or (-1,))[0]
    levels = max(dims[axis] - 1, 0).bit_length() if -len(dims) <= axis < len(dims) else 0
    return levels * (levels + 1) // 2


def own_work(instruction: Instruction, devices: int) -> tuple[int, int]:
    """(once, for each device that has a value of its own), without the computations that it calls."""
    opcode = instruction.opcode
    if opcode in _FREE or not instruction.operands or has_no_elements(instruction):
        return STEP // 2, elements(instruction.shape) if opcode in ("iota", "custom-call") else 0
    size, first = _result_size(instruction), instruction.operands[0].shape
    once = STEP * _STEPS.get(opcode, 1) + (STEP * devices if opcode in _PER_DEVICE else 0)
    if opcode == "dot":
        depth = prod(first.dims[axis] for axis in instruction.integers("lhs_contracting_dims") if axis < first.rank)
        moved = size + sum(operand.shape.size for operand in instruction.operands)
        return once, 3 * moved + (size * depth * 2 if first.element_type[0] in "sup" else size * depth // 8)
    if opcode == "convolution":
        labels = (instruction.attribute("dim_labels") or "").partition("_")[2]
        kernel = dict(zip(labels, instruction.operands[-1].shape.dims, strict=False))
        taps = _window_size(instruction)
        each = size * (3 + kernel.get("i", 1) // 8) + 3 * first.size
        return once + 3 * STEP * taps, taps * each + 3 * _padded_size(instruction)
    if opcode == "reduce-window":
        return 12 * once, size * (_window_size(instruction) + 20) + 3 * _padded_size(instruction)
    if opcode == "select-and-scatter":
        taps = _window_size(instruction)
        return once + 6 * STEP * (taps + 4), 20 * taps * first.size + 20 * _padded_size(instruction)
    read = sum(elements(operand.shape) for operand in instruction.operands)
    if opcode == "sort":
        return once + 12 * STEP * _sort_rounds(instruction), 25 * read * _sort_rounds(instruction)
    if opcode == "scatter":
        return once, 3 * size + 40 * (read - size)
    if opcode in ("custom-call", "topk", "cholesky", "triangular-solve"):
        is_sort = opcode == "topk" or "TopK" in instruction.target
        is_product = opcode not in ("custom-call", "topk") or instruction.target.endswith(("matmul", "gemm"))
        return once, size * max(first.dims, default=1) // 8 * is_product + (100 if is_sort else 4) * (read + size)
    return once, _WEIGHTS.get(opcode, 3) * (max(size, read) if opcode.startswith(("reduce", "all-")) else size)


def _callee_use(instruction: Instruction) -> tuple[int, int]:
    """For a reducer or comparator: (how often it runs, on how many elements in all)."""
    opcode = instruction.opcode
    if not instruction.operands or opcode == "custom-call":
        return 1, 1
    first = instruction.operands[0].shape
    if opcode == "sort":
        return _sort_rounds(instruction), first.size * _sort_rounds(instruction)
    if opcode == "select-and-scatter":
        return _window_size(instruction), first.size * _window_size(instruction)
    if opcode == "scan":
        return 3 * max(first.dims, default=1), first.size
    if plain_reducer(instruction.callees[0]):
        return 0, 0
    if opcode == "reduce-window":
        return _window_size(instruction).bit_length() + 2, elements(instruction.shape) * _window_size(instruction)
    return first.size.bit_length() + 2, max(elements(operand.shape) for operand in instruction.operands)


def _scratch(instruction: Instruction) -> int:
    """Elements that the op holds while it works, beside its operands and its result."""
    if instruction.opcode in _FREE or not instruction.operands or has_no_elements(instruction):
        return 0
    size = max(_result_size(instruction), *(elements(operand.shape) for operand in instruction.operands))
    if instruction.opcode in ("convolution", "reduce-window", "select-and-scatter"):
        size = max(size, _padded_size(instruction))
    if instruction.opcode == "reduce-window" and instruction.callees:
        size = max(size, _callee_use(instruction)[1])
    return size * (8 if instruction.opcode in ("sort", "scatter") else 3)


def least_work(module: Module) -> int:
    """From the opcodes alone, so that a large module is refused before any of it is parsed."""
    steps = (len(found) * (1 if op in _FREE else 2 * _STEPS.get(op, 1)) for op, found in module.by_opcode.items())
    return sum(steps) * STEP // 2


def estimate(module: Module, devices: int, *, per_device: bool, give_up_at: int | None = None) -> Effort:
    """For one evaluation. A loop of unknown length counts once. Past `give_up_at`, the work is a lower bound."""
    if give_up_at is not None and (floor := least_work(module)) > give_up_at:
        return Effort(floor, 0)
    wide = manual_computations(module) | {
        join.computation for join in module.calls_having("shard-to-full") if not region_call(join)
    }
    costs: dict[Computation, Effort] = {}
    depths: dict[Computation, int] = {}
    for computation in reachable(module.entry):
        width = devices if per_device or computation in wide else 1
        costs[computation] = _estimate_computation(computation, width, devices, costs)
        calls = [i for i in live_instructions(computation) if i.callees and not has_no_elements(i)]
        depths[computation] = max(
            (depths.get(callee, 0) + (i.opcode not in CONTROL_FLOW) for i in calls for callee in i.callees), default=0
        )
        if depths[computation] > _DEEPEST_REDUCERS:
            raise unsupported("reducers that are nested this deeply")
        if give_up_at is not None and costs[computation].work > give_up_at:
            return costs[computation]
    return costs[module.entry]


def _estimate_computation(
    computation: Computation, width: int, devices: int, costs: dict[Computation, Effort]
) -> Effort:
    instructions = live_instructions(computation)
    last_user = {operand: user for user in instructions for operand in user.operands}
    sizes: dict[Instruction, int] = {}
    work = held = peak = 0
    for instruction in instructions:
        once, each = own_work(instruction, devices)
        work += once + each * width
        called = [costs[c] for c in instruction.callees if c in costs and not has_no_elements(instruction)]
        inner = sum(cost.work for cost in called)
        if instruction.opcode == "while":
            trips = trip_count(instruction)
            work += inner * max(1 if trips is None else trips, 1)
        elif instruction.opcode in CONTROL_FLOW:
            work += inner
        elif called:
            times, touched = _callee_use(instruction)
            work += (inner + 4 * STEP) * times + 3 * inner // STEP * touched * width
        is_view = instruction.opcode in ("tuple", "get-tuple-element") and width == 1
        spread = devices if instruction.target in MANUAL_BORDERS else width
        sizes[instruction] = 0 if is_view else _result_size(instruction) * spread * _ELEMENT_BYTES
        held += sizes[instruction]
        scratch = _scratch(instruction) * width * _ELEMENT_BYTES
        peak = max(peak, held + scratch + max((cost.memory for cost in called), default=0))
        if not is_view:
            held -= sum(sizes.get(o, 0) for o in set(instruction.operands) if last_user[o] is instruction)
    return Effort(min(work, 1 << 200), peak)
