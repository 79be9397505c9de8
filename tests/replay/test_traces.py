"""What real drivers reported under a known load, against the kernels' own times."""

import pytest

from tests import recordings
from tests.replay.captures import MIB, call_of, recording_of, ring_of

# With the length of each one's samples.
TRACES = {"A100": 0.2023, "tr-A100": 0.2023, "3090": 0.2, "tr-4090": 0.2, "tr-A5000": 0.2}
# The recording's end is kept up for this long, which a slow machine may need.
SPARE_S = 120


def recording(folder, name):
    steps, period_s = recordings.utilization_steps(folder, name), TRACES[name]
    # The value that nvidia-smi shows changes when the driver ends a sample.
    phase_s = steps[1][0] % period_s
    ends_s = [phase_s + n * period_s for n in range(-10, round(SPARE_S / period_s))]
    samples = [
        (end_s, next((pct for at_s, pct in steps[::-1] if at_s <= end_s + period_s / 2), 0))
        for end_s in ends_s
    ]
    calls = [ring_of(1, samples), call_of("GetHandle", 0, [])]
    calls.append(call_of("GetMemoryInfo_v2", 0, [24_000 * MIB, 500 * MIB, 0]))
    calls += [call_of("GetPowerUsage", *poll) for poll in recordings.power_polls_mw(folder, name)]
    device = {"card": 0, "slice": None, "name": name, "calls": calls}
    return recording_of("535.54.03", [device]), steps[-1][0]


@pytest.fixture(scope="module")
def running(start_replay, recordings_folder):
    """All at once, since each takes a quarter of a minute."""
    return {name: start_replay(*recording(recordings_folder, name)) for name in TRACES}


@pytest.mark.parametrize("name", TRACES)
def test_the_mean_is_within_half_a_point_of_the_kernels_times(running, recordings_folder, name):
    (gpu,) = running[name]()["gpus"]
    true_pct = 100 * recordings.kernels_s(recordings_folder, name) / gpu["measured_s"]
    print(f"{name}: {gpu['util_mean_pct']} for a true {true_pct:.3f}")
    assert gpu["util_mean_pct"] == pytest.approx(true_pct, abs=0.5)
    assert "util_mean_pct" not in gpu["estimated"]
