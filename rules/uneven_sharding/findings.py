"""Words one finding for the uneven dimensions along the same axes."""

from collections.abc import Iterator, Sequence
from math import gcd

from hlolint.analysis.copies import MeshUse, named
from hlolint.analysis.costs import format_share
from hlolint.analysis.splits import Uneven
from hlolint.analysis.traffic import Transfer
from hlolint.api import Finding, Instruction, Place, Rule, called_from, format_bytes, place
from hlolint.hlo.op_names import is_backward
from hlolint.wording import plural

from .dimensions import MUCH_PADDING
from .shifts import shift_of
from .waste import Waste

_MOST_PLACES = 3


def report(rule: Rule, use: MeshUse, found: Sequence[Uneven]) -> Finding | None:
    waste, least = Waste(use, found), rule.options["min_share"]
    is_moved = waste.transfers or waste.repeats
    if waste.padded_share < least and not (is_moved and use.step.share(waste.seconds) >= least):
        return None
    ordered = sorted(found, key=_precedence)
    first, axes = ordered[0], named(found[0].axes)
    places: dict[object, Place] = {}
    for spot in map(_place_of, ordered):
        places.setdefault((spot.source, spot.message), spot)
    products = [place(kind[0].instruction, "computes on the padding") for kind, _ in waste.padded_products[:1]]
    products += [place(repeat.kinds[0].instruction, f"the same on {repeat.ways} devices") for repeat in waste.repeats]
    at, *related = places.values()
    moves = [place(t.instruction, "gathered here", focus="shape") for t in _largest_first(waste)[:1]]
    return rule.finding(
        "warning" if use.step.seconds >= rule.options["min_step_seconds"] else "note",
        _message(first, axes),
        at.or_line_of(*products),
        related=[*called_from(first.value.instruction), *related[:_MOST_PLACES], *products, *moves],
        notes=list(_notes(waste, ordered)),
        help=_help(ordered, axes),
        cause=(axes, first.size),
        involves=list(_involved(use, waste, found)),
        data={"axes": [axis.name for axis in first.axes], "devices": first.ways, "size": first.size},
        cost=use.step.cost(waste.seconds),
    )


def _message(found: Uneven, axes: str) -> str:
    cause = f"the {found.ways} devices of {axes} do not divide a dimension of {found.size:,}"
    if shift_of(found):
        return f"this shift along {axes} goes through a dimension of {found.size:,}, which its {found.ways} devices do not divide"
    if found.is_padded:
        return f"{cause}, so it is padded to {found.padded_size:,}"
    return f"{cause} that this reshape makes, so {found.value.shape} is gathered again"


def _precedence(found: Uneven) -> tuple[bool, bool, bool, int]:
    """Of those with much padding: the user's own constraint in the forward pass, on the longest dimension."""
    op = found.value.instruction
    return found.growth < MUCH_PADDING, is_backward(op.op_name), not op.has("constraint"), -found.size


def _largest_first(waste: Waste) -> list[Transfer]:
    return sorted(waste.transfers, key=lambda transfer: -transfer.wire_bytes * transfer.runs.count)


def _place_of(found: Uneven) -> Place:
    label = f"{found.size:,} is padded to {found.padded_size:,}"
    if not found.is_padded:
        label = (
            f"{found.size:,} can be split only {found.kept_ways} ways"
            if found.kept_ways > 1
            else f"{found.size:,} cannot be split"
        )
    return place(found.value.instruction, label, focus="shape")


def _notes(waste: Waste, found: Sequence[Uneven]) -> Iterator[str]:
    if others := sorted({one.size for one in found} - {found[0].size}):
        yield f"the same holds for {'dimensions' if others[1:] else 'a dimension'} of {', '.join(f'{size:,}' for size in others)}"
    if waste.padded_share >= 0.01:
        yield f"{format_share(waste.padded_share)} of each device's work is on padding"
    if waste.transfers:
        runs = sum(transfer.runs.count for transfer in waste.transfers)
        sent = sum(transfer.wire_bytes * transfer.runs.count for transfer in waste.transfers)
        yield f"to bring the parts together again, each device sends {format_bytes(sent)} in {plural(runs, 'collective')} a step"


def _help(found: Sequence[Uneven], axes: str) -> str:
    first = found[0]
    if shift := shift_of(first):
        return f"shift the whole array with `jnp.roll(x, {shift}, axis)`, and put the new entries in with `jnp.where`"
    dividing = gcd(first.ways, *(one.size for one in found))
    resize = f"give {axes} {dividing} devices and the rest to another axis, " if dividing > 1 else ""
    return f"{resize}split another dimension along {axes}, or make this one a multiple of {first.ways}"


def _involved(use: MeshUse, waste: Waste, found: Sequence[Uneven]) -> Iterator[Instruction]:
    yield from (one.value.instruction for one in found)
    yield from (transfer.instruction for transfer in waste.transfers)
    sizes = {one.size for one in found}
    for argument in use.arguments.having("weight", "optimizer"):  # JAX refuses to split these in the same way
        if sizes.intersection(argument.dims) and not argument.has(found[0].axes[0]):
            yield argument.leaf.value.instruction
    for repeat in waste.repeats:
        yield from repeat.involved
