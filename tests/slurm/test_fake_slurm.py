"""The fast tests' fake Slurm plays what the real one prints."""

import json
import re

from tests.finish.capture import capture
from tests.finish.fake_slurm import CAPTURE_FILE, rows_of


def shape(call, is_same_release):
    """All but the numbers. Another release may word its errors and add to its lists."""
    is_table = call["status"] == 0 and call["command"][0] != "sacctmgr"
    rows = rows_of(call) if is_table else []
    if not is_same_release:
        return call["status"], [row.get("State") for row in rows]
    # Whether a step this short was polled for its usage is chance.
    rows = [row | {"TRESUsageInTot": ""} for row in rows]
    told = call["command"], rows if is_table else call["stdout"], call["stderr"]
    return call["status"], re.sub(r"\d+", "0", json.dumps(told))


def test_real_slurm_prints_what_the_fake_was_made_from(cluster):
    kept, now = json.loads(CAPTURE_FILE.read_text()), capture(cluster)
    is_same_release = kept["release"] == now["release"]
    expected = {name: shape(call, is_same_release) for name, call in kept["calls"].items()}
    assert {name: shape(call, is_same_release) for name, call in now["calls"].items()} == expected
