"""Shapes, metadata and constants, from their messages."""

import struct
from functools import lru_cache
from typing import Any

from hlolint.hlo.devices import expand_factors
from hlolint.hlo.errors import HloError
from hlolint.hlo.ir import Values
from hlolint.hlo.proto.schema import HLO
from hlolint.hlo.shape import Layout, Shape
from hlolint.hlo.source import Metadata, Source, StackFrames

_ELEMENT_TYPES = dict(
    enumerate(
        """unknown pred s8 s16 s32 s64 u8 u16 u32 u64 f16 f32 f64 tuple opaque c64 bf16 token c128 f8e5m2 f8e4m3fn s4 u4
        f8e4m3b11fnuz f8e5m2fnuz f8e4m3fnuz s2 u2 f8e4m3 f8e3m4 s1 u1 f4e2m1fn f8e8m0fnu buffer f6e3m2fn
        f6e2m3fn f8e5m3fnu""".split()  # noqa: SIM905
    )
)
_STRUCT_CODES = {"s8": "b", "u8": "B", "s16": "h", "u16": "H", "f16": "e"}


def decode(text: bytes) -> str:
    return text.decode("utf-8", "replace")


@lru_cache(maxsize=4096)
def read_shape(data: bytes) -> Shape:
    return _shape(HLO.parse("Shape", data))


def _shape(message: Any) -> Shape:
    layout = None
    if message.HasField("layout"):
        fields = message.layout
        tiles = tuple(tuple(max(size, -1) for size in tile.ids) for tile in fields.tiles[:])
        layout = Layout(tuple(fields.minor_to_major[:]), tiles, fields.element_bits, fields.memory_space)
    return Shape(
        # A type from a later XLA has no known width, and its name must not suggest one.
        _ELEMENT_TYPES.get(message.element_type, "future"),
        tuple(max(size, 0) for size in message.dims[:]),
        layout,
        tuple(_shape(element) for element in message.elements[:]),
        tuple(axis for axis, dynamic in enumerate(message.dynamic[:]) if dynamic),
    )


@lru_cache(maxsize=1024)
def read_metadata(data: bytes) -> Metadata:
    message = HLO.parse("Metadata", data)
    has_source = message.source_file and message.source_line > 0
    source = Source(decode(message.source_file), message.source_line) if has_source else None
    return Metadata(decode(message.op_name), source, message.frame_id)


def read_frames(data: bytes) -> StackFrames:
    message = HLO.parse("Frames", data)
    return StackFrames(
        dict(enumerate(map(decode, message.files), 1)),
        {number: (row.file, row.line) for number, row in enumerate(message.locations, 1)},
        {number: (row.first, row.second) for number, row in enumerate(message.frames, 1)},
        dict(enumerate(map(decode, message.functions), 1)),
        {number: (row.function, row.column) for number, row in enumerate(message.locations, 1)},
    )


def read_literal(data: bytes) -> Values | None:
    return _literal(HLO.parse("Literal", data))


def _literal(message: Any) -> Values | None:
    shape = read_shape(message.shape)
    if shape.is_tuple:
        elements = [_literal(element) for element in message.elements]
        return None if None in elements else elements
    if not shape.is_array or shape.element_type == "future":
        return None
    values = _elements(getattr(message, shape.element_type), shape)
    if len(values) != shape.size:
        if not values:
            return None
        raise HloError(f"a constant of shape {shape} holds {len(values)} elements")
    order = shape.layout.minor_to_major
    if order == tuple(reversed(range(shape.rank))) or sorted(order) != list(range(shape.rank)):
        return values
    strides, stride = {}, 1
    for axis in order:
        strides[axis], stride = stride, stride * shape.dims[axis]
    return [values[offset] for offset in expand_factors([(size, strides[a]) for a, size in enumerate(shape.dims)])]


def _elements(stored: Any, shape: Shape) -> Values:
    kind = shape.element_type
    if kind in ("c64", "c128"):
        return [complex(*pair) for pair in zip(stored[::2], stored[1::2], strict=False)]
    if not isinstance(stored, bytes):
        return list(stored[:])
    if kind in _STRUCT_CODES or kind == "bf16":
        code = _STRUCT_CODES.get(kind, "H")
        count = len(stored) // struct.calcsize(code)
        numbers = struct.unpack_from(f"<{count}{code}", stored)
        if kind == "bf16":
            numbers = struct.unpack(f"<{count}f", struct.pack(f"<{count}I", *(bits << 16 for bits in numbers)))
        return list(numbers)
    if kind[0] in "su":
        span = 1 << shape.bits
        lowest = -span // 2 if kind[0] == "s" else 0
        return [(byte - lowest) % span + lowest for byte in stored]
    import ml_dtypes
    import numpy as np

    dtype = getattr(ml_dtypes, f"float{kind[1]}_{kind[2:]}")
    return list(np.frombuffer(stored, dtype).astype(float).tolist())
