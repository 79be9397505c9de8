"""Works out what a summary from an earlier release lacks, from the fields that it has."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_metrics.model import formats
from gpu_metrics.model.unused import unused_hours, unused_s
from gpu_metrics.model.verdict import BUILT_IN_GOOD_PCT, failure_of, verdict_of


def read_summary(file: Path) -> Any:
    """It is not yet checked against its type."""
    return completed(formats.SUMMARY.read(file))


def completed(record: Any) -> Any:
    # What is damaged is left for `conform` to name.
    with suppress(TypeError, LookupError, AttributeError, ArithmeticError, ValueError):
        if "unused_gpu_hours" not in record["totals"]:
            _add_unused_time(record)
        if "verdict" not in record:
            _add_verdict(record)
    return record


def _add_unused_time(summary: Any) -> None:
    for gpu in summary["gpus"]:
        gpu["unused_s"] = unused_s(gpu, gpu.get("stalled_s") or 0)
    summary["totals"]["unused_gpu_hours"] = unused_hours(summary["gpus"])


def _add_verdict(summary: Any) -> None:
    job: Any = {"interactive": None, "exit_code": None} | summary["job"]
    advice = [{"headline": None} | item for item in summary["advice"]]
    summary["verdict"] = verdict_of(
        failure_of(job), summary["totals"], advice, summary.get("advice_basis"), BUILT_IN_GOOD_PCT
    )
