import click

from hlolint.cli import options
from hlolint.engine.registry import load_rules
from hlolint.report.rule_text import rewrapped, rule_page


@click.command()
@click.argument("rule")
@options.rules_path
def command(rule: str, rule_paths: tuple[str, ...]) -> None:
    """Say what a rule finds, why it matters and what to do."""
    click.echo(rewrapped(rule_page(load_rules(rule_paths).named(rule)), 80))
