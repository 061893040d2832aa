"""The FLOPs of the common attention kernels, from their shapes."""

import re
from functools import lru_cache

from hlolint.hlo import Instruction
from hlolint.hlo.syntax import integers
from hlolint.patterns import deferred

_PALLAS_KERNEL = deferred(r"(?:splash|flash)_m[hq]a_(?:bwd_)?(fwd|dq|dkv)")
_PRODUCTS = {"fwd": 2, "dq": 3, "dkv": 4, "bwd": 5}
"""How many products of the size of `q @ k.T` each kernel runs. The backward ones compute the scores again."""


def attention_flops(call: Instruction) -> int:
    """0 for any other call. A causal mask halves the work, since the kernels skip the blocks that it hides."""
    if not call.has("attention"):
        return _pallas_flops(call)
    config = call.attribute("backend_config") or ""
    products = _PRODUCTS["bwd" if "backward" in call.target.lower() else "fwd"]
    if scores := re.search(r"intermediate_tensor_shape.*?dimensions\W+([^\]]*)\]", config):  # cuDNN
        keys = integers(scores[1].replace('"', ""))[-1:]
        return _flops(products, call.operands[0].shape.size, sum(keys), is_causal='CAUSAL"' in config)
    return _transformer_engine_flops(products, config)


@lru_cache(maxsize=16)
def _transformer_engine_flops(products: int, config: str) -> int:
    stated = {key: int(number) for key, number in re.findall(r"(\w+) = (\d{1,18}) :", config)}
    queries = stated.get("input_batch", 0) * stated.get("attn_heads", 0) * stated.get("q_max_seqlen", 0)
    width = stated.get("head_dim") or (stated.get("qk_head_dim", 0) + stated.get("v_head_dim", 0)) // 2
    return _flops(products, queries * width, stated.get("kv_max_seqlen", 0), is_causal=stated.get("mask_type", 0) > 1)


def _pallas_flops(call: Instruction) -> int:
    """JAX's own kernels for TPUs take queries and keys as [..., position, feature], after their tables of blocks."""
    kernel = _PALLAS_KERNEL.search(call.op_name)
    shapes = [operand.shape for operand in call.operands] if kernel else []
    floats = [shape for shape in shapes if shape.rank > 1 and shape.element_type.startswith(("f", "bf"))]
    if not kernel or len(floats) < 3:
        return 0
    has_block_mask = any(shape.element_type == "s8" for shape in shapes)
    # Splash attention computes a causal or a local mask from the queries' positions, which are its last operand.
    is_causal = has_block_mask and shapes[-1].element_type == "s32" and shapes[-1].rank == 2
    return _flops(_PRODUCTS[kernel[1]], floats[0].size, floats[1].dims[-2], is_causal=is_causal)


def _flops(products: int, query_elements: int, keys: int, *, is_causal: bool) -> int:
    return 2 * products * query_elements * keys // (2 if is_causal else 1)
