"""One step of one device. Each figure is worked out on first use, since a lint mostly needs only the cheap ones."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from hlolint.analysis.costs import Cost
from hlolint.analysis.machine import machine_of
from hlolint.analysis.step.flops import Product, product_of, products_of
from hlolint.analysis.step.kernels import Kernel, Kernels, launcher_of
from hlolint.analysis.step.pricing import Price, memory_seconds, price, product_seconds
from hlolint.analysis.step.rewrites import as_compiled
from hlolint.analysis.traffic import Traffic, Transfer, traffic_of
from hlolint.dump import Program
from hlolint.graph import call_chain, running_computations, runs_of
from hlolint.hlo import Instruction, Module
from hlolint.topology import Topology
from hlolint.topology.model import Speed

if TYPE_CHECKING:
    from hlolint.analysis.step.schedule import Timeline

_STAND_IN = "dgx-h100"
_TINY_SECONDS = 5e-4
_REAL_SIZE_SECONDS = 0.01


def step_of(program: Program, topology: Topology | None) -> "Step":
    """With the user's `--topology`, if any. All rules share one."""
    facts, key = program.first.facts, (Step, topology and topology.name)
    if key not in facts:
        facts[key] = Step(program, topology)
    step: Step = facts[key]
    return step


class Step:
    """Loops are multiplied out. A loop of unknown length counts once, and so does each branch of a conditional."""

    def __init__(self, program: Program, topology: Topology | None) -> None:
        self.program = program
        self.traffic: Traffic = traffic_of(program)
        self.module = self.traffic.module
        """The final module. For the CPU compiler, the stage after partitioning, if the dump has it."""
        self.given_topology = topology

    @property
    def is_per_device(self) -> bool:
        """False if the partitioner has yet to run. No figure then holds for one device."""
        return self.traffic.is_complete

    @cached_property
    def is_scheduled(self) -> bool:
        """Whether the order of the ops is a GPU's or a TPU's own, so that it shows what overlaps."""
        return self.program.backend in ("gpu", "tpu") and self.module.is_scheduled

    @property
    def is_fused(self) -> bool:
        """Whether the compiler has chosen its kernels. If not, they are guessed."""
        return _is_fused(self.module)

    @cached_property
    def known_machine(self) -> Topology | None:
        machine, carried = machine_of(self.program, self.given_topology), machine_of(self.program, None)
        speed = machine and (machine.speed or (carried and carried.speed))
        return machine._replace(speed=speed) if machine and speed else None

    @cached_property
    def machine(self) -> Topology:
        """What is not known comes from a stand-in, with fast links between all devices, so that shares can be given."""
        machine = self.known_machine or machine_of(self.program, self.given_topology)
        if machine and machine.speed and (machine.fabric or machine.likely or not self.traffic.transfers):
            return machine
        stand_in = _stand_in(self.traffic.count)
        machine = machine or stand_in._replace(fabric=None)
        return machine._replace(speed=machine.speed or stand_in.speed, likely=machine.likely or stand_in)

    @property
    def speed(self) -> Speed:
        assert self.machine.speed
        return self.machine.speed

    @property
    def products(self) -> list[Product]:
        return products_of(self.module)

    @cached_property
    def flops_by_kind(self) -> dict[str, int]:
        totals: Counter[str] = Counter()
        for product in self.products:
            totals[product.kind] += product.total_flops
        return dict(totals.most_common())

    @property
    def matmul_flops(self) -> int:
        return sum(product.total_flops for product in self.products if not product.is_kernel)

    @property
    def kernel_flops(self) -> int:
        return sum(product.total_flops for product in self.products if product.is_kernel)

    def seconds_of_product(self, product: Product) -> float:
        """Of all its runs. It may be from any stage with one device's shapes."""
        return product_seconds([product], self.speed) * product.runs

    def seconds_to_move(self, size: float) -> float:
        """To or from the device's memory."""
        return memory_seconds(size, self.speed)

    @cached_property
    def product_seconds(self) -> float:
        """A cheap lower bound of the step's time."""
        return sum(map(self.seconds_of_product, self.products))

    @property
    def least_busy_seconds(self) -> float:
        """A closer one, from shapes alone: the products, and the results of the other fusions outside loops."""
        if not self.is_fused:
            return self.product_seconds
        with_products = {launcher_of(product.instruction) for product in self.products}
        others = [op for op in self.module.entry.instructions if op.opcode == "fusion" and op not in with_products]
        written = self.seconds_to_move(sum(op.shape.bytes for op in others))
        return self.product_seconds + written + len(others) * self.speed.launch_seconds

    @cached_property
    def transfer_seconds(self) -> dict[Transfer, float]:
        """Of one run of each."""
        if self.module.is_scheduled or self.module is not self.program.partitioned:
            return self._seconds_as_written
        transfers = self.traffic.transfers
        seconds = {transfer: self.traffic.seconds(runs, self.machine) for transfer, runs in as_compiled(transfers)}
        return {transfer: seconds.get(transfer) or 0.0 for transfer in transfers}

    @cached_property
    def _seconds_as_written(self) -> dict[Transfer, float]:
        return {transfer: self.traffic.seconds(transfer, self.machine) or 0.0 for transfer in self.traffic.transfers}

    def most_seconds_of(self, transfers: Iterable[Transfer]) -> float:
        """A cheap upper bound of `seconds_of_transfers`, which leaves out what later passes save."""
        return sum(self._seconds_as_written[transfer] * transfer.runs.count for transfer in transfers)

    @cached_property
    def communication_seconds(self) -> float:
        """Hidden or not."""
        return self.seconds_of_transfers(self.traffic.transfers)

    def seconds_of_transfers(self, transfers: Iterable[Transfer]) -> float:
        return sum(self.transfer_seconds[transfer] * transfer.runs.count for transfer in transfers)

    @cached_property
    def kernels(self) -> dict[Instruction, tuple[Kernel, Price]]:
        """This reads the whole module."""
        finder = Kernels(self.module, self.products, is_fused=self.is_fused)
        running = (computation for computation in running_computations(self.module) if runs_of(computation).count)
        found = (kernel for computation in running for kernel in finder.of(computation))
        return {kernel.instruction: (kernel, price(kernel, self.speed)) for kernel in found}

    def kernels_in(self, loop: Instruction) -> list[tuple[Kernel, Price]]:
        """Those of its body and its condition. It may be from any stage with one device's shapes."""
        module = loop.module
        finder = Kernels(module, products_of(module), is_fused=_is_fused(module))
        inside = (one for one in running_computations(module) if loop in call_chain(one))
        return [(kernel, price(kernel, self.speed)) for computation in inside for kernel in finder.of(computation)]

    @cached_property
    def compute_seconds(self) -> float:
        """Of the kernels that their FLOPs bound."""
        return sum(cost.seconds * kernel.runs for kernel, cost in self.kernels.values() if cost.is_compute_bound)

    @cached_property
    def memory_seconds(self) -> float:
        """Of the other kernels, which memory or their launch bounds."""
        return sum(cost.seconds * kernel.runs for kernel, cost in self.kernels.values() if not cost.is_compute_bound)

    @cached_property
    def timeline(self) -> "Timeline":
        from hlolint.analysis.step.schedule import Player

        seconds = {op: cost.seconds for op, (_, cost) in self.kernels.items()}
        return Player(self.module, seconds, self.transfer_seconds, self._channel if self.is_scheduled else None).play()

    def _channel(self, transfer: Transfer) -> Hashable:
        """A GPU runs its collectives on one stream. On a TPU, other groups use other links."""
        return transfer.pattern if self.program.backend == "tpu" else None

    @cached_property
    def exposed_seconds(self) -> float:
        """The time in which the device only waits for collectives. Without a schedule, that is all of theirs."""
        return sum(wait.exposed_seconds for wait in self.timeline.waits)

    @property
    def busy_seconds(self) -> float:
        return self.compute_seconds + self.memory_seconds

    @property
    def seconds(self) -> float:
        return self.busy_seconds + self.exposed_seconds

    @property
    def is_real_size(self) -> bool:
        """False for a step so short that it is likely a trial at small shapes."""
        return self.seconds >= _REAL_SIZE_SECONDS

    def seconds_of(self, op: Instruction) -> float:
        """What all its runs add to the step. In another stage than `module`, it is priced as if it ran alone."""
        if transfer := self.traffic.transfer_at(op.module, op.name):
            if op.module is self.module:
                return self._exposed.get(op, 0.0)
            return (self.traffic.seconds(transfer, self.machine) or 0.0) * transfer.runs.count
        moved = op.shape.bytes + sum(operand.shape.bytes for operand in op.operands)
        alone = Kernel(op, list(filter(None, [product_of(op)])), moved, runs_of(op.computation).count)
        kernel, cost = self.kernels.get(launcher_of(op)) or (alone, price(alone, self.speed))
        return cost.seconds * kernel.runs

    @cached_property
    def _exposed(self) -> dict[Instruction, float]:
        return {wait.transfer.instruction: wait.exposed_seconds for wait in self.timeline.waits}

    @property
    def is_tiny(self) -> bool:
        """Whether the step is so short that even what dominates it is only worth a note."""
        return self.seconds < _TINY_SECONDS

    def share(self, seconds: float) -> float:
        """Of the step's time."""
        return min(seconds / self.seconds, 1.0) if self.seconds else 0.0

    def cost(self, seconds: float) -> Cost:
        """For a finding."""
        return Cost("time", seconds, self.share(seconds), self.known_machine and self.known_machine.name)


def _stand_in(devices: int) -> Topology:
    from hlolint.topology.catalog import load_preset
    from hlolint.topology.fabrics import Switch

    node = load_preset(_STAND_IN).topology
    assert isinstance(node.fabric, Switch)
    return node._replace(chips_per_node=devices, fabric=replace(node.fabric, chips=devices))


def _is_fused(module: Module) -> bool:
    return module.is_scheduled or bool(module.find("fusion"))
