"""Node states and requests that the test cluster's release of Slurm cannot be made to print.

The forms are those of node_state_string() and of sbatch's manual, from 22.05 to 26.05.
"""

import pytest

from gpu_metrics.schedulers.slurm.client import fields, gpu_counts, node_states


@pytest.mark.parametrize("mark", ["", *"*~#!%$@^-+"])
def test_no_mark_changes_a_node_that_is_busy_or_out_of_service(mark):
    for state in ("allocated", "mixed", "completing", "draining", "drained", "down", "future"):
        assert node_states.state_of({"StateLong": state + mark, "StateComplete": ""}) == state


@pytest.mark.parametrize(
    ("long", "complete", "state", "is_down", "is_responding"),
    [
        ("idle*", "idle+not_responding", "idle", False, False),
        ("idle!", "idle+power_down", "power_down", False, True),
        ("idle#", "idle+cloud+not_responding+powering_up", "powering_up", True, False),
        ("drained$", "idle+drain+maintenance+not_responding", "drained", True, False),
        ("reboot", "idle+reboot_requested", "reboot_requested", True, True),
        ("reboot*", "down+reboot_requested+not_responding", "reboot_requested", True, False),
        ("reboot^", "down+reboot_issued+not_responding", "reboot_issued", True, False),
        ("blocked", "idle+blocked", "blocked", False, True),
        ("fail", "mixed+fail", "failing", False, True),
        ("fail*", "idle+fail+not_responding", "fail", True, False),
        ("inval", "idle+drain+invalid_reg", "inval", True, True),
        ("powered_down", "unknown+powered_down", "powered_down", True, True),
        ("external", "unknown+external", "unknown", False, True),
        ("?", "error", "?", False, True),
    ],
)
def test_a_nodes_state(long, complete, state, is_down, is_responding):
    row = {"StateLong": long, "StateComplete": complete}
    found = node_states.state_of(row)
    assert (found, found in node_states.DOWN_STATES) == (state, is_down)
    assert node_states.is_responding(row) == is_responding


@pytest.mark.parametrize(
    ("given", "requested", "in_all"),
    [
        ({"tres-per-task": "cpu=4,gres/gpu=2"}, 6, 6),
        ({"tres-per-task": "cpu:4,gres/gpu:a100=2,gres/gpu:1g.5gb=1,license/x=9"}, 9, 9),
        ({"tres-per-task": "gres/gpu:1", "NumTasks": "4294967294"}, None, None),
        ({"tres-per-task": "cpu=4"}, 0, 0),
        ({"tres-per-job": "gres/gpu:1K"}, 1024, 1024),
        ({"tres-per-node": "gres/shard:4,gres/gpumem:9"}, 0, 0),
        ({"tres-per-socket": "gres/gpu:1"}, None, None),
        # Only one of its two types is in AccountingStorageTRES.
        ({"State": "RUNNING", "tres-per-node": "gres/gpu:2", "tres-alloc": "gres/gpu:a=2"}, 2, 4),
    ],
)
def test_a_jobs_gpus(given, requested, in_all):
    row = dict.fromkeys(gpu_counts.GPU_COUNT_FIELDS, "N/A")
    row |= {"State": "PENDING", "NumNodes": "2", "NumTasks": "3", "Sockets": "*", **given}
    assert (gpu_counts.gpus_requested(row), gpu_counts.gpus_in_all(row)) == (requested, in_all)


def test_a_node_lists_one_type_for_each_socket():
    assert fields.gres_gpus("gpu:a:2(S:0,2),gpu:a:2(S:1),gpu:no_consume:1,shard:a:8") == 5
