"""The matrix products that several devices compute alike, and the work that follows from them."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from hlolint.analysis import reasons, replication
from hlolint.analysis.copies.alike import first_array, runs_along
from hlolint.analysis.copies.mesh_use import MeshUse, by_kind
from hlolint.analysis.replication import differing_pair, groups_along
from hlolint.analysis.splits import ways_of
from hlolint.analysis.step import Product, launcher_of, products_of
from hlolint.graph import Value, value_graph, walk
from hlolint.hlo import Instruction, Module
from hlolint.hlo.devices import AxisRef
from hlolint.hlo.op_names import is_backward, is_differentiated, primitive
from hlolint.hlo.ops import ALL_GATHERS, COLLECTIVES

_LEAST_SHARE = 0.05  # of all products' time. Less is not worth an exact analysis
_LEAST_SHARE_OF_KIND = 0.002
_NEARLY_ALL = 0.85  # of the FLOPs
_NEGLIGIBLE = 64  # times smaller than the largest result
_SPELLED_OUT = ("fft", "cholesky", "triangular_solve", "eigh", "svd", "qr", "geqrf", "lu", "cumsum")
"""Some backends run these as products. The op is then at fault, and no sharding."""


class Repeat:
    """Products that all devices along the axes compute from the same data."""

    def __init__(self, use: MeshUse, axes: Sequence[AxisRef], products: Sequence[Product]) -> None:
        self._use, self.axes, self.products = use, tuple(axes), products
        self.ways = ways_of(axes)

    @cached_property
    def kinds(self) -> list[Product]:
        """One product for all equal layers, the costliest first."""
        kinds = sorted(by_kind(self.products), key=lambda kind: -sum(product.total_flops for product in kind))
        return [kind[0] for kind in kinds]

    @cached_property
    def flops(self) -> int:
        return sum(product.total_flops for product in self.products)

    @cached_property
    def share_of_flops(self) -> float:
        return self.flops / sum(product.total_flops for product in products_of(self._module))

    @property
    def is_whole_model(self) -> bool:
        return self.share_of_flops > _NEARLY_ALL

    @property
    def _module(self) -> Module:
        return self.products[0].instruction.module

    @cached_property
    def seconds(self) -> float:
        """What a split would save of the products, and of the kernels that work on their results."""
        step = self._use.step
        spent = sum(map(step.seconds_of_product, self.products))
        if self._module is step.module:
            launched = {launcher_of(value.instruction) for value in self._results}
            spent = sum(price.seconds * kernel.runs for op, (kernel, price) in step.kernels.items() if op in launched)
        return spent * (1 - 1 / self.ways)

    @cached_property
    def gathers(self) -> list[Value]:
        """The all-gathers along the axes that feed the products, nearest first."""

        def earlier(value: Value) -> list[Value]:
            return [] if self._is_exchange(value) else [v for v in value.graph.inputs(value) if v.shape.size > 1]

        behind = walk(map(value_graph(self._module).value, (p.instruction for p in self.products)), earlier)
        return [value for value in behind if value.opcode in ALL_GATHERS and self._is_exchange(value)]

    def _is_exchange(self, value: Value) -> bool:
        return value.opcode in COLLECTIVES and any(runs_along(value.instruction, axis) for axis in self.axes)

    @cached_property
    def involved(self) -> set[Instruction]:
        """The ops whose cost the lost axis explains. Some rules read the CPU's final module, so those are in, too."""
        found = {value.instruction for value in (*self._results, *self.gathers, *self._after(self._gathered_batch()))}
        last = self._use.program.last
        if last is not self._module and last.is_partitioned and self._use.program.backend == "cpu":
            graph, sizes = value_graph(last), {product.flops for product in self.products}
            same = [p for p in products_of(last) if p.flops in sizes and self._is_alike(graph.value(p.instruction))]
            twin = Repeat(self._use, self.axes, same)
            found |= twin.involved if same else set()
        return found | set(map(launcher_of, found))

    def _gathered_batch(self) -> list[Value]:
        """Along an axis that splits the data, a healthy program gathers only weights."""
        if not any(map(self._use.arguments.split_data, self.axes)):
            return []
        gathers = map(value_graph(self._module).value, self._module.find(*ALL_GATHERS))
        along = (gather for gather in gathers if self._is_exchange(gather) and gather.operands)
        return [gather for gather in along if reasons.argument_behind(gather.operands[0]) is None]

    def _is_alike(self, value: Value) -> bool:
        module = value.instruction.module
        return all(self._use.alike(axis, module).passes(first_array(value)) for axis in self.axes)

    @cached_property
    def _starts(self) -> list[Value]:
        return [first_array(value_graph(self._module).value(product.instruction)) for product in self.products]

    @cached_property
    def _results(self) -> list[Value]:
        return self._after(self._starts)

    @cached_property
    def _shared_sizes(self) -> set[int]:
        """Of the inputs of the other products. With tensor parallelism, those are copies in a healthy model too."""
        if self.is_whole_model:
            return set()
        others = set(products_of(self._module)) - set(self.products)
        return {operand.shape.size for product in others for operand in product.instruction.operands[:2]}

    def _after(self, starts: Sequence[Value]) -> list[Value]:
        """The values, and what is computed from them and would be split with them."""
        graph = value_graph(self._module)
        forward = [start for start in self._starts if not is_backward(start.instruction.op_name)] or self._starts
        least = max(start.shape.size for start in forward) // _NEGLIGIBLE
        is_gradient = any(is_differentiated(start.instruction.op_name) for start in self._starts)

        def later(value: Value) -> Iterator[Value]:
            for kind, reader, _ in (
                graph.readers(value) if value.shape.size >= least and value.shape.size not in self._shared_sizes else ()
            ):
                name = reader.instruction.op_name
                is_optimizer = is_gradient and name.startswith(("jit(", "pjit(")) and not is_differentiated(name)
                if kind == "read" and not is_optimizer and self._is_alike(reader):
                    yield first_array(reader)

        return list(walk(starts, later))


def repeats_of(use: MeshUse) -> list[Repeat]:
    facts = use.program.first.facts
    if (Repeat, use) not in facts:
        facts[Repeat, use] = _find(use, use.per_device) if use.per_device else []
    repeats: list[Repeat] = facts[Repeat, use]
    return repeats


def _find(use: MeshUse, module: Module) -> list[Repeat]:
    """A quick test of one layer picks the candidates, and the exact analysis decides."""

    def seconds(products: Sequence[Product]) -> float:
        return sum(map(use.step.seconds_of_product, products))

    times = [seconds(kind) for kind in use.local_kinds]
    total = sum(times)
    kinds = [kind for kind, time in zip(use.local_kinds, times, strict=True) if time > total * _LEAST_SHARE_OF_KIND]
    kinds = [kind for kind in kinds if primitive(kind[0].instruction.op_name) not in _SPELLED_OUT]
    exact: replication.Replication | None = None
    found: dict[tuple[Product, ...], list[AxisRef]] = {}
    for axis in use.axes if kinds else ():
        parts = _minor_parts(axis)
        alike = use.alike(parts[-1], module)
        candidates = [product for kind in kinds if alike.passes_product(kind[0].instruction) for product in kind]
        if seconds(candidates) < total * _LEAST_SHARE:
            continue
        exact = exact or replication.Replication(module, use.program.before)
        repeated: dict[AxisRef, list[Product]] = {}
        for product in candidates:
            if part := next((part for part in parts if _is_repeated(exact, product, part, use)), None):
                repeated.setdefault(part, []).append(product)
        for part, products in repeated.items():
            if seconds(products) >= total * _LEAST_SHARE:
                found.setdefault(tuple(products), []).append(part)
    return [Repeat(use, axes, products) for products, axes in found.items()]


def _minor_parts(axis: AxisRef) -> list[AxisRef]:
    """The axis, then what is left of it where a dimension takes only a divisor of its size. The largest first."""
    sizes = (size for size in range(axis.size // 2, 1, -1) if axis.size % size == 0)
    return [axis, *(AxisRef(axis.name, size, axis.stride, axis.size // size) for size in sizes)]


def _is_repeated(exact: "replication.Replication", product: Product, axis: AxisRef, use: MeshUse) -> bool:
    groups = groups_along([axis.factor], use.mesh.count)
    calls = exact.graph.values(product.instruction)
    return not any(differing_pair(exact.state(first_array(call)).may, groups) for call in calls)
