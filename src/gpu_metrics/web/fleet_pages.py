"""The managers' pages: the fleet, and its nodes. Each row leads to the list of its jobs."""

import math
from datetime import date, datetime, time, timedelta
from typing import Any

from flask import Blueprint, Response, abort, request, url_for
from markupsafe import Markup

from gpu_metrics.base import clock
from gpu_metrics.query.fleet import survey_fleet
from gpu_metrics.query.selection import TIME_KEYS, Selection
from gpu_metrics.query.suspects import suspects
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.fleet.figures import Fleet
from gpu_metrics.report.fleet.page import fleet_page
from gpu_metrics.report.fleet.period import Period
from gpu_metrics.report.fleet.tables import as_csv, tables_of
from gpu_metrics.report.templating import fill
from gpu_metrics.store.mount import check_there
from gpu_metrics.web import pages, parameters
from gpu_metrics.web.list_names import run_address
from gpu_metrics.web.list_view import EVERYBODY, NO_VALUE
from gpu_metrics.web.trouble import Trouble

blueprint = Blueprint("fleet_pages", __name__)

DEFAULT_DAYS = 30
# The simulated centre has four weeks, and so two to compare with.
_SIMULATED_DAYS = 14
PAGE_ROWS = 100
_SHOWN_JOBS_OF_NODE = 5


@blueprint.before_request
def _only_for_readers() -> None:
    if not pages.reads_all_jobs():
        raise Trouble(
            403,
            "This page is for the site's readers",
            "It is made from everybody's jobs, and you may read only your own.",
            "If you need it, ask the cluster's administrators to add you to the group that they "
            "have named as gpu-metrics' readers.",
        )
    check_there(pages.settings().store_for_reading())


@blueprint.get("/fleet")
def fleet() -> str:
    period, settings = _requested_period(), pages.settings()

    def address_of(key: str, value: Any) -> str:
        if key == "csv":
            return url_for(".table", name=value, **_spelled(period))
        if key == "run":
            return run_address(*value)
        if key in TIME_KEYS:
            return _jobs_address(_within(period, key, value))
        return _jobs_address(period, **{key: value or NO_VALUE})

    form = fill("web_period.html.j2", _period_form(period), settings.templates_folder)
    return fleet_page(_fleet(period), settings, address_of, top=pages.navigation() + Markup(form))


@blueprint.get("/fleet/<name>.csv")
def table(name: str) -> Response:
    surveyed = _fleet(_requested_period())
    found = tables_of(surveyed, pages.settings()).get(name)
    if found is None:
        abort(404)
    headers = {"Content-Disposition": f"attachment; filename={name}.csv"}
    return Response(as_csv(found, surveyed), mimetype="text/csv", headers=headers)


@blueprint.get("/nodes")
def nodes() -> tuple[str, int]:
    period, page = _requested_period(), parameters.page_number()
    by_gpu = parameters.choice("by", ("node", "gpu")) == "gpu"
    selection = Selection(since=period.since, until=period.until)
    rows, gaps = suspects(pages.settings(), selection, by_gpu)
    page_count = max(math.ceil(len(rows) / PAGE_ROWS), 1)
    shown = [
        {
            **row,
            "address": _jobs_address(period, node=row["node"]),
            "shown_jobs": [
                (job, run_address(row["cluster"], job)) for job in row["jobs"][:_SHOWN_JOBS_OF_NODE]
            ],
        }
        for row in rows[(page - 1) * PAGE_ROWS : page * PAGE_ROWS]
    ]

    def address(**changes: object) -> str:
        values: dict[str, Any] = {"by": "gpu" if by_gpu else None, **_spelled(period), **changes}
        return url_for(".nodes", **values)

    context = {
        "title": str(period),
        "by_gpu": by_gpu,
        "rows": shown,
        "row_count": len(rows),
        "suspect_count": sum(row["level"] != "none" for row in rows),
        "gaps": [] if pages.is_simulated() else gaps,
        "page": page,
        "page_count": page_count,
        **_period_form(period, by="gpu" if by_gpu else None),
    }
    html = pages.page("web_nodes.html.j2", address=address, **printable_throughout(context))
    return html, 404 if page > page_count else 200


def _fleet(period: Period) -> Fleet:
    selection = Selection(since=period.since, until=period.until)
    return survey_fleet(pages.settings(), selection, is_simulated=pages.is_simulated())


def _requested_period() -> Period:
    """In whole seconds, so that an address can name the very same one."""
    since, until = parameters.period()
    now = math.ceil(clock.epoch_s())
    today = _midnight_s(date.fromtimestamp(now))
    until = min(until, now) if until is not None else today if pages.is_simulated() else now
    if since is None:
        days = _SIMULATED_DAYS if pages.is_simulated() else DEFAULT_DAYS
        since = max(_midnight_s(date.fromtimestamp(until) - timedelta(days)), 0)
    if int(since) >= int(until):
        raise parameters.wrong("since", 'in the past, and earlier than "until"')
    return Period(int(since), int(until))


def _period_form(period: Period, by: str | None = None) -> dict[str, Any]:
    given = {name: request.args.get(name, "") for name in ("since", "until")}
    action = url_for(request.endpoint or "")
    return {"form": {"action": action, "by": by, "given": given, "shown": _spelled(period)}}


def _jobs_address(period: Period, **filters: str) -> str:
    values: dict[str, Any] = {"user": EVERYBODY, **filters, **_spelled(period), "sort": "unused"}
    return url_for("job_list.index", **values)


def _within(period: Period, step: str, label: str) -> Period:
    """The part of the period that lies in that day, week or month."""
    first = date.fromisoformat(f"{label}-01"[:10])
    following = first + timedelta({"day": 1, "week": 7, "month": 31}[step])
    following = following.replace(day=1) if step == "month" else following
    return Period(max(_midnight_s(first), period.since), min(_midnight_s(following), period.until))


def _spelled(period: Period) -> dict[str, Any]:
    return {
        name: datetime.fromtimestamp(moment).isoformat().removesuffix("T00:00:00")
        for name, moment in period._asdict().items()
    }


def _midnight_s(day: date) -> float:
    return datetime.combine(day, time.min).timestamp()
