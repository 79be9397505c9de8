"""AMD's own library reads the same values from the same tree."""

import ctypes.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.amd.sysfs import MIB, Load

PID = 4321
# The library leaves a mutex for each card there.
OWN_SHM = ["sh", "-c", 'mount -t tmpfs none /dev/shm && exec "$@"', "sh"]


def test_librocm_smi_agrees(mountable):
    library = ctypes.util.find_library("rocm_smi64")
    if not library:
        pytest.skip("librocm-smi64 is not installed")
    for util_pct, mib, bus in ((35, 1500, 0xC3), (80, 40_000, 0x83)):
        mountable.add_mi210(Load(util_pct), bus=bus).gpus[0].allocate(PID, mib)
    mountable.refresh(0)
    script = Path(__file__).with_name("read_both.py")
    with subprocess.Popen(
        [*mountable.entered(), *OWN_SHM, sys.executable, "-I", script, library, str(PID)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as reader:
        assert "ready\n" in iter(reader.stdout.readline, "")
        mountable.refresh(5)
        found = json.loads(reader.communicate("\n", timeout=120)[0].splitlines()[-1])

    assert sorted(gpu["after"]["busy_pct"] for gpu in found["gpus"]) == [35, 80]
    for gpu in found["gpus"]:
        ours, after = gpu["ours"], gpu["after"]
        per_s = {name: (after[name] - before) / 5 for name, before in gpu["before"].items()}
        assert ours["uuid"].endswith(f"-{after['unique_id']:016x}")
        assert ours["util_pct"] == pytest.approx(per_s["busy_sum"] / 1000)
        assert ours["util_pct"] == pytest.approx(after["busy_pct"])
        assert ours["mem_activity_pct"] == pytest.approx(per_s["mem_busy_sum"] / 1000, abs=0.01)
        # The library rounds the tick of 15.259 µJ to 15.3.
        assert ours["power_w"] == pytest.approx(per_s["energy_uj"] / 1e6, rel=0.003)
        assert ours["power_max_w"] == after["power_uw"] / 1e6
        assert ours["power_limit_w"] == after["cap_uw"] / 1e6
        assert ours["temp_max_c"] == after["temp_mc"] / 1000
        assert ours["mem_peak_mib"] == after["used_bytes"] / MIB
        assert ours["mem_total_mib"] == after["total_bytes"] / MIB
    process_mib = sum(mib for gpu in found["gpus"] for _, mib, _ in gpu["ours"]["processes"])
    assert process_mib == found["process_bytes"] / MIB == 41_500
