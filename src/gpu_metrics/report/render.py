"""Reports on a job or an array: what each template is given."""

import io
import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.comparable import mean_sm_active_pct
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import spread_of
from gpu_metrics.model.summary import JobSummary, from_rfc3339
from gpu_metrics.model.timeline import origin
from gpu_metrics.report import grid
from gpu_metrics.report.charts import charts
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.outliers import error_count, outliers
from gpu_metrics.report.remarks import remarks
from gpu_metrics.report.templating import fill

FORMATS = ("text", "json", "markdown", "html", "csv")
_SUFFIXES = {"text": "txt", "markdown": "md", "html": "html"}
_STRIP_CELLS = {"text": 64, "markdown": 16}
# Beyond this many GPUs a report leads with the outliers.
WIDE_ABOVE = 32


def render(
    form: str,
    summary: JobSummary,
    parts: list[NodePart],
    settings: Settings,
    *,
    ascii: bool = False,
) -> str:
    if form == "json":
        return as_json(summary)
    if form == "csv":
        return _csv([summary], settings)
    ascii = ascii and form == "text"
    job = summary["job"]
    is_wide = len(summary["gpus"]) > WIDE_ABOVE
    odd = outliers(summary["gpus"]) if is_wide else []
    context = printable_throughout({**summary, "remarks": remarks(summary)}, ascii=ascii)
    gpus = context["gpus"]
    for gpu in gpus:
        gpu["errors"] = error_count(gpu)
    start = origin(parts, job)
    for step in context["steps"]:
        step["from_s"] = min(max(from_rfc3339(step["start"]) - start, 0), job["held_s"])
    if form == "html":
        context["charts"] = charts(summary, parts, [index for index, _ in odd]) if gpus else None
    else:
        strips = grid.strips(parts, job, "util_pct", _STRIP_CELLS[form])
        for gpu, strip in zip(gpus, strips, strict=True):
            gpu["strip"] = strip
        context["mean_strip"] = grid.envelope(strips)["mean"]
    context |= {
        "is_wide": is_wide,
        "sm_active_pct": mean_sm_active_pct(gpus),
        "outliers": [{**gpus[index], "why": why} for index, why in odd],
        "util_spread": spread_of(gpu["util_mean_pct"] for gpu in gpus),
        "faulty_count": sum(bool(gpu["errors"]) for gpu in gpus),
    }
    return _fill("report", form, context, settings, ascii)


def render_array(
    form: str,
    array: ArraySummary,
    tasks: list[JobSummary],
    settings: Settings,
    *,
    ascii: bool = False,
) -> str:
    if form == "json":
        return as_json(array)
    if form == "csv":
        return _csv(tasks, settings)
    ascii = ascii and form == "text"
    utils = (row["util_mean_pct"] for row in array["tasks"])
    tenths = Counter(min(int(pct // 10), 9) for pct in utils if pct is not None)
    context = printable_throughout({**array, "remarks": array["notes"]}, ascii=ascii) | {
        "histogram": [tenths[tenth] for tenth in range(10)],
        "faulty_count": sum(bool(error_count(gpu)) for task in tasks for gpu in task["gpus"]),
        "host": None,
        "sm_active_pct": mean_sm_active_pct(gpu for task in tasks for gpu in task["gpus"]),
    }
    return _fill("array", form, context, settings, ascii)


def render_closing_lines(
    job_id: str, summary: JobSummary, parts: list[NodePart], settings: Settings
) -> str:
    context = {**summary, "job_id": job_id, "covered_nodes": [part["node"] for part in parts]}
    return fill("closing.txt.j2", printable_throughout(context), settings.templates_folder)


def as_json(record: Mapping[str, Any] | list[Any]) -> str:
    # dumps would hold millions of small pieces at once for a wide job.
    text = io.StringIO()
    json.dump(record, text, indent=2)
    return text.getvalue() + "\n"


def _csv(runs: list[JobSummary], settings: Settings) -> str:
    return fill("report.csv.j2", {"runs": runs}, settings.templates_folder)


def _fill(kind: str, form: str, context: dict[str, Any], settings: Settings, ascii: bool) -> str:
    context |= {"is_array": kind == "array", "blocks": grid.ASCII_BLOCKS if ascii else grid.BLOCKS}
    return fill(f"{kind}.{_SUFFIXES[form]}.j2", context, settings.templates_folder)
