"""Whole passes of `policy run`, and their log, against a fake scheduler and a real store."""

import csv
import io
import json
import os
import signal
import subprocess
import threading

import pytest

from gpu_metrics.model.keep import Keep
from gpu_metrics.policy import casebook, turn
from gpu_metrics.policy.messenger import local_time
from gpu_metrics.store import notices
from tests.policy.rig import HOUR, MINUTE, POLICY, Site, refuse
from tests.scenes import host


@pytest.fixture
def site(tmp_path, monkeypatch, clock):
    return Site(tmp_path, monkeypatch)


@pytest.fixture
def scheduler(site):
    return site.scheduler


@pytest.fixture
def warned(site):
    """A job that has just been warned. In 11 minutes it is due to be cancelled."""
    job = site.start()
    site.pass_after(11)
    assert len(site.scheduler.told) == 1
    return job


def logged(site, *options):
    return json.loads(site.type("log", "--format=json", *options).stdout)


def actions(site, *options):
    return [event["action"] for event in logged(site, *options)["events"]]


def test_an_idle_job_is_warned_and_then_cancelled_and_a_busy_one_is_not(site, scheduler):
    idle = site.start("7")
    site.start("8", works_s=HOUR)
    site.pass_after(9)
    assert scheduler.told == []
    site.pass_after(2)
    assert ([job for job, _ in scheduler.told], site.notice(idle)["stage"]) == (["7"], "warned")
    site.pass_after(9)
    assert scheduler.cancelled == []
    assert site.pass_after(2).exit_code == 0
    assert (scheduler.cancelled, site.notice(idle)["stage"]) == (["7"], "cancelled")
    assert actions(site) == ["warned", "cancelled"]
    assert "was cancelled" in site.mails()[1]["Subject"]


def test_the_warning_says_what_was_seen_when_the_cancel_comes_and_how_to_keep(site, warned, clock):
    (mail,) = site.mails()
    assert mail["To"] == "ana@example.org"
    for text in (site.scheduler.told[0][1], mail.get_content()):
        assert "Its GPU had been idle for 10m55s." in text
        assert local_time(clock.time() + 10 * MINUTE) in text
        assert "gpu-metrics keep 7 --for 2h --reason" in text


def test_a_site_can_word_the_warning_itself(site, scheduler):
    (site.folder / "templates").mkdir()
    (site.folder / "templates/policy_line.txt.j2").write_text("Wake\n{{ job.name }}! " + "x" * 2000)
    site.start(name="a\x1b[2Jb")
    site.pass_after(11)
    ((_, line),) = scheduler.told
    assert (line.startswith(r"Wake a\x1b[2Jb! x"), len(line)) == (True, 900)


def test_an_arrays_tasks_share_one_mail(site, scheduler):
    for task in range(3):
        site.start(str(20 + task), display_id=f"20_{task}")
    site.pass_after(11)
    (mail,) = site.mails()
    assert (len(scheduler.told), mail.get_content().count("Job 20_")) == (3, 3)
    assert actions(site, "--job", "20") == ["warned"] * 3


def test_a_late_pass_still_gives_the_whole_time(site, scheduler):
    site.start()
    site.pass_after(300)
    site.pass_after(9.9)
    assert (len(scheduler.told), scheduler.cancelled) == (1, [])
    site.pass_after(0.2)
    assert scheduler.cancelled == ["7"]


def test_the_time_runs_from_when_a_slow_warning_had_arrived(site, scheduler, clock):
    site.start()
    scheduler.before["tell"] = lambda _: clock.sleep(2 * MINUTE)
    site.pass_after(11)
    site.pass_after(9.9)
    assert scheduler.cancelled == []


def test_the_first_minutes_do_not_count(site, scheduler):
    site.set_policy(base=POLICY.replace("start_grace: 0", "start_grace: 30m"))
    site.start()
    site.pass_after(39)
    assert scheduler.told == []
    site.pass_after(2)
    assert len(scheduler.told) == 1


def test_work_clears_the_warning(site, scheduler, warned):
    site.work()
    site.pass_after(5)
    assert (site.notice(warned), actions(site)) == (None, ["warned", "cleared"])


def test_work_that_no_pass_saw_clears_it_too(site, scheduler, warned):
    site.work()
    site.pass_after(100)
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_one_working_gpu_saves_the_job(site, scheduler):
    site.start(works_s=[0, 0, 9 * HOUR], gpu_count=3)
    site.pass_after(100)
    assert scheduler.told == []


def test_figures_from_before_the_deadline_do_not_cancel(site, scheduler, warned, clock):
    site.pass_after(9.9)
    clock.sleep(30)
    site.type("run")
    assert scheduler.cancelled == []


def test_the_second_look_finds_new_work(site, scheduler, warned):
    scheduler.before["look_up"] = lambda _: (site.work(), site.publish())
    site.pass_after(11)
    assert (scheduler.calls["look_up"], scheduler.cancelled) == (1, [])


@pytest.mark.parametrize(
    "facts",
    [{"state": "SUSPENDED"}, {"restart": 1}, {"keep": Keep(HOUR)}, {"uid": 5}, {"submit": 5.0}],
    ids=str,
)
def test_the_second_look_finds_the_job_changed(site, scheduler, warned, facts):
    scheduler.before["look_up"] = lambda _: site.change(**facts)
    site.pass_after(11)
    assert (scheduler.calls["look_up"], scheduler.cancelled) == (1, [])


def test_a_second_look_that_has_aged_does_not_cancel(site, scheduler, warned, clock):
    scheduler.before["look_up"] = lambda _: clock.sleep(25)
    site.pass_after(11)
    assert (scheduler.cancelled, site.notice(warned)["stage"]) == ([], "warned")


def figures(**changes):
    return lambda part: part["gpus"][0]["figures"].update(changes)


def shifted(field, seconds):
    return lambda part: part.update({field: part[field] + seconds})


DOUBTS = {
    "over 2m old": shifted("updated_at", -121),
    "in the future": shifted("updated_at", 6),
    "began before the run": shifted("started_at", -6),
    "clock has stepped": lambda part: part.update(clock_step_s=-3),
    "stopped measuring": lambda part: part.update(final=True),
    "simulated": lambda part: part.update(simulated=True),
    "earlier release": lambda part: part.update(idle=None),
    "another run": lambda part: part["job"].update(restart=1),
    "no figures": lambda part: part.update(gpus=[]),
    "no longer read": lambda part: part["gpus"][0].update(last_reading_s=700),
    "a note of a later release": lambda part: part.update(notes=["a note of a later release"]),
    "had a fault": figures(faults=["it fell off the bus"]),
    "has had a fault": figures(xid_errors={"79": 1}),
    "GPU has had a fault": figures(ecc_uncorrected=1),
    "out of sight": figures(idle_tail_s=None),
    "estimate: polled": figures(estimated={"util_mean_pct": "polled"}),
    "is damaged": lambda part: part.update(gpus=5),
    "upgrade gpu-metrics": lambda part: part.update(schema=2),
}


@pytest.mark.parametrize("reason", DOUBTS)
def test_figures_in_doubt_lead_to_nothing_and_the_log_says_why(site, scheduler, warned, reason):
    site.changes["7"] = DOUBTS[reason]
    site.pass_after(11)
    assert reason in site.pass_after(1).stdout
    _, held = logged(site)["events"]
    assert (scheduler.cancelled, held["action"], reason in held["text"]) == ([], "held", True)


@pytest.mark.parametrize(("gpu_count", "is_warned"), [(2, False), (None, False), (1, True)])
def test_a_silent_node_is_a_doubt_unless_it_has_no_gpu(site, scheduler, gpu_count, is_warned):
    site.start(gpu_count=gpu_count)
    scheduler.before["running_jobs"] = lambda _: site.change(nodes=["n0", "n1"])
    site.pass_after(11)
    assert bool(scheduler.told) == is_warned


def test_a_suspension_ends_the_warning_and_does_not_count(site, scheduler, warned):
    site.change(suspended_s=30 * MINUTE)
    site.pass_after(28)
    assert actions(site) == ["warned", "cleared"]


@pytest.mark.parametrize("facts", [{"restart": 1}, {"uid": 1001}, {}], ids=str)
def test_another_run_under_the_id_gets_its_own_warning(site, scheduler, warned, clock, facts):
    clock.sleep(MINUTE)
    site.start(**facts)
    site.pass_after(100)
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_a_step_of_this_hosts_clock_ends_every_warning(site, scheduler, warned, clock):
    clock._began_at += 11 * MINUTE
    assert "clock has stepped" in site.pass_after(0).stderr
    site.pass_after(1)
    assert (actions(site), scheduler.cancelled) == (["warned", "cleared", "warned"], [])


def test_a_step_during_the_pass_stops_it(site, scheduler, warned, clock):
    scheduler.before["look_up"] = lambda _: setattr(clock, "_began_at", clock._began_at + 10)
    assert (site.pass_after(11).exit_code, scheduler.cancelled) == (1, [])


@pytest.mark.parametrize(
    "exempt",
    [
        *("users: [ana]", "users: 1000", "accounts: [x, OPS]"),
        *("qos: a, long", "reservations: [r]", "partitions: [p]"),
    ],
)
def test_an_exempt_job_is_left_alone(site, scheduler, exempt):
    site.set_policy(f"exempt:\n  {exempt}\n")
    site.start("7", account="ops", qos="long", reservation="r", partition="p")
    site.start("8", uid=1001, user="bo")
    site.pass_after(11)
    assert [job for job, _ in scheduler.told] == ["8"]


def test_an_owner_without_a_name_may_be_exempt(site, scheduler):
    site.set_policy("exempt: {users: [ana]}\n")
    site.start(user="1000")
    assert "may be exempt" in site.pass_after(11).stdout
    assert scheduler.told == []


def test_partitions_and_interactive_jobs_have_their_own_rules(site, scheduler):
    site.set_policy("interactive: {warn_after: 5m}\npartitions: {debug: {warn_after: 2m}}\n")
    site.start("7", partition="debug")
    site.start("8", is_interactive=True)
    site.start("9")
    for told in (["7"], ["7", "8"]):
        site.pass_after(3)
        assert [job for job, _ in scheduler.told] == told


def test_a_job_that_cannot_be_ended_alone_is_only_warned(site, scheduler):
    site.start(why_never_ended="it is part of a heterogeneous job")
    site.pass_after(11)
    site.pass_after(100)
    assert "will not be cancelled" in scheduler.told[0][1]
    assert scheduler.calls["cancel"] == 0


def test_a_keep_is_limited_and_a_new_warning_follows_it(site, scheduler, warned, clock):
    site.set_policy("max_keep: 1h\n")
    site.change(keep=Keep(9 * HOUR, clock.time(), "loading"))
    site.pass_after(11)
    site.pass_after(48)
    assert actions(site) == ["warned", "kept", "cleared"]
    assert "Reason: loading" in logged(site)["events"][1]["text"]
    site.pass_after(2)
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_a_signal_comes_first_with_time_to_checkpoint(site, scheduler):
    site.set_policy("signal: SIGUSR1\nsignal_wait: 5m\n")
    job = site.start()
    for minutes in (11, 30, 4.9):
        site.pass_after(minutes)
    assert "SIGUSR1" in scheduler.told[0][1]
    assert (scheduler.signalled, scheduler.cancelled) == ([("7", "USR1")], [])
    assert site.notice(job)["stage"] == "signalled"
    site.pass_after(0.2)
    assert actions(site) == ["warned", "signalled", "cancelled"]


def test_a_job_that_ends_on_the_signal_counts_as_freed(site, scheduler, warned):
    site.set_policy("signal: TERM\n")
    site.pass_after(11)
    scheduler.jobs.clear()
    site.pass_after(8)
    assert actions(site) == ["warned", "signalled", "ended"]
    assert logged(site)["totals"]["freed_gpu_hours"] == 9.5


def test_no_cancel_follows_a_signal_that_failed(site, scheduler, warned):
    site.set_policy("signal: USR1\n")
    scheduler.before["signal"] = refuse
    site.pass_after(11)
    site.pass_after(100)
    assert (actions(site), scheduler.cancelled) == (["warned", "failed"], [])


def stalled(part):
    age_s = part["updated_at"] - part["measured_from"]
    part["host"] = host(age_s)
    part["gpus"][0]["stalls"] |= {"spells_s": [[0, age_s]], "is_under_way": True}


HUNG = "hung_warn_after: 1h\nhung_cancel_after: 2h\n"


@pytest.mark.parametrize(
    ("keys", "other_works_s", "expected"),
    [("", 0, []), (HUNG, 0, ["warned", "cancelled"]), (HUNG, 9 * HOUR, [])],
)
def test_a_hung_job_needs_its_own_rule_and_no_gpu_at_work(site, keys, other_works_s, expected):
    site.set_policy(keys)
    site.start(works_s=[9 * HOUR, other_works_s], gpu_count=2)
    site.changes["7"] = stalled
    site.pass_after(59)
    assert actions(site) == []
    site.pass_after(2)
    site.pass_after(61)
    assert actions(site) == expected


def test_a_job_that_is_saving_its_state_is_not_hung(site):
    def saving(part):
        stalled(part)
        part["host"]["transfers_s"] = [[3000, 3300]]

    site.set_policy(HUNG)
    site.start(works_s=9 * HOUR)
    site.changes["7"] = saving
    site.pass_after(70)
    assert actions(site) == []


def test_unused_gpus_bring_one_warning_and_never_a_cancel(site, scheduler):
    site.set_policy("unused_gpus_warn_after: 30m\n")
    site.start(works_s=[0, 0, 9 * HOUR], gpu_count=3)
    for _ in range(3):
        site.pass_after(60)
    ((_, line),) = scheduler.told
    assert ("2 of its 3 GPUs had been idle" in line, scheduler.cancelled) == (True, [])


def test_a_pass_cancels_no_more_than_its_limit(site, scheduler):
    site.set_policy("max_cancels: 2\n")
    for job_id in "123":
        site.start(job_id)
    site.pass_after(11)
    assert "left alone: 3: this pass has met max_cancels" in site.pass_after(11).stdout
    assert scheduler.cancelled == ["1", "2"]


@pytest.mark.parametrize(("limit", "pass_count"), [(10, 1), (1, 2)])
def test_one_failed_cancel_does_not_stop_the_others(site, scheduler, limit, pass_count):
    site.set_policy(f"max_cancels: {limit}\n")
    stuck = site.start("1")
    site.start("2")
    site.pass_after(11)
    scheduler.before["cancel"] = lambda job: job.id == "1" and refuse()
    exit_codes = [site.pass_after(11).exit_code for _ in range(pass_count)]
    assert exit_codes[0] == 1
    assert (scheduler.cancelled, site.notice(stuck)["stage"]) == (["2"], "warned")


def test_a_warning_that_reached_nobody_does_not_count(site, scheduler):
    site.start()
    scheduler.before["tell"] = refuse
    (site.folder / "mail").touch()
    assert [site.pass_after(11).exit_code for _ in range(3)] == [1] * 3
    assert actions(site) == ["failed"]
    scheduler.before.clear()
    assert "Not delivered" in site.pass_after(1).stdout
    site.pass_after(9)
    assert (actions(site), scheduler.cancelled) == (["failed", "warned"], [])


def test_one_failed_mail_does_not_stop_the_others(site, scheduler):
    site.start("1", uid=5, user="no address")
    site.start("2")
    scheduler.before["tell"] = refuse
    site.pass_after(11)
    site.pass_after(11)
    assert scheduler.cancelled == ["2"]


@pytest.mark.parametrize(("enforce", "options"), [("false", []), ("true", ["--dry-run"])])
def test_a_dry_run_only_logs_and_its_warnings_never_count(site, scheduler, enforce, options):
    site.set_policy(base=POLICY.replace("true", enforce))
    job = site.start()
    printed = [site.pass_after(11, *options).stdout for _ in range(3)]
    assert ("would warn" in printed[0], "would cancel" in printed[1]) == (True, True)
    assert (scheduler.told, site.mails(), site.notice(job)) == ([], [], None)
    assert logged(site)["dry_run_totals"]["jobs_ended"] == 1
    site.set_policy()
    site.pass_after(1)
    site.pass_after(9)
    assert (len(scheduler.told), scheduler.cancelled) == (1, [])


def test_a_dry_run_by_hand_foretells_the_next_pass_and_does_not_disturb_it(site, scheduler, warned):
    assert "would cancel" in site.pass_after(11, "--dry-run").stdout
    assert scheduler.cancelled == []
    site.pass_after(0)
    assert scheduler.cancelled == ["7"]


def test_turning_enforce_off_withdraws_the_warnings(site, scheduler, warned):
    site.set_policy(base=POLICY.replace("true", "false"))
    site.pass_after(1)
    assert site.notice(warned) is None
    site.set_policy()
    site.pass_after(100)
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_a_changed_policy_never_shortens_a_warning(site, scheduler, warned):
    site.set_policy(base="enforce: true\nwarn_after: 1m\ncancel_after: 2m\nstart_grace: 0\n")
    site.pass_after(9.9)
    assert scheduler.cancelled == []
    site.pass_after(0.2)
    assert scheduler.cancelled == ["7"]


def test_a_warning_that_promised_no_cancel_leads_to_none(site, scheduler):
    site.set_policy(base=POLICY.replace("20m", "none"))
    site.start()
    site.pass_after(11)
    site.set_policy()
    site.pass_after(100)
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_two_passes_at_once_act_once(site, scheduler, warned):
    meanwhile = []
    scheduler.before["look_up"] = lambda _: meanwhile.append(site.type("run").stdout)
    site.pass_after(11)
    assert meanwhile == ["Nothing is done: another pass is under way.\n"]
    assert scheduler.calls["cancel"] == 1


def test_a_pass_that_hung_until_another_took_over_does_nothing_more(site, scheduler, warned, clock):
    def hang(_):
        scheduler.before.clear()
        site.set_policy("exempt: {users: [ana]}\n")
        site.pass_after(16)

    scheduler.before["look_up"] = hang
    site.pass_after(11)
    assert (actions(site), scheduler.cancelled) == (["warned", "cleared"], [])


def test_of_many_who_ask_for_the_turn_at_once_one_gets_it(tmp_path):
    barrier = threading.Barrier(8)

    def ask(holders):
        own = turn.Turn(tmp_path)
        barrier.wait()
        if own.take():
            holders.append(own)

    for _ in range(20):
        holders = []
        threads = [threading.Thread(target=ask, args=[holders]) for _ in range(8)]
        for act in ("start", "join"):
            for thread in threads:
                getattr(thread, act)()
        (holder,) = holders
        holder.end()
    assert len(os.listdir(tmp_path)) == 1


def killed_pass(site, monkeypatch, step):
    """In a child that dies before that write or call. Returns what the child told or cancelled."""
    reading, writing = os.pipe()
    if pid := os.fork():
        os.close(writing)
        with open(reading) as pipe:
            return pipe.read().split(), os.waitpid(pid, 0)[1] != 0
    steps = iter(range(step))

    def mortal(function, name=""):
        def call(*arguments):
            if next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            os.write(writing, f"{name} ".encode())
            return function(*arguments)

        return call

    try:
        for module in (casebook, notices):
            monkeypatch.setattr(module, "write_atomically", mortal(module.write_atomically))
        site.scheduler.before = {name: mortal(id, name) for name in ("tell", "cancel")}
        site.type("run")
    finally:
        os._exit(0)


@pytest.mark.parametrize("step", range(5))
def test_a_kill_while_warning_at_most_repeats_it(site, scheduler, monkeypatch, clock, step):
    job = site.start()
    clock.sleep(11 * MINUTE)
    site.publish()
    done, was_killed = killed_pass(site, monkeypatch, step)
    assert was_killed == (step < 4)
    site.pass_after(9.9)
    assert (scheduler.cancelled, site.notice(job)["stage"]) == ([], "warned")
    assert done or scheduler.told
    site.pass_after(11)
    assert actions(site) == ["warned", "cancelled"]


@pytest.mark.parametrize("step", range(6))
def test_a_kill_while_cancelling_hides_nothing(site, scheduler, warned, monkeypatch, clock, step):
    clock.sleep(11 * MINUTE)
    site.publish()
    done, was_killed = killed_pass(site, monkeypatch, step)
    assert was_killed == (step < 5)
    if "cancel" in done:
        assert site.notice(warned)["stage"] == "cancelled"
        scheduler.jobs.clear()
    site.work()
    site.pass_after(1)
    if "cancel" in done:
        assert actions(site) == ["warned", "unconfirmed" if was_killed else "cancelled"]
    else:
        assert (actions(site)[-1], site.notice(warned)) == ("cleared", None)


def test_a_damaged_case_leads_to_a_new_warning(site, scheduler, warned):
    (file,) = site.folder.glob("store/c/.policy/running/*")
    file.write_text("{")
    assert "is damaged" in site.pass_after(11).stderr
    assert (len(scheduler.told), scheduler.cancelled) == (2, [])


def test_a_case_of_a_newer_release_is_left_as_it_is(site, scheduler, warned):
    (file,) = site.folder.glob("store/c/.policy/running/*")
    file.write_text('{"schema": 2}')
    assert "upgrade" in site.pass_after(11).stderr
    assert (file.read_text(), scheduler.cancelled) == ('{"schema": 2}', [])


def test_a_scheduler_that_is_down_costs_one_line_and_no_warning(site, scheduler, warned):
    scheduler.before["running_jobs"] = refuse
    result = site.pass_after(5)
    assert (result.exit_code, result.stderr) == (1, "gpu-metrics: refused\n")
    scheduler.before.clear()
    site.pass_after(6)
    assert scheduler.cancelled == ["7"]


def test_jobs_that_need_nothing_cost_no_calls_and_no_files(site, scheduler):
    for number in range(20):
        site.start(str(number), works_s=HOUR)
    site.pass_after(11)
    assert scheduler.calls == {"running_jobs": 1}
    assert list(site.folder.glob("store/c/.policy/running/*")) == []


def test_the_log_gives_the_evidence_and_the_hours_freed(site, scheduler):
    site.start(nodes=["n0", "n1"], gpu_count=4, works_s=[0, 0], name="=1+1\n")
    site.start("8", time_limit_s=None)
    site.pass_after(15)
    site.pass_after(15)
    site.pass_after(1)
    document = logged(site)
    assert document["totals"] == {
        "warnings": 2,
        "keeps": 0,
        "jobs_ended": 2,
        "jobs_without_time_limit": 1,
        "freed_gpu_hours": 4 * 9.5,
    }
    cancel = logged(site, "--job=7")["events"][1]
    assert cancel["seen_since"] == "2027-01-15T08:00:00Z"
    assert [gpu["node"] for gpu in cancel["seen_gpus"]] == ["n0", "n0", "n1", "n1"]
    table = " ".join(site.type("log").stdout.split())
    assert "All 4 of its GPUs had been idle for 29m55s." in table
    assert "ended 2 jobs, and freed up to 38 GPU-hours" in table
    assert "what was left of its time limit" in table
    rows = list(csv.DictReader(io.StringIO(site.type("log", "--format=csv", "--job=7").stdout)))
    assert (rows[1]["freed_gpu_hours"], rows[1]["name"]) == ("38", r"'=1+1\n")
    assert actions(site, "--user=bo") == actions(site, "--until=2027-01-01") == []


def test_the_log_does_not_grow_without_bound(site, scheduler, warned, monkeypatch):
    monkeypatch.setattr("gpu_metrics.policy.case.MAX_EVENTS", 4)
    site.set_policy("log_retention: 2d\n")
    for _ in range(3):
        site.work()
        site.pass_after(11)
    assert len(actions(site)) == 4
    assert "first 3 are not kept" in site.type("log").stderr
    scheduler.jobs.clear()
    site.pass_after(1)
    site.pass_after(2 * 24 * 60)
    assert len(actions(site)) == 4
    site.pass_after(24 * 60)
    assert actions(site) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
def test_only_those_who_read_all_jobs_can_enter_the_log(site, warned):
    with (site.folder / "config.yaml").open("a") as config:
        config.write("readers: daemon\n")
    site.pass_after(1)

    def can_list(group):
        folder = os.open(site.folder / "store/c", os.O_RDONLY)
        command = ["ls", f"/proc/self/fd/{folder}/.policy/running"]
        ran = subprocess.run(command, user=1000, group=group, extra_groups=[], pass_fds=[folder])
        os.close(folder)
        return ran.returncode == 0

    assert (can_list("daemon"), can_list(1000)) == (True, False)
