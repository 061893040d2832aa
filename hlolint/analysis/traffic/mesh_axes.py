"""The mesh that a program was written for: named where the dump names it, else inferred."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import prod
from typing import NamedTuple

from hlolint.analysis.traffic.patterns import Pattern, canonical
from hlolint.graph import is_users_mesh
from hlolint.hlo import Mesh, Module, Sharding
from hlolint.hlo.devices import Factor

_MOST_ANNOTATIONS = 2000  # a mesh shows in the first few; a large module repeats them


class MeshAxes(NamedTuple):
    """The axes longer than 1, major first."""

    sizes: tuple[int, ...]
    declared: Mesh | None = None
    """The user's own mesh, if the dump names it."""

    @property
    def names(self) -> tuple[str, ...]:
        if self.declared:
            return tuple(name for name, size in self.declared.axes if size > 1)
        return tuple(f"axis{axis}" for axis in range(len(self.sizes)))

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(prod(self.sizes[axis + 1 :]) for axis in range(len(self.sizes)))

    def axes_of(self, pattern: Pattern) -> tuple[int, ...]:
        """The axes along which the members of a group, or the ends of a pair, differ."""
        digits = list(enumerate(zip(self.sizes, self.strides, strict=True)))
        if (factors := pattern.span) is not None:
            return tuple(
                axis
                for axis, (size, stride) in digits
                if any(low < size * stride and stride < n * low for n, low in factors)
            )
        return tuple(
            axis
            for axis, (size, stride) in digits
            if any(len({member // stride % size for member in group}) > 1 for group in pattern.members)
        )

    def fits(self, pattern: Pattern) -> bool:
        """Whether the groups are exactly some of the axes."""
        return pattern.span == canonical((self.sizes[axis], self.strides[axis]) for axis in self.axes_of(pattern))

    def label(self, pattern: Pattern) -> str:
        """Such as `model`, `data+model` or `part of data`."""
        names = "+".join(self.names[axis] for axis in self.axes_of(pattern))
        if not names:
            return "none"
        return names if self.fits(pattern) or pattern.style == "pairs" else f"part of {names}"

    def refined(self, patterns: Iterable[Pattern]) -> "MeshAxes":
        """The axes cut further, wherever groups run over only part of one."""
        spans = [zip(self.sizes, self.strides, strict=True), *(pattern.span or () for pattern in patterns)]
        return _cut(prod(self.sizes), spans)

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in zip(self.names, self.sizes, strict=True))


def find_mesh(annotated: Module, count: int, patterns: Sequence[Pattern]) -> MeshAxes:
    """`annotated` is the stage with the user's shardings; the patterns are over `count` devices."""
    shardings = _shardings(annotated)
    meshes = [*annotated.shardy_meshes.values(), *(sharding.mesh for sharding in shardings if sharding.mesh)]
    named = [
        MeshAxes(tuple(size for _, size in mesh.axes if size > 1), mesh)
        for mesh in {mesh.axes: mesh for mesh in meshes if _is_the_users(mesh, count)}.values()
    ]
    if named:
        return max(named, key=lambda mesh: sum(map(mesh.fits, patterns)))
    # A sharding splits only whole axes, while the partitioner also makes groups of parts of one.
    spans = [span for sharding in shardings for span in _tile_spans(sharding, count)]
    return _cut(count, spans or [pattern.span or () for pattern in patterns])


def _is_the_users(mesh: Mesh, count: int) -> bool:
    return mesh.count == count and mesh.order.is_identity and is_users_mesh(mesh)


def _shardings(module: Module) -> list[Sharding]:
    carriers = [*module.entry.parameters, module.entry.root, *module.find("custom-call")]
    found = (instruction.sharding for instruction in carriers[:_MOST_ANNOTATIONS])
    return list(dict.fromkeys(leaf for sharding in found if sharding for leaf in sharding.leaves))


def _tile_spans(sharding: Sharding, count: int) -> list[Sequence[Factor]]:
    order = sharding.order
    if order is None or order.count != count or order.factors is None:
        return []
    spans: list[Sequence[Factor]] = []
    stride = count
    for tiles in sharding.tiles:
        stride //= tiles
        along = order.pick([(tiles, stride)])
        if tiles > 1 and not along.is_explicit:
            spans.append(along.factors or ())
    return spans


def _cut(count: int, spans: Iterable[Iterable[Factor]]) -> MeshAxes:
    """Cut 0..count-1 into axes at the ends of each span. An earlier span wins over one that it contradicts."""
    cuts = {1, count}
    for span in spans:
        wanted = cuts | {cut for size, stride in span for cut in (stride, size * stride)}
        if wanted != cuts and max(wanted) == count and all(high % low == 0 for low, high in pairwise(sorted(wanted))):
            cuts = wanted
    return MeshAxes(tuple(high // low for high, low in pairwise(sorted(cuts, reverse=True))))
