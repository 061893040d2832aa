"""Regular groups of devices, from the sizes and strides of their axes."""

Factors = tuple[tuple[int, int], ...]
"""The (size, stride) of each axis along which the members of a group differ."""


def strided_groups(factors: Factors, count: int) -> list[tuple[int, ...]]:
    others, covered = [], 1
    for size, stride in [*sorted(factors, key=lambda factor: factor[1]), (1, count)]:
        others.append((stride // covered, covered))
        covered = stride * size
    offsets = offsets_of(factors)
    return [tuple([first + offset for offset in offsets]) for first in offsets_of(tuple(others))]


def offsets_of(factors: Factors) -> list[int]:
    offsets = [0]
    for size, stride in sorted(factors, key=lambda factor: factor[1]):
        offsets = [step * stride + offset for step in range(size) for offset in offsets]
    return offsets
