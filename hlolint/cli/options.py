"""Options that several commands share."""

import click


def comma_list(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


topology = click.option("--topology", metavar="NAME", help="The machine: a preset such as dgx-h100:2, or a file.")
rules_path = click.option(
    "--rules-path", "rule_paths", metavar="PATH", multiple=True, help="A file or folder of your own rules."
)
color = click.option(
    "--color", type=click.Choice(["auto", "always", "never"]), default="auto", help="When to use colour."
)
