"""Completes one run: merge its parts, store them, deliver the reports and write the record."""

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged
from gpu_metrics.base.text import readable
from gpu_metrics.base.units import some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner, deliver_reports
from gpu_metrics.finish.handover import hand_over, note_if_news
from gpu_metrics.finish.outcome import Outcome, conclude
from gpu_metrics.model import hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.model.token import format_token
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from gpu_metrics.schedulers.slurm.client.record import FieldInUse, write_token
from gpu_metrics.schedulers.slurm.lookup import gpu_count, look_up_ended
from gpu_metrics.store.archive import ArchivedRun, archived_run_of
from gpu_metrics.store.claim import claimed
from gpu_metrics.store.open_runs import DELIVERED, PART, OpenRun
from gpu_metrics.store.turns import turn


def complete(open_run: OpenRun, settings: Settings, own: Owner | None = None) -> str | None:
    """Safe to repeat. If this raises, the parts stay in the open_run for another try.

    `own` has the job as this node's Prolog saw it, which is trusted above the store's copy.
    Returns the problem if only the site's command failed, which is for `sweep` to try again.
    """

    def set_aside(damage: Damaged) -> None:
        log.warn(f"job {open_run.job_id}: {damage}; it is left out, and kept as *.damaged")
        open_run.set_aside(damage)

    user = open_run.user
    with claimed(open_run), commands.accounting_paced_by(lambda: turn(user.store, user.cluster)):
        nodes = hostlist.expand(own.job["nodes"]) if own else []
        if files := open_run.read(nodes, set_aside):
            open_run.remove(_complete_claimed(open_run, files, settings, own))
        open_run.clear_marks()
        return hand_over(open_run, settings)


def _complete_claimed(
    open_run: OpenRun, files: dict[str, NodePart], settings: Settings, own: Owner | None
) -> list[str]:
    """Returns the files that are done with, in the order in which they may go."""
    newest = max(files.values(), key=lambda part: part["started_at"])
    facts, record_row, problem, gid = look_up_ended(newest)
    # Leftovers of an earlier job with this id wait for a turn of their own.
    not_before = min(facts.submit or 0, newest["started_at"]) - MAX_CLOCK_SKEW_S
    files = {name: part for name, part in files.items() if part["updated_at"] >= not_before}
    parts = list(files.values())
    # Checkpoints first: one that was left alone would wait for its part.
    used = sorted(files, key=lambda name: name.endswith(PART))
    if _may_lack_gpus(parts):
        facts = facts._replace(gpu_count=gpu_count(open_run.job_id))

    earlier = archived_run_of(open_run.user, newest, facts.submit)
    if own is None and _is_alone_and_not_first(parts, earlier):
        conclude(open_run.user, parts, facts, settings)
        log.inform(
            f"job {open_run.job_id}: only {newest['node']} is in this store, "
            "which may not be shared; the record is left to the job's first node"
        )
        return used

    note_if_news(open_run, parts, facts, settings)
    outcome = conclude(open_run.user, parts, facts, settings)
    if earlier is None:
        _log_gaps(outcome, {part["node"] for name, part in files.items() if name.endswith(PART)})
    owner = own or _confirmed_owner(open_run, newest, gid)
    if owner and (note := _deliver_once(open_run, outcome, owner, settings)):
        conclude(open_run.user, parts, facts, settings, [note])
    if problem:
        raise Failure(problem)
    if record_row and settings.record_field:
        _write_record(record_row, settings.record_field, outcome)
    return [*used, _delivery_mark(outcome)]


def _may_lack_gpus(parts: list[NodePart]) -> bool:
    with_gpus = {part["node"] for part in parts if part["gpus"]}
    return not with_gpus.issuperset(hostlist.expand(parts[0]["job"]["nodes"]))


def _is_alone_and_not_first(parts: list[NodePart], earlier: ArchivedRun | None) -> bool:
    """Where the store is not shared, neither are claims, and every node would write the record."""
    seen = {part["node"] for part in parts}
    seen |= {gpu["node"] for gpu in earlier.summary["gpus"]} if earlier else set()
    node_list = parts[0]["job"]["nodes"]
    if len(seen) > 1 or hostlist.expand(node_list)[0] in seen:
        return False
    printed = commands.output("sinfo", "--noheader", "--Node", "-n", node_list, "--format=%N %G")
    with_gpus = {line.split()[0] for line in printed.splitlines() if "gpu" in line.split()[-1]}
    return next(filter(with_gpus.__contains__, hostlist.expand(node_list)), None) not in seen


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
        log.inform(f"{job} was suspended for {suspended_s:.0f} s; its figures include that time")


def _confirmed_owner(open_run: OpenRun, part: NodePart, slurms_gid: int | None) -> Owner | None:
    """The store's owner is not root, so its word alone must not choose whom we write files as."""
    job = part["job"]
    if slurms_gid is None or job["uid"] != open_run.user.uid:
        return None
    return Owner({**job, "gid": slurms_gid})


def _delivery_mark(outcome: Outcome) -> str:
    """Named for what it covers, so that a late part brings a new report."""
    return f"{DELIVERED}{len(outcome.parts)}-{sum(part['final'] for part in outcome.parts)}"


def _deliver_once(
    open_run: OpenRun, outcome: Outcome, owner: Owner, settings: Settings
) -> str | None:
    """A note for the summary, if the files could not be written."""
    job, marker = owner.job, _delivery_mark(outcome)
    if job["report_dir"] is None or open_run.has(marker):
        return None
    try:
        replaced = deliver_reports(outcome, settings, owner)
    except Failure as error:
        log.warn(f"job {job['id']}: no report files: {error}")
        return f"The report files could not be written: {readable(str(error))}"
    if replaced:
        names = ", ".join(replaced)
        log.inform(f"job {job['id']}: replaced, and did not open, a link or a pipe named {names}")
    open_run.mark(marker)
    return None


def _write_record(row: JobRow, field: str, outcome: Outcome) -> None:
    try:
        write_token(row, field, format_token(outcome.summary))
    except FieldInUse as error:
        log.warn(f"job {row.raw_id}: no token in {field}: {error}; see record_field")
