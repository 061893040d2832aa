"""Runs a module on all its devices in step."""

from collections.abc import Callable, Sequence
from inspect import isgeneratorfunction
from typing import NamedTuple

import numpy as np

from hlolint.graph import DeviceGrid, fact
from hlolint.hlo import Computation, Instruction, Module, Shape
from hlolint.interpret import ops
from hlolint.interpret.arithmetic import ROUNDING, Exact
from hlolint.interpret.cost import STEP, TICK, Meter, own_work
from hlolint.interpret.errors import CannotRun, unsupported
from hlolint.interpret.machine import Calls, Machine
from hlolint.interpret.structure import live_instructions, needed_values, reachable
from hlolint.interpret.values import Array, Value, held_dtype, is_float, leaves, nested, wrapped

Observer = Callable[[Instruction, Value], None]


class _Step(NamedTuple):
    instruction: Instruction
    run: Callable[..., Value]
    operands: tuple[int, ...]
    last_uses: tuple[int, ...]
    makes_calls: bool
    rounds: bool
    work: int
    work_per_row: int


@fact
def _plans(module: Module) -> dict[tuple[Computation, int], list[_Step]]:
    return {}


def _plan(computation: Computation, devices: int) -> list[_Step]:
    instructions = live_instructions(computation)
    slots = {instruction: slot for slot, instruction in enumerate(instructions)}
    last_user = {operand: user for user in instructions for operand in needed_values(user)}
    steps = []
    for instruction in instructions:
        for leaf in instruction.shape.leaves:
            if leaf.dynamic or leaf.element_type in ("unknown", "buffer"):
                raise unsupported("dynamic shapes" if leaf.dynamic else f"values of type `{leaf.element_type}`")
        run = ops.find(instruction)
        operands = needed_values(instruction)
        if any(operand not in slots for operand in operands):
            raise _malformed(instruction)
        steps.append(
            _Step(
                instruction,
                run,
                tuple(slots[operand] for operand in operands),
                tuple({slots[operand] for operand in operands if last_user[operand] is instruction}),
                isgeneratorfunction(run),
                instruction.opcode in ROUNDING and not ops.only_moves(instruction),
                *own_work(instruction, devices),
            )
        )
    return steps


def prepare(module: Module, devices: int, root: Computation | None = None) -> None:
    """Raises `CannotRun` if the module, or one computation of it, holds what the interpreter does not know."""
    plans, root = _plans(module), root or module.entry
    if (root, devices) not in plans:
        for computation in reachable(root):
            plans[computation, devices] = _plan(computation, devices)


def _malformed(instruction: Instruction) -> CannotRun:
    return CannotRun(
        f"the interpreter does not know this form of `{instruction.target or instruction.opcode}`",
        detail=f"`{instruction.name}`",
    )


class Evaluator(Machine):
    """One evaluation of a module."""

    def __init__(
        self,
        module: Module,
        grid: DeviceGrid,
        meter: Meter,
        arithmetic: Exact | None = None,
        observer: Observer | None = None,
    ) -> None:
        super().__init__(module, grid, meter, arithmetic or Exact())
        self._observer = observer
        self._is_on_elements = False
        self._plans = _plans(module)

    def run(self, arguments: Sequence[Value]) -> Value:
        prepare(self.module, self.grid.devices)
        with np.errstate(all="ignore"):
            return self._call(self.module.entry, arguments)

    def apply(self, computation: Computation, *arrays: Array) -> list[Array]:
        prepare(self.module, self.grid.devices, computation)
        self.meter.charge(4 * STEP)
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        flat = [(array if array.shape == shape else np.broadcast_to(array, shape)).reshape(-1) for array in arrays]
        saved = self.active, self._is_on_elements
        self.active, self._is_on_elements = np.ones(1, bool), True
        results = leaves(self._call(computation, flat))
        self.active, self._is_on_elements = saved
        return [r.reshape(shape) if r.size == flat[0].size else np.broadcast_to(r.reshape(()), shape) for r in results]

    def on_elements(self, instruction: Instruction, *elements: Array) -> Array:
        """Runs an elementwise op on a list of single elements, as if each were a device."""
        if instruction.opcode == "bitcast-convert":
            return ops.reinterpreted(elements[0], instruction.operands[0].shape, instruction.shape)
        return _held(instruction.shape, ops.find(instruction)(self, instruction, *elements))

    def _call(self, computation: Computation, arguments: Sequence[Value]) -> Value:
        frames, result = [self._frame(computation, arguments)], None
        while frames:
            try:
                frames.append(self._frame(*frames[-1].send(result)))
                result = None
            except StopIteration as stop:
                frames.pop()
                result = stop.value
        return result

    def _frame(self, computation: Computation, arguments: Sequence[Value]) -> Calls:
        values: list[Value] = []
        is_program = not self._is_on_elements
        settles = is_program and self.arithmetic.changes_floats
        work = 0
        for step in self._plans[computation, self.grid.devices]:
            instruction = step.instruction
            operands = [values[slot] for slot in step.operands]
            try:
                if instruction.opcode == "parameter":
                    result = arguments[instruction.parameter_number]
                elif step.makes_calls:
                    result = yield from step.run(self, instruction, *operands)
                else:
                    result = step.run(self, instruction, *operands)
                if instruction.shape.is_array:
                    result = _checked(instruction, result)
                    work += step.work_per_row * len(result)
                elif step.work_per_row:
                    work += step.work_per_row * max(len(leaf) for leaf in leaves(result) if leaf is not None)
                if settles and step.rounds:
                    result = self._settled(instruction, result)
                    work += 4 * step.work + 8 * step.work_per_row
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise _malformed(instruction) from error
            work += step.work
            if work > TICK:
                self.meter.charge(work)
                work = 0
            if self._observer and is_program:
                self._observer(instruction, result)
            values.append(result)
            for slot in step.last_uses:
                values[slot] = None
        self.meter.charge(work)
        return values[-1]

    def _settled(self, instruction: Instruction, result: Value) -> Value:
        settled = (
            self.arithmetic.settle(instruction, array, leaf.element_type) if is_float(leaf.element_type) else array
            for leaf, array in zip(instruction.shape.leaves, leaves(result), strict=True)
        )
        return nested(instruction.shape, list(settled))


def _checked(instruction: Instruction, result: Array) -> Array:
    """A result of another shape than the dump gives means that the op was misread, so nothing may rest on it."""
    if result.shape[1:] != instruction.shape.dims:
        raise _malformed(instruction)
    return _held(instruction.shape, result)


def _held(shape: Shape, result: Array) -> Array:
    dtype = held_dtype(shape.element_type)
    if result.dtype != dtype:
        result = result.astype(dtype)
    return wrapped(result, shape) if shape.bits < 8 and dtype.kind in "iu" else result
