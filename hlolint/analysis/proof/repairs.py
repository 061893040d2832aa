"""Finds the few nodes at which a failed proof goes wrong: if they held the right values, all else would follow."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from hlolint.analysis.proof.domain.cells import Fold, Term, View
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import FoldTag
from hlolint.analysis.proof.domain.matching import starts_in, terms_in
from hlolint.analysis.proof.domain.patchwork import Patchwork, Value
from hlolint.analysis.proof.domain.per_device import on_device
from hlolint.analysis.proof.domain.splits import TileSplit, split_by
from hlolint.analysis.proof.flow import FlowNode, sources
from hlolint.analysis.proof.relating import Gap, Relation, Tile
from hlolint.graph import DeviceGrid, walk

_MOST_REPAIRS = 48
_MOST_BEFORE_NAMES = 4
"""Of repairs. Names always lead a little further, so after more of them the search is lost."""
_MOST_TRIALS = 12
_MOST_SUSPECTS = 400
_SLACK = 4
"""An assumption that is made a little later leaves the nodes before it unrelated."""
_Memory = dict[Hashable, Value | Unrelated]


class Repair(NamedTuple):
    node: FlowNode
    """That is now assumed to hold a tile."""
    cause: FlowNode
    """Where it first goes wrong. It comes before `node` if that only slices or joins it."""
    before: Relation
    after: Relation


def repairs(relation: Relation, *, earliest: bool) -> Iterator[Repair]:
    """Ever more assumptions. Each is the one that takes the proof furthest, or the `earliest` that helps at all."""
    memory: _Memory = {}
    while len(relation.assumed) < _MOST_REPAIRS and (gap := _first_open_gap(relation)):
        candidates = _Candidates(relation)
        searches = [candidates.near, candidates.beyond]
        searches += [candidates.by_name] if len(relation.assumed) < _MOST_BEFORE_NAMES else []
        best = None
        for found in filter(None, (_best(relation, search(gap), memory, earliest=earliest) for search in searches)):
            if earliest or _gets_further(found):
                best = found
                break
            best = best or found
        if best is None:
            return
        yield best
        relation = best.after


def _first_open_gap(relation: Relation) -> Gap | None:
    """A gap stays on the list when an assumption is made behind it, though nothing rests on it any more."""

    def earlier(node: FlowNode) -> list[FlowNode]:
        if node in relation.assumed:
            return []
        return [*sources(node), node.carry.loop.node] if node.carry else node.operands

    outputs = zip(relation.pairing.flow.outputs, relation.proved, strict=True)
    needed = set(walk((node for node, is_proved in outputs if not is_proved), earlier))
    return next((gap for gap in relation.gaps if gap.node in needed), None)


def _gets_further(repair: Repair) -> bool:
    """An assumption can also just relate its own node, as one for a piece of a masked `gather` does."""
    before, after = repair.before, repair.after
    return len(after.gaps) < len(before.gaps) or _progress(after) > _progress(before) + _SLACK


def _best(
    relation: Relation, candidates: list[tuple[FlowNode, Tile]], memory: _Memory, *, earliest: bool
) -> Repair | None:
    best, most = None, _progress(relation)
    for node, tile in candidates:
        # A slice throws wrong elements away, and an all-reduce completes a maximum. The test is best made after them.
        may_mend = "slice" in node.kind or node.kind == "all-reduce"
        is_later = best is not None and may_mend and best.after.assumed[best.node].whole is tile.whole
        if best and (earliest or all(best.after.proved)) and not is_later:
            continue
        with suppress(Unrelated):
            trial = Relation(relation.pairing, relation.assumed | {node: tile}, memory)
            relation.terms.charge(len(trial.values) // 16)
            progress = _progress(trial)
            if best and is_later and progress >= most - _SLACK:
                best = Repair(node, best.cause, relation, trial)
            elif progress > most:
                best, most = Repair(node, node, relation, trial), progress
    return best


def rivals(repair: Repair, last: Relation) -> list[Tile]:
    """Other tiles that the node may stand for. If two nodes are paired crosswise, their sum is still proved."""
    node, others = repair.node, [tile for own, tile in last.assumed.items() if own is not repair.node]
    fitting = [tile for tile in others if (tile.whole.type, tile.split.shape) == (node.type, node.shape)]
    unmet = _Candidates(repair.before).unmet_tiles(node) if others else []
    return [tile for tile in dict.fromkeys([*fitting, *unmet]) if tile.whole is not last.assumed[node].whole]


def _progress(relation: Relation) -> float:
    """A patchwork counts a little less than a view, since some of it may be unknown."""
    kinds = Counter(map(type, relation.values.values()))
    return 1000 * sum(relation.proved) + kinds[View] + 0.9 * kinds[Patchwork] - 2 * len(relation.gaps)


def _downstream(start: FlowNode, nodes: Iterable[FlowNode]) -> list[FlowNode]:
    """`start`, and all that is computed from it through these nodes, which are in the order of the program."""
    found = {start: None}
    for node in nodes:
        if not found.keys().isdisjoint(node.operands):
            found[node] = None
    return list(found)


def _is_namesake(whole: FlowNode, node: FlowNode) -> bool:
    original, compiled = whole.instruction, node.instruction
    return whole.kind == node.kind and original.op_name == compiled.op_name and original.stack[:1] == compiled.stack[:1]


def _tiles(whole: FlowNode, shape: tuple[int, ...], grid: DeviceGrid) -> Iterator[Tile]:
    """Its declared tiles in this shape, also where some of them have been gathered, with the padding of the last."""
    if len(shape) != len(whole.shape) or 0 in (*shape, *whole.shape):
        return
    unsplit = TileSplit((0,) * len(shape), whole.shape)
    for split in dict.fromkeys(split_by(sharding, whole.shape, grid) or unsplit for sharding in whole.shardings):
        sizes = list(zip(shape, split.shape, whole.shape, strict=True))
        if not split.summed and all(
            own in (tile, size) or (own % tile == 0 and (size % own == 0 or size < own < size + tile))
            for own, tile, size in sizes
        ):
            starts = (
                0 if own >= size else x // own * own for x, (own, _, size) in zip(split.starts, sizes, strict=True)
            )
            yield Tile(whole, TileSplit(tuple(starts), shape, split.present))


def _with_halo(whole: FlowNode, array: Value, held: Patchwork, grid: DeviceGrid) -> Iterator[Tile]:
    """Its declared tile with a border, placed as the largest piece of the first device suggests."""
    split = split_by(whole.sharding, whole.shape, grid)
    if split is None or held.background is None or len(held.shape) != len(split.shape) or held.shape == split.shape:
        return
    largest = max(held.pieces, key=lambda piece: on_device(piece.box.volume, 0))
    found = starts_in(Patchwork(held.shape, (largest,), None), array) or split.starts
    lows = [on_device(declared - own, 0) for declared, own in zip(split.starts, found, strict=True)]
    if all(0 <= low <= own - tile for low, own, tile in zip(lows, held.shape, split.shape, strict=True)):
        starts = tuple(start - low for start, low in zip(split.starts, lows, strict=True))
        yield Tile(whole, TileSplit(starts, held.shape), held.background)


class _Candidates:
    def __init__(self, relation: Relation) -> None:
        self._relation = relation
        original = relation.pairing.original
        self._held = held = relation.held_terms()
        relation.terms.charge(len(original.values) // 16)
        self._holders: dict[Term, list[FlowNode]] = {}
        self._sums: dict[Term, list[FlowNode]] = {}
        """The nodes that hold a reduction of each term."""
        self._next: list[FlowNode] = []
        """The nodes of the original that the proof was about to meet."""
        windowed = (node for node in relation.values if node.kind in ("convolution", "reduce-window"))
        self._halos = {node.operands[0] for node in windowed}
        for node in original.flow.all_nodes():
            own = terms_in(original.values[node]) if node in original.values else {}
            for term in own:
                self._holders.setdefault(term, []).append(node)
                if isinstance(term.tag, FoldTag):
                    self._sums.setdefault(term.operands[0], []).append(node)
            read = [term for operand in node.operands for term in terms_in(original.values[operand])]
            if not own.keys() <= held and node.operands and all(term in held or term.is_known for term in read):
                self._next.append(node)
        for name in relation.terms.mosaics:
            self._holders.setdefault(name, []).append(relation.terms.makers[name.number])

    def near(self, gap: Gap) -> list[tuple[FlowNode, Tile]]:
        """What could be assumed to close the gap, the earliest first."""
        relation = self._relation
        loop = relation.unrolled_around(gap.node) or relation.pairing.flow.loops.get(gap.node)
        starts = [carry.result for carry in loop.carries if carry.state.shape] if loop else [gap.node]
        found: list[tuple[FlowNode, Tile]] = []

        def earlier(node: FlowNode) -> list[FlowNode]:
            if (
                node in relation.assumed
                or (node.carry and node.carry.loop in relation.inductions)
                or node.kind == "input"
            ):
                return []
            value, tiles = relation.values.get(node), self._tiles_for(node)
            if node is not gap.node and any(relation.holds(node, tile) for tile in tiles):
                # With a wrong factor of 1, it holds its operand's tile and not its own.
                missed = (tile for tile in tiles[:1] if tile.whole in self._next and tile.whole.kind == node.kind)
                found.extend((node, tile) for tile in missed)
                return []
            if isinstance(value, View) and not node.shape and (value.term.is_known or value.term.chart):
                return []
            found.extend((node, tile) for tile in tiles[:2] if not relation.holds(node, tile))
            return node.carry.loop.inputs if node.carry else node.operands

        list(islice(walk(starts, earlier), _MOST_SUSPECTS))
        last = [(gap.node, gap.expected)] if gap.expected and gap.node.kind not in ("input", "carry") else []
        if gap.node.instruction.op_name and not loop:
            last += [(gap.node, tile) for tile in islice(self._namesake_tiles(gap.node), 1)]
        found = sorted(dict.fromkeys(found), key=lambda pair: pair[0].number)
        if len(found) > _MOST_TRIALS:
            found = found[: _MOST_TRIALS - 2] + found[-2:]
        return list(dict.fromkeys([*found, *last]))

    def beyond(self, gap: Gap) -> list[tuple[FlowNode, Tile]]:
        """Of the ops that the partitioner made of one, only the last may hold a declared tile."""
        relation, name = self._relation, gap.node.instruction.op_name
        alike = (own for own in relation.values if own.instruction.op_name == name and own.loop is gap.node.loop)
        made = _downstream(gap.node, alike if name else ())
        if not relation.assumed.keys().isdisjoint(made):
            return []
        return [(node, tile) for node in made[1:][-_MOST_TRIALS:] for tile in self._tiles_for(node)[:1]]

    def by_name(self, gap: Gap) -> list[tuple[FlowNode, Tile]]:
        """The first ops from the gap on, each with its namesakes. The op at fault may have left no node at all."""
        relation = self._relation
        after = _downstream(gap.node, relation.values)
        named = (node for node in after if node.instruction.op_name and node not in relation.assumed)
        first = islice((node for node in named if not relation.unrolled_around(node)), _MOST_TRIALS)
        pairs = ((node, tile) for node in first for tile in islice(self._namesake_tiles(node), 2))
        return list(islice(pairs, _MOST_TRIALS))

    def unmet_tiles(self, node: FlowNode) -> list[Tile]:
        return [tile for tile in self._tiles_for(node) if tile.whole in self._next]

    def _namesake_tiles(self, node: FlowNode) -> Iterator[Tile]:
        """First those that the proof has not met or that share an operand with it. A mask is often made twice."""
        relation, values = self._relation, self._relation.pairing.original.values
        relation.terms.charge(len(values) // 64)
        read = {term for own in node.operands if (value := relation.values.get(own)) for term in terms_in(value)}
        wholes = [whole for whole in values if _is_namesake(whole, node) and self._may_be(node, whole)]
        wholes.sort(key=lambda whole: all(read.isdisjoint(terms_in(values[own])) for own in whole.operands))
        wholes.sort(key=lambda whole: terms_in(values[whole]).keys() <= self._held)
        return (tile for whole in wholes for tile in self._tiles_of(whole, node))

    def _may_be(self, node: FlowNode, whole: FlowNode) -> bool:
        around = [self._relation.inductions.get(loop) for loop in node.loops]
        return whole.type == node.type and whole.loops == around[: len(whole.loops)]

    def _tiles_for(self, node: FlowNode) -> list[Tile]:
        """Of the nodes of the original that this one could stand for."""
        relation = self._relation
        relation.terms.charge(4)
        value = relation.values.get(node)
        shown = [value] if value else [own for operand in node.operands if (own := relation.values.get(operand))]
        alike = [
            whole
            for own in shown
            for term in terms_in(own)
            if not term.is_known
            for whole in self._holders.get(term, ())[:40]
        ]
        sums = self._sums.get(value.parts[0].view.term, []) if isinstance(value, Fold) else []
        name = node.instruction.op_name
        namesakes = [whole for whole in self._next if not name or node.carry or whole.instruction.op_name == name]
        namesakes.sort(key=lambda whole: (whole not in sums, whole.kind != node.kind))
        alike.sort(key=lambda whole: not _is_namesake(whole, node))
        wholes = (own for own in dict.fromkeys([*sums[:4], *namesakes, *alike]) if self._may_be(node, own))
        return list(islice((tile for whole in wholes for tile in self._tiles_of(whole, node)), 8))

    def _tiles_of(self, whole: FlowNode, node: FlowNode) -> Iterator[Tile]:
        relation = self._relation
        yield from _tiles(whole, node.shape, relation.terms.grid)
        if node in self._halos and isinstance(held := relation.values.get(node), Patchwork) and held.pieces:
            yield from _with_halo(whole, relation.pairing.original.values[whole], held, relation.terms.grid)
