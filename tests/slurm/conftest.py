import pytest

from tests.cluster import Cluster, wait_until
from tests.slurm.extras import SHARDS, SLICES_AND_MPS, TYPES
from tests.slurm.site import Site, SlurmCalls


@pytest.fixture(scope="session")
def workers_cluster(cluster_image):
    with Cluster(image=cluster_image) as cluster:
        cluster.install()
        yield cluster


@pytest.fixture(scope="module")
def installed_cluster(workers_cluster):
    """Chance decides which file of tests gets it next, so each must put Slurm's settings back."""

    def settings():
        files = workers_cluster.path("/etc/slurm").glob("*.conf")
        return {file.name: sorted(file.read_text().split()) for file in files}

    before = settings()
    yield workers_cluster
    assert settings() == before


@pytest.fixture
def cluster(installed_cluster):
    installed_cluster.reset()
    yield installed_cluster
    print(installed_cluster.logs())
    installed_cluster.reset()
    try:
        wait_until(installed_cluster.is_idle, "every node to be idle, and none drained", 30)
    except AssertionError:
        # Or each later test would wait in vain for that node.
        for node in set(installed_cluster.run("sinfo -h -N -t drain -o %N").split()):
            installed_cluster.run(f"scontrol update node={node} state=resume")
        raise


@pytest.fixture(scope="module")
def with_site_hooks(installed_cluster):
    conf = installed_cluster.path("/etc/slurm/slurm.conf")
    before = conf.read_text()
    conf.write_text(
        before.replace("/etc/gpu-metrics/prolog", "/srv/setup/site-hook").replace(
            "/etc/gpu-metrics/epilog", "/srv/setup/site-hook"
        )
    )
    installed_cluster.reconfigure()
    yield
    conf.write_text(before)
    installed_cluster.reconfigure()


@pytest.fixture(scope="module")
def with_types(installed_cluster):
    with installed_cluster.changed(gres=TYPES):
        yield


@pytest.fixture(scope="module")
def with_shared_gpus(installed_cluster):
    with installed_cluster.changed("GresTypes=gpu,shard,mps", gres=SHARDS | SLICES_AND_MPS):
        yield


@pytest.fixture
def constrained(cluster):
    if not cluster.constrains_devices:
        pytest.skip("this machine has no version 1 cgroups for devices and freezer")


@pytest.fixture
def site(with_site_hooks, cluster):
    with Site(cluster) as site:
        yield site


@pytest.fixture
def accounting(cluster):
    with SlurmCalls(cluster) as accounting:
        yield accounting


@pytest.fixture
def is_thorough(request):
    return request.config.getoption("--thorough")
