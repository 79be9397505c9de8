"""`doctor` on a node of the running cluster: each fault is found, with its remedy."""

import json
import time

import pytest

from tests.cluster import CONFIG, MINOR_AT_POSITION, STORE, wait_until
from tests.slurm.site import (
    BRIEF,
    STATE_DIR,
    Site,
)

SLURM_CONF = "/etc/slurm/slurm.conf"


@pytest.fixture
def site(cluster):
    cluster.run("rm -f /run/gpu-metrics/node/warnings*", host="node1")
    with Site(cluster) as site:
        yield site


def doctor(cluster, options="", host="node1", user="root"):
    """Each finding's text and remedy, by its status and check."""
    done = cluster.attempt(f"gpu-metrics doctor slurm --format json {options}", user, host)
    report, found = json.loads(done.stdout), {}
    for finding in report["findings"]:
        key = f"{finding['status']} {finding['check']}"
        found[key] = found.get(key, "") + f"{finding['text']} | {finding['remedy']}\n"
        assert finding["remedy"] or finding["status"] != "fail"
    assert done.returncode == (not report["ok"]) == any(key.startswith("fail") for key in found)
    return found


def failures(found):
    """But for what other tests have left on recent records."""
    if "recent job" in found.get("fail record", ""):
        del found["fail record"]
    return {key.split()[1] for key in found if key.startswith("fail")}


def edit_conf(site, text):
    site.do(f"cp {SLURM_CONF} /tmp/conf; {text}", f"cp /tmp/conf {SLURM_CONF}")


def test_a_sound_node_passes_and_maps_each_position_to_its_uuid(cluster):
    found = doctor(cluster, host="node2")
    assert failures(found) == set()
    for position, minor in enumerate(MINOR_AT_POSITION["node2"]):
        uuid = cluster.gpus["node2"].uuid(minor)
        assert f"GPU {position} on node2 is /dev/nvidia{minor}: {uuid}" in found["ok map"]
    assert "utilization, memory, energy" in found["ok figures"]
    assert {"ok slurmdbd", "ok store", "ok spank", "ok hook-order", "ok queue"} <= found.keys()
    assert failures(doctor(cluster, host="node2", user="alice")) == set()


def test_a_misspelt_partition_is_pointed_out(cluster):
    cluster.configure(partitions="[plain, Wide]")
    assert "names Wide, which slurm.conf does not have" in doctor(cluster)["note config"]
    cluster.configure(partitions="ALL")
    assert "note config" not in doctor(cluster)


def test_faults_in_slurms_set_up(cluster, site):
    cluster.run(
        "mkdir -p /srv/wrong; cd /srv/wrong; ln -sf /etc/gpu-metrics/epilog 00-ours; "
        "printf '#!/bin/sh\\nsacctmgr modify job set AdminComment=x\\n' >reset-gpus"
    )
    edit_conf(site, f"sed -i '/^PrologFlags/d; s,^Epilog=.*,Epilog=/srv/wrong/*,' {SLURM_CONF}")
    # As a build for an older release declares itself.
    site.do(
        """echo 'const char plugin_name[] = "gpu-metrics", plugin_type[] = "spank";"""
        " const unsigned plugin_version = 0x140b00;' | cc -shared -xc -o /tmp/old.so -; "
        "mount --bind /tmp/old.so /usr/local/lib/gpu-metrics/*.so",
        "umount /usr/local/lib/gpu-metrics/*.so",
    )
    site.do(f"chmod 777 {STORE}", f"chmod 755 {STORE}")
    found = doctor(cluster)
    assert failures(found) == {"hook-order", "prolog-flags", "spank", "record", "store"}
    assert "/srv/wrong/reset-gpus runs before our Epilog" in found["fail hook-order"]
    assert "PrologFlags=Alloc" in found["fail prolog-flags"]
    assert "install slurm" in found["fail spank"]
    assert "reset-gpus seems to write AdminComment" in found["fail record"]
    assert "record_field: SystemComment" in found["fail record"]


def test_a_writer_that_no_script_names_is_found_on_the_records(cluster):
    job = cluster.submit("--hold", "true")
    cluster.run(f"scontrol update job={job} AdminComment=JS1:abc; scontrol release {job}")
    cluster.settle(job)
    # Asked by period, as doctor asks. That finds a released job seconds later than its id does.
    recent = "sacct -nPX --allusers --starttime=now-15minutes -o JobID,AdminComment"
    wait_until(lambda: f"{job}|JS1:abc" in cluster.run(recent).split(), "accounting")
    assert "SystemComment" in doctor(cluster)["fail record"]
    cluster.configure(record_field="SystemComment")
    assert "ok record" in doctor(cluster)


def test_an_outage_fails_doctor_and_shows_the_queue_but_drains_no_node(cluster, site):
    cluster.stop("slurmdbd")
    site.callback(cluster.run, "gpu-metrics sweep", host="node1")
    site.callback(cluster.start_slurmdbd)
    job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    found = doctor(cluster)
    assert failures(found) == {"slurmdbd"}
    assert f"1 run queued on this node ({job}): sacct failed" in found["note queue"]
    assert f"job {job} stays queued" in found["note errors"]

    site.break_folder(STORE, "hung")
    site.break_folder(STATE_DIR, "full")
    site.do(f"echo 'mode: sometimes' >>{CONFIG}", f"sed -i /sometimes/d {CONFIG}")
    began_s = time.monotonic()
    found = doctor(cluster, "--node")
    assert time.monotonic() - began_s < 5
    assert failures(found) == set()
    assert "is full" in found["note disk"]
    assert "mode must be" in found["note config"]


def test_the_node_check_asks_nobody_and_fails_only_for_a_gpu(cluster):
    trace = "strace -f -e trace=connect,execve,%file -o /tmp/doctor.calls"
    cluster.run(f"{trace} gpu-metrics doctor --node", host="node1")
    calls = cluster.run("cat /tmp/doctor.calls")
    assert (calls.count("execve("), "AF_INET" in calls, STORE in calls) == (1, False, False)
    assert failures(doctor(cluster, "--node", "cpu")) == set()
    cluster.gpus["node1"].set_traits(1, "lost")
    assert failures(doctor(cluster, "--node")) == {"gpu"}
    cluster.gpus["node1"].set_traits(2, "mismatch")
    assert "do not match" in doctor(cluster, "--node")["fail driver"]
