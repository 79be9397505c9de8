"""The processes and slices of a job that has its GPUs to itself."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.sampler.rig import BEGAN_AT

THREADS, MEMORY = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
ODD_NAME = "<b>|\x1b) 1 2"


@pytest.fixture
def start(node, tmp_path):
    """Starts a process of the job on the node's one GPU. Upper-case keywords are its variables."""
    minor = node.add(util_pct=0, mem_mib=0)

    def start_process(mem_mib, util_pct=5, kind="c", name="python", **variables):
        program = tmp_path / name
        if not program.exists():
            program.symlink_to(shutil.which("cat"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        process = running.enter_context(subprocess.Popen([program], env=variables, **pipes))
        # Once it echoes, the kernel has its name and environment.
        process.stdin.write(b"\n")
        process.stdout.readline()
        node.add_process(minor, process.pid, util_pct, mem_mib, kind, start=BEGAN_AT - 1)

    with ExitStack() as running:
        yield start_process


def test_the_eight_fullest_are_listed_in_order(node, start):
    for mem_mib in (300, 1000, 100, 800, 500, 200, 900, 400, 700, 600):
        start(mem_mib)
    held_mib = [process["mem_peak_mib"] for process in node.run().summary["processes"]]
    assert held_mib == [1000, 900, 800, 700, 600, 500, 400, 300]


def test_an_outsider_is_mentioned_but_not_named(node, start):
    start(100)
    node.add_process(0, 1, 0, 70_000, start=BEGAN_AT - 1)
    run = node.run()
    assert [process["mem_peak_mib"] for process in run.summary["processes"]] == [100]
    assert "processes outside the job used it too" in run.report()


def test_an_odd_name_is_kept_and_shown_as_text(node, start):
    start(5000, kind="g", name=ODD_NAME)
    run = node.run()
    assert run.summary["processes"][0]["name"] == ODD_NAME
    label = f"{run.gpus[0]['node']} GPU 0"
    assert f"Process GPU Process ID Peak memory <b>|\\x1b) 1 2 {label} " in run.report()
    assert "&lt;b&gt;|\\x1b)" in run.report("html")


def test_an_mps_client_has_its_two_limits_and_nothing_else_of_its_environment(node, start):
    limits = {THREADS: "30", MEMORY: "0=15G,1=512MB"}
    start(3000, kind="m", SECRET_TOKEN="not-for-the-store", **limits)
    start(1000, kind="m", LANG="C")
    run = node.run()
    assert [client["mps_limits"] for client in run.summary["processes"]] == [limits, {}]
    assert [client["mps_limit_faults"] for client in run.summary["processes"]] == [[], []]
    assert "not-for-the-store" not in json.dumps([run.part, run.summary])


def test_limits_that_mps_would_not_take_are_told(node, start):
    start(2000, kind="m", **{THREADS: "30%", MEMORY: "15Gi"})
    run = node.run()
    assert len(run.summary["processes"][0]["mps_limit_faults"]) == 2
    assert "should be DEVICE=SIZE, such as 0=15G" in run.report()


def test_mps_clients_have_no_utilization_but_their_whole_card_has(node, start):
    for _ in range(3):
        start(1000, 30, "m")
    run = node.run()
    for client in run.summary["processes"]:
        assert (client["mps_client"], client["util_mean_pct"]) == (True, None)
        assert "to the server" in client["unavailable"]["util_mean_pct"]
    assert run.gpus[0]["util_mean_pct"] == pytest.approx(90, abs=0.5)
    assert run.gpus[0]["util_p50_pct"] == pytest.approx(90, abs=3)


@pytest.mark.parametrize(
    ("trait", "held_mib"), [("garbled-lists", []), ("no-process-memory", [None, None])]
)
def test_an_awkward_list_gives_no_made_up_figure(node, start, trait, held_mib):
    node.set_traits(0, trait)
    node.add_process(0, 1, 0, 100, start=BEGAN_AT - 1)
    start(100)
    start(100)
    assert [process["mem_peak_mib"] for process in node.run().summary["processes"]] == held_mib


@pytest.fixture
def sliced(node):
    """A whole card, an idle and a busy slice of a second, and a split slice of a third."""
    for traits in ((), ("mig", "hopper"), ("mig", "hopper", "split-instance")):
        node.add(*traits, util_pct=0, mem_mib=0)
    node.add_process(1, os.getpid(), 60, 3000, slot=2, start=BEGAN_AT - 1)
    names = [(0, 1), (2, 1), (0, 2)]
    return node.run(uuids=[node.uuid(0), *(f"MIG-{n}{node.uuid(m)[5:]}" for n, m in names)])


def test_a_slice_counts_as_its_fraction_of_a_card(sliced):
    assert sliced.summary["totals"]["gpus"] == pytest.approx(1 + 3 / 7 + 3 / 7 + 1 / 7, abs=0.001)


def test_each_slice_has_its_own_load(sliced):
    _, idle, busy, _ = sliced.gpus
    assert (idle["util_mean_pct"], idle["mem_peak_mib"], busy["mem_peak_mib"]) == (0, 0, 3000)
    assert (busy["util_mean_pct"], busy["sm_active_pct"]) == pytest.approx((60, 48), abs=0.1)


def test_a_slices_card_has_energy_that_is_not_the_jobs(sliced):
    busy = sliced.gpus[2]
    assert (busy["energy_j"], busy["pcie_mib_per_s"]) == (None, None)
    assert busy["device_energy_j"] == pytest.approx(15 * (100 + 0.6 * 300), rel=0.01)
    assert sliced.summary["totals"]["energy_j"] == pytest.approx(15 * 100, rel=0.01)


def test_a_slice_that_is_split_further_says_whose_figures_it_has(sliced):
    split = sliced.gpus[3]
    assert "its neighbours together" in split["unavailable"]["util_mean_pct"]
    assert "other slices" in split["estimated"]["mem_peak_mib"]
