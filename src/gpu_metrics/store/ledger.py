"""What is still owed for a stored run: a small file in its owner's `owed` folder.

A stored run without one owes nothing. So the file is written before each new revision is stored,
and removed when every duty has delivered that. Only the holder of the run's claim changes it.
"""

from dataclasses import dataclass, field
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.files import (
    DAMAGED,
    Damaged,
    make_subfolder,
    names_in,
    remove_drafts,
    to_json,
    write_atomically,
)
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats
from gpu_metrics.model.identity import RunKey
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import OWED, UserFolder
from gpu_metrics.store.open_runs import DRAFT_ABANDONED_AFTER_S, OpenRun, runs_named


@dataclass
class Ledger:
    run: RunKey | None = None
    revision: str | None = None  # the newest
    revised_at: float = field(default_factory=clock.epoch_s)
    delivered: dict[str, str] = field(default_factory=dict)  # by duty, the last revision
    lacks_facts: bool = False  # the scheduler has yet to say all that it knows
    problem: str | None = None  # why something was still owed after the last try

    def owes(self, duty: str) -> bool:
        return self.delivered.get(duty) != self.revision


class LedgerFile:
    def __init__(self, open_run: OpenRun) -> None:
        self._user = open_run.user
        self.path = open_run.user.path / OWED / open_run.path.name

    def read(self) -> Ledger | None:
        with as_store_owner(self._user.store):
            # Or NFS may go on denying a name that was looked for too early.
            revalidate(self._user.path)
            revalidate(self.path.parent)
            try:
                record = formats.LEDGER.read(self.path)
            except FileNotFoundError:
                return None
        try:
            return Ledger(
                run=record["run"] and RunKey(*record["run"]),
                revision=record["revision"],
                revised_at=float(record["revised_at"]),
                delivered=dict(record["delivered"]),
                lacks_facts=record["lacks_facts"],
                problem=record["problem"],
            )
        except (LookupError, TypeError, ValueError) as error:
            raise Damaged(self.path, f"is damaged: {error!r}") from None

    def write(self, ledger: Ledger) -> None:
        record = {"schema": formats.LEDGER.version, **vars(ledger)}
        with as_store_owner(self._user.store):
            make_subfolder(self.path.parent)
            # Not for the user: `problem` may quote the site's own command.
            write_atomically(self.path, to_json(record), 0o600)

    def remove(self) -> None:
        with as_store_owner(self._user.store):
            self.path.unlink(missing_ok=True)

    def replace_damaged(self, ledger: Ledger) -> None:
        with as_store_owner(self._user.store):
            write_atomically(Path(f"{self.path}{DAMAGED}"), self.path.read_bytes(), 0o600)
        self.write(ledger)


def owing_runs_in(user: UserFolder) -> list[OpenRun]:
    """Each by its place in `open`, where its claim is taken."""
    with as_store_owner(user.store):
        return runs_named(user, names_in(user.path / OWED))


def remove_abandoned_drafts(user: UserFolder) -> None:
    with as_store_owner(user.store):
        remove_drafts(user.path / OWED, older_than_s=DRAFT_ABANDONED_AFTER_S)
