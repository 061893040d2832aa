"""XLA's own warnings in a log."""

import re
from pathlib import Path

import pytest

from tests.support import complete_report, rewritten, sample

WAITING = "E0102 03:04:05.6 7 rendezvous.cc:116] This thread has been waiting for `all reduce` and may be stuck.\n"


pytestmark = pytest.mark.usefixtures("empty_folder")


def of_log(text, *paths):
    Path("job.log").write_text(text)
    return complete_report(*paths, "--log", "job.log")["findings"]


def remat(shape, metadata='op_name="jit(f)/add" source_file="model.py" source_line=7'):
    return (
        "W0102 03:04:05.6 7 spmd_partitioner.cc:656] [SPMD] Involuntary full rematerialization. The compiler cannot go "
        "from sharding {devices=[2,1,2]<=[4] last_tile_dim_replicate} to {devices=[1,4]<=[4]} efficiently for HLO "
        f"operation %add.1 = {shape}{{1,0}} add(%a, %b), metadata={{{metadata}}}. As the last resort\n"
    )


def test_slow_constant_folding_gets_the_users_line():
    (finding,) = complete_report(sample("compiler-warning"))["findings"]
    assert (finding["severity"], finding["source"]["line"]) == ("warning", 9)
    assert "`reduce-window`" in finding["message"]


@pytest.mark.parametrize(
    ("shape", "severity", "size"), [("f32[8192,4096]", "warning", "256 MiB"), ("f32[2,4]", "note", "64 B")]
)
def test_an_involuntary_remat_is_graded_by_the_whole_array(shape, severity, size):
    (finding,) = of_log(remat(shape) * 3)
    assert (finding["rule"], finding["severity"], finding["source"]["line"]) == ("involuntary-remat", severity, 7)
    assert f"gathers all {size}" in finding["message"]


def test_a_parameter_that_the_partitioner_made_up_is_not_matched_by_its_shape():
    before = next(sample("involuntary-remat").glob("*before_optimizations.txt")).read_text()
    shape = re.findall(r"= (\S+\]\S*) parameter\(0\)", before)[-1]
    text = re.sub(r"%add\.1 .*\}\. As", f"%fake_parameter.2 = {shape} parameter(2). As", remat("f32[2,4]"))
    findings = of_log(text, sample("involuntary-remat"), "--select", "involuntary-remat")
    (logged,) = (finding for finding in findings if finding["message"].startswith("XLA warns"))
    assert logged["file"].endswith("job.log")


def test_a_remat_that_the_dump_shows_too_is_one_finding():
    (alone,) = complete_report(sample("involuntary-remat"), "--select", "involuntary-remat")["findings"]
    text = remat("f32[8,8]", f'op_name="{alone["op_name"]}"')
    (both,) = of_log(text, sample("involuntary-remat"), "--select", "involuntary-remat")
    assert both["message"] == alone["message"] and both["related"][-1]["file"] == "job.log"


def test_a_wait_counts_only_until_it_ends():
    assert [finding["severity"] for finding in of_log(WAITING)] == ["warning"]
    assert of_log(f"{WAITING}E0102 03:04:06.6 7 rendezvous.cc:120] Thread is unstuck!\n") == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Compiling module jit_step for GPU] Very slow compile? If you want to file a bug", "`jit_step` has been"),
        ("a.cc:3] Can't reduce memory use below 9.00GiB by rematerialization; only reduced to 12.50GiB", "12.50GiB"),
    ],
)
def test_other_warnings_are_told(text, words):
    (finding,) = of_log(text + "\n")
    assert finding["rule"] == "compiler-warning" and words in finding["message"]


@pytest.mark.parametrize("has_propagated_stage", [False, True])
def test_a_remat_of_an_old_xla_that_names_no_op_joins_the_dump(has_propagated_stage, empty_folder):
    old, new = (f"{{devices={tiles} last_tile_dim_replicate}}" for tiles in ("[4,1,2]<=[8]", "[1,2,4]<=[4,2]T(1,0)"))
    rewritten("involuntary-remat", empty_folder, lambda text: text.replace("xla.sdy.", "unknown."))
    if has_propagated_stage:
        stage = "module_0000.jit_reshard.0000.spmd.after_sharding-propagation.before_spmd-partitioning.txt"
        before = next(empty_folder.glob("*before_optimizations.txt")).read_text()
        Path(stage).write_text(re.sub(r"cosine\(.*?\)", rf"\g<0>, sharding={old}", before))
    text = (
        "E0102 03:04:05.6 7 spmd_partitioner.cc:569] [spmd] Involuntary full rematerialization. The compiler was not "
        f"able to go from sharding {old} to {new} without doing a full one\n"
    )
    (both,) = of_log(text, empty_folder, "--select", "involuntary-remat")
    assert both["data"]["bytes"] == 1 << 30 and both["related"][-1]["file"].endswith("job.log")


def test_slow_folding_of_an_op_that_is_not_printed_has_its_kind():
    text = "a.cc:65] Constant folding an instruction is taking > 1s:\n\n  dot.12 (displaying the full instruction)\n"
    (finding,) = of_log(text)
    assert "computes a `dot` from constants" in finding["message"]
