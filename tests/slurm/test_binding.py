"""The right GPUs or none. On neither node is Slurm's order NVML's."""

import json
import re
import shlex

import pytest

from tests.amd.sysfs import FakeSysfs, Load
from tests.cluster import MINOR_AT_POSITION
from tests.slurm.by_hand import part_after_prolog
from tests.truth import window


def uuids(summary):
    return sorted(gpu["uuid"] for gpu in summary["gpus"])


def test_each_type_gets_the_device_files_that_gres_conf_gives_it(cluster):
    a100 = cluster.submit("-w node2 --gres=gpu:a100:2", "sleep 1")
    h100 = cluster.submit("-w node2 --gres=gpu:h100:2", "sleep 1")
    cluster.settle(f"{a100},{h100}")
    gpus = cluster.gpus["node2"]
    assert uuids(cluster.summary(a100)) == [gpus.uuid(1), gpus.uuid(4)]
    assert uuids(cluster.summary(h100)) == [gpus.uuid(3), gpus.uuid(5)]


def test_a_jobs_gpus_are_those_that_its_device_cgroup_lets_it_open(cluster):
    if not cluster.constrains_devices:
        pytest.skip("this machine has no version 1 cgroups for devices and freezer")
    script = "for n in 0 1 2 3 4 5; do test -r /dev/nvidia$n && echo $n; done; gpu-await-sampler"
    wanted = [("node1", "1"), ("node1", "2"), ("node2", "h100:1"), ("node2", "a100:2,gpu:h100:1")]
    jobs = {cluster.submit(f"-w {node} --gres=gpu:{gres}", script): node for node, gres in wanted}
    cluster.settle(",".join(jobs))
    for job, node in jobs.items():
        # Slurm denies only the files that it knows.
        opened = set(map(int, cluster.run(f"cat slurm-{job}.out", "alice").split()))
        minors = sorted(opened & set(MINOR_AT_POSITION[node]))
        assert 0 < len(minors) < 4
        assert uuids(cluster.summary(job)) == list(map(cluster.gpus[node].uuid, minors))


def test_a_job_with_two_types_gets_all_its_gpus(cluster):
    # The last task has the array's id, for which scontrol prints every task.
    options = "-w node2 --array=1-2 --gres=gpu:a100:1,gpu:h100:2"
    job = cluster.finish(options, "gpu-load 2 50")
    gpus = cluster.summary(job)["gpus"]
    assert sorted(gpu["name"].split()[1][:4] for gpu in gpus) == ["A100", "H100", "H100"]
    assert [gpu["util_p95_pct"] for gpu in gpus] == pytest.approx([50] * 3, abs=3)


@pytest.mark.parametrize(
    ("variables", "minors"),
    [
        ("SLURM_JOB_GPUS=2,3 CUDA_VISIBLE_DEVICES=", [2, 3]),
        ("SLURM_JOB_GPUS=0 CUDA_VISIBLE_DEVICES={1}", [1]),
        ("CUDA_VISIBLE_DEVICES={3},{0}", [3, 0]),
        ("SLURM_JOB_GPUS=0,2 CUDA_VISIBLE_DEVICES={1},2", [1, 2]),
    ],
)
def test_either_variable_is_enough(cluster, variables, minors):
    gpus = cluster.gpus["node1"]
    part = part_after_prolog(cluster, variables.format(*map(gpus.uuid, range(4))))
    assert [gpu["figures"]["uuid"] for gpu in part["gpus"]] == [gpus.uuid(m) for m in minors]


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


def test_our_slurmd_g_changes_no_cgroup_no_config_and_no_running_step(cluster):
    # As at a real site: the cgroup plugin is on, and a job is running.
    bystander = cluster.submit("-w node1", "sleep 60")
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
        assert re.search(r'["<](/run/gpu-metrics/node/slurmd-G\.|/dev/null)', call), call
    assert not [call for call in calls if re.search("/var/spool/slurmd|^open.*cgroup_v2", call)]
    connections = [call for call in calls if call.startswith("connect") and call.endswith("= 0")]
    assert all(re.search('"/dev/log"|/munge[.]socket', call) for call in connections), connections

    # The answer is kept.
    cluster.run("rm /tmp/calls.*")
    part_after_prolog(cluster, variables, strace)
    assert cluster.attempt(f"grep -qE {is_slurmd_g} /tmp/calls.*").returncode == 1


def test_a_job_with_two_types_that_ends_at_once_gets_them_all_or_a_note(cluster):
    summary = cluster.summary(cluster.finish("-w node2 --gres=gpu:a100:1,gpu:h100:1", "true"))
    assert len(summary["gpus"]) == 2 or "only one Type was measured" in summary["notes"][0]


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
            job = cluster.finish("-p amd --gres=gpu:2", "sleep 3")
    finally:
        cluster.run("umount -l /sys /srv/amd/fs", host="amd")
    die, card = cluster.summary(job)["gpus"]
    assert [die["uuid"], card["uuid"]] == [second_die.gpus[0].uuid, mi300.gpus[0].uuid]
    assert [die["util_mean_pct"], card["util_mean_pct"]] == pytest.approx([20, 60], abs=2)
    assert card["energy_j"] == pytest.approx(mi300.true_energy_j(*window(card)), rel=0.05)
    assert die["energy_j"] == pytest.approx(first_die.true_energy_j(*window(die)) / 2, rel=0.05)
    assert cluster.token(job)["gpus"] == "2"
