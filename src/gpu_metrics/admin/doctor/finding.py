"""What `doctor` finds."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "note", "fail"]
    text: str
    remedy: str | None


def passed(check: str, text: str) -> Finding:
    return Finding(check, "ok", text, None)


def noted(check: str, text: str, remedy: str | None) -> Finding:
    return Finding(check, "note", text, remedy)


def failed(check: str, text: str, remedy: str) -> Finding:
    return Finding(check, "fail", text, remedy)
