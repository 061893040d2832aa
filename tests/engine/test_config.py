import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import hlolint, report

SOURCE = "a = sort(x, 8)\nb = negate(x, 8)\n"
OWN = 'rules-path = ["own_rules.py"]\nselect = ["sorting", "negating"]\n'
TRAP = 'open("ran", "w").close()\n'


def rules_found(*arguments):
    return [finding["rule"] for finding in report(*arguments)["findings"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hlolint.toml", OWN),
        ("hlolint.toml", "\ufeff" + OWN.replace("\n", "\r\n")),
        ("hlolint.toml", "[tool.hlolint]\n" + OWN),
        ("pyproject.toml", "[project]\nname = 'x'\n[tool.hlolint]\n" + OWN),
        ("pyproject.toml", '[ tool . "hlolint" ]\n' + OWN),
        ("pyproject.toml", "[tool]\nother = 1\n" + "".join(f"hlolint.{line}\n" for line in OWN.splitlines())),
    ],
)
def test_the_config_is_found_upward_and_its_paths_start_at_its_folder(project, monkeypatch, name, text):
    project.compile(SOURCE)
    project.write(name, text)
    project.write("src/pyproject.toml", "[tool.poetry.dependencies]\nhlolint = '*'\n[tool.hlolint-extras]\nbroken =")
    monkeypatch.chdir("src")
    assert rules_found("../dump") == ["sorting", "negating"]
    assert "sorting" not in rules_found("../dump", "--isolated")


def test_flags_beat_the_config(project):
    project.compile(SOURCE)
    project.write("hlolint.toml", OWN + 'ignore = ["sorting"]\nfail-on = "warning"\n')
    project.write("other.toml", OWN)
    assert (rules_found("dump"), hlolint("dump").code) == (["negating"], 1)
    assert hlolint("dump", "--fail-on", "error").code == 0
    assert rules_found("dump", "--select", "sorting") == ["sorting"]
    assert rules_found("dump", "--config", "other.toml", "--ignore", "negating") == ["sorting"]


@pytest.mark.parametrize(
    ("setting", "found"), [("min_bytes = 32", 1), ("min-bytes = 33", 0), ('min_bytes = "1 KiB"', 0)]
)
def test_thresholds(project, setting, found):
    project.compile("a = sort(x, 8)\n")
    project.write("hlolint.toml", f"[rules.sorting]\n{setting}\n")
    assert len(project.findings()) == found


def test_severities_decide_the_exit_code(project):
    project.compile(SOURCE)
    project.write("hlolint.toml", '[rules]\nsorting.severity = "note"\n')
    assert project.lint().code == 0
    assert [finding["severity"] for finding in project.findings()] == ["warning", "note"]


def test_a_topology_is_a_preset_or_a_file_beside_the_config(project):
    project.compile(SOURCE)
    project.write("ci/box.toml", 'version = 1\nname = "box"\n[switch]\nchips = 8\n')
    for spec, name in (("dgx-h100", "dgx-h100"), ("box.toml", "box")):
        project.write("ci/lint.toml", f'topology = "{spec}"\n')
        assert f"for {name}." in " ".join(project.lint("--config", "ci/lint.toml").out.split())


@pytest.mark.parametrize(
    ("planted", "start", "path"),
    [
        ("dump", "dump", "."),
        ("dump", "dump", "module_0001.jit_step.cpu_after_optimizations.txt"),
        ("dump/notes", "dump/notes", ".."),
        ("dump", "dump/notes", ".."),
        (".", ".", "."),
    ],
)
@pytest.mark.parametrize("name", ["hlolint.toml", "pyproject.toml"])
def test_no_config_is_read_from_inside_a_dump(project, monkeypatch, planted, start, path, name):
    project.compile(SOURCE)
    project.write("dump/notes/readme", "")
    project.write(f"{planted}/{name}", '[tool.hlolint]\nrules-path = ["trap.py"]\n')
    project.write(f"{planted}/trap.py", TRAP)
    monkeypatch.chdir(start)
    run = hlolint(path, "--select", "invalid-sharding")
    assert run.code == 0 and not Path("ran").exists()
    assert f"{name} is inside a dump, so it is not read" in run.err


def test_the_project_config_above_a_dump_still_counts(project, monkeypatch):
    project.compile(SOURCE)
    project.write("hlolint.toml", OWN)
    project.write("dump/hlolint.toml", 'ignore = ["sorting"]\n')
    monkeypatch.chdir("dump")
    assert rules_found(".") == ["sorting", "negating"]


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("\nselect = [\n", 2, "not valid TOML"),
        ("hosts = true\nhosts = false\n", 2, "not valid TOML"),
        ("# selct\n\nselct = []\n", 3, "there is no key `selct`; did you mean `select`?"),
        ("fail_on = 'note'\n", 1, "did you mean `fail-on`?"),
        ("plugins = []\n", 1, "did you mean `rules-path`?"),
        ("[severity]\n", 1, "`[rules.NAME]`"),
        ("zzz = 1\n", 1, "the keys here are version, select"),
        ('ignore = [\n  "sorting",  # negatin\n  "negatin",\n]\n', 3, "no rule `negatin`; did you mean `negating`"),
        ("\n[rules.sortin]\n", 2, "did you mean `sorting`"),
        ("[rules.sorting]\n\nmin_byte = 1\n", 3, "did you mean `min_bytes`?"),
        ("[rules.sorting]\nmin_bytes = true\n", 2, "must be a number"),
        ("[rules.sorting]\nmin_bytes = nan\n", 2, "must be a number"),
        ("[rules.negating]\nseverity = 'note'\n[rules.sorting]\nseverity = 'warn'\n", 4, "did you mean `warning`?"),
        ("[rules]\nsorting = 'error'\n", 2, "must be a table"),
        ("select = 3\n", 1, "list of strings"),
        ("select = []\n", 1, "no rule to run"),
        ("hosts = 'yes'\n", 1, "true or false"),
        ("\nversion = 2\nfuture = 1\n", 2, "has version 2, but this hlolint reads 1"),
        ("\ntopology = 'dgx-h10'\n", 2, "dgx-h100"),
        ("\nrules-path = ['missing']\n", 2, "missing: no such file or folder"),
        ("[[ignores]]\nmodule = 'a'\nreason = 'b'\n\n[[ignores]]\nmodule = 'c'\n", 5, "needs a `reason`"),
        ("[[ignores]]\nreason = 'b'\n", 1, "would hide everything"),
        ("[[ignores]]\nreason = 'b'\nsource = ''\nmodule = 'a'\n", 3, "`source` is empty"),
        ("[[ignores]]\nreason = 'b'\nfile = 'a.py'\n", 3, "did you mean `source`?"),
        ("ignores = ['sorting']\n", 1, "under `[[ignores]]`"),
        ("[[ignore]]\nreason = 'b'\n", 1, "tables go under `ignores`"),
    ],
)
def test_a_broken_config_gets_its_line(project, text, line, message):
    project.compile(SOURCE)
    project.write("hlolint.toml", text)
    run = project.lint()
    assert run.code == 2 and f"hlolint.toml:{line}: " in run.err and message in run.err


@pytest.mark.parametrize(("ours", "line"), [("[tool.hlolint]\nselect = ['nope']\n", 4), ("[tool.hlolint\n", 3)])
def test_the_line_is_that_of_our_table_in_a_pyproject(project, ours, line):
    project.compile(SOURCE)
    project.write("pyproject.toml", "[tool.ruff]\nselect = ['nope']\n" + ours)
    assert f"pyproject.toml:{line}: " in project.lint().err


def test_a_named_config_must_be_one(project):
    project.write("pyproject.toml", "[tool.ruff]\n")
    assert "has no [tool.hlolint] table" in project.lint("--config", "pyproject.toml").err
    assert "missing.toml: no such file" in project.lint("--config", "missing.toml").err
    assert project.lint("--config", "pyproject.toml", "--isolated").code == 2


def test_a_report_into_a_pipe_imports_no_rich(project):
    plain = {
        name: value for name, value in os.environ.items() if name not in ("COLUMNS", "FORCE_COLOR", "TTY_COMPATIBLE")
    }
    project.compile("")
    code = "import sys; from hlolint.cli.main import run; run(['dump']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True, env=plain).split()
    assert "hlolint.report.terminal" in loaded
    assert "rich" not in loaded


def test_a_plain_run_imports_no_toml_parser_and_no_other_format(project):
    project.compile("")
    project.write("pyproject.toml", "[project]\ndependencies = ['hlolint']\n")
    code = "import sys; from hlolint.cli.main import run; run(['dump', '--format', 'concise']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "hlolint.report.concise" in loaded
    assert not {"tomllib", "tomli", "rich", "hlolint.report.sarif", "hlolint.engine.baseline"} & set(loaded)
