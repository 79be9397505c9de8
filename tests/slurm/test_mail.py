"""Slurm's own mail, through our wrapper and s-nail, to a sendmail that keeps it in files."""

import json
import re
import shutil
from email import message_from_bytes, policy

import pytest

from tests.cluster import wait_until
from tests.slurm.site import BRIEF, Site

SLURM_CONF = "/etc/slurm/slurm.conf"
WRAPPER = "/etc/gpu-metrics/mail"
SENDMAIL = """#!/bin/sh
cat >/srv/sent/.$$ && mv /srv/sent/.$$ "/srv/sent/$(date +%s%N)"
"""


@pytest.fixture(scope="module")
def with_wrapper(installed_cluster):
    """A site that has no MailProg does what `install slurm --mail` prints."""
    if not shutil.which("s-nail"):
        pytest.skip("there is no s-nail")
    cluster, conf = installed_cluster, installed_cluster.path(SLURM_CONF)
    before = conf.read_text()
    cluster.run("rm -f /usr/sbin/sendmail; ln -sf s-nail /usr/bin/mail; mkdir -m 1777 /srv/sent")
    cluster.path("/usr/sbin/sendmail").write_text(SENDMAIL)
    conf.write_text(re.sub("MailProg=.*\n", "", before))
    printed = cluster.run("chmod 755 /usr/sbin/sendmail; gpu-metrics install slurm --mail")
    conf.write_text(conf.read_text() + re.search("MailProg=.*\n", printed)[0])
    cluster.reconfigure()
    yield
    conf.write_text(before)
    cluster.run(f"rm -r {WRAPPER} /usr/sbin/sendmail /usr/bin/mail /srv/sent")
    cluster.reconfigure()


@pytest.fixture
def cluster(with_wrapper, cluster):
    cluster.run("rm -f /srv/sent/*")
    return cluster


def mails(cluster, count):
    """All that are sent, by subject."""

    def files():
        return sorted(cluster.path("/srv/sent").glob("[0-9]*"))

    wait_until(lambda: len(files()) >= count, "the mail")
    wait_until(lambda: cluster.attempt("pgrep -f 'mail --waitin[g]'").returncode, "the wrappers")
    found = [message_from_bytes(file.read_bytes(), policy=policy.default) for file in files()]
    assert len(found) == count
    cluster.run("rm /srv/sent/*")
    return {mail["Subject"]: mail for mail in found}


def about(sent, pattern):
    (mail,) = (mail for subject, mail in sent.items() if re.search(pattern, subject))
    return mail


def text_of(mail):
    return " ".join(mail.get_content().split())


def test_each_kind_of_job_gets_one_mail_with_its_own_verdict(cluster):
    cluster.configure(advice_after=0, mail_wait="45s")
    cluster.run("echo 'min_coverage_pct: 10' >/etc/gpu-metrics/advice.yaml")
    end = "--mail-type=END,FAIL"
    name = "$'x\\n~!touch /tmp/ran\\nBcc: bob'"
    wasteful = cluster.submit(f"{end} -w node1 --gres=gpu:2 -J {name}", "gpu-load 2 90,0")
    failed = cluster.submit(f"{end},BEGIN -w node2 --gres=gpu:1", f"{BRIEF}; exit 3", "bob")
    array = cluster.submit(f"{end} -w node2 --gres=gpu:1 --array=1-2", BRIEF)
    components = "-p mixed -w cpu : -w node1 --gres=gpu:1"
    mixed = cluster.submit(f"{end} {components}", f"srun --het-group=1 {BRIEF}")
    on_cpu = cluster.submit(f"{end} -p mixed -w cpu", "true")
    sent = mails(cluster, 6)

    mail = about(sent, f"Job_id={wasteful} ")
    assert (mail["To"], mail["Bcc"], mail.get_content_type()) == ("alice", None, "text/plain")
    assert "Verdict Poor. 1 of 2 GPUs did no work" in text_of(mail)
    assert "--gres=gpu:1 in place of gpu:2" in text_of(mail)
    assert not cluster.path("/tmp/ran").exists()
    mail = about(sent, f"Job_id={failed} .* Failed")
    assert (mail["To"], "bob on testing" in text_of(mail)) == ("bob", True)
    assert "Verdict The job failed" in text_of(mail)
    assert "in 2 tasks (2 COMPLETED)" in text_of(about(sent, f"Summary Job_id={array}_"))
    assert re.findall(r"report for job (\S+)", text_of(about(sent, f"Job_id={mixed} "))) == [
        f"{mixed}+1"
    ]
    assert text_of(about(sent, f"Job_id={failed} .* Began")) == ""
    assert text_of(about(sent, f"Job_id={on_cpu} ")) == ""
    assert cluster.syslog() == []


def test_what_slurmuser_cannot_read_comes_from_the_token(cluster):
    """The cluster's SlurmUser is root, so others send the mail here. Only carol is in helpdesk."""
    cluster.configure(readers="helpdesk", mail_wait=0)
    job = cluster.finish("-w node1 --gres=gpu:1 --array=1", BRIEF)
    alice, bob = cluster.run("id -u alice bob").split()

    def text_sent_by(user, owner_uid=alice, subject="Slurm Array Task"):
        variables = f"MAIL_TYPE=Ended ID={job} UID={owner_uid} RESTART_COUNT=0 NODELIST=node1"
        environ = " ".join(f"SLURM_JOB_{each}" for each in variables.split())
        environ += f" SLURM_CLUSTER_NAME=testing SLURM_ARRAY_JOB_ID={job}"
        cluster.run(f"env -i {environ} {WRAPPER} -s '{subject}' alice", user)
        return text_of(mails(cluster, 1)[subject])

    from_store, from_token = text_sent_by("carol"), text_sent_by("bob")
    assert f"report for job {job}" in from_store
    assert f"report for job {job}" in from_token
    assert ["only the totals" in text for text in (from_store, from_token)] == [False, True]
    of_array = text_sent_by("bob", subject="Slurm Array Summary Job_id=")
    assert "GPU-seconds in 1 task (1 COMPLETED)" in of_array
    # As if bob's job had been given the same id.
    assert text_sent_by("carol", owner_uid=bob) == ""


@pytest.mark.parametrize(("user", "status"), [("carol", "ok"), ("bob", "note")])
def test_doctor_tells_whether_slurmuser_can_read_the_store(cluster, user, status):
    cluster.configure(readers="helpdesk")
    with Site(cluster) as site:
        site.do(
            f"cp -r /etc/slurm /tmp/slurm; echo SlurmUser={user} >>/tmp/slurm/slurm.conf",
            "rm -r /tmp/slurm",
            "login",
        )
        cluster.run("gpu-metrics sweep")
        done = cluster.attempt("SLURM_CONF=/tmp/slurm/slurm.conf gpu-metrics doctor --format json")
    found = [each for each in json.loads(done.stdout)["findings"] if each["check"] == "mail"]
    assert [each["status"] for each in found] == ["ok", status]
