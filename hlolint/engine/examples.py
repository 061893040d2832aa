"""Runs the examples that a rule carries."""

import tempfile
from pathlib import Path

from hlolint.api import Example, Rule
from hlolint.engine.linting import run_lint
from hlolint.engine.result import Result
from hlolint.engine.settings import Settings


def lint_example(rule: type[Rule], example: Example, rule_paths: tuple[str, ...] = ()) -> Result:
    """Writes the example out as a dump folder, and lints it with that rule alone."""
    files = {
        "module_0000.example.before_optimizations.txt": example.before,
        "module_0000.example.cpu_after_optimizations.txt": example.after,
        **(example.files or {}),
    }
    settings = Settings(
        select=(rule.name,),
        topology=example.topology,
        hosts=example.hosts,
        rule_paths=rule_paths,
        options={rule.name: example.options or {}},
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            if text:
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text, encoding="utf-8")
        return run_lint([folder], settings)
