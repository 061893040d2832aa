"""The places in a module with global shapes where data has to move between devices."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Literal, NamedTuple

from hlolint.analysis.reasons.weights import argument_behind, returned
from hlolint.analysis.splits import ShardingAccount, Spec, axis_names, is_result_sharding, lacking, part_size
from hlolint.graph import Collective, Value, running_computations
from hlolint.hlo import Instruction
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.dimensions import operand_dimensions, worked_dimensions
from hlolint.hlo.ops import having

Cause = Literal[
    "contraction",  # the op sums over a split dimension, so each device gets a partial result
    "lookup",  # it reads or writes by index in a split dimension, and the devices' results are added
    "operand",  # a product needs an operand with fewer splits
    "reshard",  # the value is wanted with another sharding
    "unsplittable",  # the op works along a split dimension
    "halo",  # the op reads elements of the neighbouring devices
    "written",  # the op is a collective
]
_SHIFTING = ("slice", "pad", "concatenate", "reverse", "dynamic-slice", "dynamic-update-slice")
_WINDOWED = ("convolution", "reduce-window", "select-and-scatter")
_LOOKUPS = ("slice", "dynamic-slice", "concatenate")
SUMS: tuple[Cause, ...] = ("contraction", "lookup")
_Axes = list[tuple[AxisRef, ...]]


class _OperandAxes(NamedTuple):
    """The mesh axes of an operand, by what the op does with their dimensions."""

    consumed: _Axes
    """The result has no such dimension."""
    worked: _Axes
    """The op moves or combines elements along it."""
    dropped: _Axes
    """The result has the dimension, but may lack these axes."""
    every: _Axes


class Need(NamedTuple):
    cause: Cause
    op: Value
    value: Value
    """The array whose split is the cause: an operand of `op`, or its result."""
    spec: Spec
    """Of `value`."""
    axes: frozenset[str]
    size: int
    """The elements that a device holds before the collective."""
    wanted: Spec | None = None
    """For a change between two shardings."""
    result: tuple[int, ...] | None = None
    """Where it is a result of the program that wants the other sharding: its path."""
    devices: int | None = None
    """For an operand: over how many it is gathered at most. That is fewer than `axes` have if only parts are meant."""
    other_axes: frozenset[str] = frozenset()
    """Those of a product's other operand. XLA can split this one over them, in place of gathering it."""
    is_guess: bool = False
    """Whether the split of `value` is unknown, so that only a collective can show that there is such a need."""


def find_needs(account: ShardingAccount) -> Iterator[Need]:
    """XLA can meet some needs in several ways, so they are all listed. The real collective shows which it took."""
    for op in _ops(account):
        yield from _needs_of(account, op)
    for leaf in account.signature.results:
        value, wanted = returned(leaf.value), account.convert(leaf.sharding, leaf.value)
        producer = account.graph.producer(value)
        changes = _change(producer, producer, account.spec(value), wanted)
        yield from (need._replace(result=leaf.value.path) for need in changes)


def guess_needs(account: ShardingAccount) -> Iterator[Need]:
    """The needs that there can be, however XLA has propagated the shardings that the module does not state."""
    every = frozenset(name for name, size in account.mesh.axes if size > 1)

    def guess(cause: Cause, op: Value, value: Value, wanted: Spec | None = None) -> Need:
        weight = argument_behind(value) if cause == "operand" else None
        stated = account.stated(account.holder(value)) or (account.stated(weight) if weight else None)
        axes = every if stated is None or cause in SUMS else axis_names(stated)
        return Need(cause, op, value, (), axes, 0, wanted, is_guess=True)

    for op in _ops(account):
        instruction = op.instruction
        if instruction.has("contracts") or op.opcode == "reduce":
            yield guess("contraction", op._replace(path=(0,)) if op.shape.is_tuple else op, op.operands[0])
        if op.opcode in ("gather", "scatter"):
            yield guess("lookup", op, op.operands[0])
        elif instruction.has("contracts"):
            yield from (guess("operand", op, operand) for operand in op.operands[:2])
        elif instruction.has("full-to-shard"):
            yield from (guess("reshard", op, operand, wanted) for operand, wanted in _entering(account, op) if wanted)
        elif instruction.has("constraint") and (wanted := account.stated(op)):
            yield guess("reshard", op, op.operands[0], wanted)
    for leaf in account.signature.results:
        if wanted := account.convert(leaf.sharding, leaf.value):
            producer = account.graph.producer(returned(leaf.value))
            yield guess("reshard", producer, producer, wanted)._replace(result=leaf.value.path)


def _ops(account: ShardingAccount) -> Iterator[Value]:
    plumbing = having("structural", "control-flow")
    for computation in running_computations(account.module):
        for instruction in computation.instructions:
            if instruction.opcode not in plumbing and instruction.operands and not is_result_sharding(instruction):
                yield from account.graph.values(instruction)


def _entering(account: ShardingAccount, op: Value) -> Iterator[tuple[Value, Spec | None]]:
    """The inputs of a `shard_map`, with its `in_specs`."""
    for operand, sharding in zip(op.operands, op.instruction.shardy_shardings("xla.sdy.in_shardings"), strict=False):
        yield operand, account.convert(sharding, operand)


def _needs_of(account: ShardingAccount, op: Value) -> Iterator[Need]:
    instruction = op.instruction
    if instruction.has("collective"):
        yield from _written(account, op)
        return
    specs = [account.spec(operand) for operand in op.operands]
    if not any(any(spec or ()) for spec in specs):
        return
    if instruction.has("full-to-shard"):
        for operand, wanted in _entering(account, op):
            yield from _change(op, operand, account.spec(operand), wanted)
        return
    result = op._replace(path=(0,)) if op.shape.is_tuple else op
    wanted = account.spec(result)
    if instruction.has("forwards") or instruction.has("elementwise"):
        for operand, spec in zip(op.operands, specs, strict=True):
            yield from _change(op, operand, spec, wanted)
        return
    if instruction.has("shard-to-full"):
        return
    kept = _kept_dimensions(result)
    for number, spec in enumerate(specs):
        if spec and any(spec):
            yield from _operand_needs(account, result, number, specs, kept)
    if instruction.opcode == "dynamic-update-slice" and len(specs) > 1:
        yield from _change(op, op.operands[1], specs[1], wanted)
    if result is op:
        yield from _change(op, op, account.from_operands(op, specs), wanted)


def _written(account: ShardingAccount, op: Value) -> Iterator[Need]:
    groups = Collective(op.instruction).groups.members
    axes = [account.mesh.axis(name) for name, _ in account.mesh.axes]
    names = (a.name for a in axes if any(len({m // a.stride % a.size for m in group}) > 1 for group in groups))
    yield Need("written", op, op.operands[0], (), frozenset(names), op.operands[0].shape.size)


def _change(op: Value, value: Value, spec: Spec | None, wanted: Spec | None) -> Iterator[Need]:
    """Adding a split takes only a slice, so it needs no collective."""
    if spec and wanted and len(spec) == len(wanted) and spec != wanted:
        changed = [old for old, new in zip(spec, wanted, strict=True) if old != new[: len(old)]]
        if changed:
            yield Need("reshard", op, value, spec, axis_names(changed), part_size(value.shape.dims, spec), wanted)


def _kept_dimensions(result: Value) -> dict[tuple[int, int], int]:
    """The dimension of the result that each (operand, dimension) becomes."""
    dimensions = sorted(range(result.shape.rank), key=lambda index: result.shape.dims[index])
    return {own: index for index in dimensions for own in operand_dimensions(result.instruction, index)}


def _operand_needs(
    account: ShardingAccount, op: Value, number: int, specs: Sequence[Spec | None], kept: dict[tuple[int, int], int]
) -> Iterator[Need]:
    operand, spec = op.operands[number], specs[number] or ()
    wanted = account.spec(op) or ((),) * op.shape.rank
    worked = worked_dimensions(op.instruction, number)
    axes = _OperandAxes(
        consumed=[axes for own, axes in enumerate(spec) if (number, own) not in kept],
        worked=[axes for own, axes in enumerate(spec) if own in worked],
        dropped=[lacking(axes, wanted[kept[number, own]]) for own, axes in enumerate(spec) if (number, own) in kept],
        every=list(spec),
    )
    if op.opcode == "reshape":
        axes.dropped.extend([*uneven(operand, spec).values(), *uneven(op, wanted).values()])
    if op.instruction.has("contracts") and not account.is_stated:
        axes.dropped.extend(_contested(number, specs, kept))
    for cause, involved in _causes(op.instruction, axes, wanted):
        if names := axis_names(involved):
            size = part_size(operand.shape.dims, spec)
            if cause in SUMS:
                summed = [axis for found in involved for axis in found]
                partial = tuple(lacking(own, summed) for own in account.from_operands(op, specs) or wanted)
                size = part_size(op.shape.dims, partial)
            need = Need(cause, op, operand, spec, names, size)
            if cause == "operand":
                others = axis_names(axes for n, other in enumerate(specs) if n != number for axes in other or ())
                devices = prod(axis.size for axis in {axis for found in involved for axis in found})
                need = need._replace(devices=devices, other_axes=others)
            yield need


def uneven(value: Value, spec: Spec) -> dict[int, tuple[AxisRef, ...]]:
    """The sizes that their axes do not divide. XLA pads such a dimension, and has to gather it to reshape it."""
    pairs = zip(value.shape.dims, spec, strict=False)
    return {size: axes for size, axes in pairs if size % prod(axis.size for axis in axes)}


def _contested(number: int, specs: Sequence[Spec | None], kept: dict[tuple[int, int], int]) -> _Axes:
    """The axes that the other operand of a product has in another role. XLA chooses which of the two keeps them."""
    uses = [(n, kept.get((n, own)), axes) for n, spec in enumerate(specs) for own, axes in enumerate(spec or ())]
    return [
        axes
        for n, index, axes in uses
        if n == number and any(m != n and to != index and axis_names([axes]) & axis_names([b]) for m, to, b in uses)
    ]


def _causes(op: Instruction, axes: _OperandAxes, wanted: Spec) -> Iterator[tuple[Cause, _Axes]]:
    consumed, worked, dropped, every = axes
    if op.opcode in _WINDOWED or op.opcode in _SHIFTING:
        yield "halo", worked
    if op.has("contracts"):
        # The gradient of a convolution's kernel is a convolution whose window is the whole image.
        yield "contraction", consumed + worked
        yield "operand", consumed + dropped
    elif op.opcode == "reduce":
        yield "contraction", consumed
        yield "reshard", dropped
    elif op.opcode in ("gather", "scatter"):
        yield "lookup", consumed
        yield "operand", consumed + dropped
    elif op.has("rearranges") or op.opcode == "broadcast":
        remaining = [axis for axes in wanted for axis in axes]
        yield "reshard", [*dropped, *(lacking(axes, remaining) for axes in consumed)]
    else:
        # XLA leaves some ops whole even along their batch dimensions.
        yield "unsplittable", worked if op.opcode in _SHIFTING else every
        if op.opcode in _LOOKUPS:
            yield "lookup", worked
        if op.opcode in _SHIFTING and not any(worked):
            yield "reshard", dropped
