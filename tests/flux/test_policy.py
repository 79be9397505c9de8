"""The policy and `keep` on real Flux, with a real mail server."""

import getpass
import json
import sys
from pathlib import Path

import pytest

from tests.cluster import wait_until
from tests.controls import RemoteControl
from tests.flux.instance import Instance
from tests.mail_hosts import smtp_server
from tests.policy_trial import POLICY, SCRIPTS, Trial

ROOMY = [{"hosts": "node[0-1]", "cores": "0-7", "gpus": "0-3"}]
ONE = "-n1 -o cpu-affinity=off"


class FluxTrial(Trial):
    scheduler = "flux"

    def __init__(self, flux, jobs, *, hurries):
        super().__init__(jobs, hurries=hurries)
        self._flux, self._home = flux, flux.user.home
        self._raw_ids = {name: flux.run(f"flux job id {job}").strip() for name, job in jobs.items()}
        self.as_owner = self.as_administrator = flux.run

    def checkpoint_files(self, name):
        job = self._raw_ids[name]
        on_nodes = self._home.glob("gpu-metrics.*/checkpoint.json")
        on_node = (file for file in on_nodes if _job_in(file) == job)
        in_store = self._home.glob(f".local/state/gpu-metrics/*/*/open/{job}.0/*.checkpoint")
        return next(on_node, None), next(in_store, None)

    def running(self):
        return set(self._flux.run("flux jobs -nf run -o {id.f58plain}").split())

    def output(self, name):
        return (self._home / f"{name}.out").read_text()

    def record(self, name):
        job = self.jobs[name]
        self._flux.wait_ended(job)
        result = self._flux.listed(job)["result"]
        return result.replace("CANCELED", "CANCELLED"), self._flux.memo(job)


def _job_in(checkpoint):
    try:
        return json.loads(checkpoint.read_text())["job"]["id"]
    except FileNotFoundError:
        return None


@pytest.fixture(scope="module")
def running_instance(user):
    user.make_site_store()
    with Instance(user, resources=ROOMY) as instance:
        yield instance


def test_of_a_mixed_set_only_the_idle_are_warned_and_then_cancelled(flux, request):
    (flux.user.home / "policy.yaml").write_text(POLICY + "exempt: {accounts: [ops]}\n")
    options = {"half": "-g2", "exempt": "-g1 --setattr=system.bank=ops"}
    with smtp_server() as inbox:
        flux.user.configure(
            interval="1s",
            mail_domain="example.org",
            mail_from="gpu@example.org",
            smtp_server=f"127.0.0.1:{inbox.port}",
            smtp_tls="none",
        )
        jobs = {
            name: flux.submit(f"{ONE} {options.get(name, '-g1')} --output={name}.out", script)
            for name, script in sorted(SCRIPTS.items(), key=lambda item: item[0] != "half")
        }
        trial = FluxTrial(flux, jobs, hurries=not request.config.getoption("--thorough"))
        trial.play()
    trial.check([mail for _, mail in inbox.mails])
    assert set(inbox.recipients()) == {f"{getpass.getuser()}@example.org"}
    (exception,) = [e for e in flux.events(jobs["idle"]) if e["name"] == "exception"]
    assert exception["context"]["note"].startswith("The site's policy cancelled the job. Its GPU")


@pytest.fixture
def control(flux):
    flux.user.configure(mode="off")
    script = Path(__file__).parents[1] / "cluster/control.py"
    return RemoteControl(flux.run, f"{sys.executable} -I {script} flux")


def test_a_keep_from_submission_is_replaced_and_ended(flux, control):
    (flux.user.home / "policy.yaml").write_text("max_keep: 3h\n")
    job = flux.submit(f"{ONE} -g1 -o gpu-metrics-keep=90m", "sleep 999")
    flux.run(f"flux job wait-event {job} start")
    assert control.jobs()[job]["keep"] == [5400, None, ""]
    flux.run(f"gpu-metrics keep {job} --for 2h --reason '{{a.b}} \"x\"'")
    assert control.jobs()[job]["keep"][::2] == [7200, '{a.b} "x"']
    flux.run(f"gpu-metrics keep {job} --end")
    assert control.jobs()[job]["keep"] is None


def test_a_batch_job_is_told_in_its_output_and_kept_from_inside(flux, control):
    script = "gpu-metrics keep $FLUX_ENCLOSING_ID --for 1h --reason inside; sleep 999"
    name = flux.run(f"flux batch {ONE} -g1 --output=batch.out --wrap '{script}'")
    output = flux.user.home / "batch.out"
    wait_until(lambda: output.exists() and "is kept until" in output.read_text(), "the keep")
    job = control.jobs()[name.strip().replace("ƒ", "f")]
    assert job["keep"][::2] == [3600, "inside"]
    control.call("tell", job, "a 100% %s warning")
    wait_until(lambda: "a 100% %s warning" in output.read_text(), "the warning")


def test_a_memo_of_the_owners_spoils_no_listing_and_an_ended_job_is_refused(flux, control):
    name = flux.submit(f"{ONE} -g1", "sleep 999")
    flux.run(f"flux job wait-event {name} start")
    flux.run(f"flux job memo {name} gpu_metrics.keep.a=1 gpu_metrics.notice.stage=cancelled")
    job = control.jobs()[name]
    assert (job["keep"], job["gpu_count"], job["state"]) == (None, 1, "RUNNING")
    assert control.cancel(job | {"submit": job["submit"] - 1}) == {"refused": "that run has ended"}
    assert flux.listed(name)["state"] == "RUN"
