"""What `hlolint verify` found, for people and as JSON."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hlolint.analysis.equivalence import DUMP_STAGES, NO_ACCUSATION
from hlolint.api import Finding
from hlolint.dump import Problem
from hlolint.report.json_report import finding_object, json_text
from hlolint.report.styled import Styled
from hlolint.report.terminal import finding_lines, join_blocks, problem_lines, wrapped
from hlolint.report.words import one_line
from hlolint.units import BYTE_UNITS, format_rounded_up
from hlolint.wording import plural

VERSION = 1
_LABELS = {
    "proved": ("proved", "bold green"),
    "agrees": ("agrees", "bold green"),
    "differs": ("differs", "bold red"),
    "not-checked": ("not checked", "bold yellow"),
}
_AN_HOUR = 10 * 10**12
"""A budget that can take about that long to use up."""
_HELPER_INSTRUCTIONS = 30
"""JAX compiles many programs of about one op each, to make arrays and keys."""
_NO_PROMISE = "it may need far more work, which is not known in advance"
_SMALL_SHAPES = "dump it at small shapes, which can be run in full, though XLA may split them in another way"
_ONE_DEVICE = "compare the results of a real run with those on one device"
_NOT_IN_JSON = ("instructions", "sampled_places", "short_names", "is_need_known", "lacks_stages", "is_unsaved")


class Check(NamedTuple):
    """One program. The names are those of the JSON fields."""

    module: str
    file: str
    stage: str
    devices: int
    status: str
    reason: str
    remedy: str
    trials: int
    elements: int
    unsettled_elements: int
    budget_needed: int | None
    memory_needed: int | None
    finding: Finding | None
    script: str | None
    proved: bool
    proved_between: list[str]
    """The two stages, or none."""
    sampled_instructions: list[str]
    """If only these were sampled, and all others proved."""
    proof_stop: str
    """Where and why the proof stopped, if the dump has its stages and the program is not seen to differ."""
    instructions: int
    sampled_places: list[str]
    """The sampled instructions, with their source lines."""
    short_names: dict[str, str]
    """Of the stages."""
    is_need_known: bool
    """Whether the budget and the memory that it asks for are sure to be enough."""
    lacks_stages: bool
    """Whether the stages around the partitioner would help."""
    is_unsaved: bool
    """Whether a counterexample was asked for, but its inputs are too large."""

    @property
    def outcome(self) -> str:
        return "proved" if self.proved else self.status


class Verification(NamedTuple):
    checks: list[Check]
    errors: list[Problem]

    @property
    def exit_code(self) -> int:
        statuses = {check.status for check in self.checks}
        if self.errors or statuses <= {"not-checked"}:
            return 2
        return 1 if "differs" in statuses else 0


def _remedy(check: Check) -> str:
    work, memory = check.budget_needed, check.memory_needed
    remedies = [check.remedy] if check.remedy else []
    if (work or memory) and (work or 0) <= _AN_HOUR and (memory or 0) <= 1 << 38:
        flags = [f"--budget {format_rounded_up(work, 1000, ['', 'K', 'M', 'G', 'T'])}"] if work else []
        flags += [f"--memory {format_rounded_up(memory, 1024, BYTE_UNITS[:4])}"] if memory else []
        advice = " ".join([*flags, *(["to run it in full"] if check.proof_stop else [])])
        remedies.append(f"pass {advice}" if check.is_need_known else f"try {advice} ({_NO_PROMISE})")
    if (work or memory) and check.proof_stop and not (remedies and check.is_need_known):
        remedies.append(_SMALL_SHAPES)
    if check.lacks_stages and (work or memory or "opaque" in check.reason):
        remedies = [*remedies[bool(check.remedy) :], DUMP_STAGES]
    if check.status == "not-checked" and check.devices > 1 and not remedies:
        return _ONE_DEVICE
    return ", or ".join(remedies)


def _sentences(check: Check) -> Iterator[str]:
    if check.status == "not-checked":
        yield check.reason
        if check.proof_stop:
            yield f"{NO_ACCUSATION}; no wrong result was found"
        if remedy := _remedy(check):
            yield f"help: {remedy}"
        return
    if check.proved:
        first, last = (check.short_names[stage] for stage in check.proved_between)
        yield f"for all inputs, in real arithmetic, from {first} to {last}"
    if check.status == "agrees":
        yield from _tests(check)
    if check.proof_stop:
        yield from (check.proof_stop, NO_ACCUSATION)
    if check.reason:
        yield f"only up to {check.short_names[check.stage]}, since in the final module {check.reason}"
    if check.status == "agrees" and not check.proved and check.lacks_stages and not check.trials:
        yield f"help: {DUMP_STAGES}"
    if check.script:
        yield f"replay it in XLA with\npython {check.script}"
    if check.is_unsaved:
        yield "nothing was saved, since only single elements of its inputs were ever made"


def _tests(check: Check) -> Iterator[str]:
    """What was compared. After a proof that is only news if it covers later passes."""
    if check.proved and (not check.elements or check.stage == check.proved_between[1]):
        return
    also = f"up to {check.short_names[check.stage]} it also agrees " if check.proved else ""
    if check.trials:
        yield f"{also}on these inputs: {plural(check.trials, 'trial')} of {plural(check.elements, 'output element')}"
    elif names := check.sampled_places:
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
        yield f"all is proved but {listed}, which agreed at {plural(check.elements, 'sampled element')}"
    else:
        yield f"{also}at {plural(check.elements, 'sampled output element')}"
    if check.unsettled_elements:
        yield f"{check.unsettled_elements:,} could not be compared: they are NaN, or XLA does not define them"


def _tally(checks: list[Check]) -> str:
    counts = Counter(check.outcome for check in checks)
    words = {
        "proved": "proved",
        "agrees": "agreeing on the inputs tried",
        "differs": "differing",
        "not-checked": "not checked",
    }
    return ", ".join(f"{counts[outcome]:,} {word}" for outcome, word in words.items() if counts[outcome])


def _helpers(checks: list[Check]) -> list[Check]:
    """Small programs beside a far larger one, unless there is something to say about them."""
    most = min(_HELPER_INSTRUCTIONS, max(check.instructions for check in checks) // 2)
    helpers = [check for check in checks[1:] if check.instructions <= most and check.status != "differs"]
    return helpers if len(helpers) > 1 else []


def render(verification: Verification, width: int = 80) -> Styled:

    def rows() -> Iterator[Styled]:
        helpers = _helpers(verification.checks)
        left_out = set(map(id, helpers))
        repeats = Counter(check.module for check in verification.checks)
        for check in (check for check in verification.checks if id(check) not in left_out):
            label, colour = _LABELS[check.outcome]
            title = f"{check.module} ({plural(check.devices, 'device')})"
            if repeats[check.module] > 1:
                title += f", {check.file}"
            yield from wrapped(Styled(f"{label:<13}", colour), one_line(title), width)
            for sentence in _sentences(check):
                yield from wrapped(Styled(" " * 13), sentence, width)
        if helpers:
            yield from wrapped(
                Styled(f"{'helpers':<13}", "bold"), f"{plural(len(helpers), 'small program')}: {_tally(helpers)}", width
            )

    blocks = [finding_lines(check.finding, width) for check in verification.checks if check.finding]
    blocks += [problem_lines(problem, width) for problem in verification.errors]
    if verification.checks:
        tally, largest = (
            f"{plural(len(verification.checks), 'program')}: {_tally(verification.checks)}.",
            verification.checks[0],
        )
        if largest.status == "not-checked" and len(verification.checks) > 1:
            tally += f" The largest, {one_line(largest.module)}, was not checked."
        blocks += [rows(), wrapped(Styled(), tally, width, "bold")]
    return join_blocks(blocks)


def render_json(verification: Verification) -> str:
    programs = [
        {key: value for key, value in check._asdict().items() if key not in _NOT_IN_JSON}
        | {"remedy": _remedy(check), "finding": check.finding and finding_object(check.finding)}
        for check in verification.checks
    ]
    errors = [problem._asdict() for problem in verification.errors]
    return json_text({"version": VERSION, "programs": programs, "errors": errors})
