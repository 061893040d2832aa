"""The indices of gathers, scatters and dynamic slices, as the original has them."""

from typing import NamedTuple

from hlolint.analysis.proof.domain.boxes import whole, with_range
from hlolint.analysis.proof.domain.cells import INDEX, Cell, Guarded, RangeTest, Shifted, View, numbers
from hlolint.analysis.proof.domain.digits import is_repeated, run, span, varied_axes
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.known import affine
from hlolint.analysis.proof.domain.matching import opened
from hlolint.analysis.proof.domain.patchwork import Piece, Value, assembled, inside, regions_of, shape_of_value, window
from hlolint.analysis.proof.domain.per_device import DeviceTable, PerDevice, clamped, filled, highest, lowest, where
from hlolint.analysis.proof.domain.reshaping import reshaped
from hlolint.analysis.proof.domain.scalar_ops import ScalarOp, integer_range
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.elementwise import elementwise


class Counting(NamedTuple):
    """An index that counts up by one along one dimension, as an iota does."""

    axis: int
    start: PerDevice
    length: int


class Index(NamedTuple):
    """The op is given `value - shift`."""

    value: Value
    type: str
    shift: PerDevice | None = None
    """The start of the device's shard, if the partitioner has taken that off."""

    @property
    def known(self) -> View | None:
        """What the op is given, if that is a constant or an iota."""
        if not isinstance(self.value, View) or self.value.term is not INDEX:
            return None
        if self.shift is None:
            return self.value
        return affine(
            ScalarOp("subtract", self.type),
            [self.value, numbers(self.shift, self.value.shape)],
            integer_range(self.type),
        )

    def fixed(self, searches: bool) -> PerDevice | None:
        """The one number that it is on each device. With `searches`, only one that all devices share."""
        known = self.known
        if known is None or not is_repeated(known.dims) or (searches and isinstance(known.offset, DeviceTable)):
            return None
        return known.offset

    def counting(self) -> Counting | None:
        known = self.known
        varied = varied_axes(known.dims) if known else []
        if known is None or len(varied) != 1 or known.dims[varied[0]] != run(known.shape[varied[0]], 1):
            return None
        return Counting(varied[0], known.offset, known.shape[varied[0]])

    def positions(self, size: int) -> View:
        """Those that `value` is compared with, in a dimension of this size."""
        if self.shift is not None:
            low, high = integer_range(self.type) or (0, 0)
            if lowest(self.shift) < low or max(highest(self.shift), 0) + size - 1 > high:
                raise Unrelated("the positions of its shard do not fit the type of its indices")
        return View(INDEX, self.shift or 0, (run(size, 1),))


def in_shard(index: View, shift: PerDevice, size: int) -> RangeTest:
    return RangeTest(index, shift, shift + size - 1)


def as_index(value: Value, kind: str) -> Index:
    """Takes the shift out of its pieces. In an uneven tile, the padding is a known number that was shifted too."""
    regions = regions_of(value)
    shifts = [(cell.by, box.present) for box, cell in regions if isinstance(cell, Shifted)]
    if not shifts:
        return Index(value, kind)
    (shift, _), *others = shifts
    for by, devices in others:
        shift = where(devices, by, shift)

    def unshifted(cell: Cell | None, present: PerDevice) -> View | None:
        if isinstance(cell, Shifted):
            return cell.view if cell.by == filled(shift, present) else None
        if isinstance(cell, View) and cell.term is INDEX:
            return cell._replace(offset=cell.offset + filled(shift, present))
        return None

    pieces = (Piece(box, unshifted(cell, box.present)) for box, cell in regions)
    return Index(assembled(shape_of_value(value), pieces), kind, shift)


def component(terms: Terms, node: FlowNode, indices: Value, number: int) -> Index:
    """One entry of each index vector of a gather or a scatter."""
    shape, vector = node.operands[1].shape, node.instruction.integer("index_vector_dim") or 0
    if vector == len(shape):
        return as_index(indices, node.operands[1].type)
    starts = [number * (axis == vector) for axis in range(len(shape))]
    before, after = shape[:vector], shape[vector + 1 :]
    index = as_index(window(indices, starts, (*before, 1, *after)), node.operands[1].type)
    # The vectors were joined from their entries, and only one stage may know the joined array by its name.
    entry = opened(terms, index.value) if shape[vector] > 1 else index.value
    return index._replace(value=reshaped(entry, (*before, *after)))


def start_of_slice(terms: Terms, index: Index, size: int, length: int) -> Index:
    """The partitioner spells out the clamp that XLA implies, so the original gets that term too.

    A shifted index is left as it is. What is done with it holds only where it lies in the device's shard.
    """
    value = index.value
    if isinstance(value, Guarded) and isinstance(found := value.found, Shifted):
        is_tested = value.test == in_shard(found.view, found.by, size)
        index = as_index(found, index.type) if is_tested else index
    if index.shift is not None:
        if length > 1:
            raise Unrelated("it takes a slice that may lie across two shards")
        return index
    shape, limits = shape_of_value(value), integer_range(index.type) or (0, 0)
    last = min(size - length, limits[1])
    operands = [numbers(0, shape), value, numbers(last, shape)]
    try:
        return index._replace(value=elementwise(terms, ScalarOp("clamp", index.type), limits, operands))
    except Unrelated:
        if terms.is_open or index.known is None:
            raise
        return index._replace(value=_in_range(index.known, last))


def _in_range(known: View, last: int) -> Value:
    """The rows of an iota that lie from 0 to `last`. The others belong to the padding of an uneven tile."""
    rows = [(digits[0][1], axis) for axis, digits in enumerate(known.dims) if len(digits) == 1 and digits[0][1] > 0]
    box = None
    if rows:
        stride, axis = max(rows)
        below, above = span(known.dims[:axis] + known.dims[axis + 1 :])
        first = clamped(-((known.offset + below) // stride), 0, known.shape[axis])
        end = clamped((last - known.offset - above) // stride + 1, 0, known.shape[axis])
        box = with_range(whole(known.shape), axis, first, end - first)
    if box is None:
        raise Unrelated("its indices are out of range")
    return assembled(known.shape, inside(regions_of(known), box))
