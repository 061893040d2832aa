"""Options that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from hlolint.api import SEVERITIES
from hlolint.workflows.formats import FORMATS

_Function = TypeVar("_Function", bound=Callable[..., Any])


def comma_list(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


def _together(*options: Callable[[Any], Any]) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


topology = click.option("--topology", metavar="NAME", help="The machine: a preset such as dgx-h100:2, or a file.")
rules_path = click.option(
    "--rules-path", "rule_paths", metavar="PATH", multiple=True, help="A file or folder of your own rules."
)
source_root = click.option(
    "--source-root", "source_roots", metavar="FOLDER", multiple=True, help="Another folder to read source files from."
)
text_or_json = click.option(
    "--format", "output_format", type=click.Choice(["text", "json"]), default="text", help="What to print."
)
color = click.option(
    "--color", type=click.Choice(["auto", "always", "never"]), default="auto", help="When to use colour."
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, "never"]),
    help="The lowest severity that gives exit code 1. [default: error]",
)
log = click.option("--log", "logs", metavar="FILE", multiple=True, help="Also read the program's saved output.")
baseline = click.option("--baseline", metavar="FILE", help="Report only findings that this file does not list.")
config = _together(
    click.option("--config", metavar="FILE", help="The config file. [default: hlolint.toml or pyproject.toml]"),
    click.option("--isolated", is_flag=True, help="Read no config file."),
)

checking = _together(
    topology,
    click.option("--select", metavar="RULES", multiple=True, callback=comma_list, help="Run only these rules."),
    click.option("--ignore", metavar="RULES", multiple=True, callback=comma_list, help="Leave these rules out."),
    click.option("--hosts", is_flag=True, help="Each path, or each subfolder of one path, is a host of one job."),
    config,
    rules_path,
    source_root,
    click.option(
        "-j", "--jobs", type=click.IntRange(min=1), help="The most processes to use. [default: by cores and dump size]"
    ),
)
"""What to check."""

reporting = _together(
    fail_on,
    click.option("--format", "output_format", type=click.Choice(FORMATS), default="text", help="What to print."),
    click.option(
        "-o",
        "--output",
        "outputs",
        metavar="FILE",
        multiple=True,
        help="Also write a report: .txt, .json, .sarif, .md, .xml, .html, or FORMAT:FILE.",
    ),
    baseline,
    click.option("--write-baseline", metavar="FILE", help="Accept all findings, and list them in this file."),
    color,
)
"""What to do with the findings."""
