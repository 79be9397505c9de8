"""gpu-metrics run, show on its runs, and demo."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.cluster import REPOSITORY, wait_until
from tests.conftest import GPU_METRICS
from tests.standin import SPINNING


def summary_of(gpu_metrics, tmp_path, *command, **variables):
    done = gpu_metrics("run", "--output", "out", "--", *command, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "out/summary.json").read_text())


def test_a_four_second_job_has_its_energy_and_its_run_can_be_shown(gpu_metrics, gpus, tmp_path):
    gpus.set_load(3, 50)
    summary = summary_of(gpu_metrics, tmp_path, "sleep", 4, CUDA_VISIBLE_DEVICES="1")
    assert summary["totals"]["energy_j"] == pytest.approx(250 * 4, rel=0.06)
    assert sorted(os.listdir(tmp_path / "out")) == ["report.html", "report.txt", "summary.json"]
    job = summary["job"]["id"]
    assert json.loads(gpu_metrics("show", job, "--format", "json").stdout) == summary
    assert gpu_metrics("show", job).stdout == (tmp_path / "out/report.txt").read_text()
    assert gpu_metrics("show", job, LC_ALL="C").stdout.isascii()


def test_streams_and_exit_status_are_the_commands(gpu_metrics, gpus):
    done = gpu_metrics("run", "sh", "-c", "cat; echo oops >&2; yes | head -1; exit 7", input="in\n")
    assert (done.returncode, done.stdout) == (7, "in\ny\n")
    assert done.stderr.startswith("oops\n\nGPU report for job run-")


def test_the_command_keeps_a_variable_that_the_sampler_must_drop(gpu_metrics, gpus):
    variable = "NVML_MPS_DEVICE_ENUMERATION"
    assert gpu_metrics("run", "printenv", variable, **{variable: "1"}).stdout == "1\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_is_passed_on_and_so_is_death_by_it(gpus, environ, number):
    command = [GPU_METRICS, "run", "sh", "-c", "echo ready; exec sleep 30"]
    process = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.readline()
    process.send_signal(number)
    _, report = process.communicate(timeout=10)
    assert process.returncode == -number
    assert b"FAILED" in report


def test_ctrl_c_reaches_the_command_once(gpus, environ):
    counter = (
        "import signal, time; seen = []; signal.signal(2, lambda *_: seen.append(1)); "
        "print('ready'); time.sleep(1); print('seen', len(seen))"
    )
    child, terminal = pty.fork()
    if child == 0:
        os.execve(GPU_METRICS, [GPU_METRICS, "run", sys.executable, "-c", counter], environ)
    screen = os.read(terminal, 100)
    os.write(terminal, b"\x03")
    while b"format 1" not in screen:
        screen += os.read(terminal, 4096)
    assert b"seen 1" in screen
    assert os.waitpid(child, 0)[1] == 0


def test_the_sampler_stops_if_run_is_killed(gpus, environ, tmp_path):
    command = [GPU_METRICS, "run", "sh", "-c", "echo ready; read line"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=environ | {"TMPDIR": str(tmp_path)}, **pipes) as process:
        process.stdout.readline()
        (checkpoint,) = tmp_path.glob("gpu-metrics.*/checkpoint.json")
        time.sleep(0.5)
        process.kill()
        wait_until(lambda: json.loads(checkpoint.read_text())["final"], "the last reading", 5)


@pytest.mark.parametrize(
    ("visible", "minors"),
    [
        (None, [2, 3, 0, 1]),
        ("2,0", [0, 2]),
        ("1,9,2", [3]),
        ("GPU-a0b1", [1]),
        ("GPU-a0b3c0de,GPU-a0,0", [3]),
    ],
)
def test_it_measures_the_gpus_that_cuda_would_use(gpu_metrics, gpus, tmp_path, visible, minors):
    variables = {"CUDA_VISIBLE_DEVICES": visible} if visible else {}
    summary = summary_of(gpu_metrics, tmp_path, "true", **variables)
    assert [gpu["uuid"] for gpu in summary["gpus"]] == [gpus.uuid(minor) for minor in minors]


def test_a_busy_mig_slice_is_not_called_idle(gpu_metrics, gpus, tmp_path):
    (tmp_path / "config.yaml").write_text("advice_after: 0")
    gpus.set_traits(2, "mig")
    gpus.set_load(2, 100, mem_mib=3000)
    summary = summary_of(gpu_metrics, tmp_path, "sleep", 0.5, CUDA_VISIBLE_DEVICES="MIG-20b2")
    (gpu,) = summary["gpus"]
    assert (gpu["mem_peak_mib"], gpu["util_mean_pct"], gpu["idle_s"]) == (3000, None, None)
    assert "MIG" in gpu["unavailable"]["util_mean_pct"]
    assert summary["advice"] == []


def test_a_slice_can_be_named_by_its_place_on_its_card(gpu_metrics, gpus, tmp_path):
    gpus.set_traits(2, "mig")
    visible = f"MIG-{gpus.uuid(2)}/3/0"
    (gpu,) = summary_of(gpu_metrics, tmp_path, "true", CUDA_VISIBLE_DEVICES=visible)["gpus"]
    assert gpu["uuid"].startswith("MIG-20b2")


def assert_runs_unmeasured(gpu_metrics, reason, **variables):
    done = gpu_metrics("run", "sh", "-c", "echo ran; exit 3", **variables)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (3, "ran\n", 1)
    assert reason in done.stderr


def test_with_no_driver_it_says_so_in_one_line_and_runs_the_command(gpu_metrics, gpus, tmp_path):
    (gpus.folder / "gpus").unlink()
    assert_runs_unmeasured(gpu_metrics, "no NVIDIA driver")
    (tmp_path / "libnvidia-ml.so.1").write_text("not a library")
    assert_runs_unmeasured(gpu_metrics, "no NVIDIA driver", LD_LIBRARY_PATH=str(tmp_path))


def test_it_measures_nothing_rather_than_guess(gpu_metrics, gpus, tmp_path):
    for visible in ("", "-1", "GPU-nosuch"):
        assert_runs_unmeasured(gpu_metrics, "no GPU is visible", CUDA_VISIBLE_DEVICES=visible)
    gpus.cards[0].name = "NVIDIA T4"
    gpus.save()
    assert_runs_unmeasured(gpu_metrics, "PCI_BUS_ID", CUDA_VISIBLE_DEVICES="0")
    ordered = {"CUDA_VISIBLE_DEVICES": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert summary_of(gpu_metrics, tmp_path, "true", **ordered)["gpus"][0]["uuid"] == gpus.uuid(2)
    gpus.set_traits(2, "lost")
    assert_runs_unmeasured(gpu_metrics, "not answering", **ordered)


def test_troubles_of_our_own_do_not_stop_the_command_or_the_report(gpu_metrics, gpus, tmp_path):
    (tmp_path / "config.yaml").write_text("mood: off")
    done = gpu_metrics("run", "--output", "/dev/null/x", "echo", "ran", XDG_STATE_HOME="/dev/null")
    assert (done.returncode, done.stdout) == (0, "ran\n")
    for told in ("unknown key 'mood'", "will not be kept", "no report files", "GPU report for job"):
        assert told in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["run", "no-such-\x1b[2J"], 127, "cannot run 'no-such-\\x1b[2J'"),
        (["run", "/dev/null"], 126, "Permission denied"),
        (["run", "--interval", "1h", "true"], 2, "a duration from 1s to 10s"),
        (["show", "../../etc"], 1, "neither a job id nor a run"),
        (["show"], 2, "not in a job"),
    ],
)
def test_bad_input(gpu_metrics, gpus, arguments, status, message):
    done = gpu_metrics(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


def test_the_demo_is_labelled_as_simulated_and_fits_80_columns(gpu_metrics):
    report = gpu_metrics("demo", "--duration", "1s").stdout
    assert report.startswith("*** SIMULATED")
    assert re.search(r"GPU 3 +0% ", report)
    assert max(map(len, report.splitlines())) <= 80
    assert json.loads(gpu_metrics("demo", "--duration", "0", "--format", "json").stdout)[
        "simulated"
    ]
    assert "SIMULATED" in gpu_metrics("demo", "--duration", "0", "--format", "html").stdout


def test_a_sampler_that_hangs_in_the_driver_does_not_outlive_a_killed_run(
    gpu_metrics, gpus, tmp_path
):
    (tmp_path / "tmp").mkdir()
    hang = f"sed -i 's/ , / ,hang /' {gpus.folder}/gpus; sleep 1; kill -KILL $PPID"
    assert gpu_metrics("run", "sh", "-c", hang, TMPDIR=str(tmp_path / "tmp")).returncode == -9
    samplers = ["pgrep", "-f", f"gpu_metrics.sampler {tmp_path}/"]
    assert subprocess.run(samplers, capture_output=True).stdout
    wait_until(lambda: not subprocess.run(samplers, capture_output=True).stdout, "its exit", 8)


def test_the_command_gets_the_environment_that_run_was_given(gpus, environ):
    """With no locale, Python adds LC_CTYPE to its own."""
    del environ["LANG"]
    environ["NOT_UTF8"] = "\udcff"
    done = subprocess.run([GPU_METRICS, "run", "env", "-0"], env=environ, capture_output=True)
    got = dict(entry.split("=", 1) for entry in os.fsdecode(done.stdout).split("\0")[:-1])
    assert got.pop("GPU_METRICS_JOB_ID").startswith("run-")
    assert got.pop("GPU_METRICS_MARKS").endswith("/marks")
    assert got == environ


@pytest.mark.parametrize(
    "fault",
    [
        "run.LocalSampler = lambda _: 1 / 0",
        "run.finish_as_owner = lambda *_: 1 / 0",
        "run.finish_as_owner = lambda *_: sys.exit(0)",
        "run.REPORT_TIMEOUT_S = 0.1; run.finish_as_owner = lambda *_: time.sleep(999)",
        "os.dup2(os.open('/dev/full', os.O_WRONLY), 2)",
    ],
)
def test_no_fault_of_ours_changes_the_commands_exit_status(gpus, environ, fault):
    program = f"import os, sys, time; from gpu_metrics.cli import main, run; {fault}; main.main()"
    command = [sys.executable, "-c", program, "run", "sh", "-c", "exit 7"]
    assert subprocess.run(command, env=environ, capture_output=True).returncode == 7


@pytest.mark.parametrize("trait", ["slow-start=2", "no-persistence"])
def test_without_persistence_mode_the_driver_is_started_once(gpu_metrics, gpus, tmp_path, trait):
    gpus.set_traits(2, trait)
    summary = summary_of(gpu_metrics, tmp_path, "sleep", 0.5, NVML_STANDIN_TRACE="1")
    assert gpus.calls("start", 0) == 1
    assert min(gpu["measured_s"] for gpu in summary["gpus"]) > 0.4


def test_a_driver_that_takes_30_s_to_start_still_gives_figures(gpu_metrics, gpus, tmp_path):
    gpus.set_traits(2, "slow-start=30", "no-persistence")
    gpus.set_load(2, 50)
    summary = summary_of(gpu_metrics, tmp_path, "sleep", 1, CUDA_VISIBLE_DEVICES="0")
    assert summary["totals"]["util_mean_pct"] == pytest.approx(50, abs=2)


def test_a_lost_gpu_does_not_cost_the_others_their_numbers(gpu_metrics, gpus, tmp_path):
    gpus.set_traits(3, "lost")
    for number, minor in (("0", 2), ("2", 0)):
        summary = summary_of(gpu_metrics, tmp_path, "true", CUDA_VISIBLE_DEVICES=number)
        assert [gpu["uuid"] for gpu in summary["gpus"]] == [gpus.uuid(minor)]


def test_where_cuda_passes_over_a_lost_gpu_the_figures_follow_it(gpu_metrics, gpus, tmp_path):
    gpus.set_traits(3, "lost")
    work = (REPOSITORY / "tests/cluster/gpu-process", 1.5, 50, 900)
    summary = summary_of(gpu_metrics, tmp_path, *work, CUDA_VISIBLE_DEVICES="2", GPU="1")
    assert [gpu["uuid"] for gpu in summary["gpus"]] == [gpus.uuid(1)]


@pytest.mark.parametrize(("count", "rule"), [(1, "few-workers"), (2, "cpu-pinned")])
def test_a_command_whose_gpu_waits_for_its_loaders_is_told_why(
    gpu_metrics, gpus, tmp_path, count, rule
):
    (tmp_path / "config.yaml").write_text("advice_after: 0\n")
    gpus.set_load(3, 30, mem_mib=40_000)
    burn = "import time\nwhile time.process_time() < 3: pass"
    core = min(os.sched_getaffinity(0))
    script = f'taskset -c {core} {sys.executable} -c "{burn}" & ' * count + "wait"
    summary = summary_of(gpu_metrics, tmp_path, "sh", "-c", script, CUDA_VISIBLE_DEVICES="1")
    assert summary["host"]["nodes"][0]["cpu_used_s"] == pytest.approx(3 * count, abs=0.2)
    assert (summary["verdict"]["kind"], summary["advice"][0]["rule"]) == ("poor", rule)


def test_a_sites_own_limits_for_a_stall_reach_the_sampler(gpu_metrics, gpus, tmp_path):
    (tmp_path / "advice.yaml").write_text("stall: {lasts_s: at least 1s}\n")
    gpus.set_load(3, 100, start=time.time() - 5, kernel=SPINNING)
    summary = summary_of(gpu_metrics, tmp_path, "sleep", 4, CUDA_VISIBLE_DEVICES="1")
    assert len(summary["stalls"]) == 1
