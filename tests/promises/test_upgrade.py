"""What one release leaves on a node or in the store, the other reads."""

import getpass
import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.cluster import wait_until
from tests.finish.nodes import FakeSite

# The last release's launcher, with /run moved. It becomes the sampler of the Python that is named.
LAUNCH = """
import os, pathlib, sys
from gpu_metrics.schedulers.slurm import launcher
hook, sys.executable = pathlib.Path(sys.argv[1]), sys.argv[2]
launcher.RUNS_IN_MEMORY = hook.parent / "node/runs"
launcher.launch(launcher.HookFolder(hook), os.environ)
"""
# As a finisher reads a run's folder.
READ_RUN = """
import json, pathlib, sys
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.slurm.last_part import last_part
from gpu_metrics.schedulers.slurm.node_state import HookFolder
run = HookFolder(pathlib.Path(sys.argv[1])).run()
part = last_part(run, run.read_allocation(), sys.exit)
print(json.dumps(merge([part], JobFacts(), final=True)))
"""


class LaunchedJob(NamedTuple):
    hook_folder: Path
    sampler: subprocess.Popen

    def stop(self):
        self.sampler.communicate("stop\n", timeout=60)


@pytest.fixture
def launch(host, released):
    samplers = []

    def launch_with_sampler_of(installation):
        host.store.mkdir()
        host.configure(store_user=getpass.getuser(), interval="1s")
        hook_folder = host.home / "run/7.node1"
        hook_folder.mkdir(parents=True)
        prolog_variables = {
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_UID": str(os.getuid()),
            "SLURM_JOB_GID": str(os.getgid()),
            "SLURM_CLUSTER_NAME": "testing",
            "SLURMD_NODENAME": "node1",
            "CUDA_VISIBLE_DEVICES": host.gpus.uuid(0),
        }
        words = ("-c", LAUNCH, hook_folder, installation.python)
        samplers.append(released.start(*words, variables=prolog_variables, stdin=subprocess.PIPE))
        wait_until(lambda: _measured_s(hook_folder) > 0.3, "the first figures")
        return LaunchedJob(hook_folder, samplers[-1])

    yield launch_with_sampler_of
    for sampler in samplers:
        sampler.kill()
        sampler.wait()


def _measured_s(hook_folder):
    file = hook_folder / "state/checkpoint.json"
    gpus = json.loads(file.read_text())["gpus"] if file.exists() else []
    return sum(gpu["figures"]["measured_s"] for gpu in gpus)


@pytest.mark.parametrize(
    ("sampler", "finisher"),
    [("released", "present"), ("present", "present"), ("present", "released")],
)
def test_a_run_that_the_last_release_launched_is_read_whole(
    request, host, launch, sampler, finisher
):
    job = launch(request.getfixturevalue(sampler))
    job.stop()
    printed = request.getfixturevalue(finisher).run_python("-c", READ_RUN, job.hook_folder)
    summary = json.loads(printed)
    released_fields = {"expected": 1, "reported": 1, "missing": [], "partial": []}
    assert {field: summary["nodes"][field] for field in released_fields} == released_fields
    (gpu,) = summary["gpus"]
    assert (gpu["uuid"], gpu["mem_peak_mib"]) == (host.gpus.uuid(0), 2048)
    assert gpu["util_mean_pct"] == pytest.approx(40, abs=1)


@pytest.mark.parametrize(("sampler", "reader"), [("released", "present"), ("present", "released")])
def test_a_running_job_is_shown_by_the_other_release(request, host, launch, sampler, reader):
    launch(request.getfixturevalue(sampler))
    wait_until(lambda: list(host.users_folder().glob("open/7.0/*.checkpoint")), "the store's copy")
    summary = request.getfixturevalue(reader).json("show", "7")
    assert (summary["final"], summary["gpus"][0]["uuid"]) == (False, host.gpus.uuid(0))


def test_what_is_stored_now_opens_in_the_last_release(host, present, released):
    present.run("run", "--output", "measured", "/bin/sleep", "0.3")
    stored = json.loads((host.home / "measured/summary.json").read_text())
    job = stored["job"]["id"]

    shown = released.json("show", job)
    assert shown["totals"].items() <= stored["totals"].items()
    assert shown["totals"]["mem_peak_mib"] == 2048
    # The page is drawn from the stored parts.
    page = released.attempt("show", job, "--format=html")
    assert (page.stderr, host.gpus.uuid(0)[:12] in page.stdout) == ("", True)
    (row,) = released.json("jobs")
    assert (row["id"], row["gpu_hours"]) == (job, stored["totals"]["gpu_hours"])


@pytest.mark.parametrize("accounting", ["up", "down"])
def test_a_sites_store_opens_in_the_last_release_even_while_a_token_is_owed(
    host, released, tmp_path, monkeypatch, accounting
):
    (tmp_path / "site").mkdir()
    site = FakeSite(tmp_path / "site", monkeypatch)
    site.slurm.accounting = accounting
    job = site.finish_job(util_pct=40)
    site.store.rename(host.store)

    assert released.json("show", job.id)["totals"]["util_mean_pct"] == 40
    assert [row["id"] for row in released.json("jobs")] == [job.id]
