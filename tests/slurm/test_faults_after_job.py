"""A node, the store, accounting, the finisher or the user's folder fails the finished run."""

import json
import re

import pytest

from tests.cluster import STORE, wait_until
from tests.slurm.site import STATE_DIR, start_array

TWO_NODES = "-N2 --gres=gpu:1 --gpu-metrics"
COUNTING = "[/bin/sh, -c, 'echo $GPU_METRICS_REPORT >>/srv/log/handed']"


def handed_jobs(cluster):
    return re.findall(r"/(\d+)/0-", cluster.run("cat /srv/log/handed"))


def report_of(cluster, job):
    return json.loads(cluster.run(f"cat gpu-metrics-{job}.json", "alice"))


@pytest.mark.parametrize("dead", ["node1", "node2"])
def test_a_dead_nodes_copy_in_the_store_stands_in_until_it_comes_back(cluster, site, dead):
    cluster.configure(merge_wait="1s")
    job = site.start(TWO_NODES, measured_s=5, in_store=True)
    assert cluster.run("gpu-metrics sweep") == ""
    with site.node_down(dead):
        cluster.settle(job)
        if dead == "node1":
            cluster.configure(merge_wait=0)
            site.assert_swept_once(job, host="login")
        site.assert_unharmed(job, f"without the last figures of {dead}", ending="NODE_FAIL")
        summary = site.assert_true_figures(job, ["node1", "node2"])
        assert (summary["final"], summary["nodes"]["partial"]) == (True, [dead])
        cluster.run(f"test -O gpu-metrics-{job}.txt", "alice")
    # Slurm may run the Epilog again on a node that returns, and its finisher then does the same.
    cluster.wait_for_our_processes()
    cluster.run("gpu-metrics sweep", host=dead)
    cluster.wait_for_our_processes()
    assert cluster.run(f"ls {STATE_DIR}/runs", host=dead) == ""
    assert any("this node went down" in line for line in cluster.syslog())
    site.assert_true_figures(job, ["node1", "node2"])


def test_a_run_that_a_dead_node_requeues_has_files_of_its_own(cluster, site):
    cluster.configure(merge_wait="1s")
    job = cluster.submit(f"{TWO_NODES} --requeue", '[ "$SLURM_RESTART_COUNT" ] || until-told')
    site.wait_until_measured(job, in_store=True)
    with site.node_down("node2"):
        wait_until(cluster.path(f"/home/alice/gpu-metrics-{job}.restart0.json").exists, "its files")
    cluster.settle(job)
    cluster.run("gpu-metrics sweep", host="node2")
    reports = [report_of(cluster, name)["job"] for name in (f"{job}.restart0", job)]
    assert [(each["restart"], each["state"]) for each in reports] == [
        (0, "NODE_FAIL"),
        (1, "COMPLETED"),
    ]


def test_a_silent_node_is_named_and_its_late_part_is_merged(cluster, site):
    cluster.configure(merge_wait="1s")
    site.break_folder(STORE, "read-only", "node2")
    job = site.start(TWO_NODES)
    site.end(job)
    summary = site.assert_true_figures(job)
    assert summary["nodes"] == {
        "expected": 2,
        "reported": 1,
        "missing": ["node2"],
        "partial": [],
        "left": [],
    }
    seen_pct = summary["gpus"][0]["coverage_pct"]
    assert summary["totals"]["coverage_pct"] == pytest.approx(seen_pct / 2, abs=0.1)
    assert "No figures came from node2" in cluster.run(f"cat gpu-metrics-{job}.txt", "alice")
    assert [cluster.token(job)[key] for key in ("gpus", "nodes", "nodes_seen")] == ["2", "2", "1"]

    site.mend()
    site.assert_swept_once(job, host="node2")
    site.assert_true_figures(job, ["node1", "node2"])
    assert cluster.token(job)["nodes_seen"] == "2"
    assert "No figures" not in cluster.run(f"cat gpu-metrics-{job}.txt", "alice")


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("full", "No space left"),
        ("read-only", "Read-only file system"),
        ("missing", "is it mounted"),
        ("unmounted", "has gone; is it mounted"),
        ("hung", "did not answer in 10 s"),
    ],
)
def test_while_the_store_fails_the_run_stays_queued(cluster, site, how, cause):
    # Or the sampler's first copies could meet the broken store, and log a line of their own.
    job = site.start("-w node1 --gres=gpu:1 --gpu-metrics", in_store=True)
    if how == "missing":
        site.do(f"mv {STORE} {STORE}.away", f"mv {STORE}.away {STORE}")
    elif how == "unmounted":
        site.do(
            f"mv {STORE} {STORE}.away; mkdir {STORE}",
            f"rmdir {STORE}; mv {STORE}.away {STORE}",
        )
    else:
        site.break_folder(STORE, how)
    site.end(job)
    site.assert_unharmed(job, f"stays queued: .*{cause}")
    assert "% mean utilization" in cluster.run(f"cat slurm-{job}.out", "alice")
    if how != "hung":
        refused = cluster.attempt("gpu-metrics sweep", host="node1")
        assert (refused.returncode, f"job {job} stays queued" in refused.stderr) == (1, True)
        assert len(cluster.syslog()) == 1

    site.mend()
    if how == "read-only":
        # The queue outlasts a reboot.
        cluster.run("rm -r /run/gpu-metrics", host="node1")
    site.assert_swept_once(job)
    assert site.assert_true_figures(job)["nodes"]["partial"] == []
    cluster.run(f"test -O gpu-metrics-{job}.txt", "alice")


def test_while_accounting_is_down_reports_come_and_are_corrected_when_it_is_back(cluster, site):
    cluster.configure(on_summary=COUNTING)
    cluster.run("install -m 666 /dev/null /srv/log/handed")
    cluster.stop("slurmdbd")
    site.callback(cluster.start_slurmdbd)
    job = site.start("-w node1 --gres=gpu:1 --gpu-metrics")
    site.end(job)
    early = report_of(cluster, job)
    assert (early["job"]["state"], early["steps"], handed_jobs(cluster)) == ("FAILED", [], [job])
    assert cluster.attempt("gpu-metrics sweep", host="node1").returncode == 1
    site.mend()

    site.assert_swept_once(job)
    site.assert_unharmed(job, "stays queued: sacct failed")
    corrected = site.assert_true_figures(job)
    assert (len(corrected["steps"]), report_of(cluster, job)) == (1, corrected)
    assert handed_jobs(cluster) == [job, job]


def test_while_slurmdbd_hangs_four_of_our_processes_wait_and_then_finish_every_run(cluster, site):
    array = start_array(cluster, "-p wide -w wide1 --gres=gpu:1", "until-told", 8)
    site.do("pkill -STOP -x slurmdbd", "pkill -CONT -x slurmdbd", "login")
    cluster.run(f"scancel {array}")
    cluster.wait_ended(array)
    wait_until(lambda: len(cluster.our_processes().splitlines()) <= 4, "all but four to exit")
    assert len(cluster.run("ls /run/gpu-metrics/node/runs", host="wide1").split()) == 8
    site.mend()
    cluster.settle(array)
    cluster.run("gpu-metrics sweep", host="wide1")
    assert [row.count("gm1:") for row in cluster.sacct(array, "AdminComment")] == [1] * 8


def test_a_finisher_that_is_killed_is_logged_and_swept_at_once(cluster, site, accounting):
    cluster.run("touch /srv/slow-accounting")
    job = site.start()
    cluster.run(f"touch end.{job}", "alice")
    wait_until(accounting.written_jobs, "the write")
    cluster.run("pkill -KILL -f '^[^ ]*python3 .*slurm[.]finisher'")
    # Its sacctmgr is still at work, and must not meet another.
    cluster.attempt("gpu-metrics sweep", host="node1")
    assert accounting.written_jobs() == [job]
    wait_until(lambda: "gm1:" in cluster.sacct(job, "AdminComment")[0], "the token")
    wait_until(lambda: not cluster.attempt("pgrep sacctmgr").stdout, "sacctmgr to end")
    site.assert_swept_once(job)
    assert accounting.written_jobs() == [job]
    assert "ended with status 137" in cluster.syslog()[0]
    site.assert_true_figures(job)


@pytest.mark.scales
def test_a_finisher_can_be_killed_at_any_moment(cluster, accounting, is_thorough):
    """tests/finish tries every moment, on the fake Slurm."""
    moments = range(0, 80, 1 if is_thorough else 19)
    # Or a sweep would merge the runs that we set aside, from their checkpoints.
    cluster.configure(on_summary=COUNTING, merge_wait="1h")
    array = start_array(
        cluster, "-p wide -w wide1 --gres=gpu:1 --gpu-metrics", "sleep 999", len(moments)
    )
    python, runs = "/opt/gpu-metrics/bin/python3", "/run/gpu-metrics/node/runs"
    cluster.run(f": >/srv/log/handed; mv {python} /tmp/python; scancel {array}")
    cluster.settle(array)
    cluster.run(f"mv /tmp/python {python}; mv {runs} /run/aside; mkdir {runs}", host="wide1")
    cluster.run(f"mv {STATE_DIR}/runs /run/spares; mkdir {STATE_DIR}/runs", host="wide1")

    deaths = []
    names = cluster.run("ls /run/aside", host="wide1").split()
    for moment, name in zip(moments, names, strict=True):
        cluster.run(
            f"mv /run/aside/{name} {runs}; mv /run/spares/{name} {STATE_DIR}/runs", host="wide1"
        )
        dying = f"{python} /srv/setup/die_at.py {moment} {runs}/{name}; exit $?"
        deaths.append(cluster.attempt(dying, host="wide1"))
        # A claim that it had no time to sign counts as dead only by its age.
        unsigned = f"find {STORE}/*/*/open -name 'claim-*' ! -exec test -e {{}}/holder ';'"
        cluster.run(f"{unsigned} -exec touch -d '-16 minutes' {{}} +")
        cluster.run("gpu-metrics sweep", host="wide1")
    assert (deaths[0].returncode, deaths[-1].returncode) == (137, 0), (
        "the moments must span all that it does"
    )

    jobs = [name.partition(".")[0] for name in names]
    assert len(accounting.written_jobs()) == len(set(accounting.written_jobs())) == len(jobs)
    assert all(row.count("gm1:gpus=1,") == 1 for row in cluster.sacct(array, "AdminComment"))
    assert len(cluster.run(f"ls gpu-metrics-{array}", "alice").split()) == 3 * len(jobs)
    # Only a kill between the site's command and the note of its success repeats it.
    handed = handed_jobs(cluster)
    for job, death in zip(jobs, deaths, strict=True):
        is_repeated = bool(re.match(r"os.remove \S+/owed/\S+$", death.stdout))
        assert handed.count(job) == 1 + is_repeated, death.stdout
        assert len(cluster.run(f"find {STORE}/*/*/{job}/ -type f").split()) == 3
    places = f"{runs} {STATE_DIR}/runs {STORE}/*/*/open {STORE}/*/*/owed"
    left = cluster.run(f"find {places} -type f", host="wide1")
    assert [file for file in left.split() if "/.draft-" not in file] == []
    cluster.run(f"rm -rf {STORE}/*/*/open/*")


@pytest.mark.parametrize("fault", ["missing", "unwritable", "link", "pipe"])
def test_a_fault_in_the_report_folder_is_the_users_alone(cluster, site, fault):
    cluster.run(f"mkdir {fault}; echo mine >{fault}.target", "alice")
    job = site.start(f"-w node1 --gres=gpu:1 --gpu-metrics -o /dev/null -D {fault}")
    report = f"{fault}/gpu-metrics-{job}.txt"
    breaking = {
        "missing": f"rm -r {fault}",
        "unwritable": f"chmod 555 {fault}",
        "link": f"ln -s ../{fault}.target {report}",
        "pipe": f"mkfifo {report}",
    }
    cluster.run(f"{breaking[fault]}; scancel {job}", "alice")
    cluster.settle(job)
    lines = {
        "missing": "no report files: .*No such file",
        "unwritable": "no report files: .*denied",
    }
    site.assert_unharmed(job, lines.get(fault, "a link or a pipe"), ending="CANCELLED")
    notes = site.assert_true_figures(job)["notes"]
    assert cluster.run(f"cat {fault}.target", "alice") == "mine\n"
    if fault in lines:
        assert "The report files could not be written" in notes[0]
        assert cluster.attempt(f"ls {fault}/*", "alice").stdout == ""
    else:
        cluster.run(f"test -f {report} -a ! -L {report} -a -O {report}", "alice")


def test_one_host_writes_where_every_flock_succeeds_and_listings_are_stale(
    cluster, site, accounting
):
    hosts = ("login", "node1", "node2")
    cluster.run("mkdir -p /srv/lustre /srv/lustre.export; chown gpustore /srv/lustre.export")
    for host in hosts:
        mount = "STALE_S=2 python3 /srv/setup/squashing_fs.py /srv/lustre.export /srv/lustre"
        site.do(mount, "umount -l /srv/lustre", host)
    cluster.run("flock /srv/lustre sleep 1 & sleep 0.2", host="node1")
    cluster.run("flock -n /srv/lustre true", host="node2")

    cluster.configure(store="/srv/lustre", store_user="gpustore", on_summary=COUNTING)
    cluster.run("install -m 666 /dev/null /srv/log/handed; touch /srv/slow-accounting")
    job = site.start(TWO_NODES)
    cluster.run(f"touch end.{job}", "alice")
    cluster.wait_ended(job)
    sweeping = "for _ in 1 2 3 4 5; do gpu-metrics sweep; done"
    for sweeper in [cluster.spawn(sweeping, host=host) for host in hosts]:
        sweeper.wait()
    cluster.settle(job)

    def is_swept():
        cluster.run("gpu-metrics sweep", host="node1")
        return cluster.run("find /srv/lustre.export -path '*/open/*'") == ""

    wait_until(is_swept, "the stale listings to lapse")
    assert (accounting.written_jobs(), handed_jobs(cluster)) == ([job], [job])
    site.assert_true_figures(job, ["node1", "node2"])
