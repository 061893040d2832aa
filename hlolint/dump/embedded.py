"""Finds HLO in text as people send it: alone, in a Markdown fence, between log lines, or several modules in a row."""

import re
from collections.abc import Iterator

from hlolint.hlo import HloError
from hlolint.hlo.syntax import skip_space
from hlolint.hlo.text import read_module
from hlolint.hlo.text.nodes import TextModule

MLIR_ADVICE = (
    "this is StableHLO (MLIR), which XLA takes in before it makes HLO. In JAX, get HLO from "
    "`lowered.compile().as_text()` or `lowered.as_text(dialect='hlo')`; for a whole dump, run the program with "
    "XLA_FLAGS=--xla_dump_to=xla_dump"
)

_MOST_FAILURES = 100
_HEADER = re.compile(r"HloModule[ \t]+%?[\w.\-]+:?[ \t]*(?:,[ \t]*(?:[\w.\-]+[ \t]*=|\n)|\n|//|/\*|ENTRY\b|\Z)")
_BARE_COMPUTATION = (
    r"(?:ENTRY\s+)?%?[\w.\-]+\s*(?:\([^\n]*\)\s*->[^\n]*?)?\{\s*(?://[^\n]*\s*)*(?:ROOT\s+)?%?[\w.\-]+\s*="
)
_MLIR = r"(?m)^\s*(?:module\s+(?:@|attributes|\{)|func\.func\s|#loc\d*\s*=)|\b(?:stablehlo|mhlo)\.[a-z_]+\b"
_LOG_PREFIX = (
    r"(?:\x1b\[[\d;]*m)*(?:"
    r"(?:[IWEF]\d{4} [\d:.]+ +\d+|\d{4}-\d\d-\d\d [\d:.]+: [IWEF]) [^\]\n]*\] ?"  # XLA's own log lines
    r"|\d{4}-\d\d-\d\dT[\d:.]+Z ?"  # CI logs
    r"|\[(?:rank ?\d+|default\d+|[\d,]+)\](?:<stdout>)?: ?"  # torchrun, mpirun
    r"|\([\w.]+ pid=\d+[^)\n]*\)(?:\x1b\[0m)? ?"  # Ray
    r"|\d+: |> ?)"  # srun --label, a quotation
)
_LOG_LINE = r"(?m)^(?:[IWEF]\d{4} \d\d:|\d{4}-\d\d-\d\d[ T]\d\d:|(?:INFO|WARNING|ERROR|DEBUG)[: ]).*"


def next_header(text: str, position: int) -> int:
    while (position := text.find("HloModule", position)) >= 0:
        is_comment = text[max(position - 200, 0) : position].rpartition("\n")[2].lstrip().startswith("//")
        if _HEADER.match(text, position) and not is_comment:
            return position
        position += 1
    return -1


def holds_hlo(text: str) -> bool:
    return next_header(text, 0) >= 0


def bare_start(text: str) -> int:
    """Hand-written HLO may have no `HloModule` line."""
    fence = re.search(r"(?m)^```\w*\n", text[:10_000])
    start = skip_space(text, fence.end() if fence else 0)
    return start if re.match(_BARE_COMPUTATION, text[start : start + 20_000]) else -1


def holds_bare_hlo(text: str) -> bool:
    return bare_start(text) >= 0


def is_mlir(text: str) -> bool:
    return text.startswith("ML\ufffdR") or bool(re.search(_MLIR, text[:20_000]))


def without_logging(text: str, header: int) -> str:
    """Takes log prefixes and foreign log lines out. Line numbers stay as they are."""
    line_start = text.rfind("\n", 0, header) + 1
    line_end = text.find("\n", header)
    prefix = re.compile(rf"(?m)^(?:{_LOG_PREFIX})+")
    if prefix.match(text, line_start) and prefix.match(text, line_end + 1):
        return prefix.sub("", text)
    return re.sub(_LOG_LINE, lambda line: line[0] if "HloModule" in line[0] else "", text)


def read_modules(text: str, file: str) -> Iterator[TextModule | HloError]:
    """Each module in turn, or the reason why it cannot be read."""
    start = next_header(text, 0)
    is_clean = start > skip_space(text, 0)
    if is_clean:
        text = without_logging(text, start)
        start = next_header(text, 0)
    elif start < 0:
        start = bare_start(text)
    line, counted, failures = 1, 0, 0
    while start >= 0:
        line, counted = line + text.count("\n", counted, start), start
        following = next_header(text, start + 1)
        size = (following if following >= 0 else len(text)) - start
        try:
            module, end = read_module(text, start, file=file, line=line, size=size)
        except HloError as error:
            # Another thread's log line can land in the middle of a printed module.
            if not is_clean and "limit of" not in error.message:
                text, is_clean = text[:start] + without_logging(text[start:], 0), True
                continue
            yield error
            if (failures := failures + 1) == _MOST_FAILURES:
                yield HloError(f"{failures} modules in this file are broken, so the rest was not read", line=line)
                return
        else:
            yield module
            if 0 <= following < end:  # a module nested in the header of this one
                following = next_header(text, end)
        start = following
