"""The rules about waste, on real dumps and on the forms that backends give the same fault."""

import shutil

import pytest

from tests.support import report, sample

GIB = 1 << 30
ALL = "dimensions={0}, replica_groups={{0,1,2,3}}, channel_id=1, use_global_device_ids=true"
OFFSET = """
  id = u32[] partition-id()
  columns = u32[] constant(2048)
  offset = u32[] multiply(id, columns)
  zero = u32[] constant(0)"""
SUM = "sum {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT c = f32[] add(a, b)\n}"


@pytest.fixture
def lint(tmp_path):
    def run(rule, entry, *, callees="", stage="cpu_after_optimizations", header=", num_partitions=4", flags=()):
        text = f"HloModule jit_step{header}\n{callees}\nENTRY main {{{entry}\n}}"
        (tmp_path / f"module_0000.jit_step.{stage}.txt").write_text(text)
        result = report(tmp_path, "--select", rule, *flags)
        assert result["errors"] == []
        return result["findings"]

    return run


@pytest.mark.parametrize(
    ("rule", "line", "words"),
    [
        ("involuntary-remat", 34, "from P('a', None) to P(None, 'b') gathers all 1 GiB"),
        ("gather-compute-slice", 40, "`fft` is not split: each of 8 devices gathers all 1 GiB"),
        ("large-replicated-tensor", 26, "f32[32768,32768] is whole on each of 8 devices: 4 GiB"),
        ("missed-donation", 43, "`state[0]` and 1 more are updated but not donated"),
        ("large-constant", 17, "f32[65536,1024] is compiled into the program: 256 MiB"),
        ("collective-in-loop", 33, "the same 448 MiB from each device in each of 24 iterations"),
        ("host-sync-in-loop", 17, "1,000 times"),
        ("recompilation", 14, "`score` is compiled 16 times, because the shape of argument `tokens` changes"),
    ],
)
def test_a_real_dump_gets_one_warning_at_the_users_line(rule, line, words):
    (finding,) = [f for f in report(sample(rule))["findings"] if f["severity"] != "note"]
    assert (finding["rule"], finding["severity"], finding["source"]["line"]) == (rule, "warning", line)
    assert words in finding["message"]


def test_the_help_names_the_sharding_to_go_through_and_the_argument_to_donate():
    assert "go through P('a', 'b')" in report(sample("involuntary-remat"))["findings"][0]["help"]
    assert "donate_argnames=('state',)" in report(sample("missed-donation"))["findings"][0]["help"]


@pytest.mark.parametrize(
    ("rule", "share"), [("large-replicated-tensor", "10%"), ("missed-donation", "2%"), ("large-constant", "under 1%")]
)
def test_memory_is_given_as_a_share_of_the_device(rule, share):
    (finding,) = report(sample(rule), "--select", rule, "--topology", "dgx-a100-40gb")["findings"]
    assert f"({share} of device memory)" in finding["message"]


@pytest.mark.parametrize("rule", ["involuntary-remat", "gather-compute-slice", "collective-in-loop"])
def test_without_a_final_module_the_rule_says_that_it_did_not_run(rule):
    result = report(next(sample(rule).glob("*before_optimizations.txt")), "--select", rule)
    assert (result["findings"], [skip["rule"] for skip in result["skipped"]]) == ([], [rule])


GATHERS = {
    "plain": f"whole = f32[8192,8192] all-gather(x), {ALL}",
    "start and done": f"""start = (f32[2048,8192], f32[8192,8192]) all-gather-start(x), {ALL}
        whole = f32[8192,8192] all-gather-done(start)""",
    "combined": f"""both = (f32[8192,8192], f32[8192,8192]) all-gather(x, x), {ALL}
        whole = f32[8192,8192] get-tuple-element(both), index=1""",
    "wrapped": """start = ((f32[2048,8192]), f32[8192,8192]) async-start(x), calls=gather
        whole = f32[8192,8192] async-done(start)""",
    "behind a barrier": f"""raw = f32[8192,8192] all-gather(x), {ALL}
        pair = (f32[2048,8192], f32[8192,8192]) tuple(x, raw)
        held = (f32[2048,8192], f32[8192,8192]) opt-barrier(pair)
        whole = f32[8192,8192] get-tuple-element(held), index=1""",
}
WRAPPED = f"gather {{\n p = f32[2048,8192] parameter(0)\n ROOT g = f32[8192,8192] all-gather(p), {ALL}\n}}"


def regather(gather, op="negate(whole)", root="ROOT y = f32[8192,2048] copy(mine)"):
    return f"""
      x = f32[2048,8192] parameter(0), sharding={{devices=[4,1]<=[4]}}
      {gather}
      worked = f32[8192,8192] {op}{OFFSET}
      mine = f32[8192,2048] dynamic-slice(worked, zero, offset), dynamic_slice_sizes={{8192,2048}}
      {root}"""


BOTH = "involuntary-remat,gather-compute-slice"


@pytest.mark.parametrize("form", GATHERS)
@pytest.mark.parametrize(
    ("op", "rule"),
    [("negate(whole)", "involuntary-remat"), ('custom-call(whole), custom_call_target="k"', "gather-compute-slice")],
)
def test_every_form_of_gather_is_followed(lint, form, op, rule):
    (finding,) = lint(BOTH, regather(GATHERS[form], op), callees=WRAPPED * (form == "wrapped"))
    assert (finding["rule"], finding["also"], finding["data"]["bytes"]) == (rule, [], GIB // 4)


def test_shardings_that_the_dump_does_not_name_are_given_as_tiles(lint):
    assert "from [4,1] tiles to [1,4] tiles" in lint(BOTH, regather(GATHERS["plain"]))[0]["message"]


def test_a_gather_that_the_user_wrote_is_left_alone(lint):
    assert lint(BOTH, regather(GATHERS["plain"] + ', metadata={op_name="jit(f)/shard_map/all_gather"}')) == []


def test_slices_that_together_read_the_whole_are_no_resharding(lint):
    root = """back = u32[] subtract(columns, offset)
      rest = f32[8192,6144] dynamic-slice(worked, zero, back), dynamic_slice_sizes={8192,6144}
      ROOT y = (f32[8192,2048], f32[8192,6144]) tuple(mine, rest)"""
    assert lint(BOTH, regather(GATHERS["plain"], root=root)) == []


def test_a_cheap_op_counts_only_if_nothing_else_needs_the_gathered_array(lint):
    flipped = "reverse(whole), dimensions={0}"
    assert len(lint(BOTH, regather(GATHERS["plain"], flipped))) == 1
    product = "ROOT y = f32[8192,2048] dot(whole, mine), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    assert lint(BOTH, regather(GATHERS["plain"], flipped, product)) == []


def test_a_gather_for_one_lookup_is_reported(lint):
    (finding,) = lint(
        BOTH,
        f"""
        x = f32[2048,8192] parameter(0)
        i = u32[] parameter(1)
        {GATHERS["plain"]}
        ROOT row = f32[1,8192] dynamic-slice(whole, i, i), dynamic_slice_sizes={{1,8192}}""",
    )
    assert finding["message"].endswith("gathers all 256 MiB to read a part of it")


SUMMED = f"""
  part = f32[32768,8192] parameter(0), sharding={{devices=[4,1]<=[4]}}
  total = f32[32768,8192] all-reduce(part), {ALL.partition(", ")[2]}, to_apply=sum{OFFSET}
  ROOT """


def test_a_large_sum_counts_as_replicated_unless_each_device_keeps_only_its_part(lint):
    sliced = "y = f32[32768,2048] dynamic-slice(total, zero, offset), dynamic_slice_sizes={32768,2048}"
    assert lint("large-replicated-tensor", SUMMED + sliced, callees=SUM) == []
    (finding,) = lint("large-replicated-tensor", SUMMED + "y = f32[32768,8192] tanh(total)", callees=SUM)
    assert finding["instruction"] == "total"


def test_zeros_that_start_a_sharded_buffer_are_not_replicated(lint):
    entry = """
      x = f32[1,8192] parameter(0), sharding={devices=[4,1]<=[4]}
      zero = f32[] constant(0)
      i = s32[] constant(0)
      zeros = f32[32768,8192] broadcast(zero), dimensions={}
      ROOT y = f32[32768,8192] dynamic-update-slice(zeros, x, i, i)"""
    assert lint("large-replicated-tensor", entry) == []


def test_an_argument_on_the_host_takes_no_device_memory(lint):
    entry = "\nROOT w = f32[32768,8192]{{1,0{}}} parameter(0), sharding={{replicated}}"
    assert len(lint("large-replicated-tensor", entry.format(""))) == 1
    assert lint("large-replicated-tensor", entry.format(":S(5)")) == []


@pytest.mark.parametrize(
    ("weight", "result", "is_state"),
    [
        (-0.001, "add(w, scaled)", True),
        (0.9, "add(decayed, product)", True),
        (1, "subtract(w, product)", True),
        (1, 'add(w, gradient), metadata={op_name="jit(f)/add"}', True),
        (1, 'add(w, gradient), metadata={op_name="jit(f)/transpose(jvp())/add_any"}', False),
        (0.5, "add(w, scaled)", False),
        (1, "add(w, scaled)", False),
        (0.01, "add(w, weights)", False),
        (2, "multiply(w, weights)", False),
        (1, "copy(w)", False),
        (0.9, "subtract(w, f32[8192,8192] add(f32[8192,8192] multiply(product, weights), product))", True),
    ],
)
def test_updated_state_is_told_from_a_result_of_the_same_shape(lint, weight, result, is_state):
    entry = f"""
      w = f32[8192,8192] parameter(0)
      weight = f32[] constant({weight})
      weights = f32[8192,8192] broadcast(weight), dimensions={{}}
      product = f32[8192,8192] dot(w, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      gradient = f32[8192,8192] tanh(product), metadata={{op_name="jit(f)/transpose(jvp())/mul"}}
      scaled = f32[8192,8192] multiply(product, weights)
      decayed = f32[8192,8192] multiply(w, weights)
      ROOT new = f32[8192,8192] {result}"""
    assert len(lint("missed-donation", entry, stage="before_optimizations", header="")) == is_state


def test_many_constants_add_up_to_one_finding(lint):
    entry = "".join(f"\n c{n} = f32[1024,1024] constant({{...}})" for n in range(16))
    (finding,) = lint("large-constant", entry, stage="before_optimizations", header="")
    assert finding["message"] == "16 constants are compiled into the program: 64 MiB"


def loop(body, carried):
    state = "(f32[2048,8192], f32[2048,8192], f32[8192,8192])"
    callees = f"""
    body {{
      state = {state} parameter(0)
      a = f32[2048,8192] get-tuple-element(state), index=0
      b = f32[2048,8192] get-tuple-element(state), index=1
      {body}
      ROOT next = {state} tuple({carried}, whole)
    }}
    test {{
      state = {state} parameter(0)
      ROOT go = pred[] constant(true)
    }}"""
    entry = f"\n start = {state} parameter(0)\n ROOT end = {state} while(start), body=body, condition=test"
    return {"entry": entry, "callees": callees}


GATHER_A = f"whole = f32[8192,8192] all-gather(a), {ALL}"


@pytest.mark.parametrize(
    ("body", "carried", "is_repeated"),
    [
        (GATHER_A, "a, b", True),
        (GATHER_A + "\n fetched = f32[2048,8192] copy(b)", "fetched, b", True),
        (GATHER_A, "b, a", False),
        (GATHER_A + "\n new = f32[2048,8192] add(a, b)", "new, b", False),
        (f"mixed = f32[2048,8192] add(a, b)\n whole = f32[8192,8192] all-gather(mixed), {ALL}", "a, b", True),
        (
            f"""one = f32[] constant(1)
            noise = f32[2048,8192] rng(one, one), distribution=rng_normal
            whole = f32[8192,8192] all-gather(noise), {ALL}""",
            "a, b",
            False,
        ),
    ],
)
def test_only_data_that_never_changes_is_sent_needlessly(lint, body, carried, is_repeated):
    assert len(lint("collective-in-loop", **loop(body, carried))) == is_repeated


def test_gathering_a_whole_model_for_each_microbatch_is_a_note(lint):
    layers = "".join(f"\n layer{n} = f32[8192,8192] all-gather(b), {ALL}" for n in range(8))
    (finding,) = lint("collective-in-loop", **loop(GATHER_A + layers, "a, b"))
    assert (finding["severity"], finding["count"]) == ("note", 9)


@pytest.mark.parametrize(("handler", "count"), [("pjrt_rendezvous", 1), ("xla_megascale_runtime", 0)])
def test_a_tpus_host_transfer_is_a_callback_unless_it_joins_slices(lint, handler, count):
    body = f"""{GATHER_A}
      token0 = token[] after-all()
      sent = (f32[2048,8192], u32[], token[]) send(a, token0), channel_id=2, is_host_transfer=true,
        frontend_attributes={{_xla_host_transfer_handler_name="{handler}"}}
      done = token[] send-done(sent), channel_id=2, is_host_transfer=true"""
    assert len(lint("host-sync-in-loop", **loop(body, "a, b"))) == count


def compilations(folder, name, versions, prefix=""):
    folder.mkdir(exist_ok=True)
    for number, (length, scale, start, depth) in enumerate(versions):
        layers = "".join(f"\n h{n + 1} = f32[{length}] tanh(h{n})" for n in range(depth))
        (folder / f"{prefix}module_{number:04}.{name}.before_optimizations.txt").write_text(
            f"""HloModule {name}
            ENTRY main {{
              x = f32[{length}] parameter(0)
              scale = f32[] constant({scale})
              scales = f32[{length}] broadcast(scale), dimensions={{}}
              h0 = f32[{length}] multiply(x, scales){layers}
              ROOT y = f32[1] slice(h{depth}), slice={{[{start}:{start + 1}]}}
            }}"""
        )


def recompiles(folder):
    return [
        (f["data"]["changes"], f["data"]["compilations"])
        for f in report(folder, "--select", "recompilation")["findings"]
    ]


@pytest.mark.parametrize("name", ["jit_step", "SyncTensorsGraph.7"])
@pytest.mark.parametrize(
    ("change", "version"),
    [
        ("shape", lambda n: (20 + n, 2, 0, 1)),
        ("constant", lambda n: (20, n, 0, 1)),
        ("slice", lambda n: (20, 2, n, 1)),
        ("graph", lambda n: (20, 2, 0, 1 + n)),
    ],
)
def test_recompilation_says_what_changes(tmp_path, name, change, version):
    compilations(tmp_path, name, map(version, range(7)))
    assert recompiles(tmp_path) == [(change, 7)]


@pytest.mark.parametrize(("count", "expected"), [(8, []), (9, [("nothing", 9)])])
def test_one_copy_for_each_device_of_a_host_is_no_recompilation(tmp_path, count, expected):
    compilations(tmp_path, "jit_step", [(20, 2, 0, 1)] * count)
    assert recompiles(tmp_path) == expected


def test_the_copies_of_several_hosts_are_no_recompilation(tmp_path):
    for host in range(12):
        compilations(tmp_path / f"host{host}", "jit_step", [(20, 2, 0, 1), (21, 2, 0, 1)])
        compilations(tmp_path, "jit_step", [(20, 2, 0, 1)], prefix=f"17000000000000{host:02}.")
    assert recompiles(tmp_path) == []


def test_hosts_that_all_recompile_give_one_finding(tmp_path):
    for host in ("a", "b"):
        shutil.copytree(sample("recompilation"), tmp_path / host)
    assert recompiles(tmp_path) == [("shape", 16)]


@pytest.mark.parametrize("name", ["jit_multiply", "jit__where", "jit_scatter-add", "ReplicateShardedData.6"])
def test_the_helpers_of_eager_mode_are_no_recompilation(tmp_path, name):
    compilations(tmp_path, name, [(20 + n, 2, 0, 1) for n in range(9)])
    assert recompiles(tmp_path) == []
