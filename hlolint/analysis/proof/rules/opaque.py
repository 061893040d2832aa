"""Ops that the proof does not look into: sorts, kernels, library calls. Equal operands give equal results."""

from collections.abc import Hashable, Sequence
from math import prod

from hlolint.analysis.proof.domain.cells import Cell, View
from hlolint.analysis.proof.domain.charts import Sizes
from hlolint.analysis.proof.domain.digits import Shape, row_major
from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.folds import as_view
from hlolint.analysis.proof.domain.matching import by_name
from hlolint.analysis.proof.domain.patchwork import Patchwork, Value
from hlolint.analysis.proof.domain.per_device import PerDevice, classes_by, per_device
from hlolint.analysis.proof.domain.regions import Application, Labels, aligned_dims, computed
from hlolint.analysis.proof.domain.terms import Terms
from hlolint.analysis.proof.flow import FlowNode
from hlolint.analysis.proof.rules.callees import settings_of
from hlolint.analysis.proof.rules.table import rule
from hlolint.graph import Collective
from hlolint.hlo.dimensions import worked_dimensions


def in_parallel(
    terms: Terms,
    tag: Hashable,
    operands: Sequence[Value],
    labels: Sequence[Labels],
    shape: Shape,
    lanes: PerDevice | None = None,
) -> Value:
    """An op that does the same at each point of the labelled dimensions, to all that lies along the others."""
    parallel = {label for own in labels for label in own}
    core = tuple(1 if axis in parallel else size for axis, size in enumerate(shape))
    roles = tuple(map(tuple, labels))

    def on_cells(cells: Sequence[Cell | None], region: Shape, sizes: Sizes) -> View:
        views = [as_view(terms, cell) for cell in cells]
        points = tuple(size if axis in parallel else 1 for axis, size in enumerate(region))
        cores, starts = [], []
        for view, own in zip(views, labels, strict=True):
            cores.append(tuple(digits for digits, label in zip(view.dims, own, strict=True) if label is None))
            starts.append(View(view.term, view.offset, aligned_dims(view.dims, own, points)))
        term, offset, dims = terms.apply((tag, roles, tuple(cores), core), starts, sizes, prod(core), lanes)
        return View(term, offset, tuple(dims[a] if a in parallel else own for a, own in enumerate(row_major(core))))

    return computed(terms, Application(labels, shape, on_cells), operands)


def along(terms: Terms, tag: Hashable, node: FlowNode, operands: Sequence[Value], core: Sequence[int]) -> Value:
    """For an op whose operands are scalars, or have the dimensions of its result."""
    labels = [None if axis in core else axis for axis in range(len(node.shape))]
    return in_parallel(terms, tag, operands, [labels if own.shape else [] for own in node.operands], node.shape)


def _tag(node: FlowNode, *left_out: str) -> Hashable:
    return settings_of(node.instruction, *left_out), node.part, node.type, tuple(own.type for own in node.operands)


@rule("sort", "fft", "scan")
def _along_named_dimensions(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    if any(len(own.shape) not in (0, len(node.shape)) for own in node.operands) or not node.instruction.attributes:
        return by_identity(terms, node, *operands)
    return along(terms, _tag(node), node, operands, worked_dimensions(node.instruction, 0) or range(len(node.shape)))


@rule("topk")
def _top_k(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    return along(terms, _tag(node), node, operands, [len(node.shape) - 1])


@rule("cholesky", "triangular-solve")
def _on_matrices(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    return along(terms, _tag(node), node, operands, [len(node.shape) - 2, len(node.shape) - 1])


def along_windows(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    core = [axis for axis, window in enumerate(node.instruction.window) if window != type(window)(1)]
    return along(terms, _tag(node), node, operands, core)


def _batch_rank(node: FlowNode) -> int:
    """JAX marks the leading dimensions over which a library call is only repeated."""
    if node.instruction.target.startswith("TopK"):
        return len(node.shape) - 1
    count = node.instruction.frontend_attributes.get("num_batch_dims", "") if node.instruction.has("library") else ""
    return int(count) if count.isdecimal() and len(count) < 3 else 0


def by_identity(terms: Terms, node: FlowNode, *operands: Value) -> Value:
    """The rule of last resort: the same op, on the same whole operands."""
    instruction = node.instruction
    if instruction.gives_new_data:
        raise Unrelated("it can give other results on the same operands")
    if batch := _batch_rank(node):
        labels = [[axis if axis < batch else None for axis in range(len(own.shape))] for own in node.operands]
        tag = _tag(node, "operand_layout_constraints", "output_to_operand_aliasing")
        return in_parallel(terms, tag, operands, labels, node.shape)
    tag, lanes = _tag(node), None
    if instruction.has("collective"):
        tag = _tag(node, "replica_groups", "use_global_device_ids"), Collective(instruction).groups
    if instruction.has("collective") or "has_communication" in (instruction.attribute("backend_config") or ""):
        # Each device's result depends on the others' operands, so it cannot be related on some devices only.
        operands = tuple(by_name(terms, x) for x in operands)
        if any(isinstance(operand, Patchwork) for operand in operands):
            raise Unrelated("it sends values that the original does not compute")
        lanes = per_device(range(terms.grid.devices))
    elif instruction.opcode == "custom-call":
        # A kernel must meet its operands on the same device in both stages, in case it asks where it runs.
        views = [operand for operand in operands if isinstance(operand, View)]
        lanes = classes_by(*(view.offset for view in views)) if len(views) == len(operands) else None
    return in_parallel(terms, tag, operands, [[None] * len(own.shape) for own in node.operands], node.shape, lanes)
