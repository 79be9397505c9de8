"""What accounting knows of a run's steps, CPU time and memory."""

import re
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base.text import readable
from gpu_metrics.model.steps import longest_steps
from gpu_metrics.model.summary import JobFacts, StepFacts
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import NOT_ENDED, JobRow
from gpu_metrics.schedulers.slurm.client.request import with_submit_line
from gpu_metrics.schedulers.slurm.client.resizes import RESIZING

Printed = dict[str, str]

_FIELDS = (
    "JobIDRaw JobName State Submit Start End ExitCode NodeList AllocTRES TotalCPU TRESUsageInTot "
    "SubmitLine"
)
_INTERACTIVE = re.compile(r"(\S*/)?(salloc\b|srun\b.* --pty\b)")


class Usage(NamedTuple):
    job: Printed
    steps: list[Printed]

    def have_steps_ended(self) -> bool:
        return all(map(_has_ended, self.steps))

    def added_to(self, row: JobRow) -> JobFacts:
        return _facts(row, self.job, self.steps)


def submit_line(row: JobRow) -> str:
    with suppress(SlurmError):
        return ask_usage(row).job["SubmitLine"]
    return ""


def ask_usage(row: JobRow) -> Usage:
    job_id = row.facts.display_id or row.raw_id
    job: Printed = {}
    steps, is_this_run = [], False
    resized_at = [stretch["end"] for stretch in (row.facts.stretches or [])[:-1]]
    # Each run's steps follow its own rows.
    for printed in commands.sacct(_FIELDS.split(), "--duplicates", f"--jobs={job_id}"):
        raw_id, _, step_id = printed["JobIDRaw"].partition(".")
        if not step_id:
            submit = fields.epoch(printed["Submit"])
            is_resized = is_this_run and (
                fields.state(job["State"]) == RESIZING or submit in resized_at
            )
            is_first = submit == row.facts.submit
            is_this_run = raw_id == row.raw_id and (is_first or is_resized)
            job = printed if is_this_run else job
        elif is_this_run:
            steps.append(printed)
    if not job:
        raise SlurmError("accounting does not show the job")
    return Usage(job, steps)


def _has_ended(step: Printed) -> bool:
    return fields.state(step["State"]) not in NOT_ENDED


def _facts(row: JobRow, job: Printed, steps: list[Printed]) -> JobFacts:
    srun_steps = [step for printed in steps if (step := _srun_step(printed, row))]
    facts = row.facts._replace(
        interactive=bool(_INTERACTIVE.match(job["SubmitLine"])),
        request=row.facts.request and with_submit_line(row.facts.request, job["SubmitLine"]),
        steps=longest_steps(srun_steps),
        step_count=len(srun_steps),
    )
    # Accounting loses what was used by the steps that ran on through a resize.
    if facts.stretches:
        return facts
    usages = [fields.tres(step["TRESUsageInTot"]) for step in steps]
    # Without a JobAcctGatherType, Slurm prints a CPU time of zero. So it does until a step ends.
    if not row.has_ended or not all(map(_has_ended, steps)) or not any("cpu" in u for u in usages):
        return facts
    # TotalCPU misses the children of a task that was killed; the polled figure, the last seconds.
    cpu_s = sum(
        max(fields.seconds(step["TotalCPU"]) or 0, fields.seconds(usage.get("cpu", "")) or 0)
        for step, usage in zip(steps, usages, strict=True)
    )
    peak_mib = max(fields.mib(usage.get("mem", "")) or 0 for usage in usages)
    return facts._replace(cpu_used_s=round(cpu_s, 3), host_mem_peak_mib=peak_mib or None)


def _srun_step(printed: Printed, row: JobRow) -> StepFacts | None:
    """None for the batch script, and Slurm's other steps that span the job."""
    step_id, start = printed["JobIDRaw"].partition(".")[2], fields.epoch(printed["Start"])
    if not step_id[:1].isdecimal() or start is None:
        return None
    return StepFacts(
        id=step_id,
        name=readable(printed["JobName"])[:200],
        state=fields.state(printed["State"]),
        exit_code=printed["ExitCode"] if _has_ended(printed) else None,
        start=start,
        end=fields.epoch(printed["End"]),
        nodes=printed["NodeList"],
        gpu_count=fields.gpus(fields.tres(printed["AllocTRES"])) if row.gpus else None,
        overlaps=[],
    )
