"""What counts as a difference, what does not, and what cannot be told."""

import pytest

from tests.support import report
from tests.support.module_pairs import ALL, PART, SPLIT, SWAP, WHOLE, X, module, verify, write

RULE = "partition-changes-result"
FREE_OUTPUT = "num_partitions=2, allow_spmd_sharding_propagation_to_output={true}"
HELPERS = """
second {
  old = f32[] parameter(0)
  ROOT new = f32[] parameter(1)
}
less {
  a = pred[] parameter(0)
  b = pred[] parameter(1)
  c = f32[] parameter(2)
  d = f32[] parameter(3)
  ROOT lt = pred[] compare(a, b), direction=LT
}
minus {
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] subtract(a, b)
}
always {
  state = f32[8] parameter(0)
  ROOT yes = pred[] constant(true)
}
same {
  ROOT state = f32[8] parameter(0)
}
"""


def splat(name, value, shape="f32[8]"):
    return f"{name}0 = {shape.split('[')[0]}[] constant({value}); {name} = {shape} broadcast({name}0), dimensions={{}}"


def replicated(tmp_path, before, after, shape="f32[8]"):
    head = f"x = {shape} parameter(0), {WHOLE}"
    return verify(write(tmp_path, f"{head}; {before}, {WHOLE}", f"{head}; {after}", HELPERS))


SCATTER = "scatter(x, i, u), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=second"
SORT = f"{splat('z', 0)}; k = pred[8] compare(v, z), direction=LT; s = (pred[8], f32[8]) sort(k, v), dimensions={{0}}, to_apply=less; y = f32[8] get-tuple-element(s), index=1"
NO_DIFFERENCE = {
    "reciprocal": (
        f"{splat('c', 7)}; y = f32[8] divide(x, c)",
        f"{splat('c', 0.142857149)}; y = f32[8] multiply(x, c)",
    ),
    "rounding under a floor": (
        f"{splat('c', 3)}; q = f32[8] divide(x, c); y = f32[8] floor(q)",
        f"{splat('c', 0.333333313)}; q = f32[8] multiply(x, c); y = f32[8] floor(q)",
    ),
    "lower precision": (
        f"{splat('c', 0.3)}; y = f32[8] multiply(x, c)",
        f"{splat('c', 0.3, 'bf16[8]')}; h = bf16[8] convert(x); p = bf16[8] multiply(h, c); y = f32[8] convert(p)",
    ),
    "folded constants that cancel": (
        f"{splat('b', 1e8)}; {splat('c', 0.7)}; s = f32[8] add(x, c); t = f32[8] add(s, b); y = f32[8] subtract(t, b)",
        f"{splat('b', 1e8)}; t = f32[8] add(x, b); y = f32[8] subtract(t, b)",
    ),
    "a NaN that is simplified away": (
        "l = f32[8] log(x); e = f32[8] exponential(l); ok = pred[8] is-finite(e); n = f32[8] negate(x); y = f32[8] select(ok, e, n)",
        "y = f32[8] copy(x)",
    ),
    "integers passed off as floats": (
        "i = s32[8] convert(x); j = s32[8] negate(i); y = f32[8] convert(j)",
        "i = s32[8] convert(x); f = f32[8] bitcast-convert(i); h = bf16[8,2] bitcast-convert(f); k = s32[8] bitcast-convert(h); j = s32[8] negate(k); y = f32[8] convert(j)",
    ),
    "ties in a sort": (f"v = f32[8] copy(x); {SORT}", f"v = f32[8] reverse(x), dimensions={{0}}; {SORT}"),
    "duplicate scatter updates": (
        f"i = s32[3] constant({{5, 5, 5}}); u = f32[3] slice(x), slice={{[0:3]}}; y = f32[8] {SCATTER}",
        f"i = s32[1] constant({{5}}); u = f32[1] slice(x), slice={{[1:2]}}; y = f32[8] {SCATTER}",
    ),
}


@pytest.mark.parametrize("case", NO_DIFFERENCE)
def test_what_xla_leaves_open_is_no_difference(tmp_path, case):
    assert replicated(tmp_path, *NO_DIFFERENCE[case])["status"] == "agrees"


@pytest.mark.parametrize(("kind", "factor"), [("f32", 0.3003), ("bf16", 0.4)])
def test_an_error_beyond_rounding_is_a_difference(tmp_path, kind, factor):
    before, after = (f"{splat('c', c, f'{kind}[8]')}; y = {kind}[8] multiply(x, c)" for c in (0.3, factor))
    assert replicated(tmp_path, before, after, f"{kind}[8]")["status"] == "differs"


def test_a_nan_out_of_nowhere_is_a_difference(tmp_path):
    finding = replicated(tmp_path, "y = f32[8] abs(x)", "r = f32[8] sqrt(x); y = f32[8] multiply(r, r)")["finding"]
    assert finding["data"]["actual"] == "nan"


def test_large_integers_are_compared_exactly(tmp_path):
    before, after = (f"{splat('c', 2**60 + n, 's64[8]')}; y = s64[8] add(x, c)" for n in (0, 1))
    data = replicated(tmp_path, before, after, "s64[8]")["finding"]["data"]
    assert data["actual"] - data["expected"] == 1


def test_padding_matters_only_if_it_is_read(tmp_path):
    odd, part = f"x = f32[5] parameter(0), {SPLIT}", f"x = f32[3] parameter(0), {SPLIT}"
    assert (
        verify(write(tmp_path, f"{odd}; y = f32[5] negate(x), {SPLIT}", f"{part}; y = f32[3] negate(x)"))["status"]
        == "agrees"
    )
    total = "z = f32[] constant(0); s = f32[] reduce(x, z), dimensions={0}, to_apply=add"
    write(tmp_path, f"{odd}; {total}, {WHOLE}", f"{part}; {total}; t = f32[] all-reduce(s), {ALL}, to_apply=add")
    assert verify(tmp_path)["status"] == "differs"


def test_every_copy_is_compared(tmp_path):
    only_first = (
        "p = u32[] partition-id(); f = f32[] convert(p); b = f32[8] broadcast(f), dimensions={}; y = f32[8] add(x, b)"
    )
    assert replicated(tmp_path, "y = f32[8] copy(x)", only_first)["finding"]["data"]["device"] == 1


@pytest.mark.parametrize(("pairs", "status"), [("{{0,1},{1,0}}", "agrees"), ("{{0,1}}", "differs")])
def test_unknown_owners_may_hold_any_tile(tmp_path, pairs, status):
    after = f"{PART}; y = f32[4] collective-permute(x), channel_id=1, source_target_pairs={pairs}"
    assert verify(write(tmp_path, f"{X}; y = f32[8] copy(x), {SPLIT}", after, header=FREE_OUTPUT))["status"] == status


def test_a_guessed_input_sharding_can_agree_but_never_accuse(tmp_path):
    before, head = f"x = f32[8] parameter(0); y = f32[8] copy(x), {SPLIT}", "x = f32[4] parameter(0)"
    assert verify(write(tmp_path, before, f"{head}; y = f32[4] copy(x)"))["status"] == "agrees"
    program = verify(write(tmp_path, before, f"{head}; y = f32[4] collective-permute(x), {SWAP}"))
    assert (program["status"], "--xla_dump_hlo_as_proto" in program["remedy"]) == ("not-checked", True)


@pytest.mark.parametrize(
    ("wrong_at", "severity"), [(4, "error"), (7, "error"), (8, "warning"), (-1, "warning"), (-9, "warning")]
)
def test_indices_are_tried_on_borders_and_beyond(tmp_path, wrong_at, severity):
    head = f"x = f32[8] parameter(0), {WHOLE}; i = s32[] parameter(1), {WHOLE}; y = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={{1}}"
    fault = f"k = s32[] constant({wrong_at}); e = pred[] compare(i, k), direction=EQ; n = f32[1] negate(y); r = f32[1] select(e, n, y)"
    finding = verify(write(tmp_path, f"{head}, {WHOLE}", f"{head}; {fault}"))["finding"]
    assert (finding["severity"], finding["data"]["inputs"][1]["values"]) == (severity, [wrong_at])


def test_inputs_that_break_a_promise_prove_nothing(tmp_path):
    updates = "i = s32[2] constant({5, 5}); u = f32[2] slice(x), slice={[0:2]}"
    program = replicated(
        tmp_path, f"{updates}; y = f32[8] {SCATTER.replace('second', 'add')}, unique_indices=true", "y = f32[8] copy(x)"
    )
    assert (program["status"], "promise" in program["reason"]) == ("not-checked", True)


def test_a_start_value_that_is_not_neutral_is_the_programs_fault(tmp_path):
    total = "z = f32[] constant(1); s = f32[] reduce(x, z), dimensions={0}, to_apply=add"
    write(tmp_path, f"{X}; {total}, {WHOLE}", f"{PART}; {total}; t = f32[] all-reduce(s), {ALL}, to_apply=add")
    finding = verify(tmp_path)["finding"]
    assert (finding["data"]["at_fault"], finding["data"]["actual"] - finding["data"]["expected"]) == ("program", 1)
    assert "neutral" in finding["help"]


def test_unequal_copies_from_a_manual_region_are_the_programs_fault(tmp_path):
    region = (
        f'{X}; s = f32[8] custom-call(x), custom_call_target="Sharding", {SPLIT}; l = f32[4] custom-call(s), custom_call_target="SPMDFullToShardShape", sharding={{manual}}; '
        f'y = f32[4] custom-call(l), custom_call_target="SPMDShardToFullShape", {WHOLE}'
    )
    finding = verify(write(tmp_path, region, f"{PART}; y = f32[4] copy(x)"))["finding"]
    assert (finding["data"]["at_fault"], finding["data"]["device"]) == ("program", 1)


def test_a_copy_that_is_not_a_number_on_trial_inputs_is_no_unequal_copy(tmp_path):
    ratio = "a = f32[4] log({0}); y = f32[4] divide(a, a)"
    region = (
        f'{X}; s = f32[8] custom-call(x), custom_call_target="Sharding", {SPLIT}; l = f32[4] custom-call(s), custom_call_target="SPMDFullToShardShape", sharding={{manual}}; '
        f'{ratio.format("l")}; z = f32[4] custom-call(y), custom_call_target="SPMDShardToFullShape", {WHOLE}'
    )
    assert verify(write(tmp_path, region, f"{PART}; {ratio.format('x')}"))["status"] != "differs"


def test_a_scan_that_is_not_associative_is_the_programs_fault(tmp_path):
    step = "step {\n x = f32[] parameter(0)\n c = f32[] parameter(1)\n s = f32[] subtract(x, c)\n ROOT t = (f32[], f32[]) tuple(s, s)\n}"
    head = f"x = f32[8] parameter(0), {WHOLE}; z = f32[] constant(1)"
    scan = "s = (f32[8], f32[]) scan(x, z), dimensions={0}, num_carries=1, is_associative=true, to_apply=step; y = f32[8] get-tuple-element(s), index=0"
    write(tmp_path, f"{head}; {scan}, {WHOLE}", f"{head}; y = f32[8] copy(x)", step)
    assert verify(tmp_path)["finding"]["data"]["at_fault"] == "program"


def test_each_replica_has_inputs_of_its_own(tmp_path):
    head = "x = f32[4] parameter(0)"
    total = f"{head}; y = f32[4] all-reduce(x), replica_groups={{}}, to_apply=add"
    assert verify(write(tmp_path, total, total, header="replica_count=2"))["status"] == "agrees"
    assert (
        verify(write(tmp_path, total, f"{head}; y = f32[4] add(x, x)", header="replica_count=2"))["status"] == "differs"
    )


BITS = "k = u64[2] constant({1, 2}); g = (u64[2], u32[8]) rng-bit-generator(k), algorithm=rng_default; b = u32[8] get-tuple-element(g), index=1"
DIFFERENCES = "z = f32[] constant(0); s = f32[] reduce(v, z), dimensions={0}, to_apply=minus; y = f32[8] broadcast(s), dimensions={}"
NOT_CHECKED = {
    "`mystery` is opaque": ('y = f32[8] custom-call(x), custom_call_target="mystery"', "y = f32[8] copy(x)"),
    "leaves out the values of a constant": ("y = f32[8] copy(x)", "c = f32[8] constant({...}); y = f32[8] add(x, c)"),
    "a loop runs for longer": ("y = f32[8] while(x), condition=always, body=same", "y = f32[8] copy(x)"),
    "random numbers": (f"{BITS}; y = f32[8] convert(b)", "y = f32[8] copy(x)"),
    "not associative": (
        f"v = f32[8] copy(x); {DIFFERENCES}",
        f"v = f32[8] reverse(x), dimensions={{0}}; {DIFFERENCES}",
    ),
    "whose meaning changes": ("m = f32[2,4]{0,1} reshape(x); y = f32[8] bitcast(m)", "y = f32[8] copy(x)"),
    "may be misreading": (
        "y = f32[8] copy(x)",
        'y = f32[8] custom-call(x), custom_call_target="__onednn$softmax", backend_config={}',
    ),
    "a result of its own": (
        "p = u32[] partition-id(); f = f32[] convert(p); y = f32[8] broadcast(f), dimensions={}",
        "y = f32[8] copy(x)",
    ),
    "does not run `frobnicate`": ("y = f32[8] copy(x)", "y = f32[8] frobnicate(x)"),
}


@pytest.mark.parametrize("reason", NOT_CHECKED)
def test_a_check_that_cannot_run_says_why(tmp_path, reason):
    before, after = NOT_CHECKED[reason]
    head = f"x = f32[8] parameter(0), {WHOLE}"
    result = report(write(tmp_path, f"{head}; {before}, {WHOLE}", f"{head}; {after}", HELPERS), "--select", RULE)
    assert (result["findings"], result["errors"]) == ([], [])
    assert reason in result["skipped"][0]["reason"]


def test_unreduced_outputs_are_not_compared(tmp_path):
    body = f"x = f32[8] parameter(0), {WHOLE}; y = f32[8] copy(x)"
    assert "unreduced" in verify(write(tmp_path, body + ", sharding={unreduced}", body))["reason"]


def test_an_opaque_backend_falls_back_on_the_partitioners_output(tmp_path):
    write(
        tmp_path,
        f"{X}; y = f32[8] negate(x), {SPLIT}",
        f'{PART}; y = f32[4] custom-call(x), custom_call_target="kernel"',
    )
    (tmp_path / "module_0000.step.after_spmd_partitioner.txt").write_text(
        module(f"{PART}; y = f32[4] abs(x)", entry="main_spmd")
    )
    program = verify(tmp_path)
    assert (program["status"], program["stage"]) == ("differs", "after_spmd_partitioner")


def chain(head, shape, *opcodes):
    names = ["x", *(f"v{n}" for n in range(len(opcodes)))]
    ops = (
        f'{names[n + 1]} = {shape} {opcode}({names[n]}), metadata={{op_name="jit(step)/op{n}" source_file="model.py" source_line={n + 10}}}'
        for n, opcode in enumerate(opcodes)
    )
    return "; ".join([head, *ops])


def test_the_first_wrong_instruction_is_named(tmp_path):
    before = chain(X, "f32[8]", "negate", "abs", "sqrt", "sine") + f", {SPLIT}"
    finding = verify(write(tmp_path, before, chain(PART, "f32[4]", "negate", "exponential", "sqrt", "sine")))["finding"]
    assert (finding["instruction"], finding["source"]) == ("v1", {"file": "model.py", "line": 11})


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["after_a.before_b", "after_b.before_c", "after_c.before_d", "after_d.before_e"], "c"),
        (["after_a.before_b", "after_c.before_d", "after_e.before_f", "after_g.before_h"], "e"),
        (["after_a.before_b", "after_b.before_c", "after_x.before_y", "after_y.before_z"], None),
    ],
    ids=["each pass", "each change", "a gap"],
)
def test_bisection_names_the_pass_only_when_it_is_certain(tmp_path, labels, expected):
    right, wrong = f"{PART}; y = f32[4] negate(x)", f"{PART}; y = f32[4] abs(x)"
    write(tmp_path, f"{X}; y = f32[8] negate(x), {SPLIT}", wrong)
    for step, label in enumerate(labels):
        (tmp_path / f"module_0000.step.{step:04}.passes.{label}.txt").write_text(
            module(right if step < 2 else wrong, entry="main_spmd")
        )
    assert verify(tmp_path)["finding"]["data"]["pass"] == expected
