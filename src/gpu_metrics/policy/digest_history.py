"""The digests so far, and what became of each of their mails.

STORE/.digests/NUMBER/period.json        a digest; no two have overlapping periods
STORE/.digests/NUMBER/RECIPIENT.TRY.json a try at one of its mails, made before the mail is sent

A file is made by a link, which fails if a rival was first, also on NFS. So of two digests at once
only one starts a period or sends a mail, even where a listing is stale. Nothing is ever removed.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from gpu_metrics.base import clock, log
from gpu_metrics.base.files import Damaged, make_subfolder, names_in, to_json, write_atomically
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.summary import Timestamp, from_rfc3339, to_rfc3339
from gpu_metrics.policy.digest_period import DigestSpan, period_for
from gpu_metrics.store.access import as_store_owner, grant_reading
from gpu_metrics.store.layout import file_name
from gpu_metrics.store.mount import prepare_root

FOLDER = ".digests"
_PERIOD = "period.json"
# `file_name` gives this to no user.
_ADMINISTRATORS = "%administrators"

# `unknown` is a mail that is on its way, or whose sender was killed or got no answer.
State = Literal["unknown", "sent", "failed"]


class _PeriodRecord(TypedDict):
    schema: int
    since: Timestamp
    until: Timestamp


class Try(TypedDict):
    schema: int
    state: str  # a State
    at: Timestamp
    why: str | None  # it was not sent
    unused_gpu_hours: float | None  # that the mail told of, as is the next
    measured_gpu_hours: float | None


class Digest(NamedTuple):
    folder: Path
    period: DigestSpan


class Tried(NamedTuple):
    """The last try at one mail."""

    file: Path
    number: int
    record: Try


class DigestHistory:
    """A recipient is a user's name, or None for the administrators."""

    def __init__(self, store: StoreSpec) -> None:
        self._store = store
        self._folder = Path(store["root"], FOLDER)

    def digests(self) -> list[Digest]:
        """In the order of their making. A damaged one is raised, since it could hide a mail."""
        digests: list[Digest] = []
        with as_store_owner(self._store):
            revalidate(self._folder)
            numbers = sorted(int(name) for name in names_in(self._folder) if name.isdecimal())
            for folder in (self._folder / str(number) for number in numbers):
                revalidate(folder)
                with suppress(FileNotFoundError):
                    digests.append(Digest(folder, _read_period(folder / _PERIOD)))
        return digests

    def begin(self, asked: DigestSpan, *, catch_up: bool) -> tuple[Digest, bool]:
        """The digest for what was asked, and whether it is new."""
        self._prepare()
        while True:
            digests = self.digests()
            period = period_for(asked, [each.period for each in digests], catch_up=catch_up)
            if same := [digest for digest in digests if digest.period == period]:
                return same[0], False
            folder = self._folder / str(int(digests[-1].folder.name) + 1 if digests else 1)
            record = _PeriodRecord(
                schema=formats.DIGEST_PERIOD.version,
                since=to_rfc3339(period.since),
                until=to_rfc3339(period.until),
            )
            with as_store_owner(self._store):
                make_subfolder(folder)
                if _create(folder / _PERIOD, record):
                    return Digest(folder, period), True
            # A rival was first, and this host may take a while to see its file.
            clock.sleep(0.1)

    def tries(self, digest: Digest) -> "Tries":
        with as_store_owner(self._store):
            revalidate(digest.folder)
            return Tries(self._store, digest.folder, names_in(digest.folder))

    def renew_access(self) -> None:
        """Opens it to the site's present readers, and to nobody else."""
        with as_store_owner(self._store):
            if self._folder.is_dir():
                grant_reading(self._folder, self._store["owner_uid"], self._store)

    def _prepare(self) -> None:
        prepare_root(self._store)
        with as_store_owner(self._store):
            make_subfolder(self._folder, 0o700)
        self.renew_access()


class Tries:
    """Those at one digest's mails, as its folder was listed."""

    def __init__(self, store: StoreSpec, folder: Path, names: list[str]) -> None:
        self._store = store
        self._folder = folder
        self._counts: dict[str, int] = {}
        for name in names:
            if found := re.fullmatch(r"(.+)\.([0-9]+)\.json", name):
                self._counts[found[1]] = max(self._counts.get(found[1], 0), int(found[2]))

    def last(self, recipient: str | None) -> Tried | None:
        number = self._counts.get(_stem(recipient))
        if not number:
            return None
        file = self._file(recipient, number)
        try:
            with as_store_owner(self._store):
                record = conformed(formats.DIGEST_MAIL.read(file), Try, file)
        except Damaged as damage:
            log.warn_once(str(damage))
            record = _new_try(None, None)
        return Tried(file, number, record)

    def claim(
        self,
        recipient: str | None,
        unused_gpu_hours: float | None,
        measured_gpu_hours: float | None,
    ) -> Tried | None:
        """The right to send her mail, unless it has gone or may have."""
        last = self.last(recipient)
        if last and last.record["state"] != "failed":
            return None
        number = last.number + 1 if last else 1
        file = self._file(recipient, number)
        tried = Tried(file, number, _new_try(unused_gpu_hours, measured_gpu_hours))
        self._counts[_stem(recipient)] = number
        with as_store_owner(self._store):
            return tried if _create(file, tried.record) else None

    def settle(self, tried: Tried, state: State, why: str | None = None) -> None:
        with as_store_owner(self._store):
            write_atomically(tried.file, to_json({**tried.record, "state": state, "why": why}))

    def _file(self, recipient: str | None, number: int) -> Path:
        return self._folder / f"{_stem(recipient)}.{number}.json"


def _stem(recipient: str | None) -> str:
    return _ADMINISTRATORS if recipient is None else file_name(recipient)


def _new_try(unused_gpu_hours: float | None, measured_gpu_hours: float | None) -> Try:
    return Try(
        schema=formats.DIGEST_MAIL.version,
        state="unknown",
        at=to_rfc3339(int(clock.epoch_s())),
        why=None,
        unused_gpu_hours=unused_gpu_hours,
        measured_gpu_hours=measured_gpu_hours,
    )


def _read_period(file: Path) -> DigestSpan:
    record = conformed(formats.DIGEST_PERIOD.read(file), _PeriodRecord, file)
    period = DigestSpan(int(from_rfc3339(record["since"])), int(from_rfc3339(record["until"])))
    if period.length_s <= 0:
        raise Damaged(file, "is damaged: its period is empty")
    return period


def _create(file: Path, record: object) -> bool:
    """Whole or not at all. False if it was there."""
    draft = file.with_name(f".draft-{os.urandom(6).hex()}")
    write_atomically(draft, to_json(record))
    try:
        os.link(draft, file)
    except FileExistsError:
        # NFS also says so when it has sent our own request twice.
        return draft.samefile(file)
    finally:
        draft.unlink()
    return True
