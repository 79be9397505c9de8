"""What the nodes and the scheduler would have told of a simulated run."""

import uuid
from functools import cache

from gpu_metrics.finish.simulation import programs
from gpu_metrics.finish.simulation.centre import CLUSTER, SICK_GPUS, SimulatedRun
from gpu_metrics.finish.simulation.programs import LoadStretch, Program
from gpu_metrics.finish.simulation.readings import power_w, simulated_gpu, timed
from gpu_metrics.host.stretch import HostStretch, ThreadUse
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import JobRun
from gpu_metrics.model.host import HostPart
from gpu_metrics.model.idle_spells import IdleSpells
from gpu_metrics.model.part import GpuPart, NodePart
from gpu_metrics.model.phases import NodePhases, PhasePart
from gpu_metrics.model.summary import HOUR_S, JobFacts
from gpu_metrics.sampler.host_totals import HostTotals

_CPUS_PER_GPU = 8
_HOST_MIB_PER_GPU = 32_768
_TRANSFER_BYTES_PER_S = 80 << 20
_EXIT_CODES = {"COMPLETED": "0:0", "FAILED": "1:0"}


def facts_of(run: SimulatedRun) -> JobFacts:
    habit = run.habit
    return JobFacts(
        display_id=run.display_id,
        array_id=run.array_id,
        name=habit.name,
        account=habit.account,
        state=run.state,
        submit=run.submit,
        start=run.start,
        end=run.start + run.held_s,
        gpu_count=habit.gpus,
        qos="normal",
        interactive=False,
        time_limit_s=run.held_s if run.state == "TIMEOUT" else round(1.5 * habit.hours * HOUR_S),
        exit_code=_EXIT_CODES.get(run.state, "0:15"),
        cpus=_CPUS_PER_GPU * habit.gpus,
        host_mem_mib=_HOST_MIB_PER_GPU * habit.gpus,
    )


def parts_of(run: SimulatedRun) -> list[NodePart]:
    job = JobRun(
        scheduler="slurm",
        cluster=CLUSTER,
        id=run.job_id,
        restart=run.restart,
        user=run.user,
        uid=run.uid,
        gid=run.uid,
        partition=run.habit.partition.name,
        nodes=",".join(run.nodes),
        report_dir=None,
        work_dir=None,
        array_folder=None,
    )
    program, gpu_count = run.habit.program, run.habit.gpus // len(run.nodes)
    idle_s = [list(spell) for spell, each in timed(program, run.held_s) if each.util_pct == 0]
    return [
        NodePart(
            schema=formats.PART.version,
            job=job,
            node=node,
            simulated=True,
            final=True,
            started_at=run.start,
            measured_from=run.start,
            updated_at=run.start + run.held_s,
            clock_step_s=None,
            outlived_job=None,
            overran_s=None,
            gpus=[_gpu(run, node, place) for place in range(gpu_count)],
            host=_host(program, run.held_s, gpu_count),
            phases=_phases(run, gpu_count),
            idle=IdleSpells(
                spells_s=idle_s, unlisted_max_s=0, is_under_way=program[-1].util_pct == 0
            ),
            step_gpus=None,
            notes=[],
        )
        for node in (run.nodes[:-1] if run.habit.has_silent_node else run.nodes)
    ]


def _gpu(run: SimulatedRun, node: str, place: int) -> GpuPart:
    habit, sickness = run.habit, SICK_GPUS.get((node, place))
    is_held_back = any(
        sick_node in run.nodes and kind == "hot" for (sick_node, _), kind in SICK_GPUS.items()
    )
    program = habit.program
    if habit.working_gpus and place >= habit.working_gpus:
        program = programs.IDLE
    elif is_held_back and program is programs.HEALTHY:
        program = programs.SLOWEST if sickness else programs.WAITING
    gpu = simulated_gpu(program, run.held_s, habit.partition, sickness)
    figures = gpu["figures"].copy()
    figures["uuid"] = f"{figures['uuid']}{uuid.uuid5(uuid.NAMESPACE_DNS, f'{node}.{place}')}"
    figures["number"] = place
    return {**gpu, "figures": figures}


@cache
def _host(program: Program, held_s: int, gpu_count: int) -> HostPart:
    totals = HostTotals()
    for spell, stretch in timed(program, held_s):
        seen = _host_stretch(stretch, spell.length_s, gpu_count)
        totals.add(seen, spell, is_any_gpu_waiting=bool(stretch.wait))
        if stretch.wait == "workers":
            totals.blame(seen.threads[0], gpu_count * spell.length_s / 2)
    return totals.export(has_hidden_processes=False)


def _host_stretch(stretch: LoadStretch, length_s: float, gpu_count: int) -> HostStretch:
    cpus = _CPUS_PER_GPU * gpu_count
    is_loading = stretch.wait == "workers"
    busiest = ThreadUse(100, 100, "python", 1 if is_loading else 0.6, 0, 0, frozenset(range(cpus)))
    return HostStretch(
        length_s=length_s,
        cpus=cpus,
        cores_used=gpu_count * (1 + (stretch.util_pct or 0) / 25),
        unseen_cores=0,
        threads=[busiest],
        blocked_share=0.6 if stretch.wait in ("reading", "writing") else 0,
        read_bytes_per_s=_TRANSFER_BYTES_PER_S * (stretch.wait == "reading"),
        write_bytes_per_s=_TRANSFER_BYTES_PER_S * (stretch.wait == "writing"),
        mem_mib=0.6 * _HOST_MIB_PER_GPU * gpu_count,
        mem_source="cgroup",
        mem_limit_mib=_HOST_MIB_PER_GPU * gpu_count,
        has_mem_limit=True,
        mem_wait_share=0,
        oom_kills=0,
        are_oom_kills_exact=True,
        has_processes=True,
        has_lost_counters=False,
    )


def _phases(run: SimulatedRun, gpu_count: int) -> NodePhases | None:
    phases = []
    for spell, stretch in timed(run.habit.program, run.held_s):
        if stretch.phase:
            gpu_s, util_pct = gpu_count * spell.length_s, stretch.util_pct or 0
            phase = PhasePart(
                name=stretch.phase,
                parent=None,
                count=1,
                skipped_count=0,
                held_s=spell.length_s,
                spells_s=[[*spell, spell.length_s]],
                measured_gpu_s=gpu_s,
                util_pct_s=gpu_s * util_pct,
                unused_gpu_s=gpu_s * (1 - util_pct / 100),
                mem_peak_mib=None,
                energy_j=gpu_s * power_w(stretch, run.habit.partition),
                progress={},
            )
            phases.append(phase)
    return NodePhases(phases=phases, progress={}) if phases else None
