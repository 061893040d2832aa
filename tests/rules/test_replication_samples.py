"""The replication rules on real dumps, whole and in each format alone."""

import pytest

from tests.support import report, sample

FAULTS = {
    "divergent-collective": (22, "collective-permute over 'seq' {0,1,2,3} is in a branch"),
    "unreplicated-output": (23, "declared replicated over 'model', but differs between devices 0 and 1"),
    "all-reduce-over-copies": (19, "counts the same data 6 times: devices 0,1,2,3,4,5"),
    "shard-offset-overflow": (17, "on 2 of 4 devices: device 2 gets -2,147,483,648 for 2,147,483,648"),
    "invalid-device-groups": (36, "leave out devices 4,5,6,7 of 8"),
    "hosts-disagree": (17, "runs its collectives in another order on host1 than on host0"),
}


def only_finding(rule, *paths):
    result = report(*paths, "--select", rule)
    assert result["errors"] == []
    (finding,) = result["findings"]
    return finding


@pytest.mark.parametrize("rule", FAULTS)
def test_fault_is_named_at_the_users_line(rule):
    finding, (line, words) = only_finding(rule, sample(rule)), FAULTS[rule]
    assert (finding["severity"], finding["source"]) == ("error", {"file": "program.py", "line": line})
    assert words in finding["message"]


@pytest.mark.parametrize("rule", list(FAULTS)[:4])
@pytest.mark.parametrize("pattern", ["*.txt", "*.hlo.pb"])
def test_each_format_alone_gives_the_same_message(rule, pattern):
    assert FAULTS[rule][1] in only_finding(rule, *sample(rule).glob(pattern))["message"]


@pytest.mark.parametrize("rule", list(FAULTS)[:4])
def test_final_proto_alone_shows_the_fault(rule):
    assert only_finding(rule, *sample(rule).glob("*after_optimizations.hlo.pb"))["severity"] == "error"


def test_final_text_alone_does_not_say_what_is_declared_replicated():
    result = report(*sample("unreplicated-output").glob("*after_optimizations.txt"), "--select", "unreplicated-output")
    assert result["findings"] == []
    assert "--xla_dump_hlo_as_proto" in result["skipped"][0]["reason"]


def test_partial_sum_is_pointed_at():
    finding = only_finding("unreplicated-output", sample("unreplicated-output"))
    assert [related["source"]["line"] for related in finding["related"]] == [18]
    assert "lax.psum(value, 'model')" in finding["help"]
