import pytest

from tests.cluster import wait_until
from tests.flux.instance import Instance, User


@pytest.fixture(scope="module")
def user(real_flux, library_folder, tmp_path_factory):
    return User(tmp_path_factory.mktemp("flux"), real_flux, library_folder)


@pytest.fixture(scope="module")
def running_instance(user):
    with Instance(user) as instance:
        if user.jobtap_plugin.exists():
            instance.run(f"flux jobtap load {user.jobtap_plugin}")
        yield instance


@pytest.fixture
def flux(running_instance):
    yield running_instance
    running_instance.run("flux cancel --all; flux queue idle")
    # One bad key in a memo would break this for every job.
    running_instance.run("flux jobs -a; flux jobs -a -o '{id} {user.gpu_metrics.util}'")
    wait_until(lambda: not running_instance.our_processes(), "our processes to end")
    running_instance.user.configure()
    (running_instance.user.home / "go").unlink(missing_ok=True)
    for gpus in running_instance.user.gpus.values():
        gpus.reset()


@pytest.fixture
def jobtap(flux):
    if not flux.user.jobtap_plugin.exists():
        pytest.skip("Flux's headers are not installed")
