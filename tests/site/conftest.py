from pathlib import Path

import pytest

from tests.site.guest import Guest


@pytest.fixture(scope="session")
def booted_guest(request, tmp_path_factory):
    folder = request.config.getoption("--guest")
    if not folder:
        pytest.skip("it needs a virtual machine: run `make test-site`")
    with Guest(Path(folder), tmp_path_factory.mktemp("guest")) as guest:
        guest.run("install -d -o gpustore /export/store; mkdir /shared")
        guest.run("mount -t nfs -o vers=4.2 127.0.0.1:/export /shared")
        yield guest


@pytest.fixture(scope="session")
def installed_guest(booted_guest):
    try:
        booted_guest.start_slurm()
        booted_guest.install()
    except AssertionError:
        print(booted_guest.journal())
        raise
    return booted_guest


@pytest.fixture
def guest(installed_guest):
    yield installed_guest
    print(installed_guest.journal())
    installed_guest.run("scancel --user alice; scancel --user bob")
