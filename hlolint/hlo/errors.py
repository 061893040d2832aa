"""The one error that reading HLO raises, and the limits past which it refuses."""

MAX_NESTING = 100
MAX_DEVICES = 1 << 20
MAX_LINE_BYTES = 64 << 20


class HloError(Exception):
    """Input that is no valid HLO. Reading is lazy, so any accessor of the IR can raise it."""

    def __init__(self, message: str, *, line: int | None = None, offset: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.line = line
        self.offset = offset
        self.file: str | None = None


def check_device_count(count: int) -> int:
    if count > MAX_DEVICES:
        shown = f"{count:,}" if count < 10**30 else "more than 10^30"
        raise HloError(f"{shown} devices is over the limit of {MAX_DEVICES:,}")
    return count


def too_deep(offset: int | None = None) -> HloError:
    return HloError(f"nesting is deeper than the limit of {MAX_NESTING} levels", offset=offset)
