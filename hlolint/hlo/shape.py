"""Shapes and layouts, and their text form."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

from hlolint.hlo.errors import MAX_NESTING, HloError, too_deep
from hlolint.hlo.syntax import brief, end_of_brackets, integers, skip_space
from hlolint.patterns import deferred

_ARRAY = deferred(r"([a-z]\w*)\s*\[((?:[\d,\s?]|<=|/\*[^*]*\*/)*)\]")
_LAYOUT_START = deferred(r"\{|\s*\{(?=\s*[\d:])")
_PRINTED_ARRAY = deferred(r'(?:/\*index=\d+\*/)?([a-z]\w*\[[\d,]*\](?:\{[^{}"/]*\})?)(?:, |(?=\))|\Z)')
_MAX_RANK = 1000
HOST_MEMORY = 5
"""The memory space of an array that is offloaded to the host."""


class Layout(NamedTuple):
    minor_to_major: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...] = ()
    element_bits: int = 0
    memory_space: int = 0

    def __str__(self) -> str:
        extras = "T" + "".join(f"({','.join(map(str, tile))})" for tile in self.tiles) if self.tiles else ""
        if self.element_bits:
            extras += f"E({self.element_bits})"
        if self.memory_space:
            extras += f"S({self.memory_space})"
        if not extras and not self.minor_to_major:
            return ""
        return "{" + ",".join(map(str, self.minor_to_major)) + (f":{extras}" if extras else "") + "}"


class Shape:
    """An array, a token or a tuple. Equal shapes may differ in layout. A dynamic dimension holds its bound."""

    def __init__(
        self,
        element_type: str,
        dims: tuple[int, ...] = (),
        layout: Layout | None = None,
        elements: tuple["Shape", ...] = (),
        dynamic: tuple[int, ...] = (),
    ) -> None:
        if len(dims) > _MAX_RANK:
            raise HloError(f"a shape has {len(dims):,} dimensions, over the limit of {_MAX_RANK:,}")
        self.element_type = element_type
        self.dims = dims
        self.rank = len(dims)
        self.layout = layout or Layout(tuple(reversed(range(len(dims)))))
        self.elements = elements
        self.dynamic = dynamic
        self.is_tuple = element_type == "tuple"
        self.is_array = element_type not in ("tuple", "token", "opaque", "buffer", "unknown")
        self.size: int = min(prod(dims), 1 << 256) if self.is_array else 0
        self.bits = _bits_of(element_type)
        """The width of one element."""
        self.bytes: int = sum([own.bytes for own in elements]) if elements else (self.size * self.bits + 7) // 8
        """The size of the data, without the padding that tiles add."""
        self._key: tuple[object, ...] = (element_type, dims, dynamic, *[own._key for own in elements])

    @property
    def leaves(self) -> tuple["Shape", ...]:
        return self._leaves if self.is_tuple else (self,)

    @cached_property
    def _leaves(self) -> tuple["Shape", ...]:
        return tuple([leaf for _, leaf in self._indexed_leaves])

    @cached_property
    def leaf_numbers(self) -> dict[tuple[int, ...], int]:
        return {path: number for number, (path, _) in enumerate(self.indexed_leaves())}

    def indexed_leaves(self) -> Iterator[tuple[tuple[int, ...], "Shape"]]:
        return iter(self._indexed_leaves if self.is_tuple else [((), self)])

    @cached_property
    def _indexed_leaves(self) -> list[tuple[tuple[int, ...], "Shape"]]:
        elements = enumerate(self.elements)
        return [((position, *index), leaf) for position, own in elements for index, leaf in own.indexed_leaves()]

    def spell(self, *, layout: bool = False) -> str:
        if self.is_tuple or self.elements:
            inner = ", ".join(element.spell(layout=layout) for element in self.elements)
            return f"({inner})" if self.is_tuple else f"b({inner})"
        dims = (
            (f"<={size}" if size else "?") if axis in self.dynamic else str(size) for axis, size in enumerate(self.dims)
        )
        return f"{self.element_type}[{','.join(dims)}]{self.layout if layout else ''}"

    @cached_property
    def _text(self) -> str:
        return self.spell()

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Shape({self._text})"

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Shape) and self._key == other._key)

    def __hash__(self) -> int:
        return hash(self._key)


@lru_cache(maxsize=64)
def _bits_of(element_type: str) -> int:
    width = re.search(r"\d{1,3}", element_type)
    return int(width[0]) if width else 8


UNKNOWN = Shape("unknown")
"""Stands where hand-written text leaves a shape to be inferred."""


def tuple_of(elements: tuple[Shape, ...]) -> Shape:
    return Shape("tuple", elements=elements)


@lru_cache(maxsize=4096)
def parse_shape(text: str) -> Shape:
    if (printed := _PRINTED_ARRAY.match(text)) and printed[1] == text:
        return _parse_array(text)
    shape, end = read_shape(text, 0)
    if skip_space(text, end) < len(text):
        raise HloError(f"{brief(text)} is not a shape")
    return shape


def end_of_shape(text: str, position: int) -> int | None:
    """Where the shape at `position` ends, or None if there is none."""
    if text.startswith(("(", "b("), position):
        return end_of_brackets(text, text.index("(", position))
    array = _ARRAY.match(text, position)
    if not array:
        return None
    layout = _LAYOUT_START.match(text, array.end())
    return end_of_brackets(text, layout.end() - 1) if layout else array.end()


def read_shape(text: str, position: int, depth: int = 0) -> tuple[Shape, int]:
    if depth > MAX_NESTING:
        raise too_deep()
    position = skip_space(text, position)
    if not text.startswith(("(", "b("), position):
        end = end_of_shape(text, position)
        if end is None:
            raise HloError(f"expected a shape, found {brief(text[position:])}")
        return _parse_array(text[position:end]), end
    kind = "tuple" if text[position] == "(" else "buffer"
    position = skip_space(text, text.index("(", position) + 1)
    elements = []
    while not text.startswith(")", position):
        if printed := _PRINTED_ARRAY.match(text, position):
            elements.append(_parse_array(printed[1]))
            position = printed.end()
            continue
        element, position = read_shape(text, position, depth + 1)
        elements.append(element)
        position = skip_space(text, position)
        if text.startswith(",", position):
            position += 1
        elif not text.startswith(")", position):
            raise HloError(f"expected `,` or `)` in a tuple shape, found {brief(text[position:])}")
    return Shape(kind, elements=tuple(elements)), position + 1


@lru_cache(maxsize=4096)
def _parse_array(text: str) -> Shape:
    element_type, _, rest = text.partition("[")
    listed, _, layout = rest.partition("]")
    sizes = listed.split(",") if listed.strip() else []
    dims = tuple([(integers(size) or (0,))[0] for size in sizes])
    dynamic = tuple([axis for axis, size in enumerate(sizes) if "<" in size or "?" in size])
    return Shape(element_type.strip(), dims, _parse_layout(layout) if layout else None, dynamic=dynamic)


@lru_cache(maxsize=256)
def _parse_layout(text: str) -> Layout:
    order, _, extras = text.partition(":")
    if not extras:
        return Layout(integers(order))
    extras = extras.partition("P(")[0]  # a nested physical shape has a layout of its own
    tiles = re.search(r"T((?:\([^()]*\))+)", extras)
    numbers = dict(re.findall(r"(?<![A-Z])([ES])\((\d{1,9})\)", extras))
    return Layout(
        integers(order),
        tuple(integers(tile.replace("*", "-1")) for tile in tiles[1].split(")(")) if tiles else (),
        int(numbers.get("E", 0)),
        int(numbers.get("S", 0)),
    )
