"""The names of a job's GPUs."""

from pathlib import Path

from gpu_metrics.model.conform import conformed_part, conformed_summary
from gpu_metrics.model.gpu_names import gpu_name, names_on_nodes
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts
from tests.parts import part_of, totals_of


def two_gpus():
    return part_of("node1", [totals_of([(60, 50)]), totals_of([(60, 50)])], 60)


def summary_of(part):
    return merge([part], JobFacts(), final=True)


def test_a_gpu_is_named_by_its_node_and_its_number():
    part = two_gpus()
    part["gpus"][0]["figures"]["number"], part["gpus"][1]["figures"]["number"] = 1, 0
    assert list(map(gpu_name, summary_of(part)["gpus"])) == ["node1 GPU 1", "node1 GPU 0"]


def test_what_the_last_release_stored_is_named_by_uuid():
    part, summary = two_gpus(), summary_of(two_gpus())
    for figures in (*(gpu["figures"] for gpu in part["gpus"]), *summary["gpus"]):
        del figures["number"]
    for read in (summary_of(conformed_part(part, Path())), conformed_summary(summary, Path())):
        assert list(map(gpu_name, read["gpus"])) == ["node1 GPU-00000000", "node1 GPU-00000001"]
        assert "release" in read["gpus"][0]["unavailable"]["number"]


def test_gpus_that_were_never_identified_still_get_names_of_their_own():
    gpus = [{"node": node, "number": None, "uuid": None} for node in ("a", "a", "b")]
    assert names_on_nodes(gpus) == ["unknown GPU (1 of 2)", "unknown GPU (2 of 2)", "unknown GPU"]
