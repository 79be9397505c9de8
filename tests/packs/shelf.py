"""One user's old runs in a site's store, and all that its readers make of them."""

import getpass
import os
import shutil
from functools import cache

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.packing import pack_old_runs, unpack_all_runs
from gpu_metrics.finish.sweep import apply_retention
from gpu_metrics.store import archive
from gpu_metrics.store.declined import declined_runs, note_declined
from gpu_metrics.store.job_summaries import summaries_stored_since
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.pack_hold import hold_file
from tests.scenes import conclude, gpu, run_of

DAY_S = 86400
# 2024-01-01 in UTC. Days are counted from it.
NEW_YEAR = 1_704_067_200
IDS = ("1", "2", "3", "4", "5", "6", "7", "8", "3_0", "3_1")


class Shelf:
    def __init__(self, root, clock, owner=None):
        root.mkdir(exist_ok=True)
        self.root, self.clock, self.lines = root, clock, []
        self.settings = Settings(
            store=root, state_dir=root.parent / "state", store_user=owner or getpass.getuser()
        )
        self.user = UserFolder(self.settings.store_spec(), "c", os.getuid())

    def add(self, raw_id, day, util_pct=50, *, restart=0, node=None, uid=None, **facts):
        """With `node`, one part of a run on two nodes."""
        uid = os.getuid() if uid is None else uid
        job = {"scheduler": "slurm", "cluster": "c", "id": raw_id, "restart": restart, "uid": uid}
        nodes = [[gpu((600, util_pct))]] * (1 if node is None else 2)
        parts, facts = run_of(*nodes, job=job, start=NEW_YEAR + day * DAY_S, **facts)
        user = UserFolder(self.user.store, "c", uid)
        return conclude(user, [parts[node or 0]], facts, self.settings).summary

    def decline(self, raw_id, day):
        job = {"cluster": "c", "uid": os.getuid(), "id": raw_id, "restart": 0}
        note_declined(job, self.user.store, NEW_YEAR + day * DAY_S, "it opted out")

    def fill(self):
        """Eight measured runs in January and February, and a declined one."""
        self.add("1", 1, 10)
        self.add("2", 2, 20)
        self.add("2", 40, 21, restart=1, submit=NEW_YEAR + 2 * DAY_S)
        self.add("4", 3, 30, array_id="3", display_id="3_0")
        self.add("3", 3, 31, array_id="3", display_id="3_1")
        self.decline("5", 4)
        self.add("6", 5, 60, node=0)
        self.add("1", 41, 11)
        self.add("7", 42, 70)

    def _age_of_day_s(self, day):
        return self.clock.time() - NEW_YEAR - day * DAY_S

    def pack(self, before_day=100):
        settings = self.settings._replace(pack_after_s=self._age_of_day_s(before_day))
        return pack_old_runs(settings, "c", self.lines.append)

    def expire(self, before_day):
        settings = self.settings._replace(retention_s=self._age_of_day_s(before_day))
        return apply_retention(settings, "c")

    def unpack(self):
        return unpack_all_runs(self.settings, "c", self.lines.append)

    def lift_hold(self):
        hold_file(self.user.store, "c").unlink()

    def packs(self):
        return sorted(self.user.path.glob("packs/*.zip"))

    def names(self):
        """What is in the user's folder for her jobs."""
        return sorted(set(os.listdir(self.user.path)) - {"open", "owed", "packs", "recent.json"})

    def files(self):
        """Each link's target, and each run's file with its bytes, mode, owner and time."""
        found = {}
        for path in (self.user.path / name for name in self.names()):
            if path.is_symlink():
                found[path.name] = os.readlink(path)
                continue
            for file in (path, *path.rglob("*")):
                status = file.stat()
                content = (file.read_bytes(), status.st_mtime_ns) if file.is_file() else None
                name = str(file.relative_to(self.user.path))
                found[name] = (content, status.st_mode, status.st_uid)
        return found

    def by_id(self, ids=IDS):
        return {
            job_id: sorted(
                (run.path.name, run.summary["revision"], repr(run.sources()[1]))
                for run in archive.archived_runs(self.user, job_id)
            )
            for job_id in ids
        }

    def listed(self):
        summaries = summaries_stored_since(
            [self.user], 0, cache(self.lines.append), with_gpus=False
        )
        return sorted(summary["revision"] for summary in summaries)

    def collected(self):
        entries = archive.runs_stored_since([self.user], 0)
        return sorted(
            (
                entry.at_s,
                archive.read_run(self.user, entry.folder, entry.packed).summary["revision"],
            )
            for entry in entries
        )

    def tasks(self):
        runs = archive.runs_of_array(self.user, "3", self.lines.append)
        return sorted(run.summary["revision"] for run in runs)

    def declined(self):
        return [run[1:] for run in declined_runs(self.user, "5")]

    def view(self):
        return self.by_id(), self.listed(), self.collected(), self.tasks(), self.declined()

    def save(self):
        """Returns a function that puts the store back as it is now."""
        copy = self.root.with_name("saved")
        shutil.copytree(self.root, copy, symlinks=True)

        def restore():
            shutil.rmtree(self.root)
            shutil.copytree(copy, self.root, symlinks=True)

        return restore
