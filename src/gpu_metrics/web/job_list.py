"""The list of a user's jobs, and for the site's readers that of anybody's."""

import math
import os
import pwd
from datetime import date, datetime, time, timedelta
from typing import Any

from flask import Blueprint, url_for

from gpu_metrics.base import clock
from gpu_metrics.model.unused import CAUSES, PHASE
from gpu_metrics.query.listing import gathering
from gpu_metrics.query.listing.cache import cache_folder
from gpu_metrics.query.listing.closer_look import CURVE_STEPS, notice_on
from gpu_metrics.query.listing.gathering import Listing
from gpu_metrics.query.selection import Selection
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.web import list_overview, list_view, pages
from gpu_metrics.web.comparing import MAX_RUNS
from gpu_metrics.web.list_names import RunNames
from gpu_metrics.web.list_rows import rows_of, shown_rows
from gpu_metrics.web.list_view import EVERYBODY, View
from gpu_metrics.web.trouble import Trouble, store_down

blueprint = Blueprint("job_list", __name__)

PAGE_ROWS = 25
# Of others' jobs, unless the address gives a period.
SURVEYED_DAYS = 30
_SHOWN_WARNINGS = 5


@blueprint.get("/")
def index() -> tuple[str, int]:
    view, settings = list_view.requested_view(), pages.settings()
    user = view.given.get("user")
    is_own = user in (None, pages.site().viewer.name)
    if not is_own and not pages.reads_all_jobs():
        raise Trouble(
            403,
            "You can see only your own jobs",
            "This address asks for the jobs of others, which only the site's readers may see.",
            'Choose "My jobs" at the top of this page.',
        )
    is_surveyed = not is_own or "node" in view.given or "model" in view.given
    if is_surveyed:
        view = _with_start(view)
    listing = _surveyed(view, is_own) if is_surveyed else _own(view)
    # Or it would look as though she had no jobs.
    if not listing.entries and (doubt := pages.store_doubt()):
        raise store_down(doubt)

    entries = view.matching(listing.entries)
    names, rows = RunNames(listing.entries), rows_of(entries, view)
    page_count = max(math.ceil(len(rows) / PAGE_ROWS), 1)
    first = (view.page - 1) * PAGE_ROWS
    # Whatever the filters, so that none can hide a job that is about to be cancelled.
    warned = [run for run in listing.entries if is_own and notice_on(settings, run)]
    gaps = [] if pages.is_simulated() else listing.gaps
    context = {
        "whose": None if is_own else user,
        "given": view.given,
        "chosen": view.chosen,
        "has_any": bool(listing.entries) or is_surveyed,
        "gaps": gaps,
        "left_out_count": listing.left_out_count,
        "warned_count": len(warned),
        "warned": [names.link(run) for run in warned[:_SHOWN_WARNINGS]],
        "weeks": list_overview.by_week(entries, view) if entries else [],
        "change": list_overview.best_change(entries, names, view, settings) if entries else None,
        "rows": shown_rows(rows[first : first + PAGE_ROWS], names, view, settings),
        "run_count": len(entries),
        "page": view.page,
        "page_count": page_count,
        "booked_days": None if "since" in view.given else gathering.BOOKED_DAYS,
        "unfiltered": url_for("job_list.index", user=None if is_own else user),
        **_choices(listing),
    }
    html = pages.page("web_list.html.j2", address=view.address, **printable_throughout(context))
    return html, 404 if view.page > page_count else 200


def _own(view: View) -> Listing:
    uid = pages.viewer_uid()
    folder = cache_folder() if uid == os.getuid() and not pages.is_simulated() else None
    return gathering.own_listing(pages.settings(), uid, view.since, folder)


def _with_start(view: View) -> View:
    """The form then shows the period that was looked at."""
    if view.since is not None:
        return view
    start = date.fromtimestamp(min(view.until or math.inf, clock.epoch_s())) - timedelta(
        SURVEYED_DAYS
    )
    since = max(datetime.combine(start, time.min).timestamp(), 0)
    return view._replace(given=view.given | {"since": start.isoformat()}, since=since)


def _surveyed(view: View, is_own: bool) -> Listing:
    def wanted(name: str) -> list[str]:
        return [view.wanted(name)] if name in view.given else []

    selection = Selection(
        uids=[pages.viewer_uid()] if is_own else _uids_of(view.given["user"]),
        since=view.since or 0,
        until=view.until or math.inf,
        accounts=wanted("account"),
        partitions=wanted("partition"),
        nodes=wanted("node"),
        models=wanted("model"),
    )
    return gathering.surveyed_listing(pages.settings(), selection)


def _uids_of(user: str) -> list[int] | None:
    """None is everybody. A user whose account has gone is found among them, by her name."""
    try:
        return None if user == EVERYBODY or pages.is_simulated() else [pwd.getpwnam(user).pw_uid]
    except KeyError:
        return None


def _choices(listing: Listing) -> dict[str, Any]:
    """For the form."""
    return {
        "verdicts": list_view.VERDICTS,
        "sorts": list_view.SORTS,
        "causes": [*CAUSES, PHASE],
        "accounts": sorted({entry.account for entry in listing.entries if entry.account}),
        "partitions": sorted({entry.partition for entry in listing.entries if entry.partition}),
        "everybody": EVERYBODY,
        "no_value": list_view.NO_VALUE,
        "most_compared": MAX_RUNS,
        "may_choose_user": pages.reads_all_jobs(),
        "curve_steps": CURVE_STEPS,
    }
