"""Whatever goes wrong in a request becomes a plain page."""

import errno

from flask import Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.store.mount import StoreGone
from gpu_metrics.web import pages
from gpu_metrics.web.trouble import Refusal, Trouble, store_down

_OF_A_LOST_MOUNT = (errno.EIO, errno.ESTALE, errno.ENOTCONN, errno.EHOSTDOWN, errno.ETIMEDOUT)


def trouble_page(error: Exception) -> Response:
    trouble = _as_trouble(error)
    # What seems not to exist may be in the store that has gone.
    if trouble.status == 404 and request.url_rule and (doubt := pages.store_doubt()):
        if pages.is_store_gone():
            trouble = store_down(doubt)
        else:
            pages.warnings().append(doubt)
    html = pages.built_in_page(
        "web_trouble.html.j2", is_for_stranger=isinstance(error, Refusal), trouble=trouble
    )
    response = Response(html, trouble.status, mimetype="text/html")
    if isinstance(error, MethodNotAllowed):
        response.allow.update(error.valid_methods or ())
    return response


def _as_trouble(error: Exception) -> Trouble:
    if isinstance(error, Trouble):
        return error
    if isinstance(error, NotFound):
        happened = "There is no page at this address."
        return Trouble(404, "No such page", happened, "Check the address, or go to My jobs.")
    if isinstance(error, HTTPException):
        return Trouble(error.code or 500, error.name, error.description or "", "Go to My jobs.")
    line = printable(describe(error))
    if isinstance(error, StoreGone) or getattr(error, "errno", None) in _OF_A_LOST_MOUNT:
        return store_down(line)
    if isinstance(error, Failure | OSError):
        remedy = "Try again. If it lasts, show this line to your cluster's administrators."
        return Trouble(503, "The page could not be made", line, remedy)
    # The server's terminal, or the portal's log. The query is left out.
    print(f"gpu-metrics: {printable(request.path)}: {line}", file=request.environ["wsgi.errors"])
    remedy = "This is a fault in gpu-metrics. Please report it, with this line and the address."
    return Trouble(500, "The page could not be made", line, remedy)
