import os
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Command, Gate
from hlolint.cli.output import Screen, echo, plug_in_output_on_stderr
from hlolint.engine.settings import UsageError


@click.command(cls=Command)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("-o", "--output", metavar="FILE", default="ticket.zip", show_default=True, help="The zip file to write.")
@click.option("--redact", is_flag=True, help="Remove your paths, names and large constants from every file.")
@options.checking
@options.baseline
def command(paths: tuple[str, ...], output: str, redact: bool, **flags: Any) -> int:
    """Pack the reports and their dump files, for a ticket.

    The zip file holds only the dump files that the findings need, and `hlolint ticket.zip` gives them again. The exit
    code is 0 whatever was found.
    """
    from hlolint.report.terminal import problem_lines
    from hlolint.workflows.bundle.making import make_bundle
    from hlolint.workflows.bundle.summary import summary

    _check_output(output, paths)
    gate = Gate(flags, paths)
    gate.settings = gate.settings._replace(confined=True)
    result = gate.lint(paths)
    errors = Screen(stderr=True)
    for problem in result.errors:
        for line in problem_lines(problem, errors.width):
            errors.show(line)
    if not result.modules:
        return 2
    has_output = result.logs or result.errors or result.explained_failures
    of_dump = gate.lint(gate.inputs, dump_only=True) if has_output else result
    with plug_in_output_on_stderr():
        bundle = make_bundle(gate.inputs, gate.settings, of_dump, output, redact=redact)
    cited = {spot.file for finding in result.findings for spot in (finding.at, *finding.related)}
    for log in (log for log in result.logs if log in cited):
        echo(f"warning: {log} has findings, and a bundle carries no log; send it too", err=True)
    echo(summary(bundle, output, os.path.basename(output)))
    return 2 if result.errors else 0


def _check_output(output: str, paths: tuple[str, ...]) -> None:
    if not output.lower().endswith(".zip"):
        raise UsageError(f"{output}: a bundle is a zip file, so its name must end in .zip")
    if os.path.exists(output) and any(os.path.exists(path) and os.path.samefile(path, output) for path in paths):
        raise UsageError(f"{output} is the dump itself; give the bundle another name with -o")
