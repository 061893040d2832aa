import ast
from importlib import import_module
from pathlib import Path

import pytest

import hlolint

ANALYSES = Path(hlolint.__file__).parent / "analysis"
PACKAGES = [file for file in sorted(ANALYSES.glob("*/__init__.py")) if "lazy.exports" in file.read_text()]


@pytest.mark.parametrize("file", PACKAGES, ids=lambda file: file.parent.name)
def test_a_package_gives_what_it_shows_the_type_checker(file):
    package = import_module(f"hlolint.analysis.{file.parent.name}")
    [declared] = [node for node in ast.parse(file.read_text()).body if isinstance(node, ast.If)]
    for statement in declared.body:
        for alias in statement.names:
            assert getattr(package, alias.name) is getattr(import_module(statement.module), alias.name)
    assert not hasattr(package, "no_such_name")
