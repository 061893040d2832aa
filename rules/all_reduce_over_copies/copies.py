"""Sums that the partitioner made, and to which several devices bring the same data.

Equal terms alone prove nothing: the shards of a broadcast are equal, and their sum is right. They are a fault where the
sum only puts pieces together, each device's own among zeros, or where the program repeats no data.
"""

from collections.abc import Iterator
from typing import NamedTuple

from hlolint.analysis.replication import Replication, Table, group_of, has_equal_pair, join_all, partners
from hlolint.api import Instruction, Module, Value
from hlolint.graph import reducer_of, walk
from hlolint.hlo import DeviceGroups
from hlolint.hlo.op_names import primitive
from hlolint.hlo.ops import ELEMENTWISE, REDUCING_COLLECTIVES, RESHAPES_AND_CASTS
from hlolint.patterns import deferred

_USERS_SUM = deferred(r"psum|pmean|all_reduce|reduce_scatter|cross_replica")
_ADDS_TERMS = deferred(r"reduce|dot|conv_|scatter|sum|einsum|transpose|add")
_PICKS = deferred(r"gather|slice|concatenate|pad|squeeze")
_REPEATS = ("concatenate", "pad", "gather", "scatter", "dynamic-update-slice", "reduce-window", "iota")


class Copies(NamedTuple):
    collective: Instruction
    groups: DeviceGroups
    devices: list[int]
    """Members of one group that bring the same data. Empty if the dump lacks what it takes to tell."""
    piece: Instruction | None = None
    """The op that puts their piece in place."""


def summed_copies(replication: Replication, before: Module | None) -> Iterator[Copies]:
    module, graph = replication.module, replication.graph
    users_sums = before.find(*REDUCING_COLLECTIVES) if before else []
    users_groups = {partners(instruction) for instruction in users_sums}
    has_no_repeats = before is not None and not _repeats_data(before)
    has_updates = "dynamic-update-slice" in module.by_opcode
    for collective in module.find(*REDUCING_COLLECTIVES):
        if before is None and not _is_partitioners(collective, before, user_sums_alike=False):
            continue
        # A combined all-reduce has the name of only one of its parts.
        is_combined = len(collective.operands) > 1
        if not has_no_repeats and (
            not has_updates if is_combined else _ADDS_TERMS.search(primitive(collective.op_name))
        ):
            continue
        for operand in (operand for value in graph.values(collective) for operand in graph.operands(value)):
            writes = _writes_into_zeros(replication, operand)
            if not writes and not has_no_repeats:
                continue
            groups = partners(collective)
            if not groups or groups.size < 2 or reducer_of(collective) != "add":
                continue
            if not _is_partitioners(collective, before, groups in users_groups):
                continue
            is_join = _is_join(collective, writes)
            if (is_join or has_no_repeats) and (
                found := _copies(replication, collective, groups, operand, writes if is_join else [])
            ):
                yield found
                break


def _is_partitioners(collective: Instruction, before: Module | None, user_sums_alike: bool) -> bool:
    if before is not None and not user_sums_alike:
        return not _USERS_SUM.search(primitive(collective.op_name))  # a custom partitioning rule brings its own
    name = primitive(collective.op_name)
    is_marked = collective.frontend_attributes.get("is_spmd_generated") == "true" or bool(name and _PICKS.search(name))
    return is_marked and len(collective.operands) <= 1 and not _USERS_SUM.search(name)


def _is_join(collective: Instruction, writes: list[Value]) -> bool:
    """A sum in the user's program can look like one, once each device is left with a single term."""
    name = primitive(collective.op_name) if len(collective.operands) == 1 else ""
    if not writes or _ADDS_TERMS.search(name):
        return False
    return writes[0].opcode != "select" or bool(_PICKS.search(name))


def _is_zero(replication: Replication, value: Value) -> bool:
    if value.opcode not in ("broadcast", "constant"):
        return False
    exact = replication.indices.exact(value)
    return exact is not None and exact.values == (0,)


def _writes_into_zeros(replication: Replication, value: Value) -> list[Value]:
    """The ops that put data among zeros, if that is all the value is."""
    graph = replication.graph

    def bases(later: Value) -> list[Value]:
        operands = later.operands
        if later.opcode == "dynamic-update-slice" and len(operands) > 2:
            operands = operands[:1]
        elif later.opcode == "select" and len(operands) == 3:
            operands = [operands[1] if _is_zero(replication, graph.producer(operands[1])) else operands[2]]
        elif later.opcode != "add":
            return []
        return [graph.producer(operand, RESHAPES_AND_CASTS) for operand in operands]

    writes = []
    for part in walk([graph.producer(value, RESHAPES_AND_CASTS)], bases, depth_first=True):
        if not bases(part) and not _is_zero(replication, part):
            return []
        if part.opcode in ("dynamic-update-slice", "select"):
            writes.append(part)
    return writes


def _steering(replication: Replication, write: Value) -> list[Value]:
    operands = replication.graph.operands(write)
    return operands[:1] if write.opcode == "select" else operands[2:]


def _copies(
    replication: Replication, collective: Instruction, groups: DeviceGroups, operand: Value, writes: list[Value]
) -> Copies | None:
    steering = [value for write in writes for value in _steering(replication, write)]
    indices = replication.indices
    if any(map(indices.needs_elided_constant, steering)):
        return _crowded(replication, collective, groups, writes) or Copies(collective, groups, [])
    places = join_all(known.may for known in map(indices.of, steering) if known)
    if not has_equal_pair(places, groups):
        return None
    if writes and all(replication.state(value).may.is_uniform for value in steering):
        return None  # no join: each device's id would say where its piece goes
    labels = replication.state(operand).may
    for devices in _sets_of_copies(labels, groups):
        if _holds_data(replication, operand, devices[0]):
            return Copies(collective, groups, devices, writes[-1].instruction if writes else None)
    return None


def _crowded(
    replication: Replication, collective: Instruction, groups: DeviceGroups, writes: list[Value]
) -> Copies | None:
    """Without the offsets, there is still proof if the members' pieces are copies, and cannot all have room."""
    if any(write.opcode == "select" for write in writes):
        return None
    pieces = [replication.graph.operand(write, 1) for write in writes]
    if groups.size * sum(piece.shape.size for piece in pieces) <= writes[0].shape.size:
        return None
    for devices in _sets_of_copies(join_all(replication.state(piece).may for piece in pieces), groups):
        if all(_holds_data(replication, piece, devices[0]) for piece in pieces):
            return Copies(collective, groups, devices, writes[-1].instruction)
    return None


def _sets_of_copies(labels: Table, groups: DeviceGroups) -> Iterator[list[int]]:
    if not has_equal_pair(labels, groups):
        return
    is_regular = labels.is_symbolic and groups.factors is not None
    for group in (group_of(groups, 0),) if is_regular else groups.members:
        by_label: dict[int, list[int]] = {}
        for device in group:
            by_label.setdefault(labels.at(device), []).append(device)
        yield from (devices for devices in by_label.values() if len(devices) > 1)


def _holds_data(replication: Replication, value: Value, device: int) -> bool:
    """False where a mask may have left this device only zeros, which is how the partitioner leaves copies out."""
    graph, pending, seen = replication.graph, [value], {value}
    while pending:
        value = graph.producer(pending.pop(), RESHAPES_AND_CASTS | {"slice", "broadcast", "pad"})
        opcode, operands = value.opcode, graph.operands(value)
        exact = [replication.indices.exact(operand) for operand in operands] if opcode in ELEMENTWISE else []
        if opcode in ("dynamic-update-slice", "add", "concatenate"):
            following = operands[:2] if opcode == "dynamic-update-slice" else operands
        elif opcode == "dynamic-slice":
            following = operands[:1]
        elif opcode == "select" and len(operands) == 3:
            if exact[0]:
                following = [operands[1 if exact[0].at(device) else 2]]
            else:
                following = operands[1:] if _is_open(replication, operands[0], device) else []
        elif opcode in ("multiply", "and") and any(table and not table.at(device) for table in exact):
            following = []
        elif opcode == "collective-permute":
            is_receiver = any(target == device for _, target in value.instruction.source_target_pairs)
            following = operands[:1] if is_receiver else []
        elif replication.state(value).has_data and value.shape.size:
            return True
        else:
            following = []
        pending += [operand for operand in following if operand not in seen]
        seen.update(following)
    return False


def _is_open(replication: Replication, mask: Value, device: int) -> bool:
    """A mask that data decides lets something through. One that hides padding leaves the first shard's start."""
    state = replication.state(mask)
    return state.has_data or state.may.at(device) == state.may.at(0)


def _repeats_data(before: Module) -> bool:
    """Whether different places of one array may hold the same data. Scaling by a constant does not do that."""
    if any(opcode in before.by_opcode for opcode in _REPEATS):
        return True
    if any(constant.shape.size > 1 for constant in before.find("constant")):
        return True
    return not all(
        user.opcode in ELEMENTWISE and user.opcode != "select" and any(o.opcode != "broadcast" for o in user.operands)
        for broadcast in before.find("broadcast")
        for user in broadcast.users
    )
