"""The job's own version 2 cgroup, as Slurm makes it under systemd."""

import json

import pytest

from tests.cluster import wait_until

MIB = 1 << 20
# The page cache, shared memory that no process maps, a loader, and a kill for lack of memory.
SCRIPT = f"""
gpu-await-sampler
head -c {150 * MIB} /dev/zero >/var/tmp/cached
head -c {50 * MIB} /dev/zero >/dev/shm/held
cgroup=/sys/fs/cgroup$(sed 's|^0::||; s|/step_.*||' /proc/self/cgroup)
echo $cgroup
gpu-fed-slowly 1 &
until [ -e grab.$SLURM_JOB_ID ]; do sleep 1; done
choom -n 1000 -- python3 -c 'b"x" * {900 * MIB}'
wait
"""


@pytest.fixture(scope="module")
def watched(installed_guest):
    """A node's figures near the job's end, and its cgroup's CPU time before and after them."""
    guest = installed_guest
    job = guest.submit("--gres=gpu:1 -c2", SCRIPT)
    out, checkpoint = f"slurm-{job}.out", f"/run/gpu-metrics/{job}.node1/state/checkpoint.json"
    cgroup = wait_until(
        lambda: guest.attempt(f"head -1 {out}", "alice").stdout.strip(),
        "its cgroup",
        guest.patience_s,
    )

    def cpu_s():
        return int(guest.run(f"head -1 {cgroup}/cpu.stat").split()[1]) / 1e6

    def figures_once(condition):
        def figures():
            seen = json.loads(guest.run(f"cat {checkpoint}"))["host"]["figures"]
            return seen["measured_s"] and condition(seen) and seen

        return wait_until(figures, "a look", guest.patience_s)

    guest.run(f"echo {500 * MIB} >{cgroup}/memory.max; echo 0 >{cgroup}/memory.swap.max")
    least_s = cpu_s() + 5
    before_kill = figures_once(lambda seen: seen["cpu_used_s"] > least_s)
    most_s = cpu_s()
    guest.run(f"touch grab.{job}", "alice")
    after_kill = figures_once(lambda seen: seen["oom_kills"])
    guest.run(f"touch end.{job}; rm /dev/shm/held /var/tmp/cached", "alice")
    guest.wait_ended(job)
    return {
        "before": before_kill,
        "after": after_kill,
        "most_s": most_s,
        "summary": guest.summary(job),
    }


def test_cpu_time_is_the_cgroups(watched):
    assert watched["before"]["cpus"] == 2
    assert watched["before"]["cpu_used_s"] <= watched["most_s"]


def test_memory_has_what_is_shared_and_not_the_page_cache(watched):
    assert "mem_peak_mib" not in watched["before"]["estimated"]
    assert watched["before"]["mem_last_mib"] == pytest.approx(160, abs=15)


def test_pressure_is_read(watched):
    assert watched["after"]["mem_wait_s"] >= 0


def test_a_kill_for_lack_of_memory_is_counted(watched):
    assert (watched["after"]["oom_kills"], "oom_kills" in watched["after"]["estimated"]) == (
        1,
        False,
    )
    assert "host-memory-full" in [item["rule"] for item in watched["summary"]["advice"]]


def test_the_loader_is_the_cause(watched):
    waits_s = watched["summary"]["host"]["nodes"][0]["unused_s_by_wait"]
    assert max(waits_s, key=waits_s.get) == "workers"
