"""Writes a file so that a reader, or a failed run, finds either the old one or the new one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from hlolint.engine.settings import UsageError


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A stream that becomes `path` when the block ends well. Raises `UsageError` if it cannot be written."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else None
        # A pipe or a device must stay one, and others may be writing to what /dev/stdout leads to.
        if mode is not None and (not stat.S_ISREG(mode) or path.startswith(("/dev/std", "/dev/fd/"))):
            with open(path, "ab") as stream:
                yield stream
            return
        target = os.path.realpath(path)  # a link stays a link
        if mode is not None and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        draft = os.path.join(os.path.dirname(target), f".hlolint-{os.urandom(6).hex()}.tmp")
        try:
            with open(draft, "xb") as stream:
                if mode is not None:
                    os.chmod(draft, stat.S_IMODE(mode))
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            os.replace(draft, target)
        finally:
            with suppress(OSError):
                os.remove(draft)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror or error}") from None


def write_atomically(path: str, content: str | bytes) -> None:
    with replacing(path) as stream:
        stream.write(content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content)
