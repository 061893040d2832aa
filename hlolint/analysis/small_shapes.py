"""People try small shapes first. What is under a rule's `min_bytes` then still shows in the program's traffic."""

from collections.abc import Iterable

from hlolint.analysis.costs import format_share
from hlolint.graph import collectives, fact
from hlolint.hlo import Instruction, Module
from hlolint.hlo.ops import having

_NOTICEABLE = 0.1
_DOMINANT = 0.5
_LITTLE_BYTES = 4 << 20
_FEW_RUNS = 300
_FEWEST_BYTES = 1024  # less is a few flags or indices, which stay few in a larger model


@fact
def _shares(module: Module) -> dict[Instruction, float]:
    sent = {found.instruction: found.wire_bytes * found.runs.count for found in collectives(module)}
    total = sum(sent.values())
    return {op: size / total for op, size in sent.items() if size >= _FEWEST_BYTES}


def is_noticeable(collective: Instruction) -> bool:
    """Whether it has enough of the program's traffic to be worth a look, whatever its size."""
    return _shares(collective.module).get(collective, 0.0) >= _NOTICEABLE


def dominance(ops: Iterable[Instruction]) -> str | None:
    """A note for a small finding, if these collectives have most of the program's traffic."""
    share = sum(_shares(op.module).get(op, 0.0) for op in ops)
    if share < _DOMINANT:
        return None
    return f"this is small, but it is {format_share(share)} of the program's traffic, and it grows with the shapes"


def has_little_traffic(module: Module) -> bool:
    """Whether its collectives are too few and too small to hold up a step on any machine."""
    size = runs = 0
    for found in collectives(module):
        size, runs = size + found.wire_bytes * found.runs.count, runs + found.runs.count
        if size >= _LITTLE_BYTES or runs >= _FEW_RUNS:
            return False
    return not module.find("send")


def has_products(module: Module) -> bool:
    """A cheap test before the account of the step is imported: a matrix product, a convolution or a kernel."""
    calls = module.find("custom-call")
    is_kernel = (call.has("contracts") or call.has("attention") or call.target == "tpu_custom_call" for call in calls)
    return bool(module.find(*having("contracts"))) or any(is_kernel)
