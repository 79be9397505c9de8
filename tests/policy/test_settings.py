"""policy.yaml, and setting a host up to follow it."""

import json
import re
from pathlib import Path

import pytest

from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure
from gpu_metrics.policy.decision import JudgedRun, Lull, Played, Rules, play
from gpu_metrics.policy.settings import parse_policy

SHIPPED = (DEPLOYABLES / "etc/policy.yaml").read_text()


def parsed(text):
    return parse_policy(text.encode(), Path("policy.yaml"))


def test_an_empty_file_only_logs_and_would_cancel_nothing():
    policy = parsed("")
    assert (policy.enforce, policy.rules_for("p", interactive=False).cancel_after_s) == (
        False,
        None,
    )


def test_the_shipped_file_shows_the_defaults():
    shown = re.sub(r"(?m)^# (\w+: \w+)$", r"\1", SHIPPED)
    assert shown.count("\n#") == SHIPPED.count("\n#") - 8
    assert parsed(shown) == parsed("cancel_after: 2h")


def test_the_more_special_rule_wins():
    example = re.sub(r"(?m)^# ", "", SHIPPED[SHIPPED.index("# interactive:") :])
    policy = parsed("cancel_after: 2h\n" + example + "  lab: {start_grace: 0}")
    assert [
        policy.rules_for(partition, interactive=interactive).thresholds_s("idle")
        for partition in ("other", "debug", "lab")
        for interactive in (False, True)
    ] == [(3600, 7200), (3600, 14400), (900, 1800), (900, 3600), (3600, 7200), (3600, 14400)]


def test_turning_warnings_off_turns_cancels_off():
    policy = parsed("cancel_after: 2h\ninteractive: {warn_after: none}")
    assert policy.rules_for(None, interactive=True).thresholds_s("idle") == (None, None)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("enforce: yes", "line 1: enforce must be true or false, not 'yes'"),
        ("cancel_after: 2", "with its unit, such as 2h, not '2'"),
        ("cancel_after:", "cancel_after must be none, or a duration"),
        ("warn_after: 0", "a duration of 1s or more"),
        ("warn_after: 999999999d", "warn_after must be"),
        ("warn_after: [1h]", "not this list"),
        ("\ncancel_after: 1h", "line 2: warn_after must be set, and be shorter than cancel_after"),
        ("warn_after: none\ncancel_after: 2h", "a warning always comes first"),
        ("hung_cancel_after: 9h", "hung_warn_after must be set"),
        ("cancel_after: 2h\npartitions: {a: {warn_after: 3h}}", "in partition a"),
        ("interactive: {cancel_after: 1m}", "for interactive jobs"),
        ("interactive: {enforce: true}", "unknown key 'enforce'"),
        ("partitions: [gpu]", "partitions must be lines of `key: value`"),
        ("exempt: {user: [ana]}", "unknown key 'user'; the keys here are users, accounts"),
        ("exempt: {users: [{a: b}]}", "users must be a list of names"),
        ("exempt:\nusers: [ana]", "line 2: unknown key 'users'"),
        ("exempt: {}\nexempt: {}", "set twice"),
        ("signal: KILL", "signal must be none or one of USR1"),
        ("max_cancels: -1", "a whole number"),
        ("log_retention: 6m", "a day or more"),
        ("schema: 2", "schema must be 1"),
        ("enforce: [", "not valid YAML"),
        pytest.param("#" * (2 << 20), "too large", id="huge"),
    ],
)
def test_a_fault_is_one_line(text, fault):
    with pytest.raises(Failure, match=rf"^policy.yaml.*{re.escape(fault)}.*$"):
        parsed(text)


@pytest.mark.parametrize(
    ("until", "outcome"),
    [
        (1599, Played()),
        (1600, Played(1600)),
        (2259, Played(1600, 2200)),
        (9000, Played(1600, 2200, 2260)),
    ],
)
def test_a_past_lull_is_played_as_punctual_passes_would(until, outcome):
    rules = Rules(600, 1200, start_grace_s=1000, signal="USR1", signal_wait_s=60)
    assert play(rules, JudgedRun(started_at=0), Lull("idle", 100, until)) == outcome


def policy_findings(gpu_metrics):
    findings = json.loads(gpu_metrics("doctor", "--format=json", PATH="/nowhere").stdout)[
        "findings"
    ]
    return {f"{each['status']}: {each['text']}" for each in findings if each["check"] == "policy"}


def test_without_the_file_there_is_no_policy(gpu_metrics):
    done = gpu_metrics("policy", "run")
    assert (done.returncode, done.stdout.startswith("There is no policy")) == (0, True)


def test_a_fault_stops_the_policy_and_nothing_else(gpu_metrics, tmp_path):
    (tmp_path / "policy.yaml").write_text("enforce: ture\n")
    done = gpu_metrics("policy", "run")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert policy_findings(gpu_metrics) == {done.stderr.strip().replace("gpu-metrics", "fail", 1)}
    assert gpu_metrics("policy", "log").stderr.count("policy.yaml") == 0


def test_doctor_says_what_the_policy_does_and_lacks(gpu_metrics, tmp_path):
    (tmp_path / "store").mkdir()
    with (tmp_path / "config.yaml").open("a") as config:
        config.write("readers: everyone\n")
    (tmp_path / "policy.yaml").write_text("cancel_after: 2h\nexempt: {users: [root, rooot]}\n")
    assert policy_findings(gpu_metrics) >= {
        "ok: it only logs; with `enforce: true`, idle jobs are warned after 1h, and cancelled "
        "after 2h",
        "note: no pass has been made yet",
        "note: this host knows no user rooot, whom the policy exempts",
    }


def test_install_writes_a_timer_and_keeps_the_sites_policy(gpu_metrics, tmp_path):
    image = tmp_path / "image"
    options = ("policy", "--root", image, "--slurm-prefix", "/opt/slurm")
    assert "enable --now gpu-metrics-policy.timer" in gpu_metrics("install", *options).stdout
    file = image / "etc/gpu-metrics/policy.yaml"
    assert not parsed(file.read_text()).enforce
    service = (image / "etc/systemd/system/gpu-metrics-policy.service").read_text()
    assert "PATH=/opt/slurm/sbin:/opt/slurm/bin:" in service
    assert " -I -m gpu_metrics policy run\n" in service
    file.write_text("enforce: true\n")
    assert "wrote" not in gpu_metrics("install", *options).stdout
    gpu_metrics("uninstall", *options)
    assert [path for path in image.rglob("*") if path.is_file()] == [file]
