"""Paths as a code host knows them: from the root of the repository, with forward slashes."""

import os

from hlolint.analysis.sources import is_library
from hlolint.api import Place
from hlolint.engine.source_files import SourceFiles


def folders_upward() -> list[str]:
    """The working directory first."""
    folders = [os.path.realpath(os.curdir)]
    while os.path.dirname(folders[-1]) != folders[-1]:
        folders.append(os.path.dirname(folders[-1]))
    return folders


class Repository:
    """The one around the working directory, or else that directory. No file is opened."""

    def __init__(self) -> None:
        folders = folders_upward()
        # A CI job can check the files out without .git.
        named = [os.path.realpath(path) for path in map(os.getenv, ("GITHUB_WORKSPACE", "CI_PROJECT_DIR")) if path]
        roots = (folder for folder in folders if folder in named or os.path.exists(os.path.join(folder, ".git")))
        self.root = next(roots, folders[0])
        self._sources = SourceFiles([folders[0], self.root])
        self._found: dict[str, str | None] = {}

    def path_of(self, file: str) -> str | None:
        """None unless it is a file of the repository."""
        if "\0" in file or not os.path.isfile(file):
            return None
        path, root = os.path.realpath(file), os.path.join(self.root, "")
        return path[len(root) :].replace(os.sep, "/") if path.startswith(root) else None

    def source_of(self, spot: Place) -> str | None:
        """Its source file, even if the dump was made in another checkout or in a container."""
        if spot.source is None:
            return None
        file = spot.source_path or spot.source.file
        if file not in self._found:
            path = spot.source_path or (None if is_library(file) else self._sources.find(file, spot.file))
            self._found[file] = path and self.path_of(path)
        return self._found[file]
