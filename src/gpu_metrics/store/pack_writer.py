"""Writes a pack, and reads it back before it gets its name."""

import os
import stat
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json
from gpu_metrics.model import formats
from gpu_metrics.store.layout import file_name
from gpu_metrics.store.pack_file import (
    COMMENT,
    CONTENTS,
    IDS,
    Pack,
    PackedRun,
    has_number,
    new_pack,
    number_of,
    runs_in,
)

# The years that a ZIP header can hold.
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 1, 1, 0, 0, 0)


class FileToPack(NamedTuple):
    changed_at_ns: int
    read: Callable[[], bytes]


class RunToPack(NamedTuple):
    job: str
    name: str
    display_id: str
    ended_at: float
    sources: dict[str, FileToPack]  # by their paths in the user's folder

    @property
    def place(self) -> str:
        return f"{self.job}/{self.name}"

    @classmethod
    def of_packed(cls, run: PackedRun) -> "RunToPack":
        sources = {
            path: FileToPack(member.changed_at_ns, partial(run.read, path))
            for path, member in run.members.items()
        }
        return cls(run.job, run.name, run.display_id, run.ended_at, sources)


def write_pack(folder: Path, month: str, runs: list[RunToPack]) -> Pack:
    """It is on the disk for good when this returns. If this raises, there is no new pack."""
    numbers = {number_of(job_id) for run in runs for job_id in (run.job, run.display_id)}
    pack = new_pack(folder, month, numbers)
    draft = pack._replace(path=folder / f".draft-{pack.path.name}")
    try:
        with draft.path.open("xb") as file:
            os.fchmod(file.fileno(), 0o644)
            with zipfile.ZipFile(file, "w") as archive:
                checksums = _fill(archive, runs, numbers)
            file.flush()
            os.fsync(file.fileno())
            # So that what is read back comes from the disk or the file server.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if not _reads_back(draft, checksums):
            raise Failure(f"a new pack in {folder} did not read back as it was written")
        draft.path.rename(pack.path)
    except Exception as error:
        with suppress(OSError):
            draft.path.unlink()
        if isinstance(error, OSError) and not error.filename:
            raise OSError(error.errno, error.strerror, str(folder)) from error
        raise
    sync_folder(folder)
    return pack


def sync_folder(folder: Path) -> None:
    """Its names, which a power cut must not lose once the other copy has been removed."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _fill(archive: zipfile.ZipFile, runs: list[RunToPack], numbers: set[int]) -> dict[str, int]:
    """Returns the CRC of each of the runs' files."""
    checksums, records, now_ns = {}, [], int(clock.epoch_s()) * 10**9
    for run in runs:
        members = {}
        for path, source in run.sources.items():
            content = source.read()
            checksums[path] = zlib.crc32(content)
            members[path] = _add(archive, path, content, source.changed_at_ns), source.changed_at_ns
        details = {"display_id": run.display_id, "ended_at": run.ended_at, "members": members}
        records.append({"place": run.place, **details})
    # Only for those who unzip it: we go by each run's display id.
    for link, job in _links(runs).items():
        _add(archive, link, job.encode(), now_ns, stat.S_IFLNK | 0o777)
    ids_at = _add(archive, IDS, b"".join(b"%d\n" % number for number in sorted(numbers)), now_ns)
    contents = to_json({"schema": formats.PACK.version, "runs": records})
    contents_at = _add(archive, CONTENTS, contents, now_ns)
    archive.comment = COMMENT % (formats.PACK.version, ids_at, contents_at)
    return checksums


def _links(runs: Iterable[RunToPack]) -> dict[str, str]:
    by_age = sorted(runs, key=lambda run: run.ended_at)
    links = {file_name(run.display_id): run.job for run in by_age}
    return {link: job for link, job in links.items() if link != job}


def _add(
    archive: zipfile.ZipFile,
    path: str,
    content: bytes,
    changed_at_ns: int,
    mode: int = stat.S_IFREG | 0o644,
) -> int:
    """Returns where it begins."""
    changed_at = time.localtime(changed_at_ns // 10**9)[:6]
    header = zipfile.ZipInfo(path, min(max(changed_at, _EARLIEST), _LATEST))
    header.external_attr = mode << 16
    is_plain = stat.S_ISREG(mode) and not path.endswith(".gz")
    archive.writestr(header, content, zipfile.ZIP_DEFLATED if is_plain else zipfile.ZIP_STORED)
    return header.header_offset


def _reads_back(pack: Pack, checksums: dict[str, int]) -> bool:
    """Both as we read it, and by its ZIP directory, as other tools do."""
    with suppress(Failure, zipfile.BadZipFile), zipfile.ZipFile(pack.path) as archive:
        listed = {header.filename: header.CRC for header in archive.infolist()}
        read = {path: zlib.crc32(run.read(path)) for run in runs_in(pack) for path in run.members}
        is_found = has_number(pack, pack.lowest_number)
        return is_found and read == checksums and checksums.items() <= listed.items()
    return False
