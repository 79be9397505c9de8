"""docs/managers/parquet.md against the index's real files, as ClickHouse reads them."""

import json
import random
import re
import shutil
from collections import defaultdict
from datetime import datetime, timezone

import pytest
from chdb.session import Session
from pyarrow import parquet

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.query.indexing import update_index
from gpu_metrics.query.rollup import Selection, roll_up
from gpu_metrics.store.archive import archive
from gpu_metrics.store.claim import claimed
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests import scenes
from tests.cluster import REPOSITORY
from tests.scenes import HOUR
from tests.sick_fleet import gpu

PAGE = (REPOSITORY / "docs/managers/parquet.md").read_text()
JULY, OCTOBER = (datetime(2026, month, 1, tzinfo=timezone.utc).timestamp() for month in (7, 10))
FLUX = "flux-n0-0123abcd"
ARROW_TYPES = {
    "text": "string",
    "integer": "int64",
    "number": "double",
    "flag": "bool",
    "time": "timestamp[us, tz=UTC]",
    "list": "list<element: string>",
}
SECTIONS = {
    "runs": ("In both tables", "Only in runs"),
    "gpus": ("In both tables", "Only in gpus", "Evidence"),
}


def store_run(settings, seed, job_id, end, cluster="c", **facts):
    dice = random.Random(seed)
    nodes = [
        [gpu(dice.choice((0, 30, 95)), {"workers": 600}, name=model)] * dice.randint(1, 2)
        for model in dice.choices(("Large", "Small"), k=dice.randint(1, 2))
    ]
    job = {"id": str(job_id), "cluster": cluster, "uid": 2000 + job_id % 3}
    job["scheduler"] = "flux" if cluster == FLUX else "slurm"
    facts |= {"start": end - HOUR, "account": dice.choice(("physics", "o'brien", None))}
    parts, facts = scenes.run_of(*nodes, job=job, **facts)
    summary, parts = summarize(parts, facts, settings, final=True)
    archive(
        UserFolder(settings.store_for_reading(), cluster, job["uid"]), summary, parts, facts, ""
    )


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """A store that has changed since its first sweep, and has been swept again."""
    root = tmp_path_factory.mktemp("store")
    settings, clusters = Settings(store=root, readers="everyone"), ("c", "other", FLUX)
    ends = [JULY - 1, JULY, OCTOBER - 1, OCTOBER, *[JULY + 1000 * HOUR, JULY + 1030 * HOUR] * 12]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(root))  # with no scheduler
        for job_id, end in enumerate(ends, 1):
            store_run(settings, job_id, job_id, end, clusters[job_id % 2])
        store_run(settings, 40, 40, ends[5], silent=1)
        store_run(settings, 41, 41, ends[5], FLUX, parent_id="6")
        store_run(settings, 42, 42, ends[5], FLUX)
        for cluster in clusters:
            update_index(settings, cluster)
        # A finisher revises a run under its claim.
        revised = OpenRun(UserFolder(settings.store_for_reading(), "c", 2002), "8", 0)
        revised.put("n0", CHECKPOINT, b"")
        with claimed(revised):
            store_run(settings, 99, 8, ends[7])
        shutil.rmtree(revised.path)
        shutil.rmtree(root / "c/2001/10")
        store_run(settings, 43, 43, ends[4])
        for cluster in clusters:
            update_index(settings, cluster)
        yield settings


@pytest.fixture(scope="module")
def answers(settings):
    """To the page's queries, in its order."""
    sql = "".join(re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL))
    statements = sql.replace(str(Settings().store), str(settings.store)).split(";")[:-1]
    with Session() as clickhouse:
        texts = [clickhouse.query(statement, "JSONEachRow").data() for statement in statements]
    return [list(map(json.loads, text.splitlines())) for text in texts if text]


@pytest.fixture(scope="module")
def quarter(settings):
    summaries = [json.loads(file.read_text()) for file in settings.store.rglob("summary.json")]
    within = [
        summary
        for summary in summaries
        if "2026-07" <= summary["job"]["end"] < "2026-10" and not summary["job"]["parent_id"]
    ]
    assert (len(summaries), len(within)) == (31, 28)
    return within


def test_clickhouse_gets_the_quarters_figures_for_each_account(answers, quarter):
    truth = defaultdict(lambda: defaultdict(float))
    for summary in quarter:
        sums, totals = truth[summary["job"]["account"]], summary["totals"]
        sums["run_count"] += 1
        sums["held_hours"] += totals["gpu_hours"]
        sums["measured_hours"] += totals["measured_gpu_hours"]
        sums["unused_hours"] += totals["unused_gpu_hours"]
        sums["waiting_for_cpu_hours"] += totals["unused_by_cause"]["cpu"]
        sums["util_pct"] += totals["util_mean_pct"] * totals["measured_gpu_hours"]
        sums["energy_kwh"] += totals["energy_j"] / 3.6e6
    for sums in truth.values():
        sums["util_pct"] /= sums["measured_hours"]
        assert all(sums.values())
    assert len(answers[0]) == len(truth) == 3
    for row in answers[0]:
        assert row == pytest.approx({"account": row["account"], **truth[row["account"]]})


def test_clickhouse_gets_the_quarters_figures_for_each_model(answers, quarter):
    by_model = {row["model"]: row for row in answers[1]}
    assert by_model.keys() == {"Large", "Small", None}  # The last is the silent node's.
    for model in ("Large", "Small"):
        runs = [[gpu for gpu in summary["gpus"] if gpu["name"] == model] for summary in quarter]
        truth = {
            "model": model,
            "run_count": sum(map(bool, runs)),
            "held_hours": sum(gpu["held_s"] for gpus in runs for gpu in gpus) / HOUR,
            "unused_hours": sum(gpu["unused_s"] for gpus in runs for gpu in gpus) / HOUR,
        }
        assert by_model[model] == pytest.approx(truth)
    all_hours = sum(summary["totals"]["gpu_hours"] for summary in quarter)
    assert sum(row["held_hours"] for row in answers[1]) == pytest.approx(all_hours)


def test_clickhouse_agrees_with_jobs(answers, settings):
    groups = roll_up(settings, Selection(since=JULY, until=OCTOBER), ["account"]).groups
    assert {row["account"]: row["unused_hours"] for row in answers[0]} == pytest.approx(
        {group["account"]: group["unused_gpu_hours"] for group in groups}
    )


@pytest.mark.parametrize("table", SECTIONS)
def test_the_page_has_the_files_columns_types_and_version(settings, table):
    documented = {}
    for heading in SECTIONS[table]:
        section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
        for names, kind in re.findall(r"^\| (`.*?`) \| (\w+) \|", section, re.MULTILINE):
            documented |= dict.fromkeys(re.findall(r"\w+", names), ARROW_TYPES[kind])
    file = settings.store / "c/.index" / table / "2026-07-01.parquet"
    assert {column.name: str(column.type) for column in parquet.read_schema(file)} == documented
    version = parquet.read_metadata(file).metadata[b"gpu_metrics_schema"].decode()
    assert f"**version {version}**" in PAGE
