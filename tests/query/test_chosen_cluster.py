"""`jobs -M` lists the runs of that cluster and no others."""

import json

import pytest

INSTANCE = "flux-n0-0123abcd"
OWN_RUN = "run-20250701-000000-1"
FLUX_JOB = str(1 << 33)


@pytest.fixture
def listed(stores, gpu_metrics):
    stores.finished("slurm", "here", "1")
    stores.finished("slurm", "other", "2")
    stores.finished("flux", INSTANCE, FLUX_JOB, personal=True)
    stores.finished("standalone", "laptop", OWN_RUN, personal=True)

    def list_jobs(*options, **variables):
        options = ("--since", "2025-01-01", "--format", "json", *options)
        done = gpu_metrics("jobs", *options, SLURM_CLUSTER_NAME="here", **variables)
        return {row["raw_id"] for row in json.loads(done.stdout)}

    return list_jobs


def test_by_default_it_lists_this_cluster_with_flux_and_the_callers_own_runs(listed):
    assert listed() == {"1", FLUX_JOB, OWN_RUN}


@pytest.mark.parametrize(
    ("cluster", "wanted"), [("other", "2"), ("here", "1"), (INSTANCE, FLUX_JOB)]
)
def test_a_chosen_cluster_brings_only_its_own_runs(listed, cluster, wanted):
    assert listed("-M", cluster) == {wanted}


def test_slurms_variable_chooses_as_the_option_does(listed):
    assert listed(SLURM_CLUSTERS="other") == {"2"}


def test_a_cluster_that_no_store_has_brings_no_runs(listed):
    assert listed("-M", "typo") == set()


@pytest.mark.usefixtures("listed")
@pytest.mark.parametrize("name", [OWN_RUN, FLUX_JOB])
def test_show_finds_another_schedulers_job_whatever_cluster_slurm_is_set_to(gpu_metrics, name):
    done = gpu_metrics("show", name, "--format", "json", SLURM_CLUSTERS="other")
    assert json.loads(done.stdout)["job"]["id"] == name
