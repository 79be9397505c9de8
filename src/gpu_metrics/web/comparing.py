"""Runs side by side."""

from flask import Blueprint, abort

blueprint = Blueprint("comparing", __name__)


@blueprint.get("/compare")
def compare() -> str:
    abort(501)
