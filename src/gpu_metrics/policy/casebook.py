"""The policy's folder in the store. Only those who may read all jobs can enter it.

CLUSTER/.policy/running/RUN.json        the case of each running job that has one
CLUSTER/.policy/ended/DAY/RUN.N.json    the same file, once the run has ended
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import (
    DAMAGED,
    Damaged,
    make_subfolder,
    names_in,
    remove_drafts,
    to_json,
    write_atomically,
)
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.keep import Grant
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.policy.case import Case, case_name
from gpu_metrics.policy.era import LastPass
from gpu_metrics.policy.turn import Turn
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.schedulers.keeping import current_grant
from gpu_metrics.store.access import as_store_owner, grant_reading
from gpu_metrics.store.layout import file_name, prepare_cluster
from gpu_metrics.store.notices import RunNotices, remove_notices_of_ended


class TurnTaken(Failure):
    pass


class Casebook:
    def __init__(self, store: StoreSpec, cluster: str) -> None:
        self._store, self._cluster = store, cluster
        self._folder = Path(store["root"], file_name(cluster), ".policy")
        self._running, self._ended = self._folder / "running", self._folder / "ended"
        self._turn = Turn(self._folder)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Only its holder may write."""
        prepare_cluster(self._store, self._cluster)
        with as_store_owner(self._store):
            make_subfolder(self._folder, 0o700)
            grant_reading(self._folder, self._store["owner_uid"], self._store)
            make_subfolder(self._running)
            make_subfolder(self._ended)
            if not self._turn.take():
                raise TurnTaken("another pass is under way")
        try:
            yield
        finally:
            with as_store_owner(self._store):
                self._turn.end()

    def has_turn(self) -> bool:
        with as_store_owner(self._store):
            return self._turn.is_held()

    def last_pass(self, *, dry_run: bool) -> LastPass | None:
        file = self._pass_file(dry_run)
        with as_store_owner(self._store), suppress(FileNotFoundError, Damaged):
            return conformed(formats.POLICY_PASS.read(file), LastPass, file)
        return None

    def note_pass(self, this: LastPass, *, dry_run: bool) -> None:
        with as_store_owner(self._store):
            write_atomically(self._pass_file(dry_run), to_json(this))

    def running_names(self) -> list[str]:
        with as_store_owner(self._store):
            return [file.stem for file in _case_files(self._running)]

    def read(self, name: str) -> Case | None:
        """A damaged case is begun afresh, which can only lead to a new warning."""
        with as_store_owner(self._store):
            try:
                return _read_case(self._running / f"{name}.json")
            except Damaged as damage:
                log.warn(f"{damage}; it is kept as *{DAMAGED}, and its warning no longer counts")
                damage.file.rename(self._day_folder() / f"{damage.file.name}{DAMAGED}")
                return None

    def name_of(self, case: Case) -> str:
        return file_name(case_name(case["job"]))

    def save(self, case: Case) -> None:
        with as_store_owner(self._store):
            write_atomically(self._running / f"{self.name_of(case)}.json", to_json(case))

    def close(self, name: str) -> None:
        with as_store_owner(self._store):
            # A job that one listing lacks, and the next has again, has two cases.
            closed = self._day_folder() / f"{name}.{clock.epoch_s():.0f}.json"
            (self._running / f"{name}.json").rename(closed)

    def grant_of(self, job: RunningJob, limit_s: float, now: float) -> Grant | None:
        return current_grant(job, self._store, limit_s, now)

    def post(self, job: RunningJob, notice: Notice | None) -> None:
        """Makes it the one that the job's owner, and its report, find."""
        notices = RunNotices(self._store, self._cluster, job.key)
        with suppress(Damaged):
            if notices.read() == notice:
                return
        if notice:
            notices.write(notice)
        else:
            notices.remove()

    def tidy(self, running: list[RunningJob], retention_s: float) -> None:
        remove_notices_of_ended(self._store, self._cluster, [job.key for job in running])
        with as_store_owner(self._store):
            for folder in (self._folder, self._running):
                remove_drafts(folder)
            old = [day for day in names_in(self._ended) if day < _day(retention_s)]
            # So that a clock which is wrong for a while does not empty the log.
            for day in old[:1]:
                shutil.rmtree(self._ended / day)

    def cases(self, since: float, on_fault: Callable[[str], None]) -> list[Case]:
        """All that may have an event at or after that time."""
        first_day = _day(clock.epoch_s() - since)
        cases: list[Case] = []

        def read_from(folder: Path) -> None:
            for file in _case_files(folder):
                with failure_told(on_fault), suppress(FileNotFoundError):
                    cases.append(_read_case(file))

        with as_store_owner(self._store):
            # The running first, so that one which is closed meanwhile is not missed.
            read_from(self._running)
            for day in names_in(self._ended):
                if day >= first_day:
                    read_from(self._ended / day)
        by_first_event = {(self.name_of(c), str(c["events"][:1])): c for c in cases}
        return list(by_first_event.values())

    def _pass_file(self, dry_run: bool) -> Path:
        return self._folder / ("last-dry-pass.json" if dry_run else "last-pass.json")

    def _day_folder(self) -> Path:
        folder = self._ended / _day(0)
        make_subfolder(folder)
        return folder


def _day(ago_s: float) -> str:
    return to_rfc3339(max(clock.epoch_s() - max(ago_s, 0), 0))[:10]


def _case_files(folder: Path) -> list[Path]:
    return [folder / name for name in names_in(folder) if name.endswith(".json")]


def _read_case(file: Path) -> Case:
    return conformed(formats.POLICY_CASE.read(file), Case, file)
