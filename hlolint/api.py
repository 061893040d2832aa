"""What a rule is and sees, and what a finding is. Built-in rules and plug-ins use it alike."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from hlolint.analysis.attribution import Attribution, attribution_of, wrapper_call
from hlolint.analysis.costs import Cost
from hlolint.analysis.frameworks import is_torch
from hlolint.analysis.logs import LogMessage
from hlolint.analysis.small_shapes import dominance
from hlolint.analysis.sources import user_source
from hlolint.dump import Program
from hlolint.graph import Collective, Value, collectives, device_grid, value_graph
from hlolint.hlo import Computation, Instruction, Module, Shape, Sharding, Source
from hlolint.hlo.excerpt import Excerpt
from hlolint.hlo.op_names import Phase, layer_kind
from hlolint.topology import Topology
from hlolint.units import format_bytes

__all__ = [
    "Collective",
    "Computation",
    "Context",
    "Example",
    "Finding",
    "Instruction",
    "Module",
    "Place",
    "Program",
    "Rule",
    "Shape",
    "Sharding",
    "Source",
    "Value",
    "collectives",
    "device_grid",
    "format_bytes",
    "is_torch",
    "place",
    "value_graph",
]

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
"""Worst first."""
Effect = Literal["abort", "hang", "wrong-result", "time", "memory", "other"]


class Place(NamedTuple):
    """A spot in the dump and in the user's code. Plain data, so that it outlives its module."""

    file: str
    line: int | None = None
    message: str = ""
    module: str | None = None
    stage: str | None = None
    computation: str | None = None
    instruction: str | None = None
    op_name: str = ""
    source: Source | None = None
    excerpt: Excerpt | None = None
    source_path: str | None = None
    """Set by the engine where the source file is at hand: its path from the working directory."""
    source_text: str | None = None
    callers: tuple[Source, ...] = ()
    """The rest of the user's stack, innermost first, helpers included."""
    scope: str | None = None
    """The layer's path, such as `decoder/block_0/mlp`."""
    phase: Phase | None = None
    is_whole_model: bool = False
    """Whether the line runs many layers of a library, as `model.fit(...)` does. Then only `scope` says where it is."""
    helper_count: int = 0
    """How many of the first `callers` are helpers that `source` calls."""
    innermost: Source | None = None
    """The op's own innermost frame outside libraries. Unlike `source`, it does not depend on what is a helper."""
    is_moved: bool = False
    """Whether `source` is another line than `innermost`."""

    def at_innermost(self) -> "Place":
        """Ignores, baselines and fingerprints also know a finding by this line."""
        if not self.is_moved:
            return self
        stack = (*self.callers[: self.helper_count], self.source, *self.callers[self.helper_count :])
        callers = tuple(frame for frame in stack if frame and frame != self.innermost)
        moved = self._replace(source=self.innermost, callers=callers, helper_count=0, is_moved=False)
        return moved._replace(source_path=None, source_text=None)

    def with_line_of(self, other: "Place") -> "Place":
        return self._replace(**{field: getattr(other, field) for field in (*Attribution._fields, "is_moved")})

    def or_line_of(self, *others: "Place") -> "Place":
        """If its op has no line of its own, it takes that of the first of the others that has one."""
        lender = next((spot for spot in (self, *others) if spot.at_innermost().source), self)
        return self.with_line_of(lender)


def place(
    at: Instruction | Module, message: str = "", *, focus: str = "opcode", source: Source | Attribution | None = None
) -> Place:
    """`focus` is what to underline: `opcode`, `shape`, `operands` or an attribute such as `replica_groups`."""
    if isinstance(at, Module):
        spot = Place(at.file, at.line, message, at.name, at.stage)
    else:
        module = at.module
        spot = Place(module.file, at.line, message, module.name, module.stage, at.computation.name, at.name, at.op_name)
        spot = spot._replace(excerpt=Excerpt.of(at, focus))
    if isinstance(source, Attribution):
        origin = source
    elif source or isinstance(at, Module):
        origin = Attribution(source, innermost=source)
    else:
        origin = attribution_of(at)._replace(innermost=user_source(at))
    return spot._replace(**origin._asdict(), is_moved=origin.source != origin.innermost)


def called_from(at: Instruction) -> list[Place]:
    """A related place for an op in a wrapper of one line, such as a constraint whose spec the caller gives."""
    call = wrapper_call(at)
    return [place(at, "called from here", source=call)] if call else []


class Finding(NamedTuple):
    rule: str
    severity: Severity
    message: str
    at: Place
    help: str = ""
    related: tuple[Place, ...] = ()
    notes: tuple[str, ...] = ()
    """Further facts. In `notes` and `help`, lines after the first are drawings or code, and are never rewrapped."""
    cause: Hashable = None
    anchors: frozenset[tuple[str | None, ...]] = frozenset()
    data: Mapping[str, Any] | None = None
    """Figures for programs, as JSON values."""
    count: int = 1  # type: ignore[assignment]
    """How many instructions of one program have the fault."""
    programs: int = 1
    also: tuple[str, ...] = ()
    fingerprint: str = ""
    cost: Cost | None = None
    """What the fix would save. Findings of one severity are listed by it, largest first."""
    innermost_cause: Hashable = None
    """`cause`, with the innermost frames in place of the source lines."""
    innermost_twin: "Finding | None" = None
    """Set by the engine: the finding at its innermost frame, if that has another line or fingerprint."""
    clues: tuple[Hashable, ...] = ()
    """What `check_log` read, for `locate`. The engine gathers those of the messages that have one cause."""
    is_wait: bool = False
    """Whether a log only shows that devices wait. It then joins the finding of a hang, if the dump has one."""
    fit: float | None = None
    """Set by `locate`: 1 if the message surely speaks of this program. Below that, the best fit of the run is kept."""


class Example(NamedTuple):
    """HLO that a rule must flag, or must pass. The tests run it, and the docs show the first of each."""

    before: str = ""
    """The module before optimizations."""
    after: str = ""
    """The final module."""
    topology: str | None = None
    files: Mapping[str, str] | None = None
    """Further files of the dump folder by name, such as other programs or side files."""
    options: Mapping[str, int | float] | None = None
    hosts: bool = False


class Context(NamedTuple):
    """What the user told the run."""

    topology: Topology | None = None
    hosts: bool = False
    options: Mapping[str, int | float] | None = None
    unconverted: tuple[str, ...] = ()
    """The StableHLO files of programs that left no HLO."""
    logged: tuple[Finding, ...] = ()
    """The findings of `check_log` that have `clues`."""


def without_numbers(text: str) -> str:
    """Unrolled layers and recompiles differ only in their numbers."""
    return re.sub(r"(?:[._]?\d+|\.clone)+", "", text)


def _with_lines(cause: Hashable, lines: Mapping[Source, Hashable]) -> Hashable:
    if isinstance(cause, Source):
        return lines.get(cause, cause)
    return tuple(_with_lines(part, lines) for part in cause) if type(cause) is tuple else cause


class Rule:
    """A check. The docstring of a subclass explains it: a one-line summary, then why it matters and what to do."""

    name: ClassVar[str]
    effect: ClassVar[Effect] = "other"
    """What the fault does to the program. The engine uses it to fold findings that have one cause."""
    is_general: ClassVar[bool] = False
    """Whether it sees a symptom that has many causes. Its finding then joins that of a rule which names the cause."""
    is_consequence: ClassVar[bool] = False
    """Whether it measures a loss of the whole step. Any finding with a cost, at the same ops or line, explains it."""
    explained_by: ClassVar[tuple[Effect, ...]] = ()
    """Other rules' findings with these effects, in the same program, become related places of this rule's finding."""
    is_heavy: ClassVar[bool] = False
    """Whether it takes as long as all other rules on a large dump with pass stages. It then gets its own process."""
    needs_known_ops: ClassVar[bool] = False
    """Whether an op that hlolint does not know could hide a finding. The rule is then also listed as skipped."""
    reads_fragments: ClassVar[bool] = False
    """Whether it also runs on a part of a module (`Module.is_fragment`). What is absent there proves nothing."""
    needs_header: ClassVar[bool] = False
    """Whether it is skipped for text that lacks the `HloModule` line."""
    log_phrases: ClassVar[Sequence[str]] = ()
    """A few fixed words of each message that `check_log` reads."""
    defaults: ClassVar[Mapping[str, int | float]] = {}
    """Thresholds that a config file can change. Read them from `self.options`."""
    failing: ClassVar[Sequence[Example]] = ()
    passing: ClassVar[Sequence[Example]] = ()

    def __init__(self, context: Context) -> None:
        self.context = context
        self.options = {**self.defaults, **(context.options or {})}
        self.skipped: dict[str, None] = {}
        self.held_back: set[Hashable] = set()
        """The causes of the findings that were too small to report."""

    def check(self, program: Program) -> Iterable[Finding]:
        return ()

    def check_log(self, message: LogMessage) -> Iterable[Finding]:
        """For faults that only the program's output shows. Called for each place that has one of `log_phrases`."""
        return ()

    def locate(self, logged: Finding, program: Program, found: Sequence[Finding]) -> Finding | None:
        """A finding of `check_log` that has `clues`, told again with what this program's dump adds, and with a `fit`.

        `found` is what `check` gave for the program. The result replaces the one that has the same `cause`.
        """
        return None

    def summarize(self, program: Program) -> Any:
        """Something small and picklable for `compare`, or None. It must not hold on to the IR."""
        return None

    def compare(self, summaries: Sequence[Any]) -> Iterable[Finding]:
        """Called once, after all programs, with their summaries in order."""
        return ()

    def skip(self, reason: str) -> None:
        """Says that the check could not run, and what would supply what it lacks."""
        self.skipped[reason] = None

    def time_cost(self, program: Program, savings: Mapping[Instruction, float]) -> Cost | None:
        """`savings` has, for each op, the share of its time that the fix would save."""
        from hlolint.analysis.step import step_of

        step = step_of(program, self.context.topology)
        if not step.is_per_device:
            return None
        return step.cost(sum(step.seconds_of(op) * share for op, share in savings.items()))

    def by_size(self, finding: Finding, size: float, traffic: Iterable[Instruction]) -> list[Finding]:
        """Under `min_bytes`, it is a note if these collectives dominate the program's traffic, or else held back."""
        if size >= self.options["min_bytes"]:
            return [finding]
        if note := dominance(traffic):
            return [finding._replace(severity="note", notes=(note, *finding.notes), cost=None)]
        self.held_back.add(finding.cause)
        return []

    def partitioned_module(self, program: Program) -> Module | None:
        """`program.per_device`. Where a program for several partitions has none, the rule is skipped."""
        if program.per_device is None and device_grid(program.first).partitions > 1:
            self.skip_for_final_module()
        return program.per_device

    def skip_for_final_module(self) -> None:
        self.skip("it needs the compiled module: lint the whole dump folder of a compile that finished")

    def in_earliest_stage(
        self, program: Program, check: Callable[[Program, Module], Iterable[Finding]], since: Module | None = None
    ) -> list[Finding]:
        """If `check` finds something in the last module: its findings in the first one after `since` that has any."""
        findings = list(check(program, program.last)) if program.last is not since else []
        if findings:
            earliest = program.first_stage_where(lambda module: any(check(program, module)), since)
            return findings if earliest is program.last else list(check(program, earliest))
        return []

    def finding(
        self,
        severity: Severity,
        message: str,
        at: Instruction | Module | Place,
        *,
        help: str = "",
        related: Iterable[Place] = (),
        notes: Iterable[str] = (),
        cause: Hashable = None,
        involves: Iterable[Instruction] = (),
        data: Mapping[str, Any] | None = None,
        count: int = 1,
        cost: Cost | None = None,
    ) -> Finding:
        """Findings of a rule with equal `cause` become one, with a count. By default: same source line and message.

        Findings of different rules become one if they are `at` the same instruction or `involves` names it.
        """
        if severity not in SEVERITIES:
            raise ValueError(f"the severity must be one of {', '.join(SEVERITIES)}, not {severity!r}")
        if isinstance(notes, str):
            raise TypeError("`notes` must be a list of strings, not one string")
        spot = at if isinstance(at, Place) else place(at)
        anchors = {(i.module.stage, i.computation.name, i.name) for i in involves}
        if spot.instruction:
            anchors.add((spot.stage, spot.computation, spot.instruction))  # type: ignore[arg-type]
        related, unlocated = tuple(related), without_numbers(spot.op_name or spot.instruction or "")
        if cause is None:
            cause = spot.source or unlocated, re.sub(r"`[^`]*`", lambda name: without_numbers(name[0]), message)
        places = (one for one in (*related, spot) if isinstance(one, Place))  # the engine reports what is not
        moved = {one.source: one.innermost or unlocated for one in places if one.source and one.is_moved}
        innermost_cause = _with_lines(cause, moved)
        if spot.source and spot.is_whole_model:
            cause = _with_lines(cause, {spot.source: (spot.source, layer_kind(spot.scope))})
        return Finding(
            self.name,
            severity,
            message,
            spot,
            help,
            related,
            tuple(notes),
            cause,
            frozenset(anchors),
            data,
            count,
            cost=cost,
            innermost_cause=innermost_cause,
        )

    def error(self, message: str, at: Instruction | Module | Place, **details: Any) -> Finding:
        """The dump shows that the program aborts, hangs or computes wrong values."""
        return self.finding("error", message, at, **details)

    def warning(self, message: str, at: Instruction | Module | Place, **details: Any) -> Finding:
        """It runs, but at a cost worth fixing, or it breaks under a condition that the message names."""
        return self.finding("warning", message, at, **details)

    def note(self, message: str, at: Instruction | Module | Place, **details: Any) -> Finding:
        return self.finding("note", message, at, **details)
