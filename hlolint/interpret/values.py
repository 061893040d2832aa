"""How values are held.

An array has one more dimension than its HLO shape, in front: one row for each device, or a single row that all share.
Every float is held as a float64, so that precision is a choice of the arithmetic and not of the storage.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hlolint.hlo import Shape
from hlolint.interpret.errors import unsupported

Array: TypeAlias = NDArray[Any]
Value: TypeAlias = Any
"""An array, a tuple of values, or None for a token."""

_NAMES = {"pred": "bool", "bf16": "bfloat16", "c64": "complex64", "c128": "complex128"}
_IN_NUMPY = ("pred", "f16", "f32", "f64", "c64", "c128", *(f"{sign}{8 << n}" for sign in "su" for n in range(4)))
_BFLOAT16_LIMITS = 2.0**-7, 2.0**-126, (2 - 2.0**-7) * 2.0**127
_PREFIXES = {"s": "int", "u": "uint", "f": "float"}


@cache
def native_dtype(element_type: str) -> np.dtype[Any]:
    """The type as XLA stores it."""
    name = _NAMES.get(element_type) or _PREFIXES.get(element_type[0], "?") + element_type[1:]
    if "e" in element_type and name.startswith("float"):
        name = f"{name[:6]}_{name[6:]}"
    if element_type in _IN_NUMPY:
        return np.dtype(name)
    import ml_dtypes  # it can take a second to load, so the common types do without it

    scalar = getattr(ml_dtypes, name, None)
    if not isinstance(scalar, type):
        raise unsupported(f"the element type `{element_type[:20]}`")
    return np.dtype(scalar)


def is_float(element_type: str) -> bool:
    """Complex types included."""
    return element_type[0] in "fbc"


@cache
def held_dtype(element_type: str) -> np.dtype[Any]:
    native = native_dtype("f32" if element_type == "bf16" else element_type)
    if is_float(element_type):
        return np.dtype(np.complex128 if element_type[0] == "c" else np.float64)
    return native if native.kind in "biu" else np.dtype(np.int8 if element_type[0] == "s" else np.uint8)


@cache
def float_limits(element_type: str) -> tuple[float, float, float]:
    """(the spacing of numbers near 1, the smallest normal number, the largest number)."""
    if element_type == "bf16":
        return _BFLOAT16_LIMITS
    info: Any = (np if element_type in _IN_NUMPY else import_module("ml_dtypes")).finfo(native_dtype(element_type))
    return float(info.eps), float(info.smallest_normal), float(info.max)


def integer_range(shape: Shape) -> tuple[int, int]:
    span = 1 << shape.bits
    return (-span // 2, span // 2 - 1) if shape.element_type[0] == "s" else (0, span - 1)


def rounded(array: Array, element_type: str) -> Array:
    """To the nearest values that the type has."""
    if element_type != "bf16":
        return array.astype(native_dtype(element_type)).astype(held_dtype(element_type))
    bits = array.astype(np.float32).view(np.uint32)
    to_even = (bits >> np.uint32(16)) & np.uint32(1)
    nearest = ((bits + np.uint32(0x7FFF) + to_even) & np.uint32(0xFFFF0000)).view(np.float32)
    return np.where(np.isnan(array), array, nearest.astype(np.float64))


def wrapped(array: Array, shape: Shape) -> Array:
    """For integers of fewer bits than the byte that holds them."""
    spare = array.dtype.type(8 - shape.bits)
    return np.right_shift(np.left_shift(array, spare), spare)  # type: ignore[no-any-return]


def filled(shape: Shape, number: int = 0) -> Value:
    arrays = (
        np.full((1, *s.dims), number).astype(held_dtype(s.element_type)) if s.is_array else None for s in shape.leaves
    )
    return nested(shape, arrays)


def leaves(value: Value) -> list[Any]:
    return [leaf for element in value for leaf in leaves(element)] if isinstance(value, tuple) else [value]


def nested(shape: Shape, arrays: Iterable[Any]) -> Value:
    """The reverse of `leaves`."""

    def take(part: Shape, rest: Iterator[Any]) -> Value:
        return tuple(take(element, rest) for element in part.elements) if part.is_tuple else next(rest)

    return take(shape, iter(arrays))


def map_leaves(function: Callable[..., Array], *values: Value) -> Value:
    if isinstance(values[0], tuple):
        return tuple(map_leaves(function, *parts) for parts in zip(*values, strict=True))
    return None if values[0] is None else function(*values)


def one_or_tuple(shape: Shape, arrays: Sequence[Value]) -> Value:
    return tuple(arrays) if shape.is_tuple else arrays[0]


def with_rows(array: Array, rows: int) -> Array:
    return array if len(array) == rows else np.broadcast_to(array, (rows, *array.shape[1:]))


def same_rows(arrays: Sequence[Array]) -> list[Array]:
    rows = max(map(len, arrays))
    return [with_rows(array, rows) for array in arrays]


def per_row(array: Array, rank: int) -> Array:
    """A scalar, shaped so that it broadcasts against arrays of this HLO rank."""
    return array.reshape(len(array), *(1,) * rank)


def along(vector: Array, axis: int, ndim: int) -> Array:
    """The vector, laid along one axis of `ndim`."""
    return vector.reshape([len(vector) if position == axis else 1 for position in range(ndim)])


def sliced(array: Array, *parts: Any) -> Array:
    """A view that keeps all rows, with `parts` for the HLO dimensions."""
    view: Array = array[(slice(None), *parts)]
    return view


def permuted(array: Array, order: Iterable[int]) -> Array:
    """Transposes the HLO dimensions."""
    return array.transpose(0, *(axis + 1 for axis in order))
