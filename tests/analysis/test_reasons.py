import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hlolint.analysis.reasons import Reason
from hlolint.analysis.reasons.merging import merged
from hlolint.analysis.traffic import collective_table
from hlolint.workflows.programs import map_programs
from tests.support import hlolint, sample

PROGRAMS = Path(__file__).with_name("reason_programs.py")


def line_with(text):
    number = next(n for n, line in enumerate(PROGRAMS.read_text().splitlines(), 1) if line.endswith(text))
    return f"reason_programs.py:{number}"


@pytest.fixture(scope="module", params=["shardy", "gspmd"])
def dump(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([sys.executable, PROGRAMS, folder, request.param], check=True, capture_output=True)
    return folder


def copy_without(dump, folder, *patterns):
    return shutil.copytree(dump, folder / "dump", ignore=shutil.ignore_patterns(*patterns))


def rows_of(folder):
    tables, problems = map_programs(collective_table, [str(folder)])
    assert not problems
    return {table.program.removeprefix("jit_"): table.rows for table in tables}


@pytest.fixture(scope="module", params=[(), ("*spmd-partitioning*",)], ids=["passes", "first-and-last"])
def rows(request, dump, tmp_path_factory):
    return rows_of(copy_without(dump, tmp_path_factory.mktemp("stages"), *request.param))


def with_names(reason):
    """GSPMD keeps no names of axes."""
    return reason.replace("axis0", "data").replace("axis1", "model")


@pytest.mark.parametrize(
    ("program", "kind", "words"),
    [
        ("weight", "weight gathered", "`w` is stored as P('data', None), and is gathered over `data` for the product"),
        ("gradient", "gradient summed", "is summed over `data`"),
        ("contraction", "contraction over a split dimension", "(split like `x`) and `w` is P("),
        ("cache_update", "contraction over a split dimension", "contracts over a dimension that"),
        ("change", "change of sharding", f"from P('data', None) (set by the constraint at {line_with('# rows')})"),
        ("change", "change of sharding", f"to P(None, 'data') for the constraint at {line_with('# columns')}"),
        ("unsplittable", "op that cannot be split", "does not split the `cholesky`"),
        ("halo", "halo", "since `x` is P('data', None)"),
        ("lookup", "lookup in a split dimension", "since `table` is P("),
        ("written", "written by the user", "itself calls `psum"),
        ("unsplit_weight", "contraction over a split dimension", "and `mlp/up/kernel` is P(None, None)"),
        ("open_constraint", "weight gathered", "is gathered over `data` for the product"),
        ("replicated_moment", "change of sharding", "the new value of `moment` changes"),
        ("replicated_moment", "change of sharding", "P(None, None)"),
        ("uneven", "change of sharding", "a dimension of 6 does not divide into 4 equal parts"),
        ("argmax", "contraction over a split dimension", "runs over a dimension that `data` splits"),
        ("numbered_weights", "weight gathered", "`weights[0]` of `head` is stored as"),
        ("decayed", "gradient summed", "the gradient of `w` is summed"),
    ],
)
def test_each_kind_is_told_apart(rows, program, kind, words):
    largest = max(rows[program], key=lambda row: row.total_bytes)
    assert largest.reason_kind == kind
    assert words in with_names(largest.reason)


def test_a_dump_without_metadata_has_the_same_kinds_of_reason(dump, tmp_path):
    """As from PyTorch/XLA."""
    bare = copy_without(dump, tmp_path)
    for file in bare.glob("*.txt"):
        file.write_text(re.sub(r", metadata=\{[^{}]*\}", "", file.read_text()))
    named, nameless = ({name: rows[0] for name, rows in rows_of(one).items() if rows} for one in (dump, bare))
    for program in ("weight", "contraction", "unsplittable", "halo", "lookup", "decayed"):
        assert nameless[program].reason_kind == named[program].reason_kind, program
    assert nameless["weight"].reason.startswith("a weight of shape [64, 32] is stored as")


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["`mlp/up/w` is split", "`mlp/gate/w` is split"], "`mlp/{up,gate}/w` is split"),
        ([f"`blocks/{n}/w` is split" for n in range(4)], "`blocks/*/w` is split"),
        (["the `pad` at a.py:1", "the `slice` at a.py:2"], "the `pad` or `slice` at a.py:1 or a.py:2"),
        ([f"the product at a.py:{n}" for n in range(4)], None),
        (["`w` is P('a')", "`w` is P('b')"], None),
    ],
)
def test_needs_that_fit_equally_well_share_one_sentence(texts, expected):
    reason = merged(Reason("halo", text) for text in texts)
    assert (reason and reason.text) == expected


def test_equal_weights_get_their_own_gradients(dump):
    assert sorted(row.reason.split("`")[1] for row in rows_of(dump)["gradient"]) == ["first", "second"]


def test_shape_is_the_result_on_one_device(rows):
    assert [row.shape for row in rows["weight"]] == ["f32[64,32]"]
    assert [row.shape for row in rows["contraction"]] == ["f32[4,32]"]


def test_the_final_stage_alone_shows_only_what_the_user_wrote(dump, tmp_path):
    rows = rows_of(copy_without(dump, tmp_path, "*spmd-partitioning*", "*before_optimizations*"))
    assert [name for name, found in rows.items() if any(row.reason for row in found)] == ["written"]


def run(*arguments):
    return hlolint(*arguments).out


@pytest.mark.parametrize(("by", "name"), [("reason", "weight gathered"), ("layer", "w")])
def test_rows_can_be_grouped(dump, by, name):
    programs = json.loads(run("collectives", dump, "--by", by, "--format", "json"))["programs"]
    [weight] = [program for program in programs if program["module"] == "jit_weight"]
    assert weight["groups"] == [{"name": name, "rows": 1, "total_bytes": 6144}]
    assert f"{name}: 6 KiB, 100%, in 1 row" in run("collectives", dump, "--by", by)


def test_a_new_row_of_diff_has_its_reason(dump, tmp_path):
    old = copy_without(dump, tmp_path, "*jit_weight*")
    [program] = [p for p in json.loads(run("diff", old, dump, "--format", "json"))["programs"] if p["collectives"]]
    [row] = rows_of(dump)["weight"]
    assert [change["new"]["reason"] for change in program["collectives"]] == [row.reason]
    assert "`w` is stored as" in run("diff", old, dump)


def test_a_finding_has_the_sentence_of_its_row():
    folder = sample("gather-compute-slice")
    findings = json.loads(run(folder, "--format", "json"))["findings"]
    reasons = [row.reason for rows in rows_of(folder).values() for row in rows if row.reason]
    assert any(note.endswith(reason) for finding in findings for note in finding["notes"] for reason in reasons)


def test_sentences_that_name_several_weights_can_be_merged_again():
    reasons = [Reason("weight gathered", f"`mlp/{key}/kernel` is gathered") for key in ("{up,gate}", "up", "down")]
    assert merged(reasons).text == "`mlp/{up,gate,down}/kernel` is gathered"
