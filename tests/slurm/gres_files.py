"""Makes up gres.conf files in the styles that sites write, and finds what Slurm does with them."""

import re

from tests.cluster import NVML_ORDER, wait_until

NODES = ("node1", "node2", "node3")
OPENABLE = "for n in 0 1 2 3 4 5; do test -r /dev/nvidia$n && echo $n; done; true"


def generated(node, random):
    """A Gres= and its gres.conf lines. It may leave out cards, and list more than it counts."""
    cards = [minor for minor in NVML_ORDER[node] if (node, minor) != ("node3", 1)]
    minors = random.sample(cards, random.randint(max(len(cards) - 2, 2), len(cards)))
    types = random.choice([[None], ["a"], ["b", "a"]])
    lines, counts = [], {}
    while minors:
        group = [minors.pop() for _ in range(min(random.randint(1, 3), len(minors)))]
        files, count = _files(group, random)
        minors += group[count:]
        gpu_type = random.choice(types)
        counts[gpu_type] = counts.get(gpu_type, 0) + count
        words = [files, *[f"Type={gpu_type}"] * bool(gpu_type)]
        words += random.choice([[], [], [f"Count={count}"]])
        lines.append(" ".join(["Name=gpu", *random.sample(words, len(words))]))
    entries = [
        f"gpu{f':{name}' * bool(name)}:{count - (count > 2 and random.random() < 0.3)}"
        for name, count in counts.items()
    ]
    return ",".join(random.sample(entries, len(entries))), lines


def _files(minors, random):
    """With how many of the cards it has used."""
    style = random.choice(["brackets", "commas", "several"])
    if style == "several":
        minor = minors[0]
        dri = [f"/dev/dri/card{minor + 4}", f"/dev/dri/renderD{minor + 132}"]
        files = [f"/dev/nvidia{minor}", *random.sample(dri, random.randint(1, 2))]
        return f"MultipleFiles={','.join(random.sample(files, len(files)))}", 1
    if style == "commas" or len(minors) == 1:
        return "File=" + ",".join(f"/dev/nvidia{minor}" for minor in minors), len(minors)
    is_range = max(minors) - min(minors) == len(minors) - 1
    numbers = f"{min(minors)}-{max(minors)}" if is_range else ",".join(map(str, minors))
    return f"File=/dev/nvidia[{numbers}]", len(minors)


def gpu_count(gres):
    return sum(map(int, re.findall(r"gpu[^,]*:(\d+)", gres)))


def opened_minors(cluster, job, user="alice"):
    return set(map(int, cluster.run(f"cat slurm-{job}.out", user).split()))


def assert_each_job_has_what_it_could_open(cluster, wanted, hosts=None):
    """`wanted` has a node and a --gres for each job. They all run at once."""
    script = f"{OPENABLE}; until-told go"
    cluster.run("rm -f go", "alice")
    # Slurm denies only the files that it knows.
    without_gpus = {node: cluster.submit(f"-w {node} -p all", OPENABLE) for node, _ in wanted}
    jobs = {
        cluster.submit(f"-w {node} -p all --gres={gres}", script): node for node, gres in wanted
    }
    cluster.wait_running(",".join(jobs))
    wait_until(lambda: _have_all_begun(cluster), "the samplers")
    cluster.run("touch go", "alice")
    cluster.settle(",".join([*jobs, *without_gpus.values()]))
    for job, node in jobs.items():
        minors = opened_minors(cluster, job) - opened_minors(cluster, without_gpus[node])
        if not minors:
            # With a plugin for shares, that release takes each of MultipleFiles for a GPU.
            assert cluster.release == (22, 5), job
            assert "shard" in cluster.run("scontrol show config | grep GresTypes")
            assert "GPU-" not in cluster.attempt(f"gpu-metrics show {job} --format json").stdout
            continue
        measured = [gpu["uuid"] for gpu in cluster.summary(job)["gpus"]]
        gpus = cluster.gpus[(hosts or {}).get(node, node)]
        assert sorted(measured) == sorted(map(gpus.uuid, minors)), (job, node)
    return list(jobs)


def _have_all_begun(cluster):
    """Each of our processes is a sampler that has read a GPU."""
    readers = {
        file.suffix[1:] for gpus in cluster.gpus.values() for file in gpus.folder.glob("reader.*")
    }
    return {line.split()[0] for line in cluster.our_processes().splitlines()} <= readers
