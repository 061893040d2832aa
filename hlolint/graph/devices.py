"""How many devices a module runs on, and which shardings it declares."""

import re
from collections import Counter
from typing import NamedTuple

from hlolint.graph.facts import fact
from hlolint.hlo import Instruction, Mesh, Module, Sharding
from hlolint.hlo.errors import check_device_count
from hlolint.hlo.groups import GroupMode
from hlolint.hlo.ops import COLLECTIVES

_MAY_USE_GLOBAL_IDS = ("all-reduce", "all-gather", "reduce-scatter", "collective-reduce")


class DeviceGrid(NamedTuple):
    replicas: int
    partitions: int
    is_declared: bool
    """False where the counts are worked out from shardings and groups, which then cannot be checked against them."""

    @property
    def devices(self) -> int:
        return self.replicas * self.partitions


def group_mode(collective: Instruction) -> GroupMode:
    if collective.attribute("channel_id") is None:
        return "cross-replica"
    if not collective.opcode.startswith(_MAY_USE_GLOBAL_IDS):
        return "cross-partition"
    return "flattened" if collective.flag("use_global_device_ids") else "cross-replica-and-partition"


Grouping = tuple[GroupMode, str | None]
"""A collective's mode, and the text of its groups or pairs."""


@fact
def groupings(module: Module) -> dict[Instruction, Grouping]:
    """Of each collective. Thousands of them share a few, so what follows from one is worked out once."""
    return {collective: grouping_of(collective) for collective in module.find(*COLLECTIVES)}


def grouping_of(collective: Instruction) -> Grouping:
    is_permute = collective.opcode.startswith("collective-permute")
    return group_mode(collective), collective.attribute("source_target_pairs" if is_permute else "replica_groups")


@fact
def annotated(module: Module) -> list[Instruction]:
    """The instructions that have a `sharding=`."""
    return module.with_attribute("sharding")


def has_shardy_marks(module: Module) -> bool:
    return bool(module.shardy_meshes) or any(call.target.startswith("xla.sdy.") for call in module.find("custom-call"))


def is_for_shardy(module: Module) -> bool:
    """Whether the compiler's input is meant for Shardy. Newer JAX shows that only by naming its meshes."""
    shardings = (holder.sharding for holder in annotated(module))
    return has_shardy_marks(module) or any(leaf.mesh for sharding in shardings if sharding for leaf in sharding.leaves)


def is_users_mesh(mesh: Mesh) -> bool:
    """XLA makes up a mesh, with axes such as `_axis_0`, for any sharding that it converts."""
    return not all(re.fullmatch(r"_?(axis_)?\d+", name) for name, _ in mesh.axes)


def declared_sharding(instruction: Instruction) -> Sharding | None:
    """The sharding of its result, from Shardy's attributes (which name the axes) or from `sharding=`."""
    key = "xla.sdy.out_shardings" if instruction.target == "xla.sdy.LocalToGlobalShape" else "xla.sdy.sharding"
    shardy = instruction.shardy_shardings(key) if instruction.module.shardy_meshes or not instruction.sharding else ()
    if not shardy:
        return instruction.sharding
    return Sharding("tuple", elements=shardy) if instruction.shape.is_tuple else shardy[0]


def open_dimensions(constraint: Instruction) -> tuple[int, ...]:
    """Those that it leaves to the compiler, as `P.UNCONSTRAINED` does. Shardy marks them with `?`."""
    if "unspecified_dims" in (constraint.attribute("backend_config") or ""):
        return tuple(constraint.integers("backend_config"))
    spelled = constraint.attribute("frontend_attributes") or ""
    listed = re.search(r"xla\.sdy\.sharding=.*?(\[\{.*?\}(?:p\d+)?\])", spelled) if "?" in spelled else None
    return tuple(n for n, axes in enumerate(re.findall(r"\{.*?\}", listed[1] if listed else "")) if "?" in axes)


@fact
def device_grid(module: Module) -> DeviceGrid:
    replicas, partitions = module.declared_count("replica_count"), module.declared_count("num_partitions")
    if partitions is None and replicas is None:
        # Text leaves out a count of 1, but older XLA and many saved modules leave out any count.
        if not annotated(module) and not module.find(*COLLECTIVES) and not module.shardy_meshes:
            return DeviceGrid(1, 1, is_declared=False)
        assignment = module.placement.device_assignment
        if assignment is None:
            return _infer_grid(module)
        replicas, partitions = len(assignment[0]), len(assignment)
    grid = DeviceGrid(replicas or 1, partitions or 1, is_declared=True)
    check_device_count(grid.devices)
    # XLA takes a count of 1 for "not set", so the other count may still be missing.
    if (
        grid.partitions == 1
        and module.format == "text"
        and (inferred := _infer_grid(module, grid.replicas)).partitions > 1
    ):
        return inferred
    return grid


def _infer_grid(module: Module, replicas: int = 1) -> DeviceGrid:
    spans: dict[str, int] = {}
    seen = set()
    for collective, grouping in groupings(module).items():
        if grouping not in seen:
            seen.add(grouping)
            mode = grouping[0]
            if collective.opcode.startswith("collective-permute"):
                span = max(map(max, collective.source_target_pairs), default=0) + 1
            else:
                order = collective.replica_groups.order
                span = max(order.ids, default=0) + 1 if order.is_explicit else order.count
            spans[mode] = max(spans.get(mode, 1), span)
    shardings = filter(None, [holder.sharding for holder in annotated(module)])
    sharded = Counter([leaf.order.count for sharding in shardings for leaf in sharding.leaves if leaf.order])
    replicas = max(replicas, spans.get("cross-replica", 1), spans.get("cross-replica-and-partition", 1))
    partitions = max(
        [
            *(count for count, _ in sharded.most_common(1)),
            *(mesh.count for mesh in module.shardy_meshes.values()),
            spans.get("cross-partition", 1),
            -(-spans.get("flattened", 1) // replicas),
        ]
    )
    check_device_count(replicas * partitions)
    return DeviceGrid(replicas, partitions, is_declared=False)
