"""Whatever the last release showed to programs is still there. Names may be added."""

import json
import sys

import pytest

from tests.cluster import REPOSITORY
from tests.promises.installation import Host, Installation
from tests.promises.surface import RELEASED_NAMES, names_shown_by

RELEASED = json.loads(RELEASED_NAMES.read_text())


@pytest.fixture(scope="module")
def present_names(tmp_path_factory, library_folder):
    host = Host(tmp_path_factory.mktemp("names"), library_folder)
    return names_shown_by(Installation(sys.executable, host), REPOSITORY)


@pytest.mark.parametrize("kind", RELEASED)
def test_no_name_has_gone(present_names, kind):
    assert RELEASED[kind]
    assert sorted(set(RELEASED[kind]) - set(present_names[kind])) == []
