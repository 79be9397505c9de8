"""Figures as people read them. An unknown one is a dash, never a zero."""

import math
from collections.abc import Callable
from functools import wraps

UNKNOWN = "-"


def _or_dash(show: Callable[[float], str]) -> Callable[[float | None], str]:
    @wraps(show)
    def show_if_known(value: float | None) -> str:
        return UNKNOWN if value is None else show(value)

    return show_if_known


@_or_dash
def number(value: float) -> str:
    """Three significant digits at least, and no exponent."""
    places = max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0
    text = f"{value:,.{places}f}"
    return text.rstrip("0").rstrip(".") if places else text


@_or_dash
def amount(value: float) -> str:
    """A program's own count, which may be of any size."""
    if value >= 1e15 or 0 < value < 1e-3:
        return f"{value:.3g}"
    for size, word in ((1e12, "trillion"), (1e9, "billion"), (1e6, "million")):
        if value >= size:
            return f"{number(value / size)} {word}"
    return number(value)


def pace(per_s: float | None, noun: str = "") -> str:
    """Such as `850 samples/s` or `2.5 epochs/h`."""
    if per_s is None:
        return UNKNOWN
    spans = ((1, "s"), (60, "min"), (3600, "h"))
    fitting = (span for span in spans if not 0 < per_s * span[0] < 1)
    span_s, unit = next(fitting, (86400, "day"))
    return f"{amount(per_s * span_s)} {noun}".rstrip() + f"/{unit}"


@_or_dash
def percent(value: float) -> str:
    return "<1%" if 0 < value <= 0.5 else f"{value:.0f}%"


@_or_dash
def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    for large, unit, small, subunit in (
        (days, "d", hour, "h"),
        (hour, "h", minute, "m"),
        (minute, "m", second, "s"),
    ):
        if large:
            return f"{large}{unit}" + (f"{small:02}{subunit}" if small else "")
    return f"{second}s"


def gpu_time(hours: float | None, whole_hours: float | None = None) -> str:
    """The parts of one whole have its unit, so that they can be compared."""
    if hours is None:
        return UNKNOWN
    if 0 < (whole_hours or hours) < 0.1:
        return f"{number(hours * 3600)} GPU-seconds"
    return count(hours, "GPU-hour")


@_or_dash
def memory(mib: float) -> str:
    if mib >= 10 << 20:
        return f"{mib / (1 << 20):,.1f} TiB"
    return f"{mib / 1024:.1f} GiB" if mib >= 1024 else f"{mib:.0f} MiB"


@_or_dash
def rate(mib_per_s: float) -> str:
    return f"{memory(mib_per_s)}/s"


@_or_dash
def energy(joules: float) -> str:
    watt_hours = joules / 3600
    if 0 < watt_hours < 0.01:
        return f"{number(joules)} J"
    return f"{number(watt_hours / 1000)} kWh" if watt_hours >= 1000 else f"{number(watt_hours)} Wh"


@_or_dash
def energy_each(joules: float) -> str:
    """For one unit of work, which may be an epoch or a single operation."""
    if 3600 <= joules < 1e15:
        return energy(joules)
    for size, unit in ((1, "J"), (1e-3, "mJ"), (1e-6, "uJ"), (1e-9, "nJ"), (1e-12, "pJ")):
        if joules >= size:
            return f"{amount(joules / size)} {unit}"
    return f"{amount(joules)} J"


@_or_dash
def watts(value: float) -> str:
    return f"{value:.0f} W"


@_or_dash
def celsius(value: float) -> str:
    return f"{value:.0f} C"


@_or_dash
def grams(value: float) -> str:
    return f"{number(value / 1000)} kg" if value >= 1000 else f"{number(value)} g"


@_or_dash
def hundredths(value: float) -> str:
    return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"


def on_scale(value: float | None, whole: float | None) -> str:
    """The parts of one whole have the same decimals, so that a column of them lines up."""
    if value is None:
        return UNKNOWN
    if (whole or 0) < 1:
        return number(value)
    if (whole or 0) < 100:
        return hundredths(value)
    return "<1" if 0 < value <= 0.5 else f"{value:,.0f}"


def minute(timestamp: str) -> str:
    """From RFC 3339 in UTC."""
    return f"{timestamp[:10]} {timestamp[11:16]} UTC"


def count(value: float | None, noun: str) -> str:
    amount = "an unknown number of" if value is None else number(value)
    return f"{amount} {noun}" + ("" if amount == "1" else "s")


def short_uuid(uuid: str | None) -> str:
    """As much as CUDA_VISIBLE_DEVICES needs."""
    return uuid[:12] if uuid else "unknown GPU"


def some_of(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
