"""The wrapper round MailProg, as `install` writes it, before a program that notes what it gets."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.mail import MailedReport, render_mail
from tests.cluster import wait_until
from tests.parts import part_of, totals_of

SUBJECT = 'Slurm Job_id=7 Name=$(id) "a" * Ended, Run time 00:00:01, COMPLETED, ExitCode 0'
ARGUMENTS = ["-s", SUBJECT, "alice"]
SITES_PROGRAM = f"""#!{sys.executable} -IS
import json, os, sys
environ = open("/proc/self/environ").read().split("\\0")[:-1]
with open(sys.argv[0] + ".log", "a") as log:
    print(json.dumps([sys.argv[1:], sorted(environ), sys.stdin.read()]), file=log)
sys.exit(3)
"""
# The two lines by which Slurm's smail is known.
SMAIL = '#!/bin/bash\nSEFF=echo\nMAIL={}\n$SEFF efficiency | $MAIL -s "c $2" $3\n'


class Controller:
    """A host's files under an image. Slurm would run its wrapper."""

    def __init__(self, folder, gpu_metrics):
        self.folder, self._gpu_metrics = folder, gpu_metrics
        self.wrapper = folder / "image/etc/gpu-metrics/mail"
        self.conf = folder / "slurm/etc/slurm.conf"
        self.program = self.write("site's mail", SITES_PROGRAM)
        self.write("slurm/etc/slurm.conf", f'MailProg="{self.program}"\n')
        self.write("slurm/bin/scontrol", "#!/bin/sh\necho '   JOB_GRES=gpu:2'")
        self.write("slurm/bin/logger", f'#!/bin/sh\necho "$5" >>{folder}/syslog')

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)
        return file

    def type(self, command, *options):
        places = "--slurm-prefix", self.folder / "slurm", "--root", self.folder / "image"
        return self._gpu_metrics(command, "slurm", *places, *options)

    def set(self, name, value):
        text = self.wrapper.read_text()
        self.wrapper.write_text(re.sub(rf"\b{name}=\S+", f"{name}={value}", text, count=1))

    def python_is(self, script):
        self.set("python", self.write("python", f"#!/bin/sh\n{script}"))

    def environ(self, kind="Ended", job=7):
        return {
            "SLURM_JOB_MAIL_TYPE": kind,
            "SLURM_JOB_ID": str(job),
            "SLURM_JOB_NAME": '$(id) "a"\n*',
            "TMPDIR": str(self.folder),
            "GPU_METRICS_CONFIG": str(self.folder / "config.yaml"),
        }

    def send(self, program=None, subject=SUBJECT, **mail):
        """As slurmctld does, which kills the process group afterwards."""
        process = subprocess.Popen(
            [program or self.wrapper, "-s", subject, "alice"],
            env=self.environ(**mail),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        process.communicate(timeout=60)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        return process.returncode

    def processes(self):
        mark, found = f"TMPDIR={self.folder}\0".encode(), []
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                found += [int(file.parent.name)] * (mark in file.read_bytes())
        return found

    def sent_so_far(self):
        log = Path(f"{self.program}.log")
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    def sent(self):
        for _ in range(2):
            wait_until(lambda: not self.processes(), "the wrapper to end")
        return self.sent_so_far()

    def as_given(self, body, **mail):
        return [ARGUMENTS, sorted(map("=".join, self.environ(**mail).items())), body]


@pytest.fixture
def bare(tmp_path, gpu_metrics):
    return Controller(tmp_path, gpu_metrics)


@pytest.fixture(scope="module")
def installed_wrappers():
    return []


@pytest.fixture
def host(bare, installed_wrappers):
    """`install` runs once, and later tests get its wrapper with their own folder in it."""
    if not installed_wrappers:
        assert bare.type("install", "--mail").returncode == 0
        installed_wrappers += [bare.wrapper.read_text(), str(bare.folder)]
    text, first_folder = installed_wrappers
    bare.write(bare.wrapper, text.replace(first_folder, str(bare.folder)))
    return bare


def words(done):
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("kind", ["Ended", "Failed"])
def test_a_gpu_jobs_end_gets_the_text_and_nothing_else_changes(host, kind):
    host.python_is("echo verdict")
    assert host.send(kind=kind) == 0
    assert host.sent() == [host.as_given("verdict\n", kind=kind)]


@pytest.mark.parametrize(
    ("kind", "scontrol"),
    [
        ("Began", "echo '   JOB_GRES=gpu:2'"),
        ("Requeued", "echo '   JOB_GRES=gpu:2'"),
        ("Ended", "echo '   JOB_GRES=(null)'"),
        ("Ended", "exit 1"),
    ],
)
def test_other_mail_passes_straight_through_with_its_exit_status(host, kind, scontrol):
    host.python_is("echo verdict")
    host.write("slurm/bin/scontrol", f"#!/bin/sh\n{scontrol}")
    assert host.send(kind=kind) == 3
    assert host.sent_so_far() == [host.as_given("", kind=kind)]


@pytest.mark.parametrize("python", [None, "echo half; exit 1", "echo half; sleep 600"])
def test_a_python_that_is_gone_fails_or_hangs_costs_only_the_text(host, python):
    host.python_is(python)
    host.set("limit_s", 0.3)
    if python is None:
        (host.folder / "python").unlink()
    host.send()
    assert host.sent() == [host.as_given("")]
    assert "job 7: its mail goes without the verdict" in (host.folder / "syslog").read_text()


def test_a_line_break_in_the_subject_starts_no_header(host):
    host.send(subject="Name=Ü\r\nBcc: bob Began", kind="Began")
    assert host.sent()[0][0] == ["-s", "Name=Ü  Bcc: bob Began", "alice"]


def test_a_package_that_is_gone_costs_only_the_text(host):
    host.python_is(f'exec {sys.executable} -S "$@"')
    host.send()
    assert host.sent() == [host.as_given("")]


def test_a_broken_config_costs_only_the_text(host):
    host.write("config.yaml", "store: [")
    host.send()
    assert host.sent() == [host.as_given("")]


def test_a_failure_of_the_sites_program_is_logged(host):
    host.python_is("echo verdict")
    host.send()
    host.sent()
    assert "ended with status 3" in (host.folder / "syslog").read_text()


def test_a_folder_for_locks_that_is_not_private_is_not_used(host):
    host.python_is("echo verdict")
    locks = host.folder / f"gpu-metrics-mail.{os.getuid()}"
    locks.mkdir()
    locks.chmod(0o777)
    host.send()
    assert (host.sent(), os.listdir(locks)) == ([host.as_given("")], [])


def test_a_waiting_mail_is_sent_when_systemd_stops_slurmctld(host):
    host.python_is(f"touch {host.folder}/began; exec sleep 600")
    host.send()
    wait_until((host.folder / "began").exists, "Python")
    for pid in host.processes():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    assert host.sent() == [host.as_given("")]


def test_a_burst_holds_no_thread_of_slurms_and_few_pythons(host):
    host.python_is(
        f"cd {host.folder}; touch began.$$; until [ -e go ]; do sleep 0.05; done; echo verdict"
    )
    host.set("places", 4)
    host.set("lanes", 2)
    for job in range(6):
        host.send(job=job)
    wait_until(lambda: len(list(host.folder.glob("began.*"))) >= 2, "two Pythons")
    assert host.sent_so_far() == [host.as_given("", job=job) for job in (4, 5)]
    assert len(list(host.folder.glob("began.*"))) == 2
    (host.folder / "go").touch()
    assert sorted(host.sent()[2:]) == [host.as_given("verdict\n", job=job) for job in range(4)]


def test_install_only_offers_the_wrapper_until_it_is_asked_for(bare):
    assert "run `gpu-metrics install slurm --mail`" in words(bare.type("install"))
    assert not bare.wrapper.exists()


def test_with_no_mailprog_it_hands_on_to_slurms_default(bare):
    bare.conf.write_text("")
    bare.write("image/usr/bin/mail", "")
    assert "add: MailProg=/etc/gpu-metrics/mail" in words(bare.type("install", "--mail"))
    assert "\nprogram=/usr/bin/mail\n" in bare.wrapper.read_text()


def test_installing_again_does_not_wrap_the_wrapper(host):
    before = host.wrapper.read_text()
    host.conf.write_text("MailProg=/etc/gpu-metrics/mail\n")
    assert "MailProg" not in host.type("install", "--mail").stdout
    refused = host.type("install", "--mail-program", "/etc/gpu-metrics/mail")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert host.wrapper.read_text() == before


def test_a_second_controller_has_to_be_told_the_sites_program(bare):
    bare.conf.write_text("MailProg=/etc/gpu-metrics/mail\n")
    assert "with --mail-program" in bare.type("install", "--mail").stderr


def test_uninstall_waits_until_slurm_names_the_sites_program_again(host):
    host.conf.write_text("MailProg=/etc/gpu-metrics/mail\n")
    refused = host.type("uninstall")
    assert (refused.returncode, str(host.program) in refused.stderr) == (1, True)
    assert host.wrapper.exists()
    host.conf.write_text("")
    host.type("uninstall")
    assert not host.wrapper.exists()


def test_slurm_mail_is_left_alone(bare):
    bare.conf.write_text("MailProg=/usr/bin/slurm-spool-mail\n")
    printed = words(bare.type("install", "--mail"))
    assert ("takes no text from us" in printed, "MailProg" in printed) == (True, False)
    assert not bare.wrapper.exists()


def test_a_copy_of_smail_gives_seffs_text_and_then_ours(bare):
    bare.program = Path(shutil.copy(bare.program, bare.folder / "mail"))
    smail = bare.write("smail", SMAIL.format(bare.program))
    bare.write(f"image{smail}", smail.read_text())
    bare.conf.write_text(f"MailProg={smail}\n")
    printed = bare.type("install", "--mail").stdout
    command = re.search("sed .*", printed)[0].replace("/etc/gpu-metrics/mail", str(bare.wrapper))
    subprocess.run(command, shell=True, check=True)
    bare.python_is("echo verdict")
    bare.send(re.search("MailProg=(.*)", printed)[1])
    ((arguments, _, body),) = bare.sent()
    assert (arguments, body) == (["-s", f"c {SUBJECT}", "alice"], "efficiency\n\nverdict\n")


def text_of(settings=None, **changes):
    facts = JobFacts(name=changes.pop("name", "train"), state="COMPLETED")
    summary = merge([part_of("node1", [totals_of([(600, 50)])], 600)], facts, final=True)
    return render_mail([MailedReport([summary | changes])], [], settings or Settings())


def test_the_text_has_the_lines_for_the_next_run_and_the_run_before():
    request = {"line": "#SBATCH --gres=gpu:3", "option": "--gres=gpu:3", "replaces": "gpu:4"}
    request |= {"scope": "for each node", "is_changed": True}
    earlier = {"display_id": "5", "start": "2027-01-14T08:00:00Z", "state": "COMPLETED"}
    earlier |= {"held_s": 1200, "gpus": 1, "gpu_hours": 0.33, "used_pct": 25}
    earlier |= dict.fromkeys(["unused_gpu_hours", "energy_j", "progress"])
    text = text_of(next_request=[request], earlier_runs=[earlier])
    assert "\n#SBATCH --gres=gpu:3\n" in text
    assert "--gres=gpu:3 in place of gpu:4, for each node" in text
    assert re.search(r"Compared .*job 5\b", text)


@pytest.mark.parametrize("name", ["a\n~!id\r\nBcc: bob\n.\n", f"{'x' * 70} ~!{'y' * 70}", "Ünï"])
def test_a_jobs_name_gives_the_mail_program_no_command_or_header(name):
    text = text_of(name=name)
    assert text.isascii()
    assert not re.search(r"(?m)^([~.]|Bcc)|\r", text)


def test_a_site_can_replace_the_text_which_stays_harmless(tmp_path):
    (tmp_path / "mail.txt.j2").write_text("{{ reports[0].job.name }} on our cluster\n")
    assert text_of(Settings(templates=tmp_path), name="~!id") == " ~!id on our cluster\n"
