"""Wording that every format shares."""

import re
from collections import Counter

from hlolint.analysis.attribution import Attribution
from hlolint.api import SEVERITIES, Finding, Place
from hlolint.dump import Problem
from hlolint.engine.fingerprints import file_name
from hlolint.engine.result import Result
from hlolint.wording import plural

_MOST_CALLERS = 4
_UNPRINTABLE = "[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"


def printable(text: str) -> str:
    """Spells out control characters, so that text from a dump cannot control a terminal. Line breaks stay."""
    if text.replace("\n", "").isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda char: " " if char[0] == "\t" else ascii(char[0])[1:-1], text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")


def without_ci_commands(report: str) -> str:
    """For finished text. A CI runner obeys a line that starts with `::name`, and `##[name]` anywhere in a line."""
    report = re.sub(r"(?m)^([^\S\n]*):(?=:[^:])", r"\1\\x3a", report)
    return re.sub(r"##(?=(vso)?\[)", "## ", report)


def dump_location(spot: Place | Problem) -> str:
    return one_line(spot.file or "") + (f":{spot.line}" if spot.line else "")


def source_location(spot: Place) -> str | None:
    return f"{one_line(spot.source_path or spot.source.file)}:{spot.source.line}" if spot.source else None


def layer_and_phase(origin: Place | Attribution) -> str:
    """`decoder/mlp, backward`, or nothing."""
    return ", ".join(filter(None, (origin.scope and one_line(origin.scope), origin.phase)))


def origin_remarks(spot: Place) -> list[tuple[str, str]]:
    """Where the source line stands in the model: the layer and phase, the helper that it calls, and its callers."""
    remarks = [("layer" if spot.scope else "phase", layer_and_phase(spot))] if spot.scope or spot.phase else []
    helpers = spot.callers[: spot.helper_count]
    for label, frames in (("through", helpers[::-1]), ("called from", spot.callers[spot.helper_count :])):
        if frames:
            shown = [f"{one_line(file_name(frame.file))}:{frame.line}" for frame in frames[:_MOST_CALLERS]]
            more = f" and {len(frames) - len(shown):,} more" if len(frames) > len(shown) else ""
            remarks.append((label, ", ".join(shown) + more))
    return remarks


def notes_of(finding: Finding) -> list[str]:
    """The cost and the rule's own notes, then what folding did."""
    notes = [f"this costs {finding.cost}"] if finding.cost else []
    notes += finding.notes
    if finding.count > 1 or finding.programs > 1:
        places = [plural(finding.count, "time")] if finding.count > 1 else []
        if finding.programs > 1:
            places.append(f"in {finding.programs:,} programs")
        notes.append(f"this occurs {' '.join(places)}; the first is shown")
    if finding.also:
        notes.append(f"also seen by {', '.join(finding.also)}")
    return notes


def tally(result: Result) -> str:
    """`1 error, 2 warnings`, or `no findings`. Beside a baseline's findings they are `new`."""
    counts = Counter(finding.severity for finding in result.findings)
    new = "new " if result.known else ""
    return ", ".join(plural(counts[name], new + name) for name in SEVERITIES if counts[name]) or f"no {new}findings"


def what_was_read(result: Result) -> str:
    """`2 programs (4 files, 1,024 instructions; cpu, up to 8 devices)`."""
    logs = plural(len(result.logs), "log")
    if result.logs and not result.modules:
        return logs
    files = len({module.file for module in result.modules})
    sizes = f"{plural(files, 'file')}, {plural(sum(module.instructions for module in result.modules), 'instruction')}"
    devices = {program.devices for program in result.programs} or {1}
    machine = sorted({one_line(program.backend) for program in result.programs if program.backend})
    machine.append(("up to " if len(devices) > 1 else "") + plural(max(devices), "device"))
    programs = f"{plural(len(result.programs), 'program')} ({sizes}; {', '.join(machine)})"
    return f"{programs} and {logs}" if result.logs else programs


def how_it_was_read(result: Result) -> str:
    return f"with {plural(len(result.rules), 'rule')}" if result.modules else "for known errors, without a dump"


def verdict(result: Result) -> str:
    """The last line of a report."""
    text = tally(result).capitalize()
    if result.errors:
        text += f", but the run is incomplete: it had {plural(len(result.errors), 'problem')}"
    return text + "."


def left_out(result: Result) -> list[str]:
    """Sentences on what ignores, the baseline and size thresholds kept out of the report."""
    parts = [f"{plural(len(result.known), 'finding')} in the baseline"] if result.known else []
    if result.ignored:
        parts.append(plural(len(result.ignored), "ignored finding"))
    sentences = [f"Not shown: {' and '.join(parts)}."] if parts else []
    if result.held_back:
        count, rules = sum(count for _, count in result.held_back), ", ".join(rule for rule, _ in result.held_back)
        sentences.append(
            f"Too small to show: {plural(count, 'finding')} of {rules}. Dump at real size, or lower `min_bytes`."
        )
    if result.gone:
        sentences.append(f"No longer found: {plural(len(result.gone), 'finding')} of the baseline; write it again.")
    return sentences


def skipped_rules(result: Result) -> dict[str, list[str]]:
    """The rules for each reason. A reason names its programs, unless it holds for all of them."""
    everyone = {program.name for program in result.programs}
    reasons: dict[str, list[str]] = {}
    for rule, reason, names in result.skipped:
        if names and set(names) != everyone:
            others = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
            reason += f" (in {', '.join(f'`{name}`' for name in names[:3])}{others})"
        reasons.setdefault(one_line(reason), []).append(rule)
    return reasons


def skipped_by_reason(result: Result) -> list[str]:
    """`rule, rule: reason`."""
    return [f"{', '.join(rules)}: {reason}" for reason, rules in skipped_rules(result).items()]


def location(spot: Place) -> str:
    """The source line, or else the place in the dump."""
    return source_location(spot) or dump_location(spot)


def details_of(finding: Finding) -> list[str]:
    """All but the message and its location, as plain paragraphs."""
    at = finding.at
    lines = [f"in: {dump_location(at)}" + (f", `{one_line(at.instruction)}`" if at.instruction else "")]
    lines += [f"{label}: {text}" for label, text in origin_remarks(at)]
    lines += [f"see: {location(spot)}: {one_line(spot.message)}".removesuffix(": ") for spot in finding.related]
    lines += [f"note: {printable(note)}" for note in notes_of(finding)]
    if finding.help:
        lines.append(f"help: {printable(finding.help)}")
    return lines
