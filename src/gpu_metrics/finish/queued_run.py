"""One run of a Slurm node's queue, from its sampler's end to the removal of its folder."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged, to_json
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner
from gpu_metrics.finish.duties import ON_SUMMARY, STORE, OwnersFilesDuty
from gpu_metrics.finish.gathering import Gathering
from gpu_metrics.finish.pipeline import Debt, EndedRun, finish_run, revise_alone
from gpu_metrics.finish.site_store import FACTS, SiteFinisher, exit_if_store_hangs
from gpu_metrics.model import hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.login import read_login
from gpu_metrics.schedulers.slurm.client.client import SlurmClient
from gpu_metrics.schedulers.slurm.last_part import last_part, log_survived_restart
from gpu_metrics.schedulers.slurm.lookup import controller_facts, settled_facts
from gpu_metrics.schedulers.slurm.node_state import DISK_TIMEOUT_S, RunFolder
from gpu_metrics.store.archive import archived_run_of
from gpu_metrics.store.layout import STORE_TIMEOUT_S
from gpu_metrics.store.ledger import Ledger
from gpu_metrics.store.open_runs import CHECKPOINT, PART, OpenRun

# A launcher that has written nothing after this long has died.
ABANDONED_AFTER_S = 600
NO_STORE = "The site's store could not be reached. A fuller report will replace this one."

# `waiting` is for the job's other nodes. `passed` is a run that had nothing to finish.
State = Literal["waiting", "finished", "passed"]


class QueuedRun:
    """The caller holds the folder's lock. Whatever a method raises leaves the run queued."""

    def __init__(self, folder: RunFolder, finisher_for: Callable[[str], SiteFinisher]) -> None:
        self.folder = folder
        self._finisher_for = finisher_for
        self._gathering: Gathering | None = None

    def hand_in(self) -> State:
        """Drops this node's part in the store. It makes no call to slurmdbd."""
        folder = self.folder
        is_first_try = not folder.ended_mark.exists()
        ended_s = clock.monotonic_s() - folder.ended_s_ago()
        folder.end_sampler()
        if not folder.allocation_file.exists():
            if folder.done_mark.exists() or clock.monotonic_s() - ended_s > ABANDONED_AFTER_S:
                folder.remove()
            elif is_first_try:
                log.warn(f"job {folder.job_id} is not measured: its launcher died or hung")
            return "passed"
        try:
            self._allocation = allocation = folder.read_allocation()
        except Damaged as damage:
            log.warn(f"job {folder.job_id}: {damage}; it is kept in {folder.set_aside()}")
            return "passed"
        if folder.done_mark.exists():
            return self._leave_queue("finished")

        part = None
        if not folder.stored_mark.exists():
            part = last_part(folder, allocation, log.warn if is_first_try else lambda _: None)
            if is_first_try:
                log_survived_restart(part, allocation)
        self._owner = Owner(allocation["job"], read_login(folder), folder.reported_mark.exists())
        # As the config is now, which may have been mended since the Prolog.
        self._finisher = self._finisher_for(allocation["job"]["cluster"])
        self._open_run = OpenRun.of(allocation["job"], self._finisher.settings.store_spec())
        if part is None:
            return "waiting"
        if not self._drop(part):
            return self._leave_queue("passed")
        self._gathering = Gathering(self._open_run, part, ended_s, self._finisher)
        with exit_if_store_hangs(folder.job_id, self._finisher.settings):
            is_anothers = self._gathering.is_left_to_first_node()
        return self._leave_queue("finished") if is_anothers else "waiting"

    def advance(self, *, waits: bool) -> State:
        """After `hand_in`, and again for as long as the run is waiting."""
        with exit_if_store_hangs(self.folder.job_id, self._finisher.settings):
            if self._gathering is None:
                debts = self._finisher.settle(self._open_run, self._owner, waits=waits)
            elif (move := self._gathering.next_move()) == "wait":
                return "waiting"
            elif move == "merge":
                debts = self._finisher.merge_open_run(self._open_run, self._owner)
            else:
                debts = []
        self._stay_for(debts)
        return self._leave_queue("finished")

    def _stay_for(self, debts: list[Debt]) -> None:
        """Any host can ask for facts and run on_summary, but the owner's files are best done here.

        So the run stays while its token is owed too, since that brings a corrected report.
        """
        for debt in debts:
            if debt.duty == ON_SUMMARY and debt.is_fault and self._gathering:
                job_id = self.folder.job_id
                log.warn(f"job {job_id}: {debt.problem}; `gpu-metrics sweep` tries it again")
        own_debts = [debt for debt in debts if debt.duty not in (FACTS, ON_SUMMARY)]
        if own_debts and own_debts[0].duty != STORE:
            self.folder.stored_mark.touch()
        if own_debts:
            raise Failure(own_debts[0].problem)

    def _drop(self, part: NodePart) -> bool:
        """False if the store has the run already."""
        store = f"the store {self._open_run.user.store['root']}"
        try:
            if self._is_missed() and in_time(lambda: self._is_known(part), STORE_TIMEOUT_S, store):
                return False
            self._log_if_missed()
            content = to_json(part)
            in_time(lambda: self._open_run.put(part["node"], PART, content), STORE_TIMEOUT_S, store)
        except (Failure, OSError):
            with suppress(Failure, OSError):
                self._report_without_store(part, self._finisher.settings)
            raise
        return True

    def _is_missed(self) -> bool:
        return self.folder.missed_file.exists() and not self.folder.logged_mark.exists()

    def _is_known(self, part: NodePart) -> bool:
        """An Epilog also finds no sampler after a reboot, or if the sampler had given up on it."""
        earlier = archived_run_of(self._open_run.user, part, submit=None)
        if earlier and any(gpu["node"] == part["node"] for gpu in earlier.summary["gpus"]):
            return True
        return not self._open_run.lacking([part["node"]], (PART, CHECKPOINT))

    def _log_if_missed(self) -> None:
        if self._is_missed():
            folder = self.folder
            log.warn(f"job {folder.job_id} was not measured: {folder.missed_file.read_text()}")
            folder.logged_mark.touch()

    def _report_without_store(self, part: NodePart, settings: Settings) -> None:
        """The parts of several nodes can meet only in the store, but one node has its whole job."""
        job = self._owner.job
        is_whole = hostlist.count(job["nodes"]) == 1 and not self.folder.missed_file.exists()
        if job["report_dir"] is None or not is_whole or self.folder.reported_mark.exists():
            return
        self.folder.reported_mark.touch()
        # Not from accounting: the turns that spare slurmdbd are taken through the store.
        client = SlurmClient()
        facts = settled_facts(client, part, controller_facts(client, part))
        outcome = revise_alone(EndedRun([part], facts, [NO_STORE]), settings)
        finish_run(outcome, [OwnersFilesDuty(self._owner, settings)], Ledger())

    def _leave_queue(self, state: State) -> State:
        self.folder.done_mark.touch()
        if spare := self._allocation["spare_folder"]:
            in_time(RunFolder(Path(spare)).remove, DISK_TIMEOUT_S, spare)
        self.folder.remove()
        return state
