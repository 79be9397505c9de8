"""The managers' pages."""

from flask import Blueprint, abort

blueprint = Blueprint("fleet_pages", __name__)


@blueprint.get("/fleet")
def fleet() -> str:
    abort(501)


@blueprint.get("/nodes")
def nodes() -> str:
    abort(501)
