"""The text for a scheduler's mail at a job's end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpu_metrics.base.text import printable
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.comparable import mean_busy_pct
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.outliers import error_count
from gpu_metrics.report.shown_advice import shown_advice
from gpu_metrics.report.templating import fill


class MailedReport(NamedTuple):
    runs: list[JobSummary]  # one, unless they are an array's tasks
    array: ArraySummary | None = None


def render_mail(reports: Sequence[MailedReport], awaited: list[str], settings: Settings) -> str:
    """`awaited` are the ids of jobs whose summary did not come."""
    context = {"reports": [_variables(report) for report in reports], "awaited": awaited}
    text = fill("mail.txt.j2", printable_throughout(context, ascii=True), settings.templates_folder)
    return "".join(f"{_harmless(line)}\n" for line in text.splitlines())


def _variables(report: MailedReport) -> dict[str, Any]:
    gpus = [gpu for run in report.runs for gpu in run["gpus"]]
    variables: dict[str, Any]
    if report.array:
        variables = {"nodes": None, "progress": None, "next_request": [], "earlier_runs": []}
        variables |= report.array
    else:
        # A wide job has tens of thousands of each.
        variables = {**report.runs[0], "gpus": [], "processes": []}
        variables["advice"] = shown_advice(report.runs[0])
    return variables | {
        "is_array": report.array is not None,
        "is_from_record": all(run["source"] == "record" for run in report.runs),
        "busy_pct": mean_busy_pct(gpus),
        "faulty_count": sum(bool(error_count(gpu)) for gpu in gpus),
    }


def _harmless(line: str) -> str:
    """Slurm gives the mail program no locale, and so it may mangle anything but ASCII.

    Some take a line that starts with ~ for a command, and a lone dot for the mail's end.
    """
    line = printable(line.expandtabs()).encode("ascii", "backslashreplace").decode()
    return f" {line}" if line.startswith(("~", ".")) else line
