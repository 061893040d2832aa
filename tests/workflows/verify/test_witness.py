"""Faults deep in a large program, whose wrong elements are hard to provoke or to follow to an output."""

import re

import pytest

from tests.support import only_finding
from tests.support.module_pairs import ALL, SPLIT, SWAP, WHOLE, verify, write_partitioning

RULE, WIDE, SHARD = "partition-changes-result", 2**31, 2**30
KERNEL = 'k = f32[] custom-call({}), custom_call_target="kernel"'
"""Nothing behind it can be computed from the inputs."""
COLUMNS = "sharding={devices=[1,2]<=[2]}"
ROWS = "sharding={devices=[2,1,1]<=[2]}"
SHARD_SIZE = f"dynamic_slice_sizes={{{SHARD}}}"
BACKWARDS = "channel_id=1, replica_groups={{1,0}}, use_global_device_ids=true"
ONE_WAY = "channel_id=2, source_target_pairs={{0,1}}"
TO_SHARD = 'custom_call_target="SPMDFullToShardShape", sharding={manual}'
TO_FULL = 'custom_call_target="SPMDShardToFullShape"'
LOOK_UP = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"
MAXIMUM = "maximum {\n  x = f32[] parameter(0)\n  y = f32[] parameter(1)\n  ROOT z = f32[] maximum(x, y)\n}\n"


def with_kernel(folder, before, after, helpers=""):
    """Both end in a call that reads `y`."""
    call = KERNEL.format("y")
    return write_partitioning(folder, f"{before}; {call}, {WHOLE}", f"{after}; {call}", helpers)


def gathered(name, element_type="f32"):
    return f"y = {element_type}[{WIDE}] all-gather({name}), dimensions={{0}}, {ALL}"


def test_a_fault_inside_a_shard_map_is_named_by_its_own_op(tmp_path):
    before = (
        f"x = f32[{WIDE}] parameter(0), {SPLIT}; l = f32[{SHARD}] custom-call(x), {TO_SHARD}; "
        f"r = f32[{SHARD}] collective-permute(l), {SWAP}, sharding={{manual}}; "
        f"j = f32[{WIDE}] custom-call(r), {TO_FULL}, {SPLIT}; "
        f"e = f32[{WIDE}] subtract(j, x), {SPLIT}; y = f32[{WIDE}] copy(e), {WHOLE}"
    )
    after = (
        f"x = f32[{SHARD}] parameter(0), {SPLIT}; j = f32[{SHARD}] collective-permute(x), {ONE_WAY}; "
        f"e = f32[{SHARD}] subtract(j, x); {gathered('e')}"
    )
    message = only_finding(RULE, with_kernel(tmp_path, before, after))["message"]
    assert re.match(r"element .* of this `collective-permute` is 0 on device 0, .*, for some operands", message)


def test_a_psum_that_left_no_op_is_found(tmp_path):
    name = 'metadata={op_name="sin"}'
    before = (
        f"x = f32[{WIDE}] parameter(0), {SPLIT}; l = f32[{SHARD}] custom-call(x), {TO_SHARD}; "
        f"r = f32[{SHARD}] all-reduce(l), {ALL}, to_apply=add, sharding={{manual}}; "
        f"s = f32[{SHARD}] sine(r), sharding={{manual}}, {name}; "
        f"j = f32[{WIDE}] custom-call(s), {TO_FULL}, {SPLIT}; y = f32[{WIDE}] copy(j), {WHOLE}"
    )
    after = f"x = f32[{SHARD}] parameter(0), {SPLIT}; s = f32[{SHARD}] sine(x), {name}; {gathered('s')}"
    assert only_finding(RULE, with_kernel(tmp_path, before, after))["data"]["rests_on"] == "operands"


def test_a_long_maximum_that_is_not_joined_is_found(tmp_path):
    """Both halves of a long row of even draws have all but the same maximum."""
    largest = "z = f32[] constant(-inf); y = f32[] reduce(x, z), dimensions={0}, to_apply=maximum"
    large = f"w = f32[{WIDE}] parameter(1), {SPLIT}"
    before = f"x = f32[65536] parameter(0), {SPLIT}; {large}; {largest}, {WHOLE}"
    after = f"x = f32[32768] parameter(0), {SPLIT}; {large.replace(str(WIDE), str(SHARD))}; {largest}"
    assert only_finding(RULE, with_kernel(tmp_path, before, after, MAXIMUM))["message"].startswith(
        "a term of the `maximum` in"
    )


def test_a_maximum_that_is_joined_twice_is_not_accused(tmp_path):
    """The kernel has other settings, so the proof fails."""
    largest = "z = f32[] constant(-inf); m = f32[] reduce(x, z), dimensions={0}, to_apply=maximum"
    joined = f"a = f32[] all-reduce(m), {ALL}, to_apply=maximum; y = f32[] all-reduce(a), {ALL}, to_apply=maximum"
    before = f"x = f32[{WIDE}] parameter(0), {SPLIT}; {largest}, {WHOLE}; {KERNEL.format('m')}, {WHOLE}"
    after = f'x = f32[{SHARD}] parameter(0), {SPLIT}; {largest}; {joined}; {KERNEL.format("y")}, backend_config="b"'
    assert verify(write_partitioning(tmp_path, before, after, MAXIMUM))["status"] == "not-checked"


def test_a_sum_that_is_not_joined_is_found_in_an_uneven_tile(tmp_path):
    grid, header = "sharding={devices=[2,2]<=[4]}", "num_partitions=4"
    total = "z = f32[] constant(0); s = f32[{0}] reduce(x, z), dimensions={{1}}, to_apply=add"
    rows = "sharding={devices=[2,2]<=[4] last_tile_dim_replicate}"
    before = f"x = f32[5,{WIDE}] parameter(0), {grid}; {total.format(5)}, {rows}; y = f32[5] sine(s), {rows}"
    after = f"x = f32[3,{SHARD}] parameter(0), {grid}; {total.format(3)}; y = f32[3] sine(s)"
    assert only_finding(RULE, write_partitioning(tmp_path, before, after, "", header))["data"]["rests_on"] == "one-term"


def test_a_wrong_index_is_followed_into_the_scatter_that_reads_it(tmp_path):
    scatter = (
        "y = f32[64] scatter(x, g, u), update_window_dims={}, inserted_window_dims={0}, "
        "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=add"
    )
    rest = f"x = f32[64] parameter(1), {WHOLE}; u = f32[8] parameter(2), {WHOLE}"
    before = f"i = s32[8] parameter(0), {SPLIT}; {rest}; g = s32[8] copy(i), {WHOLE}; {scatter}, {WHOLE}"
    after = f"i = s32[4] parameter(0), {SPLIT}; {rest}; g = s32[8] all-gather(i), dimensions={{0}}, {BACKWARDS}"
    assert only_finding(RULE, with_kernel(tmp_path, before, f"{after}; {scatter}"))["data"]["rests_on"] == "operands"


def masked_by_known_rows(folder, rows):
    """The second half of a table is lost, and then these of its rows are looked up."""
    look_up = f"i = s32[2] constant({rows}); y = f32[2] gather(g, i), {LOOK_UP}"
    before = f"x = f32[{SHARD}] parameter(0), {SPLIT}; g = f32[{SHARD}] copy(x), {WHOLE}; {look_up}, {WHOLE}"
    after = (
        f"x = f32[{SHARD // 2}] parameter(0), {SPLIT}; "
        f"p = f32[{SHARD // 2}] collective-permute(x), channel_id=2, source_target_pairs={{{{0,0}}}}; "
        f"g = f32[{SHARD}] all-gather(p), dimensions={{0}}, {ALL}; {look_up}"
    )
    return verify(with_kernel(folder, before, after))["status"]


def test_a_wrong_row_is_accused_if_a_known_index_reads_it(tmp_path):
    assert masked_by_known_rows(tmp_path, f"{{5, {SHARD - 12345}}}") == "differs"


def test_a_wrong_row_that_no_known_index_reads_is_not_accused(tmp_path):
    assert masked_by_known_rows(tmp_path, "{5, 12345}") != "differs"


def interleaved_copies(folder, sharding):
    """As in an `associative_scan` of a tiled array. The two tiles of `c` are equal, so either fits both places."""

    def steps(size, split, of_join):
        return (
            f"s = f32[1,{size}] sine(t){split}; c = f32[2,{size}] concatenate(t, s), dimensions={{0}}{of_join}; "
            f"z = f32[] constant(0); even = f32[3,{size}] pad(c, z), padding=0_0_1x0_0_0{split}; "
            f"odd = f32[3,{size}] pad(s, z), padding=1_1_0x0_0_0{split}; m = f32[3,{size}] add(even, odd){split}"
        )

    x = f"x = f32[1,{SHARD}] parameter(0), {WHOLE}"
    tiled = f"b = f32[1,2,{SHARD}] broadcast(x), dimensions={{0,2}}, {WHOLE}; t = f32[1,{WIDE}] reshape(b), {COLUMNS}"
    before = f"{x}; {tiled}; {steps(WIDE, f', {COLUMNS}', f', {sharding}')}"
    after = f"{x}; t = f32[1,{SHARD}] copy(x); {steps(SHARD, '', '')}"
    return write_partitioning(folder, before, after)


def test_a_tile_of_an_array_that_repeats_itself_is_placed_as_it_is_declared(tmp_path):
    assert verify(interleaved_copies(tmp_path, COLUMNS))["proved"]


def test_a_tile_that_is_taken_for_an_equal_one_is_not_accused(tmp_path):
    program = verify(interleaved_copies(tmp_path, WHOLE))
    assert (program["status"], program["proved"]) == ("agrees", False)


def counted_loop(name, size, step, direction="LT", stride=1):
    state = f"s = (s32[], f32[{size}]) parameter(0)\n  i = s32[] get-tuple-element(s), index=0"
    return f"""
{name}_test {{
  {state}
  n = s32[] constant(1000)
  ROOT go = pred[] compare(i, n), direction={direction}
}}
{name}_body {{
  {state}
  v = f32[{size}] get-tuple-element(s), index=1
  one = s32[] constant({stride})
  j = s32[] add(i, one)
  w = f32[{size}] sine(v)
  u = f32[{size}] {step}(v, w)
  ROOT t = (s32[], f32[{size}]) tuple(j, u)
}}
"""


def other_trips(folder, step, **change):
    def run(name, size, sharding):
        return (
            f"x = f32[{size}] parameter(0), {SPLIT}; z = s32[] constant(0); t = (s32[], f32[{size}]) tuple(z, x); "
            f"l = (s32[], f32[{size}]) while(t), condition={name}_test, body={name}_body; "
            f"r = f32[{size}] get-tuple-element(l), index=1{sharding}"
        )

    loops = counted_loop("whole", WIDE, step) + counted_loop("part", SHARD, step, **change)
    return write_partitioning(folder, run("whole", WIDE, f", {SPLIT}"), run("part", SHARD, ""), loops)


def test_a_running_sum_with_one_more_trip_is_found(tmp_path):
    message = only_finding(RULE, other_trips(tmp_path, "add", direction="LE"))["message"]
    assert message == "this loop runs 1,001 times on device 0, but 1,000 times before partitioning"


def test_a_running_sum_whose_counter_takes_longer_steps_is_found(tmp_path):
    message = only_finding(RULE, other_trips(tmp_path, "add", stride=2))["message"]
    assert message == "this loop runs 500 times on device 0, but 1,000 times before partitioning"


def test_one_more_trip_is_not_accused_where_it_may_change_nothing(tmp_path):
    assert verify(other_trips(tmp_path, "maximum", direction="LE"))["status"] == "not-checked"


def test_a_wrong_mask_is_found_although_the_right_one_is_also_made(tmp_path):
    def masked(size, direction, sharding):
        array = f"f32[{size},64,64]"
        masks = (
            f'{name} = pred[64,64] compare(i, j), direction={own}, metadata={{op_name="{name}"}}; '
            f"{name}s = pred[{size},64,64] broadcast({name}), dimensions={{1,2}}{sharding}"
            for name, own in (("forward", "GE"), ("backward", direction))
        )
        return (
            f"x = {array} parameter(0), {ROWS}; i = s32[64,64] iota(), iota_dimension=0; "
            f"j = s32[64,64] iota(), iota_dimension=1; {'; '.join(masks)}; c = {array} cosine(x){sharding}; "
            f"a = {array} select(forwards, x, c){sharding}; b = {array} select(backwards, a, c){sharding}"
        )

    before = f"{masked(WIDE, 'GE', f', {ROWS}')}; y = f32[{WIDE},64,64] copy(b), {WHOLE}"
    after = f"{masked(SHARD, 'GT', '')}; y = f32[{WIDE},64,64] all-gather(b), dimensions={{0}}, {ALL}"
    message = only_finding(RULE, with_kernel(tmp_path, before, after))["message"]
    assert re.match(r"element \[(\d+), \1\] of this `compare` is false", message)


def test_one_wrong_offset_is_found_where_it_spoils_two_long_chains(tmp_path):
    """No single assumption near the fault mends the proof, and the sum at the end is too long to compute."""

    def chain(name, size, sharding):
        return "; ".join(f"{name}{n + 1} = f32[{size}] multiply({name}{n}, w){sharding}" for n in range(12))

    def steps(size, sharding):
        chains = f"{chain('a', size, sharding)}; {chain('b', size, sharding)}"
        return f"{chains}; m = f32[{size}] multiply(a12, b12){sharding}; z = f32[] constant(0)"

    def inputs(size):
        whole = f"a = f32[{WIDE}] parameter(0), {WHOLE}; b = f32[{WIDE}] parameter(1), {WHOLE}"
        return f"{whole}; w = f32[{size}] parameter(2), {SPLIT}"

    total = "reduce(m, z), dimensions={0}, to_apply=add"
    before = (
        f"{inputs(WIDE)}; a0 = f32[{WIDE}] sine(a), {WHOLE}; b0 = f32[{WIDE}] sine(b), {WHOLE}; "
        f"{steps(WIDE, f', {SPLIT}')}; y = f32[] {total}, {WHOLE}"
    )
    slices = (
        f"{name}s = f32[{WIDE}] sine({name}); {name}0 = f32[{SHARD}] dynamic-slice({name}s, at), {SHARD_SIZE}"
        for name in "ab"
    )
    after = (
        f"{inputs(SHARD)}; at = s32[] constant(0); {'; '.join(slices)}; {steps(SHARD, '')}; "
        f"r = f32[] {total}; y = f32[] all-reduce(r), {ALL}, to_apply=add"
    )
    finding = only_finding(RULE, with_kernel(tmp_path, before, after))
    assert (finding["data"]["rests_on"], finding["data"]["device"]) == ("operands", 1)


def test_two_right_ops_that_are_paired_crosswise_are_not_accused(tmp_path):
    """The proof knows neither form, and their sum is the same either way round."""
    before = (
        f"x = f32[{WIDE}] parameter(0), {SPLIT}; twice = f32[{WIDE}] add(x, x), {SPLIT}; "
        f"square = f32[{WIDE}] multiply(x, x), {SPLIT}; m = f32[{WIDE}] add(twice, square), {SPLIT}; "
        f"y = f32[{WIDE}] copy(m), {WHOLE}"
    )
    after = (
        f"x = f32[{SHARD}] parameter(0), {SPLIT}; c = f32[] constant(2); two = f32[{SHARD}] broadcast(c), dimensions={{}}; "
        f"square = f32[{SHARD}] power(x, two); twice = f32[{SHARD}] multiply(x, two); "
        f"m = f32[{SHARD}] add(square, twice); {gathered('m')}"
    )
    assert verify(with_kernel(tmp_path, before, after))["status"] != "differs"


SUMMED = f"all-reduce(m), {ALL}, to_apply=add"


def looked_up(folder, last_row, rest_before="y = f32[64] copy(g)", rest_after="y = f32[64] copy(g)", join=SUMMED):
    """An embedding, as XLA partitions it. `last_row` is the highest one that a shard of `SHARD // 2` rows gives."""
    rows, name = SHARD // 2, 'metadata={op_name="gather"}'
    ids = f"i = s32[64] parameter(1), {WHOLE}; small = f32[10] parameter(2), {WHOLE}"
    before = (
        f"x = f32[{SHARD}] parameter(0), {SPLIT}; {ids}; g = f32[64] gather(x, i), {LOOK_UP}, {WHOLE}, {name}; "
        f"{rest_before}, {WHOLE}"
    )
    lines = (
        f"p = u32[] partition-id(); q = s32[] convert(p); n = s32[] constant({rows}); start = s32[] multiply(q, n); "
        f"last = s32[] constant({last_row}); end = s32[] add(start, last); low = s32[] constant(0); "
        f"high = s32[] constant({SHARD - 1}); c = s32[64] clamp(low, i, high); "
        "starts = s32[64] broadcast(start), dimensions={}; ends = s32[64] broadcast(end), dimensions={}; "
        "below = pred[64] compare(c, starts), direction=LT; above = pred[64] compare(c, ends), direction=GT; "
        f"out = pred[64] or(below, above); own = s32[64] subtract(c, starts); l = f32[64] gather(x, own), {LOOK_UP}; "
        "zero = f32[] constant(0); z = f32[64] broadcast(zero), dimensions={}; m = f32[64] select(out, z, l); "
        f"g = f32[64] {join}"
    )
    masked = "; ".join(f"{line}, {name}" for line in lines.split("; "))
    return with_kernel(folder, before, f"x = f32[{rows}] parameter(0), {SPLIT}; {ids}; {masked}; {rest_after}")


def test_a_masked_look_up_is_proved(tmp_path):
    assert verify(looked_up(tmp_path, SHARD // 2 - 1))["proved"]


def test_a_mask_that_takes_one_row_too_many_is_found_at_the_end_of_the_look_up(tmp_path):
    assert "of this `gather`" in only_finding(RULE, looked_up(tmp_path, SHARD // 2))["message"]


def test_an_index_is_drawn_for_the_table_under_test_although_it_also_leads_into_a_smaller_one(tmp_path):
    both = f"h = f32[64] gather(small, i), {LOOK_UP}, {WHOLE}; y = f32[64] multiply(g, h)"
    assert only_finding(RULE, looked_up(tmp_path, SHARD // 2, both, both))["severity"] == "error"


FILLED = (
    f"top = s32[] constant({SHARD - 1}); tops = s32[64] broadcast(top), dimensions={{}}; "
    "ok = pred[64] compare(i, tops), direction=LE; nan = f32[] constant(nan); "
    "nans = f32[64] broadcast(nan), dimensions={}; y = f32[64] select(ok, g, nans)"
)
"""As `jnp.take` does, with NaN for an index that is out of range."""


def test_a_look_up_that_is_not_joined_is_followed_through_the_mask_on_its_indices(tmp_path):
    folder = looked_up(tmp_path, SHARD // 2 - 1, FILLED, FILLED, join="copy(m)")
    assert verify(folder)["status"] == "differs"


def test_a_nan_in_place_of_a_number_is_no_agreement(tmp_path):
    def scaled(factor):
        return f"x = f32[] parameter(0), {WHOLE}; c = f32[] constant({factor}); y = f32[] multiply(x, c)"

    assert verify(with_kernel(tmp_path, f"{scaled(1.5)}, {WHOLE}", scaled("nan")))["status"] == "not-checked"


@pytest.mark.parametrize(("start", "status"), [(3, "differs"), (900, "not-checked")])
def test_a_wrong_start_of_a_slice_is_accused_unless_it_is_clamped_to_the_right_one(tmp_path, start, status):
    def sliced(low):
        return (
            f"x = f32[8] parameter(0), {WHOLE}; n = s32[] parameter(1), {WHOLE}; low = s32[] constant({low}); "
            "i = s32[] maximum(n, low); y = f32[2] dynamic-slice(x, i), dynamic_slice_sizes={2}"
        )

    assert verify(with_kernel(tmp_path, f"{sliced(800)}, {WHOLE}", sliced(start)))["status"] == status


def test_a_joined_array_that_is_gathered_backwards_is_found_before_a_long_sum(tmp_path):
    rest = (
        f"w = f32[{WIDE}] parameter(2), {WHOLE}; "
        "d = f32[2] dot(g, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}; y = f32[2] sine(d)"
    )

    def joined(size, split):
        inputs = f"a = f32[1,{size}] parameter(0), {COLUMNS}; b = f32[1,{size}] parameter(1), {COLUMNS}"
        return f"{inputs}; c = f32[2,{size}] concatenate(a, b), dimensions={{0}}{split}"

    before = f"{joined(WIDE, f', {COLUMNS}')}; g = f32[2,{WIDE}] copy(c), {WHOLE}; {rest}, {WHOLE}"
    after = f"{joined(SHARD, '')}; g = f32[2,{WIDE}] all-gather(c), dimensions={{1}}, {BACKWARDS}; {rest}"
    assert "of this `concatenate`" in only_finding(RULE, with_kernel(tmp_path, before, after))["message"]


ARGMAX = """argmax {
  a = bf16[] parameter(0)
  i = s32[] parameter(1)
  b = bf16[] parameter(2)
  j = s32[] parameter(3)
  larger = pred[] compare(a, b), direction=GT
  tie = pred[] compare(a, b), direction=EQ
  earlier = pred[] compare(i, j), direction=LT
  first = pred[] and(tie, earlier)
  wins = pred[] or(larger, first)
  value = bf16[] select(wins, a, b)
  index = s32[] select(wins, i, j)
  ROOT best = (bf16[], s32[]) tuple(value, index)
}
"""


def test_a_long_argmax_that_reads_one_shard_twice_is_found(tmp_path):
    """Even draws in `bf16` reach their maximum in every shard, and the first of equals wins."""
    best = (
        "i = s32[4,32768] iota(), iota_dimension=1; low = bf16[] constant(-inf); zero = s32[] constant(0); "
        "r = (bf16[4], s32[4]) reduce(g, i, low, zero), dimensions={1}, to_apply=argmax; "
        "y = s32[4] get-tuple-element(r), index=1"
    )
    before = f"x = bf16[4,32768] parameter(0), {COLUMNS}; g = bf16[4,32768] copy(x), {WHOLE}; {best}, {WHOLE}"
    after = (
        f"x = bf16[4,16384] parameter(0), {COLUMNS}; "
        f"m = bf16[4,16384] collective-permute(x), channel_id=2, source_target_pairs={{{{0,0}}}}; "
        f"g = bf16[4,32768] all-gather(m), dimensions={{1}}, {ALL}; {best}"
    )
    assert verify(with_kernel(tmp_path, before, after, ARGMAX))["status"] == "differs"


def test_a_whole_number_is_drawn_at_the_constant_that_it_is_compared_with(tmp_path):
    def capped(direction):
        return (
            f"n = s32[] parameter(0), {WHOLE}; most = s32[] constant(123456); "
            f"y = pred[] compare(n, most), direction={direction}"
        )

    assert verify(with_kernel(tmp_path, f"{capped('LT')}, {WHOLE}", capped("LE")))["status"] == "differs"


def swapped_ones(folder, source):
    """The halves of `s` change places. The proof does not see that the gradient of a pooling of ones is constant."""
    pooling = "window={size=1}, select=at_least, scatter=add"

    def steps(size, split):
        return (
            f"x = f32[{size}] parameter(0), {SPLIT}; one = f32[] constant(1); zero = f32[] constant(0); "
            f"ones = f32[{size}] broadcast(one), dimensions={{}}{split}; "
            f"s = f32[{size}] select-and-scatter(x, {source}, zero), {pooling}{split}"
        )

    before = f"{steps(WIDE, f', {SPLIT}')}; y = f32[{WIDE}] multiply(s, x), {SPLIT}"
    after = f"{steps(SHARD, '')}; p = f32[{SHARD}] collective-permute(s), {SWAP}; y = f32[{SHARD}] multiply(p, x)"
    at_least = "at_least {\n  a = f32[] parameter(0)\n  b = f32[] parameter(1)\n  ROOT c = pred[] compare(a, b), direction=GE\n}\n"
    return only_finding(RULE, write_partitioning(folder, before, after, at_least))["severity"]


def test_a_wrong_op_is_only_a_warning_if_the_output_is_right_from_the_inputs(tmp_path):
    assert swapped_ones(tmp_path, "ones") == "warning"


def test_the_same_op_is_an_error_where_its_operands_are_data(tmp_path):
    assert swapped_ones(tmp_path, "x") == "error"


def test_a_fault_behind_a_threshold_is_an_error(tmp_path):
    def steps(size, split):
        return (
            f"x = f32[{size}] parameter(0), {SPLIT}; five = f32[] constant(5); "
            f"fives = f32[{size}] broadcast(five), dimensions={{}}{split}; s = f32[{size}] maximum(x, fives){split}"
        )

    before = f"{steps(WIDE, f', {SPLIT}')}; y = f32[{WIDE}] multiply(s, x), {SPLIT}"
    after = f"{steps(SHARD, '')}; p = f32[{SHARD}] collective-permute(s), {SWAP}; y = f32[{SHARD}] multiply(p, x)"
    assert only_finding(RULE, write_partitioning(tmp_path, before, after))["severity"] == "error"


def test_the_search_for_a_fault_gets_past_an_empty_array(tmp_path):
    def steps(columns):
        return f"x = f32[0,{columns}] parameter(0), {COLUMNS}; c = f32[] constant(7); y = f32[3,{columns}] pad(x, c), padding=1_2_1x0_0_0"

    assert verify(write_partitioning(tmp_path, f"{steps(8)}, {COLUMNS}", steps(4)))["status"] == "not-checked"
