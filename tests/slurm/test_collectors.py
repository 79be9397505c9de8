"""Every Slurm collector, on the real cluster."""

import json
import math
import shlex
import subprocess
import time
from datetime import datetime

from tests.cluster import STORE, wait_until
from tests.slurm.site import BRIEF

ODD_NAME = "a|#b|c\nd\udce9"
ODD_TEXT = "a|#b|c\nd\\xe9"
# The database does not keep a byte that is not UTF-8.
ODD_IN_ACCOUNTING = "a|#b|c\nd?"
CPU = "-p mixed -w cpu"


def collect(cluster, words, host="login", prefix=""):
    printed = cluster.run(f"{prefix} gpu-metrics collect {words}", host=host)
    return [json.loads(line) for line in printed.splitlines()]


def end_s(cluster, job):
    def known():
        ends = cluster.run(f"SLURM_TIME_FORMAT=%s sacct -nPX -j {job} -o End").split()
        return ends and ends[0].isdecimal() and int(ends[0])

    return wait_until(known, f"job {job}'s end in accounting")


def test_slurms_settings(cluster):
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add user carol account=lab; true")
    cluster.run("sacctmgr -i add qos wide_high Priority=7 MaxTRESPU=gres/gpu=16; true")
    cluster.run(
        "scontrol update partition=amd MaxNodes=1 TRESBillingWeights=CPU=0.5,Mem=0.125G,GRES/gpu=16"
    )
    by_partition = "--once --heterogeneous-cluster-v1"
    qos = collect(cluster, f"sacctmgr_qos {by_partition}")[-1]
    assert (qos["derived_cluster"], qos["sacctmgr_qos"]["MaxTRESPU"]) == (
        "testing.wide",
        "gres/gpu=16",
    )
    assert qos["ds"] == cluster.run("TZ=PST8PDT,M3.2.0,M11.1.0 date +%F").strip()
    users = [record["sacctmgr_user"] for record in collect(cluster, "sacctmgr_user --once")]
    carol = {
        "User": "carol",
        "DefaultAccount": "lab",
        "Account": "lab",
        "DefaultQOS": "",
        "QOS": "normal",
    }
    assert carol in users

    partitions = {record["Partition"]: record for record in collect(cluster, "scontrol --once")}
    names = ("Nodes", "MaxNodes", "TotalCPUs", "TresNODE", "TresGRESGPU", "TresBillingWeightCPU")
    assert [partitions["gpu"][name] for name in names] == ["node[1-2]", -1, 32, 2, 8, None]
    assert [partitions["amd"][name] for name in names] == ["amd", 1, 16, 1, 2, 0.5]
    assert partitions["amd"]["TresBillingWeightMEM"] == 125
    (config,) = collect(cluster, "scontrol_config --once --cluster=other")
    names = ("cluster", "ClusterName", "SlurmUID", "AccountingStoragePort", "KillWait")
    assert [config[name] for name in names] == ["other", "testing", 0, 6819, "2 sec"]


def test_the_queue_the_load_and_a_nodes_gpus(cluster):
    cluster.run("sacctmgr -i add account lab; sacctmgr -i add user carol account=lab; true")
    cluster.finish(CPU, "false")
    options = f"-N2 --gres=gpu:3 --ntasks-per-node=2 -A lab -J {shlex.quote(ODD_NAME)}"
    running = cluster.submit(options, "srun gpu-load 999 60")
    cluster.wait_running(running)
    waiting = cluster.submit("-w node1 --gres=gpu:2", "true", "bob")
    cluster.run("scontrol update node=amd state=drain reason='fan | two'")
    reserve = "reservation=mend nodes=node3 starttime=now duration=5 user=root flags=overlap"
    cluster.run(f"scontrol create {reserve}")
    try:
        wait_until(
            lambda: cluster.sacct(f"{running},{waiting}", "State") == ["RUNNING", "PENDING"], "rows"
        )
        wait_until(lambda: f"{running}.0" in cluster.run(f"sacct -j {running}"), "the step")
        state = collect(cluster, "slurm_job_monitor --once", prefix="TZ=XXX-9")
        account, load = collect(cluster, "slurm_monitor --once --interval=1h")
        rows = collect(cluster, "sacct_running --once")
        gpus = collect(cluster, "nvml_monitor --once --push-interval=0", "node1")
        by_partition = collect(cluster, "slurm_monitor --once --heterogeneous-cluster-v1")
    finally:
        cluster.run("scontrol update node=amd state=resume; scontrol delete reservation=mend")

    nodes = {record["NODE_NAME"]: record for record in state if "NODE_NAME" in record}
    names = ("STATE", "NUM_GPUS", "CPUS_ALLOCATED", "REASON", "RESERVATION", "num_rows")
    assert [nodes["node2"][name] for name in names] == ["mixed", 4, 2, "none", "", 12]
    assert [nodes["amd"][name] for name in names] == ["drained", 2, 0, "fan | two", "", 12]
    assert (nodes["node3"]["RESERVATION"], nodes["amd"]["USER"]) == ("mend", "root(0)")
    jobs = {record["JOBID"]: record for record in state if "JOBID" in record}
    names = ("NAME", "NODELIST", "GPUS_REQUESTED", "TRES_GPUS_ALLOCATED", "PENDING_RESOURCES")
    assert [jobs[running][name] for name in names] == [ODD_TEXT, ["node1", "node2"], 3, 6, "False"]
    assert (jobs[waiting]["STATE"], jobs[waiting]["NODELIST"]) == ("PENDING", None)
    started = datetime.fromisoformat(jobs[running]["START_TIME"])
    assert started.utcoffset().seconds == 9 * 3600
    start_s = cluster.run(f"SLURM_TIME_FORMAT=%s sacct -nPX -j {running} -o Start")
    assert started.timestamp() == int(start_s)

    assert (account["prefix"], account["total_gpus_alloc"]) == ("gcm.lab.", 6)
    expected = {
        "jobs_running": 1,
        "jobs_pending": 1,
        "gpus_pending": 2,
        "runaway_jobs": 0,
        "total_gpus_avail": 212,
        "total_gpus_down": 2,
        "total_gpus_alloc": 6,
        "nodes_total": 7,
        "nodes_mixed": 2,
        "nodes_drained": 1,
        "total_nodes_alloc": 2,
        "avg_gpus_alloc_per_job": 6,
        "jobs_dist_training_percent": 1,
        "active_users": 1,
    }
    assert {name: load[name] for name in expected} == expected
    assert min(load["jobs_failed"], load["server_thread_count"]) >= 1
    counts = {r["derived_cluster"]: r["jobs_running"] for r in by_partition if "account" not in r}
    assert (counts["testing.gpu"], counts["testing.wide"], counts["testing"]) == (1, 0, 1)

    assert {row["JobID"] for row in rows} >= {running, f"{running}.batch", f"{running}.0"}
    names = ("JobName", "NNodes", "NodeList", "End")
    assert [rows[0][name] for name in names] == [
        ODD_IN_ACCOUNTING,
        2,
        ["node1", "node2"],
        "Unknown",
    ]
    names = ("job_id", "job_user", "job_name", "job_num_gpus", "job_num_cpus", "job_num_nodes")
    held = [[gpu[name] for name in names] for gpu in gpus[:4] if gpu["job_id"] != -1]
    assert held == [[int(running), "alice", ODD_TEXT, 3, 2, 2]] * 3


def test_the_wrapper_and_the_backfill_take_each_job_once_at_any_edge(cluster):
    jobs = [cluster.submit(f"{CPU} -J {shlex.quote(ODD_NAME)}", "srun true; until-told")]
    jobs += [cluster.submit(CPU, "until-told; exit 3") for _ in range(2)]
    cluster.wait_running(",".join(jobs))
    # Each ends at least two of Slurm's whole seconds after any job before it.
    for job in jobs:
        cluster.run(f"sleep 2; touch end.{job}", "alice")
        cluster.wait_ended(job)
    cluster.settle(",".join(jobs))
    first_s, middle_s, last_s = (end_s(cluster, job) for job in jobs)
    ids = [f"{job}{step}" for job in jobs for step in ("", ".batch")]
    ids = sorted([*ids, f"{jobs[0]}.0"])

    def wrapped(options, user="root"):
        return cluster.run(f"gpu-metrics collect sacct_wrapper {options}", user).splitlines()

    assert wrapped(f"-aXP -o JobID,ExitCode -S @{middle_s} -E @{middle_s}") == [
        *("JobID|#ExitCode", f"{jobs[1]}|#3:0")
    ]
    assert wrapped(f"-nXP -o JobID -S @{first_s + 1} -E @{middle_s - 1}", "alice") == []
    assert wrapped(f"-nXP -ualice -s cd -o JobName -S @{first_s}") == [
        ODD_IN_ACCOUNTING.replace("\n", "\\n")
    ]
    assert len(wrapped(f"-nP -a -S @{first_s} -E @{first_s}")) == 3
    assert wrapped(f"-X -j {jobs[0]}") == cluster.run(f"sacct -X -j {jobs[0]}").splitlines()

    def sent(records):
        return sorted(record["sacct"]["JobID"] for record in records)

    backfill = f"sacct_backfill --once --sleep=0 --retries=0 -s @{first_s} -e @{last_s}"
    records = collect(cluster, f"{backfill} --step=1s --concurrently=2")
    assert (sent(records), records[0]["sacct"]["JobName"]) == (ids, ODD_IN_ACCOUNTING)
    assert collect(cluster, f"{backfill} --step=1s --cluster=testing") == []
    assert "only testing" in cluster.attempt(f"gpu-metrics collect {backfill} --cluster=x").stderr

    # The command fails at the second job, once. Each chunk is settled, so none is asked for again.
    script = f"cat >chunk; grep -q '|#{jobs[1]}|#' chunk && mkdir failed-{jobs[1]} && exit 9; "
    script += "gpu-metrics collect sacct_publish chunk"
    piped = f"{backfill} --step=1s --late=0 new -- sh -c {shlex.quote(script)}"
    failed = cluster.attempt(f"gpu-metrics collect {piped}")
    assert (failed.returncode, failed.stderr.endswith("sh exited with 9\n")) == (1, True)
    before = [json.loads(line) for line in failed.stdout.splitlines()]
    assert (len(before), sent(before + collect(cluster, piped))) == (3, ids)

    intervals = f"@{first_s},@{middle_s}\n@{middle_s},@{last_s}\n"
    words = "sacct_backfill --once --sleep=0 --late=0 from_file"
    assert sent(collect(cluster, words, prefix=f"printf '{intervals}' |")) == ids
    text = f"sacct -P -o all -j {jobs[0]} |"
    assert (
        collect(cluster, "sacct_publish", prefix=text)[0]["sacct"]["JobName"] == ODD_IN_ACCOUNTING
    )


def test_two_backfills_keep_in_step(cluster):
    job = cluster.finish(CPU, "true")
    last_s, key = end_s(cluster, job), "GPU_METRICS_AUTHKEY=ours"
    command = f"{key} exec gpu-metrics collect sacct_backfill_server --nprocs 2 2>/dev/null"
    server = cluster.spawn(command, stdout=subprocess.PIPE)
    try:
        assert server.stdout.readline() == "127.0.0.1:50000\n"
        words = (
            f"sacct_backfill --once -s @{last_s - 2} -e @{last_s} --step=1s --sleep=0 --retries=0 "
            f"--rendezvous-host=127.0.0.1 --state-file=in-step-{job}"
        )
        alone = cluster.attempt(f"{key} gpu-metrics collect {words}a --rendezvous-timeout=0.5")
        assert (alone.returncode, alone.stdout, "1 more to join" in alone.stderr) == (1, "", True)
        other = cluster.spawn(f"{key} gpu-metrics collect {words}b", stdout=subprocess.PIPE)
        assert job in [r["sacct"]["JobID"] for r in collect(cluster, f"{words}a", prefix=key)]
        assert (f'"JobID":"{job}"' in other.communicate()[0], other.returncode) == (True, 0)
    finally:
        cluster.run("pkill -f 'sacct_backfill_[s]erver'")
        server.communicate()


def test_gpu_jobs_resumes_and_loses_nothing_to_an_outage(cluster):
    since_s = math.ceil(time.time())
    words = f"gpu_jobs --once --retries=1 --retry-wait=0 --since=@{since_s} --sink=file"
    words += " -o file_path=sent/jobs"

    def sent():
        return [json.loads(line) for line in cluster.run("cat sent/jobs").splitlines()]

    array = cluster.finish("--gres=gpu:2 --array=1-2", "gpu-load 1 50")
    cluster.run("touch sent")
    assert "the sink failed" in cluster.attempt(f"gpu-metrics collect {words}").stderr
    cluster.run("rm sent")
    assert len(collect(cluster, f"{words} --dry-run")) == 2
    collect(cluster, words)
    assert sorted(record["sacct"]["JobID"] for record in sent()) == [f"{array}_1", f"{array}_2"]
    for record in sent():
        assert record["summary"]["totals"] == cluster.summary(record["sacct"]["JobID"])["totals"]
        assert record["sacct"]["AdminComment"].startswith("gm1:gpus=2")

    job = cluster.finish("--gres=gpu:1", BRIEF, "bob")
    cluster.stop("slurmdbd")
    try:
        for failing in (
            words,
            "sacct_running --once --retries=0",
            "sacctmgr_qos --once --retries=0",
        ):
            done = cluster.attempt(f"gpu-metrics collect {failing}")
            assert (done.returncode, done.stdout) == (1, "")
            assert "failed: sacct" in done.stderr.splitlines()[-1]
    finally:
        cluster.start_slurmdbd()
    collect(cluster, words)
    collect(cluster, words)
    assert [record["sacct"]["JobID"] for record in sent()[2:]] == [job]
    assert "may read every job" in cluster.attempt("gpu-metrics collect gpu_jobs", "alice").stderr

    damaged = cluster.finish("--gres=gpu:1", BRIEF)
    (file,) = cluster.run(f"ls {STORE}/*/*/{damaged}/*/summary.json").split()
    cluster.run(f"cp {file} whole; truncate -s 10 {file}")
    done = cluster.attempt(f"gpu-metrics collect {words}")
    cluster.run(f"cp whole {file}")
    assert (done.returncode, f"{file} is damaged" in done.stderr) == (1, True)
    collect(cluster, words)
    assert sent()[-1]["sacct"]["JobID"] == damaged


def gpus_of_jobs(cluster):
    names = ("GPUS_REQUESTED", "TRES_GPUS_ALLOCATED")
    records = collect(cluster, "slurm_job_monitor --once")
    return {row["NAME"]: tuple(row[name] for name in names) for row in records if "JOBID" in row}


def test_a_job_has_the_gpus_that_it_asked_for_in_any_way(cluster):
    # What each is said to request, and its GPUs in all.
    pending = {
        "--gpus=3": (3, 3),
        "-n2 --gpus-per-task=2": (4, 4),
        "-N2 --gres=gpu:2": (2, 4),
        "-n20 --gpus-per-node=2": (2, 4),  # a node has 16 CPUs
        "--gres=gpu:1,gpu:2": (2, 2),
        "-N2 --gpus-per-socket=1 --sockets-per-node=2": (4, 4),
        "-n4 --ntasks-per-gpu=2": (2, 2),
        "-n1": (0, 0),
    }
    running = {"-w node1 -n6 --ntasks-per-gpu=2": (3, 3), "-p split --exclusive --gpus=1": (1, 2)}
    for options in pending:
        cluster.submit(f"--hold {options} -J '{options}'", "true")
    jobs = [cluster.submit(f"{options} -J '{options}'", "until-told") for options in running]
    cluster.wait_running(",".join(jobs))
    assert gpus_of_jobs(cluster) == pending | running


def test_gpus_of_several_types_that_slurm_does_not_account_for_and_each_state_of_a_node(cluster):
    settings = ("SuspendProgram=/bin/true", "ResumeProgram=/bin/true", "SuspendTime=99999")
    settings += ("SuspendTimeout=8", "RebootProgram=/bin/true", "AccountingStorageTRES=cpu")
    files = ["Name=gpu Type=a File=/dev/nvidia[0-1]", "Name=gpu Type=b File=/dev/nvidia[2-3]"]
    asked = {
        "-w node1 --gpus=a:1,b:2": (3, 3),
        # Of several types for each task, Slurm 24.11 gives the job only the first.
        "-w node1 -n2 --gpus-per-task=b:1": (2, 2),
        "-w node1 --gres=gpu:a,gpu:b:2": (3, 3),
        "-w node2 --gpus-per-socket=1 --sockets-per-node=1": (None, None),
    }

    def load_at(shown):
        wait_until(lambda: cluster.run("sinfo -h -n node3 -p split -o %T").strip() == shown, shown)
        return collect(cluster, "slurm_monitor --once")[-1]

    with cluster.changed(*settings, gres={"node1": ("gpu:a:2,gpu:b:2", files)}):
        jobs = [cluster.submit(f"{options} -J '{options}'", "until-told") for options in asked]
        cluster.wait_running(f"{jobs[0]},{jobs[3]}")
        states = ["RUNNING", "PENDING", "PENDING", "RUNNING"]
        wait_until(lambda: cluster.sacct(",".join(jobs), "State") == states, "rows")
        assert "gpu" not in cluster.run(f"sacct -nPX -j {jobs[0]} -o AllocTRES")
        cluster.run("scontrol update node=node3 state=power_down")
        load = load_at("idle%")
        names = ("nodes_powering_down", "nodes_powered_down", "total_gpus_down", "gpus_pending")
        assert [load[name] for name in names] == [1, 0, 2, 5]

        assert gpus_of_jobs(cluster) == asked
        partitions = collect(cluster, "scontrol --once")
        assert {row["Partition"]: row["TresGRESGPU"] for row in partitions}["gpu"] == 8

        cluster.run("scontrol reboot amd")
        try:
            wait_until(lambda: "reboot^" in cluster.run("sinfo -h -n amd -o %T"), "the reboot")
            load = load_at("idle~")
        finally:
            cluster.attempt("scontrol cancel_reboot amd; scontrol update node=amd state=resume")
        names = (*names[:3], "nodes_reboot_issued", "nodes_unknown_state")
        assert [load[name] for name in names] == [0, 1, 4, 1, 0]
