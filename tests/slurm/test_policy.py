"""The policy on real Slurm, with a real mail server."""

import pytest

from tests.cluster import STORE, wait_until
from tests.mail_hosts import parsed
from tests.policy_trial import POLICY, SCRIPTS, Trial
from tests.slurm.site import raw_id

POLICY_FILE = "/etc/gpu-metrics/policy.yaml"


class SlurmTrial(Trial):
    scheduler = "slurm"

    def __init__(self, cluster, jobs, *, hurries):
        super().__init__(jobs, hurries=hurries)
        self._cluster = cluster
        self.raw_ids = {name: raw_id(cluster, job) for name, job in jobs.items()}
        self.as_administrator = cluster.run

    def as_owner(self, command):
        return self._cluster.run(command, "alice")

    def checkpoint_files(self, name):
        job, path = self.raw_ids[name], self._cluster.path
        on_node = path("/run/gpu-metrics/node/runs", "wide1").glob(f"{job}.*/checkpoint.json")
        in_store = path(STORE).glob(f"*/*/open/{job}.0/*.checkpoint")
        return next(on_node, None), next(in_store, None)

    def running(self):
        return set(self._cluster.run("squeue -h -t running -o %i").split())

    def output(self, name):
        (file,) = self._cluster.path("/home").glob(f"*/slurm-{self.jobs[name]}.out")
        return file.read_text()

    def record(self, name):
        cluster, job = self._cluster, self.jobs[name]
        wait_until(lambda: "gm1:" in "".join(cluster.sacct(job, "AdminComment")), "its token")
        state = cluster.sacct(job, "State")[-1].split()[0]
        return state, {key: float(value) for key, value in cluster.token(job).items()}


@pytest.fixture
def mail_folder(cluster):
    server = cluster.spawn(
        "echo $$ >/run/smtpd.pid; PYTHONPATH=/srv/setup/mail exec python3 -m aiosmtpd -n"
        " -l 127.0.0.1:2526 -c aiosmtpd.handlers.Mailbox /srv/policy-mail"
    )
    cluster.path(POLICY_FILE).write_text(POLICY + "exempt: {users: [bob]}\n")
    yield cluster.path("/srv/policy-mail/new")
    cluster.run(f"rm {POLICY_FILE}; kill $(cat /run/smtpd.pid)")
    server.wait()


def test_of_a_mixed_set_only_the_idle_are_warned_and_then_cancelled(
    cluster, mail_folder, is_thorough
):
    smtp = {"smtp_server": "127.0.0.1:2526", "smtp_tls": "none"}
    cluster.configure(interval="1s", mail_domain="example.org", mail_from="gpu@example.org", **smtp)

    def submit(name, script, options=""):
        options += f" -p wide -w wide1 --gres=gpu:{2 if name == 'half' else 1}"
        options += " --mail-user=lab@example.org --mail-type=FAIL" * (name == "saving")
        return cluster.submit(options, script, "bob" if name == "exempt" else "alice")

    jobs = {name: submit(name, script) for name, script in SCRIPTS.items()}
    script = f"[ $SLURM_ARRAY_TASK_ID = 2 ] || {SCRIPTS['busy']}; {SCRIPTS['idle']}"
    array = submit("array", script, "--array=1-2")
    cluster.wait_running(",".join([array, *jobs.values()]))
    jobs |= {"busy task": f"{array}_1", "idle task": f"{array}_2"}
    trial = SlurmTrial(cluster, jobs, hurries=not is_thorough)
    assert trial.raw_ids["idle task"] == array

    trial.play()
    mails = [parsed(file.read_bytes()) for file in mail_folder.iterdir()]
    trial.check(mails)
    assert {mail["X-RcptTo"] for mail in mails} == {"alice@example.org", "lab@example.org"}
    trial.as_administrator("gpu-metrics policy run")
    assert list(cluster.path(STORE).glob("*/*/open/*.notice")) == []
