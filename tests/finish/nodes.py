"""A Slurm site in one folder: its nodes' queues, its store, a user's home, and the fake Slurm."""

import getpass
import json
import os
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from io import StringIO
from types import SimpleNamespace

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.files import to_json
from gpu_metrics.cli.common import tell
from gpu_metrics.cli.sweep import sweep_all
from gpu_metrics.config.reader import load_settings
from gpu_metrics.finish.queue import finish_after_job
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.model.token import parse_token
from gpu_metrics.schedulers.slurm import adapter, last_part, node_state
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.hook_run import unbound_allocation
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from gpu_metrics.store.setup import create_store
from tests.finish.fake_slurm import FakeSlurm
from tests.parts import part_of, totals_of

HELD_S = 600
CLUSTER = "testing"


class FakeSite:
    def __init__(self, folder, monkeypatch):
        self.folder, self._patch = folder, monkeypatch
        self.store, self.home = folder / "store", folder / "home"
        self.home.mkdir()
        self.slurm = FakeSlurm(folder / "slurm")
        self.logged = []
        self.keys, self._node, self._next_id = {}, None, 100
        monkeypatch.setattr(commands, "spawn", self.slurm.spawn)
        monkeypatch.setattr(adapter.Slurm, "swept_clusters", lambda *_: [CLUSTER])
        for level in ("warn", "inform"):
            monkeypatch.setattr(log, level, self.logged.append)
        # A kill is what these tests try, not a power cut.
        monkeypatch.setattr(os, "fsync", lambda _: None)
        self._handed = folder / "handed"
        self._handed.touch()
        self.configure(on_summary=["/bin/sh", "-c", f"cat >>{self._handed}"])
        create_store(load_settings().store_spec(), getpass.getuser())

    def configure(self, **keys):
        self.keys |= keys
        self.move_to(self._node or "node1")

    def move_to(self, node):
        """This process is on that host from now on."""
        self._node, root = node, self.folder / node
        places = {"HOOK_ROOT": "", "NODE_FOLDER": "node", "RUNS_IN_MEMORY": "node/runs"}
        for name, place in (places | {"MISSED_RUNS": "node/missed"}).items():
            self._patch.setattr(node_state, name, root / "run" / place)
        self._patch.setattr(last_part, "RUNS_IN_MEMORY", node_state.RUNS_IN_MEMORY)
        (root / "state").mkdir(parents=True, exist_ok=True)
        keys = {"store": str(self.store), "state_dir": str(root / "state")}
        keys |= {"store_user": getpass.getuser(), "report": "always", **self.keys}
        (root / "config.yaml").write_text(json.dumps(keys))
        self._patch.setenv("GPU_METRICS_CONFIG", str(root / "config.yaml"))

    def end_job(self, nodes="node1", *, util_pct=40, job_id=None, restart=0, uid=None, **row):
        """A job has just ended. Each node's queue has its run, as the Epilog leaves it."""
        self._next_id += 1
        job_id, uid = job_id or str(self._next_id), os.getuid() if uid is None else uid
        start = int(clock.epoch_s()) - HELD_S
        self.slurm.add_run(job_id, uid, restart, start, start + HELD_S, nodes, **row)
        job = SimpleNamespace(id=job_id, uid=uid, restart=restart, runs={}, parts={})
        told = {"ID": job_id, "UID": uid, "GID": os.getgid(), "NODELIST": nodes}
        told |= {"WORK_DIR": self.home, "RESTART_COUNT": restart, "PARTITION": "gpu"}
        environ = {f"SLURM_JOB_{name}": str(value) for name, value in told.items()}
        for node in hostlist.expand(nodes):
            self.move_to(node)
            settings = load_settings()
            environ |= {"SLURM_CLUSTER_NAME": CLUSTER, "SLURMD_NODENAME": node}
            allocation = unbound_allocation(environ, settings, None, start)
            name = node_state.run_name(job_id, node, start)
            spare = node_state.RunFolder(settings.state_dir / "runs" / name)
            allocation |= {"gpus": [whole_gpu(f"GPU-{node}", 0)], "spare_folder": str(spare.path)}
            part = part_of(node, [totals_of([(HELD_S, util_pct)])], HELD_S)
            part |= {"job": allocation["job"], "started_at": start, "measured_from": start}
            job.parts[node] = part | {"updated_at": start + HELD_S}
            job.runs[node] = node_state.RunFolder(node_state.RUNS_IN_MEMORY / name)
            for folder in (job.runs[node], spare):
                folder.path.mkdir(parents=True)
                folder.write_allocation(allocation)
                folder.write_checkpoint(to_json(job.parts[node]))
        return job

    def put_checkpoint(self, job, node):
        """As that node's sampler does while the job runs."""
        part = job.parts[node] | {"final": False}
        OpenRun.of(part["job"], load_settings().store_spec()).put(node, CHECKPOINT, to_json(part))

    def run_finisher(self, job, node="node1"):
        self.move_to(node)
        finish_after_job([job.runs[node]])

    def finish_job(self, **details):
        job = self.end_job(**details)
        self.run_finisher(job)
        return job

    def sweep(self, host="node1", *, is_timer=False):
        self.move_to(host)
        with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
            is_done = False
            with failure_told(tell):
                is_done, _ = sweep_all(load_settings(), is_timer)
        return SimpleNamespace(is_done=is_done, printed=out.getvalue(), told=err.getvalue())

    @contextmanager
    def store_unmounted(self):
        self.store.rename(self.folder / "away")
        self.store.mkdir()
        yield
        self.store.rmdir()
        (self.folder / "away").rename(self.store)

    def user_folder(self, job):
        return self.store / CLUSTER / str(job.uid)

    def summary_file(self, job):
        (file,) = self.user_folder(job).glob(f"{job.id}/{job.restart}-*/summary.json")
        return file

    def summary(self, job):
        return json.loads(self.summary_file(job).read_text())

    def report_file(self, job, suffix="json"):
        return self.home / f"gpu-metrics-{job.id}.{suffix}"

    def report(self, job):
        return json.loads(self.report_file(job).read_text())

    def token(self, job):
        return parse_token(self.slurm.comment(job.id))

    def handed(self, job):
        """The summaries that on_summary got."""
        summaries = map(json.loads, self._handed.read_text().splitlines())
        return [summary for summary in summaries if summary["job"]["id"] == job.id]

    def queued(self, node="node1"):
        folders = (self.folder / node / place for place in ("run/node/runs", "state/runs"))
        runs = (run for folder in folders for run in folder.glob("[0-9]*"))
        return sorted({run.name.partition(".")[0] for run in runs})

    def unfinished_in_store(self):
        """Parts, claims and ledgers."""
        files = (*self.store.glob("*/*/open/*/*"), *self.store.glob("*/*/owed/*"))
        return [file.name for file in files if not file.name.startswith(".draft-")]
