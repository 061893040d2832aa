"""The terminal: styled text on standard output, progress on standard error."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

import click

from hlolint.engine.linting import Progress
from hlolint.report.styled import Styled
from hlolint.report.words import one_line, printable, without_ci_commands

if TYPE_CHECKING:
    from rich.console import Console

_NARROWEST, _WIDEST = 40, 120
_QUIET_SECONDS = 0.5


class Screen:
    """Standard output or standard error. A plain pipe gets 80 columns and no colour, and needs no rich."""

    def __init__(self, color: str = "auto", *, stderr: bool = False) -> None:
        self._file = sys.stderr if stderr else sys.stdout
        has_width = self._file.isatty() or "COLUMNS" in os.environ
        may_have_colour = color == "always" or any(name in os.environ for name in ("FORCE_COLOR", "TTY_COMPATIBLE"))
        self._console = _console(color, stderr=stderr) if has_width or may_have_colour else None
        self.width = min(self._console.width, _WIDEST) if self._console and has_width else 80

    def show(self, text: Styled) -> None:
        """Without rewrapping, so that paths and code can be copied."""
        if self._console is None or self._console.color_system is None:
            self._file.write(without_ci_commands(printable(text.plain)) + "\n")
        else:
            with self._console.capture() as capture:
                self._console.print(text, soft_wrap=True)
            self._file.write(without_ci_commands(capture.get()))


def _console(color: str, *, stderr: bool) -> "Console":
    from rich.console import Console

    is_off = color == "never" or (color == "auto" and bool(os.environ.get("NO_COLOR")))
    target = Console(
        stderr=stderr,
        force_terminal=True if color == "always" else None,
        color_system=None if is_off else "standard" if color == "always" else "auto",
        no_color=False,
        markup=False,
        emoji=False,
        highlight=False,
    )
    target.width = max(target.width, _NARROWEST)  # with COLUMNS=0, rich prints nothing
    return target


def echo(text: str, *, err: bool = False, nl: bool = True) -> None:
    """For plain text that may hold a name from a dump or from the user."""
    click.echo(without_ci_commands(printable(text)), err=err, nl=nl)


@contextmanager
def plug_in_output_on_stderr() -> Iterator[None]:
    """A plug-in's print() must not land in a report. Not for the Python API, since threads share the stream."""
    with redirect_stdout(sys.stderr):
        yield


@contextmanager
def progress_line(verb: str = "linting") -> Iterator[Progress | None]:
    """One line that rewrites itself, on a terminal only, and only after a short delay."""
    if not sys.stderr.isatty():
        yield None
        return
    due = time.monotonic() + _QUIET_SECONDS
    shown = 0

    def update(done: int, total: int, file: str) -> None:
        nonlocal due, shown
        is_large = os.path.isfile(file) and os.path.getsize(file) > 4 << 20
        if time.monotonic() >= due or is_large:
            due = time.monotonic() + 0.1
            line = f"{verb} {done + 1}/{total}: {one_line(os.path.basename(file))}"[:79]
            sys.stderr.write("\r" + line.ljust(shown))
            sys.stderr.flush()
            shown = max(shown, len(line))

    try:
        yield update
    finally:
        if shown:
            sys.stderr.write("\r" + " " * shown + "\r")
