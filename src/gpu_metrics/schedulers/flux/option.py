"""The shell option gpu-metrics, in each form that `-o` can give it.

python -m gpu_metrics.schedulers.flux.option
    For the command-line plugin: checks the JSON on standard input.
"""

import json
import sys

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.duration import parse_interval_s
from gpu_metrics.config.spec import SPEC_FORMS, Spec, parse_spec

REFUSED = 3


def spec_of(option: object) -> Spec | None:
    """None for a job without it. flux_plugin/jobtap.c checks the same forms."""
    if option is None:
        return None
    if option in (0, 1):
        return Spec(off=not option)
    try:
        return parse_spec(option) if isinstance(option, str) else _from_table(option)
    except (Failure, ValueError):
        shown = json.dumps(option)[:200]
        raise Failure(f"bad gpu-metrics option {shown}: give {SPEC_FORMS}") from None


def _from_table(table: object) -> Spec:
    """As from -o gpu-metrics.interval=2."""
    if not isinstance(table, dict) or not table.keys() <= {"interval", "report"}:
        raise ValueError
    spec = Spec()
    if "report" in table:
        if not isinstance(table["report"], str):
            raise ValueError
        spec = parse_spec(f"report={table['report']}")
    if "interval" in table:
        spec = spec._replace(interval_s=parse_interval_s(str(table["interval"])))
    return spec


if __name__ == "__main__":
    try:
        spec_of(json.load(sys.stdin))
    except Failure as failure:
        print(json.dumps(str(failure)))
        sys.exit(REFUSED)
