"""What the rule says of a step: the costliest traffic, and its cure."""

from collections.abc import Sequence
from math import ceil

from hlolint.analysis.advice import Advice
from hlolint.analysis.copies import mesh_use_of
from hlolint.analysis.reasons import argument_behind
from hlolint.analysis.splits import ShardingAccount
from hlolint.analysis.step import Step, is_forward
from hlolint.analysis.traffic import Transfer
from hlolint.api import Finding, Instruction, Place, Rule, format_bytes, place
from hlolint.graph import signature_of, value_graph
from hlolint.hlo import Mesh, op_names

from .stacks import Stack, split_stacks

_CHOSEN = 4
"""Where the user wrote the collective, its cost may be known and accepted, so a warning takes this much more."""


def bound_step(rule: Rule, step: Step) -> Finding:
    traffic = step.traffic
    by_axis: dict[str, list[Transfer]] = {}
    for transfer in traffic.transfers:
        by_axis.setdefault(traffic.mesh.label(transfer.pattern), []).append(transfer)
    axis, transfers = max(by_axis.items(), key=lambda item: step.seconds_of_transfers(item[1]))
    costliest = max(transfers, key=lambda transfer: step.seconds_of_transfers([transfer]))
    ratio = step.communication_seconds / step.busy_seconds
    share = step.seconds_of_transfers(transfers) / step.communication_seconds
    reason = traffic.reason(costliest)
    is_chosen = reason and reason.kind == "written by the user" and ratio < _CHOSEN * rule.options["min_ratio"]
    is_small = not step.is_real_size
    cost = step.cost(min(step.exposed_seconds, step.communication_seconds - step.busy_seconds))
    is_most = 2 * step.seconds_of_transfers([costliest]) >= cost.amount
    return rule.finding(
        "note" if is_chosen or is_small else "warning",
        f"the collectives take {ratio:.1f} times as long as the compute, and {share:.0%} of their time is on `{axis}`",
        _place(step, costliest, f"the costliest sends {_sent([costliest])} a step from each device"),
        notes=["the step is short; at the model's real size, the ratio may be better"] if is_small else [],
        help=_cure(step, axis, transfers, ratio),
        cause=axis,
        involves=[*(one.instruction for one in transfers), *(_summed_weights(step, costliest) if is_most else ())],
        cost=cost._replace(basis="only the part of the collectives' time that the compute is too short to hide"),
        data={"axis": axis, "ratio": round(ratio, 2)},
    )


def _place(step: Step, transfer: Transfer, message: str) -> Place:
    return place(transfer.instruction, message, focus="shape", source=step.traffic.origin(transfer))


def _summed_weights(step: Step, transfer: Transfer) -> list[Instruction]:
    """The argument whose gradient it sums. A finding about the copies of that weight explains the sum, too."""
    reason = step.traffic.reason(transfer)
    if reason is None or reason.kind != "gradient summed":
        return []
    arguments = mesh_use_of(step.program, step.given_topology).arguments
    return [one.leaf.value.instruction for one in arguments.having("weight") if arguments.name(one) == reason.weight]


def _sent(transfers: Sequence[Transfer]) -> str:
    return format_bytes(sum(transfer.wire_bytes * transfer.runs.count for transfer in transfers))


def _cure(step: Step, axis: str, transfers: Sequence[Transfer], ratio: float) -> str:
    of_weights = [transfer for transfer in transfers if step.traffic.carries_weights(transfer)]
    if 2 * step.seconds_of_transfers(of_weights) >= step.seconds_of_transfers(transfers):
        factor = ceil(step.communication_seconds / step.product_seconds)
        return (
            f"the traffic of weights and gradients is the same for any batch, so give each device a batch that is "
            f"{factor:,} times as large. If the batch must stay, keep the weights split over `{axis}` in the products, "
            "and give all its devices the same batch (tensor parallelism)"
        )
    size = max(transfer.group_size for transfer in transfers)
    shorter = max((n for n in range(1, size) if size % n == 0 and n * ratio <= size), default=1)
    change = f"make `{axis}` {shorter} long and not {size}" if shorter > 1 else f"do not split these ops over `{axis}`"
    return f"this traffic grows with the batch, so a larger batch does not help: {change}, and split the batch instead"


def gathered_stacks(rule: Rule, step: Step, gathers: Sequence[Transfer], least_share: float) -> Finding | None:
    program, traffic = step.program, step.traffic
    if program.before is None:
        return None
    mesh = Mesh(list(zip(traffic.mesh.names, traffic.mesh.sizes, strict=True)))
    stacks = list(split_stacks(ShardingAccount(program.before, mesh, program.per_device)))
    gathered = {gather: stack for gather in gathers if (stack := _stack_of(step, gather, stacks))}
    if not gathered:
        return None
    patterns = {gather.pattern for gather in gathered}
    sizes = {gather.wire_bytes for gather in gathered}
    # The stacks' gradients go back the same way. A TPU pads them a little.
    sums = [
        transfer
        for transfer in traffic.transfers
        if transfer.pattern in patterns
        and transfer.kind == "reduce-scatter"
        and any(1 <= transfer.wire_bytes / size < 1.05 for size in sizes)
    ]
    ops = [transfer.instruction for transfer in (*gathered, *sums)]
    seconds = sum(map(step.seconds_of, ops))
    if step.share(seconds) < least_share:
        return None
    gather = max(gathered, key=lambda transfer: step.seconds_of_transfers([transfer]))
    stack, axis = gathered[gather], traffic.mesh.label(gather.pattern)
    leaf = signature_of(program.before, program.last).arguments.get((stack.argument.instruction, stack.argument.path))
    at = _place(step, gather, f"gathers the parts of all {gather.group_size} devices")
    related = [place(stack.product, "each matrix of the stack has its own rows of the input")]
    if at.helper_count and op_names.primitive(gather.instruction.op_name) == "sharding_constraint":
        helper = at.callers[at.helper_count - 1]
        related.insert(0, place(gather.instruction, f"this helper asks for a sharding without `{axis}`", source=helper))
    return rule.finding(
        "warning" if step.is_real_size else "note",
        f"every device gathers whole stacks of weights over `{axis}`, and sends {_sent([*gathered, *sums])} a step for that",
        at,
        related=related,
        notes=[f"the largest is `{leaf.name}`, whose stack is stored split over `{axis}`"] if leaf else [],
        help=f"keep the stack split over `{axis}`, and send each row of the input to the device that has its matrix: give "
        f"the product's input that split with {Advice(program).reshard()}, or with `jax.lax.all_to_all` in a `shard_map`",
        cause=axis,
        involves=ops,
        cost=step.cost(seconds),
        data={"axis": axis, "ratio": round(step.communication_seconds / step.busy_seconds, 2)},
    )


def _stack_of(step: Step, gather: Transfer, stacks: Sequence[Stack]) -> Stack | None:
    """Of several with its size, the argument that it sends, as the forward pass reads it."""
    fitting = [stack for stack in stacks if _is_gather_of(step, gather, stack)]
    sent = argument_behind(value_graph(step.module).value(gather.instruction).operands[0]) if fitting else None
    number = sent and sent.instruction.parameter_number

    def fit(stack: Stack) -> tuple[bool, bool]:
        return stack.argument.instruction.parameter_number == number, is_forward(stack.weights)

    return max(fitting, key=fit, default=None)


def _is_gather_of(step: Step, gather: Transfer, stack: Stack) -> bool:
    """Other axes may still split the matrices, and backends reshape them, so the sizes only have to divide."""
    mesh = step.traffic.mesh
    axes = {mesh.names[axis] for axis in mesh.axes_of(gather.pattern)}
    whole = max(operand.shape.size for operand in gather.instruction.operands) * gather.group_size
    ways, rest = divmod(stack.weights.shape.size, max(whole, 1))
    is_size = not rest and ways > 0 and (step.traffic.count // gather.group_size) % ways == 0
    return bool(axes & stack.axes) and is_size and step.traffic.carries_weights(gather)
