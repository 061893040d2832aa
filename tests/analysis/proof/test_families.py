"""For each family of ops, a right partitioning is proved, and the same with one fault is not.

`N` is the length of a shard and `W` that of the whole. Each pair is tried where the interpreter can confirm its label,
and at a size that nothing can run.
"""

import re
from typing import NamedTuple

import pytest

from hlolint.analysis.equivalence import Limits
from hlolint.analysis.equivalence.checking import run_in_full
from hlolint.analysis.equivalence.full_size import FullSizeCheck
from hlolint.workflows.programs import map_programs
from tests.support.module_pairs import ALL, SPLIT, SWAP, WHOLE, write_partitioning

LIMITS = Limits(3 * 10**9, 1 << 30)
ROWS, COLUMNS = "sharding={devices=[2,1]<=[2]}", "sharding={devices=[1,2]<=[2]}"
X, PART = f"x = f32[W] parameter(0), {SPLIT}", f"x = f32[N] parameter(0), {SPLIT}"
MATRIX, BAND = f"x = f32[W,4] parameter(0), {ROWS}", f"x = f32[N,4] parameter(0), {ROWS}"
START = "p = u32[] partition-id(); q = s32[] convert(p); n = s32[] constant(N); start = s32[] multiply(q, n)"
ZERO = "zero = f32[] constant(0)"
SUM = "dimensions={0}, to_apply=add"
LOOKUP = "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,4}"
ROW_UPDATES = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
IDS = f"ids = s32[6] parameter(1), {WHOLE}"
PAIRS = f"ids = s32[6,2] parameter(1), {WHOLE}; u = f32[6] parameter(2), {WHOLE}"
CORNER = f"u = f32[2] parameter(1), {WHOLE}; ids = s32[2] constant({{1,2}})"
BOTH_INDEXED = "scatter_dims_to_operand_dims={0,1}, to_apply=add"
ELEMENT_UPDATES = f"update_window_dims={{}}, inserted_window_dims={{0,1}}, index_vector_dim=1, {BOTH_INDEXED}"
RUN_UPDATE = f"update_window_dims={{0}}, inserted_window_dims={{0}}, index_vector_dim=0, {BOTH_INDEXED}"
ONE_OF_EACH_ROW = (
    "offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, "
    "start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1,1}"
)
EVEN_ROWS = f"u = f32[3,4] parameter(1), {WHOLE}; ids = s32[3] constant({{0,2,4}})"
BATCHED = 'custom_call_target="lapack_ssyevd_ffi", frontend_attributes={num_batch_dims="1"}'
KERNEL = 'custom_call_target="flash_attention"'
JOINED = (
    f"a = f32[N,1,4] reshape(x); b = f32[N,1,4] reshape(s); c = f32[N,1,8] concatenate(a, b), dimensions={{2}}; {ZERO}; "
    "r = f32[N,8] reduce(c, zero), dimensions={1}, to_apply=add; y = f32[N,8] cosine(r)"
)
MANUAL = "sharding={manual}"


def function(name, *lines):
    return f"{name} {{\n" + "".join(f"  {line.strip()}\n" for line in ";".join(lines).split(";")) + "}\n"


def loop(name, size, step):
    state = f"s = (s32[], f32[{size}]) parameter(0); i = s32[] get-tuple-element(s), index=0"
    advance = f"v = f32[{size}] get-tuple-element(s), index=1; one = s32[] constant(1); j = s32[] add(i, one)"
    return function(f"{name}_test", state, "end = s32[] constant(3); go = pred[] compare(i, end), direction=LT") + (
        function(f"{name}_body", state, advance, step, f"t = (s32[], f32[{size}]) tuple(j, u)")
    )


def looping(name, size, sharding=""):
    state = f"(s32[], f32[{size}])"
    return (
        f"z = s32[] constant(0); t = {state} tuple(z, x); w = {state} while(t), condition={name}_test, "
        f"body={name}_body{sharding}; y = f32[{size}] get-tuple-element(w), index=1"
    )


def masked_lookup(count, last):
    ids, rows = f"s32[{count}]", f"[{count},4]"
    return (
        f"{START}; {ZERO}; low = s32[] constant(0); high = s32[] constant({last}); c = {ids} clamp(low, ids, high); "
        f"first = {ids} broadcast(start), dimensions={{}}; end = s32[] add(start, n); "
        f"ends = {ids} broadcast(end), dimensions={{}}; own = {ids} subtract(c, first); "
        f"g = f32{rows} gather(x, own), {LOOKUP}; below = pred[{count}] compare(c, first), direction=LT; "
        f"above = pred[{count}] compare(c, ends), direction=GE; out = pred[{count}] or(below, above); "
        f"outs = pred{rows} broadcast(out), dimensions={{0}}; z = f32{rows} broadcast(zero), dimensions={{}}; "
        f"m = f32{rows} select(outs, z, g); y = f32{rows} all-reduce(m), {ALL}, to_apply=add"
    )


def branches(name, size):
    operand = f"v = f32[{size}] parameter(0); u = f32[{size}]"
    return function(f"{name}_yes", f"{operand} negate(v)") + function(f"{name}_no", f"{operand} abs(v)")


PAIR = "a = f32[] parameter(0); b = f32[] parameter(1)"
HELPERS = "".join(
    [
        function("less", PAIR, "c = pred[] compare(a, b), direction=LT"),
        function("second", PAIR, "c = f32[] copy(b)"),
        loop("whole", "W", "u = f32[W] reverse(v), dimensions={0}"),
        loop("part", "N", f"r = f32[N] reverse(v), dimensions={{0}}; u = f32[N] collective-permute(r), {SWAP}"),
        loop("local", "N", "u = f32[N] reverse(v), dimensions={0}"),
        branches("whole", "W"),
        branches("part", "N"),
    ]
)


class Family(NamedTuple):
    before: str
    after: str
    right: str
    wrong: str
    """In place of `right`."""
    can_run: bool = True
    header: str = "num_partitions=2"


FAMILIES = {
    "elementwise": Family(
        f"{X}; e = f32[W] sine(x); y = f32[W] subtract(e, x), {SPLIT}",
        f"{PART}; e = f32[N] sine(x); y = f32[N] subtract(e, x)",
        "(e, x)",
        "(x, e)",
    ),
    "iota": Family(
        f"x = s32[W] parameter(0), {SPLIT}; i = s32[W] iota(), iota_dimension=0; y = s32[W] add(x, i), {SPLIT}",
        f"x = s32[N] parameter(0), {SPLIT}; {START}; i = s32[N] iota(), iota_dimension=0; "
        "b = s32[N] broadcast(start), dimensions={}; j = s32[N] add(i, b); y = s32[N] add(x, j)",
        "add(x, j)",
        "add(x, i)",
    ),
    "all-gather": Family(
        f"{MATRIX}; t = f32[4,W] transpose(x), dimensions={{1,0}}; y = f32[2,2,W] reshape(t), {WHOLE}",
        f"{BAND}; t = f32[4,N] transpose(x), dimensions={{1,0}}; g = f32[4,W] all-gather(t), dimensions={{1}}, {ALL}; "
        "y = f32[2,2,W] reshape(g)",
        "{{0,1}}",
        "{{1,0}}",
    ),
    "all-to-all": Family(
        f"{MATRIX}; y = f32[W,4] negate(x), {COLUMNS}",
        f"{BAND}; r = f32[N,2,2] reshape(x); a = f32[N,2,2] all-to-all(r), dimensions={{1}}, channel_id=1, "
        "replica_groups={{0,1}}; t = f32[2,N,2] transpose(a), dimensions={1,0,2}; s = f32[W,2] reshape(t); "
        "y = f32[W,2] negate(s)",
        "reshape(t)",
        "reshape(a)",
    ),
    "reduce": Family(
        f"{X}; {ZERO}; y = f32[] reduce(x, zero), {SUM}, {WHOLE}",
        f"{PART}; {ZERO}; s = f32[] reduce(x, zero), {SUM}; y = f32[] all-reduce(s), {ALL}, to_apply=add",
        f"all-reduce(s), {ALL}, to_apply=add",
        "copy(s)",
    ),
    "dot": Family(
        f"{MATRIX}; y = f32[4,4] dot(x, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}, {ROWS}",
        f"{BAND}; d = f32[4,4] dot(x, x), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}; "
        f"y = f32[2,4] reduce-scatter(d), {ALL}, {SUM}",
        "{{0,1}}",
        "{{1,0}}",
    ),
    "halo": Family(
        f"{X}; {ZERO}; y = f32[W] reduce-window(x, zero), window={{size=2 pad=1_0}}, to_apply=add, {SPLIT}",
        f"{PART}; {ZERO}; e = f32[1] slice(x), slice={{[N-1:N]}}; "
        "h = f32[1] collective-permute(e), channel_id=1, source_target_pairs={{0,1}}; "
        "c = f32[N+1] concatenate(h, x), dimensions={0}; y = f32[N] reduce-window(c, zero), window={size=2}, to_apply=add",
        "{{0,1}}",
        "{{0,1},{1,0}}",
    ),
    "convolution": Family(
        f"x = f32[1,W,2] parameter(0), sharding={{devices=[1,2,1]<=[2]}}; k = f32[2,2,3] parameter(1), {WHOLE}; "
        "y = f32[1,W,3] convolution(x, k), window={size=2 pad=0_1}, dim_labels=b0f_0io->b0f, "
        "sharding={devices=[1,2,1]<=[2]}",
        f"x = f32[1,N,2] parameter(0), sharding={{devices=[1,2,1]<=[2]}}; k = f32[2,2,3] parameter(1), {WHOLE}; "
        "e = f32[1,1,2] slice(x), slice={[0:1], [0:1], [0:2]}; "
        "h = f32[1,1,2] collective-permute(e), channel_id=1, source_target_pairs={{1,0}}; "
        "c = f32[1,N+1,2] concatenate(x, h), dimensions={1}; "
        "y = f32[1,N,3] convolution(c, k), window={size=2}, dim_labels=b0f_0io->b0f",
        "[0:1], [0:1]",
        "[0:1], [1:2]",
    ),
    "uneven": Family(
        f"x = f32[W-1] parameter(0), {SPLIT}; {ZERO}; y = f32[] reduce(x, zero), {SUM}, {WHOLE}",
        f"{PART}; {ZERO}; {START}; i = s32[N] iota(), iota_dimension=0; b = s32[N] broadcast(start), dimensions={{}}; "
        "j = s32[N] add(i, b); end = s32[] constant(W-1); ends = s32[N] broadcast(end), dimensions={}; "
        "is = pred[N] compare(j, ends), direction=LT; z = f32[N] broadcast(zero), dimensions={}; "
        f"m = f32[N] select(is, x, z); s = f32[] reduce(m, zero), {SUM}; y = f32[] all-reduce(s), {ALL}, to_apply=add",
        f"all-reduce(s), {ALL}, to_apply=add",
        "copy(s)",
    ),
    "masked gather": Family(
        f"{MATRIX}; {IDS}; y = f32[6,4] gather(x, ids), {LOOKUP}, {WHOLE}",
        f"{BAND}; {IDS}; {masked_lookup('6', 'W-1')}",
        "direction=GE",
        "direction=GT",
    ),
    "gather from uneven shards": Family(
        f"x = f32[W-1,4] parameter(0), {ROWS}; {IDS}; y = f32[6,4] gather(x, ids), {LOOKUP}, {WHOLE}",
        f"{BAND}; {IDS}; {masked_lookup('6', 'W-2')}",
        "direction=LT",
        "direction=LE",
    ),
    "gather at an iota": Family(
        f"{MATRIX}; ids = s32[W] iota(), iota_dimension=0; y = f32[W,4] gather(x, ids), {LOOKUP}, {WHOLE}",
        f"{BAND}; ids = s32[W] iota(), iota_dimension=0; {masked_lookup('W', 'W-1')}",
        "subtract(c, first)",
        "subtract(c, ends)",
    ),
    "scatter at pairs of indices": Family(
        f"{MATRIX}; {PAIRS}; y = f32[W,4] scatter(x, ids, u), {ELEMENT_UPDATES}, {ROWS}",
        f"{BAND}; {PAIRS}; {START}; a = s32[1] reshape(start); b = s32[1] constant({{0}}); "
        "corner = s32[2] concatenate(a, b), dimensions={0}; first = s32[6,2] broadcast(corner), dimensions={1}; "
        f"own = s32[6,2] subtract(ids, first); y = f32[N,4] scatter(x, own, u), {ELEMENT_UPDATES}",
        "concatenate(a, b)",
        "concatenate(b, b)",
    ),
    "scatter at constants": Family(
        f"{MATRIX}; {CORNER}; y = f32[W,4] scatter(x, ids, u), {RUN_UPDATE}, {ROWS}",
        f"{BAND}; {CORNER}; {START}; least = s32[2] constant({{-1,-1}}); floored = s32[2] maximum(ids, least); "
        "a = s32[1] reshape(start); b = s32[1] constant({0}); first = s32[2] concatenate(a, b), dimensions={0}; "
        f"own = s32[2] subtract(floored, first); y = f32[N,4] scatter(x, own, u), {RUN_UPDATE}",
        "scatter(x, own",
        "scatter(x, ids",
    ),
    "gather of a diagonal": Family(
        f"x = f32[W,W] parameter(0), {ROWS}; ids = s32[W] iota(), iota_dimension=0; "
        f"y = f32[W] gather(x, ids), {ONE_OF_EACH_ROW}, {SPLIT}",
        f"x = f32[N,W] parameter(0), {ROWS}; {START}; i = s32[N] iota(), iota_dimension=0; "
        f"b = s32[N] broadcast(start), dimensions={{}}; ids = s32[N] add(i, b); y = f32[N] gather(x, ids), {ONE_OF_EACH_ROW}",
        "gather(x, ids)",
        "gather(x, i)",
    ),
    "scatter at strided rows": Family(
        f"{MATRIX}; {EVEN_ROWS}; y = f32[W,4] scatter(x, ids, u), {ROW_UPDATES}, to_apply=add, {ROWS}",
        f"{BAND}; {EVEN_ROWS}; {START}; first = s32[3] broadcast(start), dimensions={{}}; "
        f"own = s32[3] subtract(ids, first); y = f32[N,4] scatter(x, own, u), {ROW_UPDATES}, to_apply=add",
        "scatter(x, own",
        "scatter(x, ids",
    ),
    "relative positions": Family(
        f"i = s32[W,4] iota(), iota_dimension=0; j = s32[W,4] iota(), iota_dimension=1; {MATRIX}; "
        f"d = s32[W,4] subtract(i, j); a = s32[W,4] abs(d); f = f32[W,4] convert(a); y = f32[W,4] add(x, f), {ROWS}",
        f"{BAND}; {START}; k = s32[N,4] iota(), iota_dimension=0; b = s32[N,4] broadcast(start), dimensions={{}}; "
        "i = s32[N,4] add(k, b); j = s32[N,4] iota(), iota_dimension=1; d = s32[N,4] subtract(i, j); "
        "a = s32[N,4] abs(d); f = f32[N,4] convert(a); y = f32[N,4] add(x, f)",
        "subtract(i, j)",
        "subtract(k, j)",
    ),
    "interior padding": Family(
        f"x = f32[4,W] parameter(0), {ROWS}; {ZERO}; p = f32[8,W] pad(x, zero), padding=0_1_1x0_0; "
        f"y = f32[8,W] exponential(p), {ROWS}",
        f"x = f32[2,W] parameter(0), {ROWS}; {ZERO}; p = f32[4,W] pad(x, zero), padding=0_1_1x0_0; "
        "y = f32[4,W] exponential(p)",
        "0_1_1",
        "1_0_1",
    ),
    **{
        name: Family(
            f"{MATRIX}; {IDS}; u = f32[6,4] parameter(2), {WHOLE}; "
            f"y = f32[W,4] scatter(x, ids, u), {ROW_UPDATES}, to_apply={combiner}, {ROWS}",
            f"{BAND}; {IDS}; u = f32[6,4] parameter(2), {WHOLE}; {START}; first = s32[6] broadcast(start), dimensions={{}}; "
            f"own = s32[6] subtract(ids, first); y = f32[N,4] scatter(x, own, u), {ROW_UPDATES}, to_apply={combiner}",
            "scatter(x, own",
            "scatter(x, ids",
        )
        for name, combiner in {"adding scatter": "add", "overwriting scatter": "second"}.items()
    },
    "dynamic slice": Family(
        f"{MATRIX}; i = s32[] parameter(1), {WHOLE}; z = s32[] constant(0); "
        f"y = f32[W,2] dynamic-slice(x, z, i), dynamic_slice_sizes={{W,2}}, {ROWS}",
        f"{BAND}; i = s32[] parameter(1), {WHOLE}; z = s32[] constant(0); "
        "y = f32[N,2] dynamic-slice(x, z, i), dynamic_slice_sizes={N,2}",
        "(x, z, i)",
        "(x, i, z)",
    ),
    "sum over a dimension of size 1": Family(
        f"{MATRIX}; s = f32[W,4] sine(x), {ROWS}; {JOINED.replace('[N', '[W')}, {ROWS}",
        f"{BAND}; s = f32[N,4] sine(x); {JOINED}",
        "concatenate(a, b)",
        "concatenate(b, a)",
    ),
    "sort": Family(
        f"{MATRIX}; y = f32[W,4] sort(x), dimensions={{1}}, to_apply=less, {ROWS}",
        f"{BAND}; r = f32[N,4] reverse(x), dimensions={{0}}; y = f32[N,4] sort(x), dimensions={{1}}, to_apply=less",
        "sort(x)",
        "sort(r)",
    ),
    "loop": Family(
        f"{X}; {looping('whole', 'W', ', sharding={{replicated}, {devices=[2]<=[2]}}')}, {SPLIT}",
        f"{PART}; {looping('part', 'N')}",
        "part_",
        "local_",
    ),
    "conditional": Family(
        f"{X}; c = pred[] parameter(1), {WHOLE}; "
        f"y = f32[W] conditional(c, x, x), true_computation=whole_yes, false_computation=whole_no, {SPLIT}",
        f"{PART}; c = pred[] parameter(1), {WHOLE}; d = pred[] not(c); "
        "y = f32[N] conditional(c, x, x), true_computation=part_yes, false_computation=part_no",
        "conditional(c",
        "conditional(d",
    ),
    "shard_map": Family(
        f'{X}; c = f32[N] custom-call(x), custom_call_target="SPMDFullToShardShape", {MANUAL}; '
        f"r = f32[N] collective-permute(c), {SWAP}, {MANUAL}; s = f32[N] subtract(r, c), {MANUAL}; "
        f'y = f32[W] custom-call(s), custom_call_target="SPMDShardToFullShape", {SPLIT}',
        f"{PART}; r = f32[N] collective-permute(x), {SWAP}; y = f32[N] subtract(r, x)",
        "{{0,1},{1,0}}",
        "{{0,1}}",
    ),
    "replicas": Family(
        f"{X}; y = f32[W] all-reduce(x), replica_groups={{{{0,1}}}}, to_apply=add, {SPLIT}",
        f"{PART}; y = f32[N] all-reduce(x), replica_groups={{{{0,1}}}}, to_apply=add",
        "{{0,1}}",
        "{{0},{1}}",
        header="num_partitions=2, replica_count=2",
    ),
    "kernel": Family(
        f"{X}; y = f32[W] custom-call(x), {KERNEL}, {WHOLE}",
        f"{PART}; g = f32[W] all-gather(x), dimensions={{0}}, {ALL}; y = f32[W] custom-call(g), {KERNEL}",
        "flash_attention",
        "other_kernel",
        can_run=False,
    ),
    "batched library call": Family(
        f"{MATRIX}; y = f32[W,4] custom-call(x), {BATCHED}, output_to_operand_aliasing={{{{}}: (0, {{}})}}, {ROWS}",
        f"{BAND}; y = f32[N,4] custom-call(x), {BATCHED}",
        "ssyevd",
        "spotrf",
        can_run=False,
    ),
    "unreduced": Family(
        f"{X}; {ZERO}; y = f32[] reduce(x, zero), {SUM}, sharding={{unreduced}}",
        f"{PART}; {ZERO}; s = f32[] reduce(x, zero), {SUM}; t = f32[] all-reduce(s), {ALL}, to_apply=add; y = f32[] copy(s)",
        "copy(s)",
        "copy(t)",
        can_run=False,
    ),
}


def sized(text, shard):
    return re.sub(
        r"\b([NW])([+-][12])?\b", lambda found: str(shard * (1 + (found[1] == "W")) + int(found[2] or 0)), text
    )


def judged(folder, family, shard, after, judge):
    write_partitioning(folder, *(sized(text, shard) for text in (family.before, after, HELPERS)), family.header)
    [verdict], problems = map_programs(judge, [str(folder)])
    assert problems == []
    return verdict


def by_proof(program):
    return FullSizeCheck(program, LIMITS, None).verdict(may_sample=True)


def with_fault(family):
    assert family.right in family.after
    return family.after.replace(family.right, family.wrong)


@pytest.mark.parametrize("name", [name for name, family in FAMILIES.items() if family.can_run])
def test_the_interpreter_confirms_the_labels(tmp_path, name):
    family = FAMILIES[name]
    verdicts = (
        judged(tmp_path, family, 4, after, lambda program: run_in_full(program, LIMITS, None))
        for after in (family.after, with_fault(family))
    )
    assert [verdict.status for verdict in verdicts] == ["agrees", "differs"]


@pytest.mark.parametrize("name", FAMILIES)
def test_a_right_partitioning_is_proved(tmp_path, name):
    verdict = judged(tmp_path, FAMILIES[name], 1 << 28, FAMILIES[name].after, by_proof)
    assert (verdict.status, verdict.reason, bool(verdict.proved_between)) == ("agrees", "", True)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_fault_is_never_proved_and_has_a_witness(tmp_path, name):
    family = FAMILIES[name]
    verdict = judged(tmp_path, family, 1 << 28, with_fault(family), by_proof)
    assert (verdict.status, verdict.proved_between) == ("differs" if family.can_run else "not-checked", None)
