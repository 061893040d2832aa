"""Figures as people read them."""

from collections.abc import Sequence


def format_bytes(size: float) -> str:
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]
    while abs(size) >= 1024 and len(units) > 1:
        size /= 1024
        del units[0]
    digits = 0 if abs(size) >= 100 else 1
    return f"{size:.{digits}f}".removesuffix(".0") + f" {units[0]}"


def plural(count: int, noun: str, nouns: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else nouns or noun + 's'}"


def format_ids(ids: Sequence[int], most: int = 16) -> str:
    """`0,2,4`, with the middle left out of a long list."""
    if len(ids) <= most:
        return ",".join(map(str, ids))
    return ",".join([*map(str, ids[: most - 2]), "...", str(ids[-1])])


def cut_to(text: str, width: int) -> str:
    return text if len(text) <= width else text[: max(width - 3, 1)] + "..."
