"""What a summary still tells of its sources, when the file that held them is lost."""

from collections import defaultdict
from typing import Any, cast

from gpu_metrics.model import formats
from gpu_metrics.model.allocation import JobRun
from gpu_metrics.model.host import HostFigures, HostPart
from gpu_metrics.model.idle_spells import IdleSpells
from gpu_metrics.model.job_stalls import spell_of
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart, Process
from gpu_metrics.model.phases import NodePhases, PhaseIdle, PhasePart, shifted
from gpu_metrics.model.stalls import GpuStalls
from gpu_metrics.model.summary import HOUR_S, Gpu, JobFacts, JobProcess, JobSummary, from_rfc3339
from gpu_metrics.model.unused import CAUSE_OF_WAIT, phase_of

NOTE = "Its timelines were lost with a damaged file."
_NO_GROUP = 65534


def parts_from(summary: JobSummary) -> list[NodePart]:
    """With the figures and no timelines. They name no folder for report files."""
    gpus_by_node: dict[str, list[Gpu]] = defaultdict(list)
    for gpu in summary["gpus"]:
        gpus_by_node[gpu["node"]].append(gpu)
    job = summary["job"]
    run = JobRun(
        scheduler=job["scheduler"],
        cluster=job["cluster"],
        id=job["id"],
        restart=job["restart"] or 0,
        user=job["user"],
        uid=job["uid"],
        gid=_NO_GROUP,
        partition=job["partition"],
        nodes=",".join([*gpus_by_node, *summary["nodes"]["missing"]]),
        report_dir=None,
        work_dir=None,
        array_folder=None,
    )
    parts = [_part(summary, run, node, gpus) for node, gpus in gpus_by_node.items()]
    if summary["phases"] or summary["progress"]:
        for index, part in enumerate(parts):
            part["phases"] = _phases(summary, part, index)
    return parts


def facts_from(summary: JobSummary) -> JobFacts:
    """Without the steps, whose figures would need the timelines."""
    job: Any = summary["job"]
    host: Any = summary["host"] or {}
    facts = {name: job[name] for name in JobFacts._fields if name in job}
    facts |= {name: job[name] and from_rfc3339(job[name]) for name in ("submit", "start", "end")}
    staying = sorted({gpu["node"] for gpu in summary["gpus"]} - set(summary["nodes"]["left"]))
    return JobFacts(
        **facts,
        cpus=host.get("cpus"),
        cpu_used_s=host.get("cpu_used_s"),
        host_mem_mib=host.get("mem_allocated_mib"),
        host_mem_peak_mib=host.get("mem_peak_mib"),
        user_supplied=summary["user_supplied"],
        nodes=",".join(staying) if summary["nodes"]["left"] else None,
    )


def _part(summary: JobSummary, run: JobRun, node: str, gpus: list[Gpu]) -> NodePart:
    start = min(from_rfc3339(gpu["measured_from"]) for gpu in gpus)
    prefix = f"{node}: "
    notes = [note.removeprefix(prefix) for note in summary["notes"] if note.startswith(prefix)]
    processes = [process for process in summary["processes"] if process["node"] == node]
    return NodePart(
        schema=formats.PART.version,
        job=run,
        node=node,
        simulated=summary["simulated"],
        final=node not in summary["nodes"]["partial"],
        started_at=start,
        measured_from=start,
        updated_at=max(from_rfc3339(gpu["measured_to"]) for gpu in gpus),
        clock_step_s=None,
        outlived_job=None,
        overran_s=None,
        step_gpus=None,
        phases=None,
        idle=_idle(summary, start),
        gpus=[_gpu_part(gpu, start, processes) for gpu in gpus],
        host=_host_part(summary, node),
        notes=list(dict.fromkeys([*notes, NOTE])),
    )


def _gpu_part(gpu: Gpu, start: float, processes: list[JobProcess]) -> GpuPart:
    by_cause = gpu["unused_s_by_cause"]
    own = [process for process in processes if process["uuid"] == gpu["uuid"]]
    return GpuPart(
        figures=cast(GpuFigures, _fields_of(GpuFigures, gpu)),
        timeline=None,
        processes=[cast(Process, _fields_of(Process, process)) for process in own],
        first_reading_s=from_rfc3339(gpu["measured_from"]) - start,
        last_reading_s=from_rfc3339(gpu["measured_to"]) - start,
        stalls=_stalls(gpu, start),
        waits_s=by_cause and {c: s for c, s in by_cause.items() if c in CAUSE_OF_WAIT},
        idle_by_phase={
            name: PhaseIdle(idle_s=seconds, waits_s={})
            for cause, seconds in (by_cause or {}).items()
            if (name := phase_of(cause))
        },
    )


def _stalls(gpu: Gpu, start: float) -> GpuStalls | None:
    if gpu["stalled_s"] is None:
        return None
    spells = list(map(spell_of, gpu["stalls"]))
    return GpuStalls(
        least_s=0,
        spells_s=[[from_s - start, to_s - start] for from_s, to_s in spells],
        unlisted_s=max(gpu["stalled_s"] - sum(spell.length_s for spell in spells), 0),
        is_under_way=any(stall["is_under_way"] for stall in gpu["stalls"]),
        util_pct=100,
    )


def _idle(summary: JobSummary, start: float) -> IdleSpells | None:
    idle, offset_s = summary["idle"], start - from_rfc3339(summary["job"]["start"])
    return idle and IdleSpells(
        spells_s=[[max(time_s - offset_s, 0) for time_s in spell] for spell in idle["spells_s"]],
        unlisted_max_s=idle["unlisted_max_s"],
        is_under_way=idle["is_under_way"],
    )


def _phases(summary: JobSummary, part: NodePart, index: int) -> NodePhases:
    """Each node that a phase covered gets an equal share of it. The first gets all progress."""
    offset_s = part["measured_from"] - from_rfc3339(summary["job"]["start"])
    phases = []
    for phase in summary["phases"]:
        if index >= phase["node_count"]:
            continue
        share = 1 / phase["node_count"]
        measured_s = share * phase["measured_gpu_hours"] * HOUR_S
        phases.append(
            PhasePart(
                name=phase["name"],
                parent=phase["parent"],
                count=phase["count"],
                skipped_count=0,
                held_s=phase["held_s"],
                spells_s=shifted(phase["spells_s"], -offset_s),
                measured_gpu_s=measured_s,
                util_pct_s=measured_s * (phase["util_mean_pct"] or 0),
                unused_gpu_s=share * (phase["unused_gpu_hours"] or 0) * HOUR_S,
                mem_peak_mib=phase["mem_peak_mib"],
                energy_j=phase["energy_j"] and share * phase["energy_j"],
                progress={name: share * done["count"] for name, done in phase["progress"].items()},
            )
        )
    done = (summary["progress"] or {}).items() if index == 0 else ()
    held_s = summary["job"]["held_s"]
    return NodePhases(
        phases=phases, progress={name: [[0, held_s, each["count"]]] for name, each in done}
    )


def _host_part(summary: JobSummary, node: str) -> HostPart | None:
    for figures in summary["host"]["nodes"] if summary["host"] else ():
        if figures["node"] == node:
            own = cast(HostFigures, _fields_of(HostFigures, figures))
            return HostPart(figures=own, timeline=None, transfers_s=[])
    return None


def _fields_of(kind: type, record: Any) -> dict[str, object]:
    return {name: record[name] for name in kind.__annotations__}
