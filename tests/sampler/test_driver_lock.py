"""How often the sampler makes the call that takes the driver's lock."""

import pytest

from tests.truth import assert_exact

FETCH = "nvmlDeviceGetSamples"
JOBS = {
    "the default": ((), {}),
    "the shortest interval": ((), {"interval_s": 1}),
    "a shard": ((), {"sharing": "shard", "fraction": 0.25}),
    "a GPU that is polled": (("no-energy",), {}),
    "a ring that is silent": (("quiet-when-idle", "dead-samples"), {}),
}


@pytest.mark.parametrize("phase_s", [0, 0.05, 0.1, 0.15])
@pytest.mark.parametrize("job", JOBS)
def test_at_most_30_times_in_a_run_of_30_s(node, traced, clock, job, phase_s):
    traits, options = JOBS[job]
    minor = node.add(*traits)
    clock.sleep(phase_s)
    # The closing lines of a job's output ask for a reading of their own.
    node.run(30, script=[(29.9, "request")], **options)
    assert node.calls(FETCH, minor) <= 30


@pytest.mark.parametrize("job", JOBS)
def test_at_most_24_times_a_minute_in_a_long_job(node, traced, clock, job):
    traits, options = JOBS[job]
    minor, counts = node.add(*traits), []
    for age_s in (61, 241):
        clock.at(age_s, lambda: counts.append(node.calls(FETCH, minor)))
    node.run(250, **options)
    assert counts[1] - counts[0] <= 3 * 24


@pytest.mark.parametrize("interval_s", [1, 4.9, 7, 10])
def test_no_sample_is_lost_for_it(node, interval_s):
    node.add(util_pct=30, period_s=1.3)
    (gpu,) = node.run(90, interval_s=interval_s).gpus
    assert_exact(gpu, node)
    assert gpu["coverage_pct"] > 99.7
