"""Reads an address's parameters. One that is wrong gets a page that says what would do."""

from collections.abc import Collection

from flask import request

from gpu_metrics.config.moment import MOMENT_FORMS, parse_moment
from gpu_metrics.web.trouble import Trouble

MAX_LENGTH = 200
# The year 3000. The calendar has an end, and the period before must fit in it too.
_LAST_MOMENT = 32_503_680_000


def text(name: str) -> str:
    """Empty if it was not given."""
    value = request.args.get(name, "")
    if len(value) > MAX_LENGTH or "\0" in value:
        raise wrong(name, f"a text of at most {MAX_LENGTH} characters")
    return value


def choice(name: str, choices: Collection[str]) -> str:
    value = text(name)
    if value and value not in choices:
        raise wrong(name, f"one of {', '.join(choices)}")
    return value


def page_number() -> int:
    value = text("page") or "1"
    if not (value.isascii() and value.isdecimal() and int(value) >= 1):
        raise wrong("page", "a whole number from 1")
    return int(value)


def period() -> tuple[float | None, float | None]:
    """`since` and `until`, in epoch seconds."""
    since, until = _moment("since"), _moment("until")
    if since is not None and until is not None and since >= until:
        raise wrong("since", 'earlier than "until"')
    return since, until


def _moment(name: str) -> float | None:
    if not (value := text(name).strip()):
        return None
    try:
        moment = parse_moment(value)
    except ValueError:
        raise wrong(name, MOMENT_FORMS) from None
    if not 0 <= moment < _LAST_MOMENT:
        raise wrong(name, "in the years 1970 to 2999")
    return moment


def wrong(name: str, expected: str) -> Trouble:
    given = request.args.get(name, "")
    shown = given[:40] + "..." if given[40:] else given
    return Trouble(
        400,
        "This address has a mistake",
        f'Its "{name}" is "{shown}", but must be {expected}.',
        "Go back and correct it, or start again from a link at the top of this page.",
    )
