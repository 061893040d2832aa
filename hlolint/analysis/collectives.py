"""A module's collectives, with their groups resolved and their bytes."""

from functools import cached_property, lru_cache

from hlolint.analysis.devices import device_grid, group_mode
from hlolint.analysis.facts import fact
from hlolint.analysis.loops import Runs, runs_of
from hlolint.hlo import DeviceGroups, Instruction, Module
from hlolint.hlo.groups import GroupMode, resolve_groups
from hlolint.hlo.opcodes import COLLECTIVE_STARTS, COLLECTIVES

_resolve = lru_cache(maxsize=256)(resolve_groups)


class Collective:
    """One collective. For an async pair, `instruction` is the start or the op that it wraps."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.kind = instruction.opcode.removesuffix("-start")

    @cached_property
    def mode(self) -> GroupMode:
        return group_mode(self.instruction)

    @cached_property
    def groups(self) -> DeviceGroups:
        """In flattened ids, `replica * partitions + partition`. For a permute, its (source, target) pairs."""
        grid = device_grid(self.instruction.module)
        if self.kind != "collective-permute":
            return _resolve(self.instruction.replica_groups, self.mode, grid.replicas, grid.partitions)
        pairs = _pairs_as_groups(self.instruction.source_target_pairs)
        return _resolve(pairs, self.mode, grid.replicas, grid.partitions) if pairs.count else pairs

    @cached_property
    def operand_bytes(self) -> int:
        """Per device. Offsets and sizes that only steer the op are left out."""
        operands = self.instruction.operands
        steered = self.kind == "ragged-all-to-all" or (self.kind == "collective-permute" and len(operands) == 4)
        return sum(operand.shape.bytes for operand in (operands[:1] if steered else operands))

    @cached_property
    def wire_bytes(self) -> int:
        """What each device sends in one execution, on a ring."""
        size, members = self.operand_bytes, self.groups.size
        if members <= 1:
            return 0
        if self.kind == "all-gather":
            return size * (members - 1)
        if self.kind in ("all-reduce", "reduce-scatter", "all-to-all"):
            return (2 if self.kind == "all-reduce" else 1) * size * (members - 1) // members
        return size

    @property
    def runs(self) -> Runs:
        return runs_of(self.instruction.computation)


_pairs_as_groups = lru_cache(maxsize=256)(DeviceGroups.of)


@fact
def collectives(module: Module) -> list[Collective]:
    """In the module's order. A start and its done count once."""
    return [Collective(instruction) for instruction in module.find(*COLLECTIVES, *COLLECTIVE_STARTS)]
