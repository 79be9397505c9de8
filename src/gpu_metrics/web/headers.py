"""The headers that tell a browser what a page may do."""

import re

from flask import Response

# Only before the title, which is the first place for a user's text.
_DECLARED = re.compile(rb'<meta http-equiv="Content-Security-Policy" content="([^"]*)"')
_HASH = re.compile(rb"'sha256-[A-Za-z0-9+/=]+'")
_POLICY = (
    "default-src 'none'; script-src {scripts}; style-src 'unsafe-inline'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FIXED = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With no-referrer, a browser would hide the origin of our own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def add_headers(response: Response) -> Response:
    scripts = " ".join(_script_hashes(response)) or "'none'"
    response.headers["Content-Security-Policy"] = _POLICY.format(scripts=scripts)
    response.headers.update(_FIXED)
    return response


def _script_hashes(response: Response) -> list[str]:
    """Those that the page declares. Hashing the scripts found in it would bless an injected one."""
    if response.mimetype != "text/html" or response.is_streamed:
        return []
    declared = _DECLARED.search(response.get_data().partition(b"<title")[0])
    return [each.decode() for each in _HASH.findall(declared[1])] if declared else []
