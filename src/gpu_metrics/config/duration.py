"""Durations such as 500ms, 5s, 1m30s, or a bare number of seconds."""

import re

DURATION_FORMS = "a duration such as 500ms, 5s or 1m30s"
MAX_INTERVAL_S = 10
INTERVAL_FORMS = f"a duration from 1s to {MAX_INTERVAL_S}s"

_UNIT_S = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_TERM = re.compile(rf"({_NUMBER})(ms|s|m|h|d)")


def parse_duration_s(text: str) -> float:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_TERM.pattern})+", text):
        raise ValueError(DURATION_FORMS)
    return sum(float(number) * _UNIT_S[unit] for number, unit in _TERM.findall(text))


def parse_positive_duration_s(text: str) -> float:
    if not (duration_s := parse_duration_s(text)):
        raise ValueError("a duration above 0")
    return duration_s


def parse_interval_s(text: str) -> float:
    """The driver keeps under 12 s of samples, so a slower sampler would lose some."""
    try:
        interval_s = parse_duration_s(text)
    except ValueError:
        raise ValueError(INTERVAL_FORMS) from None
    if not 1 <= interval_s <= MAX_INTERVAL_S:
        raise ValueError(INTERVAL_FORMS)
    return interval_s
