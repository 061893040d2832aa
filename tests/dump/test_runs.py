"""Two runs that wrote into one folder."""

import os

import pytest

from hlolint.dump import discover, open_programs
from tests.support import report

MODULE = """HloModule jit_f
ENTRY main {{
  x = {shape} parameter(0)
  ROOT y = {shape} negate(x), metadata={{op_name="neg" source_file="a.py" source_line={line}}}
}}"""
USUAL = MODULE.format(shape="f32[8]", line=3)


def write(folder, stage, text, age=0, name="jit_f"):
    file = folder / f"module_0000.{name}.{stage}.txt"
    file.write_text(text)
    os.utime(file, (2e9 - age, 2e9 - age))


def stages(folder):
    with discover([str(folder)]) as inventory:
        programs = [program for compilation in inventory.compilations for program in open_programs(compilation)]
        return [[stage.name.kind for stage in program.stages if stage.module] for program in programs]


def test_one_run_stays_together_though_copied_in_any_order(tmp_path):
    write(tmp_path, "before_optimizations", USUAL)
    write(tmp_path, "cpu_after_optimizations", USUAL, age=5)
    assert stages(tmp_path) == [["before", "after"]]


@pytest.mark.parametrize(
    "leftover",
    [
        {"text": MODULE.format(shape="f32[16]", line=3)},
        {"text": MODULE.format(shape="s32[8]", line=3)},
        {"text": MODULE.format(shape="f32[8]", line=4)},
        {"text": USUAL.replace("jit_f", "jit_f, num_partitions=2")},
        {"text": USUAL, "age": 3600},
        {"text": USUAL, "name": "jit_g"},
    ],
    ids=["shape", "type", "source line", "devices", "age", "name"],
)
def test_a_final_module_of_another_run_is_a_program_of_its_own(leftover, tmp_path):
    write(tmp_path, "before_optimizations", USUAL)
    write(tmp_path, "cpu_after_optimizations", **leftover)
    assert stages(tmp_path) == [["before"], ["after"]]


def test_a_pass_dump_of_another_run_is_turned_away(tmp_path):
    write(tmp_path, "before_optimizations", USUAL)
    write(tmp_path, "0001.spmd.after_a.before_b", MODULE.format(shape="f32[16]", line=3))
    write(tmp_path, "cpu_after_optimizations", USUAL)
    assert stages(tmp_path) == [["before", "after"]]


def test_bisection_opens_few_stages(tmp_path):
    changed = USUAL.replace("negate", "abs")
    write(tmp_path, "before_optimizations", USUAL)
    for step in range(64):
        write(tmp_path, f"{step:04d}.pipeline.after_pass{step}.before_next", changed if step >= 41 else USUAL)
    with discover([str(tmp_path)]) as inventory:
        (program,) = open_programs(inventory.compilations[0])
        found = program.first_stage_where(lambda module: module.find("abs"))
        assert program.stage_of(found).name.after_pass == "pass41"
        assert len(program.modules_read) <= 9


def test_what_an_earlier_run_left_is_no_unfinished_compilation(tmp_path):
    write(tmp_path, "before_optimizations", USUAL)
    write(tmp_path, "0001.spmd.after_a.before_b", USUAL, age=3600)
    write(tmp_path, "cpu_after_optimizations", USUAL)
    assert report(tmp_path)["findings"] == []


def test_a_tpu_compile_that_goes_on_under_a_new_id_is_one_program(tmp_path):
    write(tmp_path, "before_optimizations", USUAL)
    (tmp_path / "module_0003.jit_f.after_optimizations.txt").write_text(USUAL)
    os.utime(tmp_path / "module_0003.jit_f.after_optimizations.txt", (2e9, 2e9))
    assert stages(tmp_path) == [["before", "after"]]
