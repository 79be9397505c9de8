"""`phase`, `log_progress` and `mark` in real processes."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from tests.conftest import GPU_METRICS


def python(program):
    return [sys.executable, "-c", "import gpu_metrics as gm, os, time\n" + textwrap.dedent(program)]


@pytest.fixture
def measured(gpu_metrics, gpus, tmp_path):
    def run(*command):
        done = gpu_metrics("run", "--output", "out", "--", *command)
        assert done.returncode == 0, done.stderr
        return json.loads((tmp_path / "out/summary.json").read_text()), done

    return run


@pytest.fixture
def unmeasured(environ, tmp_path):
    def run(program, **variables):
        done = subprocess.run(
            python(program), env=environ | variables, cwd=tmp_path, capture_output=True, timeout=60
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode()

    return run


def test_a_program_with_threads_and_workers_is_counted_whole(measured):
    program = """
        import multiprocessing, threading
        def work():
            for _ in range(100):
                gm.log_progress(samples=2, batches=1)
        began = time.monotonic()
        with gm.phase("train"):
            workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(2)]
            workers += [threading.Thread(target=work) for _ in range(8)]
            [worker.start() for worker in workers]
            time.sleep(0.5)
            [worker.join() for worker in workers]
        print(time.monotonic() - began)
    """
    summary, done = measured(*python(program))
    (phase,) = summary["phases"]
    assert 0.5 <= phase["held_s"] <= float(done.stdout) + 0.001
    for progress in (phase["progress"], summary["progress"]):
        assert {name: each["count"] for name, each in progress.items()} == {
            "samples": 2000,
            "batches": 1000,
        }
    assert "train" in done.stderr


def test_marks_reach_a_run_and_the_run_around_it(measured, gpu_metrics):
    script = f"{GPU_METRICS} mark 'copy  données'; {GPU_METRICS} mark --end"
    summary, done = measured(GPU_METRICS, "run", "sh", "-c", script)
    inner = json.loads(gpu_metrics("show", done.stderr.split()[4], "--format", "json").stdout)
    assert inner["job"]["id"] != summary["job"]["id"]
    for run in (inner, summary):
        assert [phase["name"] for phase in run["phases"]] == ["copy données"]


def test_outside_a_job_a_mark_does_nothing(gpu_metrics):
    done = gpu_metrics("mark", "train")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize("arguments", [(), (" ",), ("train", "--end")])
def test_a_mark_needs_a_name_or_an_end(gpu_metrics, arguments):
    done = gpu_metrics("mark", *arguments)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_the_import_brings_in_next_to_nothing():
    listing = "import sys, os; before = {*sys.modules}; import gpu_metrics; "
    listing += "print(*{name.split('.')[0] for name in sys.modules.keys() - before})"
    loaded = subprocess.check_output([sys.executable, "-c", listing], text=True).split()
    assert set(loaded) <= {"gpu_metrics", "atexit", "fcntl", "time"}


def test_no_argument_and_no_full_pipe_makes_a_call_raise_or_wait(unmeasured, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    program = """
        import signal
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        class Hostile:
            __str__ = __float__ = None
        for name in (None, 3, "", "\\udcff", "x" * 10**6, Hostile()):
            with gm.phase(name):
                gm.log_progress(a=name, b=float("nan"), c=-1, d=10**400)
        for n in range(20_000):
            with gm.phase("p" * 60 + str(n % 50)):
                gm.log_progress(samples=1)
        try:
            with gm.phase("train"):
                raise KeyError
        except KeyError:
            print("its own exception")
    """
    assert unmeasured(program, GPU_METRICS_MARKS="pipe") == "its own exception\n"


def test_nothing_is_written_in_a_file_that_is_not_the_samplers_pipe(unmeasured, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    program = """
        gm.log_progress(samples=1)
        os.closerange(3, 99)
        results = open("results", "w")
        gm.log_progress(samples=1)
    """
    unmeasured(program, GPU_METRICS_MARKS="file:pipe", SLURM_JOB_ID="../../etc")
    assert (tmp_path / "file").read_text() + (tmp_path / "results").read_text() == ""
