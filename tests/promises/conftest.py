import sys

import pytest

from tests.promises.installation import Host, Installation


@pytest.fixture
def host(tmp_path, library_folder):
    return Host(tmp_path, library_folder)


@pytest.fixture
def present(host):
    return Installation(sys.executable, host)


@pytest.fixture
def released(release, host):
    return Installation(release.python, host)
