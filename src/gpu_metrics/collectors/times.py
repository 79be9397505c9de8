"""Times as the records have them, and as the options take them."""

import itertools
import re
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone, tzinfo
from zoneinfo import ZoneInfo

from gpu_metrics.base.options import option_type
from gpu_metrics.config.duration import parse_duration_s, parse_positive_duration_s
from gpu_metrics.config.moment import MOMENT_FORMS, parse_moment
from gpu_metrics.schedulers.slurm.client import fields

# In the order in which they happen.
SACCT_TIMES = ("Submit", "Eligible", "Start", "End")


def with_offset(text: str, zone: tzinfo | None = None) -> str:
    """From epoch seconds. A word such as Unknown stays as it is."""
    epoch_s = fields.epoch(text)
    if epoch_s is None:
        return text
    return datetime.fromtimestamp(epoch_s, timezone.utc).astimezone(zone).isoformat()


def pacific_date(epoch_s: float) -> str:
    """GCM's tables are partitioned by it."""
    return datetime.fromtimestamp(epoch_s, ZoneInfo("America/Los_Angeles")).date().isoformat()


def as_epochs(row: Mapping[str, str], zone: tzinfo | None) -> dict[str, str]:
    """The times of a row that sacct printed in local time. ValueError for one that is none.

    In the hour that a clock change repeats, they are read so that they fit each other and Elapsed.
    """
    choices = {
        name: _readings(row[name], zone)
        for name in SACCT_TIMES
        if row.get(name, "")[:1].isdecimal() and not row[name].isdecimal()
    }

    def misfit(epochs: tuple[int, ...]) -> tuple[bool, float]:
        at = dict(zip(choices, epochs, strict=True))
        ran_s = fields.seconds(row.get("Elapsed", "")) or fields.epoch(row.get("ElapsedRaw", ""))
        if ran_s is None or not {"Start", "End"} <= at.keys():
            return list(epochs) != sorted(epochs), 0
        held_s = ran_s + (fields.seconds(row.get("Suspended", "")) or 0)
        return list(epochs) != sorted(epochs), abs(at["End"] - at["Start"] - held_s)

    best = min(itertools.product(*choices.values()), key=misfit)
    return dict(zip(choices, map(str, best), strict=True))


def _readings(text: str, zone: tzinfo | None) -> list[int]:
    moment = datetime.fromisoformat(
        re.sub(r"(T.*[+-]\d\d)(\d\d)$", r"\1:\2", text.replace("Z", "+0000"))
    )
    moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    return sorted({int(moment.replace(fold=fold).timestamp()) for fold in (0, 1)})


def moment_s(text: str) -> int:
    """Our own forms, or whatever `date -d` takes."""
    with suppress(ValueError):
        return int(parse_moment(text))
    # To `date` these mean midnight, and an hour of today.
    if text.strip() and not re.fullmatch("[0-9]{1,4}", text):
        done = subprocess.run(["date", f"--date={text}", "+%s"], capture_output=True)
        if not done.returncode:
            return int(done.stdout)
    raise ValueError(f"{MOMENT_FORMS}, or one for `date -d`, such as '3 hours ago'")


def _checked_moment(text: str) -> str:
    moment_s(text)
    return text


DURATION = option_type("duration", parse_duration_s)
POSITIVE_DURATION = option_type("duration", parse_positive_duration_s)
# It stays text, because `now` moves from pass to pass.
MOMENT = option_type("time", _checked_moment)
