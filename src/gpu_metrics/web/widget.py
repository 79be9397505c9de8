"""What the widget on Open OnDemand's dashboard fetches: its script, and a few lines of text."""

from typing import Any

from flask import Blueprint, Response

from gpu_metrics.base import clock, units
from gpu_metrics.base.text import printable
from gpu_metrics.query.listing.cache import cache_folder
from gpu_metrics.query.listing.closer_look import notice_on
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.query.listing.gathering import own_listing
from gpu_metrics.report.templating import fill
from gpu_metrics.web import pages
from gpu_metrics.web.list_names import RunNames
from gpu_metrics.web.trouble import store_down

blueprint = Blueprint("widget", __name__)

DAYS = 7
_SHOWN_WARNINGS = 3


@blueprint.get("/widget.js")
def script() -> Response:
    text = fill("web_widget.js", {}, pages.settings().templates_folder)
    return Response(text, mimetype="text/javascript")


@blueprint.get("/widget.json")
def figures() -> dict[str, Any]:
    if doubt := pages.store_doubt():
        raise store_down(doubt)
    settings, uid, since = pages.settings(), pages.viewer_uid(), clock.epoch_s() - DAYS * 86400
    listing = own_listing(settings, uid, since, None if pages.is_simulated() else cache_folder())
    runs = [run for run in listing.entries if run.is_running or run.counted_at >= since]
    names = RunNames(listing.entries)
    warned = [run for run in runs if notice_on(settings, run)]
    lines: list[dict[str, Any]] = [
        {
            "text": printable(f"Job {_title(run)} has been warned for leaving its GPUs unused."),
            "address": names.link(run)["address"],
            "is_urgent": True,
        }
        for run in warned[:_SHOWN_WARNINGS]
    ]
    if more := len(warned[_SHOWN_WARNINGS:]):
        lines.append(
            {
                "text": f"So {'have' if more > 1 else 'has'} {units.count(more, 'other job')}.",
                "is_urgent": True,
            }
        )
    lines.append({"text": _totals(runs)})
    worst = max(runs, key=lambda run: run.unused_gpu_hours or 0, default=None)
    if worst and worst.verdict == "poor":
        text = f"Job {_title(worst)} left the most: {units.gpu_time(worst.unused_gpu_hours)}."
        lines.append({"text": printable(text), "address": names.link(worst)["address"]})
    if listing.gaps:
        lines.append({"text": "Some jobs may be missing. The full list says why."})
    return {"lines": lines}


def _title(run: Entry) -> str:
    return f"{run.id} ({run.name})" if run.name else run.id


def _totals(runs: list[Entry]) -> str:
    if not runs:
        return f"You have had no GPU job in the last {DAYS} days."
    held_hours = sum(run.gpu_hours or 0 for run in runs)
    unused = [run.unused_gpu_hours for run in runs if run.unused_gpu_hours is not None]
    text = f"In the last {DAYS} days, {units.count(len(runs), 'run')} of your jobs held "
    text += units.gpu_time(held_hours)
    if not unused:
        return f"{text}. None was measured."
    text += f" and left {units.gpu_time(sum(unused))} unused."
    if unmeasured := len(runs) - len(unused):
        text += f" There are no figures for {units.count(unmeasured, 'run')}."
    return text
