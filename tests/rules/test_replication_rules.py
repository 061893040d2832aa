"""Differences that are proved, and look-alikes that must not be taken for one."""

import pytest

from tests.rules.replication_support import AFTER, BEFORE, lint, module, verdict

# `x` differs on all devices and `w` on none. The output is declared replicated within each group of 4.
REGION = """X = f32[32] parameter(0), sharding={devices=[8]<=[8]}; W = f32[4] parameter(1), sharding={replicated}
x = f32[4] custom-call(X), custom_call_target="SPMDFullToShardShape", sharding={manual}
w = f32[4] custom-call(W), custom_call_target="SPMDFullToShardShape", sharding={manual}
$INDICES; zeros = f32[4] broadcast(zero), dimensions={}; BODY
last = f32[4] custom-call(y), custom_call_target="Sharding", sharding={manual}
ROOT out = f32[8] custom-call(last), custom_call_target="SPMDShardToFullShape", sharding={devices=[2,4]<=[8] last_tile_dim_replicate}"""
SUM = "s = f32[4] all-reduce(x), $M, to_apply=add"
MASK = "p = pred[] compare(m, c2), direction=EQ; mask = pred[4] broadcast(p), dimensions={}"
PAIR = "(s32[], f32[4], f32[4])"
STATE = f"t = {PAIR} parameter(0); i = s32[] get-tuple-element(t), index=0; a = f32[4] get-tuple-element(t), index=1; b = f32[4] get-tuple-element(t), index=2; $INDICES"

OUTPUTS = {
    "local data": ("y = f32[4] sine(x)", "error"),
    "summed": ("y = f32[4] all-reduce(x), $M, to_apply=add", "clean"),
    "summed over the other axis": ("y = f32[4] all-reduce(x), $D, to_apply=add", "error"),
    "summed in uneven groups": (
        "y = f32[4] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{0,1,2},{3},{4,5,6,7}}, to_apply=add",
        "error",
    ),
    "summed in shuffled groups": (
        "y = f32[4] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{7,5,6,4},{2,0,1,3}}, to_apply=add",
        "clean",
    ),
    "async sum": ("s = f32[4] all-reduce-start(x), $M, to_apply=add; y = f32[4] all-reduce-done(s)", "clean"),
    "combined sum": (
        "s = (f32[4], f32[4]) all-reduce(x, w), $D, to_apply=add; y = f32[4] get-tuple-element(s), index=1",
        "clean",
    ),
    "scattered": (
        "g = f32[16] all-gather(x), dimensions={0}, $M; y = f32[4] reduce-scatter(g), dimensions={0}, $M, to_apply=add",
        "error",
    ),
    "scaled by the index": (
        "f = f32[] convert(m); b = f32[4] broadcast(f), dimensions={}; y = f32[4] multiply(w, b)",
        "error",
    ),
    "scaled by the other index": (
        "f = f32[] convert(d); b = f32[4] broadcast(f), dimensions={}; y = f32[4] multiply(w, b)",
        "clean",
    ),
    "kept on one device": (f"{SUM}; {MASK}; y = f32[4] select(mask, s, zeros)", "error"),
    "broadcast from one device": (
        f"{MASK}; k = f32[4] select(mask, x, zeros); y = f32[4] all-reduce(k), $M, to_apply=add",
        "clean",
    ),
    "masked twice": (f"{MASK}; k = f32[4] select(mask, x, zeros); y = f32[4] select(mask, zeros, k)", "skipped"),
    "times zero": ("y = f32[4] multiply(x, zeros)", "clean"),
    "straight-through": (f"{SUM}; gap = f32[4] subtract(s, x); y = f32[4] add(x, gap)", "clean"),
    "shifted": ("y = f32[4] collective-permute(x), $RING", "error"),
    "copies shifted": ("y = f32[4] collective-permute(w), $RING", "clean"),
    "copies shifted with a gap": (
        "y = f32[4] collective-permute(w), channel_id=1, source_target_pairs={{0,1}}",
        "error",
    ),
    "summed by hand": ("r = f32[4] collective-permute(x), $RING; y = f32[4] add(x, r)", "skipped"),
    "the equal half of a stack": (
        f"{SUM}; both = f32[8] concatenate(s, x), dimensions={{0}}; y = f32[4] slice(both), slice={{[0:4]}}",
        "skipped",
    ),
    "a slice by index": (
        "r = f32[1] dynamic-slice(w, m), dynamic_slice_sizes={1}; e = f32[] reshape(r); y = f32[4] broadcast(e), dimensions={}",
        "error",
    ),
    "a slice of a broadcast": (
        "b = f32[4,4] broadcast(w), dimensions={1}; r = f32[1,4] dynamic-slice(b, m, c0), dynamic_slice_sizes={1,4}; y = f32[4] reshape(r)",
        "skipped",
    ),
    "a kernel": ('y = f32[4] custom-call(x), custom_call_target="my_all_reduce"', "skipped"),
    "a library": ('y = f32[4] custom-call(x), custom_call_target="__cublas$gemm"', "error"),
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_output(name, tmp_path):
    body, expected = OUTPUTS[name]
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: module(REGION.replace("BODY", body))})) == expected


def loop(body, start="c0", test="ROOT more = pred[] compare(i, c4), direction=LT", computations="", first="x"):
    """The body makes `a2` and `b2` from `a` and `b`. They start as `first` and `x`."""
    return module(
        REGION.replace(
            "BODY",
            f"t = {PAIR} tuple({start}, {first}, x); end = {PAIR} while(t), condition=test, body=body; y = f32[4] get-tuple-element(end), index=1",
        ),
        f"{computations}\nbody {{ {STATE}; {body}; next = s32[] add(i, c1); ROOT r = {PAIR} tuple(next, a2, b2) }}\ntest {{ {STATE}; {test} }}",
    )


@pytest.mark.parametrize(
    ("body", "first", "expected"),
    [
        ("a2 = f32[4] add(a, b); b2 = f32[4] copy(b)", "zeros", "error"),
        ("a2 = f32[4] all-reduce(a), $M, to_apply=add; b2 = f32[4] copy(b)", "x", "clean"),
        ("b2 = f32[4] collective-permute(b), $RING; a2 = f32[4] add(a, b)", "zeros", "skipped"),
        ("b2 = f32[4] all-reduce(b), $M, to_apply=add; a2 = f32[4] sine(b)", "x", "skipped"),
    ],
    ids=["accumulated", "summed in each trip", "ring", "differs only in the first trip"],
)
def test_output_of_a_loop(body, first, expected, tmp_path):
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: loop(body, first=first)})) == expected


def test_a_sum_in_the_last_trip_only_is_no_proof_of_a_difference(tmp_path):
    body = """total = f32[4] all-reduce(a), $M, to_apply=add; last = pred[] compare(i, c3), direction=EQ
        lasts = pred[4] broadcast(last), dimensions={}; a2 = f32[4] select(lasts, total, a); b2 = f32[4] sine(b)"""
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: loop(body)})) == "skipped"


SUMS = "a2 = f32[4] all-reduce(a), $M, to_apply=add; b2 = f32[4] sine(b)"
LOCAL = "e = f32[] reduce({}, zero), dimensions={{0}}, to_apply=add; ROOT more = pred[] compare(e, zero), direction=GT"
AT_LEAST_TWICE = (
    "e = f32[] reduce({}, zero), dimensions={{0}}, to_apply=add; large = pred[] compare(e, zero), direction=GT;"
    "early = pred[] compare(i, c2), direction=LT; ROOT more = pred[] or(early, large)"
)


@pytest.mark.parametrize(
    ("start", "test", "expected"),
    [
        ("c0", "ROOT more = pred[] compare(i, m), direction=LT", "error"),
        ("c0", "ROOT more = pred[] compare(i, d), direction=LT", "clean"),
        (
            "c0",
            "k = s32[] constant(1000); n = s32[] add(k, m); ROOT more = pred[] compare(i, n), direction=LT",
            "error",
        ),
        ("m", "ROOT more = pred[] compare(i, c4), direction=LT", "error"),
        ("m", "n = s32[] add(m, c4); ROOT more = pred[] compare(i, n), direction=LT", "clean"),
        ("c0", LOCAL.format("b"), "error"),
        ("c0", LOCAL.format("a"), "error"),
        ("c0", "g = f32[4] all-reduce(b), $M, to_apply=add; " + LOCAL.format("g"), "clean"),
        ("c0", AT_LEAST_TWICE.format("a"), "skipped"),
        ("c0", AT_LEAST_TWICE.format("b"), "error"),
    ],
    ids=[
        "bound",
        "other axis",
        "late",
        "start",
        "equal ranges",
        "own data",
        "first trip",
        "agreed",
        "masked trip",
        "masked but own",
    ],
)
def test_trip_count(start, test, expected, tmp_path):
    assert verdict(lint(tmp_path, "divergent-collective", {BEFORE: loop(SUMS, start, test)})) == expected


BRANCHES = """
sums { v = f32[4] parameter(0); ROOT s = f32[4] all-reduce(v), $M, to_apply=add }
twin { v = f32[4] parameter(0); ROOT s = f32[4] all-reduce(v), $M, to_apply=add }
skips { ROOT v = f32[4] parameter(0) }
inner { v = f32[4] parameter(0); $INDICES; k = s32[] multiply(m, d); ROOT s = f32[4] conditional(k, v, v), branch_computations={sums, skips} }"""
TABLE = "t = s32[8] constant({{{}}}); r = s32[1] dynamic-slice(t, id), dynamic_slice_sizes={{1}}; k = s32[] reshape(r)"


@pytest.mark.parametrize(
    ("index", "branches", "expected"),
    [
        (TABLE.format("0,1,0,1,2,2,2,2"), "skips, skips, sums", "clean"),
        (TABLE.format("0,0,0,0,2,2,1,2"), "skips, skips, sums", "error"),
        (TABLE.format("2,3,-1,9,0,0,0,0"), "skips, skips, sums", "clean"),
        ("k = s32[] copy(d)", "inner, skips, skips", "clean"),
        ("k = s32[] copy(d)", "skips, inner, skips", "error"),
        ("k = s32[] copy(m)", "sums, twin, twin", "warning"),
    ],
    ids=["other branches", "one member", "out of range", "never reached", "nested", "twins"],
)
def test_branch(index, branches, expected, tmp_path):
    body = f"{index}; y = f32[4] conditional(k, x, x, x), branch_computations={{{branches}}}"
    text = module(REGION.replace("BODY", body), BRANCHES)
    assert verdict(lint(tmp_path, "divergent-collective", {BEFORE: text})) == expected


@pytest.mark.parametrize(("reads", "expected"), [("step", "note"), ("weights", "warning"), ("batch", "error")])
def test_a_pmaps_arguments_may_be_copies(reads, expected, tmp_path):
    text = module(
        f"""step = f32[1] parameter(0); weights = f32[4] parameter(1); batch = f32[4] parameter(2); zero = f32[] constant(0)
        e = f32[] reduce({reads}, zero), dimensions={{0}}, to_apply=add; p = pred[] compare(e, zero), direction=GT
        ROOT y = f32[4] conditional(p, batch, batch), true_computation=sums, false_computation=skips""",
        "sums { v = f32[4] parameter(0); ROOT s = f32[4] all-reduce(v), to_apply=add }\nskips { ROOT v = f32[4] parameter(0) }",
        "replica_count=4",
    )
    assert verdict(lint(tmp_path, "divergent-collective", {BEFORE: text})) == expected


def test_a_loop_whose_shapes_do_not_fit_ends(tmp_path):
    text = loop("a2 = f32[4] get-tuple-element(a), index=0; b2 = f32[4] copy(b)")
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: text})) == "skipped"


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = "; ".join(f"v{n + 1} = f32[4] sine(v{n})" for n in range(3000))
    text = module(REGION.replace("BODY", f"v0 = f32[4] sine(x); {chain}; y = f32[4] sine(v3000)"))
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: text})) == "error"


HALVES = "x = f32[2] parameter(0), sharding={devices=[2,4]<=[8] last_tile_dim_replicate}; $INDICES"
JOIN = "zeros = f32[4] broadcast(zero), dimensions={{}}; at = s32[] multiply(d, c2); placed = f32[4] dynamic-update-slice(zeros, {}, at)"
OVER_ALL = (
    'ROOT y = {} all-reduce({}), channel_id=1, replica_groups={{{{0}}}}, to_apply=add, metadata={{op_name="jit(f)/{}"}}'
)
FIRST_COPY = "p = pred[] compare(m, c0), direction=EQ; mask = pred[2] broadcast(p), dimensions={}; none = f32[2] broadcast(zero), dimensions={}; kept = f32[2] select(mask, x, none)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{JOIN.format('x')}; {OVER_ALL.format('f32[4]', 'placed', 'concatenate')}", "error"),
        (f"{FIRST_COPY}; {JOIN.format('kept')}; {OVER_ALL.format('f32[4]', 'placed', 'concatenate')}", "clean"),
        (f"{JOIN.format('x')}; {OVER_ALL.format('f32[4]', 'placed', 'shard_map/psum')}", "clean"),
        (OVER_ALL.format("f32[2]", "x", "reduce_sum"), "clean"),
    ],
    ids=["join", "copies masked", "the user's psum", "shards of a broadcast"],
)
def test_sum_of_copies(body, expected, tmp_path):
    assert verdict(lint(tmp_path, "all-reduce-over-copies", {AFTER: module(f"{HALVES}; {body}")})) == expected


def test_any_sum_of_copies_is_a_fault_in_a_program_that_repeats_no_data(tmp_path):
    before = module(
        "x = f32[4] parameter(0); zero = f32[] constant(0); ROOT y = f32[] reduce(x, zero), dimensions={0}, to_apply=add"
    )
    after = module(
        f"{HALVES}; part = f32[] reduce(x, zero), dimensions={{0}}, to_apply=add; {OVER_ALL.format('f32[]', 'part', 'reduce_sum')}"
    )
    (finding,) = lint(tmp_path, "all-reduce-over-copies", {BEFORE: before, AFTER: after})["findings"]
    assert "4 times: devices 0,1,2,3" in finding["message"]


WRAPS = "big = s32[] constant(1000000000); start = s32[] multiply(m, big)"
IDS = "starts = s32[8] broadcast(start), dimensions={}; local = s32[8] iota(), iota_dimension=0; ids = s32[8] add(local, starts)"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{WRAPS}; ROOT y = f32[1] dynamic-slice(x, start), dynamic_slice_sizes={{1}}", "error"),
        (f"{WRAPS}; {IDS}", "error"),
        (f"{WRAPS.replace('(m,', '(d,')}; {IDS}", "clean"),
        (f"{WRAPS}; {IDS}; ROOT y = s32[8] xor(ids, local)", "clean"),
        (
            f"{WRAPS}; k = s32[] remainder(start, c4); ROOT y = f32[1] dynamic-slice(x, k), dynamic_slice_sizes={{1}}",
            "clean",
        ),
        (
            "n = s8[] convert(m); size = s8[] constant(64); k = s8[] multiply(n, size); ROOT y = f32[1] dynamic-slice(x, k), dynamic_slice_sizes={1}",
            "error",
        ),
    ],
    ids=["index", "positions", "fits", "hashed", "reduced", "short type"],
)
def test_offset(body, expected, tmp_path):
    text = module(f"x = f32[256] parameter(0); $INDICES; {body}")
    assert verdict(lint(tmp_path, "shard-offset-overflow", {BEFORE: text, AFTER: text})) == expected
