"""The store on Linux's NFS server, with root squashed, from two clients."""

import pytest


@pytest.fixture(scope="module", params=["3", "4.2"])
def scene(request, booted_guest):
    guest = booted_guest
    guest.run("install -d -o gpustore /export/scenes; mkdir -p /mnt/one /mnt/two")
    guest.run("install -d -o gpustore -g project -m 2755 /export/project")
    for host in ("one", "two"):
        options = f"vers={request.param},nosharecache,nolock"
        guest.run(f"mount -t nfs -o {options} 127.0.0.1:/export /mnt/{host}")
    yield lambda name: guest.run(f"/opt/gpu-metrics/bin/python /opt/setup/two_hosts.py {name}")
    guest.run("umount /mnt/one /mnt/two; rm -r /export/scenes /export/project")
    # Or the host would take the next empty folder there for a store that has gone.
    guest.run("grep -ls /mnt/ /var/lib/gpu-metrics/state/store-*.json | xargs -r rm")


def test_a_ledger_is_seen_though_it_was_looked_for_too_early(scene):
    assert scene("ledger_made_elsewhere") == "(None, 'new')\n"


def test_a_late_part_arrives_though_another_host_has_removed_the_open_run(scene):
    assert scene("part_after_the_open_run_has_gone") == "['late.part']\n"


def test_a_file_is_read_though_another_host_replaces_it_meanwhile(scene):
    assert scene("file_replaced_as_it_is_read") == "True\n"


def test_plain_modes_do_not_pass_for_an_acl(scene):
    assert scene("acl_and_none") == "(True, False)\n"


def test_project_space_stays_charged_to_its_group(scene):
    assert scene("groups_in_project_space") == "{'project'}\n"


def test_doctor_fails_a_store_that_squashed_root_cannot_write(booted_guest):
    booted_guest.run("mkdir /export/roots; echo 'store: /shared/roots' >/root/roots.yaml")
    done = booted_guest.attempt("GPU_METRICS_CONFIG=/root/roots.yaml gpu-metrics doctor slurm")
    assert "fail  store: root cannot write in /shared/roots" in done.stdout
