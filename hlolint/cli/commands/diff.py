import math
import sys
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Command, Gate
from hlolint.cli.output import Screen


def _percent(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{text!r} is not a percentage, such as 5")
    return number


@click.command(cls=Command)
@click.argument("old")
@click.argument("new")
@click.option("--max-growth", metavar="PERCENT", callback=_percent, help="Fail if the bytes on the wire grow by more.")
@click.option(
    "--max-memory-growth", metavar="PERCENT", callback=_percent, help="Fail if the peak memory grows by more."
)
@click.option(
    "--max-time-growth", metavar="PERCENT", callback=_percent, help="Fail if the modelled step time grows by more."
)
@options.fail_on
@options.text_or_json
@options.checking
@options.color
def command(
    old: str,
    new: str,
    max_growth: float | None,
    max_memory_growth: float | None,
    max_time_growth: float | None,
    **flags: Any,
) -> int:
    """Compare two dumps: findings, collectives, memory and time.

    OLD and NEW are each a dump folder, an archive of one, or a module file. Only new findings fail.
    """
    from hlolint.engine.linting import topology_of
    from hlolint.engine.source_files import SourceFiles
    from hlolint.report import diff_report
    from hlolint.workflows.diff.comparing import GrowthLimits, compare

    gate = Gate(flags, [old, new])
    gate.settings = gate.settings._replace(baseline=None)  # the old dump takes its place
    dumps = []
    for path in (old, new):
        result = gate.lint([path])
        dumps.append((gate.inputs, result))
    limits = GrowthLimits(max_growth, max_memory_growth, max_time_growth)
    comparison = compare(dumps, limits, topology_of(gate.settings.topology))
    if flags["output_format"] == "json":
        sys.stdout.write(diff_report.render_json(comparison))
    else:
        screen = Screen(flags["color"], stderr=not comparison.programs)
        screen.show(diff_report.render(comparison, SourceFiles(gate.settings.source_roots).with_text, screen.width))
    return comparison.exit_code(gate.settings.fail_on)
