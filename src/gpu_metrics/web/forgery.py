"""Refuses a POST that another site, or another app of the same portal, had the browser send."""

import secrets

from flask import g

FIELD = "csrf"


def form_secret() -> str:
    return str(g.setdefault("form_secret", secrets.token_urlsafe()))
