"""The WSGI application. It runs as whoever looks, so the store's permissions decide what shows."""

import os
import secrets
from collections.abc import Callable, Collection
from functools import partial

from flask import Flask
from flask.typing import ResponseReturnValue

from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.web import (
    comparing,
    errors,
    fleet_pages,
    forgery,
    guards,
    headers,
    job_list,
    job_page,
    pages,
    turns,
    widget,
)

MAX_BODY_BYTES = 1 << 16


class _App(Flask):
    def dispatch_request(self) -> ResponseReturnValue:
        return turns.in_turn(super().dispatch_request)


def create_app(
    load_settings: Callable[[], Settings] = load_settings,
    *,
    token: str | None = None,
    hosts: Collection[str] = (),
    secret: bytes | None = None,
    is_simulated: bool = False,
    viewer: pages.Viewer | None = None,
) -> Flask:
    """Without a token, the server in front must already know who is asking.

    `hosts` are the names that it answers to: by default loopback's with a token, and any without.
    With a `secret` that outlasts the process, so do the forms on an open page.
    """
    app = _App(__name__, static_folder=None, template_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_BODY_BYTES, SECRET_KEY=secret or secrets.token_bytes())
    viewer = viewer or pages.Viewer(os.getuid(), user_name(os.getuid()))
    app.extensions[pages.EXTENSION] = pages.Site(load_settings, is_simulated, viewer)
    if hosts or token:
        app.before_request(partial(guards.check_host, hosts or guards.LOOPBACK_NAMES))
    if token:
        app.before_request(partial(guards.check_token, token))
    app.before_request(forgery.refuse_forgery)
    for module in (job_list, fleet_pages, job_page, comparing, widget):
        app.register_blueprint(module.blueprint)
    app.register_error_handler(Exception, errors.trouble_page)
    app.after_request(headers.add_headers)
    return app
