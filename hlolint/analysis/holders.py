"""Which computations run collectives, themselves or through their callees."""

from heapq import heapify, heappop, heappush

from hlolint.analysis.collectives import collectives
from hlolint.analysis.facts import fact
from hlolint.hlo import Computation, Instruction, Module
from hlolint.hlo.opcodes import CONTROL_FLOW


@fact
def collective_sites(module: Module) -> dict[Computation, list[Instruction]]:
    """For each such computation, its collectives and the calls that lead to one. Callees come first."""
    sites: dict[Computation, list[Instruction]] = {}
    for collective in collectives(module):
        sites.setdefault(collective.instruction.computation, []).append(collective.instruction)
    pending = [computation.index for computation in sites]
    heapify(pending)
    ordered = {}
    while pending:
        computation = module.computations[heappop(pending)]
        ordered[computation] = list(dict.fromkeys(sites[computation]))
        for caller in computation.callers:
            if caller.opcode in CONTROL_FLOW:
                if caller.computation not in sites:
                    heappush(pending, caller.computation.index)
                sites.setdefault(caller.computation, []).append(caller)
    return ordered
