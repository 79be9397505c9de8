"""A short piece of the soak, and proof that its checks see what they are for."""

import json
import re
import shutil

import pytest

from tests.soak import checks
from tests.soak.evidence import Evidence
from tests.soak.faults import DAEMONS, STORE_FAULTS
from tests.soak.jobs import EVERY_KIND, KINDS, plan
from tests.soak.piece import run_piece

pytestmark = pytest.mark.cluster
# The others take a minute each.
BRIEF_KINDS = {name: KINDS[name] for name in KINDS if name not in ("long", "timed-out")}


@pytest.fixture(scope="module")
def piece(cluster_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("soak") / "piece"
    run_piece(1, 27, folder, cluster_image, pace=0.12, kinds=BRIEF_KINDS)
    return folder


@pytest.fixture
def copy(piece, tmp_path):
    return shutil.copytree(piece, tmp_path / "piece", symlinks=True)


def test_every_promise_is_kept(piece):
    assert checks.breaches(Evidence(piece)) == {promise: [] for promise in checks.CHECKS}


def test_each_fault_came(piece):
    assert {fault["fault"] for fault in Evidence(piece).faults} > {*STORE_FAULTS, *DAEMONS}


def test_a_plan_has_every_kind_and_just_so_many_jobs():
    submissions = plan(2, 500, EVERY_KIND)
    assert {each.name.partition(".")[0] for each in submissions} == set(EVERY_KIND)
    assert sum(each.kind.jobs for each in submissions) == 500


def broken_promises(folder):
    return [promise for promise, lines in checks.breaches(Evidence(folder)).items() if lines]


@pytest.mark.parametrize(
    ("file", "pattern", "replacement", "promise"),
    [
        ("accounting", r"COMPLETED\|0:0", "COMPLETED|1:0", "No job is harmed"),
        ("nodes", "idle", "drained", "No node drains"),
        ("processes", "^", "1 a sampler\n", "No process or queued work is left"),
        ("accounting", r"gm1:\S+", r"\g<0> \g<0>", "Every last run has exactly one token"),
        ("accounting", r"cov=\d+", "cov=101", "Every last run has exactly one token"),
        ("log/handed", r"\w+\n", "0\n", "Report files and on_summary have the last revision"),
    ],
)
def test_the_checks_see_a_changed_file(copy, file, pattern, replacement, promise):
    (copy / file).write_text(re.sub(pattern, replacement, (copy / file).read_text()))
    assert broken_promises(copy) == [promise]


def test_the_checks_see_a_lost_summary(copy):
    next(copy.glob("store/*/*/*/*/summary.json")).unlink()
    assert broken_promises(copy) == ["Every run has its summary"]


@pytest.mark.parametrize(
    ("field", "error"), [("util_mean_pct", 20), ("energy_j", 200), ("mem_peak_mib", 1000)]
)
def test_the_checks_see_a_wrong_figure(copy, field, error):
    for file in {file.resolve() for file in copy.glob("store/*/*/*/*/summary.json")}:
        summary = json.loads(file.read_text())
        for gpu in summary["gpus"]:
            gpu[field] = gpu[field] and gpu[field] + error
        file.write_text(json.dumps(summary))
    assert broken_promises(copy) == ["No figure is wrong without saying so"]
