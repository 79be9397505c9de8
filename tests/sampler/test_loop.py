"""How the sampler starts, saves and stops."""

import subprocess
import sys

import pytest

from gpu_metrics.finish.overrun import within_job
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers import registry
from tests.sampler.rig import BEGAN_AT


@pytest.mark.parametrize(
    ("scheduler", "ended_by", "is_final"),
    [
        ("slurm", "stop", True),
        ("slurm", "signal", False),
        ("flux", "signal", True),
        ("standalone", "signal", True),
    ],
)
def test_the_scheduler_says_whether_a_signal_ends_the_job(node, scheduler, ended_by, is_final):
    node.add()
    assert node.run(scheduler=scheduler, ended_by=ended_by).part["final"] is is_final


def test_a_request_saves_the_figures_up_to_that_moment(node, clock):
    node.add()
    saved = []
    clock.at(63.001, lambda: saved.append(SamplerFolder(node.folder).read_checkpoint()))
    node.run(70, script=[(63, "request")])
    assert saved[0]["updated_at"] == pytest.approx(BEGAN_AT + 63, abs=0.01)
    assert not saved[0]["final"]


def test_a_gpu_that_cannot_be_opened_costs_no_other(node):
    uuid = node.uuid(node.add())
    absent, present = node.run(uuids=["GPU-absent", uuid]).gpus
    assert absent["unavailable"]["util_mean_pct"] == "the driver does not have this GPU"
    assert present["util_mean_pct"] == pytest.approx(50, abs=0.5)


@pytest.fixture
def orphan(node):
    """A part of 200 s. From 150 s on, the GPU is the next job's."""
    node.set_load(node.add(util_pct=20), 100, start=BEGAN_AT + 150)
    return node.run(200, interval_s=10).part | {"outlived_job": True}


def test_a_sampler_that_outlived_its_job_is_cut_at_the_jobs_end(orphan):
    (gpu,) = within_job(orphan, BEGAN_AT + 150)["gpus"]
    assert gpu["figures"]["util_mean_pct"] == pytest.approx(20, abs=0.5)
    assert gpu["figures"]["power_limit_w"] == 400
    assert "ran on past" in gpu["figures"]["unavailable"]["temp_max_c"]


@pytest.mark.parametrize("end_s", [150, 198.5])
def test_an_overrun_is_dealt_with_once_whatever_its_note_says(orphan, end_s):
    reworded = within_job(orphan, BEGAN_AT + end_s) | {"notes": ["In other words."]}
    assert within_job(reworded, BEGAN_AT + end_s - 2) == reworded


def test_the_note_of_a_release_that_had_no_flag_is_not_repeated(orphan):
    stored = within_job(orphan, BEGAN_AT + 198.5) | {"overran_s": None}
    assert len(within_job(stored, BEGAN_AT + 198.5)["notes"]) == 1


@pytest.mark.parametrize("scheduler", registry.PACKAGES)
def test_a_schedulers_link_brings_in_only_the_standard_library(scheduler):
    program = (
        "import sys; before = set(sys.modules); "
        "from gpu_metrics.sampler.__main__ import registry; "
        f"registry.part_of({scheduler!r}, 'sampler_link').LINK; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    loaded = subprocess.check_output([sys.executable, "-I", "-c", program], text=True).split()
    assert set(loaded) - sys.stdlib_module_names == {"gpu_metrics"}
