"""What a piece of the soak leaves: saved from its cluster, and read back for the checks."""

import json
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tests.cluster import NVML_ORDER
from tests.soak.jobs import Submission
from tests.soak.site import EXPORT, GPU_NODES, STORE
from tests.standin import Card, StandIn

_FIELDS = "JobIDRaw,JobID,JobName,UID,State,ExitCode,Submit,Start,End,Suspended,AllocTRES,NodeList"
_NODE_FOLDERS = ("/run/gpu-metrics", "/run/gpu-metrics-marks", "/var/lib/gpu-metrics/state")
_QUEUED = {
    "/run/gpu-metrics": ("[0-9]*", "node/runs/*", "node/missed/[0-9]*"),
    "/run/gpu-metrics-marks": ("*",),
    "/var/lib/gpu-metrics/state": ("runs/*",),
}


def queued_runs(cluster):
    """For each node that has any, the files of runs that it is not done with."""
    found = defaultdict(list)
    for node in GPU_NODES:
        for top, patterns in _QUEUED.items():
            for pattern in patterns:
                for path in cluster.path(top, node).glob(pattern):
                    found[node].append(f"{top}/{path.relative_to(cluster.path(top, node))}")
    return found


def left_behind(cluster):
    left = [f"{node}: {path}" for node, paths in queued_runs(cluster).items() for path in paths]
    export = cluster.path(EXPORT)
    in_store = [*export.glob("*/*/open/*"), *export.glob("*/*/owed/[0-9]*")]
    return left + [f"the store: {path.relative_to(export)}" for path in in_store]


def save(cluster, folder):
    folder.mkdir(parents=True)
    # Nothing may have been written in the bare mount point.
    bare = cluster.run(f"umount -cl {STORE}; ls -A {STORE}; mount --bind {EXPORT} {STORE}")
    sacct = f"SLURM_TIME_FORMAT=%s sacct -aPXD -S now-1days -o {_FIELDS},AdminComment"
    texts = {
        "accounting": cluster.run(sacct),
        "nodes": cluster.run("sinfo -h -N -o '%N %T %E' | sort -u"),
        "processes": cluster.our_processes(),
        "left": "".join(f"{line}\n" for line in left_behind(cluster)) + bare,
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    copies = {"store": cluster.path(EXPORT), "home": cluster.path("/home")}
    copies |= {name: cluster.path(f"/srv/{name}") for name in ("log", "gpus")}
    for node in queued_runs(cluster):
        copies[f"run-of-{node}"] = cluster.path("/run/gpu-metrics", node)
    for name, source in copies.items():
        subprocess.run(["cp", "-a", f"{source}/.", folder / name], check=True)


class Work(NamedTuple):
    """A job's own word that it had these GPUs."""

    job_id: str
    node: str
    start: float
    end: float
    minors: list


@dataclass
class Run:
    """One run of a job, as accounting has it. A resized one has a row for each size."""

    rows: list
    is_last: bool = True
    summaries: list = field(default_factory=list)

    def __getitem__(self, column):
        return self.rows[-1][column]

    @property
    def start(self):
        """Accounting can lose the start of a run that is soon requeued."""
        first = self.rows[0]
        return int(first["Start"] if first["Start"].isdecimal() else first["Submit"])

    @property
    def end(self):
        return int(self["End"])

    @property
    def state(self):
        return self["State"].split()[0]

    @property
    def gpu_s(self):
        """None where accounting cannot say, as for shards and MPS."""
        counts = [re.search(r"gres/gpu=(\d+)", row["AllocTRES"]) for row in self.rows]
        if not (all(counts) and self.rows[0]["Start"].isdecimal()):
            return None
        total = 0
        for row, count in zip(self.rows, counts, strict=True):
            minutes, seconds = map(int, row["Suspended"].split(":")[1:])
            start = max(int(row["Submit"]), int(row["Start"]))
            total += int(count[1]) * (int(row["End"]) - start - 60 * minutes - seconds)
        return total


class Evidence:
    def __init__(self, folder):
        self.folder = folder
        notes = json.loads((folder / "piece.json").read_text())
        self.faults, self.aged_claims = notes["faults"], notes["aged_claims"]
        self.submissions = {each[0]: Submission(*each) for each in notes["submissions"]}
        self.stand_ins = {node: _SavedStandIn(folder / "gpus" / node) for node in NVML_ORDER}
        self.handed = set(re.findall(r'"(\w+)$', self.text("log/handed"), re.MULTILINE))
        self.work = [
            Work(job_id, node, float(start), float(end), minors)
            for job_id, node, start, end, *minors in map(str.split, self.lines("log/work"))
        ]
        self.runs = self._read_accounting()
        self.strays = self._match_summaries()

    def text(self, name):
        return (self.folder / name).read_text(errors="replace")

    def lines(self, name):
        return self.text(name).splitlines()

    def accounting_rows(self):
        header, *lines = (line.split("|") for line in self.lines("accounting"))
        return [dict(zip(header, line, strict=True)) for line in lines]

    def _read_accounting(self):
        runs_of = defaultdict(list)
        rows = sorted(self.accounting_rows(), key=lambda row: int(row["Submit"]))
        last_rows = {row["JobIDRaw"]: row for row in rows}
        for row in rows:
            runs, last = runs_of[row["JobIDRaw"]], last_rows[row["JobIDRaw"]]
            # Accounting may never end the first row of a job that shrank during an outage.
            if row["JobName"].startswith("shrunk.") and row is not last and row["End"] == "Unknown":
                row |= {"State": "RESIZING", "End": last["Submit"]}
            if not (row["End"].isdecimal() and row["AllocTRES"]):
                continue
            if runs and runs[-1].state == "RESIZING":
                runs[-1].rows.append(row)
            else:
                runs.append(Run([row]))
        for runs in runs_of.values():
            for run in runs[:-1]:
                run.is_last = False
        return [run for runs in runs_of.values() for run in runs]

    def _match_summaries(self):
        """A job's nth run in accounting is its restart n. Returns those that are of no run."""
        runs_of, strays = defaultdict(list), []
        for run in self.runs:
            runs_of[run["JobIDRaw"]].append(run)
        for file in self.folder.glob("store/*/*/*/*/summary.json"):
            if not file.parent.parent.is_symlink():
                summary = json.loads(file.read_text())
                runs, restart = runs_of[summary["job"]["id"]], summary["job"]["restart"]
                (runs[restart].summaries if restart < len(runs) else strays).append(summary)
        return strays


class _SavedStandIn(StandIn):
    def __init__(self, folder):
        self.folder = folder
        listed = map(str.split, (folder / "gpus").read_text().splitlines())
        self.cards = {int(line[0]): Card(int(line[0]), int(line[1]), line[3]) for line in listed}
