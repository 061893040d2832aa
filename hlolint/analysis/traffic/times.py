"""The modelled time of a program's transfers on one machine."""

from hlolint.analysis.machine import device_count, device_order
from hlolint.analysis.traffic.patterns import Pattern
from hlolint.analysis.traffic.routing import Router
from hlolint.analysis.traffic.transfers import Transfer
from hlolint.dump import Program
from hlolint.hlo import DeviceOrder
from hlolint.topology import Topology, TopologyError
from hlolint.topology.node_traffic import Load
from hlolint.topology.timing import Timing, timing_of


class Timer:
    """For a machine that has a fabric, and one order of its devices. Each pattern is routed once."""

    def __init__(self, machine: Topology, order: DeviceOrder, *, order_is_known: bool = True) -> None:
        self.machine = machine
        self.order_is_known = order_is_known
        self._router = Router(machine)
        self._order = order
        self._timings: dict[tuple[Pattern, str], Timing | None] = {}
        self._seconds: dict[tuple[Pattern, str, int, int, int], float | None] = {}

    def load(self, pattern: Pattern) -> Load:
        return self._router.load(pattern, self._order)

    def seconds(self, transfer: Transfer) -> float | None:
        """Of one execution. None if the speed of a link is unknown."""
        key = transfer.pattern, transfer.kind, transfer.members, transfer.operand_bytes, transfer.wire_bytes
        if key not in self._seconds:
            timing = self._timing(transfer.pattern, transfer.kind)
            self._seconds[key] = timing.seconds(transfer.volume) if timing else None
        return self._seconds[key]

    def _timing(self, pattern: Pattern, kind: str) -> Timing | None:
        if (pattern, kind) not in self._timings:
            self._timings[pattern, kind] = timing_of(self.machine, self.load(pattern), kind)
        return self._timings[pattern, kind]


def timer_for(program: Program, machine: Topology) -> Timer | None:
    """On the machine's own wiring, or else on its likely one. None if it has neither."""
    wired = machine if machine.fabric else machine.likely
    if wired is None:
        return None
    try:
        order = device_order(program, wired)
    except TopologyError:
        if wired is machine:
            raise
        order = None  # the guess is too small for the program's device ids, which is no fault of the user's
    return Timer(wired, order or DeviceOrder.iota([device_count(program)]), order_is_known=order is not None)
