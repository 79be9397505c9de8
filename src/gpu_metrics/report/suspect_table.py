"""The rows of `nodes` for a terminal: a table, and under it the evidence."""

from gpu_metrics.base import units
from gpu_metrics.model.suspect import Suspect
from gpu_metrics.report.columns import aligned, wrap
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.key import key_lines

_COUNTS = ("runs", "users", "error_runs", "hot_runs", "low_clock_runs", "slow_runs")
_HEADINGS = ["RUNS", "USERS", "ERRORS", "HEAT", "CLOCK", "SLOW"]
_KEY = {
    "ERRORS": "Runs with hardware errors. Those that programs cause are left out.",
    "HEAT": "Runs in which heat slowed a GPU for a tenth of the time or more.",
    "CLOCK": "Runs in which a GPU worked at a low clock speed without cause.",
    "SLOW": "Runs in which a GPU seemed to hold up the job's other GPUs.",
}
_LEVEL_KEY = {
    "faulty": "The driver reported a serious error.",
    "suspect": "Different users' jobs show the same trouble.",
    "watch": "There is a sign of trouble, but too little to be sure.",
    "unconfirmed": "The only sign is in figures that one user could have forged.",
    "none": "No sign, or none beyond what users' own programs cause.",
}


def as_table(suspects: list[Suspect], *, by_gpu: bool, ascii: bool) -> str:
    shown = printable_throughout(suspects, ascii=ascii)
    names = ["NODE", "GPU"] if by_gpu else ["NODE"]
    if len({row["cluster"] for row in shown}) > 1:
        names.insert(0, "CLUSTER")
    lines = [
        [*_name(row, names), row["level"], *(f"{row[field]:,}" for field in _COUNTS)]
        for row in shown
    ]
    is_left = [True] * (len(names) + 1) + [False] * len(_COUNTS)
    table = aligned([[*names, "LEVEL", *_HEADINGS], *lines], is_left)
    levels = {row["level"] for row in shown}
    key = _KEY | {level: meaning for level, meaning in _LEVEL_KEY.items() if level in levels}
    evidence = [_evidence(row, names) for row in shown if row["level"] != "none"]
    blocks = [table.rstrip("\n"), "\n".join(key_lines(key)), *evidence]
    return "\n\n".join(blocks) + "\n"


def _name(row: Suspect, names: list[str]) -> list[str]:
    texts = {"CLUSTER": row["cluster"], "NODE": row["node"], "GPU": units.short_uuid(row["uuid"])}
    return [texts[name] for name in names]


def _evidence(row: Suspect, names: list[str]) -> str:
    heading = f"{' '.join(_name(row, names))}: {row['level']}"
    if row["last_seen"]:
        heading += f", last seen {units.minute(row['last_seen'])}"
    jobs = f"Jobs, the newest first: {', '.join(row['jobs'][:6])}"
    jobs += " and more." if row["jobs"][6:] else "."
    return "\n".join([wrap(heading), *(wrap(text, "  - ") for text in [*row["evidence"], jobs])])
