"""Writes the zip file."""

import shutil
import time
import zipfile
from collections.abc import Iterable, Mapping

from hlolint.dump import DumpFile
from hlolint.dump.files import reading
from hlolint.report.words import printable
from hlolint.workflows.bundle.members import Member

_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 0, 0, 0)
_YEAR_2108 = 4_354_819_200


def _entry(path: str, mtime: float, compression: int) -> zipfile.ZipInfo:
    moment = time.localtime(min(max(mtime, 0), _YEAR_2108))[:6]
    entry = zipfile.ZipInfo(printable(path), min(max(moment, _EARLIEST), _LATEST))
    entry.compress_type, entry.external_attr = compression, 0o100644 << 16
    return entry


def write_members(path: str, name: str, members: Iterable[Member], *, compress: bool) -> DumpFile:
    """Files keep their times, which tell two runs in one folder apart. Raises `DumpError`."""
    with zipfile.ZipFile(path, "w") as archive:
        for member in {member.path: member for member in members}.values():
            entry = _entry(member.path, member.file.mtime, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
            entry.file_size = member.file.size
            with reading(member.file.name):
                source = member.file.open()
            with source, archive.open(entry, "w") as target:
                shutil.copyfileobj(source, target, 1 << 20)
        size = sum(entry.compress_size for entry in archive.infolist())
    return DumpFile(name, path, size)


def add_documents(path: str, documents: Mapping[str, str | bytes]) -> None:
    with zipfile.ZipFile(path, "a") as archive:
        for name, content in documents.items():
            data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
            archive.writestr(_entry(name, time.time(), zipfile.ZIP_DEFLATED), data)
