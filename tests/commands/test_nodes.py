"""`nodes`, on stores of simulated runs."""

import csv
import io
import itertools
import json
import os
import shutil

import pytest
from click.testing import CliRunner

from gpu_metrics.base.errors import Failure
from gpu_metrics.cli.nodes import nodes
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.suspect import Suspect
from gpu_metrics.query.indexing import update_index
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.suspects import suspects
from tests.cluster import REPOSITORY
from tests.scenes import HOUR
from tests.sick_fleet import Fleet, gpu, store_run, uuid_of

SINCE = ("--since", "2025-01-01")
CONDEMNED = ("faulty", "suspect")


class Site:
    def __init__(self, root):
        self.root, self._job_ids = root, itertools.count(1)

    def run(self, uid, user_supplied=False, **gpus_by_node):
        numbered = {node: dict(enumerate(gpus)) for node, gpus in gpus_by_node.items()}
        store_run(self.root, next(self._job_ids), uid, numbered, user_supplied=user_supplied)

    def rows(self, by_gpu=False, **settings):
        settings = Settings(store=self.root, readers="everyone", **settings)
        return suspects(settings, Selection(), by_gpu).rows

    def levels(self, **settings):
        return {row["node"]: row["level"] for row in self.rows(**settings)}


@pytest.fixture
def site(tmp_path, environ, monkeypatch):
    """With no scheduler."""
    (tmp_path / "config.yaml").write_text(f"store: {tmp_path}/store\nreaders: everyone\n")
    environ["PATH"] = str(tmp_path)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    return Site(tmp_path / "store")


def lopsided():
    return [gpu(60), gpu(90), gpu(60)]


def even():
    return [gpu(90)] * 3


def test_a_fleets_sick_gpus_are_found_and_no_other_is_blamed(site, pytestconfig):
    for seed in range(20 if pytestconfig.getoption("--thorough") else 1):
        site.root = site.root.with_name(f"store{seed}")
        fleet = Fleet(site.root, seed)
        rows = site.rows()
        condemned = [row["node"] for row in rows if row["level"] in CONDEMNED]
        assert condemned == [row["node"] for row in rows[: len(condemned)]]
        assert condemned[0] == fleet.sick["falls off the bus"]
        assert {fleet.sick["hot"], fleet.sick["low clock"]} < set(condemned)
        assert set(condemned) <= set(fleet.sick.values())
        if seed == 0:
            assert fleet.sick["slow"] in condemned
        gpus = {row["uuid"] for row in site.rows(by_gpu=True) if row["level"] in CONDEMNED}
        assert fleet.sick_uuids["hot"] < gpus <= set().union(*fleet.sick_uuids.values())


def test_the_table_gives_the_evidence_and_the_jobs(site, gpu_metrics):
    site.run(1, n1=even())
    site.run(2, n2=even())
    for uid in (1, 2, 3):
        site.run(uid, n2=lopsided())
    table = gpu_metrics("nodes", *SINCE).stdout
    assert [line.split() for line in table.splitlines()[1:3]] == [
        ["n2", "suspect", "4", "3", "0", "0", "0", "3"],
        ["n1", "none", "1", "1", "0", "0", "0", "0"],
    ]
    assert (
        "- The slow one in 3 of 4 runs, for 3 of 3 users: it typically worked 50% longer than the "
        "job's other GPUs. Seen on GPU-00020001. - Jobs, the newest first: 5, 4, 3."
    ) in " ".join(table.split())
    assert max(map(len, table.splitlines())) <= 80


def test_json_and_csv_have_the_documented_fields(site, gpu_metrics):
    site.run(1, n1=[gpu(90), gpu(90, ecc_uncorrected=1)])
    options = ("nodes", *SINCE, "--by", "gpu", "--limit", 1, "--format")
    (row,) = json.loads(gpu_metrics(*options, "json").stdout)
    (line,) = csv.DictReader(io.StringIO(gpu_metrics(*options, "csv").stdout))
    assert list(row) == list(line) == [*Suspect.__annotations__, "all_jobs_seen", "schema"]
    assert (row["uuid"], row["level"], row["jobs"]) == (uuid_of("n1", 1), "faulty", ["1"])
    page = (REPOSITORY / "docs/administrators/nodes.md").read_text()
    assert [field for field in row if f"`{field}`" not in page] == []


def test_only_the_periods_runs_count(site, gpu_metrics):
    site.run(1, n1=[gpu(90, faults=["it was lost"])])
    assert "No GPU was measured" in gpu_metrics("nodes", *SINCE, "--until", "2025-06-01").stdout
    assert "a failed GPU" in gpu_metrics("nodes", "--until", "2025-07-10").stdout


def test_one_users_lopsided_job_counts_once_however_often_it_runs(site):
    for _ in range(20):
        site.run(1, n1=lopsided())
    (row,) = site.rows()
    assert (row["level"], row["slow_runs"]) == ("none", 20)
    assert row["evidence"][0].endswith("One user's program can do that by itself.")


def test_the_first_node_is_not_blamed_for_rank_0(site):
    for uid in range(1, 9):
        site.run(uid, n0=[gpu(90), gpu(60)], n1=[gpu(60)] * 2)
    assert site.levels() == {"n0": "none", "n1": "none"}


def test_a_first_gpu_that_is_slow_on_one_node_alone_is_to_be_watched(site):
    for uid in range(1, 9):
        site.run(uid, n0=even())
        site.run(uid, n1=[gpu(90), gpu(60), gpu(60)])
    assert site.levels() == {"n0": "none", "n1": "watch"}


def test_lopsided_programs_that_all_nodes_have_condemn_none(site):
    for node, uid in itertools.product(("n0", "n1", "n2"), range(1, 7)):
        site.run(uid, **{node: lopsided() if uid <= 4 else even()})
    assert set(site.levels().values()) == {"none"}


def test_the_node_with_the_greater_share_comes_first(site):
    hot = [gpu(90, throttled_thermal_s=HOUR / 2)]
    for uid in range(1, 9):
        site.run(uid, n0=hot if uid <= 4 else [gpu(90)])
    for uid in range(1, 4):
        site.run(uid, n1=hot)
    site.run(1, n2=hot)
    assert list(site.levels().items()) == [("n1", "suspect"), ("n0", "suspect"), ("n2", "watch")]


def test_the_sites_rules_say_which_xids_are_serious(site, tmp_path):
    for node, code in (("n0", "31"), ("n1", "79"), ("n2", "145")):
        site.run(1, **{node: [gpu(90, xid_errors={code: 1})]})
    assert site.levels() == {"n0": "none", "n1": "faulty", "n2": "watch"}
    (tmp_path / "rules.yaml").write_text("serious_xids: [31]\n")
    own = site.levels(advice_rules=tmp_path / "rules.yaml")
    assert own == {"n0": "faulty", "n1": "none", "n2": "watch"}


def test_what_a_user_supplied_needs_a_second_user(site):
    broken = [gpu(90, xid_errors={"79": 1})]
    for _ in range(3):
        site.run(1, user_supplied=True, n0=broken)
    assert site.levels() == {"n0": "unconfirmed"}
    site.run(2, user_supplied=True, n0=broken)
    assert site.levels() == {"n0": "faulty"}


def test_a_forger_cannot_add_weight_to_a_true_sign(site):
    hot = [gpu(90, throttled_thermal_s=HOUR)]
    site.run(1, n0=hot)
    site.run(2, user_supplied=True, n0=hot)
    assert site.levels() == {"n0": "watch"}


def test_a_forged_name_stays_text(site, gpu_metrics):
    site.run(1, n0=[gpu(90, ecc_uncorrected=1, name="=1+1")], user_supplied=True)
    (file,) = site.root.rglob("summary.json")
    file.write_text(file.read_text().replace('"n0"', r'"\u001b[2J"').replace("GPU-0", r"\u001b"))
    table = gpu_metrics("nodes", *SINCE, "--by", "gpu").stdout
    assert "[2J" in table
    assert "\x1b" not in table
    assert ",'=1+1," in gpu_metrics("nodes", *SINCE, "--format", "csv").stdout


def test_a_run_from_the_first_release_takes_part(site):
    stored = REPOSITORY / "tests/data/format-1/user/1"
    (file,) = stored.glob("*/summary.json")
    summary = json.loads(file.read_text())
    summary["gpus"][0]["ecc_uncorrected"] = 2
    job = summary["job"]
    folder = shutil.copytree(stored, site.root / job["cluster"] / str(job["uid"]) / "1")
    (folder / file.relative_to(stored)).write_text(json.dumps(summary))
    row = site.rows()[0]
    assert (row["node"], row["level"]) == (summary["gpus"][0]["node"], "faulty")


def test_a_caller_who_is_no_reader_is_told_so(site, tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_text(f"store: {site.root}\n")
    monkeypatch.setattr(os, "getuid", lambda: 4242)
    with pytest.raises(Failure, match="only root and the site's `readers`"):
        CliRunner().invoke(nodes, catch_exceptions=False)


def test_the_index_changes_no_row(site):
    for uid in (1, 2, 3):
        site.run(uid, n0=even(), n1=[*lopsided(), gpu(60, xid_errors={"79": 1})])
    before = site.rows(), site.rows(by_gpu=True)
    assert update_index(Settings(store=site.root), "c") == 3
    assert (site.rows(), site.rows(by_gpu=True)) == before
