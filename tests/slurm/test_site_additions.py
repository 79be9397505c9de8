"""What a site adds of its own: a command for each summary, rules and templates."""

import json
from email import message_from_bytes, policy

from tests.cluster import STORE, wait_until
from tests.slurm.site import BRIEF_ON_EACH_NODE

SITE_COMMAND = """#!/bin/sh
if [ -e /srv/handed/refuse ]; then echo 'the queue is full' >&2; exit 3; fi
{ id -un; printf '%s\\n' "$1"; cat; } >"/srv/handed/$(date +%s%N)"
"""


def handed_over(cluster):
    return [file.read_text() for file in sorted(cluster.path("/srv/handed").glob("[0-9]*"))]


def test_the_sites_command_gets_each_summary_once_even_after_a_failure(cluster):
    store = "/srv/handed-store"
    cluster.run(f"install -d -o gpustore -g gpustore {store} /srv/handed; touch /srv/handed/refuse")
    cluster.path("/srv/site-command").write_text(SITE_COMMAND)
    cluster.run("chmod 755 /srv/site-command")
    command = '[/srv/site-command, "$(id); *"]'
    cluster.configure(store=store, store_user="gpustore", on_summary=command)

    job = cluster.finish("-N2 --gres=gpu:1 --gpu-metrics", BRIEF_ON_EACH_NODE)
    assert cluster.token(job)["nodes_seen"] == "2"
    cluster.run(f"test -O gpu-metrics-{job}.txt", "alice")
    (line,) = cluster.syslog()
    assert "exited with 3: the queue is full" in line
    assert cluster.attempt("gpu-metrics sweep").returncode == 1

    cluster.run("rm /srv/handed/refuse; gpu-metrics sweep; gpu-metrics sweep")
    (handed,) = handed_over(cluster)
    user, argument, summary = handed.split("\n", 2)
    assert (user, argument, json.loads(summary)) == ("gpustore", "$(id); *", cluster.summary(job))
    assert cluster.run(f"find {store} -path '*/open/*'") == ""


def test_the_mail_example_sends_the_report_despite_a_broken_template(cluster):
    # A mail server on the cluster's own loopback interface, which keeps what it gets.
    server = cluster.spawn(
        "PYTHONPATH=/srv/setup/mail exec python3 -m aiosmtpd -n -l 127.0.0.1:2525"
        " -c aiosmtpd.handlers.Mailbox /srv/mail"
    )
    cluster.run(
        "cd /etc/gpu-metrics; mkdir templates; echo '{% if %}' >templates/report.txt.j2; "
        "echo 'min_coverage_pct: 10' >advice.yaml; "
        "cp /opt/gpu-metrics/lib/*/site-packages/gpu_metrics/deploy/etc/examples/mail-report ."
    )
    command = "[/etc/gpu-metrics/mail-report, --domain, example.org, --server, '127.0.0.1:2525']"
    cluster.configure(advice_after=0, on_summary=command)
    try:
        wait_until(cluster.path("/srv/mail/new").exists, "the mail server")
        wasteful = cluster.submit("--gres=gpu:2 -J 'Ünï: x'", "gpu-load 2 90,0")
        healthy = cluster.submit("--gres=gpu:1", "gpu-load 2 90", "bob")
        cluster.settle(f"{wasteful},{healthy}")
    finally:
        cluster.run("cd /etc/gpu-metrics; rm mail-report")
        cluster.run("pkill -f '^python3 -m aiosmtpd'")
        server.wait()

    (file,) = cluster.path("/srv/mail/new").iterdir()
    mail = message_from_bytes(file.read_bytes(), policy=policy.default)
    assert mail["To"] == "alice@example.org"
    assert mail["Subject"] == f"Job {wasteful}: 1 of 2 GPUs did no work"
    assert mail.get_content() == cluster.run(f"cat {STORE}/testing/*/{wasteful}/*/report.txt")
    assert "--gres=gpu:1" in mail.get_content()
    assert ["templates/report.txt.j2" in line for line in cluster.syslog()] == [True, True]
