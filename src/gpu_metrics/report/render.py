"""Reports, from the Jinja2 files in templates/."""

import json
import locale
from functools import cache
from typing import Any

import jinja2

from gpu_metrics.deployables import DEPLOYABLES
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.report import strips, units
from gpu_metrics.report.remarks import remarks
from gpu_metrics.text import printable

TEXT_CELLS = 24
HTML_CELLS = 96
FORMATS = ("text", "json", "html")


def render(form: str, summary: JobSummary, parts: list[NodePart], *, ascii: bool = False) -> str:
    if form == "json":
        return json.dumps(summary, indent=2) + "\n"
    template, cells = {
        "text": ("report.txt.j2", TEXT_CELLS),
        "html": ("report.html.j2", HTML_CELLS),
    }[form]
    gpu_strips = strips.utilization_strips(parts, summary["job"]["held_s"], cells)
    gpus_by_node: dict[str, list[Any]] = {}
    for gpu, strip in zip(summary["gpus"], gpu_strips, strict=True):
        gpus_by_node.setdefault(gpu["node"], []).append({**gpu, "strip": strip})
    return _fill(
        template,
        **summary,
        gpus_by_node=list(gpus_by_node.items()),
        remarks=remarks(summary),
        blocks=strips.ASCII_BLOCKS if ascii else strips.BLOCKS,
    )


def render_for_terminal(form: str, summary: JobSummary, parts: list[NodePart]) -> str:
    return render(form, summary, parts, ascii=locale.nl_langinfo(locale.CODESET) != "UTF-8")


def render_closing_lines(job_id: str, summary: JobSummary, parts: list[NodePart]) -> str:
    covered_nodes = [part["node"] for part in parts]
    return _fill("closing.txt.j2", **summary, job_id=job_id, covered_nodes=covered_nodes)


def _fill(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(_printable_throughout(context))


def _printable_throughout(value: Any) -> Any:
    """Done to the data, so that no template can forget it."""
    if isinstance(value, str):
        return printable(value)
    if isinstance(value, dict):
        return {key: _printable_throughout(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable_throughout(item) for item in value]
    return value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DEPLOYABLES / "templates"),
        autoescape=jinja2.select_autoescape(["html.j2"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    filters = (
        *(units.celsius, units.count, units.duration, units.energy, units.gpu_time, units.memory),
        *(units.percent, units.short_uuid, units.some_of, units.watts, strips.sparkline),
    )
    environment.filters.update({show.__name__: show for show in filters})
    return environment
