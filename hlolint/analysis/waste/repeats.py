"""How often loops are sure to repeat an op, as against how often they may."""

from typing import NamedTuple

from hlolint.analysis.dataflow import Value
from hlolint.analysis.loops import trip_count
from hlolint.analysis.waste.device_slices import device_formula
from hlolint.hlo import Computation, Instruction


class Repeats(NamedTuple):
    count: int = 1  # type: ignore[assignment]
    """A loop whose length is not known counts as one trip."""
    is_exact: bool = True
    loop: Instruction | None = None
    """The innermost loop that runs it in every iteration."""


def repeats(instructions: list[Instruction]) -> list[Repeats]:
    """For each one, on its busiest path. A branch that depends on data or on a counter is taken to be rare."""
    homes = {instruction.computation for instruction in instructions}
    pending = list(homes)
    while pending:
        new = {caller.computation for caller in pending.pop().callers} - homes
        homes |= new
        pending += new
    known: dict[Computation, Repeats] = {}
    for home in sorted(homes, key=lambda home: -home.index):
        paths = (_inside(caller, known.get(caller.computation, Repeats())) for caller in home.callers)
        known[home] = max(paths, key=lambda path: (not path.is_exact, path.count), default=Repeats())
    return [known[instruction.computation] for instruction in instructions]


def _inside(caller: Instruction, outer: Repeats) -> Repeats:
    if caller.opcode == "while":
        trips = trip_count(caller)
        count = min(outer.count * (1 if trips is None else trips), 1 << 63)
        return Repeats(count, outer.is_exact and trips is not None, caller)
    # A branch that is chosen by the device's id is always taken by some device.
    if caller.opcode == "conditional" and outer.loop and device_formula(Value(caller).operands[:1]) is None:
        return Repeats()
    return outer
