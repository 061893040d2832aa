"""Names a finding by what survives a recompile: no module or instruction numbers, no line numbers, no folders."""

from collections import Counter
from collections.abc import Sequence

from hlolint.api import Finding, without_numbers


def _identity(finding: Finding) -> str:
    at = finding.at
    parts = [
        finding.rule,
        without_numbers(at.module or ""),
        without_numbers(at.op_name.rpartition("/")[2].partition("[")[0]),
    ]
    parts.append(at.excerpt.opcode if at.excerpt else "")
    parts.append(at.source.file.replace("\\", "/").rpartition("/")[2] if at.source else without_numbers(at.op_name))
    return "\0".join(parts)


def with_fingerprints(findings: Sequence[Finding]) -> list[Finding]:
    """Findings that are alike in all of that are numbered in the order of their source lines."""
    if not findings:
        return []
    from hashlib import sha256

    seen: Counter[str] = Counter()
    marked = list(findings)
    for index in sorted(range(len(marked)), key=lambda index: marked[index].at.source or ("", 0)):
        identity = _identity(marked[index])
        seen[identity] += 1
        digest = sha256(f"{identity}\0{seen[identity]}".encode(errors="replace")).hexdigest()
        marked[index] = marked[index]._replace(fingerprint=digest[:16])
    return marked
