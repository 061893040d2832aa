import sys
from collections.abc import Callable, Mapping
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Gate
from hlolint.cli.output import Screen, progress_line
from hlolint.units import COUNT, SIZE, parse_amount


def _amount(units: Mapping[str, float], example: str) -> Callable[[click.Context, click.Parameter, str], int]:
    def parse(_context: click.Context, _option: click.Parameter, text: str) -> int:
        amount = parse_amount(text.upper(), units) or 0  # on the command line, 8gb is bytes too
        if amount < 1:
            raise click.BadParameter(f"expected an amount such as {example}, not {text!r}")
        return int(amount)

    return parse


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option(
    "--budget",
    metavar="WORK",
    default="100G",
    callback=_amount(COUNT, "500M or 2T"),
    help="The most work for each program; 1G is about a second. [default: 100G]",
)
@click.option(
    "--memory",
    metavar="SIZE",
    default="2GiB",
    callback=_amount(SIZE | COUNT, "512MiB or 8GB"),
    help="The most memory for each program. [default: 2GiB]",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Another seed gives other inputs. [default: 0]")
@click.option(
    "--save",
    metavar="FOLDER",
    type=click.Path(file_okay=False),
    help="Write each counterexample as .npz, with a script that replays it in XLA.",
)
@options.text_or_json
@options.config
@options.source_root
@options.color
def command(
    paths: tuple[str, ...],
    budget: int,
    memory: int,
    seed: int,
    save: str | None,
    output_format: str,
    color: str,
    **flags: Any,
) -> int:
    """Prove or test that compiling kept each program's results.

    PATH is a dump folder or an archive of one. The exit code is 1 if a program differs, and 2 if none could be checked.
    """
    from hlolint.analysis.equivalence import Limits
    from hlolint.report import verify_report
    from hlolint.workflows.verify.checking import Job, verify

    source_roots = Gate(flags, paths).settings.source_roots
    with progress_line("verifying") as progress:
        verification = verify(paths, Job(Limits(budget, memory, seed), save, source_roots), progress)
    if output_format == "json":
        sys.stdout.write(verify_report.render_json(verification))
    else:
        screen = Screen(color, stderr=not verification.checks)
        screen.show(verify_report.render(verification, screen.width))
    return verification.exit_code
