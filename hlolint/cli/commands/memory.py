import sys
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Command, Gate
from hlolint.cli.output import Screen


@click.command(cls=Command)
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@options.topology
@click.option("--all", "shows_all", is_flag=True, help="Show every program and every buffer, however small.")
@options.text_or_json
@options.config
@options.source_root
@options.color
def command(paths: tuple[str, ...], shows_all: bool, output_format: str, color: str, **flags: Any) -> int:
    """Show what fills each device's memory at the peak.

    PATH is a dump folder, an archive of one, or a final module's .hlo.pb file.
    """
    from hlolint.engine.linting import topology_of
    from hlolint.engine.source_files import SourceFiles
    from hlolint.report import memory_report
    from hlolint.workflows.memory import measure

    settings = Gate(flags, paths).settings
    survey = measure(paths, topology_of(settings.topology))
    if output_format == "json":
        sys.stdout.write(memory_report.render_json(survey))
    else:
        screen, locate = Screen(color, stderr=not survey.profiles), SourceFiles(settings.source_roots).with_text
        screen.show(memory_report.render(survey, locate, screen.width, is_whole=shows_all))
    return 2 if survey.errors or not survey.profiles else 0
