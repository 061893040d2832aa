"""The channel, tuple, scan and order rules on real dumps, and on forms of them that the samples lack."""

import re

import pytest

from tests.support import report, sample


def findings(path, rule):
    result = report(path, "--select", rule)
    assert result["errors"] == []
    return result["findings"]


def rewritten(name, folder, change=lambda text: text, keep="*.txt"):
    for file in sample(name).glob(keep):
        (folder / file.name).write_bytes(
            change(file.read_text()).encode() if file.suffix == ".txt" else file.read_bytes()
        )
    return folder


SCANS = [
    ("scan-over-sharded-axis", "error", 21),
    ("scan-as-masked-tree", "warning", 21),
    ("scan-as-window", "warning", 22),
    ("scan-as-loop", "warning", 26),
    ("scan-on-gpu", "warning", 39),
    ("scan-in-library", "warning", 31),
]


@pytest.mark.parametrize(("name", "severity", "line"), SCANS)
def test_each_form_of_scan_points_at_the_users_line(name, severity, line):
    (finding,) = findings(sample(name), "scan-over-sharded-axis")
    assert (finding["severity"], finding["source"], finding["count"]) == (
        severity,
        {"file": "program.py", "line": line},
        1,
    )


@pytest.mark.parametrize(("name", "severity", "_"), SCANS)
def test_scans_are_found_without_metadata_or_pass_dumps(name, severity, _, tmp_path):
    rewritten(
        name, tmp_path, lambda text: re.sub(r', metadata=\{("(\\.|[^"])*"|[^}"])*\}', "", text), "*_optimizations.txt"
    )
    (finding,) = findings(tmp_path, "scan-over-sharded-axis")
    assert (finding["severity"], finding["source"]) == (severity, None)


def test_a_scan_is_not_called_wrong_without_the_partitioned_module(tmp_path):
    (finding,) = findings(
        rewritten("scan-over-sharded-axis", tmp_path, keep="*before_optimizations.txt"), "scan-over-sharded-axis"
    )
    assert finding["severity"] == "warning"


def test_only_the_sharded_caller_of_a_shared_scan_is_blamed(tmp_path):
    (tmp_path / "m.hlo").write_text(
        """HloModule m, num_partitions=2
        add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        cumsum {
          p = f32[4,8] parameter(0)
          ROOT r = f32[4,8] reduce-window(p, f32[] constant(0)), window={size=1x8 pad=0_0x7_0}, to_apply=add
        }
        ENTRY main {
          x = f32[8,4] parameter(0), sharding={devices=[2,1]<=[2]}
          w = f32[4,4] parameter(1), sharding={replicated}
          y = f32[4,8] dot(w, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
          whole = f32[4,8] custom-call(y), custom_call_target="Sharding", sharding={replicated}
          fine = f32[4,8] call(whole), to_apply=cumsum, metadata={source_file="a.py" source_line=1}
          slow = f32[4,8] call(y), to_apply=cumsum, metadata={source_file="a.py" source_line=2}
        }"""
    )
    assert [finding["source"]["line"] for finding in findings(tmp_path / "m.hlo", "scan-over-sharded-axis")] == [2]


def test_a_channel_clash_names_both_ops_and_the_pass():
    (finding,) = findings(sample("duplicate-channel-id"), "duplicate-channel-id")
    assert all(word in finding["message"] for word in ("all-reduce", "all-gather", "`spmd-partitioning`"))
    assert finding["source"]["line"] == 27


def test_a_shared_channel_is_healthy_on_a_newer_xla(tmp_path):
    rewritten("duplicate-channel-id", tmp_path, lambda text: re.sub(r"(?m)^(  (?:ROOT )?)", r"\1%", text))
    assert findings(tmp_path, "duplicate-channel-id") == []


def test_a_channel_crash_without_pass_dumps_says_what_would_show_it(tmp_path):
    result = report(rewritten("duplicate-channel-id", tmp_path, keep="*before_optimizations.txt"))
    assert [finding["rule"] for finding in result["findings"]] == ["unfinished-compilation"]
    assert any(skip["rule"] == "duplicate-channel-id" and "pass_re" in skip["reason"] for skip in result["skipped"])


@pytest.mark.parametrize("keep", ["*.txt", "*.pb"])
def test_the_tuple_abort_is_found_in_either_format(keep, tmp_path):
    (finding,) = report(rewritten("collective-tuple-sharding", tmp_path, keep=keep))["findings"]
    assert (finding["rule"], finding["instruction"]) == ("collective-tuple-sharding", "all-reduce.10")
    assert "xm.all_reduce" in finding["help"]


def test_both_device_orders_are_shown():
    (finding,) = findings(sample("device-order-mismatch"), "device-order-mismatch")
    assert "[0,1,2,3]" in finding["message"]
    assert "[0,2,1,3]" in finding["message"]


def test_orders_of_separate_runs_are_not_compared(tmp_path):
    for file in sample("device-order-mismatch").iterdir():
        folder = tmp_path / file.name.split(".")[0].replace("module", "run")
        folder.mkdir(exist_ok=True)
        (folder / file.name).write_bytes(file.read_bytes())
    assert findings(tmp_path, "device-order-mismatch") == []


def test_a_reshard_after_a_whole_scan_is_no_scan_along_a_split(tmp_path):
    for file in sample("scan-as-masked-tree").glob("*.txt"):
        text = file.read_text()
        if "before" in file.name:
            text = re.sub(r"(parameter\(0\), sharding=)\{[^}]*\}", r"\1{replicated}", text)
            text = re.sub(r"(ENTRY(?s:.*)ROOT .*?\))(, )", r"\1, sharding={devices=[1,2]<=[2]}\2", text)
            (tmp_path / file.name).write_text(text)
    assert "{replicated}" in next(tmp_path.iterdir()).read_text()
    assert findings(tmp_path, "scan-over-sharded-axis") == []
