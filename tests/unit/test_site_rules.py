"""A site's own advice.yaml."""

import pytest

from gpu_metrics.advice.rule_reader import BUILT_IN, read_rules
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from tests.scenes import HOUR, gpu, outcome_of

SITE = """\
link: https://help.example.org/gpus
rules:
  low-utilization:
    job:
      active_util_pct: below 50%
    remedy: Come to the clinic, {user}.
  straggler:
    enabled: no
  unused-gpus:
    link: https://help.example.org/unused
    cases:
      ours:
        job: {partition: "is q, p*"}
        change: {slurm: "--gpus-per-node={used_per_node}"}
  too-long-for-p:
    severity: info
    gpus:
      name: is *80GB
    job:
      held_s: at least 30m and at most 1d
    headline: "{matched_count} big GPUs for {held_s}"
    evidence: Café rules apply.
"""


@pytest.mark.parametrize(
    "content",
    [SITE.encode(), SITE.replace("\n", " \r\n").encode("utf-8-sig"), SITE.encode("utf-16")],
)
def test_a_site_tunes_rewords_links_drops_and_adds(tmp_path, content):
    (tmp_path / "advice.yaml").write_bytes(content)
    node = [gpu((HOUR, 55)), gpu((HOUR, 25)), gpu((HOUR, 0))]
    summary, _ = outcome_of(node, settings=Settings(file=tmp_path / "config.yaml"))
    low, unused, own = summary["advice"]
    assert (unused["change"], unused["link"]) == (
        "--gpus-per-node=2",
        "https://help.example.org/unused",
    )
    assert (low["remedy"], low["link"]) == (
        "Come to the clinic, user.",
        "https://help.example.org/gpus",
    )
    assert own["severity"] == "info"
    assert own["text"] == "3 big GPUs for 1h. This concerns 3 GPU-hours. Café rules apply."


def test_a_whole_copy_or_an_empty_file_changes_nothing(tmp_path):
    (tmp_path / "empty").write_text("rules:\n  stalled:\n")
    assert read_rules(BUILT_IN) == read_rules(tmp_path / "empty") == read_rules(None)


def test_any_lifts_a_condition(tmp_path):
    (tmp_path / "advice.yaml").write_text("rules: {idle-start: {job: {idle_start_s: any}}}")
    settings = Settings(file=tmp_path / "config.yaml")
    summary, _ = outcome_of([gpu((100, 0), (500, 90))], settings=settings)
    assert [advice["rule"] for advice in summary["advice"]] == ["idle-start"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rule: {}", "unknown key 'rule'; the keys are schema,"),
        ("schema: 2", "schema must be 1"),
        ("rules: [a]", "rules must be indented lines"),
        ("rules: {low-utilisation: {job: {held_s: above 1}}}", "low-utilisation needs a headline"),
        ("rules: {a: {headline: Always}}", "a needs a headline, and a condition"),
        ("rules: {stalled: {gpus: {stalled: above 1}}}", "the nearest are stalled_s"),
        ("rules: {stalled: {gpus: {device_util_mean_pct: below 1}}}", "unknown figure"),
        ("rules: {stalled: {gpus: {stalled_s: 5}}}", "such as `below 25`"),
        ("rules: {stalled: {job: {user: below 5}}}", "such as `is a, b*`"),
        ("rules: {stalled: {job: {held_s: \"above __import__('os')\"}}}", "held_s must be"),
        ("rules: {stalled: {remedy: '{user.__class__}'}}", "unknown figure 'user.__class__'"),
        ("rules: {idle-start: {remedy: '{gpu_names}'}}", "unknown figure 'gpu_names'"),
        ("rules: {stalled: {remedy: {user}}}", "in quotes if it starts with a brace"),
        ("rules: {stalled: {severity: high}}", "info, warning or critical"),
        ("rules: {stalled: {enabled: maybe}}", "enabled must be yes or no"),
        ("rules: {stalled: {unless: [nothing]}}", "other rules' names"),
        ("rules: {stalled: {change: {pbs: x}}}", "unknown scheduler 'pbs'"),
        ("link: javascript:alert(1)", "link must start with https://"),
        ("serious_xids: [many]", "a list of numbers"),
        ("stall: {power: below 5}", "unknown figure 'power'"),
        ("stall: {util_pct: is not 5}", "or a range such as"),
        ("good_used_pct: most", "a number such as 80"),
        ("rules: {slowed: {concerns: held_s}}", "unknown time 'held_s'"),
        ("rules: {a: b: c}", "not valid YAML"),
    ],
)
def test_a_fault_is_one_line_with_the_sites_file_and_line(tmp_path, text, message):
    file = tmp_path / "advice.yaml"
    file.write_text(f"# Ours\n{text}\n")
    with pytest.raises(Failure) as raised:
        read_rules(file)
    assert str(raised.value).startswith(f"{file}, line 2: ")
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


def test_the_manuals_example_does_what_it_says(tmp_path):
    manual = (BUILT_IN.parent.parent / "docs/administrators/advice-rules.md").read_text()
    (tmp_path / "advice.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    h100 = gpu((1200, 35), mem_mib=5000, name="NVIDIA H100 80GB HBM3")
    advice = outcome_of([h100], settings=Settings(file=tmp_path / "config.yaml")).summary["advice"]
    assert [(item["rule"], item["change"], item["link"]) for item in advice] == [
        ("low-utilization", None, "https://docs.example.org/gpus/data-loading"),
        ("short-job-on-h100", "--partition=debug", "https://docs.example.org/gpus"),
    ]


@pytest.mark.parametrize(
    ("condition", "fires"),
    [("is no", False), ("is not yes", False), ("unknown", True), ("any", True)],
)
def test_a_condition_on_what_accounting_did_not_tell(tmp_path, condition, fires):
    rule = f"rules: {{low-utilization: {{job: {{interactive: {condition}}}}}}}"
    (tmp_path / "advice.yaml").write_text(rule)
    settings = Settings(file=tmp_path / "config.yaml")
    summary, _ = outcome_of([gpu((HOUR, 10))], settings=settings, interactive=None)
    expected = "low-utilization" if fires else "little-used"
    assert [advice["rule"] for advice in summary["advice"]] == [expected]
