"""What a view needs: the settings, the shared frame, and a way to say what went wrong.

A view returns `page(...)`, or a page with a frame of its own that holds `navigation()`. Either way
the page declares its scripts' hashes in a Content-Security-Policy meta tag before its title, as the
reports do, and the response's header allows those alone. It also allows fetches and forms to our
own origin, inline styles and data: images. There are no static files.

A view raises `Trouble` for what it can explain. Any other exception, and a view that hangs, become
a plain page too. A POST without `csrf_field()` never reaches a view.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from flask import current_app, g, request, url_for
from markupsafe import Markup

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.config.settings import Settings
from gpu_metrics.report.templating import fill
from gpu_metrics.web import forgery
from gpu_metrics.web.trouble import settings_unread

EXTENSION = "gpu-metrics"


class Viewer(NamedTuple):
    """Whose jobs are "my jobs": the caller, or one of a simulation's users."""

    uid: int
    name: str


class Site(NamedTuple):
    """What the pages are about."""

    load_settings: Callable[[], Settings]
    is_simulated: bool
    viewer: Viewer


def site() -> Site:
    found: Site = current_app.extensions[EXTENSION]
    return found


def settings() -> Settings:
    """Read once for each request, so that an edit of config.yaml needs no restart."""
    if "settings" not in g:
        try:
            g.settings = site().load_settings()
        except (Failure, OSError) as error:
            raise settings_unread(printable(describe(error))) from None
    loaded: Settings = g.settings
    return loaded


def is_simulated() -> bool:
    return site().is_simulated


def viewer_uid() -> int:
    return site().viewer.uid


def reads_all_jobs() -> bool:
    """Whether to offer the managers' pages. What they can show is up to the store's permissions."""
    # A fault in `readers` must not keep a user from her own jobs.
    with suppress(Failure):
        return is_simulated() or settings().caller_reads_all_jobs()
    return False


def warnings() -> list[str]:
    """What a command would have printed on standard error, so far in this request."""
    lines: list[str] = g.setdefault("warnings", [])
    return lines


def note_store_doubt(doubt: str | None, *, is_gone: bool) -> None:
    g.store_doubt, g.is_store_gone = doubt, is_gone


def is_store_gone() -> bool:
    """An empty folder raises a doubt, but may be a new store."""
    return bool(g.get("is_store_gone"))


def store_doubt() -> str | None:
    """Why the site's store seems to have gone, if it does."""
    doubt: str | None = g.get("store_doubt")
    return doubt


def csrf_field() -> Markup:
    """Every form that posts must hold it."""
    field = Markup('<input type="hidden" name="{}" value="{}">')
    return field.format(forgery.FIELD, forgery.form_secret())


def frame() -> dict[str, Any]:
    """What the frame's templates know as `web`."""
    links = [("My jobs", "job_list.index")]
    if "settings" in g and reads_all_jobs():
        links += [("Fleet", "fleet_pages.fleet"), ("Nodes", "fleet_pages.nodes")]
    return {
        "links": [
            {"text": text, "address": url_for(endpoint), "is_here": endpoint == request.endpoint}
            for text, endpoint in links
        ],
        "user": printable(site().viewer.name),
        "warnings": list(map(printable, dict.fromkeys(warnings()))),
        "is_simulated": is_simulated(),
    }


def navigation() -> Markup:
    """For the top of a page that has a frame of its own, such as a report. It brings its styles."""
    folder = settings().templates_folder
    return Markup(fill("web_navigation.html.j2", {"web": frame()}, folder))


def page(template: str, **context: Any) -> str:
    """Fill a template that extends web_frame.html.j2."""
    folder = settings().templates_folder
    shared = {"web": frame(), "url_for": url_for, "csrf_field": csrf_field}
    return fill(template, shared | context, folder)


def built_in_page(template: str, *, is_for_stranger: bool, **context: Any) -> str:
    """It reads none of the site's files, which may be what is broken."""
    bare = {"links": [], "user": "", "warnings": [], "is_simulated": is_simulated()}
    web = bare if is_for_stranger else frame()
    return fill(template, {"web": web} | context, Path(os.devnull))
