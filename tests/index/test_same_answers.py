"""Whatever happens to a store and its accounting, the index changes no answer."""

import json
import math
import shutil
import tempfile
from pathlib import Path

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from gpu_metrics.finish.packing import pack_old_runs, unpack_all_runs
from gpu_metrics.model.token import format_token
from gpu_metrics.query.rollup import KEYS, Selection
from gpu_metrics.report.tables import ROW_FIELDS
from gpu_metrics.store.index_files import IndexFolder
from tests.index.site import ALICE, BOB, Site, gpu
from tests.query.rows import at

SHAPES = [
    ([gpu()],),
    ([gpu(1, 0), gpu(1, 97, "H100", ecc_uncorrected=2)],),
    ([gpu(1, 33)], [gpu(1, 71, "H100"), gpu(1, 5, "H100")]),
    ([gpu(1, 20, sharing="mig", fraction=0.1429)],),
]
# A job has up to two runs, of an hour each. Some end either side of midnight.
JOBS = {"8": (ALICE, 1), "9": (BOB, 22.5), "10": (ALICE, 23.5), "11": (ALICE, 60), "12": (BOB, 74)}


class World:
    """Each method is something that can happen to a job's run."""

    def __init__(self, folder, accounting):
        self.site = Site(folder / "store", state_dir=folder, pack_after_s=3600, price_per_kwh=0.3)
        self._backup, self._accounting = folder / "backup", accounting
        accounting.rows = []

    def _run(self, job, restart):
        uid, hour = JOBS[job]
        facts = {"account": "ab"[int(job) % 2], "name": f"Ünï'{int(job) % 3}", "qos": "q"}
        if job in ("10", "11"):
            facts |= {"array_id": "10", "display_id": f"10_{job}"}
        return uid, hour + 25 * restart, facts

    def finish(self, job, restart, choice):
        uid, hour, facts = self._run(job, restart)
        nodes, silent = SHAPES[choice % 4], choice // 4 % 2
        summary = self.site.store(
            job, hour, *nodes, uid=uid, restart=restart, silent=silent, **facts
        )
        if choice % 3 and not self._is_booked(job, hour):
            count = sum(map(len, nodes)) + silent
            token = format_token(summary)
            self._accounting.book(job, hour, hour + 1, uid=uid, gpus=count, token=token, **facts)
            self._hear_late()

    def go_unmeasured(self, job, restart, choice):
        uid, hour, facts = self._run(job, restart)
        self._accounting.book(
            job, hour, hour + 1, uid=uid, gpus=choice + 1, nodes="n[0-2]", **facts
        )
        self._hear_late()

    def run_now(self, job, _restart, choice):
        uid, _, facts = self._run(job, 0)
        self._accounting.book(job, 99.5, uid=uid, **facts)
        if choice % 2:
            self.site.start(job, 99.5, uid, restart=2)

    def lose_node(self, job, restart, _choice):
        uid, hour, _ = self._run(job, restart)
        self.site.start(job, hour, uid, restart)

    def remove(self, job, _restart, _choice):
        folder = self.site.folder(JOBS[job][0]).path / job
        if folder.exists():
            shutil.copytree(folder, self._backup / job, dirs_exist_ok=True)
            shutil.rmtree(folder)

    def restore(self, job, _restart, _choice):
        folder = self.site.folder(JOBS[job][0]).path / job
        if (self._backup / job).exists():
            shutil.rmtree(folder, ignore_errors=True)
            shutil.copytree(self._backup / job, folder)

    def come_from_first_release(self, job, restart, choice):
        self.finish(job, restart, choice)
        for file in (self.site.folder(JOBS[job][0]).path / job).glob("*/summary.json"):
            summary = json.loads(file.read_text())
            for record, fields in (
                (summary, ("verdict", "phases", "idle")),
                (summary["totals"], ("unused_gpu_hours", "unused_by_cause")),
                *((each, ("unused_s", "unused_s_by_cause")) for each in summary["gpus"]),
            ):
                for field in fields:
                    record.pop(field, None)
            file.write_text(json.dumps(summary))

    def pack(self, *_):
        pack_old_runs(self.site.settings, "c")

    def unpack(self, *_):
        unpack_all_runs(self.site.settings, "c", print)

    def sweep(self, _job, _restart, choice):
        self._accounting.is_down = choice == 7
        self.site.sweep()
        self._accounting.is_down = False

    def _is_booked(self, job, hour):
        return any((r.raw_id, r.facts.start) == (job, at(hour)) for r in self._accounting.rows)

    def _hear_late(self):
        """Accounting's news of a closed day shows only once a sweep has asked about it again."""
        folder = IndexFolder(self.site.settings.store_spec(), "c")
        if folder.path.exists() and (manifest := folder.manifest()):
            folder.commit(manifest | {"asked_at": {}}, [])


EVENTS = ("finish", "finish", "go_unmeasured", "run_now", "lose_node", "remove", "restore")
EVENTS += ("come_from_first_release", "pack", "unpack", "sweep")
events = st.lists(
    st.tuples(
        st.sampled_from(EVENTS), st.sampled_from(list(JOBS)), st.integers(0, 1), st.integers(0, 7)
    ),
    min_size=4,
    max_size=8,
)
selections = st.builds(
    lambda **given: Selection(**given),  # or its other fields would be drawn too
    uids=st.sampled_from([None, None, [ALICE]]),
    since=st.sampled_from([0, 0, at(23.5), at(24.5)]),
    until=st.sampled_from([math.inf, math.inf, at(49.5), at(72)]),
    accounts=st.sampled_from([(), (), ["A"]]),
    names=st.sampled_from([(), (), ["üNÏ'1", "Ünï'2"]]),
    nodes=st.sampled_from([(), (), (), ["n1"]]),
    models=st.sampled_from([(), (), (), ["h100"]]),
)


def test_answers_are_the_same_with_and_without_the_index(accounting, tmp_path, request):
    is_thorough = request.config.getoption("--thorough")

    @settings(
        derandomize=True,
        deadline=None,
        phases=[Phase.generate, *([Phase.shrink] if is_thorough else [])],
        database=None,
        max_examples=150 if is_thorough else 4,
        suppress_health_check=list(HealthCheck),
    )
    @given(
        before=events,
        after=events,
        selection=selections,
        keys=st.lists(st.sampled_from(KEYS), min_size=1, max_size=2, unique=True),
        sort=st.sampled_from([sign + field for field in ROW_FIELDS for sign in ("", "-")]),
    )
    def check(before, after, selection, keys, sort):
        def ask(survey):
            return (
                survey.roll_up(keys, 3, "-cost"),
                survey.runs(sort, 4, 1),
                survey.suspect_gpu_rows(),
                survey.gpu_exposure(),
            )

        with tempfile.TemporaryDirectory(dir=tmp_path) as folder:
            world = World(Path(folder), accounting)
            first = [("finish", "8", 0, 1), ("finish", "9", 0, 2)]
            for event, *details in (*first, *before, ("sweep", "8", 0, 0), *after):
                getattr(world, event)(*details)
            site = world.site
            assert site.answer(ask, selection) == site.plain_answer(ask, selection)

    check()
