"""Checks every program of a dump against its original, within a budget that the user sets."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hlolint.analysis.equivalence import VERIFY_LIMITS, Limits, Needs, check_program, has_partitioner_stages, mention
from hlolint.api import Context, Finding
from hlolint.dump import Program
from hlolint.dump.files import DumpError
from hlolint.engine.fingerprints import with_fingerprints
from hlolint.engine.linting import Progress
from hlolint.engine.registry import load_rules
from hlolint.engine.source_files import SourceFiles
from hlolint.graph import device_grid
from hlolint.hlo import Module
from hlolint.report.verify_report import Check, Verification
from hlolint.workflows.programs import map_programs


class Job(NamedTuple):
    limits: Limits = VERIFY_LIMITS
    save_to: str | None = None
    source_roots: tuple[str, ...] = ()


def verify(paths: Sequence[str], job: Job, progress: Progress | None = None) -> Verification:
    """Raises `UsageError` if a counterexample cannot be saved. Bad input ends up in `errors`."""
    scripts: set[str] = set()
    position = 0, 0

    def show(done: int, total: int, what: str) -> None:
        nonlocal position
        position = done, total
        if progress:
            progress(done, total, what)

    def check(program: Program) -> Check:
        try:
            return _check(program, job, scripts, lambda task: show(*position, f"{program.name}, {task}"))
        except MemoryError:
            raise DumpError(program.last.file, "this machine has less memory than --memory allows") from None

    return Verification(*map_programs(check, paths, show, largest_first=True))


def _short_name(program: Program, module: Module) -> str:
    """The part of its file's name that tells a stage from the others."""
    name = program.stage_of(module).name
    if name.kind != "pass":
        return module.stage
    return f"before_{name.before_pass}" if name.precedes_partitioner else f"after_{name.after_pass}"


def _check(program: Program, job: Job, scripts: set[str], progress: Callable[[str], None]) -> Check:
    """`scripts` are the paths of the replay scripts that this run has written."""
    verdict = check_program(program, job.limits, is_thorough=True, progress=progress)
    finding: Finding | None = None
    script = None
    if verdict.status == "differs":
        rule: Any = load_rules().named("partition-changes-result")(Context())
        [[finding]] = with_fingerprints([[SourceFiles(job.source_roots).annotate(rule.report(program, verdict))]])
        if job.save_to and verdict.difference:
            from hlolint.workflows.verify.counterexample import save

            script = save(program, verdict.difference, job.save_to, scripts)
            scripts.add(script)
    compiled = verdict.compiled or program.last
    needs = verdict.needs or Needs()
    return Check(
        program.name,
        compiled.file,
        compiled.stage,
        device_grid(program.first).devices,
        verdict.status,
        f"{verdict.reason} ({verdict.detail})" if verdict.detail else verdict.reason,
        verdict.remedy,
        verdict.trials,
        verdict.elements or verdict.samples,
        verdict.unsettled,
        needs.work if needs.work > job.limits.work else None,
        needs.memory if needs.memory > job.limits.memory else None,
        finding,
        script,
        verdict.proved_between is not None,
        [module.stage for module in verdict.proved_between or ()],
        [instruction.name for instruction in verdict.sampled_ops],
        verdict.proof_stop,
        program.first.instruction_count,
        [mention(instruction) for instruction in verdict.sampled_ops],
        {own.stage: _short_name(program, own) for own in (*(verdict.proved_between or ()), compiled)},
        is_need_known=needs.is_enough,
        lacks_stages=not has_partitioner_stages(program) and device_grid(program.first).partitions > 1,
        is_unsaved=bool(job.save_to and verdict.witness),
    )
