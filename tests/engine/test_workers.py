import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.module_pairs import SPLIT, WHOLE, write_partitioning

WAITING_RULE = """
import os, time
from hlolint.api import Rule
class Waits(Rule):
    name = "waits"
    def check(self, program):
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(600)
"""


@pytest.mark.skipif(os.name != "posix", reason="signals")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL"])
def test_workers_end_with_their_parent(name, tmp_path):
    (tmp_path / "waits.py").write_text(WAITING_RULE)
    for module in "ab":
        (tmp_path / f"{module}.hlo").write_text(f"HloModule {module}\nENTRY main {{\n  x = f32[] parameter(0)\n}}\n")
    command = [sys.executable, "-m", "hlolint", tmp_path, "--jobs=2", "--rules-path", tmp_path / "waits.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(2)]
        parent.send_signal(signal.Signals[name])
        try:
            assert parent.communicate(timeout=60)[0] == b""  # it returns once no worker holds the pipe
        except subprocess.TimeoutExpired:
            for worker in workers:
                os.kill(worker, signal.SIGKILL)
            raise


HEAVY_RULE = """
import multiprocessing, os
from hlolint.api import Rule
class Heavy(Rule):
    name = "heavy"
    is_heavy = True
    def check(self, program):
        {}
"""


@pytest.fixture
def large_dump(tmp_path):
    """A sum that lacks its all-reduce, with an argument that is too large to replicate."""
    total = "z = f32[] constant(0); s = f32[] reduce(x, z), dimensions={0}, to_apply=add"
    unused = f"w = f32[32768,32768] parameter(1), {WHOLE}"
    before = f"x = f32[{2**31}] parameter(0), {SPLIT}; {unused}; {total}, {WHOLE}"
    (folder := tmp_path / "dump").mkdir()
    write_partitioning(folder, before, f"x = f32[{2**30}] parameter(0), {SPLIT}; {unused}; {total}")
    with next(folder.glob("*before_optimizations.txt")).open("a") as file:
        file.write("\n" * 300_000)
    return folder


def lint(*arguments):
    command = [sys.executable, "-m", "hlolint", *arguments, "--format=json"]
    run = subprocess.run(command, capture_output=True, cwd=ROOT, check=False)
    return run.returncode, json.loads(run.stdout)


def lint_with_heavy_rule(dump, body, *flags):
    (rule := dump.with_name("heavy.py")).write_text(HEAVY_RULE.format(body))
    return lint(dump, "--rules-path", rule, "--ignore=partition-changes-result", *flags)


def test_a_divided_lint_gives_the_result_of_one_process(large_dump):
    code, result = lint(large_dump, "--jobs=2")
    assert {"partition-changes-result", "large-replicated-tensor"} <= {one["rule"] for one in result["findings"]}
    assert len(result["modules"]) == 4
    assert (code, result) == lint(large_dump, "--jobs=1")


@pytest.mark.parametrize(("jobs", "process"), [("1", "main"), ("2", "worker")])
def test_a_heavy_rule_gets_a_worker_unless_there_is_one_job(large_dump, jobs, process):
    body = "self.skip('worker' if multiprocessing.parent_process() else 'main')"
    _, result = lint_with_heavy_rule(large_dump, body, "--jobs", jobs)
    assert [skip["reason"] for skip in result["skipped"] if skip["rule"] == "heavy"] == [process]


def test_the_death_of_that_worker_fails_the_run_and_keeps_the_other_findings(large_dump):
    code, result = lint_with_heavy_rule(large_dump, "os._exit(9)", "--jobs=2")
    (error,) = result["errors"]
    assert (code, "a worker died" in error["message"]) == (2, True)
    assert "large-replicated-tensor" in {one["rule"] for one in result["findings"]}
