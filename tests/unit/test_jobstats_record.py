"""The JS1: record that we write, and what it may take the place of."""

import random

import pytest

from gpu_metrics.model.jobstats.writing import format_record
from gpu_metrics.schedulers.slurm.client.record import FieldInUse, with_token
from tests.js1 import node, packed, record, unpacked
from tests.scenes import HOUR, gpu, host, outcome_of

MIB = 1 << 20
THEIRS = packed(record(n0=node({"0": 50})))
OURS = packed(record(n0=node({"0": 50})) | {"gm1": {"gpus": 1}})


def written(*nodes, **details):
    return unpacked(format_record(outcome_of(*nodes, **details).summary))


def test_it_has_each_gpu_the_host_and_our_totals():
    facts = {"cpus": 8, "cpu_used_s": 7200, "host_mem_mib": 65536}
    made = written([gpu((HOUR, 80)), gpu((HOUR, 0), mem_mib=500)], hosts=[host(cpus=8)], **facts)
    assert made["nodes"] == {
        "n0": {
            "cpus": 8,
            "total_time": 7200,
            "used_memory": 20_000 * MIB,
            "total_memory": 65536 * MIB,
            "gpu_utilization": {"0": 80, "1": 0},
            "gpu_used_memory": {"0": 40_000 * MIB, "1": 500 * MIB},
            "gpu_total_memory": {"0": 81920 * MIB, "1": 81920 * MIB},
        }
    }
    assert (made["gpus"], made["total_time"]) == (2, HOUR)
    assert made["gm1"].items() >= {"gpus": 2, "gpu_h": 2, "idle_h": 1, "util": 40}.items()


@pytest.mark.parametrize("field", ["util_mean_pct", "mem_peak_mib", "mem_total_mib"])
def test_a_gpu_with_an_unknown_figure_is_in_none_of_the_maps(field):
    summary = outcome_of([gpu((HOUR, 80)), gpu((HOUR, 10))], [gpu((HOUR, 10))]).summary
    for unknown in summary["gpus"][1:]:
        unknown[field] = None
    made = unpacked(format_record(summary))
    assert [list(by_gpu) for by_gpu in made["nodes"]["n0"].values()] == [["0"]] * 3
    assert (made["nodes"]["n1"], made["gpus"]) == ({}, 3)


def test_slices_and_a_silent_node_count_as_slurm_counts_them():
    made = written([gpu((HOUR, 50), sharing="mig", fraction=0.25)] * 2, silent=1)
    assert (made["gpus"], made["nodes"]["n1"]) == (4, {})


def test_gpus_without_a_number_keep_apart():
    summary = outcome_of([gpu((HOUR, 80)), gpu((HOUR, 10))]).summary
    for each in summary["gpus"]:
        each |= {"number": None, "uuid": "GPU-12345678-0000"}
    utils = unpacked(format_record(summary))["nodes"]["n0"]["gpu_utilization"]
    assert utils == {"GPU-12345678": 80, "GPU-12345678.1": 10}


def test_a_job_that_names_no_node_has_jobstats_word_for_no_figures():
    summary = outcome_of([gpu((HOUR, 80))]).summary
    assert format_record(summary | {"gpus": []}) == "JS1:None"


@pytest.mark.parametrize(("gpu_count", "listed_count"), [(2048, 2048), (16384, 0)])
def test_a_job_too_wide_for_the_field_keeps_our_totals(gpu_count, listed_count):
    summary, draw = outcome_of([gpu((HOUR, 80))]).summary, random.Random(1).uniform
    summary["gpus"] = [
        summary["gpus"][0]
        | {"node": f"n{n // 8}", "number": n % 8}
        | {"util_mean_pct": draw(0, 100), "mem_peak_mib": round(draw(0, 80_000))}
        for n in range(gpu_count)
    ]
    text = format_record(summary)
    made = unpacked(text)
    assert len(text) < 65535
    assert sum(len(n.get("gpu_utilization", ())) for n in made["nodes"].values()) == listed_count
    assert made["nodes"]
    assert (made["gpus"], made["gm1"]["util"]) == (gpu_count, 80)


@pytest.mark.parametrize("text", ["", "gm1:gpus=1,util=5", "JS1:Short", "JS1:None", OURS])
def test_it_replaces_only_what_loses_nothing(text):
    new = packed(record(n0=node({"0": 51})) | {"gm1": {"gpus": 1}})
    assert with_token(text, new) == new


@pytest.mark.parametrize("text", [THEIRS, "JS1:abc", "billing 7", "billing 7 gm1:gpus=1"])
def test_it_neither_joins_nor_replaces_anothers_text(text):
    with pytest.raises(FieldInUse):
        with_token(text, OURS)


@pytest.mark.parametrize(
    "text", [THEIRS, OURS, "JS1:Short", f"note {THEIRS}", f"a=1;{THEIRS}", THEIRS.lower()]
)
def test_our_token_never_joins_one(text):
    with pytest.raises(FieldInUse):
        with_token(text, "gm1:gpus=1")
