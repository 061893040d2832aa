"""Collectives. The offsets within a group become further digits: visible ones in a gather, hidden ones in a sum."""

from contextlib import suppress
from functools import cached_property, lru_cache, partial, reduce

from hlolint.analysis.proof.domain.boxes import Box, whole
from hlolint.analysis.proof.domain.cells import (
    ZERO,
    Cell,
    Fold,
    Hidden,
    Part,
    Reducer,
    Unreduced,
    View,
    rearranged,
    sent,
)
from hlolint.analysis.proof.domain.digits import Digits, digits_through, joined
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import Range, joined_range, neutral, packed, parts_of, ranges_by_device
from hlolint.analysis.proof.domain.matching import by_name
from hlolint.analysis.proof.domain.patchwork import (
    Patchwork,
    Piece,
    Value,
    assembled,
    only_on,
    pieces_over,
    received,
    regions_of,
    shape_of_value,
    window,
)
from hlolint.analysis.proof.domain.per_device import (
    DeviceTable,
    PerDevice,
    equal,
    listed,
    on_device,
    per_device,
    stand_ins,
    taken,
)
from hlolint.analysis.proof.domain.splits import Groups
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.callees import plain_reducer
from hlolint.analysis.proof.rules.combining import combined, fold_of, only_where, settled
from hlolint.analysis.proof.rules.movement import by_name_or_pieces, concatenated
from hlolint.analysis.proof.rules.table import rule
from hlolint.graph import Collective
from hlolint.hlo import DeviceGroups


class Teams:
    """Groups of one size that hold each device once."""

    def __init__(self, groups: Groups, devices: int) -> None:
        if len(set(map(len, groups))) != 1 or sorted(d for group in groups for d in group) != list(range(devices)):
            raise Unrelated("its groups do not hold each device once, or differ in size")
        self.groups, self.devices, self.size = groups, devices, len(groups[0])
        places = {device: (group, rank) for group in groups for rank, device in enumerate(group)}
        self._group_of = [places[device][0] for device in range(devices)]
        self.rank = per_device(places[device][1] for device in range(devices))

    def member(self, rank: int) -> PerDevice:
        """For each device, the one at this rank in its group."""
        return per_device(group[rank] for group in self._group_of)

    @cached_property
    def first(self) -> PerDevice:
        return self.member(0)

    def share(self, *numbers: PerDevice) -> bool:
        return all(taken(number, self.first) == number for number in numbers)

    def share_box(self, box: Box) -> bool:
        return self.share(*box.starts, *box.sizes, box.present)


teams_of = lru_cache(maxsize=256)(Teams)


@lru_cache(maxsize=256)
def teams_in(groups: DeviceGroups, devices: int) -> Teams:
    return teams_of(groups.members, devices)


def _teams(terms: Terms, node: FlowNode) -> Teams:
    return teams_in(Collective(node.instruction).groups, terms.grid.devices)


def _filled(cell: Cell, present: PerDevice) -> Cell:
    return sent(cell, stand_ins(present)) if isinstance(present, DeviceTable) else cell


@lru_cache(maxsize=1024)
def _digits_across(offset: PerDevice, teams: Teams, present: PerDevice) -> Digits | None:
    offsets = listed(offset, teams.devices)
    found = {digits_through([offsets[d] for d in group]) for group in teams.groups if on_device(present, group[0])}
    return found.pop() if len(found) == 1 else None


def _gathered_cell(cell: Cell, teams: Teams, axis: int, present: PerDevice = 1) -> Cell | None:
    """None unless the members differ only in their offsets, and those form digits."""

    def gather(view: View) -> View:
        outer = _digits_across(view.offset, teams, present)
        if outer is None:
            raise Unrelated("its members hold their parts in no pattern")
        dims = (*view.dims[:axis], joined(outer + view.dims[axis]), *view.dims[axis + 1 :])
        return View(view.term, taken(view.offset, teams.first), dims)

    with suppress(Unrelated):
        blank = rearranged(cell, lambda view: view._replace(offset=0))
        if sent(blank, teams.first) == blank:
            return _filled(rearranged(cell, gather), present)
    return None


def gathered(terms: Terms, value: Value, teams: Teams, axis: int) -> Value:
    """The members' values, side by side."""
    shape = shape_of_value(value)
    shape = (*shape[:axis], shape[axis] * teams.size, *shape[axis + 1 :])
    if not isinstance(value, Patchwork):
        if cell := _gathered_cell(value, teams, axis):
            return cell
    elif all(teams.share_box(box) and box.spans(axis, value.shape[axis]) for box, _ in value.pieces):
        pieces = [
            Piece(box._replace(sizes=(*box.sizes[:axis], shape[axis], *box.sizes[axis + 1 :])), own)
            for box, cell in value.pieces
            if (own := cell and _gathered_cell(cell, teams, axis, box.present))
        ]
        if len(pieces) == len(value.pieces):
            return assembled(shape, pieces, value.background)
    terms.charge(4 * teams.size)
    return concatenated([received(value, teams.member(rank)) for rank in range(teams.size)], axis)


@rule("all-gather")
def _all_gather(terms: Terms, node: FlowNode, value: Value) -> Value:
    teams, axis = _teams(terms, node), node.instruction.dimensions[0]
    return by_name_or_pieces(terms, node, value, lambda own: gathered(terms, own, teams, axis))


def _own_share(value: Value, teams: Teams, axis: int) -> Value:
    """Cuts a dimension into one block for each member, and leaves each device the block of its rank."""
    shape = shape_of_value(value)
    size = shape[axis] // teams.size
    starts = [teams.rank * size if other == axis else 0 for other in range(len(shape))]
    return window(value, starts, (*shape[:axis], size, *shape[axis + 1 :]))


@rule("all-to-all")
def _all_to_all(terms: Terms, node: FlowNode, *values: Value) -> Value:
    teams = _teams(terms, node)
    if not node.instruction.dimensions:  # one operand for each member
        terms.charge(teams.size)
        sender = teams.member(node.part)
        shares = (only_on(received(value, sender), equal(teams.rank, rank)) for rank, value in enumerate(values))
        return assembled(node.shape, (piece for share in shares for piece in share))
    [axis], [operand] = node.instruction.dimensions, values

    def exchange(value: Value) -> Value:
        if isinstance(value, View) and (outer := _digits_across(value.offset, teams, 1)) is not None:
            share = _own_share(received(value, teams.first), teams, axis)
            if isinstance(share, View):
                return share._replace(
                    dims=(*share.dims[:axis], joined(outer + share.dims[axis]), *share.dims[axis + 1 :])
                )
        terms.charge(8 * teams.size)
        return concatenated(
            [_own_share(received(value, teams.member(n)), teams, axis) for n in range(teams.size)], axis
        )

    return by_name_or_pieces(terms, node, operand, exchange)


@lru_cache(maxsize=1024)
def _range_across(
    offset: PerDevice, hidden: Hidden, teams: Teams, reducer: Reducer, present: PerDevice
) -> tuple[PerDevice, Hidden] | None:
    # Counted from their first members, most groups have the same ranges.
    base = taken(offset, teams.first)
    own = ranges_by_device([(offset - base, hidden)], teams.devices)
    last_ranges: list[Range] = []
    totals, total = {}, None
    for group in (group for group in teams.groups if on_device(present, group[0])):
        ranges = [one for device in group for one in own[device]]
        if ranges != last_ranges:
            last_ranges, total = ranges, joined_range(ranges, reducer) if ranges else None
        if ranges and total is None:
            return None
        totals[group[0]] = total and (on_device(base, group[0]) + total[0], total[1])
    spare = next(iter(totals.values()))
    return packed([totals.get(first, spare) for first in listed(teams.first, teams.devices)])


def _summed_cell(terms: Terms, cell: Cell, teams: Teams, reducer: Reducer, box: Box) -> Cell:
    parts = []
    for part in parts_of(cell, reducer):
        if total := _range_across(part.view.offset, part.hidden, teams, reducer, box.present):
            parts.append(Part(part.view._replace(offset=total[0]), total[1]))
        else:
            terms.charge(teams.size)
            members = (sent(Fold(reducer, (part,)), teams.member(rank)) for rank in range(teams.size))
            parts += [own for member in members for own in parts_of(member, reducer)]
    return _filled(fold_of(reducer, parts, box.shape), box.present)


def summed(terms: Terms, value: Value, teams: Teams, reducer: Reducer) -> Value:
    if teams.size == 1:
        return value
    if (
        isinstance(value, Unreduced)
        and reducer.opcode == "add"
        and value.groups == frozenset(map(frozenset, teams.groups))
    ):
        return value.view
    nothing = neutral(reducer)
    if nothing is None:
        raise Unrelated("its function is not commutative")
    named = by_name(terms, value)
    total = _summed_pieces(terms, named, teams, reducer, nothing)
    if named is not value and not terms.is_open and _is_partial(total):
        with suppress(Unrelated):  # the rows that a mask has cleared can look like those of a padded array
            if not _is_partial(plain := _summed_pieces(terms, value, teams, reducer, nothing)):
                return plain
    return total


def _is_partial(value: Value) -> bool:
    return any(isinstance(cell, Fold) for _, cell in regions_of(value))


def _summed_pieces(terms: Terms, value: Value, teams: Teams, reducer: Reducer, nothing: View) -> Value:
    shape, pieces = shape_of_value(value), pieces_over(value, nothing)
    if isinstance(value, Patchwork) and all(cell and box[:2] == whole(shape)[:2] for box, cell in pieces):
        parts = [part for box, cell in pieces if cell for part in only_where(cell, box.present, reducer)]
        pieces = [Piece(whole(shape), fold_of(reducer, parts, shape))]
    if all(teams.share_box(box) for box, _ in pieces):
        totals = (Piece(box, cell and _summed_cell(terms, cell, teams, reducer, box)) for box, cell in pieces)
        return settled(terms, assembled(shape, totals, nothing))
    terms.charge(8 * teams.size)
    members = (received(value, teams.member(rank)) for rank in range(teams.size))
    return settled(terms, reduce(partial(combined, terms, reducer), members))


@rule("all-reduce", "reduce-scatter")
def _all_reduce(terms: Terms, node: FlowNode, value: Value) -> Value:
    teams, reducer = _teams(terms, node), plain_reducer(node.instruction.callees[0], node.type)
    if reducer is None:
        raise Unrelated("it reduces with a function of its own")
    total = summed(terms, value, teams, reducer)
    return total if node.kind == "all-reduce" else _own_share(total, teams, node.instruction.dimensions[0])


@lru_cache(maxsize=256)
def senders(pairs: DeviceGroups, devices: int) -> tuple[PerDevice, PerDevice]:
    """For each device its source, and whether it has one."""
    sources = {target: source for source, target in pairs.members}
    if len(sources) < pairs.count or not all(0 <= device < devices for device in pairs.order.ids):
        raise Unrelated("its pairs name a target twice, or a device that the program does not have")
    return per_device(sources.get(d, d) for d in range(devices)), per_device(int(d in sources) for d in range(devices))


@rule("collective-permute")
def _permute(terms: Terms, node: FlowNode, value: Value) -> Value:
    """A device that is nobody's target gets zeros."""
    sources, is_target = senders(Collective(node.instruction).groups, terms.grid.devices)
    arrived = received(value, sources)
    return arrived if is_target == 1 else assembled(node.shape, only_on(arrived, is_target), ZERO)
