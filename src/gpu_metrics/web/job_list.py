"""The list of a user's jobs."""

from flask import Blueprint, abort

blueprint = Blueprint("job_list", __name__)


@blueprint.get("/")
def index() -> str:
    abort(501)
