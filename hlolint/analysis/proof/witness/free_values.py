"""Lets the values that the proof has related stand for any numbers, so that one op can be tested deep in a program.

That is sound for the partitioner, which knows nothing about values. Later passes do, so it is never used on them.
"""

from collections.abc import Collection, Mapping

import numpy as np

from hlolint.analysis.proof.domain.cells import Term, View
from hlolint.analysis.proof.domain.dilation import Dilation
from hlolint.analysis.proof.domain.matching import terms_in
from hlolint.analysis.proof.domain.patchwork import Patchwork, Value
from hlolint.analysis.proof.domain.per_device import listed
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp
from hlolint.analysis.proof.domain.splits import split_by
from hlolint.analysis.proof.flow import FlowNode, sources
from hlolint.analysis.proof.relating import Relation, Tile
from hlolint.analysis.proof.witness.draws import Draws
from hlolint.analysis.proof.witness.elements import Given, points_of
from hlolint.analysis.proof.witness.moving import as_array
from hlolint.graph import walk
from hlolint.hlo.ops import ELEMENTWISE
from hlolint.interpret.errors import CannotRun
from hlolint.interpret.tiles import PADDING
from hlolint.interpret.values import Array, is_float

_ALWAYS_FREE = ("input", "carry", "result")
"""An opaque term is not among them: if only one stage rests on it, the other has some other way to compute it."""


def maybe_misplaced(relation: Relation) -> set[Term]:
    """Mosaics, and what is made of them up to the first term that the devices are seen to hold as it is declared.

    A mosaic may repeat itself, as `concatenate([x, x])` does. The proof can then take a tile for an equal one that lies
    elsewhere, and free values would tell the two apart.
    """
    terms = relation.terms
    misplaced = set(terms.mosaics)
    holders: dict[Term, list[FlowNode]] = {}
    for node, value in relation.values.items() if misplaced else ():
        for term in terms_in(value) if value else ():
            holders.setdefault(term, []).append(node)
    for term in terms.applied() if misplaced else ():
        if not misplaced.isdisjoint(term.operands):
            maker = terms.makers[term.number]
            split = split_by(maker.sharding, maker.shape, terms.grid)
            if not (split and any(relation.holds(node, Tile(maker, split)) for node in holders.get(term, ()))):
                misplaced.add(term)
    return misplaced


class FreeValues:
    """For one node of each stage. The `doubted` nodes of the compiled stage, and all after them, are computed.

    So are whole numbers, uneven tiles and masked values, which cannot be just anything. Where that leads too deep,
    `is_shallow` frees these as well. The padding is then NaN, which is never taken for a difference.
    """

    def __init__(
        self,
        relation: Relation,
        original: FlowNode,
        compiled: FlowNode,
        doubted: Collection[FlowNode],
        misplaced: Collection[Term],
        *,
        is_shallow: bool,
    ) -> None:
        self._relation, self._terms, self._is_shallow = relation, relation.terms, is_shallow
        self._opened: set[Term] = set()
        self._misplaced = misplaced
        self._tainted = set(doubted)
        for node in relation.pairing.flow.all_nodes():
            if node.carry and node.carry.loop in relation.inductions:
                is_tainted = node.carry.initial in self._tainted  # the induction then has no first step
            else:
                is_tainted = relation.unrolled_around(node) is not None or not self._tainted.isdisjoint(
                    self._all_sources(node)
                )
            if is_tainted:
                self._tainted.add(node)
        while True:
            ops, compiled_ops = self._cone(original, True), self._cone(compiled, False)
            wanted, used = self._free_terms(ops, True), self._free_terms(compiled_ops, False)
            self._terms.charge(8 + len(compiled_ops) // 2)
            absent = ELEMENTWISE - {node.kind for node in compiled_ops}
            terms = (term for term in wanted | used if term.tag not in _ALWAYS_FREE)
            tied = [term for term in terms if self._may_be_tied(term, wanted, used, absent)]
            if not tied:
                break
            self._opened.add(max(tied, key=lambda term: term.number))
        self.makers: list[FlowNode] = [self._terms.makers[term.number] for term in wanted | used]
        self.ops = ops
        """Of the original, from the free values to the node."""

    def _all_sources(self, node: FlowNode) -> list[FlowNode]:
        """The result of one of the partitioner's loops depends on all that the loop reads."""
        return node.carry.loop.inputs if node.kind == "result" and node.carry else node.operands

    def _may_be_tied(self, term: Term, wanted: set[Term], used: set[Term], absent: Collection[str]) -> bool:
        """Whether one stage may compute what the other takes as given. The two would then differ for no reason.

        The compiled stage cannot compute it through the kinds of op that are `absent` from it.
        """
        if term not in wanted or term not in used:
            return True
        earliest = min(own.number for own in used)
        known: dict[Term, bool] = {}

        def follows(own: Term) -> bool:
            if own not in known:
                mosaic = self._terms.mosaics.get(own)
                operands = terms_in(mosaic) if mosaic else own.operands
                known[own] = (
                    own.number > earliest
                    and (mosaic is not None or self._terms.makers[own.number].kind not in absent)
                    and bool(operands)
                    and all(x.is_known or x in used or follows(x) for x in operands)
                )
            return bool(known[own])

        try:
            return follows(term)
        except RecursionError:
            return False

    def _values(self, is_original: bool) -> Mapping[FlowNode, Value | None]:
        return self._relation.pairing.original.values if is_original else self._relation.values

    def _free(self, node: FlowNode, is_original: bool) -> View | Patchwork | None:
        value = self._values(is_original).get(node)
        if value is None or (not is_original and node in self._tainted):
            return None
        if isinstance(value, Patchwork):  # an uneven tile
            takes_nan = self._is_shallow and is_float(node.type) and value.background is None
            may_be_free = node.kind == "input" or node.carry is not None or takes_nan
            cells = (cell for _, cell in value.pieces)
            return value if may_be_free and all(isinstance(c, View) and self._is_free(c.term) for c in cells) else None
        return value if isinstance(value, View) and self._is_free(value.term) else None

    def _is_free(self, term: Term) -> bool:
        if term.is_known or term in self._opened or term in self._misplaced or isinstance(term.tag, Dilation):
            return False
        if self._is_shallow or not isinstance(term.tag, ScalarOp):
            return True
        is_masked = term.tag.name == "select" and term.operands[0].is_known
        return is_float(self._terms.makers[term.number].type) and not is_masked

    def _cone(self, node: FlowNode, is_original: bool) -> list[FlowNode]:
        return list(walk([node], lambda own: () if self._free(own, is_original) else sources(own)))

    def _free_terms(self, nodes: list[FlowNode], is_original: bool) -> set[Term]:
        return {term for own in nodes if (value := self._free(own, is_original)) for term in terms_in(value)}

    def given(self, draws: Draws, is_original: bool) -> Given:
        def given(node: FlowNode, keys: Array) -> Array | None:
            value = self._free(node, is_original)
            if value is None:
                if node.kind == "input" or (
                    node.carry and (is_original or node.carry.loop in self._relation.inductions)
                ):
                    raise CannotRun("it rests on a value that the proof has not related")
                return None
            devices, index = points_of(keys, node.shape)
            if isinstance(value, View):
                return self._drawn(draws, value, devices, index)
            padding = PADDING if node.kind == "input" or node.carry else np.nan
            return self._drawn_in_pieces(draws, value, devices, index, np.full(devices.shape, padding))

        return given

    def _drawn(self, draws: Draws, view: View, devices: Array, index: list[Array]) -> Array:
        positions = np.array([offset % 2**63 for offset in listed(view.offset, self._terms.grid.devices)], np.int64)[
            devices
        ]
        for at, digits in zip(index, view.dims, strict=True):
            for size, stride in reversed(digits):
                at, digit = np.divmod(at, size)
                positions = positions + digit * stride
        values = draws.values(self._terms.makers[view.term.number], view.term.number, positions)
        return np.clip(values, *view.term.bounds) if view.term.bounds else values

    def _drawn_in_pieces(
        self, draws: Draws, value: Patchwork, devices: Array, index: list[Array], result: Array
    ) -> Array:
        count = self._terms.grid.devices
        for box, view in value.pieces:
            assert isinstance(view, View)
            own = [at - as_array(start, count)[devices] for at, start in zip(index, box.starts, strict=True)]
            is_inside = as_array(box.present, count)[devices] == 1
            for at, size in zip(own, box.sizes, strict=True):
                is_inside &= (at >= 0) & (at < as_array(size, count)[devices])
            result = np.where(is_inside, self._drawn(draws, view, devices, own), result)
        return result
