"""What every command that lints does alike: settle the settings, lint, report, and give the exit code."""

import io
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import click

from hlolint.analysis.attribution import using_helpers
from hlolint.cli.output import Screen, echo, plug_in_output_on_stderr, progress_line
from hlolint.dump import DumpFile
from hlolint.dump.files import DumpError
from hlolint.dump.walking import Walker
from hlolint.engine.atomic import write_atomically
from hlolint.engine.linting import run_lint
from hlolint.engine.registry import Registry, load_rules
from hlolint.engine.result import Result
from hlolint.engine.settings import UsageError
from hlolint.wording import plural
from hlolint.workflows import formats
from hlolint.workflows.settings import settle

_TYPED = "hlolint.typed"


class Command(click.Command):
    """Remembers its arguments as they were typed, since reports state them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = f"{ctx.info_name} {shlex.join(args)}".strip()
        return super().parse_args(ctx, args)


def _opened(path: str) -> str | DumpFile:
    try:
        return path if os.path.isdir(path) else Walker(ExitStack()).file(path)
    except DumpError as error:
        raise UsageError(f"{error.problem.file}: {error}") from None


class Gate:
    """`flags` are the values of `options.checking` and, where the command has them, of `options.reporting`.

    `dumps` are the paths that will be linted: no config is taken from inside them. Raises `UsageError`.
    """

    @plug_in_output_on_stderr()
    def __init__(self, flags: Mapping[str, Any], dumps: Sequence[str] = ()) -> None:
        self._flags = flags
        self._outputs = [formats.destination(output) for output in flags.get("outputs", ())]
        self.settings = settle(flags, dumps, _warn)._replace(jobs=flags.get("jobs"))
        click.get_current_context().with_resource(using_helpers(self.settings.helpers))
        if flags.get("write_baseline"):
            self.settings = self.settings._replace(baseline=None, fail_on="never")
        self._refuse_to_overwrite([*dumps, *flags.get("logs", ()), flags.get("config"), self.settings.baseline])
        self.command: str = click.get_current_context().meta.get(_TYPED) or shlex.join(["hlolint", *sys.argv[1:]])
        self.logs = [_opened(path) for path in flags.get("logs", ())]
        self.inputs: list[str | DumpFile] = []
        """What `lint` was last given, with pipes read, so that it can be opened again."""

    @plug_in_output_on_stderr()
    def registry(self) -> Registry:
        return load_rules(self.settings.rule_paths)

    def _refuse_to_overwrite(self, read: Sequence[str | None]) -> None:
        taken = {os.path.realpath(path) for path in read if path}
        for path in filter(None, (*(path for _, path in self._outputs), self._flags.get("write_baseline"))):
            if os.path.isdir(path):
                raise UsageError(f"{path}: is a folder, so it cannot be written")
            if os.path.realpath(path) in taken:
                raise UsageError(f"{path}: this run already reads or writes that file; give each output its own")
            taken.add(os.path.realpath(path))

    @plug_in_output_on_stderr()
    def check_settings(self) -> None:
        """For a command with long work to do before it lints: raises now what `lint` would raise then."""
        run_lint([], self.settings)

    @plug_in_output_on_stderr()
    def lint(self, paths: Iterable[str | DumpFile], *, dump_only: bool = False) -> Result:
        """With ignores and the baseline applied."""
        self.inputs = [read_once(path) for path in paths]
        with progress_line() as progress:
            return run_lint(self.inputs, self.settings, progress, self.logs, dump_only=dump_only)

    @plug_in_output_on_stderr()
    def render(self, name: str, result: Result) -> str:
        return formats.render(name, result, self.inputs, self.settings, self.command)

    def finish(self, result: Result) -> int:
        """Prints the report, writes the files that were asked for, and gives the exit code."""
        # Files first: a reader that closes the pipe early must not cost them.
        remarks = [_attempt(partial(self._write_report, name, path, result)) for name, path in self._outputs]
        accepting = self._flags.get("write_baseline")
        if accepting:
            remarks.append(_attempt(partial(_write_baseline, accepting, result)))
        self._print(result)
        for remark in filter(None, remarks):
            echo(remark, err=True)
        if any(remark.startswith("error:") for remark in remarks):
            return 2
        return result.exit_code(self.settings.fail_on)

    def _print(self, result: Result) -> None:
        name = self._flags.get("output_format", "text")
        if name == "text":
            from hlolint.report import terminal

            screen = Screen(self._flags.get("color", "auto"), stderr=not (result.modules or result.logs))
            screen.show(terminal.render(result, screen.width))
        else:
            if name in formats.DOCUMENTS and isinstance(sys.stdout, io.TextIOWrapper):
                sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
            sys.stdout.write(self.render(name, result))
        sys.stdout.flush()

    def _write_report(self, name: str, path: str, result: Result) -> None:
        write_atomically(path, self.render(name, result))


def _attempt(write: Callable[[], str | None]) -> str:
    """What to tell the user. One file that cannot be written does not stop the others."""
    try:
        return write() or ""
    except UsageError as error:
        return f"error: {error}"


def _write_baseline(path: str, result: Result) -> str:
    from hlolint.engine.baseline import accept_all

    return f"Wrote {plural(accept_all(result, path), 'finding')} to the baseline {path}."


def _warn(message: str) -> None:
    echo(f"warning: {message}", err=True)


def read_once(path: str | DumpFile) -> str | DumpFile:
    if isinstance(path, DumpFile) or (path != "-" and (os.path.isdir(path) or os.path.isfile(path))):
        return path
    try:
        return Walker(ExitStack()).file(path)
    except DumpError:
        return path  # the lint reports it
