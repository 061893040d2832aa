"""`verify` keeps to its limits, wastes no work, and asks for limits that are enough."""

import re
import tracemalloc

import pytest

from hlolint.analysis.equivalence import VERIFY_LIMITS
from hlolint.interpret.cost import Meter
from hlolint.interpret.errors import OverBudget
from hlolint.workflows.verify import checking
from tests.support import hlolint, sample
from tests.support.module_pairs import WHOLE, verify, write, write_partitioning

ROWS = 2**20
LOOP = """
test {
  s = (f32[]) parameter(0)
  v = f32[] get-tuple-element(s), index=0
  most = f32[] constant(100)
  ROOT goes = pred[] compare(v, most), direction=LT
}
body {
  s = (f32[]) parameter(0)
  v = f32[] get-tuple-element(s), index=0
  one = f32[] constant(1)
  w = f32[] add(v, one)
  ROOT t = (f32[]) tuple(w)
}
"""


def sums(length, moves=1, outputs=1):
    """Each element of each output is a sum of `8 * length` elements, which are first moved about."""
    shape = f"f32[{ROWS},{length},2,2,2]"
    lines = [f"m0 = {shape} parameter(0), {WHOLE}", "z = f32[] constant(0)"]
    lines += [f"m{n + 1} = {shape} transpose(m{n}), dimensions={{0,1,3,4,2}}" for n in range(moves)]
    lines += [f"s{n} = f32[{ROWS}] reduce(m{moves}, z), dimensions={{1,2,3,4}}, to_apply=add" for n in range(outputs)]
    shapes, names = ", ".join([f"f32[{ROWS}]"] * outputs), ", ".join(f"s{n}" for n in range(outputs))
    return "; ".join([*lines, f"r = ({shapes}) tuple({names}), {WHOLE}"])


def work_shown(folder):
    """The most that the progress line says, in G."""
    lines = []
    checking.verify([str(folder)], checking.Job(VERIFY_LIMITS), lambda _done, _total, what: lines.append(what))
    return max(float(found[1]) for line in lines if (found := re.search(r"([\d.]+)G of work", line)))


def test_samples_keep_to_the_memory_limit(tmp_path):
    program = sums(1024, moves=8, outputs=4)
    write_partitioning(tmp_path, program, program)
    verify(tmp_path, "--memory", "1MiB")  # for the imports
    tracemalloc.start()
    try:
        checked = verify(tmp_path, "--memory", "96MiB", "--budget", "2G")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 96 << 20
    assert checked["elements"] > 0  # it takes fewer samples at a time


def test_the_trials_of_a_single_index_take_fewer_samples_if_these_are_costly(tmp_path):
    pick = f"i = s32[] parameter(1), {WHOLE}; d = f32[4096] dynamic-slice(s0, i), dynamic_slice_sizes={{4096}}, {WHOLE}"
    program = f"{sums(1024).rpartition(';')[0]}; {pick}"
    assert 0 < work_shown(write_partitioning(tmp_path, program, program)) < 2.5


def test_a_costly_run_in_full_shows_its_work_and_leaves_out_the_later_trials(tmp_path, monkeypatch):
    monkeypatch.setattr("hlolint.analysis.equivalence.search.portion_of", lambda _budget: 10**7)
    program = (
        f"x = f32[{2 * ROWS}] parameter(0), {WHOLE}; i = s32[] parameter(1), {WHOLE}; "
        f"d = f32[4] dynamic-slice(x, i), dynamic_slice_sizes={{4}}, {WHOLE}"
    )
    assert work_shown(write(tmp_path, program, program)) >= 0.1
    assert verify(tmp_path)["trials"] == 8


def test_a_part_of_the_budget_can_run_out_alone():
    meter = Meter(100)
    with pytest.raises(OverBudget), meter.limited(10):
        meter.charge(1000)
    assert meter.left == 90
    with pytest.raises(OverBudget), meter.limited(1000):
        meter.charge(91)
    assert meter.left == 0


@pytest.mark.parametrize("name", ["unreplicated-output", "device-order-mismatch", "recompilation"])
def test_the_limits_that_it_asks_for_are_enough_to_the_byte(name):
    def programs(budget, memory):
        return hlolint("verify", sample(name), "--format=json", "--budget", budget, "--memory", memory).json["programs"]

    for number, asked in enumerate(programs(1, 1)):
        again = programs(asked["budget_needed"], asked["memory_needed"])[number]
        assert (again["budget_needed"], again["memory_needed"]) == (None, None)


def test_the_limits_that_it_asks_for_cover_a_last_stage_that_cannot_be_run(tmp_path):
    small = f"x = f32[8] parameter(0), {WHOLE}; y = f32[8] sine(x), {WHOLE}"
    large = (
        f'{small}; b = f32[{ROWS},8] broadcast(y), dimensions={{1}}; k = f32[8] custom-call(b), custom_call_target="k"'
    )
    write(
        write_partitioning(
            tmp_path, small, small.replace("sine(x)", "negate(x); n = f32[8] negate(y); k = f32[8] sine(n)")
        ),
        small,
        large,
    )
    for stage in tmp_path.glob("*before_spmd-partitioning.txt"):
        stage.unlink()
    flags = re.search(r"pass (--memory \w+)", verify(tmp_path, "--memory", "1")["remedy"])[1]
    assert verify(tmp_path, *flags.split())["trials"] > 0


def test_it_promises_no_budget_for_a_loop_of_unknown_length(tmp_path):
    program = (
        f"x = f32[] parameter(0), {WHOLE}; t = (f32[]) tuple(x); w = (f32[]) while(t), condition=test, body=body; "
        f"y = f32[] get-tuple-element(w), index=0, {WHOLE}"
    )
    remedy = verify(write(tmp_path, program, program, LOOP), "--budget", "1K")["remedy"]
    assert re.match(r"try --budget \w+ \(it may need far more work", remedy)
