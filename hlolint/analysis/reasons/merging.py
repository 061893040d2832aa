"""One sentence for several that differ only in names and lines."""

import re
from collections.abc import Iterable

from hlolint.analysis.reasons.sentences import Reason
from hlolint.analysis.reasons.weights import one_of

_NAME_OR_LINE = re.compile(r"(`[^`]*`|(?<= at )[^\s`]+:\d+)")
_MOST_CHOICES = 3


def form_of(reason: Reason) -> tuple[str, ...]:
    """What is left without the names and lines."""
    return reason.kind, *_NAME_OR_LINE.split(reason.text)[::2]


def merged(reasons: Iterable[Reason]) -> Reason | None:
    """None if they differ in more."""
    found: list[Reason] = []
    forms = set()
    for reason in reasons:
        forms.add(form_of(reason))
        if len(forms) > 1:
            return None
        found.append(reason)
    split = (_NAME_OR_LINE.split(reason.text) for reason in found)
    words = [_choice(list(dict.fromkeys(choices))) for choices in zip(*split, strict=True)]
    if None in words:
        return None
    weights = [reason.weight for reason in found if reason.weight]
    weight = one_of(weights) if len(weights) == len(found) else None
    lines = {reason.needed_at and reason.needed_at.source for reason in found}
    needed_at = found[0].needed_at if len(lines) == 1 else None
    return found[0]._replace(text="".join(filter(None, words)), weight=weight, needed_at=needed_at)


def _choice(choices: list[str]) -> str | None:
    if len(choices) > 1 and choices[0].startswith("`") and (path := one_of(choice[1:-1] for choice in choices)):
        return f"`{path}`"
    return " or ".join(choices) if len(choices) <= _MOST_CHOICES else None
