"""Finds the module inside a binary file. It needs no protobuf runtime, so that sniffing files stays cheap."""

import re

from hlolint.hlo.errors import HloError

_FIELD_1 = 0x0A
_ENTRY_NAME_FIELD = 0x12
_NAME = re.compile(rb"[^\x00-\x1f]+")


def varint_at(data: bytes, position: int) -> tuple[int, int] | None:
    """Its value and its end, or None if it is cut short."""
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    return None


def _descend(data: bytes, start: int, end: int | None) -> tuple[int, int | None] | None:
    """A snapshot has an HloProto in field 1, that has the module there, and the module has its name there."""
    for _ in range(3):
        length = varint_at(data, start + 1) if data[start : start + 1] == bytes([_FIELD_1]) else None
        if length is None:
            return None
        inner, inner_end = length[1], length[1] + length[0]
        if _NAME.fullmatch(data, inner, inner_end) and data[inner_end : inner_end + 1] == bytes([_ENTRY_NAME_FIELD]):
            return start, end
        start, end = inner, inner_end
    return None


def find_module(head: bytes) -> tuple[int, int | None] | None:
    """The span of the HloModuleProto in a file that starts with `head`. No end means the whole file."""
    # An unoptimized snapshot starts with the length of its first message.
    prefix = varint_at(head, 0)
    return _descend(head, 0, None) or (_descend(head, prefix[1], prefix[1] + prefix[0]) if prefix else None)


def module_bytes(data: bytes) -> bytes:
    span = find_module(data)
    if span is None:
        raise HloError("this is not an HLO proto" + ", or it is cut short" * (len(data) < 1024))
    if span[1] is not None and span[1] > len(data):
        raise HloError(f"the file is cut short, as after a crash: it has {len(data):,} of at least {span[1]:,} bytes")
    return data[span[0] : span[1]]
