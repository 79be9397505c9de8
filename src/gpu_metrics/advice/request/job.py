"""From a run's advice to the lines of its next request."""

from gpu_metrics.advice.figures import RuleFigures
from gpu_metrics.advice.request.draft import Held
from gpu_metrics.advice.request.flux import flux_lines
from gpu_metrics.advice.request.slurm import slurm_lines
from gpu_metrics.model.summary import JobSummary, Request, RequestLine

_LINES_BY_SCHEDULER = {"slurm": slurm_lines, "flux": flux_lines}


def next_request(
    summary: JobSummary, request: Request | None, figures: RuleFigures
) -> list[RequestLine]:
    """Where the scheduler has not told of the request, only the lines that change."""

    def count(figure: str) -> int | None:
        return round(figures.numbers.get(figure, 0)) or None

    job, nodes, gpus = summary["job"], count("node_count"), count("gpu_count")
    changes = [advice["change"] for advice in summary["advice"] if advice["change"]]
    if not (changes and nodes and gpus and job["scheduler"] in _LINES_BY_SCHEDULER):
        return []
    held = Held(nodes, gpus, count("cpus"), count("used_node_count"), count("used_per_node"))
    lines = _LINES_BY_SCHEDULER[job["scheduler"]](changes, request, held, job)
    changed = [line for line in lines if line["is_changed"]]
    return lines if changed and request else changed
