import re
import shutil
import subprocess

import pytest

from tests.cluster import REPOSITORY, Cluster
from tests.packages.managers import NEWER, ONLY_IN_OLDER, Deb, Rpm
from tests.slurm.site import Site


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build") / "checkout"
    return shutil.copytree(REPOSITORY, folder, ignore=shutil.ignore_patterns(".*", "dist", "*.pyc"))


def _make_dist(checkout, folder):
    # Root's umask is often strict, and must not reach the package.
    command = ["make", "dist", f"DIST={folder}", "DIST_GZIP_LEVEL=1"]
    subprocess.run(command, cwd=checkout, check=True, umask=0o077)
    return folder


@pytest.fixture(scope="session")
def dist(checkout):
    return _make_dist(checkout, checkout.with_name("older"))


@pytest.fixture(scope="session")
def newer_dist(checkout, dist):
    """A release in which a module has another name, so that no mixture of the two can run."""
    (module,) = checkout.glob(f"src/{ONLY_IN_OLDER.replace('.', '/')}.py")
    module.rename(module.with_stem("renamed"))
    for file in checkout.glob("src/**/*.py"):
        file.write_text(re.sub(rf"\b{module.stem}\b", "renamed", file.read_text()))
    version = f's/^__version__ = .*/__version__ = "{NEWER}"/'
    subprocess.run(["sed", "-i", version, checkout / "src/gpu_metrics/__init__.py"], check=True)
    return _make_dist(checkout, checkout.with_name("newer"))


@pytest.fixture(scope="session")
def rpms_python(tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("the RPM's Python comes from micromamba")
    folder = tmp_path_factory.mktemp("conda") / "python"
    options = ["-qy", "-p", folder, "--override-channels", "-c", "conda-forge"]
    subprocess.run(["micromamba", "create", *options, "python=3.12"], check=True)
    return folder


@pytest.fixture
def cluster(cluster_image):
    """A new one, with no network, on which gpu-metrics is in /opt and not yet set up."""
    with Cluster(image=cluster_image) as cluster:
        yield cluster
        print(cluster.logs())


@pytest.fixture
def site(cluster):
    return Site(cluster)


@pytest.fixture(params=["deb", "rpm"])
def manager(request, dist, cluster):
    if request.param == "deb":
        return Deb(cluster)
    return Rpm(cluster, request.getfixturevalue("rpms_python"))
