"""The files of a cluster's index, which change all at once or not at all.

A change is first written as drafts. The manifest, which has each file's checksum, is then replaced,
and last the drafts take their places. Until they have, a reader takes the draft.
"""

import os
import resource
import shutil
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from gpu_metrics.base.files import (
    Damaged,
    make_subfolder,
    names_in,
    remove_drafts,
    to_json,
    write_atomically,
)
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.conform import conformed
from gpu_metrics.store.access import as_store_owner, grant_reading
from gpu_metrics.store.layout import file_name

# With a dot, so that no release takes it for a user's folder.
INDEX = ".index"
_MANIFEST, _DRAFTS = "manifest.json", "drafts"
_FOLDERS = ("runs", "gpus", "seen")
_BLOCK_BYTES = 1 << 18
_CHECKING_THREADS = 2


class FileMark(TypedDict):
    size: int
    crc: int
    changed_at_ns: int


class Day(TypedDict):
    runs: int
    stored_runs: int
    nested_runs: int


class Manifest(TypedDict):
    schema: int
    files: dict[str, FileMark]  # by FOLDER/NAME
    days: dict[str, Day]  # by date
    asked_at: dict[str, float]  # by date, when accounting last told of that day
    users: dict[str, list[int]]  # by uid, her folder's stamp; empty if it must be listed again
    doubtful: dict[str, list[str]]  # by uid, the jobs that could not be indexed whole


def empty_manifest() -> Manifest:
    return Manifest(
        schema=formats.INDEX.version, files={}, days={}, asked_at={}, users={}, doubtful={}
    )


class IndexFolder:
    """Call its methods as the store's owner. All that write need the claim, but for `prepare`."""

    def __init__(self, store: StoreSpec, cluster: str) -> None:
        self.store, self.cluster = store, cluster
        self.path = Path(store["root"], file_name(cluster), INDEX)
        self.drafts = self.path / _DRAFTS
        self.spill = self.path / "spill"  # for what the writer's memory cannot hold

    def prepare(self) -> None:
        """Its ACL is the only gate, as that of a user's folder is."""
        make_subfolder(self.path, 0o700)
        grant_reading(self.path, self.store["owner_uid"], self.store)

    def manifest(self) -> Manifest | None:
        file = self.path / _MANIFEST
        revalidate(self.path)
        try:
            record = formats.INDEX.read(file)
        except FileNotFoundError:
            return None
        if record.pop("crc", None) != zlib.crc32(to_json(record)):
            raise Damaged(file, "is damaged")
        manifest = conformed(record, Manifest, file)
        if not all(map(_is_our_name, manifest["files"])):
            raise Damaged(file, "is damaged")
        return manifest

    def open(self, name: str, mark: FileMark) -> int:
        """A descriptor, which goes on showing that file whatever is renamed over it."""
        for file in (self._marked_draft(name, mark), self.path / name):
            with suppress(FileNotFoundError):
                return os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        raise Damaged(self.path / name, "is missing")

    def check(self, name: str, mark: FileMark, descriptor: int) -> None:
        """Parquet has no checksums that DuckDB looks at, so it would add up damaged figures."""
        if os.fstat(descriptor).st_size != mark["size"] or _crc(descriptor) != mark["crc"]:
            raise Damaged(self.path / name, "is damaged")

    def read(self, name: str, mark: FileMark) -> bytes:
        with open(self.open(name, mark), "rb") as file:
            self.check(name, mark, file.fileno())
            return file.read()

    def draft(self, name: str) -> Path:
        return self.drafts / f"{name.replace('/', '.')}.draft"

    def commit(self, manifest: Manifest, drafted: Iterable[str]) -> None:
        """`manifest` gains the marks of the drafts. A file that it does not list is removed."""
        for name in drafted:
            with self.draft(name).open("rb") as file:
                os.fchmod(file.fileno(), 0o644)
                os.fsync(file.fileno())
                mark = manifest["files"][name] = _mark_of(file.fileno())
            self.draft(name).rename(self._marked_draft(name, mark))
        signed = {**manifest, "crc": zlib.crc32(to_json(manifest))}
        write_atomically(self.path / _MANIFEST, to_json(signed))
        self.settle(manifest)

    def settle(self, manifest: Manifest) -> None:
        """Completes the last commit, and clears away what was drafted and not committed."""
        drafts = set(names_in(self.drafts))
        for folder in _FOLDERS:
            make_subfolder(self.path / folder)
        for name, mark in manifest["files"].items() if drafts else ():
            if (draft := self._marked_draft(name, mark)).name in drafts:
                draft.replace(self.path / name)
        for folder in _FOLDERS:
            for name in names_in(self.path / folder):
                if f"{folder}/{name}" not in manifest["files"]:
                    (self.path / folder / name).unlink()
        remove_drafts(self.path)
        # NFS keeps a file that this host has open, under another name.
        shutil.rmtree(self.drafts, ignore_errors=True)
        make_subfolder(self.drafts)

    def check_all(self, manifest: Manifest, in_full: Iterable[str]) -> None:
        """Reads those that are named, and any that has been written or copied since."""
        named = set(in_full)
        for name, mark in manifest["files"].items():
            with open(self.open(name, mark), "rb") as file:
                status = os.fstat(file.fileno())
                is_same = (status.st_size, status.st_mtime_ns) == (
                    mark["size"],
                    mark["changed_at_ns"],
                )
                if name in named or not is_same:
                    self.check(name, mark, file.fileno())
                    mark["changed_at_ns"] = status.st_mtime_ns

    def clear(self) -> Manifest:
        (self.path / _MANIFEST).unlink(missing_ok=True)
        self.settle(empty_manifest())
        return empty_manifest()

    def now_ns(self) -> int:
        """By the file server's clock, which is the one that stamps the users' folders."""
        os.utime(self.drafts)
        return self.drafts.stat().st_ctime_ns

    def _marked_draft(self, name: str, mark: FileMark) -> Path:
        return self.drafts / f"{name.replace('/', '.')}.{mark['size']}-{mark['crc']}"


class Snapshot:
    """Some of an index's files, as one manifest has them. Each is checked when first asked for."""

    def __init__(self, folder: IndexFolder, manifest: Manifest) -> None:
        self.folder, self.manifest = folder, manifest
        self._descriptors: dict[str, int] = {}
        self._checked: set[str] = set()

    def hold(self, names: Iterable[str]) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        with as_store_owner(self.folder.store):
            for name in names:
                if name not in self._descriptors:
                    self._descriptors[name] = self.folder.open(name, self.manifest["files"][name])

    def paths(self, names: list[str]) -> list[str]:
        self.hold(names)
        with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
            self._checked.update(pool.map(self._check, set(names) - self._checked))
        return [f"/proc/self/fd/{self._descriptors[name]}" for name in names]

    def _check(self, name: str) -> str:
        self.folder.check(name, self.manifest["files"][name], self._descriptors[name])
        return name

    def is_outdated(self) -> bool:
        """Then a file that does not fit the manifest has been replaced, and is not damaged."""
        with as_store_owner(self.folder.store), suppress(Damaged):
            return self.folder.manifest() != self.manifest
        return False

    def close(self) -> None:
        self._checked.clear()
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])


def _is_our_name(name: str) -> bool:
    folder, _, rest = name.partition("/")
    return folder in _FOLDERS and file_name(rest) == rest


def _mark_of(descriptor: int) -> FileMark:
    status = os.fstat(descriptor)
    return FileMark(size=status.st_size, crc=_crc(descriptor), changed_at_ns=status.st_mtime_ns)


def _crc(descriptor: int) -> int:
    crc = offset = 0
    while block := os.pread(descriptor, _BLOCK_BYTES, offset):
        crc, offset = zlib.crc32(block, crc), offset + len(block)
    return crc
