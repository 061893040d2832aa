from hlolint.rules.stacked_invariant import StackedInvariant

from tests.support import GIB, complete_report

RULE = "stacked-invariant"
TEXT = StackedInvariant.failing[0].after


def findings(folder, text, *flags, stage="cpu_after_optimizations"):
    (folder / f"module_0000.recur.{stage}.txt").write_text(text)
    return complete_report(folder, *flags)["findings"]


def test_it_is_one_finding_that_names_the_cast_and_asks_for_no_sharding(tmp_path):
    text = TEXT.replace("HloModule recur", "HloModule recur, num_partitions=8")
    text = text.replace("w = f32[4096,4096] parameter(0)", "w = f32[4096,4096] parameter(0), sharding={replicated}")
    (finding,) = findings(tmp_path, text, "--topology", "dgx-a100-40gb")
    assert (finding["rule"], finding["severity"], finding["also"]) == (RULE, "warning", [])
    assert finding["data"] == {"bytes": 4 * GIB * 127 // 128, "iterations": 128}
    assert "the bf16 cast of `w`" in finding["notes"][0]
    assert "cast the weights before the scan" in finding["help"]


def test_a_small_share_of_the_device_is_a_note(tmp_path):
    (finding,) = findings(tmp_path, TEXT, "--select", RULE, "--topology", "dgx-h200")
    assert finding["severity"] == "note"


def test_a_loop_outside_the_forward_pass_may_fill_an_array(tmp_path):
    assert findings(tmp_path, TEXT.replace("jvp()", "transpose(jvp())"), "--select", RULE) == []
    assert findings(tmp_path, TEXT.replace("jvp()/", ""), "--select", RULE) == []


def test_only_the_final_module_is_judged(tmp_path):
    assert findings(tmp_path, TEXT, "--select", RULE, stage="before_optimizations") == []
