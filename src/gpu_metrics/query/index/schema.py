"""The index's two tables. docs/managers/parquet.md gives them to other programs.

They are STORE/CLUSTER/.index/runs/YYYY-MM-DD.parquet and .../gpus/YYYY-MM-DD.parquet. A file has
the runs whose `counted_at` falls on that day in UTC, and is replaced whole when one of them
changes. So no row supersedes another: a sum over all of a table's files is right as it stands.
Jobs that ran inside another job have that one's `raw_id` as their `parent_id`.

The key `gpu_metrics_schema` of each file's metadata has the version, which is `formats.INDEX`'s.
"""

from typing import get_args, get_type_hints

from gpu_metrics.model.gpu_evidence import GpuEvidence
from gpu_metrics.model.unused import CAUSES, PHASE

VERSION_KEY = "gpu_metrics_schema"
TEXT, NUMBER, INTEGER, FLAG, TIME = "VARCHAR", "DOUBLE", "BIGINT", "BOOLEAN", "TIMESTAMPTZ"

# By cause. They add up to `unused_gpu_hours`. A run without causes has only the last.
CAUSE_COLUMNS = {cause: f"unused_{cause}_gpu_hours" for cause in (*CAUSES[:-1], PHASE, CAUSES[-1])}

# Which run it is, in both tables.
IDENTITY = {
    "run_key": INTEGER,  # a hash that tells runs apart, and joins the tables
    "cluster": TEXT,
    "job_id": TEXT,  # as its users write it, such as 1838_2
    "raw_id": TEXT,
    "restart": INTEGER,
    "array_id": TEXT,
    "parent_id": TEXT,
    "uid": INTEGER,
    "user_name": TEXT,
    "account": TEXT,
    "partition_name": TEXT,
    "qos": TEXT,
    "job_name": TEXT,
    "state": TEXT,
    "source": TEXT,  # parts, record, jobstats or scheduler
    "started_at": TIME,
    "ended_at": TIME,
    "counted_at": TIME,  # its end, or its last reading if that is not known; never null
    "is_stored": FLAG,  # false where only the scheduler knows of it
}

# In `gpus`, the rows of a run add up to its row in `runs`.
AMOUNTS = dict.fromkeys(
    (
        *("gpus", "gpu_hours", "measured_gpu_hours", "idle_gpu_hours", "unused_gpu_hours"),
        *CAUSE_COLUMNS.values(),
        "energy_j",
    ),
    NUMBER,
)
# These do not add up. Weight `util_mean_pct` by `measured_gpu_hours`.
LEVELS = dict.fromkeys(("util_mean_pct", "mem_peak_mib", "mem_peak_pct"), NUMBER)

RUN_DETAILS = {
    "scheduler": TEXT,
    "held_s": NUMBER,
    "unmeasured_gpu_hours": NUMBER,
    "coverage_pct": NUMBER,
    "verdict": TEXT,
    "advice": f"{TEXT}[]",  # the names of the rules that fired
    "user_supplied": FLAG,
    "updated_at": TIME,
    "booking_digest": INTEGER,  # of what accounting said of it, if anything; for `sweep` alone
}

GPU_DETAILS = {
    "node": TEXT,  # null if the run's nodes are not known
    "model": TEXT,
    "uuid": TEXT,
    "gpu_number": INTEGER,  # by which the job's program knew it on its node
    "is_seen": FLAG,  # false in a row that stands for all the GPUs of a node that sent nothing
    # True in one row of a run for each node, model or pair, so that counting them counts runs.
    "is_first_of_node": FLAG,
    "is_first_of_model": FLAG,
    "is_first_of_both": FLAG,
}


def _column_type(hint: type) -> str:
    kind = (*get_args(hint), hint)[0]
    return {bool: FLAG, int: INTEGER, float: NUMBER, str: TEXT}[kind]


# Null where `is_seen` is false.
EVIDENCE = {name: _column_type(hint) for name, hint in get_type_hints(GpuEvidence).items()}

RUNS, GPUS = "runs", "gpus"
OF_ONE_GPU = GPU_DETAILS | AMOUNTS | LEVELS | EVIDENCE
TABLES = {
    RUNS: IDENTITY | AMOUNTS | LEVELS | RUN_DETAILS,
    GPUS: IDENTITY | OF_ONE_GPU,
}
