"""The windows of a convolution, a pooling or a strided slice, as further dimensions of the array they slide over."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from hlolint.analysis.proof.domain.boxes import Box, make_box
from hlolint.analysis.proof.domain.cells import View, rearranged
from hlolint.analysis.proof.domain.digits import Shape, cut
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.patchwork import Piece, Value, assembled, inside, regions_of, shape_of_value
from hlolint.analysis.proof.domain.per_device import PerDevice, clamped
from hlolint.hlo.attributes import WindowDimension

_MOST_SINGLE_WINDOWS = 32


class _Part(NamedTuple):
    """Along one dimension, a range of windows and the range of their taps that lies in one piece."""

    first_window: PerDevice
    windows: PerDevice
    first_tap: PerDevice
    taps: PerDevice


def sliding_windows(value: Value, windows: Sequence[WindowDimension], counts: Shape, one_by_one: bool = False) -> Value:
    """Has the dimensions of the windows' positions, then those of one window. Padding is up to the caller.

    A window that lies across two pieces is unknown, unless there are few and they are taken `one_by_one`.
    """
    pieces = []
    for box, cell in regions_of(value):
        ends = zip(box.starts, box.sizes, shape_of_value(value), windows, counts, strict=True)
        for parts in product(*(_parts(*own, one_by_one) for own in ends)):
            firsts, lengths, first_taps, taps = zip(*parts, strict=True) if parts else ((),) * 4
            if cell and (new := make_box((*firsts, *first_taps), (*lengths, *taps), box.present)):
                slid = rearranged(cell, partial(_slid, windows, box, parts, new.shape))
                pieces += inside([Piece(new._replace(present=box.present), slid)], new)
    return assembled((*counts, *(window.size for window in windows)), pieces)


def _parts(
    start: PerDevice, size: PerDevice, length: int, window: WindowDimension, count: int, one_by_one: bool
) -> Iterator[_Part]:
    stride, step, end = window.stride, window.window_dilation, start + size
    if one_by_one and size != length and window.size > 1 and count <= _MOST_SINGLE_WINDOWS:
        for number in range(count):
            first, last = (clamped(-((number * stride - at) // step), 0, window.size) for at in (start, end))
            yield _Part(number, 1, first, last - first)
    else:
        first, reach = -(-start // stride), (window.size - 1) * step + 1
        yield _Part(first, clamped((end - reach) // stride + 1, 0, count) - first, 0, window.size)


def _slid(windows: Sequence[WindowDimension], box: Box, parts: Sequence[_Part], shape: Shape, view: View) -> View:
    offset, outer, inner = view.offset, [], []
    for axis, (digits, window, part) in enumerate(zip(view.dims, windows, parts, strict=True)):
        count, taps = shape[axis], shape[len(parts) + axis]
        start = part.first_window * window.stride + part.first_tap * window.window_dilation - box.starts[axis]
        if len(digits) > 1 and taps > 1 and (count > 1 or start):
            raise Unrelated("its windows lie across a reshape")
        positions, first = cut(digits, start, count, window.stride)
        outer.append(positions)
        inner.append(cut(digits, 0, taps, window.window_dilation)[0])
        offset += first
    return View(view.term, offset, (*outer, *inner))
