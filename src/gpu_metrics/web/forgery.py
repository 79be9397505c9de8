"""Refuses a POST that another site, or another app of the same portal, had the browser send."""

import hmac
import re

from flask import current_app, request

from gpu_metrics.web.trouble import Trouble

FIELD = "csrf"
_READING = ("GET", "HEAD", "OPTIONS")


def form_secret() -> str:
    return hmac.new(current_app.config["SECRET_KEY"], b"gpu-metrics form", "sha256").hexdigest()


def refuse_forgery() -> None:
    if request.method in _READING or request.routing_exception:
        return
    given = request.form.get(FIELD, "")
    if not (_comes_from_our_page() and hmac.compare_digest(given.encode(), form_secret().encode())):
        raise Trouble(
            403,
            "Nothing was changed",
            "The form did not come from one of these pages, or the page is out of date.",
            "Go back, load the page again, and send the form once more.",
        )


def _comes_from_our_page() -> bool:
    """As far as the browser says. Other ports are the same site, and other apps the same origin."""
    # Any scheme: a proxy that ends TLS may not say so.
    origin = f"https?://{re.escape(request.host)}"
    wanted = {
        "Sec-Fetch-Site": "same-origin",
        "Origin": origin,
        "Referer": f"{origin}{re.escape(request.script_root)}([/?].*)?",
    }
    return all(
        re.fullmatch(pattern, request.headers[name], re.IGNORECASE)
        for name, pattern in wanted.items()
        if name in request.headers
    )
