"""Jobs and recordings side by side, a column for each."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpu_metrics.base import units
from gpu_metrics.model.unused import CAUSES, PHASE, phase_of, used_pct
from gpu_metrics.report.columns import GAP, WIDTH, fit, table_lines
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.key import key_lines
from gpu_metrics.report.tables import Record

_LABEL_WIDTH = 26
_LEAST_COLUMN_WIDTH = 18
_INDENT = "  "
Lines = Iterator[list[str]]


class _Figure(NamedTuple):
    label: str
    field: str
    show: Callable[[Any], str] = str
    has_ratio: bool = False  # to the first job's


_TIME = _Figure("Time", "held_s", units.duration, True)
_UTILIZATION = _Figure("Utilization", "util_mean_pct", units.percent)
_UNUSED = _Figure("Unused", "unused_gpu_hours", units.gpu_time)
_MEMORY = _Figure("Peak GPU memory", "mem_peak_mib", units.memory, True)
_ENERGY = _Figure("GPU energy", "energy_j", units.energy, True)
_ON_THE_JOB = (
    _Figure("Job", "id"),
    _Figure("Environment", "environment"),
    _Figure("Node", "node"),
    _Figure("Snapshots", "samples", units.number),
    _Figure("Name", "name"),
    _Figure("Scheduler", "scheduler"),
    _Figure("State", "state"),
    _Figure("Verdict", "verdict"),
    _Figure("GPU model", "models"),
    _Figure("GPUs", "gpus", units.number, True),
    _TIME,
    _Figure("GPU-hours", "gpu_hours", units.number, True),
    _Figure("Share measured", "coverage_pct", units.percent),
    _Figure("Share used", "used_pct", units.percent),
    _UNUSED,
)
_ON_THE_HARDWARE = (
    _Figure("Idle in long gaps", "idle_gpu_hours", units.gpu_time),
    _UTILIZATION,
    _Figure("Compute units busy", "sm_active_pct", units.percent),
    _MEMORY,
    _Figure("Mean power of a GPU", "power_mean_w", units.watts, True),
    _Figure("Highest temperature", "temp_max_c", units.celsius),
    _Figure("Sent over PCIe", "pcie_tx_mean_kib_per_s", lambda kib: units.rate(kib / 1024), True),
    _Figure(
        "Received over PCIe", "pcie_rx_mean_kib_per_s", lambda kib: units.rate(kib / 1024), True
    ),
    _Figure("Sent over NVLink", "nvlink_tx_mean_mib_per_s", units.rate, True),
    _Figure("Received over NVLink", "nvlink_rx_mean_mib_per_s", units.rate, True),
    _Figure("Slowed by heat or power", "throttled_s", units.duration),
    _Figure("CPUs busy", "cpu_util_pct", units.percent),
    _ENERGY,
    _Figure("CO2", "co2_g", units.grams, True),
    _Figure("Cost", "cost_with_currency"),
)
_ON_A_PHASE = (
    _TIME,
    _Figure("Began", "count", partial(units.count, noun="time")),
    *(_UTILIZATION, _UNUSED, _MEMORY, _ENERGY),
)
_CAUSE_LABELS = {
    "never_used": "On GPUs never used",
    "start": "Before the first work",
    "cpu": "Waiting for the CPU",
    "io": "Reading or writing",
    "slower_gpu": "Waiting for another GPU",
    "stalled": "Stalled, as in a hang",
    "tail": "After the last work",
    "unexplained": "Unexplained",
    PHASE: "Idle in named phases",
}
_KEY = {
    "Unused": "Time in which a GPU ran nothing, or its program hung. The causes follow it.",
    "Idle in long gaps": "The unused time in gaps of a minute or more, or a whole job.",
    "Utilization": "The share of the time in which a GPU ran anything.",
}


def side_by_side(records: list[Record], *, ascii: bool) -> str:
    width = max((WIDTH - _LABEL_WIDTH) // len(records) - GAP, _LEAST_COLUMN_WIDTH)
    heads, *rows = lines = figure_lines(records, width, ascii=ascii)
    table = table_lines(heads, rows, [True] * len(heads))
    return "".join(f"{line}\n" for line in (*table, "", *key_lines(key_for(lines))))


def figure_lines(records: list[Record], name_width: int, *, ascii: bool) -> list[list[str]]:
    """Each is a label, indented if it is part of the one above, and then a cell for each record."""
    jobs = [_as_shown(job, name_width) for job in printable_throughout(records, ascii=ascii)]
    return [
        *_lines(_ON_THE_JOB, jobs),
        *_on_causes(jobs),
        *_on_progress([job.get("progress") for job in jobs]),
        *_lines(_ON_THE_HARDWARE, jobs),
        *_on_phases(jobs),
        *_listed("Advice", [job.get("advice") or [] for job in jobs]),
        *_listed("Note", list(map(_remarks, jobs))),
    ]


def _as_shown(job: Record, width: int) -> Record:
    """Only names are cut. An id is what the reader types next."""
    texts = {field: job.get(field) for field in ("name", "environment", "node")}
    texts["models"] = ", ".join(job.get("models") or ())
    cost = job.get("cost")
    return {
        **job,
        **{field: fit(text, width).rstrip() if text else None for field, text in texts.items()},
        "used_pct": used_pct(job) if "unused_gpu_hours" in job else None,
        "cost_with_currency": None
        if cost is None
        else f"{units.hundredths(cost)} {job['currency'] or ''}".rstrip(),
    }


def _lines(figures: Sequence[_Figure], records: Sequence[Record], indent: str = "") -> Lines:
    """Without those that no record has."""
    for label, field, show, has_ratio in figures:
        first, *_ = values = [record.get(field) for record in records]
        cells = [units.UNKNOWN if value is None else show(value) for value in values]
        for n, value in enumerate(values):
            if has_ratio and first and value is not None and cells[n] != cells[0]:
                cells[n] += f" (x{units.number(value / first)})"
        if any(value is not None for value in values):
            yield [indent + label, *cells]


def _on_causes(jobs: list[Record]) -> Lines:
    """A job whose causes are known had none of those that it does not list."""
    known = [job.get("unused_by_cause") or {} for job in jobs]
    phases = (cause for each in known for cause in each if cause == PHASE or phase_of(cause))
    causes = dict.fromkeys((*CAUSES[:-1], *phases, CAUSES[-1]))
    figures = [
        _Figure(_CAUSE_LABELS.get(cause) or _in_phase(cause), cause, units.gpu_time)
        for cause in causes
        if any(each.get(cause) for each in known)
    ]
    return _lines(figures, [each and dict.fromkeys(causes, 0) | each for each in known], _INDENT)


def _in_phase(cause: str) -> str:
    return f'Idle in phase "{phase_of(cause)}"'


def _on_progress(progresses: list[Record | None], indent: str = "") -> Lines:
    known = [progress or {} for progress in progresses]
    for counter in dict.fromkeys(counter for progress in known for counter in progress):
        figures = (
            _Figure(f"Progress in {counter}", "count", units.amount, True),
            _Figure(f"{_INDENT}Rate", "per_s", partial(units.pace, noun=counter), True),
            _Figure(f"{_INDENT}GPU energy for each", "energy_j_per_unit", units.energy_each, True),
        )
        yield from _lines(figures, [progress.get(counter, {}) for progress in known], indent)


def _on_phases(jobs: list[Record]) -> Lines:
    by_name = [{phase["name"]: phase for phase in job.get("phases") or ()} for job in jobs]
    for name in dict.fromkeys(name for phases in by_name for name in phases):
        phases = [each.get(name, {}) for each in by_name]
        yield [f'Phase "{name}"', *[""] * len(jobs)]
        is_repeated = any((phase.get("count") or 0) > 1 for phase in phases)
        figures = [figure for figure in _ON_A_PHASE if is_repeated or figure.field != "count"]
        yield from _lines(figures, phases, _INDENT)
        yield from _on_progress([phase.get("progress") for phase in phases], _INDENT)


def _listed(label: str, lists: list[list[str]]) -> Lines:
    for n, words in enumerate(itertools.zip_longest(*lists, fillvalue="")):
        yield [label if n == 0 else "", *words]


def _remarks(job: Record) -> list[str]:
    remarks = ["SIMULATED"] if job.get("simulated") else []
    if job.get("source") == "jobstats":
        remarks.append("from jobstats")
    return [*remarks, "figures so far"] if job.get("final") is False else remarks


def key_for(lines: list[list[str]]) -> dict[str, str]:
    labels, cells = {line[0] for line in lines}, [cell for line in lines for cell in line[1:]]
    key = {label: meaning for label, meaning in _KEY.items() if label in labels}
    if any(" (x" in cell for cell in cells):
        key["(x2)"] = "Twice the figure in the first column."
    if units.UNKNOWN in cells:
        key[units.UNKNOWN] = "Not known, or not part of that run."
    return key
