import sys
from typing import Any

import click

from hlolint.api import SEVERITIES
from hlolint.cli import options
from hlolint.cli.output import console, progress_line, show, width_of
from hlolint.engine.linting import run_lint
from hlolint.engine.settings import Settings


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1)
@options.topology
@click.option("--select", metavar="RULES", multiple=True, callback=options.comma_list, help="Run only these rules.")
@click.option("--ignore", metavar="RULES", multiple=True, callback=options.comma_list, help="Leave these rules out.")
@click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, "never"]),
    default="error",
    help="The mildest finding that gives exit code 1.",
)
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text", help="What to print.")
@click.option("--hosts", is_flag=True, help="Each path, or each subfolder of one path, is a host of one job.")
@options.rules_path
@click.option(
    "--source-root", "source_roots", metavar="FOLDER", multiple=True, help="Where else source files may be read."
)
@click.option("-j", "--jobs", type=click.IntRange(min=1), help="Programs to lint at once. [default: as many as pay]")
@options.color
def command(paths: tuple[str, ...], fail_on: str, output_format: str, color: str, **settings: Any) -> int:
    """Find faults in a dump (the default command).

    PATH is a dump folder, an archive of one, a module file, or - for standard input.
    """
    with progress_line() as progress:
        result = run_lint(paths or ["-"], Settings(**settings), progress)
    if output_format == "json":
        from hlolint.report import json_report

        sys.stdout.write(json_report.render(result))
    else:
        from hlolint.report import terminal

        target = console(color, stderr=not result.modules)
        show(target, terminal.render(result, width_of(target)))
    return result.exit_code(fail_on)
