"""Each shipped rule, with a job that should trip it and a near miss that should not."""

import copy
import statistics

import pytest

from gpu_metrics.advice import figures
from gpu_metrics.advice.job import add_advice
from gpu_metrics.advice.rule_reader import read_rules
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize, summarize_array
from gpu_metrics.model.row import Run
from tests.parts import thread
from tests.scenes import HOUR, MIB, gpu, host, run_of

BUSY, UNUSED = gpu((HOUR, 90)), gpu((HOUR, 0))
NO_ACCOUNTING = {"interactive": None}
WORK = (1800, 95, 500, 40)
BRIEF_SPIN = [(200, 95, 500, 40), (100, 100, 150, 0)]
FAILED = {"state": "FAILED", "exit_code": "1:0"}
# Every poor job gets one of these, if no other.
LAST_RESORTS = {"unexplained", "unused-time"}


def cpus(count, busy_pct):
    return {"cpus": count, "cpu_used_s": count * HOUR * busy_pct / 100}


def at(pct, **details):
    return gpu((HOUR, pct), **details)


def with_sms(util_pct, sm_pct, known_s=HOUR):
    return at(util_pct, sm_active_pct=sm_pct, activity_measured_s=known_s)


def waiting(wait, pct=40, waited_pct=55):
    return [[at(pct, waits_s={wait: HOUR * waited_pct / 100})]]


def on_host(*arguments, **details):
    return {"hosts": [host(HOUR, *arguments, **details)]}


def growing(from_mib, to_mib):
    return on_host(mem_mib=lambda share: from_mib + share * (to_mib - from_mib))


def pausing(name, pause_s=1300, work_pct=90, waits_s=None):
    """A GPU that is idle in the middle of the hour, in a phase of that name."""
    work = ((HOUR - pause_s) / 2, work_pct)
    part, held_s = gpu(work, (pause_s, 0), work, waits_s=waits_s)
    part["idle_by_phase"] = {name: {"idle_s": pause_s, "waits_s": waits_s or {}}}
    phase = {"name": name, "parent": None, "count": 1, "skipped_count": 0, "held_s": pause_s}
    phase |= {"spells_s": [[work[0], work[0] + pause_s, pause_s]], "progress": {}}
    phase |= {"measured_gpu_s": pause_s, "unused_gpu_s": pause_s, "util_pct_s": 0}
    phase |= {"mem_peak_mib": None, "energy_j": None}
    return [[(part, held_s)]], {"phases": {"phases": [phase], "progress": {}}}


def outcome_of(*nodes, phases=None, final=True, **details):
    parts, facts = run_of(*nodes, final=final, **details)
    parts[0]["phases"] = phases
    return summarize(parts, facts, Settings(), final=final)


def advice_on(*nodes, **details):
    return {item["rule"]: item for item in outcome_of(*nodes, **details).summary["advice"]}


# For each rule: the GPUs and facts that trip it, words of its evidence, and its line to change.
TRIPS = [
    ("unused-gpus", [[BUSY, UNUSED] * 2], {}, "n0 GPU 1, n0 GPU 3", "--gres=gpu:2"),
    ("unused-gpus", [[BUSY] * 2, [UNUSED] * 2], {}, "on n1 GPU 0", "--nodes=1 --gres=gpu:2"),
    ("unused-gpus", [[BUSY] * 2, [BUSY, UNUSED]], {}, "in 1h", "--gpus=3"),
    ("unused-gpus", [[UNUSED]], cpus(4, 97), "the CPUs were 97% busy", None),
    ("unused-gpus", [[UNUSED]], cpus(4, 2), "Nothing ran", None),
    ("unused-gpus", [[BUSY, UNUSED]], {"silent": 1}, "n0 GPU 1", None),
    ("low-utilization", [[at(24)]], {}, "it was 24%", None),
    ("low-utilization", [[at(24)]], cpus(4, 5), "CPUs were only 5% busy", None),
    (
        "idle-start",
        [[gpu((400, 0), (3200, 90))]],
        {},
        "11%",
        "--dependency=afterok:PREPARING_JOB_ID",
    ),
    (
        "idle-start",
        [[gpu((3000, 0), (600, 90))]],
        {},
        "83%",
        "--dependency=afterok:PREPARING_JOB_ID",
    ),
    ("idle-tail", [[gpu((3200, 90), (400, 0))]], {}, "11%", "--dependency=afterok:GPU_JOB_ID"),
    ("idle-tail", [[gpu((3200, 90), (400, 0))]], {"state": "TIMEOUT"}, "time limit", None),
    ("idle-tail", [[gpu((3200, 90), (400, 0))]], {"final": False}, "so far", None),
    ("few-sms-busy", [[with_sms(90, 19)]], {}, "as few as 19%", None),
    ("idle-phase", *pausing("evaluate"), "idle for 36% of their time", None),
    ("idle-phase", *pausing("evaluate", 950, 100), "idle for 26% of their time", None),
    ("idle-phase", *pausing("evaluate", 3000), "idle for 83% of their time", None),
    ("idle-spells", [[gpu((1300, 90), (1000, 0), (1300, 90))]], {}, "28%", None),
    ("straggler", [[BUSY] * 3 + [at(65)]], {}, "n0 GPU 3: down to 65%", None),
    ("straggler", [[BUSY] + [at(60)] * 3], {}, "n0 GPU 0: up to 90%", None),
    ("stalled", [[gpu(WORK, (400, 100, 150, 0))]], {}, "n0 GPU 0", None),
    ("stalled", [[gpu(WORK, (400, 100, 150, 0), WORK)]], {}, "n0 GPU 0", None),
    ("cpu-starved", [[at(20)] * 2], cpus(6, 86), "86% busy", "--cpus-per-gpu=6"),
    ("cpu-starved", waiting("all_cores"), on_host(), "55% of their time", "--cpus-per-gpu=16"),
    ("few-workers", waiting("workers"), on_host(thread(1)), "thread loader was 100% busy", None),
    ("few-workers", waiting("workers"), on_host(), "8 CPUs were only 0% busy", None),
    ("few-workers", waiting("main_thread"), on_host(thread(1)), "only 12% busy", None),
    (
        "cpu-pinned",
        waiting("pinned"),
        on_host(thread(0.5, cores=2)),
        "2 of the job's 8",
        "srun --cpu-bind=none",
    ),
    ("slow-io", waiting("reading"), on_host(read_bytes_per_s=2**20), "read 3.5 GiB", None),
    ("slow-io", waiting("writing"), on_host(write_bytes_per_s=2**20), "wrote 3.5 GiB", None),
    ("low-utilization", [[at(24)]], on_host(), "no thread of the job was kept busy", None),
    ("unexplained", [[at(50)]], on_host(), "no thread of the job was kept busy", None),
    ("unexplained", [[at(50)]], {}, "not seen well enough", None),
    ("unused-time", [[gpu((290, 0), (600, 90))]], {}, "No one cause", None),
    ("straggler", [[at(50, waits_s={"slower_gpu": 1700})] * 2], {}, "while another worked", None),
    ("spinning", [[gpu(*BRIEF_SPIN * 30)]], {}, "up to 33% of the time", None),
    ("slowed", [[gpu((2400, 98), (1200, 50))]], {}, "from 98% to 50%", None),
    ("slowed", [[gpu((2400, 98), (1200, 70))]], {}, "from 98% to 70%", None),
    ("slowed", [[gpu(WORK, (1800, 95, 300, 20))]], {}, "from 500 W to 300 W", None),
    (
        "low-clock",
        [[at(90, sm_clock_busy_mhz=700, sm_clock_max_mhz=1410)]],
        {},
        "700 MHz of 1,410",
        "--exclude=n0",
    ),
    (
        "low-clock",
        [[at(90, sm_clock_busy_mhz=mhz)] for mhz in (1400, 1000)],
        {},
        "against 1,400",
        "--exclude=n1",
    ),
    ("gpu-memory-full", [[at(90, mem_mib=0.97 * MIB)]], FAILED, "77.6 GiB of 80.0 GiB", None),
    (
        "host-memory-full",
        [[BUSY]],
        FAILED | on_host(mem_mib=lambda _: 95_000),
        "92.8 GiB",
        "--mem=150000M",
    ),
    ("host-memory-full", [[BUSY]], on_host(oom_kills=1), "were killed", "--mem=150000M"),
    ("host-memory-growing", [[BUSY]], growing(30_000, 80_000), "rose by 39.", None),
    ("host-memory-growing", [[BUSY]], growing(10_000, 50_000), "of 97.7 GiB", None),
    ("fits-smaller-gpu", [[at(29, mem_mib=0.19 * MIB)]], {}, "15.2 GiB of 80.0 GiB", None),
    ("memory-nearly-full", [[BUSY, at(90, mem_mib=0.96 * MIB)]], {}, "76.8 GiB", None),
    ("throttled", [[BUSY], [at(90, throttled_thermal_s=400)]], {}, "6m40s", "--exclude=n1"),
    ("throttled", [[at(90, throttled_power_s=1900)]], {}, "53%", None),
    ("hardware-errors", [[at(90, ecc_uncorrected=1)]], {}, "1 uncorrected", "--exclude=n0"),
    ("hardware-errors", [[at(90, xid_errors={"74": 2})]], {}, "Xid 74", "--exclude=n0"),
    ("hardware-errors", [[at(90, xid_errors={"149": 1, "145": 1})]], {}, "Xid 149", "--exclude=n0"),
    ("link-errors", [[at(90, xid_errors={"145": 1})]], {}, "Xid 145", None),
    (
        "interactive-idle",
        [[gpu((600, 9), (3000, 0))]],
        {"interactive": True},
        "session",
        "--time=30",
    ),
    ("interactive-idle", [[UNUSED]], {"name": "JupyterLab"}, "session", "--time=30"),
    ("little-used", [[UNUSED]], NO_ACCOUNTING, "did not say", None),
    ("little-used", [[gpu((900, 0), (2700, 90))]], NO_ACCOUNTING, "did not say", None),
    ("little-used", [[at(10, mem_mib=1000)]], NO_ACCOUNTING, "did not say", None),
]
MISSES = {
    "healthy": ([[BUSY] * 4] * 2, cpus(32, 95)),
    "healthy, with an ordinary start and end": ([[gpu((90, 0), (3400, 85), (60, 0))]], {}),
    "unused-gpus: a little work": ([[gpu((HOUR - 10, 0), (10, 90))] * 2], {"interactive": True}),
    "low-utilization": ([[at(25)]], {}),
    "idle-start: under a tenth": ([[gpu((350, 0), (3250, 90))]], {}),
    "idle-start: under five minutes": ([[gpu((290, 0), (600, 90))]], {}),
    "idle-start: one GPU worked": ([[gpu((400, 0), (3200, 90)), BUSY]], {}),
    "idle-tail": ([[gpu((3250, 90), (350, 0))]], {}),
    "idle-tail: then out of sight": ([[gpu((2900, 90), (500, 0), (200, None))]], {}),
    "idle-spells": ([[gpu((1400, 90), (800, 0), (1400, 90))]], {}),
    "idle-phase: the job is good": pausing("evaluate", 500),
    "idle-phase: under a tenth": pausing("evaluate", 350, 70),
    "few-sms-busy": ([[with_sms(90, 20)]], {}),
    "few-sms-busy: it never looked busy": ([[with_sms(69, 10)]], {}),
    "few-sms-busy: GPM failed early": ([[with_sms(90, 10, 0.7 * HOUR)]], {}),
    "low-utilization: a shard": ([[at(12, sharing="shard", fraction=0.125)]], {}),
    "straggler": ([[BUSY] * 3 + [at(66)]], {}),
    "stalled: memory is active": ([[gpu(WORK, (400, 100, 150, 5), WORK)]], {}),
    "stalled: power stays up": ([[gpu(WORK, (400, 100, 400, 0))]], {}),
    "stalled: brief": ([[gpu(WORK, (280, 100, 150, 0), WORK)]], {}),
    "stalled: never was otherwise": ([[gpu((HOUR, 100, 150, 0))]], {}),
    "cpu-starved: CPUs to spare": ([[at(40)]], cpus(4, 84)),
    "cpu-starved: the GPU is fed": ([[at(60)]], cpus(4, 99)),
    "fits-smaller-gpu: memory": ([[at(29, mem_mib=0.21 * MIB)]], {}),
    "fits-smaller-gpu: busy": ([[at(30, mem_mib=1000)]], {}),
    "fits-smaller-gpu: small already": ([[at(29, mem_mib=1000, total_mib=16_000)]], {}),
    "memory-nearly-full": ([[at(90, mem_mib=0.94 * MIB)]], {}),
    "throttled": ([[at(90, throttled_thermal_s=350, throttled_power_s=1700)]], {}),
    "hardware-errors": ([[at(90, ecc_corrected=9, xid_errors={"31": 1})]], {}),
    "hardware-errors: programs cause it too": ([[at(90, xid_errors={"109": 1})]], {}),
    "link-errors": ([[at(90, xid_errors={"151": 1})]], {}),
    "interactive-idle": ([[gpu((2800, 5), (800, 0))]], {"interactive": True}),
    "little-used": ([[at(25)]], NO_ACCOUNTING),
    "little-used: a known session": ([[at(10)]], {"interactive": True}),
    "few-workers: the GPU is fed": (waiting("workers", 70, 30), on_host(thread(1))),
    "few-workers: a small part": (waiting("workers", 60, 9), on_host(thread(1))),
    "cpu-pinned": (waiting("pinned", 70, 30), on_host(thread(1, cores=1))),
    "cpu-starved: busy CPUs that held nothing up": ([[at(40)]], cpus(8, 99) | on_host()),
    "slow-io": (waiting("reading", 60, 9), on_host()),
    "spinning": ([[gpu(*[*BRIEF_SPIN, (50, *WORK[1:])] * 30)]], {}),
    "slowed: a little": ([[gpu((1800, 98), (1800, 76))]], {}),
    "slowed: only at the end": ([[gpu((3200, 98), (400, 50))]], {}),
    "slowed: for a while": ([[gpu((1400, 98), (800, 50), (1400, 98))]], {}),
    "low-clock": ([[at(90, sm_clock_busy_mhz=900, sm_clock_max_mhz=1410)]], {}),
    "low-clock: at its power limit": (
        [
            [
                at(
                    90,
                    sm_clock_busy_mhz=700,
                    sm_clock_max_mhz=1590,
                    throttled_power_s=1000,
                    power_max_w=70,
                    power_limit_w=70,
                )
            ]
        ],
        {},
    ),
    "gpu-memory-full": ([[at(90, mem_mib=0.89 * MIB)]], FAILED),
    "host-memory-full: it ended well": ([[BUSY]], on_host(mem_mib=lambda _: 99_000)),
    "host-memory-full: a guess": ([[BUSY]], on_host(oom_kills=1, are_oom_kills_exact=False)),
    "host-memory-full: counted twice": (
        [[BUSY]],
        FAILED | on_host(mem_mib=lambda _: 300_000, mem_source="processes"),
    ),
    "host-memory-growing: one step": (
        [[BUSY]],
        on_host(mem_mib=lambda share: 30_000 + 50_000 * (share > 0.5)),
    ),
    "host-memory-growing: slowly": ([[BUSY]], growing(70_000, 85_000)),
    "unexplained": ([[at(70)]], on_host()),
    "unused-time": ([[gpu((290, 0), (1100, 90))]], {}),
    "too short": ([[gpu((299, 0))]], {}),
}


@pytest.mark.parametrize(("rule", "nodes", "facts", "evidence", "change"), TRIPS)
def test_a_job_trips_its_rule_and_no_other(rule, nodes, facts, evidence, change):
    advice = advice_on(*nodes, **facts)
    assert [name for name in advice if name == rule or name not in LAST_RESORTS] == [rule]
    assert advice[rule]["gpu_hours"] > 0
    assert evidence in advice[rule]["evidence"]
    assert advice[rule]["change"] == change
    assert all(advice[rule][part] in advice[rule]["text"] for part in ("headline", "remedy"))


@pytest.mark.parametrize("name", MISSES)
def test_a_near_miss(name):
    nodes, facts = MISSES[name]
    # A session that barely works is told of its pauses, but not that a GPU was unused.
    expected = ["interactive-idle"] if name.startswith("unused-gpus") else []
    is_poor = outcome_of(*nodes, **facts).summary["verdict"]["kind"] == "poor"
    passed_over = LAST_RESORTS - {name} if is_poor else ()
    assert [rule for rule in advice_on(*nodes, **facts) if rule not in passed_over] == expected


def test_every_shipped_rule_has_both():
    names = {rule.name for rule in read_rules(None).rules}
    assert names == {trip[0] for trip in TRIPS}
    assert names <= {name.partition(":")[0] for name in MISSES}


def altered(nodes, change):
    return [
        [({**part, "figures": change(part["figures"])}, held_s) for part, held_s in node]
        for node in nodes
    ]


@pytest.mark.parametrize(
    ("rule", "nodes", "facts"), [trip[:3] for trip in TRIPS if not trip[0].startswith("host-")]
)
def test_no_rule_fires_on_thin_or_unknown_figures(rule, nodes, facts):
    def thin(known):
        return known | dict.fromkeys(("measured_s", "mem_measured_s"), 0.79 * known["measured_s"])

    def unknown(known):
        kept = ("sharing", "fraction", "measured_s", "faults", "unavailable", "estimated")
        return dict.fromkeys(known) | {name: known[name] for name in kept}

    # An error that was seen needs no coverage.
    assert bool(advice_on(*altered(nodes, thin), **facts)) == rule.endswith("-errors")
    blind = [[({**part, "timeline": None}, held_s) for part, held_s in node] for node in nodes]
    assert not advice_on(*altered(blind, unknown), **facts)


@pytest.mark.parametrize("sharing", ["shard", "mps", "mig"])
def test_no_rule_fires_on_the_whole_cards_figures(sharing):
    of_card = {"throttled_thermal_s": HOUR, "ecc_uncorrected": 3, "device_util_mean_pct": 0}
    assert not advice_on([gpu(WORK, (1800, 100, 150, 0), sharing=sharing, fraction=0.5, **of_card)])


def test_the_load_during_a_suspension_may_be_another_jobs():
    assert not advice_on([UNUSED], suspended_s=600)


# A job that may have been a session has failed if its state says so.
@pytest.mark.parametrize(
    ("rule", "nodes", "facts"), [trip[:3] for trip in TRIPS if "exit_code" not in trip[2]]
)
def test_without_accounting_a_job_gets_only_what_holds_for_sessions_and_others(rule, nodes, facts):
    session, batch, unknown = (
        advice_on(*nodes, **facts | {"interactive": answer}).keys()
        for answer in (True, False, None)
    )
    assert unknown - {"little-used", *LAST_RESORTS} == session & batch - LAST_RESORTS


@pytest.mark.parametrize(
    ("load", "facts", "basis"),
    [
        (at(10), NO_ACCOUNTING, "some"),
        (with_sms(90, 10), NO_ACCOUNTING, "some"),
        (at(40), {}, "some"),
        (at(40), cpus(4, 50), "all"),
        (BUSY, NO_ACCOUNTING, "all"),
    ],
)
def test_the_basis_says_whether_a_rule_lacked_an_answer_from_accounting(load, facts, basis):
    assert outcome_of([load], **facts).summary["advice_basis"] == basis


def test_a_command_under_run_is_no_session():
    advice = advice_on([at(24)], job={"scheduler": "standalone"}, **NO_ACCOUNTING)
    assert list(advice) == ["low-utilization"]


def test_advice_changes_no_measurement():
    summary = outcome_of([gpu(WORK, (400, 100, 150, 0))], name="JupyterLab").summary
    summary["job"]["interactive"] = summary["gpus"][0]["stalled_s"] = None
    before = copy.deepcopy(summary)
    add_advice(summary, read_rules(None), 0)
    assert {key for key in summary if summary[key] != before[key]} <= {
        "advice",
        "advice_basis",
        "next_request",
        "verdict",
    }


def test_what_puts_the_whole_job_in_doubt_comes_first_and_a_note_last():
    advice = advice_on([at(90, mem_mib=MIB), UNUSED, at(90, ecc_uncorrected=1)])
    assert list(advice) == ["hardware-errors", "unused-gpus", "memory-nearly-full"]


def array_advice(*loads_and_counts):
    tasks = [load for load, count in loads_and_counts for _ in range(count)]
    runs = [
        Run(None, outcome_of(nodes, display_id=f"7_{n}", array_id="7").summary)
        for n, nodes in enumerate(tasks)
    ]
    assert not any(run.summary["advice"] for run in runs)
    return summarize_array("7", runs, 0, Settings()).summary["advice"]


def test_an_array_of_short_tasks_is_advised_on_their_summed_time():
    fine = [gpu((100, 90))] * 2
    (advice,) = array_advice(([gpu((100, 90)), gpu((100, 0))], 9), (fine, 3))
    assert advice["headline"] == "1 of 2 GPUs did no work, in 9 of 12 tasks"
    assert advice["evidence"].startswith("Those tasks held 0.5 GPU-hours, 75% of the array's.")
    assert advice["change"] == "--gres=gpu:1"

    slow_start = [gpu((50, 0), (50, 90))] * 2
    assert [advice["rule"] for advice in array_advice((slow_start, 6))] == ["idle-start"]
    assert [advice["rule"] for advice in array_advice((slow_start, 5))] == ["unused-time"]
    assert array_advice((slow_start, 6), (fine, 60)) == []


def test_a_phase_is_named_in_place_of_the_last_resorts():
    nodes, facts = pausing("evaluate {name}")
    (advice,) = advice_on(*nodes, **facts).values()
    assert advice["headline"] == 'The GPUs sat idle in the phase "evaluate {name}"'
    assert advice["gpu_hours"] == pytest.approx(1300 / HOUR, rel=0.01)


def test_a_phase_takes_no_advice_away_that_a_sign_gives():
    nodes, facts = pausing("save", waits_s={"writing": 1300})
    assert list(advice_on(*nodes, **facts, **on_host())) == ["slow-io"]


def test_an_arrays_advice_counts_the_tasks_that_were_idle_in_the_phase_it_names():
    runs = [
        Run(None, outcome_of(*nodes, **facts, display_id=f"7_{n}", array_id="7").summary)
        for n, (nodes, facts) in enumerate(map(pausing, ["load", "save", "load"]))
    ]
    (advice,) = summarize_array("7", runs, 0, Settings()).summary["advice"]
    assert advice["headline"] == 'The GPUs sat idle in the phase "load", in 2 of 3 tasks'


@pytest.mark.parametrize("count", range(2, 9))
def test_each_gpu_is_set_against_the_median_of_all_the_others(count):
    levels = [95, 11, 60, 23, 71, 38, 47, 84][:count]
    summary = outcome_of([at(pct) for pct in levels]).summary
    assert [
        gpu.get("others_util_pct") for gpu in figures.gpu_figures(summary, read_rules(None))
    ] == [statistics.median(levels[:n] + levels[n + 1 :]) for n in range(count)]
