"""A site for whole passes: a fake scheduler, a real store, and mail that is written in a folder."""

import email
import email.policy
import os
from collections import Counter
from contextlib import nullcontext

from click.testing import CliRunner

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json
from gpu_metrics.cli.main import commands
from gpu_metrics.config.reader import read_settings
from gpu_metrics.config.settings import user_name
from gpu_metrics.policy.mailer import Mailer
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests.parts import part_of, totals_of

MINUTE, HOUR = 60, 3600
POLICY = "enforce: true\nwarn_after: 10m\ncancel_after: 20m\nstart_grace: 0\n"


def checkpoint(job, node, idle_s, gpu_count=1):
    """Of now. Its GPUs have been idle for the last `idle_s`, which may be a list, one for each."""
    age_s = clock.epoch_s() - job.start
    tails_s = idle_s if isinstance(idle_s, list) else [idle_s] * gpu_count
    loads = [[(age_s - tail_s, 80), (tail_s, 0)] for tail_s in tails_s]
    totals = [totals_of([stretch for stretch in load if stretch[0]]) for load in loads]
    part = part_of(node, totals, age_s, ",".join(job.nodes), final=False)
    part["job"] |= {"id": job.id, "uid": job.uid, "restart": job.restart}
    part |= {"started_at": job.start, "measured_from": job.start, "updated_at": clock.epoch_s()}
    spells_s = [[age_s - min(tails_s), age_s]] if min(tails_s) else []
    part["idle"] = {"spells_s": spells_s, "unlisted_max_s": 0, "is_under_way": bool(spells_s)}
    return part


class FakeScheduler:
    cluster = "c"

    def __init__(self, store):
        self.store = store
        self.jobs = {}
        self.calls = Counter()
        self.told, self.signalled, self.cancelled = [], [], []
        self.before = {}  # by the name of a call, what happens just before it

    def _call(self, name, job=None):
        self.calls[name] += 1
        if name in self.before:
            self.before[name](job)

    def running_jobs(self):
        self._call("running_jobs")
        return list(self.jobs.values())

    def open_run(self, job):
        return OpenRun.of({"cluster": self.cluster} | job._asdict(), self.store)

    def parts_of(self, job):
        return list(self.open_run(job).read().values())

    def look_up(self, job):
        self._call("look_up", job)
        return next(filter(job.is_same_run, self.jobs.values()), None)

    def mail_user(self, job):
        self._call("mail_user", job)

    def tell(self, job, line):
        self._call("tell", job)
        self.told.append((job.id, line))

    def signal(self, job, signal_name, notice):
        self._call("signal", job)
        self.signalled.append((job.id, signal_name))

    def cancel(self, job, notice):
        self._call("cancel", job)
        self.cancelled.append(job.id)
        del self.jobs[job.id]


def refuse(*_):
    raise Failure("refused")


class Site:
    def __init__(self, folder, monkeypatch):
        self.folder = folder
        (folder / "store").mkdir()
        (folder / "config.yaml").write_text(
            f"store: {folder}/store\nstate_dir: {folder}/state\n"
            f"store_user: {user_name(os.getuid())}\nmail_domain: example.org\n"
        )
        self.settings = read_settings(folder / "config.yaml")
        self.scheduler = FakeScheduler(self.settings.store_spec())
        self.set_policy()
        self.works_until = {}  # by job; a list has one time for each GPU of a node
        self.changes = {}  # by job, what is done to each of its checkpoints
        monkeypatch.setenv("GPU_METRICS_CONFIG", str(folder / "config.yaml"))
        monkeypatch.setattr(log.logger, "handlers", log.logger.handlers)
        registry = "gpu_metrics.schedulers.registry"
        monkeypatch.setattr(f"{registry}.use_installed", lambda: None)
        monkeypatch.setattr(f"{registry}.controlled", lambda: ["fake"])
        monkeypatch.setattr(f"{registry}.control_of", lambda *_: nullcontext(self.scheduler))
        monkeypatch.setattr(
            "gpu_metrics.policy.messenger.Mailer", lambda site: Mailer(site, folder / "mail")
        )

    def set_policy(self, more="", *, base=POLICY):
        (self.folder / "policy.yaml").write_text(base + more)

    def start(self, job_id="7", works_s=0, **facts):
        now = clock.epoch_s()
        known = {"uid": 1000, "user": "ana", "nodes": ["n0"], "gpu_count": 1, "name": "train"}
        known |= {"time_limit_s": 10 * HOUR, "display_id": job_id, "submit": now, "start": now}
        self.scheduler.jobs[job_id] = RunningJob("slurm", "c", job_id, **known | facts)
        each_s = works_s if isinstance(works_s, list) else [works_s]
        self.works_until[job_id] = [now + seconds for seconds in each_s]
        return self.scheduler.jobs[job_id]

    def change(self, job_id="7", **facts):
        self.scheduler.jobs[job_id] = self.scheduler.jobs[job_id]._replace(**facts)

    def work(self, job_id="7", for_s=10):
        self.works_until[job_id] = [clock.epoch_s() + for_s]

    def publish(self):
        for job in self.scheduler.jobs.values():
            idle_s = [max(clock.epoch_s() - until, 0) for until in self.works_until[job.id]]
            for node in job.nodes:
                part = checkpoint(job, node, idle_s)
                self.changes.get(job.id, id)(part)
                self.scheduler.open_run(job).put(node, CHECKPOINT, to_json(part))

    def type(self, *words):
        return CliRunner().invoke(commands, ["policy", *words], catch_exceptions=False)

    def pass_after(self, minutes, *options):
        clock.sleep(minutes * MINUTE)
        self.publish()
        return self.type("run", *options)

    def notice(self, job):
        return RunNotices(self.scheduler.store, "c", job.key).read()

    def mails(self):
        files = sorted((self.folder / "mail").glob("*"), key=lambda f: (len(f.name), f.name))
        return [
            email.message_from_bytes(f.read_bytes(), policy=email.policy.default) for f in files
        ]
