"""What a view needs: the settings, the shared frame, and a way to say what went wrong.

A view returns `page(...)`, or a page with a frame of its own that holds `navigation()`. Either way
the page declares its scripts' hashes in a Content-Security-Policy meta tag before its title, as the
reports do, and the response's header allows those alone. It also allows fetches and forms to our
own origin, inline styles and data: images. There are no static files.

A view raises `Trouble` for what it can explain. Any other exception, and a view that hangs, become
a plain page too. A POST without `csrf_field()` never reaches a view.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from flask import current_app, g, request, url_for
from markupsafe import Markup

from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.report.templating import fill
from gpu_metrics.web import forgery

EXTENSION = "gpu-metrics"


class Site(NamedTuple):
    """What the pages are about."""

    load_settings: Callable[[], Settings]
    is_simulated: bool = False
    viewer_uid: int = 0  # whose jobs are "my jobs": the caller, or one of a simulation's users


class Trouble(Exception):
    """A view raises it, and the answer is a plain page that says what happened and what to do."""

    def __init__(self, status: int, title: str, happened: str, remedy: str) -> None:
        super().__init__(title)
        self.status, self.title, self.happened, self.remedy = status, title, happened, remedy


def site() -> Site:
    found: Site = current_app.extensions[EXTENSION]
    return found


def settings() -> Settings:
    """Read once for each request, so that an edit of config.yaml needs no restart."""
    if "settings" not in g:
        g.settings = site().load_settings()
    loaded: Settings = g.settings
    return loaded


def is_simulated() -> bool:
    return site().is_simulated


def viewer_uid() -> int:
    return site().viewer_uid


def reads_all_jobs() -> bool:
    """Whether to offer the managers' pages. What they can show is up to the store's permissions."""
    return is_simulated() or settings().caller_reads_all_jobs()


def csrf_field() -> Markup:
    """Every form that posts must hold it."""
    field = Markup('<input type="hidden" name="{}" value="{}">')
    return field.format(forgery.FIELD, forgery.form_secret())


def frame() -> dict[str, Any]:
    """What the frame's templates know as `web`."""
    links = [("My jobs", "job_list.index")]
    if reads_all_jobs():
        links += [("Fleet", "fleet_pages.fleet"), ("Nodes", "fleet_pages.nodes")]
    return {
        "links": [
            {"text": text, "address": url_for(endpoint), "is_here": endpoint == request.endpoint}
            for text, endpoint in links
        ],
        "user": user_name(viewer_uid()),
        "is_simulated": is_simulated(),
    }


def navigation() -> Markup:
    """For the top of a page that has a frame of its own, such as a report. It brings its styles."""
    return Markup(fill("web_navigation.html.j2", {"web": frame()}, settings().templates_folder))


def page(template: str, **context: Any) -> str:
    """Fill a template that extends web_frame.html.j2."""
    shared = {"web": frame(), "url_for": url_for, "csrf_field": csrf_field}
    return fill(template, shared | context, settings().templates_folder)
