import os
from typing import Any

import click

from hlolint.cli import options
from hlolint.cli.gate import Command, Gate
from hlolint.report.words import one_line


@click.command(cls=Command)
@click.argument("paths", metavar="PATH...", nargs=-1)
@options.checking
@options.log
@options.reporting
def command(paths: tuple[str, ...], **flags: Any) -> int:
    """Find faults in a dump (the default command).

    PATH is a dump folder, an archive of one, a module file, or - for standard input.
    """
    gate = Gate(flags, paths)
    code = gate.finish(gate.lint(paths or ([] if gate.logs else ["-"])))
    if bundles := [path for path in paths if path.lower().endswith(".zip") and os.path.isfile(path)]:
        from hlolint.workflows.bundle.manifest import missing_flags

        for sentence in missing_flags(bundles, gate.settings):
            click.echo(f"note: {one_line(sentence)}", err=True)
    return code
