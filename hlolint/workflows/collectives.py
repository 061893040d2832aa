"""Reads a dump into one table of collectives for each program."""

import gc
from collections.abc import Iterator, Sequence

from hlolint.analysis.traffic import CollectiveTable, collective_table
from hlolint.dump import Compilation, Problem, discover, open_programs
from hlolint.dump.files import DumpError
from hlolint.dump.stage import problem_of
from hlolint.engine.linting import Progress, input_problems
from hlolint.hlo import HloError
from hlolint.topology import Topology, TopologyError


def read_tables(
    paths: Sequence[str], topology: Topology | None, progress: Progress | None = None
) -> tuple[list[CollectiveTable], list[Problem]]:
    found: list[CollectiveTable | Problem] = []
    with discover(paths) as inventory:
        for done, compilation in enumerate(inventory.compilations):
            if progress:
                progress(done, len(inventory.compilations), compilation.files[0].name)
            try:
                found.extend(_tables(compilation, topology))
            except (HloError, DumpError) as error:
                found.append(problem_of(error, compilation.files[0].name))
            if done + 1 < len(inventory.compilations):
                gc.collect(0)  # the IR has cycles, and automatic collection is off
    problems = [*input_problems(paths, inventory), *(item for item in found if isinstance(item, Problem))]
    return [item for item in found if isinstance(item, CollectiveTable)], list(dict.fromkeys(problems))


def _tables(compilation: Compilation, topology: Topology | None) -> Iterator[CollectiveTable | Problem]:
    for program in open_programs(compilation):
        if isinstance(program, Problem):
            yield program
            continue
        try:
            yield collective_table(program, topology)
        except HloError as error:
            yield problem_of(error, program.last.file)
        except TopologyError as error:
            yield Problem(program.last.file, None, str(error))
        yield from program.problems
