"""A program's arguments and results, array by array, with what each device holds of them."""

from math import prod
from typing import NamedTuple

from hlolint.analysis.dataflow import Value
from hlolint.analysis.devices import declared_sharding
from hlolint.analysis.machine import machine_of
from hlolint.dump import Program
from hlolint.hlo import HloError, Instruction, Module, Shape, Sharding
from hlolint.hlo.shape import read_shape
from hlolint.topology import Topology
from hlolint.units import format_bytes

HOST_MEMORY = 5
"""The memory space of an array that is offloaded to the host."""


class Buffer(NamedTuple):
    value: Value
    """In the program's first module."""
    local: Shape
    """One device's part."""
    is_whole: bool | None
    """Whether every device has all of it. None where the dump does not say."""
    is_on_host: bool

    @property
    def name(self) -> str:
        """Of an argument: the Python name, where the dump has it."""
        instruction = self.value.instruction
        name = instruction.op_name.replace("\\'", "'") or instruction.name
        return name + "".join(f"[{position}]" for position in self.value.path)


def arguments_of(program: Program) -> list[Buffer]:
    first, last = program.first, program.last
    if arguments_of not in first.facts:
        mine, final = first.entry.parameters, last.entry.parameters
        placed = _placed_arguments(first)
        buffers = []
        for number, parameter in enumerate(mine):
            twin = final[number] if len(final) == len(mine) and last is not first and last.is_partitioned else None
            sharding = declared_sharding(parameter)
            if sharding is None and first.is_partitioned and len(kept := first.placement.parameter_shardings) > number:
                sharding = kept[number]
            buffers += _buffers(parameter, twin, sharding, placed[number] if len(placed) == len(mine) else None)
        first.facts[arguments_of] = buffers
    return first.facts[arguments_of]  # type: ignore[no-any-return]


def results_of(program: Program) -> list[Buffer]:
    first, last = program.first, program.last
    root = first.entry.root
    twin = last.entry.root if last is not first and last.is_partitioned else None
    return _buffers(root, twin, None if first.is_partitioned else declared_sharding(root), None)


def _placed_arguments(module: Module) -> tuple[Shape, ...]:
    """Until layouts are assigned, only the header says which arguments are on the host."""
    header = module.attributes.get("entry_computation_layout", "")
    try:
        return read_shape(header, 1)[0].elements if f"S({HOST_MEMORY})" in header else ()
    except HloError:
        return ()


def _buffers(
    whole: Instruction, twin: Instruction | None, sharding: Sharding | None, placed: Shape | None
) -> list[Buffer]:
    leaves = list(whole.shape.indexed_leaves())
    parts = twin.shape.leaves if twin and len(twin.shape.leaves) == len(leaves) else None
    shardings = sharding.for_leaves(whole.shape) if sharding else ()
    buffers = []
    for position, (path, shape) in enumerate(leaves):
        declared = shardings[position] if len(shardings) == len(leaves) else None
        declared = None if declared is None or declared.kind == "unknown" else declared
        local, is_whole = shape, declared.is_replicated if declared else None
        if parts:
            local = parts[position]
            is_whole = local.dims == shape.dims and is_whole is not False
        elif declared and not whole.module.is_partitioned and prod(declared.tiles) > 1:
            local = Shape(shape.element_type, declared.local_dims(shape.dims))
        spots = (local, *(placed.leaves[position : position + 1] if placed else ()))
        is_on_host = any(spot.layout.memory_space == HOST_MEMORY for spot in spots)
        buffers.append(Buffer(Value(whole, path), local, is_whole, is_on_host))
    return buffers


def with_share(size: int, program: Program, given: Topology | None) -> str:
    """`4 GiB`, or `4 GiB (25% of device memory)` where the machine is known."""
    machine = machine_of(program, given)
    if machine is None or not machine.device_memory:
        return format_bytes(size)
    share = size / machine.device_memory
    return f"{format_bytes(size)} ({f'{share:.0%}' if share >= 0.01 else 'under 1%'} of device memory)"
