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
    assert "from before_spmd-partitioning to after_spmd-partitioning" in " ".join(run.out.split())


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
    text = " ".join(run.out.split())
    assert "the proof stops at `k` (a call of `other`) in the compiled program" in text
    assert "no sign of a fault; no wrong result was found help: compare the results" in text
    assert "The largest, step, was not checked." in text
    [skip] = report(tmp_path, "--select", RULE)["skipped"]
    assert "no sign of a fault; `hlolint verify` tests further" in skip["reason"]


def test_agreement_says_where_the_proof_stopped(tmp_path):
    place = 'metadata={op_name="add" source_file="/home/me/train.py" source_line=7}'
    doubled = f"two = f32[] constant(2); b = f32[{SHARD}] broadcast(two); e = f32[{SHARD}] multiply(x, b), {place}"
    before = f"{ORIGINAL.replace('sine(x)', 'add(x, x)')}, {place}; {TOTAL}, {WHOLE}"
    after = JOINED.replace(f"e = f32[{SHARD}] sine(x)", doubled)
    program = verify(write_partitioning(tmp_path, before, after))
    assert (program["status"], program["reason"], program["sampled_instructions"]) == ("agrees", "", ["e"])
    assert program["proof_stop"].startswith("the proof stops at `")
    text = " ".join(hlolint("verify", tmp_path).out.split())
    assert "all is proved but `e` of train.py:7" in text
    assert f"{program['proof_stop']} that is often a limit of the proof" in text


def test_a_fault_is_found_behind_a_long_chain_of_sums(tmp_path):
    def norm(size, sharding, summed):
        lines = ["z = f32[] constant(0)", "t0 = f32[] constant(1)"]
        for n in range(1, 71):
            lines += [
                f"x{n} = f32[{size}] parameter({n - 1}), {SPLIT}",
                f"s{n} = f32[] reduce(x{n}, z), dimensions={{0}}, to_apply=add",
                *[f"a{n} = f32[] all-reduce(s{n}), {ALL}, to_apply=add"] * (n in summed),
                f"t{n} = f32[] add(t{n - 1}, {'a' if n in summed else 's'}{n})",
            ]
        return "; ".join([*lines, f"r = f32[] sqrt(t70){sharding}"])

    write_partitioning(tmp_path, norm(WIDE, f", {WHOLE}", ()), norm(SHARD, "", set(range(71)) - {3}))
    assert only_finding(RULE, tmp_path)["data"]["rests_on"] == "one-term"


def test_a_fault_is_found_in_an_uneven_array_that_is_gathered_with_its_padding(tmp_path):
    rows, total = "sharding={devices=[2,1]<=[2]}", "z = f32[] constant(0); s = f32[] reduce(e, z), dimensions={0,1}"
    before = f"x = f32[{WIDE - 1},4] parameter(0), {rows}; e = f32[{WIDE - 1},4] sine(x), {WHOLE}"
    after = (
        f"x = f32[{SHARD},4] parameter(0), {rows}; g = f32[{SHARD},8] all-gather(x), dimensions={{1}}, {ALL}; "
        f"r = f32[{WIDE},4] reshape(g); c = f32[{WIDE - 1},4] slice(r), slice={{[0:{WIDE - 1}],[0:4]}}; "
        f"e = f32[{WIDE - 1},4] sine(c)"
    )
    write_partitioning(tmp_path, f"{before}; {total}, to_apply=add, {WHOLE}", f"{after}; {total}, to_apply=add")
    assert only_finding(RULE, tmp_path)["data"]["rests_on"] == "operands"


def test_a_fault_is_found_where_only_the_last_op_made_of_one_holds_a_tile(tmp_path):
    name = 'metadata={op_name="sin"}'
    before = f"x = f32[{WIDE}] parameter(0), {SPLIT}; a = f32[{WIDE}] sine(x), {SPLIT}, {name}"
    before += f"; e = f32[{WIDE}] sine(a), {SPLIT}; {TOTAL}, {WHOLE}"
    detour = (
        f"r = f32[2,{SHARD // 2}] reshape(x), {name}; c = f32[2,{SHARD // 2}] cosine(r), {name}; "
        f"a = f32[{SHARD}] reshape(c), {name}; e = f32[{SHARD}] sine(a)"
    )
    write_partitioning(tmp_path, before, JOINED.replace(f"e = f32[{SHARD}] sine(x)", detour))
    assert only_finding(RULE, tmp_path)["data"]["rests_on"] == "operands"


def test_a_wrong_element_is_followed_to_the_output_that_is_then_proved(tmp_path):
    """The other output reads it too, but stays unproved, since its kernel has other settings."""
    kernel = 'k = f32[] custom-call(s), custom_call_target="kernel", backend_config="{}"'
    outputs = "n = f32[] negate(s); y = (f32[], f32[]) tuple(k, n)"
    before = f"{SUM}; {kernel.format('a')}, {WHOLE}; {outputs}, sharding={{{{replicated}}, {{replicated}}}}"
    write_partitioning(tmp_path, before, f"{PARTIAL_SUM}; {kernel.format('b')}; {outputs}")
    assert only_finding(RULE, tmp_path)["data"]["output"] == 1


def test_a_look_up_that_misses_a_shard_is_not_called_a_sum(tmp_path):
    gather = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"
    ids = f"i = s32[8] parameter(1), {WHOLE}"
    before = f"x = f32[{SHARD}] parameter(0), {SPLIT}; {ids}; g = f32[8] gather(x, i), {gather}, {WHOLE}"
    scalars = {"low": 0, "top": SHARD - 1, "half": SHARD // 2}
    after = "; ".join(
        [
            f"x = f32[{SHARD // 2}] parameter(0), {SPLIT}; {ids}",
            *(f"{key} = s32[] constant({value}); {key}s = s32[8] broadcast({key})" for key, value in scalars.items()),
            "p = u32[] partition-id(); q = s32[] convert(p); start = s32[] multiply(q, half)",
            "starts = s32[8] broadcast(start); ends = s32[8] add(starts, halfs); c = s32[8] clamp(lows, i, tops)",
            "lt = pred[8] compare(c, starts), direction=LT; ge = pred[8] compare(c, ends), direction=GE",
            f"out = pred[8] or(lt, ge); own = s32[8] subtract(c, starts); l = f32[8] gather(x, own), {gather}",
            "z = f32[] constant(0); zs = f32[8] broadcast(z); g = f32[8] select(out, zs, l)",
        ]
    )
    kernel = 'k = f32[8] custom-call(g), custom_call_target="kernel"'
    finding = only_finding(RULE, write_partitioning(tmp_path, f"{before}; {kernel}, {WHOLE}", f"{after}; {kernel}"))
    assert "of this `gather` takes the indexed value 0 times" in finding["message"]


def test_a_proof_that_runs_out_of_budget_is_a_skip(tmp_path):
    run = hlolint("verify", write_partitioning(tmp_path, SUM, JOINED), "--budget", "10K")
    assert (run.code, "more work than the budget allows" in run.out) == (2, True)
    assert verify(tmp_path, "--budget", re.search(r"try --budget (\w+)", run.out)[1])["proved"]


def test_without_the_partitioners_stages_a_lint_names_the_flag(tmp_path):
    [skip] = report(write(tmp_path, SUM, JOINED), "--select", RULE)["skipped"]
    assert "--xla_dump_hlo_pass_re=spmd" in skip["reason"]
    assert verify(tmp_path)["proved_between"] == ["before_optimizations", "after_optimizations"]
