import shutil
import sys
from pathlib import Path

import pytest

from gpu_metrics import __version__
from tests.ansible.playbook import HOSTS, NODES, OWN_FOLDERS, Playbook
from tests.cluster import REPOSITORY, STORE, Cluster


@pytest.fixture(scope="session")
def ansible_playbook():
    program = shutil.which("ansible-playbook", path=Path(sys.executable).parent)
    program = program or shutil.which("ansible-playbook")
    assert program, "there is no ansible-playbook: install ansible-core"
    return program


@pytest.fixture(scope="session")
def deb():
    debs = sorted((REPOSITORY / "dist").glob(f"gpu-metrics_{__version__}-*.deb"))
    assert debs, "there is no deb in dist/: run `make deb`"
    return debs[-1]


@pytest.fixture(scope="session")
def cluster_without_package(ansible_playbook, deb, cluster_image):
    with Cluster(image=cluster_image) as cluster:
        cluster.run("rm -r /opt/gpu-metrics /usr/local/bin/gpu-metrics")
        cluster.run(f"mkdir -p {' '.join(OWN_FOLDERS)}; cp -a /etc/slurm /srv/slurm-at-first")
        for node in NODES:
            for folder in OWN_FOLDERS:
                cluster.run(f"mount -t tmpfs -o mode=755 none {folder}", host=node)
            cluster.run("cp -a /srv/slurm-at-first/. /etc/slurm", host=node)
        yield cluster


@pytest.fixture
def cluster(cluster_without_package):
    """Slurm as it booted, and no trace of gpu-metrics."""
    cluster = cluster_without_package
    yield cluster
    print(cluster.logs())
    cluster.wait_for_our_processes()
    assert not cluster.run("sinfo -h -N -t drain -o %N")
    for host in HOSTS:
        cluster.run("rm -rf /etc/slurm/*; cp -a /srv/slurm-at-first/. /etc/slurm", host=host)
    cluster.reconfigure()
    ours = "/etc/gpu-metrics/* /usr/local/lib/gpu-metrics/* /etc/systemd/system/gpu-metrics-*"
    for host in HOSTS:
        cluster.run(f"rm -rf {ours} /var/lib/gpu-metrics/* {STORE}", host=host)
    cluster.run("dpkg --purge gpu-metrics; rm -rf /var/cache/gpu-metrics")
    cluster.run(f"mkdir -p {' '.join(OWN_FOLDERS)}")


@pytest.fixture
def playbook(cluster, ansible_playbook, deb, tmp_path):
    return Playbook(cluster, ansible_playbook, deb, tmp_path)
