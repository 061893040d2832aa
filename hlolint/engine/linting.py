"""A whole run: paths in, result out."""

from collections.abc import Callable, Collection, Iterable

from hlolint.api import Context, Finding, Rule
from hlolint.dump import DumpFile, Problem, discover
from hlolint.engine.checking import CheckedPrograms, Checker
from hlolint.engine.failed_runs import with_failures
from hlolint.engine.fingerprints import with_fingerprints
from hlolint.engine.hiding import folded
from hlolint.engine.registry import load_rules
from hlolint.engine.result import Result, Skip
from hlolint.engine.settings import Settings, UsageError
from hlolint.engine.source_files import SourceFiles
from hlolint.engine.workers import check_all
from hlolint.topology import Topology, TopologyError, load_topology

Progress = Callable[[int, int, str], None]
"""Told (done, total, file) before each compilation."""


def topology_of(spec: str | None) -> Topology | None:
    try:
        return load_topology(spec) if spec else None
    except TopologyError as error:
        raise UsageError(str(error)) from None


def run_lint(
    inputs: Iterable[str | DumpFile],
    settings: Settings,
    progress: Progress | None = None,
    logs: Iterable[str | DumpFile] = (),
    *,
    dump_only: bool = False,
) -> Result:
    """`logs` are read as well as those among the inputs. With `dump_only`, only modules and their side files are.

    Raises `UsageError` if the settings are wrong. Bad input ends up in the result's `errors`.
    """
    registry = load_rules(settings.rule_paths)
    rules = registry.selected(settings)
    topology = topology_of(settings.topology)
    if settings.baseline:
        from hlolint.engine.baseline import against_baseline
        from hlolint.engine.baseline_file import read_baseline

        baseline = read_baseline(settings.baseline)
    total = CheckedPrograms()
    with discover(inputs, logs, by_host=settings.hosts, dump_only=dump_only, confined=settings.confined) as inventory:
        logged, log_problems = _read_logs(inventory.logs, registry.rules.values())
        unconverted = tuple(file.name for file in inventory.mlir if file.basename.startswith("module.mlir"))
        context = Context(topology, settings.hosts, unconverted=() if inventory.dump_limit else unconverted)
        context = context._replace(logged=tuple(finding for finding in logged if finding.clues))
        checker = Checker(rules, settings, context)
        compilations = inventory.compilations
        results = check_all(compilations, checker, settings, context)
        for done, compilation in enumerate(compilations):
            if progress:
                progress(done, len(compilations), compilation.files[0].name)
            total.absorb(next(results, CheckedPrograms()))
        results.close()  # type: ignore[attr-defined]
        if total.modules:
            checker.compare(total)
    errors = [*registry.problems, *inventory.problems, *log_problems, *total.errors]
    skipped = [Skip(rule, reason, tuple(names)) for (rule, reason), names in total.skipped.items()]
    if inventory.dump_limit:
        reason = f"XLA stopped dumping at --xla_dump_max_hlo_modules={inventory.dump_limit}; remove that flag"
        skipped.append(Skip("later stages and programs", reason))
    if unrelated := [str(problem.file) for problem in inventory.unrelated]:
        more = f" and {len(unrelated) - 1:,} more" if len(unrelated) > 1 else ""
        skipped.append(Skip("unrelated files", f"{unrelated[0]}{more} could not be read; name one to see why"))
    modules = [*total.modules, *sorted(total.stages_between)]
    result = Result([], modules, skipped, errors, total.programs, rules, topology and topology.name)
    held_back = [(rule, len(causes)) for rule, causes in total.held_back.items()]
    result = result._replace(unfolded=list(filter(None, total.unfolded)), held_back=held_back)
    if inventory.logs:
        from hlolint.engine.logged import with_logged

        unfolded = with_logged(result.unfolded, logged, rules, settings)
        result = result._replace(logs=[log.name for log in inventory.logs], unfolded=unfolded)
    result = _with_ignores(result, settings, registry.rules)
    if settings.baseline:
        result = against_baseline(result, baseline)
    else:
        result = result._replace(findings=folded(result.unfolded, rules))
    return with_failures(result, inventory.runs, settings.fail_on)


def _read_logs(logs: Collection[DumpFile], rules: Collection[type[Rule]]) -> tuple[list[Finding], list[Problem]]:
    if not logs:
        return [], []
    from hlolint.engine.logged import findings_in_logs

    return findings_in_logs(logs, rules)


def _with_ignores(result: Result, settings: Settings, rule_names: Collection[str]) -> Result:
    """Fingerprints come first, so that they do not depend on what is ignored."""
    if not any(result.unfolded):
        return result
    from hlolint.engine.ignores import Ignores

    sources = SourceFiles(settings.source_roots)
    programs = [list(map(sources.annotate, findings)) for findings in with_fingerprints(result.unfolded)]
    kept, ignored = Ignores(settings.ignores, sources, rule_names).apply(programs, result.rules)
    return result._replace(unfolded=kept, ignored=ignored)
