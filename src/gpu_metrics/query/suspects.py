"""The nodes or GPUs that ran jobs in a period, the most suspect first."""

from collections import defaultdict
from typing import NamedTuple

from gpu_metrics.advice.rule_reader import site_rules
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.suspect import Suspect
from gpu_metrics.query.answers import Exposure, SuspectGpuRow
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.signs import Sighting, Sign, signs_in
from gpu_metrics.query.survey import Survey, surveyed
from gpu_metrics.query.suspicion import Unit, ranked


class Suspects(NamedTuple):
    rows: list[Suspect]  # also those whose level is "none"
    gaps: list[str]  # why some jobs may be missing


def suspects(settings: Settings, selection: Selection, by_gpu: bool = False) -> Suspects:
    with surveyed(settings, selection) as survey:
        return suspects_in(survey, settings, by_gpu)


def suspects_in(survey: Survey, settings: Settings, by_gpu: bool = False) -> Suspects:
    """For a caller that has more questions about the same runs."""
    book = site_rules(settings)
    signs: dict[tuple[str, str, str | None], list[Sign]] = defaultdict(list)
    for row in survey.suspect_gpu_rows().rows:
        signs[row["cluster"], row["node"], row["uuid"]] += signs_in(_sighting(row), book)
    exposures, gaps = survey.gpu_exposure()
    gpus, on_node = [], defaultdict(list)
    for each in exposures:
        gpus.append(_gpu(each, signs[each["cluster"], each["node"], each["uuid"]]))
        on_node[each["cluster"], each["node"]].append((each, gpus[-1]))
    nodes = [_node(own) for own in on_node.values()]
    return Suspects(ranked(nodes, gpus if by_gpu else None), gaps)


def _sighting(row: SuspectGpuRow) -> Sighting:
    return Sighting(
        uuid=row["uuid"],
        run=(row["uid"], row["id"], row["restart"], row["start"]),
        job=row["id"],
        uid=row["uid"],
        end=row["end"] or row["start"],
        evidence=row,
    )


def _gpu(exposure: Exposure, signs: list[Sign]) -> Unit:
    return Unit(
        cluster=exposure["cluster"],
        node=exposure["node"],
        uuid=exposure["uuid"],
        model=exposure["model"],
        runs=exposure["runs"],
        users=exposure["users"],
        gpu_hours=exposure["gpu_hours"],
        signs=signs,
    )


def _node(gpus: list[tuple[Exposure, Unit]]) -> Unit:
    """Its model is that of the GPU that most users had."""
    exposure, commonest = max(gpus, key=lambda pair: pair[1].users)
    return commonest._replace(
        uuid=None,
        runs=exposure["node_runs"],
        users=exposure["node_users"],
        gpu_hours=sum(gpu.gpu_hours for _, gpu in gpus),
        signs=[sign for _, gpu in gpus for sign in gpu.signs],
    )
