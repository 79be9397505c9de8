"""The WSGI application. It runs as whoever looks, so the store's permissions decide what shows."""

import os
from collections.abc import Callable

from flask import Flask

from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.web import comparing, errors, fleet_pages, headers, job_list, job_page, pages


def create_app(
    load_settings: Callable[[], Settings] = load_settings,
    *,
    token: str | None = None,
    is_simulated: bool = False,
    viewer_uid: int | None = None,
) -> Flask:
    """Without a token, the server in front must already know who is asking."""
    app = Flask(__name__, static_folder=None, template_folder=None)
    viewer_uid = os.getuid() if viewer_uid is None else viewer_uid
    app.extensions[pages.EXTENSION] = pages.Site(load_settings, is_simulated, viewer_uid)
    for module in (job_list, fleet_pages, job_page, comparing):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(pages.Trouble, errors.trouble_page)
    app.after_request(headers.add_headers)
    return app
