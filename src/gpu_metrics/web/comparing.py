"""Runs side by side, with their curves overlaid."""

from pathlib import Path

from flask import Blueprint, request, url_for

from gpu_metrics.base.text import printable
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.model.comparable import Comparable
from gpu_metrics.model.conform import conformed
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.report.comparison import compared, with_same_fields
from gpu_metrics.report.comparison_table import figure_lines, key_for
from gpu_metrics.report.curves import MOST_OWN_LINES
from gpu_metrics.report.overlay import overlay
from gpu_metrics.report.tables import Record
from gpu_metrics.report.timeline_rows import has_timelines
from gpu_metrics.web import finding, pages
from gpu_metrics.web.trouble import Trouble

blueprint = Blueprint("comparing", __name__)

MAX_RUNS = MOST_OWN_LINES
_NAME_WIDTH = 60


@blueprint.get("/compare")
def compare() -> str:
    names = list(dict.fromkeys(filter(None, request.args.getlist("run"))))
    if not 2 <= len(names) <= MAX_RUNS:
        raise Trouble(
            400,
            "Too many runs" if names[1:] else "Too few runs",
            f"A comparison takes 2 to {MAX_RUNS} runs, and you chose {len(names):,}.",
            "Go back to the list of jobs, and choose again.",
        )
    found = {name: finding.find(name) for name in names}
    records = with_same_fields([_record(each) for each in found.values()])
    _, *rows = lines = figure_lines(records, _NAME_WIDTH, ascii=False)
    drawn = {name: run for name, each in found.items() if (run := _with_curves(each))}
    runs = [
        {
            "label": printable(finding.name_of_run(each.summary["job"]).rpartition("/")[2]),
            "name": printable(each.summary["job"]["name"] or ""),
            "address": url_for("job_page.job", job_id=name),
            "line": list(drawn).index(name) if name in drawn else None,
            "without": url_for(".compare", run=[other for other in names if other != name]),
        }
        for name, each in found.items()
    ]
    return pages.page(
        "web_compare.html.j2",
        runs=runs,
        rows=rows,
        key=key_for(lines),
        chart=overlay(list(drawn.values())) if drawn else None,
        max_runs=MAX_RUNS,
    )


def _record(found: JobOrArray) -> Record:
    return compared(conformed(found.summary, Comparable, Path(found.summary["job"]["display_id"])))


def _with_curves(found: JobOrArray) -> Outcome | None:
    run = None if found.array else found.job
    return run if run and run.summary["job"]["held_s"] and has_timelines(run.parts) else None
