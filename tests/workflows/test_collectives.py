import re

import pytest

from tests.support import complete_report, hlolint, report, sample

ADD = "add {\n a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT s = f32[] add(a, b)\n}\n"
FOURS = "channel_id=1, replica_groups=[2,4]<=[8]"
GLOBAL = f"{FOURS}, use_global_device_ids=true"
RING = "channel_id=1, source_target_pairs={{0,1},{1,2},{2,3},{3,0}}"
SIZE = 64 * 16 * 4  # of the operand x


def module(body, before="", header="num_partitions=8"):
    return f"HloModule m, {header}\n{ADD}{before}\nENTRY main {{\n x = f32[64,16] parameter(0)\n{body}\n}}\n"


@pytest.fixture
def table(tmp_path):
    def table(text, *arguments, files=None):
        for name, content in {"after_optimizations.txt": text, **(files or {})}.items():
            (tmp_path / f"module_0000.m.{name}").write_text(content)
        result = complete_report("collectives", tmp_path, *arguments)
        return result["programs"][0]

    return table


def figures(program):
    return [(row["kind"], row["group_size"], row["bytes"], row["times"]) for row in program["collectives"]]


def simulated(kind, members=4):
    """The bytes that member 0 sends, by passing the pieces of a ring algorithm one at a time."""
    if kind == "all-to-all":
        return sum(SIZE // members for target in range(members) if target != 0)
    if kind == "all-reduce":
        return simulated("reduce-scatter") + simulated("all-gather") // members
    piece = SIZE if kind == "all-gather" else SIZE // members
    held, sent = [[member] for member in range(members)], 0
    while len(held[0]) < members:
        held = [[*own, held[member - 1][-1]] for member, own in enumerate(held)]
        sent += piece
    return sent


@pytest.mark.parametrize(
    ("kind", "body", "sent"),
    [
        ("all-reduce", f"y = f32[64,16] all-reduce(x), {GLOBAL}, to_apply=add", None),
        ("all-gather", f"y = f32[256,16] all-gather(x), {GLOBAL}, dimensions={{0}}", None),
        ("reduce-scatter", f"y = f32[16,16] reduce-scatter(x), {GLOBAL}, dimensions={{0}}, to_apply=add", None),
        ("all-to-all", f"y = f32[64,16] all-to-all(x), {FOURS}, dimensions={{0}}", None),
        ("collective-broadcast", f"y = f32[64,16] collective-broadcast(x), {FOURS}", SIZE),
        ("collective-permute", f"y = f32[64,16] collective-permute(x), {RING}", SIZE),
        (
            "ragged-all-to-all",
            f"n = s32[4] parameter(1)\n y = f32[64,16] ragged-all-to-all(x, x, n, n, n, n), {FOURS}",
            SIZE,
        ),
        (
            "send",
            "t = token[] after-all()\n s = (f32[64,16], u32[], token[]) send(x, t), channel_id=1, "
            "frontend_attributes={_xla_send_recv_source_target_pairs={{0,1},{1,2},{2,3}}}\n"
            "d = token[] send-done(s), channel_id=1",
            SIZE,
        ),
        (
            "all-gather",
            f"s = (f32[64,16], f32[256,16]) all-gather-start(x), {GLOBAL}, dimensions={{0}}\n"
            "y = f32[256,16] all-gather-done(s)",
            None,
        ),
        (
            "reduce-scatter",
            f"s = ((f32[64,16]), f32[16,16]) reduce-scatter-start(x), {GLOBAL}, dimensions={{0}}, to_apply=add\n"
            "y = f32[16,16] reduce-scatter-done(s)",
            None,
        ),
        ("all-reduce", f"y = (f32[64,16], f32[64,16]) all-reduce(x, x), {GLOBAL}, to_apply=add", 3 * SIZE),
        (
            "collective-permute",
            f"y = (f32[64,16], f32[64,16], f32[64,16], f32[64,16]) collective-permute(x, x, x, x), {RING}",
            4 * SIZE,
        ),
        (
            "collective-permute",
            "i = (s32[], s32[]) parameter(1)\n"
            f"y = f32[64,16] collective-permute(x, x, i, i), {RING}, slice_sizes={{{{8,16}}}}",
            SIZE // 8,
        ),
        (
            "all-reduce",
            "y = f32[64,16] all-reduce(x), channel_id=1, replica_groups={{0},{1,2,3},{4,5,6,7}}, "
            "use_global_device_ids=true, to_apply=add",
            None,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bytes_of_each_form(table, kind, body, sent):
    assert figures(table(module(body))) == [(kind, 4, sent or simulated(kind), 1)]


def test_what_stays_on_a_device_is_not_listed(table):
    body = (
        "y = f32[64,16] collective-permute(x), channel_id=1, source_target_pairs={{0,0},{1,1}}\n"
        "z = f32[64,16] all-reduce(x), replica_groups={{0}}, to_apply=add"
    )
    assert figures(table(module(body))) == []


def test_tpu_fusions_count_once(table):
    gather = f'g = f32[256,16] all-gather(p), {GLOBAL}, dimensions={{0}}, frontend_attributes={{chain_id="0"}}'
    steps = {
        "start": f'{gather}\n ROOT c = f32[256,16] custom-call(g), custom_call_target="AsyncCollectiveStart"',
        "middle": f"ROOT {gather}",
        "done": f'{gather}\n ROOT c = f32[256,16] custom-call(g), custom_call_target="AsyncCollectiveDone"',
        "all-reduce-scatter.1": f"r = f32[64,16] all-reduce(p), {GLOBAL}, to_apply=add\n"
        "ROOT d = f32[16,16] slice(r), slice={[0:16], [0:16]}",
    }
    fusions = "".join(f"{name} {{\n p = f32[64,16] parameter(0)\n {body}\n}}\n" for name, body in steps.items())
    calls = "\n".join(f"f{n} = f32[256,16] fusion(x), kind=kCustom, calls={name}" for n, name in enumerate(steps))
    expected = [(kind, 4, simulated(kind), 1) for kind in ("all-gather", "reduce-scatter")]
    assert figures(table(module(calls, fusions))) == expected


@pytest.mark.parametrize(("config", "times"), [(', backend_config={"known_trip_count":{"n":"12"}}', 12), ("", 1)])
def test_loops(table, config, times):
    loop = (
        f"body {{\n p = f32[64,16] parameter(0)\n ROOT r = f32[64,16] all-reduce(p), {GLOBAL}, to_apply=add\n}}\n"
        "test {\n p = f32[64,16] parameter(0)\n ROOT t = pred[] constant(true)\n}\n"
    )
    [row] = table(module(f"w = f32[64,16] while(x), condition=test, body=body{config}", loop))["collectives"]
    assert (row["times"], row["times_is_exact"], row["total_bytes"]) == (times, bool(config), times * 6144)


@pytest.mark.parametrize(("rows", "sent"), [(16, SIZE // 4), (256, SIZE)])
def test_a_ragged_all_to_all_sends_no_more_than_its_operand_or_its_result(table, rows, sent):
    body = f"""n = s32[4] parameter(1)\n into = f32[{rows},16] parameter(2)
        y = f32[{rows},16] ragged-all-to-all(x, into, n, n, n, n), {FOURS}"""
    assert figures(table(module(body))) == [("ragged-all-to-all", 4, sent, 1)]


def test_the_roots_of_a_broadcast_are_not_sent(table):
    body = f"n = s32[1] parameter(1)\n y = f32[64,16] collective-broadcast(x, n), {FOURS}, has_dynamic_root=true"
    assert figures(table(module(body))) == [("collective-broadcast", 4, SIZE, 1)]


def test_slices_talk_through_sends(table):
    body = (
        "y = f32[64,16] all-reduce(x), channel_id=1, replica_groups={{0,1,2,3}}, use_global_device_ids=true, to_apply=add\n"
        "t = token[] after-all()\n"
        "s = (f32[64,16], u32[], token[]) send(y, t), channel_id=2, is_host_transfer=true, "
        'frontend_attributes={_xla_megascale_target="{1,2}x",_xla_megascale_transfer_type="ALL_REDUCE"}\n'
        "ROOT r = f32[64,16] copy(y)"
    )
    ids = [100000 * slice_number + own for slice_number in (1, 2) for own in range(4)]
    rows = "".join(f"computation_devices {{ replica_device_ids: {device} }}\n" for device in ids)
    files = {
        "before_optimizations.txt": module("ROOT r = f32[64,16] copy(x)"),
        "0001.xla-partitioner.after_tpu-spmd-partitioning.before_dce.txt": module("ROOT r = f32[64,16] copy(x)"),
        "hlo_module_config.txt": f"static_device_assignment {{\ncomputation_count: 8\n{rows}}}",
        "target_arguments.txt": "slice_info {} slice_info {} tpu_topology_args { version: TPU_VERSION_GHOSTLITE "
        "chips_per_host_bounds { x: 2 y: 2 z: 1 } host_bounds { x: 1 y: 1 z: 1 } }",
    }
    program = table(module(body, header="num_partitions=4"), files=files)
    assert program["topology"] == "tpu-v6e:2x2:2"
    assert [(row["link"], row["group_size"], row["bytes"]) for row in program["collectives"]] == [
        ("DCN", 2, SIZE),
        ("ICI", 4, simulated("all-reduce")),
    ]


def test_a_cpu_dump_is_measured_right_after_partitioning(tmp_path):
    reduce = f"all-reduce(x), {GLOBAL}, to_apply=add"
    stage = "0003.spmd-partitioner.after_spmd-partitioning.before_pipeline-end"
    (tmp_path / "module_0000.m.cpu_after_optimizations.txt").write_text(module(f"y = f32[64,16] {reduce}"))
    [widened] = report("collectives", tmp_path)["programs"]
    (tmp_path / f"module_0000.m.{stage}.txt").write_text(module(f"y = f32[64,16] {reduce}").replace("f32", "bf16"))
    [narrow] = report("collectives", tmp_path)["programs"]
    assert (narrow["stage"], narrow["total_bytes"], narrow["notes"]) == (stage, widened["total_bytes"] // 2, [])
    assert "pass_re=spmd" in widened["notes"][0]


def test_axes_are_inferred_from_groups(table):
    groups = ("[2,4]<=[8]", "{{4,0},{1,5},{2,6},{3,7}}", "[1,8]<=[8]")
    line = "y{} = f32[64,16] all-reduce(x), channel_id=1, replica_groups={}, use_global_device_ids=true, to_apply=add"
    program = table(module("\n".join(line.format(*numbered) for numbered in enumerate(groups))))
    assert program["mesh"] == [{"name": "axis0", "size": 2}, {"name": "axis1", "size": 4}]
    assert [row["axis"] for row in program["collectives"]] == ["axis0+axis1", "axis1", "axis0"]


def test_huge_regular_groups_are_never_listed(table, monkeypatch):
    def refuse(*_):
        raise AssertionError("the devices were listed")

    monkeypatch.setattr("hlolint.hlo.devices.expand_factors", refuse)
    for user in ("patterns", "routing"):
        monkeypatch.setattr(f"hlolint.analysis.traffic.{user}.strided_groups", refuse)
    groups = "replica_groups=[8192,8]<=[8,8192]T(1,0), use_global_device_ids=true"
    text = module(f"y = f32[64,16] all-reduce(x), channel_id=1, {groups}, to_apply=add", header="num_partitions=65536")
    [row] = table(text, "--topology", "dgx-h100:8192")["collectives"]
    latency, sending = 45e-6 + 14 * 37e-6, 8 * 2 * SIZE * 7 / 8 / (0.74 * 400e9)
    assert row["seconds"] == pytest.approx(latency + sending + (latency * sending) ** 0.5 / 2)


def test_the_text_table():
    run = hlolint("collectives", sample("topology-crossing"), "--topology", "dgx-h100:2")
    rows = [line.split() for line in run.out.splitlines() if line.startswith("  all-")]
    assert run.code == 0
    assert rows[0][:6] == ["all-reduce", "model", "8", "224", "MiB", "1"]
    assert {"InfiniBand", "program.py:23"} <= set(rows[0])
    assert "model, not a measurement" in " ".join(run.out.split())
    assert all(len(line) <= 80 for line in run.out.splitlines() if "xla_dump" not in line)


def test_bad_input(tmp_path):
    for arguments, message in (
        (["collectives", tmp_path], "holds no HLO module"),
        (["collectives", sample("topology-crossing"), "--topology", "dgx-h100"], "has only 8 devices"),
        (["topology", "dgx-h1000"], "`dgx-h100`"),
    ):
        run = hlolint(*arguments)
        assert (run.code, message in run.err) == (2, True)


def test_the_topology_command():
    assert "24 devices" in hlolint("topology", "inf2.48xlarge").out
    listing = hlolint("topology").out
    assert "tpu-v5p:SHAPE" in listing
    assert max(map(len, listing.splitlines())) <= 80
    rows = {row[0]: row[1:3] for row in (re.split(r"  +", line) for line in listing.splitlines())}
    assert (rows["dgx-h100"], rows["tpu-v5p:SHAPE"]) == (["8", "79.11 GiB"], ["1 a chip", "95.73 GiB"])


def test_a_gpu_dump_is_timed_on_the_cards_usual_node(table):
    text = module(f"y = f32[64,16] all-reduce(x), {GLOBAL}, to_apply=add")
    card = {"gpu_target_config.pbtxt": 'device_description_str: "NVIDIA H100 80GB HBM3"\n'}
    guessed, named = table(text, files=card), table(text, "--topology", "dgx-h100", files=card)
    assert guessed["seconds"] == named["seconds"] > 20e-6
    assert ["not the wiring" in " ".join(program["notes"]) for program in (guessed, named)] == [True, False]
