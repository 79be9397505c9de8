"""The result of one of `doctor`'s checks."""

from typing import Literal, NamedTuple


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "note", "fail"]
    text: str
    remedy: str | None


def passed(check: str, text: str) -> CheckResult:
    return CheckResult(check, "ok", text, None)


def noted(check: str, text: str, remedy: str | None) -> CheckResult:
    return CheckResult(check, "note", text, remedy)


def failed(check: str, text: str, remedy: str) -> CheckResult:
    return CheckResult(check, "fail", text, remedy)
