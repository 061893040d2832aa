"""Words a finding by the place that lost the axis."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from hlolint.analysis.advice import Advice
from hlolint.analysis.copies import Loss, MeshUse, Repeat, loss_of, named, of_each_kind
from hlolint.analysis.costs import format_share
from hlolint.analysis.splits import spell
from hlolint.api import Finding, Instruction, Place, Rule, Shape, called_from, format_bytes, place
from hlolint.hlo.op_names import primitive

_MOST_PLACES = 3


class _Cause(NamedTuple):
    words: str
    """Worded to go before "so"."""
    places: list[Place]
    """The likeliest first."""
    help: str


def report(rule: Rule, use: MeshUse, repeat: Repeat) -> Finding:
    loss, axes = loss_of(use, repeat), named(repeat.axes)
    products = _on_distinct_lines(_place_of(use, repeat, kind.instruction) for kind in repeat.kinds)
    effect = f"compute the same matrix products, {format_share(repeat.share_of_flops)} of their FLOPs"
    cause = _cause(use, repeat, loss)
    at, *others = cause.places or products
    at = at.or_line_of(*products)
    return rule.finding(
        "warning" if use.step.seconds >= rule.options["min_step_seconds"] else "note",
        f"{cause.words}, so {_devices(repeat)} {effect}"
        if cause.words
        else f"{repeat.ways} devices along {axes} {effect}",
        at,
        related=[
            *(called_from(loss.values[0].instruction) if loss.values and loss.kind != "lookup" else ()),
            *others,
            *(products if cause.places else ()),
        ],
        notes=_consequences(repeat, loss),
        help=cause.help,
        cause=(at.source, axes),
        involves=list(_involved(use, repeat, loss)),
        data={"axes": [axis.name for axis in repeat.axes], "devices": repeat.ways, "flops": repeat.flops},
        cost=use.step.cost(repeat.seconds),
    )


def _place_of(use: MeshUse, repeat: Repeat, product: Instruction) -> Place:
    spot = place(product, f"the same on {repeat.ways} devices", focus="shape")
    origins = () if spot.source else use.origins(product, repeat.ways)[:1]
    return spot.or_line_of(*(place(origin.instruction) for origin in origins))


def _devices(repeat: Repeat) -> str:
    """Once the axes have been named."""
    owner = "their" if repeat.axes[1:] else "its"
    is_part = any(axis.pre_size for axis in repeat.axes)
    return f"each {repeat.ways} of {owner} devices" if is_part else f"{owner} {repeat.ways} devices"


def _on_distinct_lines(places: Iterable[Place], most: int = _MOST_PLACES) -> list[Place]:
    lines: dict[object, Place] = {}
    for spot in islice(places, 8 * most):
        lines.setdefault(spot.source, spot)
    return list(lines.values())[:most]


def _involved(use: MeshUse, repeat: Repeat, loss: Loss) -> Iterator[Instruction]:
    """The finding that involves the most leads. Others say it better for an uneven dimension, or if nothing is split."""
    if loss.uneven or (loss.arguments and not any(any(argument.spec) for argument in use.arguments.all)):
        yield repeat.products[0].instruction
        return
    yield from repeat.involved
    yield from (value.instruction for value in loss.values)
    dims = {argument.dims for argument in loss.arguments}
    yield from (found.leaf.value.instruction for found in (use.arguments.all if dims else ()) if found.dims in dims)


def _consequences(repeat: Repeat, loss: Loss) -> list[str]:
    widest = max((leaf for product in repeat.products for leaf in product.instruction.shape.leaves[:1]), key=_size)
    notes = [f"each device also holds the whole of their results, up to {widest} ({format_bytes(widest.bytes)})"]
    if repeat.gathers and loss.kind in ("constraint", "unknown"):
        largest = max((gather.shape for gather in repeat.gathers), key=_size)
        notes.append(f"to feed them, it gathers up to {largest} ({format_bytes(largest.bytes)}) at a time")
    return notes


def _size(shape: Shape) -> int:
    return shape.bytes


def _cause(use: MeshUse, repeat: Repeat, loss: Loss) -> _Cause:
    axes, advice = named(repeat.axes), Advice(use.program)
    if loss.kind == "constraint":
        first = loss.constraints[0]
        places = [
            place(
                found.value.instruction,
                f"{spell(found.spec)} {'lacks' if found is first else 'also lacks'} {axes}",
                focus="sharding",
            )
            for found in loss.constraints[: _MOST_PLACES + 1]
        ]
        return _Cause(f"this {first.noun} lacks {axes}", places, first.fix(axes))
    if loss.uneven:
        size, ways = loss.uneven.size, loss.uneven.ways
        return _Cause(
            f"this reshape makes a dimension of {size:,} that {axes} cannot split {ways} ways",
            [place(loss.uneven.value.instruction, f"is split only {loss.uneven.kept_ways} ways", focus="shape")],
            f"make that dimension a multiple of {ways}, or give {axes} a size that divides {size:,}",
        )
    if loss.kind == "lookup":
        lookup = loss.values[0].instruction
        return _Cause(
            f"this lookup gives a result that is not split along {axes}",
            [place(lookup, "takes rows of a split array, and every device gets all of them", focus="shape")],
            f"split its result along {axes}, with {advice.compute_in_shards(lookup)}",
        )
    if loss.kind == "collective":
        return _after_collective(loss, axes)
    if loss.kind == "shard_map":
        return _Cause(
            f"the `in_specs` of this `shard_map` lack {axes}",
            [place(loss.values[0].instruction, f"each device along {axes} gets the same part")],
            f"add {axes} to its `in_specs` and `out_specs`, on a dimension whose parts are independent, such as the "
            "batch or the heads; then also add it to any `psum` or `pmean` over that dimension",
        )
    if loss.arguments:
        return _at_arguments(use, loss, axes)
    gathers = _on_distinct_lines(place(gather.instruction, "gathered here", focus="shape") for gather in repeat.gathers)
    how = advice.compute_in_shards(repeat.kinds[0].instruction)
    return _Cause("", gathers, f"split an operand of these products along {axes}, with {how}")


def _after_collective(loss: Loss, axes: str) -> _Cause:
    ops = [value.instruction for value in loss.values]
    name = primitive(ops[0].op_name).removesuffix("_invariant") or ops[0].opcode
    places = _on_distinct_lines(place(op, f"gives all devices the same {op.shape}", focus="shape") for op in ops)
    fix = "gather only one operand of each product, so that each device computes its own rows of the result"
    if ops[0].opcode != "all-gather":
        fix = f"split the weights of these products along {axes}, or use `psum_scatter` so that each device goes on with its own rows"
    return _Cause(f"this `{name}` leaves nothing split along {axes}", places, fix)


def _at_arguments(use: MeshUse, loss: Loss, axes: str) -> _Cause:
    first, *others = loss.arguments
    names = f"`{use.arguments.name(first)}`{f' and {len(others)} more are' if others else ' is'}"
    places = [
        place(found.leaf.value.instruction, f"`{found.leaf.name}` is {spell(found.spec)}", focus="shape")
        for found in of_each_kind(loss.arguments)[:_MOST_PLACES]
    ]
    how, them = Advice(use.program).place_argument(), "them" if others else "it"
    noun, fix = {
        "data": ("input", f"split the batch along {axes}, with {how}"),
        "weights": ("weight", f"split {them} along {axes}, with {how}"),
        "optimizer": ("optimizer state", f"split {them} along {axes}, so that each device updates a part, with {how}"),
    }[loss.kind]
    return _Cause(f"the {noun} {names} not split along {axes}", places, fix)
