"""The time of a kernel, from a roofline."""

from collections.abc import Iterable
from typing import NamedTuple

from hlolint.analysis.step.flops import Product
from hlolint.analysis.step.kernels import Kernel
from hlolint.topology.model import Speed

_KERNEL_SHARE = 0.75
"""Of the rate of a plain product. The best attention kernels reach about 600 TFLOP/s on an H100, and cuBLAS 800."""


class Price(NamedTuple):
    seconds: float
    """Of one run."""
    is_compute_bound: bool


def product_seconds(products: Iterable[Product], speed: Speed) -> float:
    """Of one run of each, if memory keeps up."""
    at_peak = 0.0
    for product in products:
        at_peak += product.flops / speed.peak(product.kind) / (_KERNEL_SHARE if product.is_kernel else 1)
    return at_peak / speed.compute_efficiency


def memory_seconds(size: float, speed: Speed) -> float:
    return size / (speed.memory_bandwidth * speed.memory_efficiency)


def price(kernel: Kernel, speed: Speed) -> Price:
    computing = product_seconds(kernel.products, speed) if kernel.products else 0.0
    moving = memory_seconds(kernel.bytes, speed)
    return Price(max(computing, moving) + speed.launch_seconds, computing > moving)
