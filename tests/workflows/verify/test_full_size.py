"""What a user sees of a program that is too large to run."""

import re

import pytest

from tests.support import hlolint, only_finding, report, sample
from tests.support.module_pairs import ALL, SPLIT, SWAP, WHOLE, verify, write, write_partitioning

RULE, WIDE, SHARD = "partition-changes-result", 2**31, 2**30
TOTAL = "z = f32[] constant(0); s = f32[] reduce(e, z), dimensions={0}, to_apply=add"
ORIGINAL = f"x = f32[{WIDE}] parameter(0), {SPLIT}; e = f32[{WIDE}] sine(x), {SPLIT}"
PART = f"x = f32[{SHARD}] parameter(0), {SPLIT}; e = f32[{SHARD}] sine(x)"
SUM, PARTIAL_SUM = f"{ORIGINAL}; {TOTAL}, {WHOLE}", f"{PART}; {TOTAL}"
JOINED = f"{PARTIAL_SUM}; t = f32[] all-reduce(s), {ALL}, to_apply=add"


def test_a_proof_names_its_two_stages(tmp_path):
    program = verify(write_partitioning(tmp_path, SUM, JOINED))
    assert (program["status"], program["proved"], program["trials"]) == ("agrees", True, 0)
    assert [stage[:4] for stage in program["proved_between"]] == ["0000", "0001"]
    run = hlolint("verify", tmp_path)
    assert run.code == 0
    assert re.search(r"proved +step \(2 devices\)\s+for all inputs, in real arithmetic", run.out)


def test_a_plain_lint_proves_it_and_skips_nothing(tmp_path):
    result = report(write_partitioning(tmp_path, SUM, JOINED), "--select", RULE)
    assert (result["findings"], result["skipped"]) == ([], [])


def test_a_sum_of_any_length_is_tested_by_counting_one_term(tmp_path):
    finding = only_finding(RULE, write_partitioning(tmp_path, SUM, PARTIAL_SUM))
    assert finding["severity"] == "error"
    assert "is counted 0 times on device 1, but once before partitioning" in finding["message"]
    assert (finding["data"]["rests_on"], finding["data"]["pass"]) == ("one-term", "spmd-partitioning")
    assert any("real inputs may not produce them" in note for note in finding["notes"])


@pytest.mark.parametrize(
    "then",
    [
        "r = f32[1,8] reshape(s); y = f32[8] reduce(r, z), dimensions={0}, to_apply=add",
        "y = f32[4] slice(s), slice={[0:4]}",
    ],
)
def test_a_miscount_is_followed_through_ops_that_only_move_it(then, tmp_path):
    rows = "sharding={devices=[2,1]<=[2]}"
    total = "z = f32[] constant(0); s = f32[8] reduce(x, z), dimensions={0}, to_apply=add"
    before = f"x = f32[{WIDE},8] parameter(0), {rows}; {total}, {WHOLE}; {then}, {WHOLE}"
    after = f"x = f32[{SHARD},8] parameter(0), {rows}; {total}; {then}"
    assert only_finding(RULE, write_partitioning(tmp_path, before, after))["data"]["rests_on"] == "one-term"


def test_a_shallow_fault_is_shown_from_the_inputs_and_nothing_is_saved(tmp_path):
    (dump := tmp_path / "dump").mkdir()
    write_partitioning(dump, ORIGINAL, f"{PART}; y = f32[{SHARD}] collective-permute(e), {SWAP}")
    program = verify(dump, "--save", tmp_path / "out")
    data = program["finding"]["data"]
    assert (program["status"], program["proved"], program["script"]) == ("differs", False, None)
    assert (data["rests_on"], data["element"][0] // SHARD) == ("inputs", data["device"])


def test_a_fault_in_a_later_pass_is_not_hidden_by_the_proof(tmp_path):
    write_partitioning(tmp_path, ORIGINAL, PART)
    program = verify(write(tmp_path, ORIGINAL, PART.replace("sine", "cosine")))
    assert (program["status"], program["proved"]) == ("differs", False)


def test_a_wrong_value_that_is_thrown_away_is_not_accused(tmp_path):
    first = "f = f32[1] slice(g), slice={[0:1]}"
    before = f"{ORIGINAL}; g = f32[{WIDE}] copy(e); {first}, {WHOLE}"
    zeros_on_device_1 = f"p = f32[{SHARD}] collective-permute(e), channel_id=2, source_target_pairs={{{{0,0}}}}"
    after = f"{PART}; {zeros_on_device_1}; g = f32[{WIDE}] all-gather(p), dimensions={{0}}, {ALL}; {first}"
    assert verify(write_partitioning(tmp_path, before, after))["status"] == "agrees"


def test_copies_and_unreduced_values_that_stop_the_proof_are_not_accused():
    programs = hlolint("verify", sample("unproved-and-right-ok"), "--format", "json").json["programs"]
    assert [program["status"] for program in programs] == ["not-checked"] * 3
    assert report(sample("unproved-and-right-ok"))["findings"] == []


def test_a_proof_that_stops_at_unequal_copies_names_the_region(tmp_path):
    before = (
        f'{ORIGINAL}; l = f32[{SHARD}] custom-call(e), custom_call_target="SPMDFullToShardShape", sharding={{manual}}; '
        f'joined = f32[{SHARD}] custom-call(l), custom_call_target="SPMDShardToFullShape", {WHOLE}'
    )
    program = verify(write_partitioning(tmp_path, before, PART))
    assert "`joined` in the original: it claims that devices hold equal values" in program["reason"]


def test_a_failed_proof_names_the_first_instruction_that_it_could_not_relate(tmp_path):
    kernel = 'k = f32[] custom-call({}), custom_call_target="{}"'
    before, after = f"{SUM}; {kernel.format('s', 'one')}, {WHOLE}", f"{JOINED}; {kernel.format('t', 'other')}"
    write_partitioning(tmp_path, before, after)
    small = f"x = f32[2] parameter(0), {WHOLE}"
    run = hlolint("verify", write(tmp_path, small, small, number=1))
    assert run.code == 0
    assert "the proof stops at `k` in the compiled program" in run.out
    assert "The largest, step, was not checked." in " ".join(run.out.split())


def test_a_proof_that_runs_out_of_budget_is_a_skip(tmp_path):
    run = hlolint("verify", write_partitioning(tmp_path, SUM, JOINED), "--budget", "10K")
    assert (run.code, "more work than the budget allows" in run.out) == (2, True)
    assert verify(tmp_path, "--budget", re.search(r"pass --budget (\w+)", run.out)[1])["proved"]


def test_without_the_partitioners_stages_a_lint_names_the_flag(tmp_path):
    [skip] = report(write(tmp_path, SUM, JOINED), "--select", RULE)["skipped"]
    assert "--xla_dump_hlo_pass_re=spmd" in skip["reason"]
    assert verify(tmp_path)["proved_between"] == ["before_optimizations", "after_optimizations"]
