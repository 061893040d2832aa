"""A module's collectives, with their groups resolved and their bytes."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

from hlolint.graph.calls import callers_first
from hlolint.graph.devices import Grouping, device_grid, grouping_of, groupings
from hlolint.graph.facts import fact
from hlolint.graph.loops import Runs, runs_of
from hlolint.graph.values import value_graph
from hlolint.graph.walks import walk
from hlolint.hlo import Computation, DeviceGroups, Instruction, Module
from hlolint.hlo.groups import GroupMode, resolve_groups
from hlolint.hlo.ops import COLLECTIVES, CONTROL_FLOW
from hlolint.hlo.syntax import integers

_PEERS = "_xla_send_recv_source_target_pairs"
_resolve = lru_cache(maxsize=256)(resolve_groups)


class Collective:
    """One collective. For an async pair, `instruction` is the start or the op that it wraps."""

    def __init__(self, instruction: Instruction) -> None:
        self.instruction = instruction
        self.kind = instruction.opcode.removesuffix("-start")
        self.grouping = groupings(instruction.computation.module).get(instruction) or grouping_of(instruction)
        self.mode: GroupMode = self.grouping[0]
        is_fused = self.kind == "all-reduce" and instruction.computation.name.startswith("all-reduce-scatter")
        self.effective_kind = "reduce-scatter" if is_fused else self.kind
        """What runs. The TPU compiler spells a reduce-scatter as a fusion of an all-reduce and a slice."""
        self._groups: DeviceGroups | None = None
        self._operand_bytes: int | None = None

    @property
    def groups(self) -> DeviceGroups:
        """In flattened ids, `replica * partitions + partition`. For a permute, its (source, target) pairs."""
        if self._groups is None:
            known, key = _resolved(self.instruction.computation.module), (self.kind, self.grouping)
            self._groups = known.get(key) or known.setdefault(key, self._resolve())
        return self._groups

    def _resolve(self) -> DeviceGroups:
        grid = device_grid(self.instruction.module)
        if self.kind != "collective-permute":
            return _resolve(self.instruction.replica_groups, self.mode, grid.replicas, grid.partitions)
        pairs = _pairs_as_groups(self.instruction.source_target_pairs)
        return _resolve(pairs, self.mode, grid.replicas, grid.partitions) if pairs.count else pairs

    @property
    def group_size(self) -> int:
        """Of the largest group, since those of an all-reduce may differ."""
        return self.groups.largest_size

    @property
    def operand_bytes(self) -> int:
        """Per device. Offsets and sizes that only steer the op are left out."""
        if self._operand_bytes is None:
            self._operand_bytes = self._read_operand_bytes()
        return self._operand_bytes

    def _read_operand_bytes(self) -> int:
        operands = self.instruction.operands
        if self.kind == "ragged-all-to-all":
            # Its sizes are data. The devices cannot send more than they hold, nor more than they have room to receive.
            return min((operand.shape.bytes for operand in operands[:2]), default=0)
        if self.instruction.flag("has_dynamic_root"):
            operands = operands[:-1]
        elif self.kind == "collective-permute" and operands and (slices := self.instruction.attribute("slice_sizes")):
            elements = sum(prod(integers(sizes)) for sizes in re.findall(r"\{[^{}]*\}", slices))
            return elements * max((leaf.bits for leaf in operands[0].shape.leaves), default=0) // 8
        return operands[0].shape.bytes if len(operands) == 1 else sum(operand.shape.bytes for operand in operands)

    @property
    def wire_bytes(self) -> int:
        """What each device sends in one execution, on a ring."""
        groups = self.groups
        if self.kind == "collective-permute" and all(source == target for source, target in groups.members):
            return 0
        return ring_bytes(self.effective_kind, self.operand_bytes, groups.largest_size)

    @property
    def runs(self) -> Runs:
        return runs_of(self.instruction.computation)


_pairs_as_groups = lru_cache(maxsize=256)(DeviceGroups.of)


@fact
def _resolved(module: Module) -> dict[tuple[str, Grouping], DeviceGroups]:
    return {}


def ring_bytes(kind: str, operand_bytes: int, group_size: int) -> int:
    """What each member sends. A ragged all-to-all depends on its data, so it is given its upper bound."""
    if group_size <= 1:
        return 0
    if kind == "all-gather":
        return operand_bytes * (group_size - 1)
    if kind in ("all-reduce", "reduce-scatter", "all-to-all"):
        return (2 if kind == "all-reduce" else 1) * operand_bytes * (group_size - 1) // group_size
    return operand_bytes


@fact
def collectives(module: Module) -> list[Collective]:
    """In the module's order. A start and its done count once, and so do the steps of a TPU's async collective."""
    found = module.find(*COLLECTIVES)
    repeats = _later_steps(module, found) if found else set()
    return [Collective(instruction) for instruction in found if instruction not in repeats]


def _later_steps(module: Module, found: list[Instruction]) -> set[Instruction]:
    """The TPU compiler copies an async collective into each fusion from its start to its done."""
    calls = [call for call in module.find("custom-call") if call.target.startswith("AsyncCollective")]
    starts = {call.computation for call in calls if call.target == "AsyncCollectiveStart"}
    if not starts:
        return set()
    dones = {call.computation for call in calls if call.target == "AsyncCollectiveDone"}

    def identity(instruction: Instruction) -> tuple[object, ...]:
        return instruction.opcode, instruction.channel_id, instruction.frontend_attributes.get("chain_id")

    def is_step(instruction: Instruction) -> bool:
        home = instruction.computation
        is_marked = "chain_id" in instruction.frontend_attributes or home.name.startswith("async_collective_fusion")
        return home not in starts and (is_marked or home in dones)

    started = {identity(instruction) for instruction in found if instruction.computation in starts}
    return {instruction for instruction in found if is_step(instruction) and identity(instruction) in started}


@fact
def collective_sites(module: Module) -> dict[Computation, list[Instruction]]:
    """For each computation that runs a collective: its own, then the calls that lead to one. Callees come first."""
    sites: dict[Computation, dict[Instruction, None]] = {}
    for collective in collectives(module):
        sites.setdefault(collective.instruction.computation, {})[collective.instruction] = None
    callees_first = callers_first(sites)[::-1]
    for computation in callees_first:
        for caller in computation.callers if computation in sites else ():
            if caller.opcode in CONTROL_FLOW:
                sites.setdefault(caller.computation, {})[caller] = None
    return {computation: list(sites[computation]) for computation in callees_first if computation in sites}


def reducer_of(instruction: Instruction) -> str:
    """The opcode that a reduction applies, such as `add`. Empty if it has none."""
    if not instruction.callees:
        return ""
    root = instruction.callees[0].root
    if root.has("commutative"):  # the usual case needs no frame
        return root.opcode
    graph = value_graph(instruction.module)
    return graph.producer(graph.value(root), through=("convert", "custom-call")).opcode


def written_pairs(transfer: Instruction) -> tuple[tuple[int, ...], ...]:
    """The (source, target) pairs of a send or a recv between devices, sorted. Empty if it names none."""
    listed = "" if transfer.flag("is_host_transfer") else transfer.frontend_attributes.get(_PEERS, "")
    pairs = re.findall(r"\{\s*(-?\d{1,18})\s*,\s*(-?\d{1,18})\s*\}", listed)
    return tuple(sorted((int(source), int(target)) for source, target in pairs))


def transfer_pairs(transfer: Instruction) -> DeviceGroups | None:
    """Those of `written_pairs` that join two devices, in flattened ids."""
    pairs = tuple(pair for pair in written_pairs(transfer) if pair[0] != pair[1])
    if not pairs:
        return None
    grid = device_grid(transfer.module)
    mode: GroupMode = "cross-partition" if transfer.channel_id is not None and grid.partitions > 1 else "cross-replica"
    return _resolve(_pairs_as_groups(pairs), mode, grid.replicas, grid.partitions)


def linked_devices(pairs: Iterable[Sequence[int]], count: int) -> list[list[int]]:
    """The sets of devices that a permute's pairs connect, in order. A device in no pair is a set of its own."""
    neighbours: dict[int, list[int]] = {device: [] for device in range(count)}
    for source, target in pairs:
        neighbours.setdefault(source, []).append(target)
        neighbours.setdefault(target, []).append(source)
    linked: list[list[int]] = []
    seen: set[int] = set()
    for device in sorted(neighbours):
        if device not in seen:
            linked.append(sorted(walk([device], neighbours.__getitem__)))
            seen.update(linked[-1])
    return linked
