"""Makes a driver of a file from `gpu-metrics doctor --record`.

env $(python -m tests.standin.replay FILE FOLDER) gpu-metrics run sleep 8
"""

import json
import sys
from pathlib import Path

from tests.standin import build_library

WHOLE_CARD = -1


def build_replayer(folder):
    return build_library(folder, source="replay.c").parent


def replaying(recording, table_file, replayer_folder):
    """The variables with which a process has that driver."""
    assert (recording["schema"], recording["vendor"]) == (1, "NVIDIA")
    devices = recording["devices"]
    every = [call for device in devices for call in device["calls"]]
    readings_s = [call["at_s"] for call in every if call["call"] == "GetTotalEnergyConsumption"]
    lines = [f"{recording['driver_version']} {recording['start_s']}"]
    for device in devices:
        calls = sorted(_with_single_samples(device["calls"]), key=lambda call: call["at_s"])
        slot = WHOLE_CARD if device["slice"] is None else device["slice"]
        lines.append(f"{device['card']} {slot} {len(calls)} {uuid_of(device)} {device['name']}")
        for call in calls:
            at_s = call["at_s"] - min(readings_s, default=0)
            words = [call["call"], at_s, call["took_us"], call["status"], len(call["answer"])]
            lines.append(" ".join(map(str, words + call["answer"])))
    Path(table_file).write_text("\n".join(lines) + "\n")
    return {"LD_LIBRARY_PATH": str(replayer_folder), "NVML_REPLAY_TABLE": str(table_file)}


def uuid_of(device):
    """A recording has none."""
    kind, number = ("GPU", 0) if device["slice"] is None else ("MIG", device["slice"] + 1)
    return f"{kind}-{device['card']:04x}{number:04x}-0000-0000-0000-000000000000"


def _with_single_samples(calls):
    fetches_by_kind = {}
    for call in calls:
        name, _, kind = call["call"].partition(":")
        if name == "GetSamples" and call["answer"]:
            fetches_by_kind.setdefault(kind, []).append(call)
        yield call | {"answer": []} if name == "GetSamples" else call
    for kind, fetches in fetches_by_kind.items():
        for at_s, sample in _entry_times(fetches):
            yield {"call": f"Sample:{kind}", "at_s": at_s, "took_us": 0, "status": 0} | {
                "answer": list(sample)
            }


def _entry_times(fetches):
    """The stamps are placed on the recording's clock by the fetch that came soonest after one."""
    offsets_s = sorted(fetch["at_s"] - max(fetch["answer"][::2]) / 1e6 for fetch in fetches)
    # A garbled stamp gives an offset far from the others.
    offset_s = min(s for s in offsets_s if s > offsets_s[len(offsets_s) // 2] - 2)
    seen = set()
    for fetch in fetches:
        for sample in sorted(zip(fetch["answer"][::2], fetch["answer"][1::2], strict=True)):
            if sample not in seen:
                seen.add(sample)
                yield min(sample[0] / 1e6 + offset_s, fetch["at_s"]), sample


if __name__ == "__main__":
    file, folder = Path(sys.argv[1]), Path(sys.argv[2]).resolve()
    folder.mkdir(exist_ok=True)
    variables = replaying(json.loads(file.read_bytes()), folder / "table", build_replayer(folder))
    print(*(f"{name}={value}" for name, value in variables.items()))
