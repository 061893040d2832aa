"""A convolution is a dot of its kernel with the windows of its padded image."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

from hlolint.analysis.proof.domain.cells import ZERO
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.matching import by_name, partly_named
from hlolint.analysis.proof.domain.patchwork import NOTHING_KNOWN, Patchwork, Value, shape_of_value
from hlolint.analysis.proof.domain.reshaping import reshaped
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.domain.windows import sliding_windows
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.contractions import contracted, padded_for
from hlolint.analysis.proof.rules.movement import reversed_along, transposed
from hlolint.analysis.proof.rules.table import rule
from hlolint.hlo.attributes import WindowDimension
from hlolint.hlo.dimensions import convolution_labels

_MOST_PARTIAL_NAMES = 4


@rule("convolution")
def _convolution(terms: Terms, node: FlowNode, image: Value, kernel: Value) -> Value:
    instruction, windows = node.instruction, node.instruction.window
    image_order, kernel_order, result_order = convolution_labels(instruction)
    spatial, rank = "0123456789"[: len(windows)], len(windows)
    batch, features, *extents = (node.shape[result_order.index(label)] for label in f"bf{spatial}")
    batch_groups, feature_groups = (instruction.integer(f"{key}_group_count") or 1 for key in ("batch", "feature"))
    groups, taps = batch_groups * feature_groups, [window.size for window in windows]

    own_windows = [windows[int(label)] if label in spatial else WindowDimension(1) for label in image_order]
    counts = [
        extents[int(label)] if label in spatial else n
        for label, n in zip(image_order, node.operands[0].shape, strict=True)
    ]
    image = padded_for(terms, image, ZERO, own_windows, tuple(counts))
    order = [image_order.index(label) for label in f"bf{spatial}"]
    inputs = node.operands[1].shape[kernel_order.index("i")]

    # The labels count through: batch, group, output feature, positions, and the summed input feature and taps.
    positions, summed = range(3, 3 + rank), range(3 + rank, 4 + 2 * rank)
    labels = [[*((1, 0) if batch_groups > 1 else (0, 1)), summed[0], *positions, *summed[1:]], [1, 2, *summed]]

    def convolved(padded_image: Value, weights: Value) -> Value:
        # In the gradient of a kernel, a masked tile is the window. It then reaches into the image's padding.
        is_masked = _ends_early(weights, [kernel_order.index(label) for label in spatial])
        patches = sliding_windows(padded_image, own_windows, tuple(counts), one_by_one=is_masked)
        patches = transposed(patches, [*order, *(rank + 2 + axis for axis in order)])
        leading = (groups, batch) if batch_groups > 1 else (batch, groups)
        patches = reshaped(patches, (*leading, inputs, *extents, *taps))
        weights = transposed(weights, [kernel_order.index(label) for label in f"oi{spatial}"])
        weights = reversed_along(weights, [2 + axis for axis, window in enumerate(windows) if window.reversed])
        weights = reshaped(weights, (groups, features // groups, inputs, *taps))
        sums = contracted(terms, node, [patches, weights], labels, 3 + rank, is_masked)
        if isinstance(sums, Patchwork) and not any(cell for _, cell in sums.pieces):
            raise Unrelated(NOTHING_KNOWN)
        result = reshaped(sums, (batch, features, *extents))
        return transposed(result, [f"bf{spatial}".index(label) for label in result_order])

    failures = []
    for operands in _convolution_readings(terms, image, kernel):
        try:
            return convolved(*operands)
        except Unrelated as error:
            failures.append(error)
    raise failures[0]


def _ends_early(value: Value, axes: Sequence[int]) -> bool:
    boxes = (box for box, _ in value.pieces) if isinstance(value, Patchwork) else ()
    return any(not box.spans(axis, shape_of_value(value)[axis]) for box in boxes for axis in axes)


def _convolution_readings(terms: Terms, image: Value, kernel: Value) -> Iterator[tuple[Value, Value]]:
    """A masked tile can look like a part of the padded image of another convolution, so its plain form is tried too."""
    named_image, named_kernel = by_name(terms, image), by_name(terms, kernel)
    yield named_image, named_kernel
    if not terms.is_open:
        yield from list(dict.fromkeys(product((named_image, image), (named_kernel, kernel))))[1:]
        yield from ((own, named_kernel) for own in islice(partly_named(terms, image), _MOST_PARTIAL_NAMES))
