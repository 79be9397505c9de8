"""Reports on a job or an array: what each template is given."""

import itertools
import json
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, cast

from gpu_metrics.advice.rule_reader import site_rules
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.comparable import mean_busy_pct, mean_sm_active_pct
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.recovery import parts_from
from gpu_metrics.model.row import spread_of
from gpu_metrics.model.summary import JobSummary, from_rfc3339
from gpu_metrics.model.timeline import origin
from gpu_metrics.model.unused import CAUSES
from gpu_metrics.report import grid
from gpu_metrics.report.charts import charts
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.outliers import error_count, outliers
from gpu_metrics.report.remarks import remarks
from gpu_metrics.report.shown_advice import shown_advice
from gpu_metrics.report.shown_gpu import ShownGpu, labels_of, with_gpu_labels
from gpu_metrics.report.shown_phases import CURVE_CELLS, nested
from gpu_metrics.report.templating import fill
from gpu_metrics.report.time_split import time_split

FORMATS = ("text", "json", "markdown", "html", "csv")
_SUFFIXES = {"text": "txt", "markdown": "md", "html": "html"}
_STRIP_CELLS = {"text": CURVE_CELLS, "markdown": 16}
# Beyond this many GPUs a report leads with the outliers.
WIDE_ABOVE = 32


def render(
    form: str,
    summary: JobSummary,
    parts: list[NodePart],
    settings: Settings,
    *,
    ascii: bool = False,
    uuids: bool = False,
    served: object = None,
) -> str:
    """`served` is what the web application adds to the HTML: see web_job.html.j2."""
    if form == "json":
        return as_json(summary)
    if form == "csv":
        return _csv([summary], settings)
    ascii = ascii and form == "text"
    # A summary that was read from a job's record has GPUs and no parts.
    parts = parts or parts_from(summary)
    job = summary["job"]
    gpus = summary["gpus"]
    is_wide = len(gpus) > WIDE_ABOVE
    odd = outliers(gpus, site_rules(settings).min_coverage_pct) if is_wide else []
    labels = labels_of(gpus)
    without_gpus = {**summary, **with_gpu_labels(summary, labels), "gpus": []}
    without_gpus["advice"] = shown_advice(summary)
    without_gpus["remarks"] = remarks(summary, labels)
    context = printable_throughout(without_gpus, ascii=ascii)
    start = origin(parts, job)
    for spell in (*context["steps"], *context["stalls"]):
        spell["from_s"] = min(max(from_rfc3339(spell["start"]) - start, 0), job["held_s"])
    extras: dict[str, Callable[[int], Any]] = {
        "errors": lambda index: error_count(gpus[index]),
        "label": lambda index: printable_throughout(labels[index], ascii=ascii),
        "label_on_node": lambda index: printable_throughout(
            labels[index].removeprefix(f"{gpus[index]['node']} "), ascii=ascii
        ),
    }
    if form == "html":
        context["charts"] = charts(summary, parts, [index for index, _ in odd]) if gpus else None
    else:
        cells = grid.Grid.of_gpus(parts, job, _STRIP_CELLS[form])
        extras["strip"] = partial(cells.strip, "util_pct")
        context["mean_strip"] = cells.envelope("util_pct")["mean"] if gpus else []
    shown = [ShownGpu(gpu, index, extras, ascii=ascii) for index, gpu in enumerate(gpus)]
    context |= {
        "gpus": shown,
        "served": served,
        "uuids": uuids,
        "nested_phases": nested(context["phases"]),
        "is_wide": is_wide,
        "sm_active_pct": mean_sm_active_pct(gpus),
        "busy_pct": mean_busy_pct(gpus),
        "outliers": [ChainMap({"why": why}, cast(Any, shown[index])) for index, why in odd],
        "util_spread": spread_of(gpu["util_mean_pct"] for gpu in gpus),
        "faulty_count": sum(bool(error_count(gpu)) for gpu in gpus),
    }
    return _fill("report", form, context, settings, ascii)


def render_in_pieces(
    form: str, summary: JobSummary, parts: list[NodePart], settings: Settings
) -> Iterable[bytes]:
    """For writing to a file. A wide job's JSON, of 100 MiB, is made only as it is taken."""
    if form == "json":
        return map(str.encode, _json_pieces(summary))
    return [render(form, summary, parts, settings).encode()]


def render_array(
    form: str,
    array: ArraySummary,
    tasks: list[JobSummary],
    settings: Settings,
    *,
    ascii: bool = False,
    uuids: bool = False,
    served: object = None,
) -> str:
    if form == "json":
        return as_json(array)
    if form == "csv":
        return _csv(tasks, settings)
    ascii = ascii and form == "text"
    utils = (row["util_mean_pct"] for row in array["tasks"])
    tenths = Counter(min(int(pct // 10), 9) for pct in utils if pct is not None)
    of_jobs_only: dict[str, Any] = {"next_request": [], "earlier_runs": [], "progress": None}
    task_uuids = [
        [task["job"]["display_id"], label, gpu["uuid"] or "-"]
        for task in (tasks if uuids else [])
        for gpu, label in zip(task["gpus"], labels_of(task["gpus"]), strict=True)
    ]
    record = {**of_jobs_only, **array, "remarks": array["notes"], "task_uuids": task_uuids}
    context = printable_throughout(record, ascii=ascii) | {
        "uuids": uuids,
        "served": served,
        "array_reports": settings.array_reports,
        "histogram": [tenths[tenth] for tenth in range(10)],
        "faulty_count": sum(bool(error_count(gpu)) for task in tasks for gpu in task["gpus"]),
        "host": None,
        "stalls": [],
        "sm_active_pct": mean_sm_active_pct(gpu for task in tasks for gpu in task["gpus"]),
        "busy_pct": mean_busy_pct(gpu for task in tasks for gpu in task["gpus"]),
    }
    return _fill("array", form, context, settings, ascii)


def render_closing_lines(
    job_id: str, summary: JobSummary, parts: list[NodePart], settings: Settings
) -> str:
    context = {**summary, "job_id": job_id, "covered_nodes": [part["node"] for part in parts]}
    return fill("closing.txt.j2", printable_throughout(context), settings.templates_folder)


def as_json(record: Mapping[str, Any] | list[Any]) -> str:
    return "".join(_json_pieces(record))


def _json_pieces(record: object) -> Iterator[str]:
    """json.dumps would hold millions of tokens at once for a wide job."""
    tokens = json.JSONEncoder(indent=2).iterencode(record)
    while piece := "".join(itertools.islice(tokens, 10_000)):
        yield piece
    yield "\n"


def _csv(runs: list[JobSummary], settings: Settings) -> str:
    return fill("report.csv.j2", {"runs": runs, "causes": CAUSES}, settings.templates_folder)


def _fill(kind: str, form: str, context: dict[str, Any], settings: Settings, ascii: bool) -> str:
    context["time_split"] = time_split(context["totals"])
    context |= {"is_array": kind == "array", "blocks": grid.ASCII_BLOCKS if ascii else grid.BLOCKS}
    return fill(f"{kind}.{_SUFFIXES[form]}.j2", context, settings.templates_folder)
