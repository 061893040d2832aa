"""Turns a compilation's files into programs: usually one, more for a file of several modules or a reused folder."""

from collections.abc import Iterator

from hlolint.dump.discovery import Compilation
from hlolint.dump.files import Problem
from hlolint.dump.names import UNKNOWN_STAGE, StageName
from hlolint.dump.program import Program
from hlolint.dump.runs import is_same_program, written_before
from hlolint.dump.stage import Stage, guess_stage, problem_of, read_file
from hlolint.hlo import HloError

_ORDER = {"before": 0, "pass": 1, "partitioned": 1, "late": 2, "spare": 3, "after": 4}


def open_programs(compilation: Compilation) -> Iterator[Program | Problem]:
    """Reads the first and the last stage of each. A program's own `problems` hold those that did not stop it."""
    if UNKNOWN_STAGE in compilation.texts:
        yield from _open_loose(compilation)
        return
    stages = _ordered_stages(compilation)
    problems: list[Problem] = []
    leftovers = _remove_other_runs(stages, problems)
    yield from problems
    for run in (stages, leftovers):
        if any(stage.module for stage in run):
            program = Program(compilation, run)
            if run is leftovers:
                program.is_whole = False  # the newer run overwrote the rest
            if leftovers:  # reports on the final module belong to the run that made it, and the rest to the newer run
                program.side_files = {
                    key: file
                    for key, file in program.side_files.items()
                    if (program.finished if "after_optimizations" in key else run is stages)
                }
            yield _with_ends_read(program)
        else:
            yield from (problem for stage in run for problem in stage.problems)


def _with_ends_read(program: Program) -> Program:
    program.record(program.first)
    program.record(program.last)
    return program


def _open_loose(compilation: Compilation) -> Iterator[Program | Problem]:
    file = compilation.texts[UNKNOWN_STAGE]
    for found in read_file(file):
        if isinstance(found, Problem):
            yield found
            continue
        try:
            stage = Stage(guess_stage(found), None, None)
        except HloError as error:
            yield problem_of(error, file.name)
            continue
        stage.adopt(found)
        yield _with_ends_read(Program(compilation, [stage]))


def _ordered_stages(compilation: Compilation) -> list[Stage]:
    names = list(dict.fromkeys([*compilation.texts, *compilation.protos]))
    last_spmd_step = max((name.step for name in names if "spmd" in name.pipeline), default=-1)

    def position(name: StageName) -> tuple[int, float, str]:
        return _ORDER[name.kind], last_spmd_step + 0.5 if name.kind == "partitioned" else name.step, name.label

    names.sort(key=position)
    finals = [name for name in names if name.kind == "after"] or [name for name in names if name.kind == "spare"]
    if len(finals) > 1:  # two backends wrote here
        finals.sort(key=lambda name: (compilation.texts.get(name) or compilation.protos[name]).mtime, reverse=True)
    kept = [name for name in names if name.kind == "before"][:1]
    kept += [name for name in names if name.kind in ("pass", "partitioned", "late")] + finals[:1]
    return [Stage(name, compilation.texts.get(name), compilation.protos.get(name)) for name in kept]


def _remove_other_runs(stages: list[Stage], problems: list[Problem]) -> list[Stage]:
    """Takes the stages that do not follow from the first out of `stages`. Those in between are judged when read."""
    before = stages[0].module if stages[0].name.kind == "before" else None
    if before is None:
        return []
    leftovers = [stage for stage in stages[1:] if written_before(stage.files[0], stages[0].files[0])]
    for stage in reversed([stage for stage in stages[1:] if stage not in leftovers]):
        try:
            if stage.module is not None and is_same_program(before, stage.module):
                break
        except HloError as error:
            problems.append(problem_of(error, stage.files[0].name))
            break
        if stage.module is not None:
            leftovers.append(stage)
            if len(leftovers) > 1:
                stage.release()
    leftovers = [stage for stage in stages if stage in leftovers]
    stages[:] = [stage for stage in stages if stage not in leftovers]
    return leftovers
