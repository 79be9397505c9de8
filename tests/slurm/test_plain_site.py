"""A site with no device cgroup, where node1's GPUs are not in the order that CUDA numbers them."""

import json

import pytest

from tests import recordings
from tests.cluster import GO
from tests.slurm.site import BRIEF
from tests.slurm.test_doctor import doctor
from tests.truth import window

# The job has position 0, and so /dev/nvidia0. CUDA's first GPU is /dev/nvidia2.
GIVEN, NUMBERED = 0, 2


@pytest.fixture(scope="module", autouse=True)
def _without_device_cgroup(installed_cluster):
    gpus = installed_cluster.gpus["node1"]
    if next(iter(gpus.cards)) != NUMBERED:
        pytest.skip("without version 1 cgroups, the test cluster's GPUs are in CUDA's order")
    with installed_cluster.changed("TaskPlugin=task/none"):
        yield


def measured_by_job_and_by_run(cluster, work):
    job = cluster.finish(
        "-w node1 --gres=gpu:1", f"{BRIEF}; gpu-metrics run --output run -- {work}"
    )
    summaries = cluster.summary(job), json.loads(cluster.run("cat run/summary.json", "alice"))
    for summary in summaries:
        assert "CUDA_VISIBLE_DEVICES leads to other GPUs" in summary["notes"][0]
    gpus = cluster.gpus["node1"]
    return [[gpus.minor(gpu["uuid"]) for gpu in summary["gpus"]] for summary in summaries]


@pytest.mark.parametrize("minor", [GIVEN, NUMBERED])
def test_both_reports_follow_the_jobs_process(cluster, minor):
    work = f"env GPU={minor} gpu-process 3 60 2000"
    assert measured_by_job_and_by_run(cluster, work) == [[minor], [minor]]


def test_with_no_process_to_go_by_both_reports_have_slurms_gpu(cluster):
    assert measured_by_job_and_by_run(cluster, "sleep 1") == [[GIVEN], [GIVEN]]


def test_an_idle_job_does_not_get_the_load_of_a_neighbour_on_its_device_file(cluster):
    neighbour = cluster.spawn(f"GPU={GIVEN} gpu-process {GO} 90 2000", "bob", "node1")
    cluster.wait_for_processes_on_gpus("node1", 1)
    assert measured_by_job_and_by_run(cluster, "sleep 2") == [[NUMBERED], [NUMBERED]]
    cluster.run(f"touch {GO}")
    neighbour.wait()


def test_doctor_explains_the_risk(cluster):
    gpus, found = cluster.gpus["node1"], doctor(cluster)["note gpu-order"]
    assert f"given {gpus.uuid(GIVEN)} works on {gpus.uuid(NUMBERED)}" in found
    assert "ConstrainDevices" in found


@pytest.mark.scales
@pytest.mark.parametrize("name", ["A100", "3090"])
def test_a_real_gpus_recorded_load_comes_out_as_its_kernels_times(
    cluster, recordings_folder, name, is_thorough
):
    if name != "A100" and not is_thorough:
        pytest.skip("it runs with --thorough")
    steps = recordings.utilization_steps(recordings_folder, name)
    cluster.path("/srv/steps").write_text("".join(f"{at_s} {pct}\n" for at_s, pct in steps))
    job = cluster.finish("-w node1 --gres=gpu:1 --gpu-metrics", "gpu-replay /srv/steps")
    summary = json.loads(cluster.run(f"cat gpu-metrics-{job}.json", "alice"))
    start, end = window(summary["gpus"][0])
    true_pct = 100 * recordings.kernels_s(recordings_folder, name) / (end - start)
    print(f"{name}: {summary['totals']['util_mean_pct']} for a true {true_pct:.2f}")
    assert summary["totals"]["util_mean_pct"] == pytest.approx(true_pct, abs=0.5)
    assert cluster.summary(job)["totals"] == summary["totals"]
    assert int(cluster.token(job)["util"]) == round(summary["totals"]["util_mean_pct"])
