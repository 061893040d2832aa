"""The memory of each program behind some paths."""

import gc
from collections.abc import Sequence

from hlolint.analysis.memory.profile import memory_profile
from hlolint.analysis.memory.total import sized_machine
from hlolint.api import Finding
from hlolint.dump import DumpFile, Problem, discover, open_programs
from hlolint.dump.files import DumpError
from hlolint.dump.stage import problem_of
from hlolint.engine.linting import input_problems
from hlolint.engine.source_files import SourceFiles
from hlolint.hlo import HloError
from hlolint.report.memory_report import Locate, MemorySurvey, Unmeasured
from hlolint.topology import Topology, TopologyError


def measure(inputs: Sequence[str | DumpFile], topology: Topology | None) -> MemorySurvey:
    profiles, unmeasured, errors = [], [], []
    with discover(inputs) as inventory:
        for compilation in inventory.compilations:
            file = compilation.files[0].name
            try:
                for program in open_programs(compilation):
                    if isinstance(program, Problem):
                        errors.append(program)
                        continue
                    profile = memory_profile(program, sized_machine(program, topology))
                    if isinstance(profile, str):
                        unmeasured.append(Unmeasured(program.name, program.last.file, profile))
                    else:
                        profiles.append(profile)
                    errors += program.problems
            except (HloError, DumpError) as error:
                errors.append(problem_of(error, file))
            except TopologyError as error:
                errors.append(Problem(file, None, str(error)))
            gc.collect(0)  # a module is full of cycles, and the command line runs with the collector off
    profiles.sort(key=lambda profile: -profile.total)
    return MemorySurvey(profiles, unmeasured, [*input_problems(inputs, inventory), *errors])


def source_locator(roots: Sequence[str]) -> Locate:
    files = SourceFiles(roots)
    return lambda spot: files.annotate(Finding("", "note", "", spot)).at
