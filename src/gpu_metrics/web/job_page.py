"""A job's page: its report, the downloads, the updates while it runs, and the button to keep it."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, current_app, redirect, request, url_for
from flask.typing import ResponseReturnValue

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.checkpoint_rate import period_s
from gpu_metrics.model.summary import Job, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.refreshing import Memo, is_over, memo_of, refreshed
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.query.timelines import timelines_of
from gpu_metrics.report.render import render, render_array
from gpu_metrics.report.timeline_rows import has_timelines, timeline_in_pieces
from gpu_metrics.store.layout import file_name
from gpu_metrics.web import finding, keeping, pages
from gpu_metrics.web.comparing import MAX_RUNS
from gpu_metrics.web.sealing import seal, unseal
from gpu_metrics.web.trouble import Trouble

blueprint = Blueprint("job_page", __name__)

UPDATE_EVERY_S = 15
_MOST_RESTARTS_LINKED = 20
# Of a request's body, for all but the memo.
_OTHER_FIELDS_BYTES = 1024
_OUR_PART = '<div id="served">'


@blueprint.get("/jobs/<path:job_id>")
def job(job_id: str) -> str:
    found = finding.find(job_id)
    return _page(job_id, found, memo_of(found))


@blueprint.post("/updates/<path:job_id>")
def update(job_id: str) -> str:
    """The page anew. It posts the memo that it was given, so that no scheduler is asked."""
    memo = unseal(request.form.get("memo", ""), "memo", job_id)
    found = refreshed(memo, pages.settings()) if memo else None
    if found is None:
        raise finding.no_such_job(job_id)
    return _page(job_id, found, None if is_over(found) else memo)


@blueprint.post("/keep/<path:job_id>")
def keep(job_id: str) -> ResponseReturnValue:
    found = finding.find(job_id)
    try:
        kept = keeping.keep(found, request.form)
    except Failure as refusal:
        return _page(job_id, found, memo_of(found), printable(describe(refusal))), 409
    return redirect(url_for(".job", job_id=job_id, kept=seal(kept, "kept", job_id)), 303)


@blueprint.get("/downloads/<any(json, csv, timeline):kind>/<path:job_id>")
def download(kind: str, job_id: str) -> Response:
    found, settings = finding.find(job_id), pages.settings()
    if kind == "timeline":
        try:
            timelines = timelines_of(found, settings)
        except Failure as absence:
            happened = f"There is nothing to download: {printable(str(absence))}."
            raise Trouble(404, "No timeline", happened, "Its JSON has what is known.") from None
        response = Response(timeline_in_pieces("csv", timelines), mimetype="text/csv")
    else:
        mimetype = "application/json" if kind == "json" else "text/csv"
        response = Response(_report(kind, found, settings), mimetype=mimetype)
    stem = file_name(finding.name_of_run(found.summary["job"]).rpartition("/")[2])
    suffix = "timeline.csv" if kind == "timeline" else kind
    response.headers.set(
        "Content-Disposition", "attachment", filename=f"gpu-metrics-{stem}.{suffix}"
    )
    return response


def _report(form: str, found: JobOrArray, settings: Settings, served: object = None) -> str:
    if found.array:
        return render_array(form, *found.array, settings, served=served)
    assert found.job
    return render(form, *found.job, settings, served=served)


def _page(job_id: str, found: JobOrArray, memo: Memo | None, refusal: str | None = None) -> str:
    settings = pages.settings()
    carried = unseal(request.args.get("kept", ""), "kept", job_id)
    kept = keeping.Kept(*carried) if carried else None
    found = keeping.as_kept(found, kept)
    served = {
        **_links(job_id, found),
        **_on_policy(job_id, found, kept),
        "refusal": refusal,
        **_on_updates(job_id, found, memo),
        "csrf_field": pages.csrf_field(),
    }
    html = _report("html", found, settings, served | {"navigation": pages.navigation()})
    if _OUR_PART in html:
        return html
    # A site's own page has no place for the policy's warning, which must not be lost.
    log.warn("the site's template of this report cannot be served, so the built-in one is shown")
    built_in = settings._replace(templates=Path(os.devnull))
    return _report("html", found, built_in, served | {"navigation": pages.navigation()})


def _links(job_id: str, found: JobOrArray) -> dict[str, Any]:
    job = found.summary["job"]
    one = None if found.array else found.job
    kinds = {"JSON": "json", "CSV": "csv"}
    if one is None or has_timelines(one.parts):
        kinds["Timeline (CSV)"] = "timeline"
    earlier = one.summary["earlier_runs"][: MAX_RUNS - 1] if one else []
    runs = [finding.name_of(job, run["display_id"]) for run in earlier]
    return {
        "address_of": partial(finding.address_of, job),
        "downloads": {
            text: url_for(".download", kind=kind, job_id=job_id) for text, kind in kinds.items()
        },
        "comparison": url_for("comparing.compare", run=[finding.name_of_run(job), *runs]),
        "earlier_restarts": _earlier_restarts(job),
    }


def _earlier_restarts(job: Job) -> list[int]:
    return list(range(job["restart"] or 0)[-_MOST_RESTARTS_LINKED:])


def _on_policy(job_id: str, found: JobOrArray, kept: keeping.Kept | None) -> dict[str, Any]:
    job = found.summary["job"]
    is_running = not found.array and not found.summary["final"]
    alert = keeping.alert_on(job) if is_running else None
    return {
        "warning": alert,
        "kept_until": keeping.kept_until(job, kept) if is_running and not alert else None,
        "keep_address": url_for(".keep", job_id=job_id),
        "given": {field: request.form.get(field, "") for field in ("length", "reason")},
    }


def _on_updates(job_id: str, found: JobOrArray, memo: Memo | None) -> dict[str, Any]:
    sealed = seal(memo, "memo", job_id) if memo else ""
    fits = len(sealed) + _OTHER_FIELDS_BYTES <= current_app.config["MAX_CONTENT_LENGTH"]
    return {
        "memo": sealed if fits else "",
        "is_too_large_to_update": not fits,
        "is_silent": bool(memo) and _is_silent(found),
        "update_address": url_for(".update", job_id=job_id, kept=request.args.get("kept")),
        "update_every_s": UPDATE_EVERY_S,
        "own_address": url_for(".job", job_id=job_id),
    }


def _is_silent(found: JobOrArray) -> bool:
    if found.array or not found.job:
        return False
    summary = found.job.summary
    silent_s = clock.epoch_s() - from_rfc3339(summary["updated_at"])
    return silent_s > period_s(summary["nodes"]["expected"]) + MAX_CLOCK_SKEW_S
