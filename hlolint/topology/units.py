"""Sizes and speeds as people write them."""

import re

_AMOUNT = re.compile(r"\s*(\d{1,18}(?:\.\d+)?)\s*(?:([kKMGT])(i?))?(B|b|bit)\s*(/s|ps)?\s*")


def parse_amount(text: str, *, per_second: bool) -> float | None:
    """Bytes in "16 GiB", or bytes a second in "450 GB/s" or "400 Gb/s". None for anything else."""
    match = _AMOUNT.fullmatch(text)
    if not match or bool(match[5]) != per_second:
        return None
    number, prefix, binary, unit, _ = match.groups()
    if unit != "B" and not per_second:
        return None  # "80 Gb" of memory is a slip for GB, not a count of bits
    power = "KMGT".index(prefix.upper()) + 1 if prefix else 0
    scale: int = (1024 if binary else 1000) ** power
    return float(number) * scale / (1 if unit == "B" else 8) or None


def format_memory(size: int) -> str:
    return f"{size / 2**30:.4g} GiB"


def format_speed(bandwidth: float | None) -> str:
    return "speed unknown" if bandwidth is None else f"{bandwidth / 1e9:.4g} GB/s"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e3), ("us", 1e6), ("ns", 1e9)):
        if seconds * scale >= 0.9995:
            value = seconds * scale
            return f"{value:.0f} {unit}" if value >= 99.95 else f"{value:.3g} {unit}"
    return "0 ns"
