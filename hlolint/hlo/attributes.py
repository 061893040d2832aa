"""Values of attributes, read from their text spelling. Both readers deliver that spelling."""

import re
from functools import lru_cache
from typing import NamedTuple

from hlolint.hlo.errors import HloError
from hlolint.hlo.syntax import brief, integers, strip_comments

CALLEE_KEYS = (
    "body",
    "condition",
    "true_computation",
    "false_computation",
    "branch_computations",
    "select",
    "scatter",
    "to_apply",
    "calls",
    "called_computations",
)
"""In the order of the proto's callee list."""
WITHOUT_MEANING = frozenset(
    (
        *CALLEE_KEYS,
        "channel_id",
        "control-predecessors",
        "frontend_attributes",
        "metadata",
        "origin",
        "sharding",
        "statistics",
    )
)
"""Ops that differ only in these compute the same, if their callees do."""
INDEXING_KEYS = {
    "gather": "offset_dims collapsed_slice_dims start_index_map operand_batching_dims start_indices_batching_dims",
    "scatter": """update_window_dims inserted_window_dims scatter_dims_to_operand_dims input_batching_dims
        scatter_indices_batching_dims""",
}


class WindowDimension(NamedTuple):
    size: int
    stride: int = 1
    low: int = 0
    high: int = 0
    base_dilation: int = 1
    window_dilation: int = 1
    reversed: bool = False


class Alias(NamedTuple):
    """An output that reuses a parameter's buffer."""

    output_index: tuple[int, ...]
    parameter: int
    parameter_index: tuple[int, ...]


def parse_fields(text: str) -> dict[str, str]:
    """`{size=1x4 pad=0_0x3_0}`."""
    return dict(re.findall(r"\b(\w+)\s*=\s*([^\s}]+)", strip_comments(text)))


@lru_cache(maxsize=256)
def parse_window(text: str) -> tuple[WindowDimension, ...]:
    fields = {key: [integers(part) for part in value.split("x")] for key, value in parse_fields(text).items()}
    rank = len(fields.get("size", ()))
    defaults = {"size": (1,), "stride": (1,), "pad": (0, 0), "lhs_dilate": (1,), "rhs_dilate": (1,)}
    columns = []
    for key, default in {**defaults, "rhs_reversal": (0,)}.items():
        column = fields.get(key, [default] * rank)
        if len(column) != rank or any(len(entry) != len(default) for entry in column):
            raise HloError(f"`{key}` does not fit the window {brief(text)}")
        columns.append(column)
    rows = ([number for entry in row for number in entry] for row in zip(*columns, strict=True))
    return tuple(WindowDimension(a, b, c, d, e, f, bool(g)) for a, b, c, d, e, f, g in rows)


def _triples(parts: list[str], last: int, text: str) -> tuple[tuple[int, int, int], ...]:
    rows = [(*integers(part), last) for part in parts]
    if any(len(row) not in (3, 4) for row in rows):
        raise HloError(f"{brief(text)} needs two or three numbers for each dimension")
    return tuple((row[0], row[1], row[2]) for row in rows)


@lru_cache(maxsize=256)
def parse_padding(text: str) -> tuple[tuple[int, int, int], ...]:
    """(low, high, interior) for each dimension."""
    return _triples(text.split("x") if text else [], 0, text)


@lru_cache(maxsize=256)
def parse_slice(text: str) -> tuple[tuple[int, int, int], ...]:
    """(start, limit, stride) for each dimension."""
    return _triples(re.findall(r"\[([^\[\]]*)\]", text), 1, text)


def parse_aliases(text: str) -> tuple[Alias, ...]:
    entries = re.findall(r"\{([\d,\s]*)\}\s*:\s*\(\s*(\d{1,9})\s*,\s*\{([\d,\s]*)\}", text)
    return tuple(Alias(integers(output), int(number), integers(index)) for output, number, index in entries)


def parse_donors(text: str) -> tuple[tuple[int, tuple[int, ...]], ...]:
    entries = re.findall(r"\(\s*(\d{1,9})\s*,\s*\{([\d,\s]*)\}", text)
    return tuple((int(number), integers(index)) for number, index in entries)
