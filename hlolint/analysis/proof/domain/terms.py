"""The table of terms. The original adds to it, and the partitioned stage may only look terms up."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import TYPE_CHECKING, Any

from hlolint.analysis.proof.domain.cells import Term, View
from hlolint.analysis.proof.domain.charts import (
    Overhang,
    Sizes,
    chart_by_lanes,
    chart_of,
    locate,
    operand_positions,
    overhang,
)
from hlolint.analysis.proof.domain.digits import Dims, Shape, row_major
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.per_device import PerDevice
from hlolint.graph import DeviceGrid
from hlolint.interpret.cost import Meter

if TYPE_CHECKING:
    from hlolint.analysis.proof.domain.patchwork import Patchwork

STEP = 20_000
"""The work of relating one instruction, or one more piece of one."""
_MOST_SHIFTS = 32
NO_SUCH_OP = "the original has no such op on these operands"
OTHER_ELEMENTS = "it combines other elements than the original's op does"


def _columns(views: Sequence[View]) -> tuple[tuple[Term, ...], tuple[PerDevice, ...], tuple[Dims, ...]]:
    terms, offsets, dims = zip(*views) if views else ((), (), ())  # noqa: B905
    return terms, offsets, dims


class TooLong(Unrelated):
    """The last tiles of an uneven split go on with elements that the original leaves out, as after `x[:-1]`."""

    def __init__(self, found: Overhang) -> None:
        super().__init__(OTHER_ELEMENTS)
        self.overhang = found


class Terms:
    def __init__(self, grid: DeviceGrid, meter: Meter) -> None:
        self.grid = grid
        self.meter = meter
        self.is_open = True
        """Whether the original is being read, so that terms may be added."""
        self.maker: Any = None
        """The node that is being read."""
        self.makers: list[Any] = []
        """For each term, by its number, the node that made it."""
        self.mosaics: dict[Term, Patchwork] = {}
        """What each joined or padded array of the original is made of."""
        self.mosaics_with: dict[Term, list[View]] = {}
        self.reduced: set[Term] = set()
        """Those that the original sums up, or reduces otherwise."""
        self.dilated_rows: dict[tuple[Term, int], int] = {}
        """For a term and a gap, the stride of the rows that the original puts the gap between."""
        self._table: dict[tuple[Hashable, tuple[Term, ...]], list[Term]] = {}

    def charge(self, steps: int = 1) -> None:
        self.meter.charge(steps * (STEP + 10 * self.grid.devices))

    def _numbered(self, term: Term) -> Term:
        self.makers.append(self.maker)
        return term

    def fresh(self, tag: str, shape: Shape, lanes: PerDevice = 0) -> View:
        """An array that nothing is known about, but that the devices of one lane agree on it."""
        return View(self._numbered(Term(tag, len(self.makers))), lanes * prod(shape), row_major(shape))

    def applied(self) -> list[Term]:
        """Those that are made of others, each after its operands."""
        return sorted((term for alike in self._table.values() for term in alike), key=lambda term: term.number)

    def find(self, tag: Hashable, operands: Sequence[View], sizes: Sizes = None) -> View | None:
        """The op `tag`, applied element by element, if the original has computed all of these elements.

        Both stages take the first term that fits, so they agree where several do.
        """
        terms, offsets, dims = _columns(operands)
        for tried, term in enumerate(self._table.get((tag, terms), ())):
            if tried % 4 == 3:
                self.charge()
            if term.chart and (found := locate(term.chart, offsets, dims, sizes)):
                return View(term, *found)
        return None

    def overhang(self, tag: Hashable, operands: Sequence[View]) -> Overhang | None:
        """A stencil has one term for each shift, and a tile overhangs most of them."""
        terms, offsets, dims = _columns(operands)
        charts = [term.chart for term in self._table.get((tag, terms), ())[:_MOST_SHIFTS] if term.chart]
        self.charge(len(charts) // 4)
        found = filter(None, (overhang(chart, offsets, dims) for chart in charts))
        return max(found, key=lambda own: own.is_flush, default=None)

    def apply(
        self,
        tag: Hashable,
        operands: Sequence[View],
        sizes: Sizes = None,
        core: int = 1,
        lanes: PerDevice | None = None,
    ) -> View:
        """Finds the term, or adds it. The op gives `core` elements at each point, which follow each other."""
        return self.find(tag, operands, sizes) or self.add(tag, operands, sizes, core, lanes)

    def add(
        self,
        tag: Hashable,
        operands: Sequence[View],
        sizes: Sizes = None,
        core: int = 1,
        lanes: PerDevice | None = None,
    ) -> View:
        """A term that `find` does not know. After the original, it says why there is none."""
        terms, offsets, dims = _columns(operands)
        if not self.is_open:
            if too_long := self.overhang(tag, operands):
                raise TooLong(too_long)
            raise Unrelated(OTHER_ELEMENTS if (tag, terms) in self._table else NO_SUCH_OP)
        chart = chart_of(offsets, dims, core) if lanes is None else chart_by_lanes(offsets, dims, core, lanes)
        located = locate(chart, offsets, dims, sizes)
        if located is None:
            raise Unrelated("it reads elements in an order that the proof cannot describe")
        term = self._numbered(Term(tag, len(self.makers), terms, chart))
        self._table.setdefault((tag, terms), []).append(term)
        return View(term, *located)


def operands_of(view: View) -> list[View] | None:
    """The elements that an elementwise term or a reduction made these of."""
    chart, operands = view.term.chart, []
    for number, term in enumerate(view.term.operands):
        found = chart and operand_positions(chart, number, view.offset, view.dims)
        if not found:
            return None
        operands.append(View(term, *found))
    return operands or None
