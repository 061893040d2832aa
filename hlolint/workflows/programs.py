"""The loop of every command that opens programs one at a time, and keeps only a small result of each."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from hlolint.dump import Compilation, DumpFile, Problem, Program, discover, open_programs
from hlolint.engine.checking import problem_from
from hlolint.engine.linting import Progress
from hlolint.engine.settings import UsageError

T = TypeVar("T")


def map_programs(
    work: Callable[[Program], T],
    inputs: Sequence[str | DumpFile],
    progress: Progress | None = None,
    *,
    largest_first: bool = False,
) -> tuple[list[T], list[Problem]]:
    """The results of `work`, and what could not be read or failed. A result must not refer to its program."""
    results: list[T] = []
    problems: list[Problem] = []

    def visit(compilation: Compilation) -> None:
        """A function of its own, so that no variable still holds a program afterwards."""
        for program in open_programs(compilation):
            if isinstance(program, Problem):
                problems.append(program)
                continue
            with _reporting(problems, program.last.file):
                results.append(work(program))
            problems.extend(program.problems)

    with discover(inputs) as inventory:
        compilations = inventory.compilations
        if largest_first:
            compilations = sorted(compilations, key=lambda compilation: -compilation.weight)
        for done, compilation in enumerate(compilations):
            if done:
                gc.collect(0)  # frees the last program: the IR has cycles, and the command line turns the collector off
            file = compilation.files[0].name
            if progress:
                progress(done, len(compilations), file)
            with _reporting(problems, file):
                visit(compilation)
    return results, list(dict.fromkeys([*inventory.problems, *inventory.failures, *problems]))


@contextmanager
def _reporting(problems: list[Problem], file: str) -> Iterator[None]:
    try:
        yield
    except (UsageError, OSError):
        raise  # no fault of this program: an output cannot be written
    except Exception as error:
        problems.append(problem_from(error, file))
