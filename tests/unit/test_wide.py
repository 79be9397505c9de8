"""What keeps a wide job small must change none of its figures."""

import gzip
import io
import json
import random
from pathlib import Path

import pytest

from gpu_metrics.base import json_stream
from gpu_metrics.base.files import Damaged, to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed_part
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.grid import Grid
from gpu_metrics.report.render import render, render_in_pieces
from gpu_metrics.store.bundle import read_bundle, write_bundle
from tests.parts import part_of, totals_of

ORIGIN = Path("n1.part")


def part_with(*series):
    """A GPU for each series of utilization, with a step of one second."""
    part = part_of("n1", [totals_of([(1, 50)]) for _ in series], len(series[0]) or 1)
    for gpu, means in zip(part["gpus"], series, strict=True):
        gpu["timeline"] |= {"step_s": 1, "util_pct": means}
    return part


@pytest.mark.parametrize(
    "means",
    [[], [0.0, None, 0.1, 99.9], [6553.4, 6553.5, 196608.3], [0.25, None], [-1.5], [1e300]],
)
def test_a_series_is_read_and_stored_as_it_was_written(tmp_path, means):
    written = part_with(means)
    part = conformed_part(json.loads(json.dumps(written)), ORIGIN)
    series = part["gpus"][0]["timeline"]["util_pct"]
    assert list(series) == means
    assert series[1:] == means[1:]
    assert json.loads(to_json(part)) == written
    with (tmp_path / "bundle").open("wb") as file:
        write_bundle(file, [part, part], JobFacts())
    assert json.loads(gzip.decompress((tmp_path / "bundle").read_bytes()))["parts"] == [written] * 2
    assert read_bundle(tmp_path / "bundle") == ([written] * 2, JobFacts())


@pytest.mark.parametrize("mean", ["50", [50], float("nan"), float("inf"), 10**400], ids=type)
def test_a_series_that_holds_no_number_is_damaged(mean):
    with pytest.raises(Damaged, match=r"timeline\.util_pct"):
        conformed_part(part_with([mean]), ORIGIN)


def test_a_bundle_of_a_newer_format_is_not_taken_for_damaged(tmp_path):
    (tmp_path / "bundle").write_bytes(gzip.compress(b'{"schema":2,"parts":["new"]}'))
    with pytest.raises(formats.NewerFormat):
        read_bundle(tmp_path / "bundle")


@pytest.mark.parametrize("chunk_chars", range(1, 12))
def test_an_object_is_read_alike_wherever_its_chunks_end(monkeypatch, chunk_chars):
    monkeypatch.setattr(json_stream, "_CHUNK_CHARS", chunk_chars)
    record = {"a": 12345, "items": [1.5e-10, {"b": '],"'}, [], None, 100], "z": -0.25}
    for indent in (None, 2):
        file = io.StringIO(json.dumps(record, indent=indent))
        assert json_stream.read_object(file, "items", lambda item, _: item) == record


def test_an_object_that_is_cut_short_or_runs_on_is_refused():
    text = '{"a":1,"items":[1,{"b":2}]}'
    for damaged in [text[:length] for length in range(len(text))] + [text + "x"]:
        with pytest.raises(ValueError, match=r"[Ee]xpect|Unterminated"):
            json_stream.read_object(io.StringIO(damaged), "items", lambda item, _: item)


def grid_of(part, cells):
    summary, parts = summarize([part], JobFacts(), Settings(), final=True)
    return Grid.of_gpus(parts, summary["job"], cells)


def test_a_cell_weighs_each_step_by_its_share_and_leaves_gaps_out():
    grid = grid_of(part_with([10, 40, 70, None, 30, None, None, None, None]), 6)
    assert grid.strip("util_pct", 0) == [20, 60, 30, 30, None, None]


def test_the_envelope_spans_every_gpu():
    utils = random.Random(0).sample(range(1000), 300)
    envelope = grid_of(part_with(*([util / 10] for util in utils)), 1).envelope("util_pct")
    assert envelope["low"] == [min(utils) / 10]
    assert envelope["mean"] == [round(sum(utils) / 3000, 1)]
    assert envelope["high"] == [max(utils) / 10]


@pytest.fixture(scope="module")
def wide_parts():
    """One of 40 GPUs was read for 70% of the time."""
    return [part_of("n1", [totals_of([(60, 50)])] * 39 + [totals_of([(42, 50)])], 60)]


def test_json_in_pieces_is_what_the_library_prints(wide_parts):
    outcome = summarize(wide_parts, JobFacts(), Settings(), final=True)
    text = b"".join(render_in_pieces("json", *outcome, Settings())).decode()
    assert text == json.dumps(outcome.summary, indent=2) + "\n"


@pytest.mark.parametrize(("min_coverage_pct", "is_outlier"), [(80, True), (60, False)])
def test_a_thinly_measured_gpu_is_an_outlier_by_the_sites_limit(
    tmp_path, wide_parts, min_coverage_pct, is_outlier
):
    (tmp_path / "advice.yaml").write_text(f"min_coverage_pct: {min_coverage_pct}")
    settings = Settings(file=tmp_path / "config.yaml")
    report = render("text", *summarize(wide_parts, JobFacts(), settings, final=True), settings)
    assert ("measured for only 70% of the time" in report) == is_outlier


def test_a_sites_template_can_use_a_gpu_as_a_mapping(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/report.txt.j2").write_text(
        "{{ gpus[0].get('name') }}\n{{ gpus | tojson }}"
    )
    settings, part = Settings(file=tmp_path / "config.yaml"), part_with([50])
    part["gpus"][0]["figures"]["name"] = "red\x1b"
    report = render("text", *summarize([part], JobFacts(), settings, final=True), settings)
    name, as_json = report.splitlines()
    assert name == json.loads(as_json)[0]["name"] == "red\\x1b"
