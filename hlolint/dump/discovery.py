"""Sorts files into compilations, by their names where XLA gave them and by their first bytes where not."""

import os
import re
from typing import NamedTuple

from hlolint.dump.embedded import holds_hlo, is_mlir
from hlolint.dump.files import DumpError, DumpFile, decode_text
from hlolint.dump.log_files import prints_a_module
from hlolint.dump.names import (
    UNKNOWN_STAGE,
    FileName,
    StageName,
    is_hlo_name,
    is_log_name,
    parse_file_name,
    without_build,
    without_compression,
)
from hlolint.dump.run_folder import LOG
from hlolint.hlo.wire import find_module
from hlolint.patterns import deferred

COMPILER_INPUTS = ("module.mlir", "compile_options.", "topology.")
_MOST_IDS_APART = 64
_SNIFFED_BYTES = 256 << 10
_MAY_HOLD_HLO = deferred(r"(^[^.]*|\.(txt|hlo|hlotxt|pb|md|bin|hlo_module|\d+)|_optimizations)$", re.IGNORECASE)


class RunSize(NamedTuple):
    """How much is linted along with a program, so that a rule can divide its budget."""

    compilations: int = 1
    hosts: int = 1
    larger: int = 0
    """How many of the compilations have larger files than this one. Of equals, the earlier counts as larger."""


class Compilation:
    """The files of one compilation, none of them read yet. Small, so that it can be sent to a worker."""

    def __init__(self, folder: str, module_id: int | None = None, *, is_whole: bool = False) -> None:
        self.folder = folder
        self.module_id = module_id
        self.is_whole = is_whole
        """Whether it comes with all that XLA wrote, so that a missing stage means something."""
        self.host = folder
        self.run_size = RunSize()
        self.texts: dict[StageName, DumpFile] = {}
        self.protos: dict[StageName, DumpFile] = {}
        self.side_files: dict[str, DumpFile] = {}
        """By what follows the module's name: `debug_options`, `/compile_options.pb`."""

    @property
    def files(self) -> list[DumpFile]:
        return [*self.texts.values(), *self.protos.values(), *self.side_files.values()]

    def has_kind(self, *kinds: str) -> bool:
        return any(stage.kind in kinds for stage in (*self.texts, *self.protos))

    def continues_in(self, later: "Compilation") -> bool:
        is_near = 0 < (later.module_id or 0) - (self.module_id or 0) <= _MOST_IDS_APART
        return (
            is_near and self.has_kind("before") and not self.has_kind("after", "spare") and not later.has_kind("before")
        )

    def absorb(self, later: "Compilation") -> None:
        steps = 1 + max(stage.step for stage in (*self.texts, *self.protos))  # each id counts its passes from 0
        for ours, theirs in ((self.texts, later.texts), (self.protos, later.protos)):
            ours.update({stage._replace(step=stage.step + steps): file for stage, file in theirs.items()})
        self.side_files |= later.side_files

    @property
    def weight(self) -> int:
        """About how many bytes linting it reads."""
        return 2 * max(file.size for file in (*self.texts.values(), *self.protos.values()))


class Sorter:
    def __init__(self, *, is_whole: bool) -> None:
        self.mlir: list[DumpFile] = []
        """StableHLO that has no HLO beside it."""
        self._is_whole = is_whole
        self._by_id: dict[tuple[str, int], dict[tuple[str, str], Compilation]] = {}
        self._subfolders: dict[tuple[str, str], list[DumpFile]] = {}

    def sort(self, files: list[DumpFile]) -> list[Compilation]:
        named = [(file, parse_file_name(file.basename)) for file in files]
        # A file whose name was too long has no module name, and joins the others of its id.
        for file, name in sorted(named, key=lambda pair: not (pair[1] and pair[1].module_name)):
            if name and name.stage:
                self._add_stage(file, name, name.stage)
        loose = [file for file, name in named if not (name and name.stage) and not self._add_side_file(file, name)]
        self._attach_subfolders()
        found = self._joined()
        for file in loose:
            if self._may_be_module(file):
                found.append(Compilation(os.path.dirname(file.name)))
                found[-1].texts[UNKNOWN_STAGE] = file
        return found

    def _joined(self) -> list[Compilation]:
        """In order. The TPU compiler copies a module that has 64-bit values, and goes on under a new id."""
        found = []
        latest: dict[tuple[str, str], Compilation] = {}
        for folder, module_id in sorted(self._by_id):
            for (_, name), compilation in sorted(self._by_id[folder, module_id].items(), key=lambda run: run[0]):
                begun = latest.get((folder, name))
                if begun and begun.continues_in(compilation):
                    begun.absorb(compilation)
                else:
                    latest[folder, name] = compilation
                    found.append(compilation)
        return found

    def _add_stage(self, file: DumpFile, name: FileName, stage: StageName) -> None:
        folder = os.path.dirname(file.name)
        runs = self._by_id.setdefault((folder, name.module_id), {})
        run = name.timestamp, name.module_name
        if not name.module_name:
            run = max((key for key in runs if key[0] == name.timestamp and len(key[1]) > 100), default=run)
        if run not in runs and not name.timestamp:  # snapshots have no timestamp
            run = max((key for key in runs if key[1] == name.module_name and "snapshot" in name.rest), default=run)
        compilation = runs.setdefault(run, Compilation(folder, name.module_id, is_whole=self._is_whole))
        (compilation.texts if name.is_text else compilation.protos).setdefault(stage, file)

    def _add_side_file(self, file: DumpFile, name: FileName | None) -> bool:
        folder = os.path.dirname(file.name)
        if name is None:
            above, subfolder = os.path.split(folder)
            is_compiler_input = file.basename.startswith(COMPILER_INPUTS)
            if is_compiler_input and parse_file_name(subfolder):
                self._subfolders.setdefault((above, without_build(subfolder)), []).append(file)
                return True
            return False
        runs = self._by_id.get((folder, name.module_id), {})
        for (timestamp, module_name), compilation in runs.items():
            stem = without_build(module_name)
            if name.timestamp in ("", timestamp) and (name.rest.startswith(f"{stem}.") or not 0 < len(stem) < 100):
                compilation.side_files[re.sub(r"^cl_\d+\.", "", name.rest.removeprefix(f"{stem}."))] = file
        return bool(runs)

    def _attach_subfolders(self) -> None:
        claimed = set()
        # Where a long name was left out of the module's files, the subfolder still has it.
        long_names = {(above, name.partition(".")[0]): name for above, name in self._subfolders if len(name) > 100}
        for (folder, module_id), runs in self._by_id.items() if self._subfolders else ():
            for (_, module_name), compilation in runs.items():
                subfolder = f"module_{module_id:04d}." + without_build(module_name)
                subfolder = subfolder if module_name else long_names.get((folder, subfolder[:-1]), "")
                for key in ((folder, subfolder), (os.path.dirname(os.path.dirname(folder)), subfolder)):
                    claimed.add(key)
                    for file in self._subfolders.get(key, ()):
                        compilation.side_files.setdefault("/" + without_compression(file.basename), file)
        orphans = (file for key, files in self._subfolders.items() if key not in claimed for file in files)
        self.mlir += [file for file in orphans if file.basename.startswith("module.mlir")]

    def _may_be_module(self, file: DumpFile) -> bool:
        is_xla_name = parse_file_name(file.basename) is not None
        if is_hlo_name(file.basename) or not (self._is_whole or is_xla_name):
            return True  # it is meant as a module, so reading it says what is wrong with it
        if is_log_name(file.basename):
            return not file.basename.startswith(LOG) and prints_a_module(file)
        is_mlir_name = file.name.endswith(".mlir")
        if not is_mlir_name and not _MAY_HOLD_HLO.search(without_compression(file.basename)):
            return False
        try:
            head = file.head(_SNIFFED_BYTES)
        except DumpError:
            return not (is_xla_name or is_mlir_name)  # reading it gives the error
        text = decode_text(head)
        if find_module(head) or holds_hlo(text):
            return True
        if is_mlir(text) and not parse_file_name(os.path.basename(os.path.dirname(file.name))):
            self.mlir.append(file)
        return False
