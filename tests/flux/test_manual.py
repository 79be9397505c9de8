"""The `sh` blocks of the manual's pages on Flux, typed as they stand."""

from functools import partial

from tests.cluster import STORE
from tests.docs import places
from tests.docs.reader import Reader
from tests.flux.test_site import cluster as cluster


def test_measuring_flux_jobs(flux):
    output = Reader(flux.attempt, "manual").follow_all(places.FLUX_JOBS)
    assert "GPU report for job" in output


def test_setting_up_on_flux(cluster):
    """On the Slurm test cluster, where root may write in Flux's folders."""
    attempt = partial(cluster.attempt, host="node1")
    reader = Reader(attempt, "manual", {"/shared/gpu-metrics": STORE})
    assert "export FLUX_SHELL_RC_PATH" in reader.follow_all(places.FLUX_SET_UP)
