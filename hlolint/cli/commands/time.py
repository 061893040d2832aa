import sys
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Gate


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.topology
@click.option("--all", "shows_all", is_flag=True, help="Show every program, layer, line and collective.")
@options.text_or_json
@options.config
def command(paths: tuple[str, ...], shows_all: bool, output_format: str, **flags: Any) -> int:
    """Show where the time of a step goes, from a model.

    A GPU's or a TPU's dump names its machine. For a CPU's dump, name the one to model with --topology.
    """
    from hlolint.analysis.step import step_of, time_table
    from hlolint.cli.output import Screen, echo, progress_line
    from hlolint.engine.linting import topology_of
    from hlolint.report import time_report
    from hlolint.report.words import dump_location
    from hlolint.workflows.programs import map_programs

    machine = topology_of(Gate(flags, paths).settings.topology)
    with progress_line("reading") as progress:
        tables, problems = map_programs(lambda program: time_table(step_of(program, machine)), paths, progress)
    tables.sort(key=lambda table: (not table.totals.is_per_device, -table.totals.seconds))
    if output_format == "json":
        sys.stdout.write(time_report.render_json(tables, problems))
    else:
        echo(time_report.render_text(tables, Screen().width, shows_all=shows_all), nl=False)
        for problem in problems:
            echo(f"error: {dump_location(problem)}: {problem.message}", err=True)
    return 2 if problems else 0
