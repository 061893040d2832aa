import pytest

from tests.support import only_finding, report, sample
from tests.support.manual_regions import REGION, loop
from tests.support.mesh_modules import BEFORE, lint, module, verdict

SUM = "s = f32[4] all-reduce(x), $M, to_apply=add"
MASK = "p = pred[] compare(m, c2), direction=EQ; mask = pred[4] broadcast(p), dimensions={}"
GATHER = "one = f32[1] slice(x), slice={[0:1]}; g = f32[4] all-gather(one), dimensions={0}, $M"
OTHERS = (
    "all = f32[16] all-gather(x), dimensions={0}, $M; rows = f32[4,4] reshape(all); i = u32[4,4] iota(), iota_dimension=0; "
    "n = u32[] convert(m); me = u32[4,4] broadcast(n), dimensions={}; is_other = pred[4,4] compare(i, me), direction=NE; "
    "weights = f32[4,4] convert(is_other); kept = f32[4,4] multiply(rows, weights); nothing = f32[] constant(0); "
    "others = f32[4] reduce(kept, nothing), dimensions={0}, to_apply=add"
)
SCATTER = (
    "at = s32[4,1] iota(), iota_dimension=0; y = f32[4] scatter(x, at, s), update_window_dims={}, "
    "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
)

OUTPUTS = {
    "its own piece put back": (f"{GATHER}; y = f32[4] dynamic-update-slice(g, one, m)", "skipped"),
    "its own piece put first": (f"{GATHER}; y = f32[4] dynamic-update-slice(g, one, c0)", "error"),
    "its own piece put back by a mask": (
        f"{GATHER}; i = u32[4] iota(), iota_dimension=0; n = u32[] convert(m); me = u32[4] broadcast(n), dimensions={{}}; "
        "own = pred[4] compare(i, me), direction=EQ; y = f32[4] select(own, x, g)",
        "skipped",
    ),
    "the root of a broadcast keeps its own": (
        f"{MASK}; k = f32[4] select(mask, x, zeros); s = f32[4] all-reduce(k), $M, to_apply=add; y = f32[4] select(mask, x, s)",
        "skipped",
    ),
    "absorbed by what all share": (f"{SUM}; y = f32[4] maximum(x, s)", "skipped"),
    "not absorbed by another value": (f"{SUM}; z = f32[4] sine(x); y = f32[4] maximum(z, s)", "error"),
    "centred": (f"{SUM}; y = f32[4] subtract(x, s)", "error"),
    "overwritten with a sum": (f"{SUM}; {SCATTER}, to_apply=second", "skipped"),
    "a sum scattered onto it": (f"{SUM}; {SCATTER}, to_apply=add", "error"),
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
    "divided by itself": (f"{SUM}; one = f32[4] divide(x, x); y = f32[4] multiply(s, one)", "clean"),
    "straight-through factor": (f"{SUM}; factor = f32[4] divide(s, x); y = f32[4] multiply(x, factor)", "clean"),
    "scaled and scaled back": (f"{SUM}; scaled = f32[4] multiply(x, s); y = f32[4] divide(scaled, x)", "clean"),
    "one expression written twice": (
        f"{SUM}; a = f32[4] log(x); b = f32[4] log(x); none = f32[4] subtract(a, b); y = f32[4] add(s, none)",
        "clean",
    ),
    "two expressions": (
        f"{SUM}; a = f32[4] log(x); b = f32[4] sine(x); gap = f32[4] subtract(a, b); y = f32[4] add(s, gap)",
        "error",
    ),
    "two parts of one array": (
        "a = f32[1] slice(x), slice={[0:1]}; b = f32[1] slice(x), slice={[1:2]}; gap = f32[1] subtract(a, b); "
        "e = f32[] reshape(gap); y = f32[4] broadcast(e), dimensions={}",
        "error",
    ),
    "divided by a sum": (f"{SUM}; y = f32[4] divide(x, s)", "error"),
    "rounded to a multiple of its own": (
        "n = s32[4] convert(x); k = s32[4] convert(w); q = s32[4] divide(k, n); r = s32[4] multiply(q, n); y = f32[4] convert(r)",
        "error",
    ),
    "the others, and then its own": (f"{OTHERS}; y = f32[4] add(others, x)", "skipped"),
    "all that is gathered, and its own again": (f"{GATHER}; y = f32[4] add(g, x)", "error"),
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
    second = "second {\n  old = f32[] parameter(0)\n  ROOT new = f32[] parameter(1)\n}\nENTRY"
    text = module(REGION.replace("BODY", body)).replace("ENTRY", second)
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: text})) == expected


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


def test_a_loop_whose_shapes_do_not_fit_ends(tmp_path):
    text = loop("a2 = f32[4] get-tuple-element(a), index=0; b2 = f32[4] copy(b)")
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: text})) == "skipped"


def test_a_long_chain_needs_no_recursion(tmp_path):
    chain = "; ".join(f"v{n + 1} = f32[4] sine(v{n})" for n in range(3000))
    text = module(REGION.replace("BODY", f"v0 = f32[4] sine(x); {chain}; y = f32[4] sine(v3000)"))
    assert verdict(lint(tmp_path, "unreplicated-output", {BEFORE: text})) == "error"


def test_final_text_alone_does_not_say_what_is_declared_replicated():
    result = report(*sample("unreplicated-output").glob("*after_optimizations.txt"), "--select", "unreplicated-output")
    assert result["findings"] == []
    assert "--xla_dump_hlo_as_proto" in result["skipped"][0]["reason"]


def test_partial_sum_is_pointed_at():
    finding = only_finding("unreplicated-output", sample("unreplicated-output"))
    assert [related["source"]["line"] for related in finding["related"]] == [18]
    assert "lax.psum(value, 'model')" in finding["help"]
