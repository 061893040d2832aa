"""A whole run: paths in, result out."""

from collections.abc import Callable, Iterable, Sequence

from hlolint.api import Context
from hlolint.dump import DumpFile, Inventory, Problem, discover
from hlolint.dump.embedded import MLIR_ADVICE
from hlolint.engine.checking import Checker, Outcome
from hlolint.engine.fingerprints import with_fingerprints
from hlolint.engine.folding import fold_run
from hlolint.engine.registry import load_rules
from hlolint.engine.result import Result
from hlolint.engine.settings import Settings, UsageError
from hlolint.engine.source_files import SourceFiles
from hlolint.engine.workers import check_all
from hlolint.topology import Topology, TopologyError, load_topology

HOW_TO_DUMP = 'XLA_FLAGS="--xla_dump_to=xla_dump --xla_dump_hlo_as_text --xla_dump_hlo_as_proto" python train.py'

Progress = Callable[[int, int, str], None]
"""Told (done, total, file) before each compilation."""


def topology_of(spec: str | None) -> Topology | None:
    try:
        return load_topology(spec) if spec else None
    except TopologyError as error:
        raise UsageError(str(error)) from None


def run_lint(inputs: Iterable[str | DumpFile], settings: Settings, progress: Progress | None = None) -> Result:
    """Raises `UsageError` if the settings are wrong. Bad input ends up in the result's `errors`."""
    inputs = list(inputs)
    registry = load_rules(settings.rule_paths)
    rules = registry.selected(settings)
    topology = topology_of(settings.topology)
    total = Outcome()
    with discover(inputs) as inventory:
        unconverted = tuple(file.name for file in inventory.mlir if file.basename.startswith("module.mlir"))
        context = Context(topology, settings.hosts, unconverted=unconverted)
        checker = Checker(rules, settings, context)
        compilations = inventory.compilations
        outcomes = check_all(compilations, checker, settings, context)
        for done, compilation in enumerate(compilations):
            if progress:
                progress(done, len(compilations), compilation.files[0].name)
            total.absorb(next(outcomes, Outcome()))
        outcomes.close()  # type: ignore[attr-defined]
        if total.modules:
            checker.compare(total)
    errors = [*registry.problems, *input_problems(inputs, inventory), *total.errors]
    findings = list(map(SourceFiles(settings.source_roots).annotate, with_fingerprints(fold_run(total.findings))))
    return Result(
        findings, total.modules, list(total.skipped), errors, total.programs, rules, topology and topology.name
    )


def input_problems(inputs: Sequence[str | DumpFile], inventory: Inventory) -> list[Problem]:
    """Those met while finding files, and one for each path that has no HLO behind it."""
    advice = f"To make a dump, run your program like this:\n{HOW_TO_DUMP}"
    problems = [
        problem._replace(message=f"{problem.message}. {advice}") if problem.message.startswith("no such") else problem
        for problem in inventory.problems
    ]
    if inventory.compilations or problems:
        return problems
    if inventory.mlir:
        return [Problem(inventory.mlir[0].name, None, MLIR_ADVICE)]
    names = [item if isinstance(item, str) else item.name for item in inputs]
    return [Problem(names[0] if names else None, None, f"holds no HLO module. {advice}")]
