"""What every command that lints does alike: settle the settings, lint, report, and give the exit code."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import click

from hlolint.api import Finding
from hlolint.cli.output import console, progress_line, show, width_of
from hlolint.dump import DumpFile
from hlolint.dump.files import DumpError
from hlolint.dump.walking import Walker
from hlolint.engine.atomic import write_atomically
from hlolint.engine.linting import run_lint
from hlolint.engine.result import Result
from hlolint.engine.settings import Settings, UsageError
from hlolint.workflows import formats

_TYPED = "hlolint.typed"


class Command(click.Command):
    """Remembers its arguments as they were typed, since reports state them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = f"{ctx.info_name} {shlex.join(args)}".strip()
        return super().parse_args(ctx, args)


def _opened(path: str) -> DumpFile:
    try:
        return Walker(ExitStack()).file(path)
    except DumpError as error:
        raise UsageError(f"{error.problem.file}: {error}") from None


class Gate:
    """`flags` are the values of `options.checking` and, where the command has them, of `options.reporting`.

    `dumps` are the paths that will be linted: no config is taken from inside them. Raises `UsageError`.
    """

    def __init__(self, flags: Mapping[str, Any], dumps: Sequence[str] = ()) -> None:
        self._flags = flags
        self._outputs = [formats.destination(output) for output in flags.get("outputs", ())]
        self.settings = Settings(**{key: flags[key] for key in Settings._fields if flags.get(key)})
        self.settings = self.settings._replace(jobs=flags.get("jobs"))
        self.command: str = click.get_current_context().meta.get(_TYPED) or shlex.join(["hlolint", *sys.argv[1:]])
        self.logs = [_opened(path) for path in flags.get("logs", ())]
        self.inputs: list[str | DumpFile] = []
        """What `lint` was last given, with pipes read, so that it can be opened again."""

    def lint(self, paths: Iterable[str | DumpFile], logs: Iterable[DumpFile] = ()) -> Result:
        """With ignores and the baseline applied. `logs` are read as well as those of `--log`."""
        self.inputs = [_read_once(path) for path in paths]
        logged: list[Finding] = []
        for log in (*self.logs, *logs):
            from importlib import import_module

            logged += import_module("hlolint.workflows.logs").findings_in_log(log)
        with progress_line() as progress:
            result = run_lint(self.inputs, self.settings, progress)
        return result._replace(findings=[*logged, *result.findings])

    def render(self, name: str, result: Result) -> str:
        return formats.render(name, result, self.inputs, self.settings, self.command)

    def finish(self, result: Result) -> int:
        """Prints the report, writes the files that were asked for, and gives the exit code."""
        name = self._flags.get("output_format", "text")
        if name == "text":
            from hlolint.report import terminal

            target = console(self._flags.get("color", "auto"), stderr=not (result.modules or result.findings))
            show(target, terminal.render(result, width_of(target)))
        else:
            sys.stdout.write(self.render(name, result))
        for name, path in self._outputs:
            write_atomically(path, self.render(name, result))
        return result.exit_code(self.settings.fail_on)


def _read_once(path: str | DumpFile) -> str | DumpFile:
    if isinstance(path, DumpFile) or (path != "-" and (os.path.isdir(path) or os.path.isfile(path))):
        return path
    try:
        return Walker(ExitStack()).file(path)
    except DumpError:
        return path  # the lint reports it
