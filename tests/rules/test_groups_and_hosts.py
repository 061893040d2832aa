"""invalid-device-groups and hosts-disagree."""

import pytest

from tests.rules.replication_support import AFTER, BEFORE, lint, module, verdict

GLOBAL = "channel_id=1, use_global_device_ids=true, replica_groups="
PEERS = 'channel_id=1, frontend_attributes={{_xla_send_recv_source_target_pairs="{}"}}'
SEND = f"k = token[] after-all(); s = (f32[8], u32[], token[]) send(x, k), {PEERS.format('{{0,1}}')}; sent = token[] send-done(s), channel_id=1"


def recv(size=8, pairs="{{0,1}}", channel=1):
    return f"r = (f32[{size}], u32[], token[]) recv(k), {PEERS.format(pairs)}; got = (f32[{size}], token[]) recv-done(r), channel_id={channel}"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"y = f32[8] all-reduce(x), {GLOBAL}{{{{0,1,2}},{{3}}}}, to_apply=add", None),
        (f"y = f32[24] all-gather(x), dimensions={{0}}, {GLOBAL}{{{{0,1,2}},{{3}}}}", "differ in size, from 1 to 3"),
        (f"y = f32[8] all-reduce(x), {GLOBAL}[2,4]<=[8], to_apply=add", "name device 7, but the program has 4 devices"),
        (f"y = f32[8] all-reduce(x), {GLOBAL}{{}}, to_apply=add", "are empty"),
        (
            "y = f32[8] all-reduce(x), use_global_device_ids=true, replica_groups={{0,1,2,3}}, to_apply=add",
            "no `channel_id`",
        ),
        ("y = f32[32] all-gather(x), dimensions={0}, channel_id=1, replica_groups={{0}}", None),
        (
            f"y = f32[4] reduce-scatter(x), dimensions={{0}}, {GLOBAL}[1,4]<=[4], to_apply=add",
            "make dimension 0 2 long",
        ),
        ("y = (f32[8]) all-to-all(x), channel_id=1, replica_groups={{0,1},{2,3}}", "has 1 operand for groups of 2"),
        ("y = f32[8] collective-broadcast(x), channel_id=1, replica_groups={{0,1}}", None),
        ("y = f32[8] collective-broadcast(x), channel_id=1, replica_groups={{0,1},{1,2}}", "list device 1 twice"),
        ("y = f32[8] collective-permute(x), channel_id=1, source_target_pairs={{0,0},{1,2}}", None),
        (
            "y = f32[8] collective-permute(x), channel_id=1, source_target_pairs={{0,1},{0,2}}",
            "device 0 as a source twice",
        ),
        ("y = f32[8] collective-permute(x), channel_id=1, source_target_pairs={{3,4}}", "name device 4"),
        ("y = f32[8] all-reduce-done(x)", None),
        ("n = f32[8] negate(x); y = f32[8] all-reduce-done(n)", "does not wait for any all-reduce-start"),
        (
            f"s = f32[8] all-reduce-start(x), {GLOBAL}[1,4]<=[4], to_apply=add; a = f32[8] all-reduce-done(s); b = f32[8] all-reduce-done(s)",
            "has 2 all-reduce-dones",
        ),
        (f"{SEND}; {recv()}", None),
        (SEND, "from device 0 to 1 has no recv"),
        (f"{SEND}; {recv(size=4)}", "sends f32[8], but its recv expects f32[4]"),
        (f"{SEND}; {recv(channel=2)}", "is on channel 1, and its done on 2"),
        (f"{SEND}; {recv(pairs='{0, 1}')}", None),
    ],
)
def test_groups_and_pairs(body, words, tmp_path):
    text = module(f"x = f32[8] parameter(0); {body}", header="num_partitions=4")
    messages = [finding["message"] for finding in lint(tmp_path, "invalid-device-groups", {BEFORE: text})["findings"]]
    assert [words in message for message in messages] == ([True] if words else [])


def step(*lines):
    return module(
        "a = f32[4] parameter(0); b = f32[4] parameter(1); c = f32[6] parameter(2); "
        + "; ".join(lines)
        + "; ROOT end = () tuple()"
    )


A, B, C = (f"sum_{n} = f32[{size}] all-reduce({n}), $M, to_apply=add" for n, size in (("a", 4), ("b", 4), ("c", 6)))
COMBINED = "both = ({}) all-reduce({}), $M, to_apply=add"
PACKED = "flat = f32[10] concatenate({}), dimensions={{0}}; both = f32[10] all-reduce(flat), $M, to_apply=add"


@pytest.mark.parametrize(
    ("first", "second", "side_by_side", "as_hosts"),
    [
        (step(A, C), step(A, C), "clean", "clean"),
        (step(A, C), step(C, A), "error", "error"),
        (step(A, B), step(B, A), "error", "error"),
        (
            step(COMBINED.format("f32[4], f32[6]", "a, c")),
            step(COMBINED.format("f32[6], f32[4]", "c, a")),
            "error",
            "error",
        ),
        (step(PACKED.format("a, c")), step(PACKED.format("c, a")), "error", "error"),
        (step(A, C), step(A), "clean", "error"),
        (step(A), step(), "clean", "error"),
        (step(A), step(A.replace("$M", "$D")), "clean", "error"),
        (
            step(A),
            step(A).replace("{{0,1,2,3},{4,5,6,7}}", "[2,4]<=[8]").replace("channel_id=1", "channel_id=7"),
            "clean",
            "clean",
        ),
        (step(A), step(A).replace("HloModule m", "HloModule other"), "clean", "error"),
        (step(), step().replace("HloModule m", "HloModule other"), "clean", "clean"),
    ],
    ids=[
        "same",
        "swapped",
        "equal shapes",
        "combined",
        "packed",
        "fewer",
        "none",
        "groups",
        "spelling",
        "missing",
        "local",
    ],
)
def test_hosts(first, second, side_by_side, as_hosts, tmp_path):
    files = {f"a/{AFTER}": first, f"b/{AFTER}": second}
    assert verdict(lint(tmp_path, "hosts-disagree", files)) == side_by_side
    assert verdict(lint(tmp_path, "hosts-disagree", files, "--hosts")) == as_hosts


def test_the_odd_host_is_named_against_the_majority(tmp_path):
    files = {f"host{n}/{AFTER}": step(A, C, B) if n == 0 else step(A, B, C) for n in range(3)}
    (finding,) = lint(tmp_path, "hosts-disagree", files, "--hosts")["findings"]
    assert "on host0 than on host1" in finding["message"]
    assert finding["instruction"] == "sum_c"


def test_an_order_that_the_compiler_evened_out_is_a_warning(tmp_path):
    files = {f"a/{BEFORE}": step(A, C), f"b/{BEFORE}": step(C, A), f"a/{AFTER}": step(A, C), f"b/{AFTER}": step(A, C)}
    assert verdict(lint(tmp_path, "hosts-disagree", files)) == "warning"


def test_a_recompile_on_one_host_is_blamed_on_that_host(tmp_path):
    files = {f"host{n}/{AFTER}": step(A) for n in range(3)} | {f"host1/{AFTER.replace('0000', '0001')}": step(C)}
    (finding,) = lint(tmp_path, "hosts-disagree", files, "--hosts")["findings"]
    assert "has other collectives on host1 than on host0" in finding["message"]


def test_one_host_cannot_be_compared(tmp_path):
    assert verdict(lint(tmp_path, "hosts-disagree", {AFTER: step(A)}, "--hosts")) == "skipped"


def test_meshes_in_different_orders_are_different_groups(tmp_path):
    def config(devices):
        rows = "".join(f"computation_devices {{ replica_device_ids: {device} }}\n" for device in devices)
        return f"static_device_assignment {{ replica_count: 1 computation_count: 8\n{rows} }}"

    files = {f"{host}/{AFTER}": step(A) for host in "ab"}
    files["a/module_0000.m.hlo_module_config.txt"] = config(range(8))
    files["b/module_0000.m.hlo_module_config.txt"] = config([0, 4, 1, 5, 2, 6, 3, 7])
    (finding,) = lint(tmp_path, "hosts-disagree", files, "--hosts")["findings"]
    assert "device 4 at place 1 of its mesh on b, but device 1 on a" in finding["message"]
