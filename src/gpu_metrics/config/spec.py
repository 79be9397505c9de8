"""The value of --gpu-metrics=SPEC. spank/spec.c checks the same grammar at submission."""

import os
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.duration import parse_interval_s

MAX_SPEC_BYTES = 4096
SPEC_FORMS = "a comma list of off, interval=DURATION (1s to 10s) and, last, report=DIR"

# Slurm hands a bare flag down to nested submissions as "(null)".
_BARE_FLAG = ("", "(null)")


class Spec(NamedTuple):
    off: bool = False
    interval_s: float | None = None
    report_dir: str | None = None


def parse_spec(text: str) -> Spec:
    if len(os.fsencode(text)) > MAX_SPEC_BYTES:
        raise Failure(f"--gpu-metrics takes at most {MAX_SPEC_BYTES} bytes")
    try:
        return Spec() if text in _BARE_FLAG else _parse_items(text)
    except ValueError:
        raise Failure(f"bad --gpu-metrics value '{text}': give {SPEC_FORMS}") from None


def _parse_items(text: str) -> Spec:
    # DIR is all the rest, commas included.
    head, has_report, report_dir = f",{text}".partition(",report=")
    if has_report and not report_dir:
        raise ValueError
    spec = Spec(report_dir=report_dir or None)
    for item in head.split(",")[1:]:
        if item == "off":
            spec = spec._replace(off=True)
        elif item.startswith("interval="):
            spec = spec._replace(interval_s=parse_interval_s(item.removeprefix("interval=")))
        else:
            raise ValueError
    return spec
