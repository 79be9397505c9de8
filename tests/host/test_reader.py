"""Looks at real processes, set against what they did and what they say that it took."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from gpu_metrics.host import cgroups
from gpu_metrics.host.reader import HostReader
from gpu_metrics.sampler.link import ProcessTreeLink
from gpu_metrics.schedulers.slurm.job_processes import cpus_on_node, job_cgroup
from tests.cluster.cgroups import Cgroups

MIB = 1 << 20
# Runs each line of its input, and answers when that is done.
OBEY = """
import mmap, os, subprocess, sys, threading, time
def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
for line in sys.stdin:
    exec(line)
    print(sum(os.times()[:4]), flush=True)
"""
BURN = "import time\nwhile time.process_time() < 0.3: pass"
# Each count of CPU time is cut to whole ticks.
TICKS_S = 0.06


class Job(ExitStack):
    """A shell that keeps one obedient program."""

    def __init__(self, link=ProcessTreeLink):
        super().__init__()
        command = ["sh", "-c", '"$@"; echo gone; read _', "sh", sys.executable, "-c", OBEY]
        self._shell = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.enter_context(self._shell)
        self.reader = HostReader(link({"owner": {"root_pid": self._shell.pid}, "cpus": None}))
        self.told_s = float(self.do("pass"))
        self.reader.look()

    def do(self, line):
        print(line, file=self._shell.stdin, flush=True)
        return self._shell.stdout.readline()

    def look_after(self, line):
        self.do(line)
        return self.reader.look()


@pytest.fixture
def job():
    with Job() as job:
        yield job


def cpu_s(*stretches):
    return sum(stretch.cores_used * stretch.length_s for stretch in stretches)


def test_cpu_time_includes_children_that_came_and_went_unseen(job):
    told_s = float(job.do(f"burn(0.2); subprocess.run([sys.executable, '-c', {BURN!r}])"))
    stretch = job.reader.look()
    assert cpu_s(stretch) == pytest.approx(told_s - job.told_s, abs=TICKS_S)
    assert stretch.unseen_cores * stretch.length_s == pytest.approx(0.3, abs=TICKS_S)


def test_a_child_that_was_seen_is_not_counted_again_when_it_ends(job):
    script = f"{BURN}\nprint(flush=True); input()"
    job.do(f"child = subprocess.Popen([sys.executable, '-c', {script!r}], stdin=-1, stdout=-1)")
    first = job.look_after("child.stdout.readline()")
    told_s = float(job.do("child.communicate(b'\\n')"))
    assert cpu_s(first, job.reader.look()) == pytest.approx(told_s - job.told_s, abs=TICKS_S)


def test_the_last_work_of_a_program_is_found_with_its_keeper(job):
    stretch = job.look_after("burn(0.3); os._exit(0)")
    assert (cpu_s(stretch), stretch.has_processes) == (pytest.approx(0.3, abs=TICKS_S), False)


def test_another_jobs_work_is_left_out(job):
    with Job() as other:
        other.do("burn(0.3)")
        assert cpu_s(job.reader.look()) < TICKS_S


def test_the_busiest_thread_has_its_name_and_cores(job):
    core = min(os.sched_getaffinity(0))
    job.do("done = threading.Event()")
    job.do(
        "work = lambda: (open('/proc/thread-self/comm', 'wb', 0).write(b'a) b'), "
        f"os.sched_setaffinity(0, [{core}]), burn(0.3), done.set(), time.sleep(99))"
    )
    stretch = job.look_after("threading.Thread(target=work, daemon=True).start(); done.wait()")
    busiest = stretch.threads[0]
    assert (busiest.name, busiest.cores) == ("a) b", {core})
    assert busiest.running_share * stretch.length_s == pytest.approx(0.3, abs=TICKS_S)
    assert stretch.cpus == len(os.sched_getaffinity(0))


def test_bytes_are_counted_on_any_file_system(job):
    stretch = job.look_after(
        f"open('/dev/null', 'wb').write(open('/dev/zero', 'rb').read({30 * MIB})[: {20 * MIB}])"
    )
    rates = stretch.read_bytes_per_s, stretch.write_bytes_per_s
    assert [rate * stretch.length_s / MIB for rate in rates] == pytest.approx([30, 20], abs=0.1)


def hold_each_kind_of_memory(job, tmp_path):
    """40 MiB of its own, 30 that are shared, and 50 of a file's."""
    job.do(f"own = bytearray(b'x') * {40 * MIB}")
    job.do(f"shared = mmap.mmap(-1, {30 * MIB}); shared[::4096] = own[: {30 * 256}]")
    job.do(f"file = open('{tmp_path}/data', 'w+b'); file.truncate({50 * MIB})")
    return job.look_after("mapped = mmap.mmap(file.fileno(), 0); mapped[::4096]")


@pytest.fixture
def on_disk(tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("the temporary folder is in memory")
    return tmp_path


def test_memory_has_what_is_shared_and_not_the_page_cache(job, on_disk):
    before_mib = job.reader.look().mem_mib
    assert hold_each_kind_of_memory(job, on_disk).mem_mib - before_mib == pytest.approx(70, abs=3)


@pytest.fixture
def in_cgroups():
    """A job in version 1 cgroups of its own, with 200 MiB."""
    made = Cgroups(f"gpu-metrics-host.{os.getpid()}", ["memory", "cpuacct"])
    if not made.folders:
        pytest.skip("this machine gives us no version 1 cgroups")
    name = made.folders[0].name

    class Link(ProcessTreeLink):
        def own_cgroup(self, line):
            return line.split(":", 2)[2].removesuffix("/task") if name in line else None

    (made.folders[0] / "memory.limit_in_bytes").write_text(str(200 * MIB))
    with Job(Link) as job:
        for folder in made.folders:
            (folder / "task").mkdir()
            job.do(f"open('{folder}/task/cgroup.procs', 'wb', 0).write(b'0')")
        job.reader.look()
        yield job
    made.remove()


def test_a_cgroup_gives_memory_without_the_page_cache_and_its_limit(in_cgroups, on_disk):
    stretch = hold_each_kind_of_memory(in_cgroups, on_disk)
    assert (stretch.mem_source, stretch.mem_limit_mib) == ("cgroup", 200)
    assert stretch.mem_mib == pytest.approx(70, abs=5)


def test_a_cgroup_counts_the_time_of_an_orphan(in_cgroups):
    orphan = f"['setsid', '-f', sys.executable, '-c', {BURN!r}]"
    assert cpu_s(in_cgroups.look_after(f"subprocess.run({orphan}, stdout=-1)")) > 0.3


def test_a_cgroup_counts_a_kill_for_lack_of_memory(in_cgroups):
    greedy = f"[sys.executable, '-c', 'bytearray(b\"x\") * {2000 * MIB}']"
    stretch = in_cgroups.look_after(f"assert subprocess.run({greedy}).returncode == -9")
    assert (stretch.oom_kills, stretch.are_oom_kills_exact) == (1, True)


def test_the_tightest_limits_of_the_cgroups_around_a_job_count(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    for folder, memory, cpu in (
        ("pod", 4096 * MIB, "max 100000"),
        ("pod/box", "max", "250000 100000"),
    ):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "memory.max").write_text(f"{memory}\n")
        (tmp_path / folder / "cpu.max").write_text(f"{cpu}\n")
    around = cgroups.Cgroups()
    around.follow("0::/pod/box\n", lambda line: None)
    assert around.limits() == (3, 4096)


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("4:memory:/slurm/uid_5/job_7/step_0/task_0", "/slurm/uid_5/job_7"),
        (
            "0::/system.slice/slurmstepd.scope/job_7/step_batch/user",
            "/system.slice/slurmstepd.scope/job_7",
        ),
        (
            "0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0",
            "/system.slice/slurmstepd.scope/sEKNKTV3WPV500",
        ),
        ("4:memory:/slurm/uid_5/job_77/step_0", None),
        ("0::/user.slice/slurmstepd.scope/job_7", None),
    ],
)
def test_slurms_cgroup_of_a_job(line, path):
    assert job_cgroup(line, "7", "sEKNKTV3WPV500") == path


@pytest.mark.parametrize(("node", "cpus"), [("n1", 8), ("n2", 8), ("n3", 4), ("other", None)])
def test_slurms_count_of_a_nodes_cpus(node, cpus):
    environ = {"SLURM_JOB_CPUS_PER_NODE": "8(x2),4"}
    with subprocess.Popen(
        ["/bin/sh", "-c", "echo; read _"], stdin=-1, stdout=-1, env=environ
    ) as task:
        task.stdout.readline()
        assert cpus_on_node([task.pid], {"nodes": "n[1-3]"}, node) == cpus
