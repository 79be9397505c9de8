"""The right GPUs or none. On neither node is Slurm's order NVML's."""

import json
import re
import shlex

import pytest

from tests.amd.sysfs import FakeSysfs, Load
from tests.slurm.by_hand import part_after_prolog
from tests.slurm.seen_numbers import NOTE_NUMBERS, numbers_in, numbers_seen
from tests.slurm.site import BRIEF, Site
from tests.truth import window

# Its variable, and the render minors that it can open, which ROCm numbers in this order.
ROCM_VIEW = (
    "echo $ROCR_VISIBLE_DEVICES; "
    "for n in 128 129 130; do test -r /dev/dri/renderD$n && echo $n; done"
)


@pytest.mark.parametrize(
    ("variables", "minors", "numbers"),
    [
        ("SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=", [2, 3], [0, 1]),
        ("SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES={1}", [1], [0]),
        ("CUDA_VISIBLE_DEVICES={3},{0}", [3, 0], [0, 1]),
        ("SLURM_JOB_GPUS=0,2 CUDA_VISIBLE_DEVICES={1},2", [1, 2], [None, None]),
    ],
)
def test_either_variable_is_enough(cluster, variables, minors, numbers):
    gpus = cluster.gpus["node1"]
    part = part_after_prolog(cluster, variables.format(*map(gpus.uuid, range(4))))
    assert [gpu["figures"]["uuid"] for gpu in part["gpus"]] == [gpus.uuid(m) for m in minors]
    assert [gpu["figures"]["number"] for gpu in part["gpus"]] == numbers


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ("CUDA_VISIBLE_DEVICES=0", "did not tell the Prolog which GPUs"),
        ("SLURM_JOB_GPUS=9", "no GPU at position 9"),
        ("SLURM_JOB_GPUS=0 SLURM_CONF=/nowhere", "/nowhere: No such file"),
    ],
)
def test_a_doubtful_mapping_gives_a_reason_and_no_gpu(cluster, variables, reason):
    part = part_after_prolog(cluster, variables)
    assert not [gpu for gpu in part["gpus"] if gpu["figures"]["uuid"]]
    assert reason in json.dumps(part)
    assert reason in "".join(cluster.syslog())


def test_without_a_device_cgroup_a_gpus_number_is_the_one_that_leads_to_it(cluster, constrained):
    # It is given minors 0, 1 and 2, and its numbers lead to 2, 3 and 0.
    script = f"{NOTE_NUMBERS}; {BRIEF}; GPU=3 gpu-metrics run --output run gpu-process 2 60 2000"
    with cluster.changed("TaskPlugin=task/none"):
        job = cluster.finish("-w node1 --gres=gpu:3", script)
        by_run = json.loads(cluster.run("cat run/summary.json", "alice"))
        assert numbers_in(cluster.summary(job)) == numbers_in(by_run) == numbers_seen(cluster, job)


def test_our_slurmd_g_changes_no_cgroup_no_config_and_no_running_step(cluster):
    # As at a real site: the cgroup plugin is on, and a job is running.
    bystander = cluster.submit("-w node1", "sleep 999")
    cluster.wait_running(bystander)
    cluster.run(
        "rm -rf /tmp/site /tmp/calls.*; cp -r /etc/slurm /tmp/site; "
        "echo CgroupPlugin=cgroup/v2 >/tmp/site/cgroup.conf; "
        "rm -f /run/gpu-metrics/node/devices.*",
        host="node1",
    )
    variables = "SLURM_JOB_GPUS=1 SLURM_CONF=/tmp/site/slurm.conf"
    strace = "strace -ff -y -e trace=%file,%network,fchmod,fchown,ftruncate -o /tmp/calls"
    (gpu,) = part_after_prolog(cluster, variables, strace)["gpus"]
    assert gpu["figures"]["uuid"] == cluster.gpus["node1"].uuid(1)

    is_slurmd_g = shlex.quote(r'^execve\(.*"slurmd", "-G".* = 0$')
    calls = cluster.run(f"cat $(grep -lE {is_slurmd_g} /tmp/calls.*)").splitlines()
    calls = calls[max(n for n, call in enumerate(calls) if call.startswith("execve")) :]
    changes = [
        call
        for call in calls
        if re.match(
            r"(?!readlink)\w*(mkdir|rmdir|rename|link|chmod|chown|truncate|mount|mknod|creat)", call
        )
        or re.search("O_WRONLY|O_RDWR|O_CREAT", call)
    ]
    assert changes, "the trace should at least show its private log being opened"
    for call in changes:
        assert re.search(r'["<](/run/spool/|/dev/null)', call), call
    assert not [call for call in calls if re.search("/var/spool/slurmd|^open.*cgroup_v2", call)]
    connections = [call for call in calls if call.startswith("connect") and call.endswith("= 0")]
    assert all(re.search('"/dev/log"|/munge[.]socket', call) for call in connections), connections

    # The answer is kept.
    cluster.run("rm /tmp/calls.*")
    part_after_prolog(cluster, variables, strace)
    assert cluster.attempt(f"grep -qE {is_slurmd_g} /tmp/calls.*").returncode == 1


def test_whatever_slurmd_g_tries_it_can_change_no_file(cluster):
    places = "/run/slurmd.pid /etc/slurm/gres.conf /var/spool/slurmd/x /srv/x /tmp/x /dev/shm/x"
    vandal = f"""#!/bin/sh
        [ "$1" = -G ] && {{ touch {places}; rm /run/munge/munge.socket.2; }}
        exec /usr/libexec/slurmd "$@"
    """
    cluster.path("/srv/vandal").write_text(vandal)
    look = f"stat -c '%n %y' {places} /run/munge/munge.socket.2"
    before = cluster.attempt(look, host="node1").stdout
    with Site(cluster) as site:
        site.do(
            "chmod +x /srv/vandal; cp /usr/sbin/slurmd /usr/libexec; "
            "mount --bind /srv/vandal /usr/sbin/slurmd; rm -f /run/gpu-metrics/node/devices.*",
            "umount /usr/sbin/slurmd",
        )
        (gpu,) = part_after_prolog(cluster, "SLURM_JOB_GPUS=1")["gpus"]
    assert gpu["figures"]["uuid"] == cluster.gpus["node1"].uuid(1)
    assert cluster.attempt(look, host="node1").stdout == before


def test_a_kernel_without_mount_setattr_gets_every_mount_read_only_too(cluster):
    program = (
        "import os; from gpu_metrics.base import sealed; "
        "assert sealed.leave_mount_namespace(); sealed.remount_each_read_only(); "
        "print([os.access(p, os.W_OK) for p in ('/', '/etc', '/run', '/srv', '/var/spool/slurmd')])"
    )
    printed = cluster.run(f"/opt/gpu-metrics/bin/python -c {shlex.quote(program)}", host="node1")
    assert printed == f"{[False] * 5}\n"
    cluster.run("test -w /srv", host="node1")


def test_a_slice_by_the_name_that_old_drivers_give_it(cluster):
    gpus = cluster.gpus["node1"]
    gpus.set_traits(1, "mig")
    variables = f"SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES=MIG-{gpus.uuid(1)}/3/0"
    (gpu,) = part_after_prolog(cluster, variables)["gpus"]
    assert gpu["figures"]["uuid"] == f"MIG-2{gpus.uuid(1)[5:]}"


def test_an_amd_job_gets_the_render_nodes_that_gres_conf_gives_it(cluster):
    """Slurm leaves out the first die of an MI250, which alone reports the package's energy."""
    tree = FakeSysfs(cluster.path("/srv/amd"))
    first_die, second_die = tree.add_mi250([Load(100), Load(20)])
    mi300 = tree.add_mi300([Load(60)])
    cluster.run(
        "mkdir -p /srv/amd/fs; mount --rbind /sys/fs /srv/amd/fs; mount --rbind /srv/amd /sys",
        host="amd",
    )
    try:
        with tree.running():
            job = cluster.finish("-p amd --gres=gpu:2", f"{ROCM_VIEW}; {BRIEF}; sleep 3")
    finally:
        cluster.run("umount -l /sys /srv/amd/fs", host="amd")
    die, card = cluster.summary(job)["gpus"]
    assert [die["uuid"], card["uuid"]] == [second_die.gpus[0].uuid, mi300.gpus[0].uuid]
    assert [die["util_mean_pct"], card["util_mean_pct"]] == pytest.approx([20, 60], abs=2)
    assert card["energy_j"] == pytest.approx(mi300.true_energy_j(*window(card)), rel=0.05)
    assert die["energy_j"] == pytest.approx(first_die.true_energy_j(*window(die)) / 2, rel=0.05)
    assert cluster.token(job)["gpus"] == "2"
    chosen, *minors = cluster.run(f"cat slurm-{job}.out", "alice").split()
    seen = {int(minors[int(entry)]): number for number, entry in enumerate(chosen.split(","))}
    given = [second_die.gpus[0].minor, mi300.gpus[0].minor]
    assert [die["number"], card["number"]] == list(map(seen.get, given))


def test_an_amd_gpu_by_its_card_with_or_without_its_render_node(cluster):
    tree = FakeSysfs(cluster.path("/srv/amd-cards"))
    cards = [tree.add_mi300([Load(60)]) for _ in range(3)]
    files = ["File=/dev/dri/card2", "MultipleFiles=/dev/dri/renderD128,/dev/dri/card0"]
    gres = {"amd": ("gpu:2", [f"Name=gpu {named}" for named in files])}
    with cluster.changed(gres=gres), Site(cluster) as site, tree.running():
        site.do(
            "cd /srv/amd-cards; mkdir -p fs; mount --rbind /sys/fs fs; mount --rbind . /sys",
            "umount -l /sys /srv/amd-cards/fs",
            "amd",
        )
        job = cluster.finish("-p amd --gres=gpu:2", BRIEF)
    measured = [gpu["uuid"] for gpu in cluster.summary(job)["gpus"]]
    assert measured == [cards[2].gpus[0].uuid, cards[0].gpus[0].uuid]


def test_under_run_in_job_the_sampler_leaves_the_jobs_version_1_cgroups(cluster, constrained):
    if cluster.release < (24, 5):
        pytest.skip("this release of Slurm has no RunInJob")
    with cluster.changed("PrologFlags=RunInJob", "ProctrackType=proctrack/cgroup"):
        site = Site(cluster)
        neighbour, job = site.start(), site.start("-w node1 --gres=gpu:2")
        cgroups = cluster.run("cat /proc/$(pgrep -nf 'gpu_metrics[.]sampler')/cgroup")
        cluster.run(f"scancel {neighbour}")
        site.end(job)
        assert "/job_" not in cgroups
        assert site.assert_true_figures(job, ["node1"] * 2)["nodes"]["partial"] == []
