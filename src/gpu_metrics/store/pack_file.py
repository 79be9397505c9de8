"""Reads a pack: a ZIP file of some of one user's runs, which never changes once it has its name.

Its members have the paths that they had in the user's folder. Its comment says where two more
members begin: ids.txt, by which a search passes over it, and contents.json, which says where every
other begins. zipfile would first decode the whole ZIP directory, and an administrator's search
meets a pack of each user.
"""

import io
import os
import re
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path, PosixPath
from typing import Any, BinaryIO, NamedTuple

from gpu_metrics.base.files import Damaged
from gpu_metrics.model import formats
from gpu_metrics.store.declined import DECLINED_PREFIX

SUMMARY = "summary.json"
IDS, CONTENTS = "ids.txt", "contents.json"
COMMENT = b"gpu-metrics pack, format %d, ids at %d, contents at %d"
_COMMENT = re.compile(rb"gpu-metrics pack, format (\d+)(?:, ids at (\d+), contents at (\d+))?")
_COMMENT_WITHIN_BYTES = 256
# The signature, method, CRC, both sizes, and the lengths of the name and the extra field.
_LOCAL_HEADER = struct.Struct("<4s4xH4xIIIHH")
_FILE_NAME = re.compile(r"([0-9]{4}-[0-9]{2})\.([0-9]+)-([0-9]+)\.[0-9a-f]+\.zip")
_MEMBER_NAME = re.compile(r"[^./\0][^/\0]*/(declined-[0-9]+\.json|[0-9]+-[0-9]+/[^./\0][^/\0]*)")
_LEADING_DIGITS = re.compile("[0-9]{0,20}")


class DamagedPack(Damaged):
    """One line, however many of its members are hit."""

    def __init__(self, file: Path) -> None:
        super().__init__(file, "is a damaged pack, so some of its runs may be missing")


class Pack(NamedTuple):
    """All that its name tells. No name is ever used twice."""

    path: Path
    month: str  # in which its runs began
    lowest_number: int  # of its jobs' ids
    highest_number: int


class Member(NamedTuple):
    offset: int
    changed_at_ns: int


class PackedRun(NamedTuple):
    """A run's folder, or the file of a declined run."""

    pack: Pack
    job: str  # the name of its job's folder
    name: str  # in that folder
    display_id: str
    ended_at: float  # for a declined run, when it began
    members: dict[str, Member]  # by their paths in the user's folder

    @property
    def place(self) -> str:
        return f"{self.job}/{self.name}"

    @property
    def is_declined(self) -> bool:
        return self.name.startswith(DECLINED_PREFIX)

    @property
    def main_member(self) -> str:
        """The one whose presence in a folder means that the run is there."""
        return self.place if self.is_declined else f"{self.place}/{SUMMARY}"

    @property
    def stored_at(self) -> float:
        """The very float that `stat` gave for that file, which a collector has remembered."""
        seconds, nanoseconds = divmod(self.members[self.main_member].changed_at_ns, 10**9)
        return seconds + nanoseconds * 1e-9

    def read(self, member: str) -> bytes:
        with _opened(self.pack.path) as file:
            return _member_at(file, self.members[member].offset, member)

    def file(self, member: str) -> "PackedFile":
        file = PackedFile(self.pack.path, member)
        file.content = self.read(member)
        return file


class PackedFile(PosixPath):
    """A member in memory, for the readers that take a path."""

    content: bytes

    def open(self, mode: str = "r", *_: Any, **options: Any) -> Any:
        stream = io.BytesIO(self.content)
        return stream if "b" in mode else io.TextIOWrapper(stream, options.get("encoding"))


def pack_named(folder: Path, name: str) -> Pack | None:
    found = _FILE_NAME.fullmatch(name)
    return Pack(folder / name, found[1], int(found[2]), int(found[3])) if found else None


def new_pack(folder: Path, month: str, numbers: set[int]) -> Pack:
    lowest, highest = min(numbers), max(numbers)
    name = f"{month}.{lowest}-{highest}.{os.urandom(6).hex()}.zip"
    return Pack(folder / name, month, lowest, highest)


def month_of(epoch_s: float) -> str:
    return time.strftime("%Y-%m", time.gmtime(epoch_s))


def number_of(job_id: str) -> int:
    """1838 for 1838_2 too, and 0 for an id that begins with no digit."""
    digits = _LEADING_DIGITS.match(job_id)
    return int(digits[0] or 0) if digits else 0


def has_number(pack: Pack, number: int) -> bool:
    """Whether a raw or display id in it has that number. Its name often settles that."""
    if not pack.lowest_number <= number <= pack.highest_number:
        return False
    with _opened(pack.path) as file:
        ids_at, _ = _offsets(file, pack.path)
        return b"\n%d\n" % number in b"\n" + _member_at(file, ids_at, IDS)


def runs_in(pack: Pack) -> list[PackedRun]:
    status = pack.path.stat()
    return _runs_in(pack, (status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=8)
def _runs_in(pack: Pack, _state: object) -> list[PackedRun]:
    """Remembered, because each task of an array is looked up by itself."""
    with _opened(pack.path) as file:
        _, contents_at = _offsets(file, pack.path)
        contents = formats.PACK.parse(_member_at(file, contents_at, CONTENTS), pack.path)
        return [_as_run(pack, record) for record in contents["runs"]]


def _as_run(pack: Pack, record: Any) -> PackedRun:
    job, name = record["place"].split("/")
    members = {path: Member(int(at), int(ns)) for path, (at, ns) in record["members"].items()}
    run = PackedRun(pack, job, name, str(record["display_id"]), float(record["ended_at"]), members)
    if run.main_member not in members or not all(map(_MEMBER_NAME.fullmatch, members)):
        raise DamagedPack(pack.path)
    return run


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as file:
        try:
            yield file
        except (ValueError, LookupError, TypeError, AttributeError, struct.error, zlib.error):
            raise DamagedPack(path) from None


def _offsets(file: BinaryIO, path: Path) -> tuple[int, int]:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _COMMENT_WITHIN_BYTES))
    version, ids_at, contents_at = _COMMENT.findall(file.read())[-1]
    if not ids_at:
        formats.PACK.refuse_newer(int(version), path)
    return int(ids_at), int(contents_at)


def _member_at(file: BinaryIO, offset: int, name: str) -> bytes:
    file.seek(offset)
    header = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    signature, is_deflated, crc, packed_size, size, name_length, extra_length = header
    if signature != b"PK\3\4" or file.read(name_length) != name.encode():
        raise ValueError(name)
    file.seek(extra_length, os.SEEK_CUR)
    content = file.read(packed_size)
    if is_deflated:
        content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
    if len(content) != size or zlib.crc32(content) != crc:
        raise ValueError(name)
    return content
