"""What must hold after a piece of the soak. Each check yields a line for each breach.

The truth is Slurm's accounting, the stand-in's load, and each job's own word on its GPUs.
"""

import json
import re
from collections import Counter, defaultdict

from tests.soak.jobs import FAILURE_STATUS, kind_of
from tests.standin import BUSY_W, IDLE_W
from tests.truth import SAMPLE_S, window

# Slurm's times are whole seconds.
SLURM_TICK_S = 1
# A GPU counts until the Epilog. The manual promises a note where that is later than this.
EPILOG_LAG_S = 5
# A slurmctld that has just started has yet to hear from its nodes.
REGISTERING_S = 10


def breaches(evidence):
    """For each promise, the lines that tell where it was broken."""
    return {promise: list(check(evidence)) for promise, check in CHECKS.items()}


def measured_runs(evidence):
    return [run for run in evidence.runs if kind_of(run["JobName"]).is_measured]


def _named(run):
    return f"job {run['JobIDRaw']} ({run['JobName']}, {run.state})"


def _harmed_jobs(evidence):
    last_rows = [run.rows[-1] for run in evidence.runs if run.is_last]
    counts = Counter(row["JobName"] for row in last_rows)
    refused = refused_submissions(evidence)
    for name, submission in evidence.submissions.items():
        if counts[name] != submission.kind.jobs and name not in refused:
            yield f"{name} has {counts[name]} jobs in accounting, not {submission.kind.jobs}"
    for run in evidence.runs:
        if not has_ended_as_meant(run) and not _met_a_restart(run, evidence):
            yield f"{_named(run)} was not meant to end so, with {run['ExitCode']}"


def refused_submissions(evidence):
    """The names of those that slurmctld, just after a restart, took to fit no node."""
    job_ids = re.findall(r"JobId=(\d+) never runnable", evidence.text("log/slurmctld"))
    starts = [fault["to"] for fault in evidence.faults if fault["fault"] == "slurmctld"]
    return {
        row["JobName"]
        for row in evidence.accounting_rows()
        if row["JobIDRaw"] in job_ids
        and not row["AllocTRES"]
        and any(-SLURM_TICK_S <= int(row["Submit"]) - start <= REGISTERING_S for start in starts)
    }


def has_ended_as_meant(run):
    kind = kind_of(run["JobName"])
    if not run.is_last:
        return run.state == "REQUEUED" and "requeue" in kind.script
    status = {"COMPLETED": "0:0", "FAILED": f"{FAILURE_STATUS}:0"}.get(kind.state, run["ExitCode"])
    return (run.state, run["ExitCode"]) == (kind.state, status)


def _met_a_restart(run, evidence):
    """Slurm itself fails a launch or a step on a node whose slurmd is down.

    The components of a heterogeneous job fail together.
    """
    leader = run["JobID"].partition("+")[0]
    components = [each for each in evidence.runs if each["JobID"].startswith(f"{leader}+")]
    nodes = {node for each in (run, *components) for node in _nodes_of(each)}
    return any(
        fault["fault"] == "slurmd"
        and fault["hosts"][0] in nodes
        and fault["from"] - SLURM_TICK_S <= run.end
        and run.start <= fault["to"] + SLURM_TICK_S
        for fault in evidence.faults
    )


def _nodes_of(run):
    return run.rows[0]["NodeList"].replace("wide[1-2]", "wide1,wide2").split(",")


def _drained_nodes(evidence):
    yield from (line for line in evidence.lines("nodes") if line.split()[1] != "idle")
    # One may have been resumed since.
    for line in evidence.lines("log/slurmctld"):
        if re.search("drain|(prolog|epilog) (error|fail)", line, re.IGNORECASE):
            yield line


def _leftovers(evidence):
    yield from evidence.lines("processes") + evidence.lines("left")


def _missing_summaries(evidence):
    for summary in evidence.strays:
        yield f"job {summary['job']['id']} has a summary of a run that accounting lacks"
    for run in evidence.runs:
        wanted = int(kind_of(run["JobName"]).is_measured)
        if len(run.summaries) != wanted and not is_unseen_launch(run, evidence):
            yield f"{_named(run)} has {len(run.summaries)} summaries, not {wanted}"


def is_unseen_launch(run, evidence):
    """A run of no length, whose launch failed as its slurmd stopped. No hook need hear of it."""
    has_failed_at_once = run.state == "NODE_FAIL" and run.start == run.end
    return has_failed_at_once and not run.summaries and _met_a_restart(run, evidence)


def _wrong_tokens(evidence):
    for run in evidence.runs:
        tokens = re.findall(r"gm1:(\S+)", run["AdminComment"])
        wanted = int(run.is_last and kind_of(run["JobName"]).is_measured)
        if len(tokens) != wanted:
            yield f"{_named(run)} has {len(tokens)} tokens, not {wanted}"
        elif tokens and run.summaries and not _token_agrees(tokens[0], run.summaries[0]):
            yield f"{_named(run)} has a token that is not its summary's: {tokens[0]}"


def _token_agrees(token, summary):
    pairs = {key: float(value) for key, value in re.findall(r"(\w+)=([\d.]+)", token)}
    totals = summary["totals"]
    for key, field in (("util", "util_mean_pct"), ("cov", "coverage_pct")):
        if pairs.get(key) != (None if totals[field] is None else round(totals[field])):
            return False
    if totals["gpu_hours"] is None:
        return "gpu_h" not in pairs
    gpu_hours = pairs["gpu_h"] * pairs.get("rows", 1)
    is_close = abs(gpu_hours - totals["gpu_hours"]) <= 0.001 * gpu_hours + 1e-8
    return is_close and pairs["nodes_seen"] == summary["nodes"]["reported"]


def _undelivered(evidence):
    reported = set()
    for file in evidence.folder.glob("home/**/gpu-metrics-*.json"):
        reported.add(json.loads(file.read_text()).get("revision"))
    for run in evidence.runs:
        for summary in run.summaries:
            if summary["revision"] not in evidence.handed:
                yield f"{_named(run)}: on_summary did not get its last revision"
            has_report = evidence.submissions[run["JobName"]].has_report
            # Only the Prolog is told of the flag.
            if has_report and is_sampled(summary) and summary["revision"] not in reported:
                yield f"{_named(run)}: its owner's files are not of its last revision"


def is_sampled(summary):
    return any(gpu["measured_s"] or gpu["mem_measured_s"] for gpu in summary["gpus"])


def _wrong_figures(evidence):
    work_on = defaultdict(list)
    for work in evidence.work:
        for minor in work.minors:
            work_on[work.node, minor].append(work)
    for run in evidence.runs:
        for summary in run.summaries:
            lines = [*_against_accounting(summary, run, evidence)]
            lines += _against_work(summary, run, evidence)
            for gpu in summary["gpus"]:
                lines += _against_load(gpu, summary, evidence, work_on)
            yield from (f"{_named(run)}: {line}" for line in lines)


def _against_accounting(summary, run, evidence):
    job, totals = summary["job"], summary["totals"]
    told = {"state": run.state, "name": run["JobName"], "uid": int(run["UID"])}
    for field, value in told.items():
        if job[field] != value:
            yield f"{field} is {job[field]}, and in accounting {value}"
    if not summary["final"]:
        yield "the summary is not final"
    is_whole = all(gpu["sharing"] == "none" for gpu in summary["gpus"]) and run.gpu_s is not None
    if not is_whole:
        return
    held_s = 3600 * (totals["gpu_hours"] or 0)
    over_s = round(
        (held_s - run.gpu_s - _unaccounted_gpu_s(run, evidence)) / (totals["gpus"] or 1), 2
    )
    noted = re.search(r"released (\d+) s after", " ".join(summary["notes"]))
    is_noted = noted and abs(int(noted[1]) - over_s) < 1
    if over_s < -SLURM_TICK_S or (over_s > EPILOG_LAG_S and not is_noted):
        yield f"{held_s:.2f} GPU-seconds, and in accounting {run.gpu_s}"
    measured_s = sum(gpu["measured_s"] for gpu in summary["gpus"])
    if held_s and totals["coverage_pct"] > 100 * measured_s / held_s + 0.2:
        yield f"coverage is {totals['coverage_pct']}%, with {measured_s} of {held_s} s measured"


def _unaccounted_gpu_s(run, evidence):
    """If accounting hears of a start only after a resize, it never has the node that left."""
    if len(run.rows) == 1:
        return 0
    works = (work for work in evidence.work if work.job_id == run["JobIDRaw"])
    gpu_count = sum(len(work.minors) for work in works if work.node not in _nodes_of(run))
    return gpu_count * (int(run.rows[0]["End"]) - run.start)


def _against_work(summary, run, evidence):
    """Each GPU that the job worked on is in the summary to the end, or the summary says why not."""
    nodes = summary["nodes"]
    for work in evidence.work:
        if work.job_id != run["JobIDRaw"] or not run.start <= work.start <= run.end + SLURM_TICK_S:
            continue
        if work.node in nodes["missing"]:
            continue
        gpus = {gpu["uuid"]: gpu for gpu in summary["gpus"] if gpu["node"] == work.node}
        is_told = f"{work.node}: The job was not measured" in " ".join(summary["notes"])
        if not gpus and (is_told or work.node in nodes["partial"]):
            continue
        for minor in work.minors:
            gpu = gpus.get(evidence.stand_ins[work.node].uuid(int(minor)))
            if gpu is None and None not in gpus:
                yield f"GPU {minor} of {work.node} is not in the summary"
            is_cut_short = gpu and gpu["measured_s"] and window(gpu)[1] < work.end - SLURM_TICK_S
            if is_cut_short and work.node not in nodes["partial"]:
                yield f"GPU {minor} of {work.node} stops early, and nothing says so"


def _against_load(gpu, summary, evidence, work_on):
    for field in ("util_mean_pct", "energy_j", "mem_peak_mib"):
        if gpu[field] is None and not gpu["unavailable"].get(field):
            yield f"{field} is null with no reason"
    if gpu["sharing"] != "none":
        yield from _against_shared_load(gpu)
    if gpu["sharing"] != "none" or gpu["uuid"] is None:
        return
    stand_in, (start, end) = evidence.stand_ins[gpu["node"]], window(gpu)
    minor = stand_in.minor(gpu["uuid"])
    if gpu["measured_s"] > end - start + SAMPLE_S:
        yield f"{gpu['measured_s']} s are called measured, between readings {end - start} s apart"
    for work in work_on[gpu["node"], str(minor)]:
        is_anothers = work.job_id != summary["job"]["id"] and not summary["job"]["suspended_s"]
        if is_anothers and min(end, work.end) > max(start, work.start):
            yield f"GPU {minor} was read while job {work.job_id} had it"
    if end <= start:
        return
    busy_s = stand_in.true_busy_s(minor, start, end)
    if gpu["util_mean_pct"] is not None and "util_mean_pct" not in gpu["estimated"]:
        found_s = gpu["util_mean_pct"] / 100 * gpu["measured_s"]
        # One point, and the driver's sample that straddles an end. What was not measured is told.
        slack_s = 0.01 * (end - start) + SAMPLE_S
        unmeasured_s = max(end - start - gpu["measured_s"], 0)
        if not busy_s - unmeasured_s - slack_s <= found_s <= busy_s + slack_s:
            yield f"GPU {minor} was busy for {busy_s:.2f} s, not {found_s:.2f}"
    if gpu["energy_j"] is not None and "energy_j" not in gpu["estimated"]:
        true_j = IDLE_W * (end - start) + (BUSY_W - IDLE_W) * busy_s
        if abs(gpu["energy_j"] - true_j) > 0.01 * true_j + BUSY_W * SAMPLE_S:
            yield f"GPU {minor} drew {true_j:.0f} J, not {gpu['energy_j']:.0f}"
    has_outsiders = f"{gpu['uuid']}: processes outside the job" in " ".join(summary["notes"])
    if gpu["mem_peak_mib"] is not None and not has_outsiders:
        yield from _against_memory(gpu, minor, stand_in)


def _against_shared_load(gpu):
    for field in ("util_mean_pct", "energy_j"):
        if gpu[field] is not None and field not in gpu["estimated"]:
            yield f"{field} of a shared card is not marked as an estimate"


def _against_memory(gpu, minor, stand_in):
    """Memory is read at each wake, so only what is held for longer than that must be seen."""
    start, end = window(gpu)
    spells = [spell for file in stand_in.load_files(minor) for spell in _spells(file, start, end)]
    most_mib = max((mib for mib, length_s in spells if length_s > 0), default=0)
    lasting_mib = max((mib for mib, length_s in spells if length_s > 10), default=0)
    if not lasting_mib <= gpu["mem_peak_mib"] <= most_mib:
        yield f"GPU {minor} held up to {most_mib} MiB, not {gpu['mem_peak_mib']}"


def _spells(load_file, start, end):
    """Each amount of memory that the load held, with how long it did between those times."""
    changes = [line.split() for line in load_file.read_text().splitlines()]
    times = [start, *(min(max(float(change[0]), start), end) for change in changes), end]
    held_mib = [0, *(float(change[3]) for change in changes)]
    return [
        (mib, until - since) for mib, since, until in zip(held_mib, times, times[1:], strict=False)
    ]


CHECKS = {
    "No job is harmed": _harmed_jobs,
    "No node drains": _drained_nodes,
    "No process or queued work is left": _leftovers,
    "Every run has its summary": _missing_summaries,
    "Every last run has exactly one token": _wrong_tokens,
    "Report files and on_summary have the last revision": _undelivered,
    "No figure is wrong without saying so": _wrong_figures,
}
