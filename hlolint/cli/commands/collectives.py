import sys
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Gate

_MOST_ROWS = 20


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.topology
@click.option("--all", "show_all", is_flag=True, help=f"Show every row, not only a program's {_MOST_ROWS} largest.")
@click.option(
    "--by",
    "grouping",
    type=click.Choice(["layer", "axis", "reason"]),
    help="Group the rows, and give each group's total.",
)
@options.text_or_json
@options.config
def command(paths: tuple[str, ...], show_all: bool, grouping: str | None, output_format: str, **flags: Any) -> int:
    """Show what each collective sends, over which mesh axis, and why.

    With a topology, also the slowest link that it crosses and a modelled time.
    """
    from hlolint.analysis.traffic import collective_table
    from hlolint.cli.output import Screen, echo, progress_line
    from hlolint.engine.linting import topology_of
    from hlolint.report import collectives
    from hlolint.report.words import dump_location
    from hlolint.workflows.programs import map_programs

    machine = topology_of(Gate(flags, paths).settings.topology)
    with progress_line("reading") as progress:
        tables, problems = map_programs(lambda program: collective_table(program, machine), paths, progress)
    if output_format == "json":
        sys.stdout.write(collectives.render_json(tables, problems, grouping))
    else:
        echo(collectives.render_text(tables, Screen().width, None if show_all else _MOST_ROWS, grouping), nl=False)
        for problem in problems:
            echo(f"error: {dump_location(problem)}: {problem.message}", err=True)
    return 2 if problems else 0
