"""Where a code host should show a finding."""

from typing import NamedTuple

from hlolint.api import Finding, Place
from hlolint.engine.repository import Repository


class Anchor(NamedTuple):
    path: str
    line: int | None
    is_in_repository: bool
    """If so, the path is from its root. If not, it is as the dump or the user gave it."""
    is_source: bool


def dump_anchor(file: str, line: int | None, repository: Repository) -> Anchor:
    path = repository.path_of(file)
    return Anchor(path or file, line, bool(path), is_source=False)


def place_anchor(spot: Place, repository: Repository) -> Anchor:
    if spot.source is None:
        return dump_anchor(spot.file, spot.line, repository)
    path = repository.source_of(spot)
    return Anchor(path or spot.source.file, spot.source.line, bool(path), is_source=True)


def finding_anchor(finding: Finding, repository: Repository) -> Anchor:
    """Its own source line. Only a line of the repository shows in a pull request, so a related one is next best."""
    anchors = [place_anchor(spot, repository) for spot in (finding.at, *finding.related)]
    return max(anchors, key=lambda anchor: (anchor.is_source and anchor.is_in_repository, anchor.is_source))
