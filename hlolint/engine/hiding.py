"""What ignores and the baseline share. Both work on unfolded findings, or a new line could hide in an old finding."""

from collections.abc import Mapping, Sequence

from hlolint.api import Finding, Rule
from hlolint.engine.folding import fold_program, fold_run
from hlolint.engine.result import Unfolded

Rules = Mapping[str, type[Rule]]


def folded(programs: Unfolded, rules: Rules) -> list[Finding]:
    return fold_run(finding for findings in programs for finding in fold_program(findings, rules))


def cause_among(symptom: Finding, hidden: Sequence[Finding], rules: Rules) -> Finding | None:
    """A general rule only confirms the finding that it folds into, so it is hidden with it."""
    if rules[symptom.rule].is_general:
        for finding in hidden:
            if finding.rule != symptom.rule:
                both = fold_program([finding, symptom], rules)
                if [one.rule for one in both] == [finding.rule]:
                    return finding
    return None
