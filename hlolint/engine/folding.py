"""One cause is one finding: folds repeats of a rule, and different rules that saw the same thing."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from hlolint.api import SEVERITIES, Finding, Rule, without_numbers

_FAULTS = ("abort", "hang", "wrong-result")


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _order(finding: Finding) -> tuple[int, bool, float]:
    """Worst first. Of one severity: the faults, then the costs from the largest."""
    return _rank(finding), finding.cost is not None, -((finding.cost and finding.cost.share) or 0.0)


def _repeated(first: Finding, repeat: Finding) -> Finding:
    return first._replace(count=first.count + repeat.count, cost=first.cost and first.cost.plus(repeat.cost))


def fold_program(findings: Iterable[Finding], rules: Mapping[str, type[Rule]]) -> list[Finding]:
    """The findings of one program."""
    distinct: dict[Hashable, Finding] = {}
    anchors: dict[Hashable, set[tuple[str | None, ...]]] = {}
    for finding in findings:
        key = finding.rule, finding.severity, finding.cause
        first = distinct.get(key)
        distinct[key] = _repeated(first, finding) if first else finding
        anchors.setdefault(key, set()).update(finding.anchors)
    repeats_folded = (finding._replace(anchors=frozenset(anchors[key])) for key, finding in distinct.items())
    groups: list[list[Finding]] = []
    causes = CauseIndex(rules)
    for finding in sorted(repeats_folded, key=lambda finding: precedence(finding, rules)):
        position = causes.first_for(finding)
        if position is None:
            causes.add(finding, len(groups))
            groups.append([finding])
        elif finding.severity != "note":
            causes.add(groups[position][0]._replace(anchors=finding.anchors), position)
            groups[position].append(finding)
    return [_merged(main, others, rules) if others else main for main, *others in _led_by_notes(groups, rules)]


def _led_by_notes(groups: list[list[Finding]], rules: Mapping[str, type[Rule]]) -> list[list[Finding]]:
    """A loss of the whole step that no warning explains may have a note for its cause. That then leads, as severe."""
    for group in groups:
        if group and rules[(loss := group[0]).rule].is_consequence and loss.severity != "note":
            notes = (one for one in groups if one and one[0].severity == "note" and _saves_most_of(one[0], loss))
            if cause := next((one for one in notes if not rules[one[0].rule].is_consequence), None):
                group.insert(0, cause.pop()._replace(severity=loss.severity))
    return list(filter(None, groups))


def _saves_most_of(finding: Finding, loss: Finding) -> bool:
    saved, lost = finding.cost, loss.cost
    is_most = saved is not None and lost is not None and saved.of == lost.of and 2 * saved.amount >= lost.amount
    return is_most and not finding.anchors.isdisjoint(loss.anchors)


def precedence(finding: Finding, rules: Mapping[str, type[Rule]]) -> tuple[int, bool, bool, bool, int]:
    """A finding can fold only into one that sorts before it."""
    rule = rules[finding.rule]
    breadth = -(-len(finding.anchors) // finding.count)
    return _rank(finding), rule.is_consequence, not rule.explained_by, rule.is_general, -breadth


class CauseIndex:
    """Finds the finding that another one folds into, by keys that they share, without comparing all pairs."""

    def __init__(self, rules: Mapping[str, type[Rule]]) -> None:
        self._rules = rules
        self._first: dict[Hashable, dict[str, int]] = {}
        """For each key, the lowest position of each rule."""

    def add(self, main: Finding, position: int) -> None:
        for key in _keys_as_cause(main, self._rules[main.rule]):
            by_rule = self._first.setdefault(key, {})
            by_rule[main.rule] = min(position, by_rule.get(main.rule, position))

    def first_for(self, symptom: Finding) -> int | None:
        """The lowest position of another rule's finding with the same cause."""
        matches = (self._first.get(key, {}) for key in _keys_as_symptom(symptom, self._rules[symptom.rule]))
        return min((at for by_rule in matches for rule, at in by_rule.items() if rule != symptom.rule), default=None)


def _keys_of_cost(finding: Finding) -> Iterator[Hashable]:
    if finding.cost:
        lines = (spot.source for spot in (finding.at, *finding.related) if spot.source and not spot.is_whole_model)
        yield from (("cost at", where) for where in (*finding.anchors, *lines))


def _keys_as_cause(finding: Finding, rule: type[Rule]) -> Iterator[Hashable]:
    yield from _keys_of_cost(finding)
    if rule.effect == "other":
        return  # nothing is known of what such a rule looks for
    yield from (("explained by", effect) for effect in rule.explained_by)
    yield from (("instruction", anchor) for anchor in finding.anchors)
    if finding.severity == "error" and rule.effect == "abort":
        yield "abort"
    if finding.severity == "error" and rule.effect == "wrong-result":
        yield "wrong result"
        yield "wrong result at", finding.at.source


def _keys_as_symptom(finding: Finding, rule: type[Rule]) -> Iterator[Hashable]:
    if rule.effect == "other":
        return
    if rule.is_consequence:
        yield from _keys_of_cost(finding._replace(related=()))
    if finding.severity != "note":
        yield "explained by", rule.effect
    if rule.is_general and rule.effect == "abort":
        yield "abort"
    elif finding.severity != "note" or (rule.is_general and finding.cost):
        yield from (("instruction", anchor) for anchor in finding.anchors)
        # On one line, a wrong result makes its cost irrelevant, and two signs of a wrong result are one.
        if finding.at.source and rule.effect in ("wrong-result", "time"):
            yield "wrong result at", finding.at.source
        # Where either has no source line, nothing shows that they are apart.
        if rule.is_general and rule.effect == "wrong-result":
            yield ("wrong result at", None) if finding.at.source else "wrong result"


def _merged(main: Finding, others: Sequence[Finding], rules: Mapping[str, type[Rule]]) -> Finding:
    notes, related, data, cost = list(main.notes), list(main.related), main.data, main.cost
    shown = {spot.source for spot in (main.at, *main.related)}
    for other in others:
        rule = rules[other.rule]
        has_own_place = rule.effect in rules[main.rule].explained_by or other.at.source not in (None, *shown)
        if rule.is_general and rule.effect in _FAULTS:  # what it saw is the proof
            notes += other.message, *other.notes
            data = {**(other.data or {}), **(data or {})} or None
        elif main.cost and other.cost and other.rule != main.rule:
            link = "as a result" if rule.is_consequence else "from the same cause"
            notes += [] if has_own_place else [f"{link}, {other.message}"]
            cost = max(cost or other.cost, other.cost, key=lambda one: one.share or 0.0)
        if has_own_place:
            related.append(other.at._replace(message=f"{other.rule}: {other.message}"))
            shown.add(other.at.source)
    return main._replace(
        notes=tuple(notes),
        related=tuple(related),
        data=data,
        cost=cost,
        also=tuple(sorted({*main.also, *(name for other in others for name in (other.rule, *other.also))})),
        anchors=main.anchors.union(*(other.anchors for other in others)),
    )


def site_of(finding: Finding) -> Hashable:
    """Without a source line, only the module's name says that two programs are the same code."""
    return finding.rule, finding.severity, finding.cause, finding.at.source or without_numbers(finding.at.module or "")


def fold_run(findings: Iterable[Finding]) -> list[Finding]:
    """The same fault in several programs, as on each host or in each recompile. Worst first."""
    distinct: dict[Hashable, Finding] = {}
    for finding in findings:
        key = site_of(finding)
        first = distinct.get(key)
        distinct[key] = (
            first._replace(count=max(first.count, finding.count), programs=first.programs + 1) if first else finding
        )
    return sorted(distinct.values(), key=_order)
