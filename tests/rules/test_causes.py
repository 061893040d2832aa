"""One cause is one finding, at the line to edit, with advice that fits it."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import complete_report, hlolint
from tests.support.lowering import line_of

MACHINE = ("--topology", "dgx-h100")
SMALL = ("--topology", "inf2.24xlarge")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("causes")
    programs = Path(__file__).with_name("cause_programs.py")
    subprocess.run([sys.executable, programs, folder], check=True, capture_output=True)
    return lambda name: sorted(folder.glob(f"*.jit_{name}.*"))


@pytest.fixture
def findings(files):
    return lambda name, *flags: complete_report(*files(name), *MACHINE, *flags)["findings"]


def test_the_gradient_sum_of_a_forgotten_table_is_part_of_its_finding(findings):
    (finding,) = findings("forgotten_table")
    assert "users" in finding["message"]
    assert "communication-bound" in finding["also"]


def test_a_bound_step_gets_the_advice_of_its_cause_even_if_that_is_a_note(findings):
    assert [one["severity"] for one in findings("recurrence", "--select", "reduce-in-accumulation")] == ["note"]
    (finding,) = findings("recurrence")
    assert (finding["rule"], finding["severity"]) == ("reduce-in-accumulation", "warning")
    assert finding["also"] == ["communication-bound"]


def test_a_cost_says_what_it_counts(files, findings):
    (finding,) = findings("decode")
    assert "the compute is too short to hide" in finding["cost"]["basis"]
    said = " ".join(hlolint(*files("forgotten_table"), *SMALL, "--select", "unused-mesh-axis").out.split())
    assert "(1.7 GiB on each device); that is what a split along `d` would free of the 1.9 GiB" in said


def test_the_gather_of_a_scanned_weight_is_at_the_line_that_asks_for_it(files, findings):
    (finding,) = findings("decode")
    (timed,) = complete_report("time", *files("decode"), *MACHINE)["programs"]
    (listed,) = complete_report("collectives", *files("decode"))["programs"]
    for place in (finding, timed["rows"][0], listed["collectives"][0]):
        assert line_of(place).endswith("# gathers")


def test_a_row_of_the_time_table_names_all_its_weights(files):
    (timed,) = complete_report("time", *files("decode"), *MACHINE)["programs"]
    assert (timed["rows"][0]["times"], "`w['gate']` or `w['up']`" in timed["rows"][0]["reason"]) == (64, True)
    said = " ".join(hlolint("time", *files("unrolled"), *MACHINE).out.split())
    assert "4 x all-gather" in said
    assert "`layers/*/up` is stored" in said


def test_a_gathered_stack_is_shown_with_its_own_product(findings):
    (finding,) = findings("experts")
    name = "up" if line_of(finding).endswith("# first product") else "down"
    assert line_of(finding) == line_of(finding["related"][0])
    assert all(name in note for note in finding["notes"])


def test_a_lookup_that_loses_the_axis_is_the_cause(findings):
    (finding,) = findings("shuffled", "--select", "replicated-compute")
    assert line_of(finding).endswith("# lookup")


def test_an_array_that_is_multiplied_with_itself_gets_the_axis_on_the_batch(findings):
    (finding,) = findings("orthogonalize", "--select", "replicated-compute")
    assert "P('d', None, None)" in finding["help"]


@pytest.mark.parametrize(("name", "shift"), [("cut_and_join", 1), ("join_and_cut", -1), ("roll_then_cut", 1)])
def test_a_shift_along_a_split_dimension_is_told_to_roll(findings, name, shift):
    (finding,) = findings(name, "--select", "uneven-sharding")
    assert f"`jnp.roll(x, {shift}, axis)`" in finding["help"]
    assert findings("rolled", "--select", "uneven-sharding") == []


def test_the_uneven_slices_inside_a_scan_are_part_of_its_finding(findings):
    (finding,) = [one for one in findings("state_space") if one["severity"] != "note"]
    assert (finding["rule"], "uneven-sharding" in finding["also"]) == ("scan-over-sharded-axis", True)
    assert finding["cost"]["share"] > 0.2


def test_halos_are_not_blamed_on_a_little_padding(findings):
    assert findings("speech", "--select", "uneven-sharding") == []
