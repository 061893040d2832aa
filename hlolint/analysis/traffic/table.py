"""Where a program's bytes go: its transfers on its mesh, and the table of them."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hlolint.analysis.attribution import Attribution, attribution_of
from hlolint.analysis.machine import device_count, machine_of
from hlolint.analysis.traffic.mesh_axes import MeshAxes, find_mesh
from hlolint.analysis.traffic.patterns import Pattern
from hlolint.analysis.traffic.transfers import Transfer, find_transfers
from hlolint.dump import Program
from hlolint.graph import annotated, device_grid, enclosing_loops
from hlolint.hlo import Mesh, Module, Source
from hlolint.hlo.op_names import Phase
from hlolint.topology import Topology

if TYPE_CHECKING:
    from hlolint.analysis.reasons import Explainer, Reason, ReasonKind
    from hlolint.analysis.traffic.times import Timer


class Traffic:
    """A program's transfers, from the stage that best shows what the hardware would do."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.count = device_count(program)
        self.module = _stage_to_measure(program, self.count)
        has_sends = bool(self.module.find("send")) or self.count != _devices_of(self.module)
        self.transfers = find_transfers(self.module, self.count, program.device_ids if has_sends else None)
        self._axes: dict[Pattern, tuple[str, ...]] = {}
        self._reasons: dict[Transfer, Reason | None] = {}
        self._named: dict[Module, dict[str, Transfer]] = {}
        self._timers: dict[int, tuple[Topology, Timer | None]] = {}

    @cached_property
    def is_complete(self) -> bool:
        """False if the partitioner has yet to add its own collectives."""
        module = self.module
        if module.is_partitioned or device_grid(module).partitions == 1:
            return True
        leaves = (leaf for holder in annotated(module) if holder.sharding for leaf in holder.sharding.leaves)
        return not module.shardy_meshes and all(leaf.tile_count == 1 for leaf in leaves)

    @cached_property
    def by_pattern(self) -> dict[Pattern, list[Transfer]]:
        groups: dict[Pattern, list[Transfer]] = {}
        for transfer in self.transfers:
            groups.setdefault(transfer.pattern, []).append(transfer)
        return groups

    @cached_property
    def mesh(self) -> MeshAxes:
        heaviest_first = sorted(self.by_pattern, key=lambda pattern: -self.volume(pattern))
        return find_mesh(self.program.first, self.count, heaviest_first)

    def volume(self, pattern: Pattern) -> float:
        return sum(transfer.volume * transfer.runs.count for transfer in self.by_pattern[pattern])

    def timer(self, machine: Topology | None) -> "Timer | None":
        if machine is None:
            return None
        if id(machine) not in self._timers:  # hashing a machine would take longer than timing a transfer
            from hlolint.analysis.traffic.times import timer_for

            self._timers[id(machine)] = machine, timer_for(self.program, machine)
        return self._timers[id(machine)][1]

    def seconds(self, transfer: Transfer, machine: Topology | None) -> float | None:
        """The modelled time of one execution. None if the machine, or the speed of a link, is unknown."""
        timer = self.timer(machine)
        return timer.seconds(transfer) if timer else None

    def timing_note(self, machine: Topology | None) -> str:
        """What `seconds` had to assume about the wiring, if anything."""
        if machine is None or machine.fabric or machine.likely is None or not self.transfers:
            return ""
        if machine.notes:
            return f"{machine.notes[0].rstrip('.').lower()}, so collectives are timed on a plain {machine.likely.name}"
        return (
            f"the dump names the GPU but not the wiring, so collectives are timed on {machine.likely.name}; "
            "name your machine with --topology"
        )

    def reason(self, transfer: Transfer) -> "Reason | None":
        """Why it is there, if the dump shows that."""
        if transfer.pattern not in self._axes:
            self._axes[transfer.pattern] = tuple(self.mesh.names[axis] for axis in self.mesh.axes_of(transfer.pattern))
        if transfer not in self._reasons:
            self._reasons[transfer] = self._explainer.reason(
                transfer.instruction, transfer.kind, self._axes[transfer.pattern]
            )
        return self._reasons[transfer]

    def origin(self, transfer: Transfer) -> Attribution:
        """Its line. XLA names the gather of a scanned weight after the scan, so the op that needs it stands in."""
        own = attribution_of(transfer.instruction)
        loops = enclosing_loops(transfer.instruction) if own.source else []
        reason = self.reason(transfer) if loops and attribution_of(loops[0]).source == own.source else None
        needing = reason and reason.needed_at
        if not needing or needing.source in (None, own.source):
            return own
        return needing._replace(scope=own.scope, phase=own.phase, innermost=own.innermost)

    def carries_weights(self, transfer: Transfer) -> bool:
        """Or their gradients. Such traffic is the same for any size of batch."""
        reason = self.reason(transfer)
        return bool(reason and (reason.is_on_weight or reason.kind in ("weight gathered", "gradient summed")))

    def reason_at(self, module: Module, name: str) -> "Reason | None":
        """The same, for the collective of this name in any stage. None if it is no collective."""
        transfer = self.transfer_at(module, name)
        return self.reason(transfer) if transfer else None

    def transfer_at(self, module: Module, name: str) -> Transfer | None:
        if module not in self._named:
            found = self.transfers if module is self.module else find_transfers(module, _devices_of(module), None)
            is_whole_job = module is self.module or _devices_of(module) == self.count
            self._named[module] = {transfer.instruction.name: transfer for transfer in found if is_whole_job}
        return self._named[module].get(name)

    @cached_property
    def _explainer(self) -> "Explainer":
        from hlolint.analysis.reasons import Explainer

        return Explainer(self.program, Mesh(list(zip(self.mesh.names, self.mesh.sizes, strict=True))))

    @property
    def caveat(self) -> str:
        """What a reader should know about figures from this stage."""
        if not self.is_complete:
            return "this stage is not partitioned yet, so it has only the collectives that were written by hand"
        if self.program.backend == "cpu" and self.module is not self.program.partitioned:
            return (
                "the CPU compiler widens bf16 and picks its own collectives; for figures closer to a GPU's or TPU's, "
                "dump with --xla_dump_hlo_pass_re=spmd"
            )
        return ""


def traffic_of(program: Program) -> Traffic:
    """All rules and reports share one, so that each route and each reason is worked out once."""
    facts, key = program.first.facts, (Traffic, program)  # a program that ends earlier has the same first stage
    if key not in facts:
        facts[key] = Traffic(program)
    traffic: Traffic = facts[key]
    return traffic


def _devices_of(module: Module) -> int:
    return device_grid(module).devices


def _stage_to_measure(program: Program, count: int) -> Module:
    """The last, unless the CPU compiler made it, or it is one slice's share and the slices' devices are not known."""
    if count > 1 and (program.backend == "cpu" or (_devices_of(program.last) != count and not program.device_ids)):
        return program.partitioned or program.last
    return program.last


class CollectiveRow(NamedTuple):
    """Collectives of one kind and size, over the same groups, with one source line, layer, phase and reason."""

    kind: str
    axis: str
    group_size: int
    bytes: int
    """What each device sends each time."""
    times: int
    """In one step, over all the instructions of the row."""
    times_is_exact: bool
    """False if a loop's trip count is unknown; it is then counted as one."""
    source: Source | None
    instructions: int
    instruction: str
    """The first one's name, which `line` and `op_name` are also about."""
    line: int | None
    op_name: str
    link: str | None = None
    """The slowest one crossed."""
    hops: int = 0
    seconds: float | None = None
    """Modelled, for all `times` together."""
    callers: tuple[Source, ...] = ()
    scope: str | None = None
    phase: Phase | None = None
    shape: str = ""
    """Of the result on one device."""
    reason: str | None = None
    """One sentence on why it is there. None where the dump does not show it."""
    reason_kind: "ReasonKind | None" = None
    weight: str | None = None
    """The path of the weight that is sent, whose gradient is sent, or that the op works with."""
    is_whole_model: bool = False
    """Whether `source` runs many layers of a library, as `model.fit(...)` does."""

    @property
    def stand_in(self) -> str | None:
        """The layer or the weight, where no line says as much."""
        return self.scope or self.weight if self.is_whole_model or not self.source else None

    @property
    def total_bytes(self) -> int:
        return self.bytes * self.times


class CollectiveTable(NamedTuple):
    """Plain data, so it outlives its program."""

    program: str
    file: str
    stage: str
    devices: int
    mesh: tuple[tuple[str, int], ...]
    mesh_is_named: bool
    topology: str | None
    rows: tuple[CollectiveRow, ...]
    """The costliest first."""
    notes: tuple[str, ...]

    @property
    def total_bytes(self) -> int:
        return sum(row.total_bytes for row in self.rows)

    @property
    def seconds(self) -> float | None:
        if self.topology is None or any(row.seconds is None for row in self.rows):
            return None
        return sum(row.seconds or 0.0 for row in self.rows)


ASSUMED_ORDER = (
    "the dump has no device assignment, so position i is assumed to be device i; "
    "add --xla_dump_hlo_as_proto beside --xla_dump_hlo_as_text to record it"
)


def collective_table(program: Program, topology: Topology | None = None) -> CollectiveTable:
    """With no `topology`, uses the dump's own if it has one. Raises `TopologyError` if the given one is too small."""
    machine = machine_of(program, topology)
    traffic = traffic_of(program)
    notes = [traffic.caveat] if traffic.caveat and (traffic.transfers or not traffic.is_complete) else []
    timer = traffic.timer(machine) if traffic.transfers else None
    notes += filter(None, [traffic.timing_note(machine)])
    notes += [ASSUMED_ORDER] if timer and not timer.order_is_known else []
    machine = timer.machine if timer else machine
    rows = []
    for pattern, transfers in traffic.by_pattern.items():
        alike: dict[tuple[str, int, str, Attribution, Reason | None], list[Transfer]] = {}
        for transfer in transfers:
            origin, reason = traffic.origin(transfer), traffic.reason(transfer)
            reason = reason and reason._replace(needed_at=None)  # its callers must not split a row
            alike.setdefault((transfer.kind, transfer.wire_bytes, transfer.shape, origin, reason), []).append(transfer)
        axis = traffic.mesh.label(pattern)
        rows += [_row(same, axis, origin, reason, timer) for (*_, origin, reason), same in alike.items()]
    is_timed = all(row.seconds is not None for row in rows)
    rows.sort(key=lambda row: (-(row.seconds or 0.0) if is_timed else 0.0, -row.total_bytes, row.kind, row.axis))
    if any(row.kind == "ragged-all-to-all" for row in rows):
        notes.append("a ragged all-to-all is counted at the most that it can send: the smaller of operand and result")
    mesh = traffic.mesh
    return CollectiveTable(
        program.name,
        traffic.module.file,
        traffic.module.stage,
        traffic.count,
        tuple(zip(mesh.names, mesh.sizes, strict=True)),
        mesh.declared is not None,
        machine.name if machine and machine.fabric else None,
        tuple(rows),
        tuple(notes),
    )


def _row(
    transfers: list[Transfer], axis: str, origin: Attribution, reason: "Reason | None", timer: "Timer | None"
) -> CollectiveRow:
    first, times = transfers[0], sum(transfer.runs.count for transfer in transfers)
    row = CollectiveRow(
        first.kind,
        axis,
        first.group_size,
        first.wire_bytes,
        times,
        all(transfer.runs.is_exact for transfer in transfers),
        origin.source,
        len(transfers),
        first.instruction.name,
        first.instruction.line,
        first.instruction.op_name,
        callers=origin.callers,
        scope=origin.scope,
        phase=origin.phase,
        shape=first.shape,
        reason=reason.text if reason else None,
        reason_kind=reason.kind if reason else None,
        weight=reason.weight if reason else None,
        is_whole_model=origin.is_whole_model,
    )
    if timer is None:
        return row
    load, once = timer.load(first.pattern), timer.seconds(first)
    seconds = None if once is None else once * times
    return row._replace(link=load.slowest.name if load.slowest else None, hops=load.hops, seconds=seconds)
