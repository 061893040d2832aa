"""Reads the op names that frameworks write, such as `jit(step)/transpose(jvp(mlp))/dot_general`."""

import re
from functools import lru_cache
from typing import Literal

Phase = Literal["forward", "backward", "recompute"]

_JITTED = r"\b(?:p?jit|pmap|xla_pmap)\([^()]*\)"
_TRANSFORM = r"\w*\(|\)"
_CONTROL_FLOW = r"while|scan|checkpoint|remat\d?|eval_jaxpr|closed_call|core_call"
_STRUCTURE = (
    rf"{_CONTROL_FLOW}|body|cond|body_pred|branch_\d+_fun|rematted_computation|shard_map|shmap_body"
    r"|custom_[jv][vj]p_call\w*|pallas_call|.*->.*|.*<locals>.*|(?:aten|xla|prim)__[\w.]+|"
)


@lru_cache(maxsize=4096)
def primitive(op_name: str) -> str:
    """The last part. Old versions of JAX follow each part with its parameters, in brackets."""
    if op_name.endswith(")") and ":" in op_name:  # XLA names two merged ops `common/(first:second)`
        op_name = re.sub(r"/\(([^():]*):.*", r"/\1", op_name)
    return re.sub(r"\[[^\[\]]*\](?=/)", "", op_name).partition("[")[0].rpartition("/")[2]


def is_backward(op_name: str) -> bool:
    return "transpose(" in op_name


def is_differentiated(op_name: str) -> bool:
    """Whether the op is in the forward or the backward pass of a gradient."""
    return "jvp(" in op_name


def transforms(op_name: str) -> tuple[str, ...]:
    """The transformations that the op went through, outermost first."""
    return tuple(re.findall(r"\b(jvp|transpose|vmap)\(", op_name.partition(";")[0]))


def phase(op_name: str) -> Phase | None:
    """None outside a gradient, as in the optimizer or in inference."""
    if "rematted_computation" in op_name:
        return "recompute"
    if is_backward(op_name):
        return "backward"
    return "forward" if is_differentiated(op_name) else None


@lru_cache(maxsize=4096)
def is_control_flow(op_name: str) -> bool:
    """Whether it names a loop or a call, and no op inside."""
    return bool(re.fullmatch(_CONTROL_FLOW, primitive(op_name)))


@lru_cache(maxsize=4096)
def scope(op_name: str) -> str | None:
    """The layer's path: the names that the model gave, without the framework's for transforms, control flow and ops."""
    first = re.split(r"[;:]", re.sub(r"\[[^\[\]]*\]", "", op_name))[0]  # XLA joins the names of ops that it merges
    if "/" not in first:
        return None
    parts = re.sub(_TRANSFORM, "", re.sub(_JITTED, "", first.rpartition("/")[0])).split("/")
    path = "/".join(part for part in parts if not re.fullmatch(_STRUCTURE, part))
    # The backward pass of a checkpoint repeats the path that leads to it.
    return (re.sub(r"^(.+)/\1(?=/|$)", r"\1", path) if is_backward(op_name) else path) or None


@lru_cache(maxsize=4096)
def layer_kind(path: str | None) -> str:
    """The same for each of a model's numbered layers."""
    return re.sub(r"\d+", "", path or "")


def argument_name(op_name: str) -> str | None:
    """An entry parameter's name in the user's function, such as `state['w']`. PyTorch/XLA has only its own names."""
    is_users = op_name and "/" not in op_name.partition("[")[0] and "__" not in op_name[:5]
    return op_name.replace("\\'", "'") if is_users else None
