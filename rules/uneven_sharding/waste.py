"""What uneven dimensions cost in one step."""

from collections.abc import Sequence
from functools import cached_property
from math import prod

from hlolint.analysis.advice import is_in_shard_map
from hlolint.analysis.attribution import attribution_of
from hlolint.analysis.copies import MeshUse, Repeat, loss_of, repeats_of
from hlolint.analysis.splits import Uneven, overlaps, padded_dimensions, part_size
from hlolint.analysis.step import Product
from hlolint.analysis.traffic import Transfer
from hlolint.api import Instruction, Source

_MOVING = ("all-gather", "all-to-all", "collective-permute")
_THICKEST_HALO = 0.05


class Waste:
    """For the uneven dimensions along the same axes."""

    def __init__(self, use: MeshUse, found: Sequence[Uneven]) -> None:
        self._use, self._step, self._found, self._axes = use, use.step, found, found[0].axes

    @cached_property
    def seconds(self) -> float:
        moving = sum(self._step.seconds_of(transfer.instruction) for transfer in self.transfers)
        return self.padded_share * self._step.busy_seconds + moving + sum(repeat.seconds for repeat in self.repeats)

    @cached_property
    def padded_products(self) -> list[tuple[list[Product], float]]:
        """Each kind of product that works on the padding, with the factor by which that enlarges it."""
        sizes = {found.size for found in self._found if found.is_padded}
        factors = ((kind, self._growth(kind[0].instruction, sizes)) for kind in self._use.product_kinds if sizes)
        padded = [(kind, factor) for kind, factor in factors if factor > 1]
        return sorted(padded, key=lambda pair: -(pair[1] - 1) * _flops(pair[0]))

    def _growth(self, product: Instruction, sizes: set[int]) -> float:
        account = self._use.account
        if is_in_shard_map(product):
            return 1.0
        result = account.graph.values(product)[0]
        for value in (result, *result.operands[:2]):
            uneven = padded_dimensions(value, account.spec(value)) if sizes.intersection(value.shape.dims) else ()
            if factors := [one.growth for one in uneven if one.axes == self._axes and one.size in sizes]:
                return prod(factors)
        return 1.0

    @cached_property
    def padded_share(self) -> float:
        """Of a device's work. The products stand for all of it, since the other ops work on the same arrays."""
        count, kinds = self._use.mesh.count, self._use.product_kinds
        if not kinds:
            return self._padded_share_of_arrays()
        needed = sum(_flops(kind) / (1 if is_in_shard_map(kind[0].instruction) else count) for kind in kinds)
        padding = sum((factor - 1) * _flops(kind) / count for kind, factor in self.padded_products)
        # The shardings of products are inferred. The compiled module shows if XLA found a way round the padding.
        done = self._step.matmul_flops + self._step.kernel_flops
        return max(min(padding, done - needed), 0.0) / max(done, 1)

    def _padded_share_of_arrays(self) -> float:
        """Without products: if most of what the kernels write has the padded size, then the padding's share of that."""
        sizes = {size: found for found in self._found if found.is_padded and (size := self._local_size(found))}
        padding = 0.0
        for op, (kernel, price) in self._step.kernels.items():
            found = next((sizes[shape.size] for shape in op.shape.leaves if shape.size in sizes), None)
            padding += price.seconds * kernel.runs * (1 - 1 / found.growth) if found else 0.0
        return padding / self._step.busy_seconds if padding else 0.0

    def _local_size(self, found: Uneven) -> int:
        """The elements on a device: with the padding, or before the reshape."""
        value = found.value if found.is_padded else found.value.operands[0]
        return part_size(value.shape.dims, self._use.account.spec(value) or ())

    @cached_property
    def transfers(self) -> list[Transfer]:
        """Those that an even split would not need. A gather for a product, say, is there in any case."""
        traffic, names = self._step.traffic, {axis.name for axis in self._axes}
        sizes = set(map(self._local_size, self._found))
        smallest, found = min(sizes), []
        for pattern, transfers in traffic.by_pattern.items():
            if not {traffic.mesh.names[axis] for axis in traffic.mesh.axes_of(pattern)} <= names:
                continue
            leaves_out = pattern.style == "pairs" and len(pattern.members) < traffic.count
            is_part = leaves_out or not traffic.mesh.fits(pattern)
            for transfer in (one for one in transfers if one.kind in _MOVING and not _is_halo(one, smallest)):
                has_size = any(operand.shape.size in sizes for operand in transfer.instruction.operands)
                line = attribution_of(transfer.instruction).source if is_part or has_size else None
                if (has_size and is_part) or (
                    line and (line in self._reshaping or (is_part and line in self._computing))
                ):
                    found.append(transfer)
        return found

    @cached_property
    def _reshaping(self) -> set[Source | None]:
        """The lines that cut, join or reshape an uneven dimension."""
        sizes, lines = {found.size for found in self._found}, set()
        for op in self._use.program.first.find("reshape", "slice", "concatenate", "pad"):
            before = op.operands[0].shape.dims if op.operands else ()
            if any((size in before) != (size in op.shape.dims) for size in sizes):
                lines.add(attribution_of(op).source)
        return lines

    @cached_property
    def _computing(self) -> set[Source | None]:
        return {attribution_of(kind[0].instruction).source for kind, _ in self.padded_products}

    @cached_property
    def repeats(self) -> list[Repeat]:
        if all(found.is_padded for found in self._found):
            return []
        along = (repeat for repeat in repeats_of(self._use) if overlaps(repeat.axes[0], self._axes))
        return [repeat for repeat in along if loss_of(self._use, repeat).uneven]


def _is_halo(transfer: Transfer, shard_size: int) -> bool:
    """Windows and strides need a few rows of a neighbour, however the dimension is split."""
    sent = sum(operand.shape.size for operand in transfer.instruction.operands)
    return transfer.kind == "collective-permute" and sent < _THICKEST_HALO * shard_size


def _flops(products: Sequence[Product]) -> int:
    return sum(product.total_flops for product in products)
