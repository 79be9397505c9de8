import pytest

from tests.cluster import Cluster, wait_until


@pytest.fixture(scope="session")
def installed_cluster():
    with Cluster() as cluster:
        cluster.install()
        yield cluster


@pytest.fixture
def cluster(installed_cluster):
    installed_cluster.reset()
    yield installed_cluster
    print(installed_cluster.logs())
    installed_cluster.reset()
    wait_until(installed_cluster.is_idle, "every node to be idle, and none drained", 10)
