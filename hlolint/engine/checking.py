"""Runs rules on the programs of one compilation."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

from hlolint.analysis.attribution import using_helpers
from hlolint.analysis.logs import Log, LogMessage
from hlolint.api import Context, Finding, Rule
from hlolint.dump import Compilation, DumpFile, Problem, Program, open_programs
from hlolint.dump.files import DumpError
from hlolint.dump.log_text import CLOCK
from hlolint.dump.program import ModuleRecord
from hlolint.dump.stage import problem_of
from hlolint.engine.explaining import with_reasons
from hlolint.engine.registry import describe, line_in
from hlolint.engine.result import ProgramRecord
from hlolint.engine.settings import Settings
from hlolint.engine.validation import is_plug_in, validate_finding, validate_picklable
from hlolint.graph import device_grid
from hlolint.hlo import HloError
from hlolint.topology import TopologyError
from hlolint.wording import shorten

_MOST_REPEATS = 100
_MOST_LINES_KEPT = 10_000


class CheckedPrograms:
    """All that is kept of some programs once they are released."""

    def __init__(self) -> None:
        self.unfolded: list[list[Finding]] = []
        """One list a program."""
        self.modules: list[ModuleRecord] = []
        """The first and the last stage of each program."""
        self.stages_between: set[ModuleRecord] = set()
        """Those that some rule opened."""
        self.programs: list[ProgramRecord] = []
        self.skipped: dict[tuple[str, str], dict[str, None]] = {}
        """The names of programs, by rule and reason."""
        self.held_back: dict[str, set[Hashable]] = {}
        self.errors: dict[Problem, None] = {}
        self.summaries: dict[str, list[Any]] = {}

    def absorb(self, other: "CheckedPrograms") -> None:
        self.unfolded += other.unfolded
        self.modules += other.modules
        self.stages_between |= other.stages_between
        self.programs += other.programs
        for key, names in other.skipped.items():
            self.skipped.setdefault(key, {}).update(names)
        for rule, causes in other.held_back.items():
            self.held_back.setdefault(rule, set()).update(causes)
        self.errors |= other.errors
        for rule, summaries in other.summaries.items():
            self.summaries.setdefault(rule, []).extend(summaries)


class Checker:
    def __init__(
        self, rules: Mapping[str, type[Rule]], settings: Settings, context: Context, *, is_in_worker: bool = False
    ) -> None:
        self._rules = rules
        self._is_in_worker = is_in_worker
        self._settings = settings
        self._context = context

    @property
    def has_heavy_and_light_rules(self) -> bool:
        return len({rule.is_heavy for rule in self._rules.values()}) > 1

    def check(self, compilation: Compilation, *, heavy: bool | None = None) -> CheckedPrograms:
        """With all rules, or with only those that are `heavy`, or only those that are not."""
        checked = CheckedPrograms()
        file = compilation.files[0].name
        with _guarded(checked, file), using_helpers(self._settings.helpers):
            for opened in open_programs(compilation):
                if isinstance(opened, Problem):
                    checked.errors[opened] = None
                else:
                    self._check_program(opened, checked, heavy)
        return checked

    def joined(self, first: CheckedPrograms, second: CheckedPrograms) -> CheckedPrograms:
        """Of one compilation by the light and the heavy rules, in the order that one process would give."""
        order = {name: number for number, name in enumerate(self._rules)}
        both = CheckedPrograms()
        both.absorb(first)
        both.absorb(second)
        pairs = zip_longest(first.unfolded, second.unfolded, fillvalue=())
        both.unfolded = [sorted([*own, *other], key=lambda finding: order[finding.rule]) for own, other in pairs]
        both.skipped = dict(sorted(both.skipped.items(), key=lambda skip: order[skip[0][0]]))
        both.held_back = dict(sorted(both.held_back.items(), key=lambda held: order[held[0]]))
        both.modules, both.programs = first.modules, first.programs
        return both

    def _check_program(self, program: Program, checked: CheckedPrograms, heavy: bool | None) -> None:
        findings: list[Finding] = []
        file, ends = program.last.file, list(program.modules_read.values())
        for name, rule_class in self._rules.items():
            if heavy not in (None, rule_class.is_heavy):
                continue
            with _guarded(checked, file, rule_class), self._running(rule_class, checked, program.name) as rule:
                if lacking := _lacking_for(rule, program):
                    rule.skip(lacking)
                    continue
                known = len(findings)
                self._collect(rule.check(program), findings)
                self._collect(_located(rule, program, findings[known:]), findings)
                if rule.needs_known_ops and (unknown := program.first.unknown_opcodes | program.last.unknown_opcodes):
                    rule.skip(f"this version does not know the op `{shorten(min(unknown), 60)}`; upgrade hlolint")
                if (summary := rule.summarize(program)) is not None:
                    if is_plug_in(rule_class):
                        validate_picklable(summary, "its summary")
                    checked.summaries.setdefault(name, []).append(summary)
        with _guarded(checked, file):
            findings = with_reasons(findings, program, self._rules)
        checked.unfolded.append(findings)
        with _guarded(checked, file):
            checked.programs.append(
                ProgramRecord(program.name, file, program.backend, device_grid(program.first).devices)
            )
        checked.modules += ends
        checked.stages_between.update(record for record in program.modules_read.values() if record not in ends)
        checked.errors |= dict.fromkeys(program.problems)

    def check_log(self, file: DumpFile, checked: CheckedPrograms) -> Iterator[Finding]:
        """Reads the file once for all rules. Failures go to `checked.errors`."""
        readers: dict[str, list[type[Rule]]] = {}
        for rule_class in self._rules.values():
            with _guarded(checked, file.name, rule_class):
                for phrase in _log_phrases(rule_class):
                    readers.setdefault(phrase, []).append(rule_class)
        with _guarded(checked, file.name), file.open_text() as stream:
            for message in _without_repeats(Log(file.name, stream).messages(readers)):
                findings: list[Finding] = []
                for rule_class in readers[message.phrase]:
                    with _guarded(checked, file.name, rule_class), self._running(rule_class, checked) as rule:
                        self._collect(rule.check_log(message), findings)
                yield from findings

    def compare(self, checked: CheckedPrograms) -> None:
        """Adds the findings that take several programs."""
        for name, rule_class in self._rules.items():
            with _guarded(checked, None, rule_class), self._running(rule_class, checked) as rule:
                findings: list[Finding] = []
                checked.unfolded.append(findings)
                self._collect(rule.compare(checked.summaries.pop(name, [])), findings)

    @contextmanager
    def _running(self, rule_class: type[Rule], checked: CheckedPrograms, *names: str) -> Iterator[Rule]:
        """A fresh rule each time, so that the result cannot depend on which worker saw which program."""
        rule = rule_class(self._context._replace(options=(self._settings.options or {}).get(rule_class.name)))
        yield rule
        if rule.held_back:
            checked.held_back.setdefault(rule_class.name, set()).update(rule.held_back)
        for reason in rule.skipped:
            checked.skipped.setdefault((rule_class.name, str(reason)), {}).update(dict.fromkeys(names))

    def _collect(self, found: Iterable[Finding] | None, findings: list[Finding]) -> None:
        """Raises the fault of the first malformed finding, once the others are collected."""
        fault = None
        for finding in found or ():
            try:
                validate_finding(finding, self._rules)
                if self._is_in_worker:
                    validate_picklable(finding, "its finding")
            except (TypeError, ValueError) as error:
                fault = fault or error
                continue
            severity = (self._settings.severities or {}).get(finding.rule)
            findings.append(finding._replace(severity=severity) if severity else finding)
        if fault:
            raise fault


def _located(rule: Rule, program: Program, found: Sequence[Finding]) -> Iterator[Finding]:
    for logged in rule.context.logged:
        if logged.rule == rule.name and (located := rule.locate(logged, program, found)):
            yield located._replace(clues=logged.clues, fit=located.fit or 0.0)


def _log_phrases(rule: type[Rule]) -> Sequence[str]:
    phrases = rule.log_phrases
    if rule.check_log is not Rule.check_log and not (phrases and all(len(phrase.strip()) > 1 for phrase in phrases)):
        raise TypeError("`check_log` needs `log_phrases`, a list with some words of each message that it reads")
    return phrases


def _without_repeats(messages: Iterable[LogMessage]) -> Iterator[LogMessage]:
    """A job can print one error in each of a million steps."""
    seen: Counter[int] = Counter()
    for message in messages:
        if len(seen) > _MOST_LINES_KEPT:
            seen.clear()
        key = hash((message.phrase, CLOCK.sub("", message.own_line)))
        seen[key] += 1
        if seen[key] <= _MOST_REPEATS:
            yield message


def _lacking_for(rule: Rule, program: Program) -> str | None:
    if program.first.is_fragment and not rule.reads_fragments:
        return "it needs a whole module, and this is only a part of one"
    if rule.needs_header and not program.first.has_header:
        return "it needs the module's `HloModule` line, which this text lacks"
    return None


@contextmanager
def _guarded(checked: CheckedPrograms, file: str | None, rule: type[Rule] | None = None) -> Iterator[None]:
    """Turns a failure into an entry of `errors`, so that the rest of the run goes on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        checked.errors[problem_from(error, file, rule)] = None


def problem_from(error: BaseException, file: str | None, rule: type[Rule] | None = None) -> Problem:
    """What to tell the user about a failure while working on `file`."""
    if isinstance(error, HloError | DumpError):
        return problem_of(error, file or "")
    if isinstance(error, TopologyError):
        return Problem(file, None, str(error))
    if isinstance(error, MemoryError):
        return Problem(file, None, "there is not enough memory for this file")
    if rule is None:
        return Problem(file, None, f"hlolint failed on this file, which is a bug: {describe(error)}")
    path = getattr(sys.modules.get(rule.__module__), "__file__", None) or ""
    line = line_in(error, path)
    where = f" ({path}:{line})" if line else f" ({path})" if path else ""
    return Problem(file, None, f"the rule `{rule.name}` failed: {describe(error)}{where}")
