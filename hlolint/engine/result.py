"""What a run found."""

from typing import NamedTuple

from hlolint.api import SEVERITIES, Finding, Rule
from hlolint.dump import Problem
from hlolint.dump.program import ModuleRecord


class Skip(NamedTuple):
    rule: str
    reason: str


class ProgramRecord(NamedTuple):
    name: str
    file: str
    """That of its last stage."""
    backend: str | None
    devices: int


class Result(NamedTuple):
    findings: list[Finding]
    """Worst first."""
    modules: list[ModuleRecord]
    skipped: list[Skip]
    errors: list[Problem]
    programs: list[ProgramRecord]
    rules: dict[str, type[Rule]]
    """Those that ran."""
    topology: str | None = None

    def exit_code(self, fail_on: str = "error") -> int:
        """`fail_on` is a severity, or `never`."""
        if self.errors or not self.modules:
            return 2
        failing = [severity for rank, severity in enumerate(SEVERITIES) if fail_on in SEVERITIES[rank:]]
        return int(any(finding.severity in failing for finding in self.findings))
