import re

import pytest

from tests.docs.manual import REPOSITORY, commands_in, pages
from tests.docs.not_run import NOT_RUN


@pytest.mark.parametrize("entry", NOT_RUN, ids=lambda entry: entry.pattern)
def test_an_excuse_is_still_needed(entry):
    typed = [line for page in pages() for block in page.sh_blocks for line in commands_in(block)]
    assert any(re.match(entry.pattern, command) for command in typed)
    if entry.run_by:
        assert entry.pattern.strip() in (REPOSITORY / entry.run_by).read_text()
