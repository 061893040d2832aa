"""What a finding costs, as a share of the step's time or of the device's memory."""

from typing import Literal, NamedTuple

from hlolint.analysis.machine import machine_of
from hlolint.dump import Program
from hlolint.topology import Topology
from hlolint.units import format_bytes, format_seconds


class Cost(NamedTuple):
    of: Literal["time", "memory"]
    amount: float
    """Seconds in each step, or bytes on each device."""
    share: float | None
    """None where the whole is not known."""
    machine: str | None = None
    """Where none is known, a time is from a stand-in, and a size is a share of what the program itself needs."""
    basis: str | None = None
    """What the amount counts, where that is not all that the finding names."""

    def plus(self, other: "Cost | None") -> "Cost":
        """For one fault in several places."""
        if other is None or other.of != self.of:
            return self
        share = None if self.share is None or other.share is None else min(self.share + other.share, 1.0)
        return self._replace(amount=self.amount + other.amount, share=share)

    def __str__(self) -> str:
        return f"{self._figures()}; that is {self.basis}" if self.basis else self._figures()

    def _figures(self) -> str:
        if self.of == "memory":
            size = f"{format_bytes(int(self.amount))} on each device"
            whole = "device memory" if self.machine else "the program's memory"
            return size if self.share is None else f"{format_share(self.share)} of {whole} ({size})"
        share = f"{format_share(self.share or 0.0)} of the step's time"
        if self.machine is None:
            return f"{share}, modelled for a typical accelerator; name yours with --topology"
        return f"{share} ({format_seconds(self.amount)}), modelled for {self.machine}"


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def memory_cost(size: int, program: Program, topology: Topology | None) -> Cost:
    machine = machine_of(program, topology)
    if machine and machine.device_memory:
        return Cost("memory", size, size / machine.device_memory, machine.name)
    from hlolint.dump.memory_files import total_at_most

    total = total_at_most(program)
    return Cost("memory", size, min(size / total, 1.0) if total else None)
