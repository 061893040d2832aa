"""A dimension as digits. Index `i` of [(4, 100), (8, 1)] lies at position `i // 8 * 100 + i % 8 * 1` of a term."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

from hlolint.analysis.proof.domain.errors import Unrelated
from hlolint.analysis.proof.domain.per_device import PerDevice, highest

Digit = tuple[int, int]
"""(size, stride). A stride of 0 repeats an element."""
Digits = tuple[Digit, ...]
"""The most significant first, and in the shortest spelling, so that equal dimensions compare equal."""
Dims = tuple[Digits, ...]
Shape = tuple[int, ...]
SharedDigit = tuple[int, tuple[int, ...]]
"""(size, its stride in each of several arrays)."""

_NO_PATTERN = "it takes elements in an order that the proof cannot describe"


def size_of(digits: Iterable[Digit]) -> int:
    return prod([size for size, _ in digits])


@lru_cache(maxsize=4096)
def shape_of(dims: Dims) -> Shape:
    return tuple(map(size_of, dims))


def run(size: int, stride: int) -> Digits:
    return () if size == 1 else ((size, stride),)


def joined(digits: Iterable[Digit]) -> Digits:
    shortest: list[Digit] = []
    for size, stride in digits:
        if size != 1:
            if shortest and shortest[-1][1] == size * stride:
                size *= shortest.pop()[0]
            shortest.append((size, stride))
    return tuple(shortest)


@lru_cache(maxsize=1024)
def repeated(shape: Shape) -> Dims:
    """One element, everywhere."""
    return tuple(run(size, 0) for size in shape)


@lru_cache(maxsize=1024)
def row_major(shape: Shape) -> Dims:
    return tuple(run(size, prod(shape[axis + 1 :])) for axis, size in enumerate(shape))


@lru_cache(maxsize=4096)
def is_repeated(dims: Dims) -> bool:
    return not any(stride for digits in dims for _, stride in digits)


def varied_axes(dims: Dims) -> list[int]:
    return [axis for axis, digits in enumerate(dims) if not is_repeated((digits,))]


@lru_cache(maxsize=1024)
def span(dims: Dims) -> tuple[int, int]:
    """How far the positions reach below and above that of the first element."""
    reaches = [(size - 1) * stride for digits in dims for size, stride in digits]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)


@lru_cache(maxsize=4096)
def regrouped(dims: Dims, shape: Shape) -> Dims:
    """The same elements in the same order, in another shape."""
    rest = list(joined(digit for digits in dims for digit in digits))
    if size_of(rest) != prod(shape):
        raise Unrelated("its shape does not fit its operand's")
    result = []
    for wanted in reversed(shape):
        digits = []
        while wanted > 1:
            size, stride = rest.pop()
            if size > wanted and size % wanted == 0:
                rest.append((size // wanted, stride * wanted))
                size = wanted
            if wanted % size:
                raise Unrelated(_NO_PATTERN)
            digits.append((size, stride))
            wanted //= size
        result.append(tuple(reversed(digits)))
    return tuple(reversed(result))


@lru_cache(maxsize=4096)
def shared_digits(dimensions: tuple[Digits, ...]) -> tuple[SharedDigit, ...]:
    """Splits the digits of equally long dimensions until they have the same sizes."""
    if len(set(map(size_of, dimensions))) > 1:
        raise Unrelated("its operands differ in shape")
    rests = [list(digits) for digits in dimensions]
    shared = []
    while rests and rests[0]:
        size = min(rest[-1][0] for rest in rests)
        strides = []
        for rest in rests:
            own_size, stride = rest.pop()
            if own_size % size:
                raise Unrelated(_NO_PATTERN)
            if own_size > size:
                rest.append((own_size // size, stride * size))
            strides.append(stride)
        shared.append((size, tuple(strides)))
    return tuple(shared[::-1])


@lru_cache(maxsize=4096)
def cut(
    digits: Digits, start: PerDevice, count: int, step: int = 1, used: PerDevice | None = None
) -> tuple[Digits, PerDevice]:
    """The digits of `count` indices from `start` on, and the position of the first. The top digit has no end.

    If only the first `used` of them matter on each device, the others may lie anywhere.
    """
    rest, kept = list(digits), []
    used = count if used is None else used
    position: PerDevice = 0
    while len(rest) > 1 and count > 1 and step % rest[-1][0] == 0:  # digits that the step skips
        size, stride = rest.pop()
        position, start, step = position + start % size * stride, start // size, step // size
    while len(rest) > 1 and step == 1 and count % rest[-1][0] == 0 and not start % rest[-1][0]:  # whole digits
        kept.append(rest.pop())
        count, start, used = count // kept[-1][0], start // kept[-1][0], -(-used // kept[-1][0])
    if count > 1:
        if not rest or (len(rest) > 1 and highest(start % rest[-1][0] + (used - 1) * step) >= rest[-1][0]):
            raise Unrelated(_NO_PATTERN)
        kept.append((count, rest[-1][1] * step))
    while rest:
        size, stride = rest.pop()
        position, start = position + (start % size if rest else start) * stride, start // size
    return joined(reversed(kept)), position


def digits_through(positions: Sequence[int]) -> Digits | None:
    """The digits that count through these positions, from the first on. None if there are none."""
    digits = []
    while len(positions) > 1:
        stride, size = positions[1] - positions[0], 2
        while size < len(positions) and positions[size] - positions[size - 1] == stride:
            size += 1
        firsts, steps = positions[::size], [stride * step for step in range(size)]
        if size < len(positions) and list(positions) != [first + step for first in firsts for step in steps]:
            return None
        digits.append((size, stride))
        positions = firsts
    return tuple(reversed(digits))
