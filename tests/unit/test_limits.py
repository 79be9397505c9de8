"""Each limit of docs/reference/limits.md on a file that a person names."""

import gzip
import json
import os
from pathlib import Path

import pytest

from gpu_metrics.advice.rule_reader import read_rules
from gpu_metrics.base import json_stream
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import read_limited
from gpu_metrics.config.reader import read_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.live import recording
from gpu_metrics.live.exporter.config import read_content
from gpu_metrics.policy import mail_routes
from gpu_metrics.policy.mailer import ADDRESSES_LIMIT
from gpu_metrics.policy.settings import load_policy
from gpu_metrics.query import saved_limits
from gpu_metrics.report import templating

LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 50}]\n" for n in range(6)
)  # 50 ** 6 words


@pytest.fixture
def file(tmp_path):
    return tmp_path / "policy.yaml"


def read_policy(file):
    return load_policy(Settings(file=file))


def compared(file):
    remarks = []
    return [group.record() for group in recording.add_file(file, {}, remarks.append)], remarks


def snapshot(node="n1", uuid="GPU-1", pct=10):
    gpu = {"UUID": uuid, "Name": "A100", "GPUUtilization": pct}
    where = {"orchestrator": "slurm", "node": node}
    return {"environment": where, "collected_at": "2026-03-01T10:00:00Z", "devices": [gpu]}


@pytest.mark.parametrize(
    ("read", "limit"),
    [
        (read_settings, "a config: over 64 KiB"),
        (read_rules, "a file of rules: over 256 KiB"),
        (read_policy, "a policy: over 1 MiB"),
        (ADDRESSES_LIMIT.content_of, "a list of addresses: over 8 MiB"),
        (read_content, "the exporter's config: over 1 MiB"),
    ],
)
def test_a_file_without_an_end_is_refused_at_its_limit(file, read, limit):
    file.symlink_to("/dev/zero")
    with pytest.raises(Failure, match=f"policy.yaml is too large for {limit}$"):
        read(file)


def test_a_config_may_fill_its_limit_and_no_more(file):
    file.write_text("mode: off\n".ljust(64 << 10, "#"))
    assert read_settings(file).mode == "off"
    os.truncate(file, (64 << 10) + 1)
    with pytest.raises(Failure, match="too large"):
        read_settings(file)


def test_a_pipe_is_read_if_it_ends_in_time(file):
    reading, writing = os.pipe()
    os.write(writing, b"mode: off\n")
    os.close(writing)
    assert read_settings(Path(f"/dev/fd/{reading}")).mode == "off"
    os.close(reading)
    assert read_settings(Path("/dev/null")).mode == Settings().mode
    os.mkfifo(file)
    with pytest.raises(Failure, match=r"not a plain file, and did not end within 0\.01 s"):
        read_limited(file, 100, "a config", pipe_wait_s=0.01)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        pytest.param("a:\n" + "- " * 5000, "line 2: nested too deeply: over 8 levels", id="deep"),
        pytest.param(LAUGHS, "over 5,000 keys and values, with any alias", id="aliases"),
        pytest.param(f"a: [&b {'c' * 1000}{', *b' * 70}]", "over 64 KiB, with any", id="long"),
        pytest.param(f"a: [{'b,' * 5000}", "over 5,000 keys and values", id="dense"),
    ],
)
def test_yaml_that_would_grow_in_memory_is_refused(file, text, cause):
    file.write_text(text)
    with pytest.raises(Failure, match=cause):
        read_settings(file)


def test_an_ordinary_alias_still_works(file):
    file.write_text("interactive: &slow {warn_after: 2h}\npartitions: {a: *slow, b: *slow}\n")
    assert read_policy(file).rules["b", False].warn_after_s == 7200


def test_a_policy_has_a_limited_number_of_partitions(file):
    file.write_text(f"partitions: {{{','.join(map(str, range(1001)))}}}")
    with pytest.raises(Failure, match="over 1,000 partitions"):
        read_policy(file)


def test_a_rule_has_a_limited_number_of_cases(file):
    cases = {f"c{n}": {} for n in range(65)}
    file.write_text(json.dumps({"rules": {"mine": {"cases": cases}}}))
    with pytest.raises(Failure, match="line 1: mine may have 64 cases at most"):
        read_rules(file)


def test_a_huge_password_file_is_not_read(file):
    file.touch(0o600)
    os.truncate(file, 1 << 30)
    with pytest.raises(mail_routes.NotSent, match="too large for a password: over 16 KiB"):
        mail_routes._password(file)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        pytest.param("x" * ((4 << 20) + 1), "4 MiB", id="bytes"),
        pytest.param("{{ 1 }}" * 1001, "5,000 tokens", id="tokens"),
    ],
)
def test_a_huge_template_gives_way_to_the_built_in_one(tmp_path, monkeypatch, text, limit):
    warnings = []
    monkeypatch.setattr(templating.log, "warn_once", warnings.append)
    monkeypatch.setattr(templating, "MAX_TEMPLATE_TOKENS", 5000)
    file = tmp_path / "web.css"
    file.write_text(text)
    built_in = (templating.BUILT_IN / file.name).read_text()
    assert templating.fill(file.name, {}, tmp_path).endswith(built_in[-20:])
    assert warnings == [
        f"{file} is too large for a template: over {limit}; the built-in templates are used"
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"[" + b"0," * 1001, "over 1,000 values", id="numbers"),
        pytest.param(b'{"":' * 501, "over 1,000 strings, lists and objects", id="objects"),
        pytest.param(b'{"gpus": [%s{}]}' % (b"{}," * 10), "over 10 GPUs", id="GPUs"),
        pytest.param(gzip.compress(b"{}"), "is compressed: unpack it", id="compressed"),
    ],
)
def test_a_summary_is_counted_before_it_is_decoded(file, monkeypatch, content, cause):
    for name, limit in (("COMMAS", 1000), ("ITEMS", 1000), ("GPUS", 10)):
        monkeypatch.setattr(saved_limits, f"MAX_SUMMARY_{name}", limit)
    file.write_bytes(content)
    with pytest.raises(Failure, match=cause):
        saved_limits.read_saved_summary(file)


def test_parts_may_unpack_to_no_more_than_their_job_could_have(file):
    file.write_bytes(gzip.compress(b" " * (1 << 20)) * 18)
    saved_limits.check_bundle(file, gpu_count=8)
    with pytest.raises(Failure, match="too large for this job's parts: over 17 MiB"):
        saved_limits.check_bundle(file, gpu_count=4)


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (snapshot(node="n2"), "line 2: too much to compare: over 1 nodes or 1 GPUs"),
        (snapshot(uuid="GPU-2"), "line 2: too much to compare"),
        (snapshot(uuid="x" * 257), "line 2: this is not a snapshot"),
        (snapshot() | {"more": "x" * (3 << 20)}, "line 2: this is too large for a snapshot"),
        (snapshot() | {"more": [0.5] * (1 << 18)}, "line 2: this is too large for a snapshot"),
    ],
)
def test_a_recording_is_refused_at_the_line_that_passes_a_limit(file, monkeypatch, second, cause):
    monkeypatch.setattr(recording, "MAX_GROUPS", 1)
    monkeypatch.setattr(recording, "MAX_GPUS", 1)
    file.write_text(f"{json.dumps(snapshot())}\n{json.dumps(second)}\n")
    with pytest.raises(Failure, match=cause):
        compared(file)


def test_a_huge_recording_is_refused_unread(file):
    file.write_text(json.dumps(snapshot()))
    os.truncate(file, 5 << 30)
    with pytest.raises(Failure, match="too large for a recording: over 4,096 MiB"):
        compared(file)


@pytest.mark.parametrize("form", ["{}\n{}\n{}", "[{},\n{},\n{}]", "\ufeff{}\n\ufeff[{}]\n{}"])
def test_a_recording_is_read_a_piece_at_a_time(file, monkeypatch, form):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARS", 7)
    texts = [json.dumps(snapshot(pct=pct), indent=1) for pct in (10, 20, 60)]
    file.write_text(form.format(*texts), "utf-8")
    (record,), remarks = compared(file)
    assert (record["samples"], record["util_mean_pct"], remarks) == (3, 30, [])
    broken = form.format(*texts).replace("60", "six")
    file.write_text(broken, "utf-8")
    line = broken[: broken.index("six")].count("\n") + 1
    with pytest.raises(Failure, match=f"line {line}: this is not JSON"):
        compared(file)
