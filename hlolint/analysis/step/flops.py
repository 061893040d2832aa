"""The FLOPs of matrix products, convolutions, and kernels whose cost is known. Other ops are bound by memory."""

import re
from collections.abc import Sequence
from functools import lru_cache
from math import gcd, prod
from typing import NamedTuple

from hlolint.analysis.step.attention import attention_flops
from hlolint.graph import fact, runs_of, value_graph
from hlolint.hlo import Instruction, Module, Shape, op_names
from hlolint.hlo.attributes import WindowDimension
from hlolint.hlo.ops import RESHAPES_AND_CASTS, having
from hlolint.hlo.syntax import integers
from hlolint.patterns import deferred

_STATED_FLOPS = deferred(r"cost_estimate\W[^}]{0,300}?flops\W+(\d{1,30})")
_Types = tuple[tuple[int, str], ...]
"""The width and the name of each operand's type."""
_MOST_TAPS = 1 << 16  # of a wider window, the taps that meet only padding are counted too


class Product(NamedTuple):
    instruction: Instruction
    flops: int
    """Of one run."""
    kind: str
    """The arithmetic that it uses, as `Speed.peak` names it. `tf32` is f32 at the default precision."""
    is_kernel: bool = False
    """Whether it is an attention or Pallas kernel, as against a dot or a convolution."""

    @property
    def runs(self) -> int:
        return runs_of(self.instruction.computation).count

    @property
    def total_flops(self) -> int:
        return self.flops * self.runs


@fact
def products_of(module: Module) -> list[Product]:
    """Of any stage, in the module's order. Before the partitioner, the figures are those of all devices together."""
    reductions = ["reduce"] if module.is_scheduled else []
    found = map(product_of, module.find(*having("contracts"), "custom-call", *reductions))
    return [product for product in found if product and product.total_flops]


def product_of(op: Instruction) -> Product | None:
    if op.has("contracts") and len(operands := op.operands) > 1:
        left, right = operands[0].shape, operands[1].shape
        return Product(op, _contraction_flops(op, left, right), _kind(op, [left, right]))
    if op.opcode == "reduce" and op.operands and op_names.primitive(op.op_name) == "dot_general":
        return _thin_product(op)
    if op.opcode != "custom-call" or op.has("forwards") or not op.operands:
        return None
    stated = _STATED_FLOPS.search(op.attribute("backend_config") or "")
    flops = attention_flops(op) or (int(stated[1]) if stated else 0)
    if not flops:
        return None
    floats = (operand.shape for operand in op.operands if operand.shape.element_type.startswith(("f", "bf")))
    narrowest = sorted((shape for shape in floats if shape.rank > 1), key=lambda shape: shape.bits)[:1]
    return Product(op, flops, _kind(op, narrowest), is_kernel=True)


def _thin_product(reduce: Instruction) -> Product | None:
    """The compiler rewrites a product with a vector as a multiply and a sum."""
    graph = value_graph(reduce.module)
    terms = graph.producer(graph.value(reduce.operands[0]), RESHAPES_AND_CASTS)
    return Product(reduce, 2 * terms.shape.size, _kind(reduce, [terms.shape])) if terms.opcode == "multiply" else None


def _kind(op: Instruction, operands: Sequence[Shape]) -> str:
    settings = op.attribute("algorithm"), op.attribute("operand_precision"), op.attribute("backend_config")
    types = tuple([(shape.bits, shape.element_type) for shape in operands])
    return _arithmetic(" ".join(filter(None, settings)).lower(), types) if any(settings) else _plain_arithmetic(types)


@lru_cache(maxsize=64)
def _plain_arithmetic(types: _Types) -> str:
    return _arithmetic("", types)


def _arithmetic(settings: str, types: _Types) -> str:
    if algorithm := re.search(r"dot_(?:any_)?(bf16|f16|tf32|f32|f64|f8)_(?!\w*_x\d)", settings):
        return algorithm[1]
    bits, name = max(types, key=lambda own: (own[0], own[1] != "pred"), default=(16, "bf16"))
    if name in ("f32", "c64"):
        return "f32" if re.search(r"highest|dot_\w+_x\d", settings) else "tf32"
    if name.startswith(("s", "u", "pred")):
        return "s8" if bits <= 8 else "f32"
    return {"c128": "f64"}.get(name, name if bits > 8 else "f8")


def _contraction_flops(op: Instruction, left: Shape, right: Shape) -> int:
    result = next(iter(op.shape.leaves), op.shape)
    if op.attribute("dim_labels"):
        return _convolution_flops(op, left, right, result)
    contracted = op.integers("lhs_contracting_dims")
    if op.opcode == "custom-call":
        config = op.attribute("backend_config") or ""
        listed = re.search(r"lhs_contracting_dimensions\W+([^\]]*)\]", config)
        last = left.rank - 1 - ('"transpose_a":true' in config)
        contracted = integers(listed[1].replace('"', "")) if listed else (last,)
    if op.opcode == "ragged-dot" and set(op.integers("lhs_ragged_dims")) & set(contracted):
        # Each group takes its own part of the contracted dimension.
        return 2 * result.size * _extent(left, contracted) // max(_extent(result, [0]), 1)
    return 2 * result.size * _extent(left, contracted)


def _extent(shape: Shape, axes: Sequence[int]) -> int:
    return prod([shape.dims[axis] for axis in axes if 0 <= axis < shape.rank])


def _convolution_flops(op: Instruction, image: Shape, kernel: Shape, result: Shape) -> int:
    """Only the taps that meet the input count. A TPU runs a dot as a convolution that is mostly padding."""
    if "BackwardInput" in op.target:  # cuDNN's gradients keep the labels and the window of the forward convolution
        image, result = result, image
    elif "BackwardFilter" in op.target:
        kernel, result = result, kernel
    labels = re.split("_|->", op.string("dim_labels"))
    if len(labels) != 3:
        return 0
    inputs, weights, outputs = (
        dict(zip(own, shape.dims, strict=False)) for own, shape in zip(labels, (image, kernel, result), strict=True)
    )
    taps = (_taps(inputs.get(str(n), 1), outputs.get(str(n), 1), window) for n, window in enumerate(op.window))
    return 2 * outputs.get("b", 1) * outputs.get("f", 1) * weights.get("i", 1) * prod(taps)


@lru_cache(maxsize=1024)
def _taps(length: int, outputs: int, window: WindowDimension) -> int:
    """Along one dimension, the pairs of an output and a place in its window that fall on an element of the input."""
    stride, dilation = max(window.stride, 1), max(window.base_dilation, 1)
    if window.size > _MOST_TAPS:
        return outputs * window.size // dilation
    common = gcd(stride, dilation)
    period, count = dilation // common, 0
    inverse = pow(stride // common, -1, period)
    for place in range(window.size):
        offset = window.low - place * window.window_dilation  # output `o` reads position `o * stride - offset`
        if offset % common == 0:
            first, last = max(-(-offset // stride), 0), min(((length - 1) * dilation + offset) // stride, outputs - 1)
            first += (offset // common * inverse - first) % period
            count += max((last - first) // period + 1, 0)
    return count
