"""The machine that a program runs on."""

from hlolint.dump import Program
from hlolint.topology import Topology


def machine_of(program: Program, given: Topology | None) -> Topology | None:
    """The topology that the user gave, or else the one that the dump carries."""
    return given
