"""Finishes runs in the site's store, under their claims. What is left owed goes in a ledger."""

from contextlib import AbstractContextManager

from gpu_metrics.base import clock, log
from gpu_metrics.base.breaker import Breaker
from gpu_metrics.base.units import some_of
from gpu_metrics.base.waiting import exit_if_stuck
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner
from gpu_metrics.finish.duties import (
    FILES,
    ON_SUMMARY,
    RECORD,
    STORE,
    OnSummaryDuty,
    OwnersFilesDuty,
    RecordDuty,
    StoreDuty,
)
from gpu_metrics.finish.earlier import (
    add_earlier_runs,
    is_later_run_stored,
    ledger_of,
    owed_run,
    with_earlier,
)
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.finish.pipeline import DAY_S, Debt, Duty, EndedRun, finish_run, revise
from gpu_metrics.model import hostlist
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.schedulers.ending import Answer, Ending
from gpu_metrics.store.archive import ArchivedRun, archived_run_of
from gpu_metrics.store.claim import HOLDER_DEADLINE_S, claimed
from gpu_metrics.store.ledger import Ledger, LedgerFile
from gpu_metrics.store.open_runs import LEFT, PART, OpenRun

FACTS = "facts"
# Where no token waits for them. A site may have no route to its accounting at all.
FACTS_PATIENCE_S = DAY_S
NO_ACCOUNTING = "Accounting did not answer, so the job's steps and CPU use are not known."


def exit_if_store_hangs(job_id: str, settings: Settings) -> AbstractContextManager[None]:
    """Ends a process that a hung store holds for longer than any run's work can take."""
    line = f"job {job_id} stays queued: the store {settings.store} stopped answering"
    return exit_if_stuck(HOLDER_DEADLINE_S + 60, lambda: log.warn(line))


class SiteFinisher:
    """For one cluster. Each method is safe to repeat, and returns what the run still owes.

    `own` is the owner as this node's Prolog saw her, which is trusted above the store's copy.
    """

    def __init__(self, settings: Settings, ending: Ending) -> None:
        self.settings, self.ending = settings, ending
        self._on_summary_breaker = Breaker()

    def merge_open_run(self, open_run: OpenRun, own: Owner | None = None) -> list[Debt]:
        """From the parts that its nodes have dropped. They stay there until they are stored."""
        nodes = hostlist.expand(own.job["nodes"]) if own else []
        seen: set[str] = set()
        while True:
            with claimed(open_run):
                files = open_run.read(nodes, open_run.set_aside)
                seen |= files.keys()
                debts = self._merge(open_run, files, own) if files else self._settle(open_run, own)
                open_run.clear_marks()
            # A node that came meanwhile has left its part to us.
            late = {name for name in open_run.names() if name.endswith(PART)} - seen
            if not late:
                return debts
            seen |= late

    def merge_given(self, open_run: OpenRun, run: EndedRun) -> list[Debt]:
        """From parts that came another way."""
        open_run.prepare()
        with claimed(open_run):
            earlier = archived_run_of(open_run.user, run.parts[0], run.facts.submit)
            debts = self._revise(open_run, run, Answer(run.facts), earlier, own=None)
            open_run.clear_marks()
        return debts

    def settle(self, open_run: OpenRun, own: Owner | None = None, *, waits: bool) -> list[Debt]:
        """Tries again what a stored run owes. It merges again only if new facts have come."""
        open_run.prepare()
        with claimed(open_run):
            debts = self._settle(open_run, own, waits)
            open_run.clear_marks()
        return debts

    def _merge(
        self, open_run: OpenRun, files: dict[str, NodePart], own: Owner | None
    ) -> list[Debt]:
        newest = max(files.values(), key=lambda part: part["started_at"])
        answer = self.ending.ask(newest, None, waits=True)
        if answer.goes_on:
            for name in files:
                if name.endswith(PART):
                    open_run.put(files[name]["node"], LEFT, b"")
            return []
        facts = answer.facts
        # Leftovers of an earlier job with this id wait for a turn of their own.
        not_before = min(facts.submit or 0, newest["started_at"]) - MAX_CLOCK_SKEW_S
        files = {name: part for name, part in files.items() if part["updated_at"] >= not_before}
        parts = list(files.values())
        if _may_lack_gpus(parts):
            facts = facts._replace(gpu_count=self.ending.gpu_count(open_run.job_id))

        earlier = archived_run_of(open_run.user, newest, facts.submit)
        if own is None and self._is_alone_and_not_first(parts, earlier):
            debts = self._store_only(open_run, EndedRun(parts, facts), earlier)
        else:
            handed_in = {part["node"] for name, part in files.items() if name.endswith(PART)}
            run = EndedRun(parts, facts)
            debts = self._revise(open_run, run, answer, earlier, own, handed_in)
        if all(debt.duty != STORE for debt in debts):
            # Checkpoints first: one that was left alone would wait for its part.
            open_run.remove([name for name in open_run.names() if name.endswith(LEFT)])
            open_run.remove(sorted(files, key=lambda name: name.endswith(PART)))
        return debts

    def _revise(
        self,
        open_run: OpenRun,
        run: EndedRun,
        answer: Answer,
        earlier: ArchivedRun | None,
        own: Owner | None,
        handed_in: set[str] | None = None,
    ) -> list[Debt]:
        run = with_earlier(run, earlier, are_facts_whole=answer.problem is None)
        if answer.problem and run.facts.step_count is None:
            run = run._replace(notes=[*run.notes, NO_ACCOUNTING])
        outcome = revise(run, self.settings)
        add_earlier_runs(outcome.summary, open_run.user, earlier)
        if earlier is None and handed_in is not None:
            _log_gaps(outcome, handed_in)
        ledger = ledger_of(open_run, RunKey.of_summary(outcome.summary), earlier)
        ledger.lacks_facts |= bool(answer.problem)
        store = StoreDuty(open_run.user, run.facts, self.settings, earlier)
        return self._deliver(open_run, outcome, store, answer, ledger, own)

    def _settle(self, open_run: OpenRun, own: Owner | None, waits: bool = True) -> list[Debt]:
        earlier = owed_run(open_run)
        if earlier is None:
            return []
        ledger = ledger_of(open_run, earlier.key(), earlier)
        parts, facts = earlier.newest_sources()
        needs_gid = own is None and ledger.owes(FILES) and parts[0]["job"]["report_dir"]
        answer = Answer(JobFacts())
        if ledger.lacks_facts or ledger.owes(RECORD) or needs_gid:
            answer = Answer(JobFacts(), self.ending.outage())
            if not answer.problem:
                answer = self.ending.ask(parts[0], facts.submit, waits=waits)
        # The parts are ahead of the summary if a finisher was killed between the two.
        if ledger.owes(STORE) or (ledger.lacks_facts and not answer.problem):
            del parts
            return self._revise(open_run, EndedRun([], answer.facts), answer, earlier, own)
        store = StoreDuty(open_run.user, facts, self.settings, earlier)
        return self._deliver(open_run, Outcome(earlier.summary, parts), store, answer, ledger, own)

    def _deliver(
        self,
        open_run: OpenRun,
        outcome: Outcome,
        store: StoreDuty,
        answer: Answer,
        ledger: Ledger,
        own: Owner | None,
    ) -> list[Debt]:
        settings, file = self.settings, LedgerFile(open_run)
        duties: list[Duty] = [store]
        if (own.job if own else outcome.parts[0]["job"])["report_dir"] is not None:
            owner = own or _confirmed_owner(open_run, outcome.parts[0], answer.gid)
            if own and own.has_stopgap_report:
                ledger.delivered.pop(FILES, None)
            is_correction_from_afar = own is None and FILES in ledger.delivered
            is_requeued = answer.is_requeued or is_later_run_stored(open_run, outcome.summary)
            duties.append(
                OwnersFilesDuty(owner, settings, store, is_correction_from_afar, is_requeued)
            )
        duties.append(RecordDuty(answer, settings))
        replaces = ledger.delivered.get(ON_SUMMARY)
        duties.append(OnSummaryDuty(store, settings, self._on_summary_breaker, replaces))

        debts = finish_run(outcome, duties, ledger, file.write)
        if all(debt.duty != STORE for debt in debts):
            debts += _facts_owed(open_run, ledger, answer, debts)
            ledger.lacks_facts = any(debt.duty == FACTS for debt in debts)
        if debts:
            ledger.problem = debts[0].problem
            file.write(ledger)
        else:
            file.remove()
        return debts

    def _is_alone_and_not_first(self, parts: list[NodePart], earlier: ArchivedRun | None) -> bool:
        """In a store that is not shared, claims would not keep each node from the record."""
        seen = {part["node"] for part in parts}
        seen |= {gpu["node"] for gpu in earlier.summary["gpus"]} if earlier else set()
        node_list = parts[0]["job"]["nodes"]
        nodes = hostlist.expand(node_list)
        if len(seen) > 1 or nodes[0] in seen:
            return False
        with_gpus = self.ending.nodes_with_gpus(node_list)
        if with_gpus is not None:
            nodes = [node for node in nodes if node in with_gpus]
        return seen.isdisjoint(nodes[:1])

    def _store_only(
        self, open_run: OpenRun, run: EndedRun, earlier: ArchivedRun | None
    ) -> list[Debt]:
        log.inform(
            f"job {open_run.job_id}: only {run.parts[0]['node']} is in this store, "
            "which may not be shared; the record is left to the job's first node"
        )
        run = with_earlier(run, earlier)
        store = StoreDuty(open_run.user, run.facts, self.settings, earlier)
        outcome = revise(run, self.settings)
        add_earlier_runs(outcome.summary, open_run.user, earlier)
        return finish_run(outcome, [store], Ledger())


def _facts_owed(open_run: OpenRun, ledger: Ledger, answer: Answer, debts: list[Debt]) -> list[Debt]:
    if not (ledger.lacks_facts and answer.problem):
        return []
    is_token_owed = any(debt.duty == RECORD for debt in debts)
    if is_token_owed or clock.epoch_s() - ledger.revised_at < FACTS_PATIENCE_S:
        return [Debt(FACTS, answer.problem, is_fault=False)]
    log.inform(f"job {open_run.job_id}: no steps or CPU use, given up: {answer.problem}")
    return []


def _may_lack_gpus(parts: list[NodePart]) -> bool:
    with_gpus = {part["node"] for part in parts if part["gpus"]}
    return not with_gpus.issuperset(hostlist.expand(parts[0]["job"]["nodes"]))


def _confirmed_owner(open_run: OpenRun, part: NodePart, schedulers_gid: int | None) -> Owner | None:
    """The store's owner is not root, so its word alone must not choose whom we write files as."""
    job = part["job"]
    if schedulers_gid is None or job["uid"] != open_run.user.uid:
        return None
    return Owner({**job, "gid": schedulers_gid})


def _log_gaps(outcome: Outcome, handed_in: set[str]) -> None:
    """A node that handed in a part has told of its own faults."""
    summary = outcome.summary
    job, nodes = f"job {summary['job']['id']}", summary["nodes"]
    if silent := [node for node in nodes["missing"] + nodes["partial"] if node not in handed_in]:
        log.warn(f"{job}: reported without the last figures of {some_of(silent)}, which is silent")
    began = min(part["started_at"] for part in outcome.parts)
    if (
        summary["job"]["state"] == "CANCELLED"
        and from_rfc3339(summary["job"]["end"] or summary["updated_at"]) <= began
    ):
        log.inform(f"{job} ended during its Prolog, or just after; there was little to measure")
    if suspended_s := summary["job"]["suspended_s"]:
        log.inform(
            f"{job} was suspended for {suspended_s:.0f} s; its figures may include others' work"
        )
