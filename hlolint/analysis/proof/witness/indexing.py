"""Single elements of gathers and scatters. Their indices are evaluated first, since they say what else is needed."""

from math import prod

import numpy as np

from hlolint.analysis.proof.witness.elements import Elements, Points, Request, Site, Steps, element_rule, points_of
from hlolint.analysis.proof.witness.moving import Index, need, within
from hlolint.hlo.dimensions import index_labels, indexed_dimensions
from hlolint.interpret.errors import CannotRun
from hlolint.interpret.ops.indexing import accumulate
from hlolint.interpret.values import Array

_SIEVE = 1_000_003


def _component(elements: Elements, site: Site, devices: Array, batch: Index, number: int) -> Array:
    """One entry of these index vectors."""
    node = site.node
    indices = node.operands[1 if node.kind == "gather" else len(node.operands) // 2]
    vector = node.instruction.integer("index_vector_dim") or 0
    index = batch if vector == len(indices.shape) else [*batch[:vector], number, *batch[vector:]]
    return elements.at(indices, Points(devices, index), site.trips)


@element_rule("gather")
def _gather(elements: Elements, site: Site, keys: Array) -> Steps:
    node, table = site.node, site.node.operands[0]
    devices, index = points_of(keys, node.shape)
    batch, source = [index[axis] for axis in index_labels(node.instruction)], []
    for size, own in zip(table.shape, indexed_dimensions(node.instruction), strict=True):
        at = (
            batch[own.batch]
            if own.batch is not None
            else np.zeros_like(keys)
            if own.window is None
            else index[own.window]
        )
        if own.component is not None:
            at = at + within(elements, node, _component(elements, site, devices, batch, own.component), size - own.size)
        source.append(at)
    [values] = yield [need(table, devices, source)]
    return values


def _pairs(elements: Elements, wanted: Array, offered: Array) -> tuple[Array, Array]:
    """The positions of all pairs of equal numbers. Far more are offered than wanted, so they are sifted first."""
    order = np.flatnonzero(np.isin(offered % _SIEVE, wanted % _SIEVE, kind="table"))
    order = order[np.argsort(offered[order], kind="stable")]
    first, last = (np.searchsorted(offered[order], wanted, side) for side in ("left", "right"))
    elements.reserve(int((last - first).sum()))
    rows = np.repeat(np.arange(len(wanted)), last - first)
    return rows, order[np.arange(len(rows)) - np.repeat(np.cumsum(last - first) - last, last - first)]


def _hits(elements: Elements, site: Site, keys: Array) -> tuple[Array, list[Array]]:
    """For each update that hits a wanted element: which that is, and the update's index.

    It reads all index vectors that share a device and a batch with a wanted element.
    """
    node, instruction = site.node, site.node.instruction
    dimensions, labels, shape = indexed_dimensions(instruction), index_labels(instruction), node.operands[-1].shape
    devices, index = points_of(keys, node.shape)
    paired = {own.batch: axis for axis, own in enumerate(dimensions) if own.batch is not None}
    paired_sizes = [node.shape[axis] for axis in paired.values()]
    batches, batch_of = np.unique(
        Points(devices, [index[a] for a in paired.values()]).keys(paired_sizes), return_inverse=True
    )
    free = [position for position in range(len(labels)) if position not in paired]
    free_sizes = [shape[labels[position]] for position in free]
    elements.reserve(len(batches) * prod(free_sizes), len(labels) + len(dimensions) + 3)
    owner, free_index = points_of(np.arange(len(batches) * prod(free_sizes)), free_sizes)
    vector_devices, paired_index = points_of(batches[owner], paired_sizes)
    at = dict(zip((*paired, *free), (*paired_index, *free_index), strict=True))
    vectors = [at[position] for position in range(len(labels))]

    # Slices of one element are matched by sorting. Longer ones are sifted afterwards.
    starts, fits, wanted, offered = {}, np.ones(len(owner), bool), batch_of, owner
    for axis, (size, own) in enumerate(zip(node.shape, dimensions, strict=True)):
        if own.batch is None:
            start = (
                np.zeros_like(owner)
                if own.component is None
                else _component(elements, site, vector_devices, vectors, own.component)
            )
            starts[axis] = within(elements, node, start, size - own.size)
            fits &= starts[axis] == start
            if own.size == 1:
                wanted, offered = wanted * size + index[axis], offered * size + starts[axis]
    offered = np.where(fits, offered, -1)
    if instruction.flag("indices_are_sorted") and (np.diff(offered[fits]) < 0).any():
        raise CannotRun("no trial input keeps the program's promise of sorted or unique indices")
    rows, hits = _pairs(elements, wanted, offered)
    for axis, own in enumerate(dimensions):
        if own.batch is None and own.size > 1:
            offset = index[axis][rows] - starts[axis][hits]
            rows, hits = (own_rows[(offset >= 0) & (offset < own.size)] for own_rows in (rows, hits))
    if instruction.flag("unique_indices") and len(np.unique(rows)) < len(rows):
        raise CannotRun("no trial input keeps the program's promise of sorted or unique indices")

    source = {label: vector[hits] for label, vector in zip(labels, vectors, strict=True)}
    source |= {
        own.window: index[a][rows] - starts[a][hits] for a, own in enumerate(dimensions) if own.window is not None
    }
    return rows, [source[axis] for axis in range(len(shape))]


@element_rule("scatter")
def _scatter(elements: Elements, site: Site, keys: Array) -> Steps:
    node, count = site.node, len(site.node.operands) // 2
    with elements.briefly():
        rows, in_updates = _hits(elements, site, keys)
    elements.reserve(len(rows), len(in_updates) + 1)
    values = yield [
        *(Request(own, keys) for own in node.operands[:count]),
        *(need(updates, keys[rows] // prod(node.shape), in_updates) for updates in node.operands[count + 1 :]),
    ]
    targets = [own.copy() for own in values[:count]]
    accumulate(elements.machine, node.instruction.callees[0], targets, rows, values[count:])
    return targets[node.part]
