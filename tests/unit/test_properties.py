"""Properties that hold for any input. The examples are the same on every run."""

import json
import re
import time
from contextlib import suppress
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.duration import parse_duration_s
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import parse_settings
from gpu_metrics.config.spec import parse_spec
from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.model import hostlist
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.token import format_token, parse_token, summary_from_token
from gpu_metrics.sampler.timeline import STEPS, TimelineBuilder
from gpu_metrics.sampler.totals import GpuTotals
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.slurm.client.record import FieldInUse, with_token
from gpu_metrics.schedulers.slurm.slurmd_watch import seems_revoked
from tests.parts import START, part_of, totals_of

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)
utils_pct = st.sampled_from([0, 1, 37, 50, 99, 100])


@cache
def gpu_at(util_pct):
    return totals_of([(100 + util_pct, util_pct)])


def texts_of(*words):
    """As the system hands them over: any bytes but NUL, among words that the parser knows."""
    noise = st.binary(max_size=6).map(
        lambda b: b.replace(b"\0", b"").decode(errors="surrogateescape")
    )
    return st.lists(st.one_of(st.sampled_from(words), noise), max_size=10).map("".join)


@st.composite
def parts_of_a_job(draw):
    """Some nodes are silent, and some have several parts, even of one moment."""
    parts = []
    for node in draw(st.lists(st.sampled_from(["n1", "n2", "n3", "n4"]), min_size=1, max_size=6)):
        gpus = [gpu_at(draw(utils_pct)) for _ in range(draw(st.integers(0, 2)))]
        held_s, final = draw(st.sampled_from([1200, 1500])), draw(st.booleans())
        parts.append(part_of(node, gpus, held_s, "n[1-4]", final))
    return parts


@settings(seeded, max_examples=60)
@given(parts_of_a_job(), st.randoms(use_true_random=False))
def test_the_merge_gives_one_result_in_any_order_and_with_duplicates(parts, random):
    others = parts + json.loads(json.dumps(random.choices(parts, k=3)))
    random.shuffle(others)
    one, other = (merge(some, JobFacts(), final=True) for some in (parts, others))
    assert json.dumps(one) == json.dumps(other)
    assert one["nodes"]["reported"] == len({part["node"] for part in parts})


@seeded
@given(st.lists(st.tuples(st.floats(0.01, 1e5), st.floats(0, 100)), min_size=1, max_size=40))
def test_coarsening_keeps_the_integral(spans):
    builder, now_s = TimelineBuilder(), 0
    for duration_s, value in spans:
        now_s += duration_s
        builder.add("util_pct", Span(now_s, duration_s, value))
    timeline = builder.export()
    step_s, means = timeline["step_s"], timeline["util_pct"]
    integral = sum(mean * min(step_s, now_s - n * step_s) for n, mean in enumerate(means))
    # Each mean is rounded to a tenth.
    assert integral == pytest.approx(sum(s * value for s, value in spans), abs=0.0501 * now_s)
    assert len(means) <= STEPS


@seeded
@given(
    texts_of(
        "gm1:", "gpus=", "nodes=", "cov=", "wh=", "gpu_h=", ",", " ", "1", "9" * 30, ".", "e9", "٣"
    )
)
def test_any_record_gives_a_summary_or_none(text):
    pairs = parse_token(text)
    if pairs is not None:
        job = merge([part_of("n1", [], 1)], JobFacts(), final=True)["job"]
        json.dumps(summary_from_token(pairs, job), allow_nan=False)
    assert pairs is None or "gm1:" in text


@cache
def token_at(util_pct):
    return format_token(merge([part_of("n1", [gpu_at(util_pct)], 1200)], JobFacts(), final=True))


@seeded
@given(texts_of("gm1", ":", "a=1", " ", ",", "JS1:", "{", "'", "X"), utils_pct)
def test_a_token_is_read_back_and_leaves_the_text_before_it(text, util_pct):
    is_jobstats_or_json = re.search(r"\bJS\d+:|^\s*[{\[]", text)
    if is_jobstats_or_json or "'" in text or "\\" in text:
        with pytest.raises(FieldInUse):
            with_token(text, token_at(util_pct))
        return
    written = with_token(text, token_at(util_pct))
    assert parse_token(written)["util"] == util_pct
    assert written.startswith(text) or parse_token(text) is not None
    assert with_token(written, token_at(util_pct)) == written


@seeded
@given(texts_of("off", ",", "interval=", "report=", "1", "5s", "ms", ".", "(null)", "٣", "9" * 400))
def test_any_spec_is_read_or_refused(text):
    with suppress(Failure):
        spec = parse_spec(text)
        assert spec.interval_s is None or 1 <= spec.interval_s <= 10


@seeded
@given(
    texts_of(
        "f",
        "ƒ",
        "0x",
        "job.",
        "abcd",
        ".",
        "1",
        "z" * 6,
        "_",
        "+",
        "-",
        "[",
        "]",
        ",",
        "9" * 12,
        "d",
    )
)
def test_any_id_duration_or_host_list_is_read_or_refused(text):
    job_id = ids.decode(text)
    assert job_id is None or ids.decode(ids.as_f58(job_id)) == job_id
    for parse in (parse_duration_s, parse_moment, hostlist.expand):
        with suppress(ValueError):
            parse(text)


@seeded
@given(
    texts_of(
        "mode",
        "store",
        "retention",
        ": ",
        "\n",
        "- ",
        "[",
        "]",
        "&a ",
        "*a",
        "off",
        "  ",
        "? ",
        "!!",
    )
)
def test_any_config_is_read_or_refused_by_name(tmp_path_factory, text):
    file = tmp_path_factory.getbasetemp() / "config.yaml"
    problem = str(file)
    try:
        parse_settings(text.encode(errors="surrogateescape"), file)
    except Failure as error:
        problem = str(error)
    assert problem.startswith(str(file))


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (parse_spec, "report=" + "x" * 10_000_000),
        (parse_spec, "interval=" + "1s" * 2000 + "!"),
        (parse_spec, "interval=11s"),
        (hostlist.expand, "n[1-99999999999]"),
        (hostlist.expand, "r[1-9999]n[1-9999]"),
    ],
    ids=["long", "many terms", "slow", "one range", "two ranges"],
)
def test_input_beyond_a_limit_is_refused_quickly(parse, text):
    began_s = time.process_time()
    with pytest.raises((Failure, ValueError)):
        parse(text)
    assert time.process_time() - began_s < 0.5


def test_only_a_revoked_job_in_slurmds_state_is_a_hint():
    def record(*fields):
        sizes = [4] * (len(fields) - 3) + [8] * 3
        return b"".join(n.to_bytes(size, "big") for n, size in zip(fields, sizes, strict=True))

    now, none = int(time.time()), 0xFFFFFFFE
    assert seems_revoked(record(7, now, now - 60, now + 120), 7, now - 60)
    assert seems_revoked(record(7, none, none, now, now - 60, now + 120), 7, now - 60)
    assert not seems_revoked(record(8, now, now - 60, now + 120), 7, now - 60)
    assert not seems_revoked(record(7, 0, now - 60, 1 << 31), 7, now - 60)
    # A step's credential.
    assert not seems_revoked(record(7, 0, none, now, now + 120, START), 7, now - 60)


@seeded
@given(
    st.lists(
        st.lists(st.tuples(st.floats(0.1, 1.5), st.integers(0, 100)), min_size=1, max_size=40),
        max_size=30,
    )
)
def test_samples_count_alike_one_by_one_and_as_one_span(readings):
    singly, together, now_s = GpuTotals(), GpuTotals(), 0
    for samples in readings:
        for duration_s, pct in samples:
            now_s += duration_s
            singly.add(Reading({"util_pct": [Span(now_s, duration_s, pct)]}, {}, {}))
        durations_s, pcts = zip(*samples, strict=True)
        mean_pct = sum(s * pct for s, pct in samples) / sum(durations_s)
        span = Span(now_s, sum(durations_s), mean_pct, None, (durations_s, pcts))
        together.add(Reading({"util_pct": [span]}, {}, {}))
        # Which must not keep a step that changes later.
        together.timeline.export()
    assert together.util_percentile(50) == singly.util_percentile(50)
    assert together.idle.start_s() == pytest.approx(singly.idle.start_s())
    means = [totals.timeline.export()["util_pct"][:-1] for totals in (together, singly)]
    assert all(a == pytest.approx(b, abs=0.11) for a, b in zip(*means, strict=False))
