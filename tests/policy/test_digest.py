"""`gpu-metrics digest`, over a store of made-up jobs whose unused hours are plain to see."""

import json
import os
import pwd
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.cli.digest import digest
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.policy.digest_history import DigestHistory
from gpu_metrics.policy.digest_period import DigestSpan, period_for
from gpu_metrics.store.layout import UserFolder
from tests import browser
from tests.clock import FakeClock
from tests.mail_hosts import FakeSendmail, body, make_certificate, parsed, smtp_keys, smtp_server
from tests.scenes import HOUR, conclude, gpu, run_of
from tests.unit.test_next_request import asked

DAY = 24 * HOUR
UIDS = {"ana": 61001, "ben": 61002, "cy": 61003}
USED, NEVER_USED, UNREAD = [(10 * HOUR, 100)], [(10 * HOUR, 0)], [(10 * HOUR, None)]


class Site:
    """With no scheduler. Its jobs last ten hours."""

    def __init__(self, folder, warnings):
        self.folder, self.warnings = folder, warnings
        self.store = folder / "store"
        self.store.mkdir()
        self.sendmail = FakeSendmail(folder / "bin")
        self.now = int(time.time())
        self.configure()

    def configure(self, keys=""):
        me = pwd.getpwuid(os.getuid()).pw_name
        lines = f"store: {self.store}\nstate_dir: {self.folder}/state\nstore_user: {me}\n{keys}"
        (self.folder / "config.yaml").write_text(lines)

    def job(self, user, raw_id, *loads, days_ago=1, cluster="c", **facts):
        gpus = [gpu(*load, mem_mib=0 if load is NEVER_USED else 40_000) for load in loads]
        job = {"id": str(raw_id), "user": user, "uid": UIDS[user], "cluster": cluster}
        start = self.now - days_ago * DAY - 10 * HOUR
        request = asked(tres_per_node=f"gres:gpu:{len(gpus)}")
        facts = {"request": request, "name": f"{user}-train"} | facts
        parts, known = run_of(gpus, job=job, start=start, **facts)
        spec = Settings(store=self.store, store_user=pwd.getpwuid(os.getuid()).pw_name).store_spec()
        conclude(UserFolder(spec, cluster, UIDS[user]), parts, known, Settings())

    def digest(self, *options):
        self.warnings.clear()
        options = options if "--since" in options else ("--since", "7d", *options)
        return CliRunner().invoke(digest, list(map(str, options)), catch_exceptions=False)

    def week(self, weeks_ago):
        until = self.now - 7 * DAY * weeks_ago
        return "--since", to_rfc3339(until - 7 * DAY), "--until", to_rfc3339(until)

    def mails(self):
        return {arguments[-1]: message for arguments, message in self.sendmail.take()}


@pytest.fixture
def site(tmp_path, environ, monkeypatch):
    """Ana leaves 30 GPU-hours unused, Ben 40 and Cy 10."""
    environ["PATH"] = str(tmp_path / "bin")
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    warnings = []
    monkeypatch.setattr(log, "warn", warnings.append)
    made = Site(tmp_path, warnings)
    made.job("ana", 101, USED, NEVER_USED, NEVER_USED, NEVER_USED)
    made.job("ben", 202, *[NEVER_USED] * 4)
    made.job("cy", 303, USED, NEVER_USED)
    return made


def words(message):
    return " ".join(body(message).split())


def ranking(message):
    rows = [re.split(r"\s{2,}", line) for line in body(message).splitlines()]
    return [row for row in rows if row[0] in UIDS]


def test_with_no_settings_users_above_the_floor_and_root_get_a_mail(site):
    result = site.digest()
    mails = site.mails()
    assert (result.exit_code, sorted(mails)) == (0, ["ana", "ben", "root"])
    assert "2 users left 24 GPU-hours or more unused.\nTheir mails: 2 sent." in result.output
    assert mails["ana"]["Subject"].startswith("Your jobs left 30 GPU-hours unused, ")
    for text in (words(mails["ana"]), body(mails["ana"], "html")):
        assert "That is 75% of the 40 GPU-hours measured." in text
        assert "The main cause was GPUs that were never used (30 GPU-hours)." in text
        assert "#SBATCH --gres=gpu:1" in text
        assert "gpu-metrics show 101" in text
        assert not re.search(r"\b(ben|cy|202|303)\b", text)
    assert ranking(mails["root"]) == [
        ["ben", "40", "100%", "-", "never used", "1", "sent"],
        ["ana", "30", "75%", "-", "never used", "1", "sent"],
        ["cy", "10", "50%", "-", "never used", "0", "-"],
    ]


def test_the_command_sends_over_tls_with_a_login(site, gpu_metrics, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    certificate = make_certificate(tmp_path)
    with smtp_server(certificate, "starttls") as inbox:
        addresses = "mail_domain: example.org\nmail_admins: ops@example.org"
        site.configure(smtp_keys(tmp_path, inbox, certificate) + addresses)
        assert gpu_metrics("digest", "--since", "7d", "--min-hours", "35").returncode == 0
    assert inbox.recipients() == ["ben@example.org", "ops@example.org"]
    assert site.mails() == {}


def test_unmeasured_time_counts_against_nobody(site):
    site.job("cy", 304, *[UNREAD] * 8)
    site.job("ana", 102, *[UNREAD] * 8)
    site.digest()
    mails = site.mails()
    assert "cy" not in mails
    assert "left 30 GPU-hours unused. That is 75% of the 40" in words(mails["ana"])
    assert "Another 80 GPU-hours could not be measured" in words(mails["ana"])
    assert "Job 102" not in words(mails["ana"])


def test_the_three_worst_jobs_are_named_and_an_array_is_one(site):
    for task in range(5):
        site.job("ana", 110 + task, NEVER_USED, array_id="110", display_id=f"110_{task}")
    site.job("ana", 120, NEVER_USED, NEVER_USED)
    site.job("ana", 121, NEVER_USED)
    site.digest()
    named = re.findall(r'\d\. (\w+ \d+) "ana-train" (\d+) GPU-hours', words(site.mails()["ana"]))
    assert named == [("Array 110", "50"), ("Job 101", "30"), ("Job 120", "20")]


def test_clusters_that_share_a_store_share_a_digest(site, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTER_NAME", "c")
    site.job("cy", 101, NEVER_USED, NEVER_USED, cluster="d")
    site.digest()
    text = words(site.mails()["cy"])
    assert "left 30 GPU-hours unused" in text
    assert "gpu-metrics show 101 --cluster d" in text


def test_the_next_digest_tells_the_change_and_counts_the_mails(site):
    site.job("ana", 90, *[NEVER_USED] * 6, days_ago=9)
    site.digest(*site.week(1))
    assert sorted(site.mails()) == ["ana", "root"]
    site.digest(*site.week(0))
    mails = site.mails()
    assert "had 60 GPU-hours unused (100%). This time it is 50% less." in words(mails["ana"])
    assert "last digest" not in words(mails["ben"])
    assert ranking(mails["root"])[1] == ["ana", "30", "75%", "-50%", "never used", "2", "sent"]


def test_a_second_run_mails_nobody_whatever_has_ended_since(site, monkeypatch):
    clock = FakeClock(site.now)
    monkeypatch.setattr("gpu_metrics.base.clock.source", clock)
    site.digest()
    site.mails()
    site.job("ana", 102, *[NEVER_USED] * 8, days_ago=0)
    clock.sleep(60)
    result = site.digest()
    assert (result.exit_code, site.mails()) == (0, {})
    assert "Their mails: 2 sent before." in result.output


def test_a_late_timer_loses_no_job(site):
    site.job("cy", 304, *[NEVER_USED] * 2, days_ago=8)
    site.digest("--since", "16d", "--until", "9d")
    site.mails()
    site.digest()
    assert "left 30 GPU-hours unused" in words(site.mails()["cy"])


@pytest.mark.parametrize(
    ("wanted", "earlier", "catch_up", "period"),
    [
        ((0, 70), [], True, (0, 70)),
        ((1, 71), [(0, 70)], True, (0, 70)),
        ((67, 137), [(0, 70)], True, (70, 137)),
        ((73, 143), [(0, 70)], True, (70, 143)),
        ((73, 143), [(0, 70)], False, (73, 143)),
        ((140, 210), [(0, 70)], True, (70, 210)),
        ((700, 770), [(0, 70)], True, (700, 770)),
        ((10, 20), [(0, 70)], False, (0, 70)),
        ((10, 80), [(70, 140)], False, (10, 70)),
        ((0, 150), [(0, 75), (75, 140)], True, (75, 140)),
        ((1, 71), [(0, 70), (70, 140)], False, (0, 70)),
    ],
)
def test_periods_neither_overlap_nor_leave_a_hole(wanted, earlier, catch_up, period):
    spans = [DigestSpan(*span) for span in earlier]
    assert period_for(DigestSpan(*wanted), spans, catch_up=catch_up) == period


def test_a_failed_mail_stops_no_other_and_is_tried_again(site):
    site.sendmail.behave(before='[ "$to" != ben ] || exit 75')
    assert site.digest().exit_code == 1
    assert f"no mail went to ben: {site.sendmail.program} exited with 75" in site.warnings
    mails = site.mails()
    assert sorted(mails) == ["ana", "root"]
    assert ranking(mails["root"])[0][-2:] == ["0", "FAILED"]
    assert "no mail went to ben" in words(mails["root"])
    site.sendmail.behave()
    assert site.digest().exit_code == 0
    assert sorted(site.mails()) == ["ben"]


def test_after_a_kill_the_rest_go_and_the_one_in_doubt_only_when_asked(site, gpu_metrics):
    site.sendmail.behave(after="kill -KILL $PPID")
    assert gpu_metrics("digest", "--since", "7d").returncode == -9
    assert sorted(site.mails()) == ["ben"]
    site.sendmail.behave()
    assert site.digest().exit_code == 1
    mails = site.mails()
    assert sorted(mails) == ["ana", "root"]
    assert ranking(mails["root"])[0][-1] == "IN DOUBT"
    os.remove(site.warnings[-1].partition("remove ")[2])
    site.digest()
    assert sorted(site.mails()) == ["ben"]


def test_two_digests_at_once_send_each_mail_once(site, gpu_metrics):
    """The first stays in Ben's mail until the second has sent the ranking."""
    done = site.folder / "done"
    site.sendmail.behave(
        before=f'while [ "$to" = ben ] && [ ! -e {done} ]; do sleep 0.02; done',
        after=f'[ "$to" != root ] || touch {done}',
    )
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: gpu_metrics("digest", "--since", "7d"), range(2)))
    assert site.sendmail.take_recipients() == ["ana", "ben", "root"]


def test_of_rivals_who_listed_the_history_together_one_gets_the_mail(site):
    history = DigestHistory(Settings(store=site.store).store_for_reading())
    begun, _ = history.begin(DigestSpan(0, DAY), catch_up=False)
    rivals = [history.tries(begun) for _ in range(2)]
    assert [bool(tries.claim("ana", 1, 1)) for tries in rivals] == [True, False]


def test_output_writes_the_mails_and_leaves_the_history_alone(site, tmp_path):
    assert site.digest("--output", tmp_path / "out").exit_code == 0
    assert sorted(os.listdir(tmp_path / "out")) == ["ana.eml", "ben.eml", "root.eml"]
    assert not (site.store / ".digests").exists()
    assert site.mails() == {}
    site.digest()
    assert body(site.mails()["ana"]) == body(parsed((tmp_path / "out/ana.eml").read_bytes()))


def test_a_user_can_be_spared_and_a_ranking_without_readers_is_printed(site, tmp_path):
    (tmp_path / "addresses.yaml").write_text("ben: none\nana: a@example.org\n")
    site.configure("mail_addresses: addresses.yaml\nmail_admins: none")
    result = site.digest()
    assert (result.exit_code, sorted(site.mails())) == (0, ["a@example.org"])
    assert re.search(r"(?m)^ben .* not wanted$", result.output)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change its identity")
@pytest.mark.parametrize(("readers", "status"), [("none", 1), ("daemon", 0)])
def test_only_those_who_read_all_jobs_read_the_history(site, readers, status):
    site.configure(f"readers: {readers}")
    site.digest()
    site.store.chmod(0o755)
    read = subprocess.run(
        ["/bin/cat", ".digests/1/ana.1.json"],
        cwd=site.store,
        user=UIDS["ana"],
        group="daemon",
        capture_output=True,
    )
    assert read.returncode == status


@pytest.mark.parametrize(
    ("content", "message"), [("{", "is damaged"), (json.dumps({"schema": 2}), "has format 2")]
)
def test_a_history_that_cannot_be_read_lets_no_mail_go(site, content, message):
    site.digest()
    site.mails()
    (site.store / ".digests/1/period.json").write_text(content)
    with pytest.raises(Failure, match=message):
        site.digest()
    assert site.mails() == {}


@pytest.mark.parametrize(
    "options", [("--min-hours", "nan"), ("--min-hours", "-1"), ("--since", "2999-01-01")]
)
def test_bad_options_are_refused(site, options):
    assert site.digest(*options).exit_code == 2


def test_a_site_replaces_the_templates(site, tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/digest-subject.txt.j2").write_text("About {{ jobs[0].name }}")
    (tmp_path / "templates/digest.txt.j2").write_text(
        '{% extends "builtin/digest.txt.j2" %}{% block footer %}Ask us.{% endblock %}'
    )
    site.job("ana", 102, *[NEVER_USED] * 4, name="x\nBcc: ben")
    site.digest()
    mail = site.mails()["ana"]
    assert (mail["Subject"], mail["Bcc"]) == ("About x\\nBcc: ben", None)
    assert body(mail).endswith("Ask us.")


@pytest.mark.skipif(not browser.PROGRAM, reason="there is no Chromium")
def test_a_browser_shows_a_jobs_name_as_text_and_needs_nothing_but_the_mail(site):
    name = '<img src="x"><b>&amp;' + "n" * 120
    site.job("ana", 102, *[NEVER_USED] * 4, name=name)
    site.digest()
    with browser.chromium() as chromium:
        page = chromium.new_page(viewport={"width": 400, "height": 800})
        page.set_content(body(site.mails()["ana"], "html"))
        assert name in page.locator("h3").first.inner_text()
        assert page.locator("script, style, link, img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
