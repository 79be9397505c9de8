"""The table of metrics, against the stored types, the manual and the released CSV."""

import csv
import re
from typing import get_args, get_type_hints

import pytest

from gpu_metrics.advice import figures
from gpu_metrics.advice.rule_reader import read_rules
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import metrics
from gpu_metrics.model.metrics import METRICS, OnShared
from gpu_metrics.model.part import GpuFigures
from gpu_metrics.model.summary import Gpu
from gpu_metrics.report.render import render
from tests.cluster import REPOSITORY
from tests.scenes import gpu, outcome_of

REASONS = {"unavailable", "estimated"}
FIELDS = [metric.field for metric in METRICS]
IN_RULES = {metric.field for metric in METRICS if metric.rules}
RELEASED_CSV = (
    "job_id,restart,cluster,user,account,partition,job_name,state,start,end,held_s,node,uuid,name,"
    "sharing,fraction,measured_s,coverage_pct,util_mean_pct,util_p5_pct,util_p50_pct,util_p95_pct,"
    "idle_s,idle_start_s,idle_tail_s,stalled_s,sm_active_pct,tensor_active_pct,"
    "mem_activity_mean_pct,mem_peak_mib,mem_total_mib,energy_j,power_mean_w,power_max_w,"
    "power_limit_w,temp_max_c,throttled_s,throttled_power_s,throttled_thermal_s,ecc_corrected,"
    "ecc_uncorrected,device_util_mean_pct,device_energy_j,device_sm_active_pct,"
    "device_mem_activity_mean_pct,device_mem_peak_mib,sm_occupancy_pct,dram_active_pct,"
    "activity_measured_s,pcie_mib_per_s,nvlink_tx_mib_per_s,nvlink_rx_mib_per_s,xid_codes,final,"
    "simulated,schema"
)
RELEASED_IN_RULES = (
    "util_mean_pct util_p5_pct util_p50_pct util_p95_pct sm_active_pct sm_occupancy_pct "
    "tensor_active_pct dram_active_pct pcie_mib_per_s nvlink_tx_mib_per_s nvlink_rx_mib_per_s "
    "mem_activity_mean_pct mem_peak_mib mem_total_mib idle_s idle_start_s idle_tail_s stalled_s "
    "energy_j power_mean_w power_max_w power_limit_w temp_max_c sm_clock_mean_mhz "
    "mem_clock_mean_mhz throttled_s throttled_power_s throttled_thermal_s ecc_corrected "
    "ecc_uncorrected"
)


def first_table(page, heading):
    """For each name in its first column, the cell beside it."""
    section = (REPOSITORY / "docs/reference" / page).read_text().partition(f"\n## {heading}\n")[2]
    rows = [line.split("|") for line in re.search(r"(?m)(^\|.*\n)+", section)[0].splitlines()]
    return {name: row[2].strip() for row in rows for name in re.findall(r"`([\w-]+)`", row[1])}


def test_each_field_of_a_summarys_gpu_has_one_row():
    assert sorted(FIELDS) == sorted(get_type_hints(Gpu).keys() - REASONS)


def test_each_figure_has_the_type_that_its_reduction_gives():
    kinds = {metrics.Percentile: int, metrics.Increase: int, metrics.CountByCode: dict[str, int]}
    made = {row.field: kinds.get(type(row.source), float) | None for row in METRICS if row.source}
    stored = get_type_hints(GpuFigures)
    assert {field: stored.get(field) for field in made} == made


def test_the_sampler_fills_exactly_the_fields_of_a_part():
    part, _ = gpu((60, 50))
    assert part["figures"].keys() == get_type_hints(GpuFigures).keys()


def test_each_quantity_that_a_reader_can_report_becomes_a_figure():
    used = {row.source.quantity for row in METRICS if isinstance(row.source, metrics.Reduction)}
    assert used == {*get_args(metrics.Level), *get_args(metrics.Peak), *get_args(metrics.Count)} | {
        "xid_errors"
    }


def test_only_a_figure_made_from_readings_is_divided_or_withheld():
    shared = [row for row in METRICS if row.on_shared is not OnShared.KEPT]
    assert [row.field for row in shared if not isinstance(row.source, metrics.Reduction)] == []


def test_the_manual_has_each_metric_and_marks_those_that_rules_may_use():
    expected = {field: "yes" if field in IN_RULES else "" for field in (*FIELDS, *REASONS)}
    assert first_table("metrics.md", "Each GPU") == expected


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("A GPU's figures", {*figures.GPU_NUMBERS, *figures.GPU_TEXTS} - IN_RULES),
        ("The job's figures", {*figures.JOB_NUMBERS, *figures.JOB_TEXTS}),
    ],
)
def test_the_manual_of_advice_has_the_other_figures_of_rules(heading, names):
    assert first_table("advice.md", heading).keys() == names


def test_the_manual_of_advice_has_each_rule():
    names = {rule.name for rule in read_rules(None).rules}
    assert first_table("advice.md", "The built-in rules").keys() == names


def test_rules_may_use_all_that_they_could_in_the_last_release():
    assert set(RELEASED_IN_RULES.split()) <= set(figures.GPU_NUMBERS)


def csv_rows():
    return list(csv.reader(render("csv", *outcome_of([gpu((60, 50))]), Settings()).splitlines()))


def test_the_released_columns_of_csv_keep_their_places():
    header, _ = csv_rows()
    assert header[:56] == RELEASED_CSV.split(",")


def test_each_metric_is_in_the_column_that_its_row_names():
    header, cells = csv_rows()
    columns = {row.field: row.csv_column for row in METRICS if row.csv_column}
    # The job has a column of that name already.
    columns["gpu_held_s"] = columns.pop("held_s")
    assert {field: header.index(field) + 1 for field in columns} == columns
    assert dict(zip(header, cells, strict=True))["util_mean_pct"] == "50"
