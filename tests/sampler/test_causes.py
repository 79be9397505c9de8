"""The real sampler, beside a host whose doings are written out here."""

import threading

import pytest

from gpu_metrics.host.watch import HostWatch, Look
from gpu_metrics.sampler.blame import MIB
from tests.parts import host_stretch, thread
from tests.sampler.rig import BEGAN_AT, ScriptedControl
from tests.scenes import HOUR, rules
from tests.standin import SPINNING

QUIET, LOADING = host_stretch(), host_stretch(thread(1))
WRITING = host_stretch(write_bytes_per_s=200 * MIB)


class ScriptedHost:
    """Each look tells of the phase that most of its stretch lay in."""

    def __init__(self, clock, phases, cost_s):
        self._clock, self._phases, self._cost_s = clock, phases, cost_s
        self.asked_s = [0]

    def ask(self):
        self.asked_s.append(self._clock.monotonic())

    def answer(self, timeout_s=0):
        from_s, to_s = self.asked_s[-2:]
        *_, stretch = (host for age_s, host in self._phases if age_s <= (from_s + to_s) / 2)
        return Look(stretch._replace(length_s=to_s - from_s or 0.001), self._cost_s)


@pytest.fixture
def run_of(node, clock):
    def run(*phases, cost_s=0.0002):
        """Each phase is seconds, utilization, the host, and perhaps a kind of kernel."""
        minor, age_s, on_host = node.add(util_pct=0), 0, []
        for length_s, util_pct, host, *kernel in phases:
            node.set_load(minor, util_pct, mem_mib=2000, start=BEGAN_AT + age_s, kernel=kernel)
            on_host.append((age_s, host))
            age_s += length_s
        host = ScriptedHost(clock, on_host, cost_s)
        return node.run(age_s, host=host), host

    return run


def seconds_by_cause(run):
    by_cause = run.summary["totals"]["unused_by_cause"]
    return {cause: hours * HOUR for cause, hours in by_cause.items() if hours * HOUR > 10}


def test_each_phase_goes_to_its_own_cause(run_of):
    run, _ = run_of(
        *((100, 0, LOADING), (200, 25, LOADING), (100, 100, LOADING), (80, 0, WRITING)),
        *((100, 50, QUIET), (120, 0, WRITING)),
    )
    true_s = {"start": 100, "cpu": 150, "io": 80, "unexplained": 50, "tail": 120}
    assert seconds_by_cause(run) == pytest.approx(true_s, abs=6)


def test_a_pause_that_ends_goes_to_the_host_and_not_to_the_tail(run_of):
    run, _ = run_of((50, 100, QUIET), (200, 0, LOADING), (50, 100, QUIET))
    assert seconds_by_cause(run) == pytest.approx({"cpu": 200}, abs=6)


def test_a_long_checkpoint_is_no_hang(run_of):
    run, _ = run_of((500, 100, QUIET), (360, 100, WRITING, *SPINNING), (400, 100, QUIET))
    assert (run.gpus[0]["stalled_s"], rules(run.summary)) == (0, [])


def test_a_change_of_load_brings_a_look_forward(run_of):
    run, _ = run_of((305, 100, QUIET), (40, 0, WRITING), (100, 100, QUIET), cost_s=0.005)
    assert seconds_by_cause(run) == pytest.approx({"io": 40}, abs=11)


@pytest.mark.parametrize("cost_s", [0.05, 1])
def test_dear_looks_take_under_a_hundredth_of_a_core(run_of, cost_s):
    _, host = run_of((600, 50, LOADING), cost_s=cost_s)
    assert 3 < len(host.asked_s) < 0.01 * 600 / cost_s + 1


def test_a_look_that_hangs_costs_no_reading_of_a_gpu(node, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(ScriptedControl, "release", lambda _: released.set(), False)
    node.add(util_pct=50)
    run = node.run(120, host=HostWatch(released.wait, "7"))
    assert released.is_set()
    assert [round(run.gpus[0][field]) for field in ("measured_s", "util_mean_pct")] == [120, 50]
    assert "could not be read" in run.summary["host"]["nodes"][0]["unavailable"]["cpu_used_s"]
