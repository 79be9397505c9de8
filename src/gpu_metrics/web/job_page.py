"""A job's page."""

from flask import Blueprint, abort

blueprint = Blueprint("job_page", __name__)


@blueprint.get("/jobs/<path:job_id>")
def job(job_id: str) -> str:
    abort(501)
