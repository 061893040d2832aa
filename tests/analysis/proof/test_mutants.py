"""Holds the proof against the interpreter, on seeded faults in what XLA's partitioner really made."""

import pytest

from benchmarks.sweep_mutants import judge, judged_mutants
from hlolint.workflows.programs import map_programs
from tests.support import sample

STEPS = ("layers", "halos", "uneven", "stages")
SAMPLES = {
    "partition-proved-ok": STEPS,
    "partition-odd-shapes-ok": ("gradients", "depthwise", "stencil", "counters", "banned", "first", "flags"),
    "partition-tiles-ok": ("pooling", "empty", "skip", "interleaved", "spaced", "column"),
}
FOLDERS = {step: folder for folder, steps in SAMPLES.items() for step in steps}
ODD_STEPS = tuple(step for step in FOLDERS if step not in STEPS)


def on_step(name, job):
    folder = sample(FOLDERS[name])
    [result], problems = map_programs(job, list(map(str, folder.glob(f"*.jit_{name}.*"))))
    assert problems == []
    return result


@pytest.mark.parametrize("name", STEPS + ODD_STEPS)
def test_the_step_is_proved_as_it_is(name):
    assert on_step(name, judge)[:2] == ("right", "proved")


@pytest.mark.parametrize("name", STEPS)
def test_no_wrong_mutant_is_proved_and_no_right_one_accused(tmp_path, name):
    judgements = on_step(name, lambda program: dict(judged_mutants(program, 12, 0, tmp_path / "dump")))
    assert [mutant for mutant, judgement in judgements.items() if judgement.is_unsound] == []
    wrong = [judgement for judgement in judgements.values() if judgement.truth == "wrong"]
    assert len(wrong) >= 5
    assert sum(judgement.outcome == "differs" for judgement in wrong) >= 0.8 * len(wrong)
    assert sum(judgement.by_ops == "differs" for judgement in wrong) >= 0.5 * len(wrong)


@pytest.mark.parametrize("name", ODD_STEPS)
def test_mutants_of_uneven_shards_are_judged_soundly(tmp_path, name):
    judgements = on_step(name, lambda program: dict(judged_mutants(program, 8, 0, tmp_path / "dump")))
    assert [mutant for mutant, judgement in judgements.items() if judgement.is_unsound] == []
    assert any(judgement.truth == "wrong" for judgement in judgements.values())


def test_a_dropped_sum_of_masked_values_is_not_accused_where_only_the_unmasked_one_is_read(tmp_path):
    judgements = on_step("flags", lambda program: dict(judged_mutants(program, 9, 0, tmp_path, ["drop-all-reduce"])))
    harmless = [judgement for judgement in judgements.values() if judgement.truth == "right"]
    assert harmless
    assert not any(judgement.is_unsound for judgement in harmless)
