"""The policy's small files on a running job. Only the policy writes them, and the owner may read.

Each lies beside its run's open folder, under a name that earlier releases pass over.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from gpu_metrics.base import clock
from gpu_metrics.base.files import make_subfolder, names_in, to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.identity import RunKey, same_run
from gpu_metrics.model.keep import Grant
from gpu_metrics.model.notice import Notice
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import OPEN, UserFolder, file_name, user_folders

_NOTICE, _GRANT = ".notice", ".grant"
# A node that was down may finish its run this late, and will want to know what ended it.
ENDING_KEPT_S = 7 * 86400


class _Record(TypedDict):
    """It has a notice or a grant."""

    schema: int
    submit: float | None
    start: float | None
    notice: Notice | None
    grant: Grant | None


class RunNotices:
    """Those of one run. What another run with its id has left reads as None.

    Reading raises a Failure if the file is damaged, and an OSError if the store fails.
    """

    def __init__(self, store: StoreSpec, cluster: str, key: RunKey) -> None:
        self._user = UserFolder(store, cluster, key.uid)
        self._key = key

    def read(self) -> Notice | None:
        record = self._read(_NOTICE)
        return record["notice"] if record else None

    def write(self, notice: Notice) -> None:
        """Before a signal or a cancel, since the job's finisher may look for it at once."""
        self._write(_NOTICE, notice, None)

    def remove(self) -> None:
        """When a warning no longer stands."""
        self._remove(_NOTICE)

    def read_grant(self) -> Grant | None:
        record = self._read(_GRANT)
        return record["grant"] if record else None

    def write_grant(self, grant: Grant) -> None:
        self._write(_GRANT, None, grant)

    def _file(self, kind: str) -> Path:
        return self._user.path / OPEN / (_stem(self._key) + kind)

    def _read(self, kind: str) -> _Record | None:
        with as_store_owner(self._user.store), suppress(FileNotFoundError):
            record = _read_record(self._file(kind))
            theirs = self._key._replace(submit=record["submit"], start=record["start"], end=None)
            return record if same_run(self._key, theirs) else None
        return None

    def _write(self, kind: str, notice: Notice | None, grant: Grant | None) -> None:
        record = _Record(
            schema=formats.NOTICE.version,
            submit=self._key.submit,
            start=self._key.start,
            notice=notice,
            grant=grant,
        )
        self._user.prepare()
        with as_store_owner(self._user.store):
            make_subfolder(self._user.path / OPEN)
            write_atomically(self._file(kind), to_json(record))

    def _remove(self, kind: str) -> None:
        with as_store_owner(self._user.store):
            self._file(kind).unlink(missing_ok=True)


def remove_notices_of_ended(store: StoreSpec, cluster: str, running: Collection[RunKey]) -> None:
    """For each pass, with all that its scheduler listed.

    A notice stays while its run is still to be finished, which is while that has an open folder.
    """
    stems = {(key.uid, _stem(key)) for key in running}
    for user in user_folders(store, cluster):
        with as_store_owner(store):
            names = set(names_in(user.path / OPEN))
            for file in (user.path / OPEN / name for name in names):
                if file.suffix in (_NOTICE, _GRANT) and (user.uid, file.stem) not in stems:
                    with suppress(FileNotFoundError):
                        is_recent = clock.epoch_s() - file.stat().st_mtime < ENDING_KEPT_S
                        if not (file.stem in names and is_recent):
                            file.unlink()


def _stem(key: RunKey) -> str:
    return f"{file_name(key.id)}.{key.restart or 0}"


def _read_record(file: Path) -> _Record:
    return conformed(formats.NOTICE.read(file), _Record, file)
