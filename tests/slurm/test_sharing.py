"""Jobs that share a card: as shards, through MPS, and as MIG slices."""

import time

import pytest

from tests.cluster import GO, wait_until
from tests.slurm.seen_numbers import NOTE_NUMBERS, numbers_in, numbers_seen
from tests.slurm.site import BRIEF, Site
from tests.truth import window

pytestmark = pytest.mark.usefixtures("with_shared_gpus")
SHARD = "-w node2 --gres=shard:1 --export=ALL,GPU=1"


def assert_own_load(summary, stand_in, position):
    """Of a GPU that is part of the card of minor 1, and has one process."""
    gpu = summary["gpus"][position]
    (process,) = (each for each in summary["processes"] if each["uuid"] == gpu["uuid"])
    true_pct = stand_in.true_util_pct(1, *window(gpu), process["pid"])
    assert true_pct > 5
    assert gpu["util_mean_pct"] == pytest.approx(true_pct, abs=3)


def test_each_shard_job_gets_its_own_part_and_the_parts_add_up_to_the_card(cluster):
    cluster.configure(advice_after=0)
    cluster.path("/etc/gpu-metrics/advice.yaml").write_text("min_coverage_pct: 50\n")
    jobs = [
        cluster.submit(SHARD.replace(":1", ":2"), f"sleep 3; srun gpu-process {GO} 60 3000"),
        cluster.submit(SHARD, f"gpu-process {GO} 15 700 & gpu-process {GO} 5 300; wait", "bob"),
        cluster.submit(SHARD, f"{NOTE_NUMBERS}; {BRIEF}; until-told {GO}"),
    ]
    cluster.wait_for_processes_on_gpus("node2", 3)
    cluster.run(f"sleep 7; touch {GO}")
    cluster.settle(",".join(jobs))
    summaries = [cluster.summary(job, "root") for job in jobs]
    gpus, stand_in = [summary["gpus"][0] for summary in summaries], cluster.gpus["node2"]

    assert [(gpu["fraction"], gpu["mem_peak_mib"]) for gpu in gpus] == [
        *((0.5, 3000), (0.25, 1000), (0.25, 0))
    ]
    for summary, gpu in zip(summaries, gpus, strict=True):
        true_pcts = [
            stand_in.true_util_pct(1, *window(gpu), process["pid"])
            for process in summary["processes"]
        ]
        assert gpu["util_mean_pct"] == pytest.approx(sum(true_pcts), abs=3)
        own_pcts = [process["util_mean_pct"] for process in summary["processes"]]
        assert own_pcts == pytest.approx(true_pcts, abs=3)
        assert {"util_mean_pct", "energy_j"} <= gpu["estimated"].keys()
        card_pct = stand_in.true_util_pct(1, *window(gpu))
        assert gpu["device_util_mean_pct"] == pytest.approx(card_pct, abs=2)
        assert gpu["device_mem_peak_mib"] == 4000
    assert [len(summary["processes"]) for summary in summaries] == [1, 2, 0]

    starts, ends = zip(*map(window, gpus), strict=True)
    card_j = stand_in.true_energy_j(1, min(starts), max(ends))
    assert 0.8 * card_j < sum(gpu["energy_j"] for gpu in gpus) <= 1.01 * card_j
    rules = [[advice["rule"] for advice in summary["advice"]] for summary in summaries]
    assert rules == [[], [], ["unused-gpus"]]
    assert cluster.token(jobs[0])["gpus"] == "0.5"
    assert gpus[2]["number"] == numbers_seen(cluster, jobs[2]).get(gpus[2]["uuid"])


def test_work_that_cannot_be_tied_to_a_job_is_not_called_idleness(cluster):
    orphan = cluster.submit(SHARD, f"until-told {GO}")
    neighbour = cluster.submit(SHARD, f"gpu-process {GO} 20 1000", "bob")
    cluster.wait_for_processes_on_gpus("node2", 1)
    Site(cluster).wait_until_measured(orphan, 0)
    # As from an ssh session: it is the user's, but in no job's cgroup or line of descent.
    outside = cluster.spawn("GPU=1 gpu-process logged-out 60 3000", "alice", "node2")
    cluster.wait_for_processes_on_gpus("node2", 2)
    untied_from = time.time()
    cluster.run(f"sleep 6; touch {GO}")
    cluster.settle(f"{orphan},{neighbour}")
    cluster.run("touch logged-out", "alice")
    outside.wait()

    summary = cluster.summary(orphan)
    (gpu,) = summary["gpus"]
    assert gpu["measured_s"] < untied_from - window(gpu)[0] + 2.5
    assert "could not be tied to a job" in " ".join(summary["notes"])
    assert "too low" in gpu["estimated"]["mem_peak_mib"]
    assert_own_load(cluster.summary(neighbour, "bob"), cluster.gpus["node2"], 0)


def test_mps_jobs_have_their_own_clients_and_only_the_cards_activity(cluster):
    server = cluster.spawn(
        "cp /usr/local/bin/gpu-process /tmp/nvidia-cuda-mps-server; "
        f"GPU=0 exec /tmp/nvidia-cuda-mps-server {GO} 0 34 s",
        host="node3",
    )
    options = "-p split --gres=mps:30 --export=ALL,GPU=0,CUDA_MPS_PINNED_DEVICE_MEM_LIMIT="
    job = cluster.submit(f"{options}15Gi", f"gpu-process {GO} 50 3220 m")
    # The second job's environment cannot be read: it is a pipe that nobody writes to.
    script = f"echo $$ >pid; until-told go; exec gpu-process {GO} 40 2000 m"
    other = cluster.submit(f"{options}0=15G", script, "bob")
    pid = wait_until(lambda: cluster.attempt("cat pid", "bob").stdout.strip(), "the job")
    cluster.run(f"mkfifo /run/never; mount --bind /run/never /proc/{pid}/environ", host="node3")
    cluster.run("touch go", "bob")
    cluster.wait_for_processes_on_gpus("node3", 3)
    cluster.run(f"sleep 4; touch {GO}")
    cluster.settle(f"{job},{other}")
    server.wait()

    summary, stuck = cluster.summary(job), cluster.summary(other, "bob")
    (gpu,), (client,) = summary["gpus"], summary["processes"]
    assert (gpu["sharing"], gpu["fraction"], gpu["mem_peak_mib"]) == ("mps", 0.3, 3220)
    assert gpu["number"] == 0
    assert gpu["device_mem_peak_mib"] == 3220 + 2000 + 34
    true_pct = cluster.gpus["node3"].true_util_pct(0, *window(gpu))
    assert gpu["device_util_mean_pct"] == pytest.approx(true_pct, abs=3)
    for field in ("util_mean_pct", "idle_s", "energy_j"):
        assert (gpu[field], "to the server" in gpu["unavailable"][field]) == (None, True)
    assert client["mps_limits"]["CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"] == "15Gi"
    assert not {"util", "wh", "idle_h"} & cluster.token(job).keys()
    assert (stuck["nodes"]["partial"], stuck["gpus"][0]["mem_peak_mib"]) == ([], 2000)
    assert "could not be read" in stuck["processes"][0]["unavailable"]["mps_limits"]


@pytest.mark.parametrize("is_hopper", [False, True])
def test_slices_and_a_whole_card_on_one_node_at_once(cluster, is_hopper):
    cluster.configure(advice_after=0)
    gpus = cluster.gpus["node3"]
    gpus.set_traits(1, "mig", *["hopper"] * is_hopper)
    first = cluster.submit("-p split --gres=gpu:3g.40gb:1", f"GPU=1:0 gpu-process {GO} 70 3000")
    cluster.wait_running(first)
    mixed = cluster.submit(
        "-p split --gres=gpu:a100:1,gpu:3g.40gb:1",
        f"GPU=0 gpu-process {GO} 90 500 & GPU=1:2 gpu-process {GO} 30 2000; wait",
        "bob",
    )
    cluster.wait_for_processes_on_gpus("node3", 3)
    cluster.run(f"sleep 4; touch {GO}")
    cluster.settle(f"{first},{mixed}")

    summary = cluster.summary(first)
    (one,), (whole, two) = summary["gpus"], cluster.summary(mixed, "bob")["gpus"]
    assert [gpu["uuid"][:8] for gpu in (one, whole, two)] == ["MIG-03b1", "GPU-a3b0", "MIG-23b1"]
    assert [gpu["mem_peak_mib"] for gpu in (one, whole, two)] == [3000, 500, 2000]
    assert [gpu["number"] for gpu in (one, whole, two)] == [0, None, None]
    assert summary["totals"]["gpu_hours"] * 3600 == pytest.approx(
        3 / 7 * summary["job"]["held_s"], rel=0.001
    )
    if is_hopper:
        assert_own_load(summary, gpus, 0)
        assert_own_load(cluster.summary(mixed, "bob"), gpus, 1)
    else:
        assert (one["util_mean_pct"], one["idle_s"], summary["advice"]) == (None, None, [])
        assert "MIG slice it needs GPM" in one["unavailable"]["util_mean_pct"]


def test_a_lone_job_that_works_under_a_container_daemon_is_not_called_idle(cluster):
    cluster.configure(advice_after=0)
    container = cluster.spawn(f"GPU=1 gpu-process {GO} 80 3000", host="node2")
    cluster.wait_for_processes_on_gpus("node2", 1)
    job = cluster.submit(SHARD, f"{BRIEF}; sleep 3")
    cluster.settle(job)
    cluster.run(f"touch {GO}")
    container.wait()
    summary = cluster.summary(job)
    (gpu,) = summary["gpus"]
    assert (gpu["util_mean_pct"], gpu["idle_s"], summary["advice"]) == (None, None, [])
    assert "could not be tied to a job" in gpu["unavailable"]["util_mean_pct"]


def test_in_a_device_cgroup_a_gpus_number_is_the_one_that_leads_to_it(cluster, constrained):
    script = f"{NOTE_NUMBERS}; {BRIEF}"
    three = cluster.submit("-w node1 --gres=gpu:3", script)
    # It can also open two GPUs that Slurm does not list, and one of those is its cuda:1.
    one_type = cluster.submit("-w node2 --gres=gpu:a100:2", script)
    # With those two, it can open two models.
    mixed = cluster.submit("-w node2 --gres=gpu:h100:2", BRIEF)
    cluster.settle(f"{three},{one_type},{mixed}")

    numbers = numbers_in(cluster.summary(three))
    assert numbers == numbers_seen(cluster, three)
    assert list(numbers.values()) != [0, 1, 2]
    numbers, seen = numbers_in(cluster.summary(one_type)), numbers_seen(cluster, one_type)
    assert numbers == {uuid: seen.get(uuid) for uuid in numbers}
    assert list(numbers.values()) == [None, 0]
    assert list(numbers_in(cluster.summary(mixed)).values()) == [None, None]
