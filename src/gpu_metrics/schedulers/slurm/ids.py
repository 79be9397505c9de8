"""Job ids, as Slurm's commands print them."""

import re

from gpu_metrics.schedulers.api import JobName

_NUMBER = "[0-9]{1,10}"
_NAME = re.compile(
    rf"""(?P<job>{_NUMBER})
    (?: _(?P<task>{_NUMBER})
      | _\[(?P<only_task>{_NUMBER})(?:%{_NUMBER})?\]
      | _(?P<tasks>\*|\[[0-9][0-9,:%.-]*\]?)  # squeue and sacct cut a long list short
      | \+(?P<component>{_NUMBER})
    )?
    (?:\.(?P<step>batch|extern|interactive|TBD|{_NUMBER})(?:\+{_NUMBER})?)?""",
    re.VERBOSE,
)
_ID_LIMIT = 1 << 32
# Slurm's mark for no value. It is what %a gives in the file names of a job that is no array.
_NO_VAL = _ID_LIMIT - 2
# The greatest MaxArraySize, and the most components of a heterogeneous job.
_TASK_LIMIT, _COMPONENT_LIMIT = 4_000_001, 128


def parse(text: str) -> JobName | None:
    """Numbers may have zeros in front, as they have in file names made with %4j."""
    found = _NAME.fullmatch(text)
    if not found or int(found["job"]) >= _ID_LIMIT:
        return None
    job_id, task = str(int(found["job"])), found["task"] or found["only_task"]
    name = JobName(job_id, array_id=job_id, step=found["step"])
    if found["component"]:
        return name._replace(id=f"{job_id}+{int(found['component'])}", array_id=None)
    if task and int(task) != _NO_VAL:
        return name._replace(id=f"{job_id}_{int(task)}")
    return name._replace(is_whole_array=bool(found["tasks"]))


def is_possible(job_id: str) -> bool:
    """Asked about any other, Slurm's commands fail, or take it to mean every job or task."""
    number, _, task = job_id.partition("_")
    number, _, component = number.partition("+")
    return (
        0 < int(number) < _NO_VAL
        and int(task or 0) < _TASK_LIMIT
        and int(component or 0) < _COMPONENT_LIMIT
    )
