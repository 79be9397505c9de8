"""Jobs and recordings as records with the same fields, and those as CSV."""

from collections.abc import Sequence

from gpu_metrics.model.comparable import Comparable, ComparablePhase, mean_sm_active_pct
from gpu_metrics.model.phases import Progress
from gpu_metrics.model.summary import Totals
from gpu_metrics.report.tables import Record, as_csv

# They follow all others, so that no field of an earlier release moves.
_NEWER_FIELDS = ("verdict", "progress", "phases", "source")


def compared(summary: Comparable) -> Record:
    job, host, footprint = summary["job"], summary["host"], summary["footprint"]
    totals: Record = summary["totals"]
    phases: Sequence[Record] = summary["phases"]
    throttled_s = [gpu["throttled_s"] for gpu in summary["gpus"] if gpu["throttled_s"] is not None]
    return {
        "id": job["display_id"] or job["id"],
        "scheduler": job["scheduler"],
        "cluster": job["cluster"],
        "user": job["user"],
        "name": job["name"],
        "state": job["state"],
        "start": job["start"],
        "held_s": job["held_s"],
        "models": sorted({gpu["name"] for gpu in summary["gpus"] if gpu["name"]}),
        **{field: totals[field] for field in Totals.__annotations__},
        "sm_active_pct": mean_sm_active_pct(summary["gpus"]),
        "throttled_s": max(throttled_s, default=None),
        "cpu_util_pct": host and host["cpu_util_pct"],
        "co2_g": footprint and footprint["co2_g"],
        "cost": footprint and footprint["cost"],
        "currency": footprint and footprint["currency"],
        "advice": [advice["rule"] for advice in summary["advice"]],
        "final": summary["final"],
        "simulated": summary["simulated"],
        "verdict": summary["verdict"] and summary["verdict"]["kind"],
        "progress": summary["progress"],
        "phases": [
            {field: phase[field] for field in ComparablePhase.__annotations__} for phase in phases
        ],
        "source": summary["source"],
    }


def with_same_fields(records: list[Record]) -> list[Record]:
    every = dict.fromkeys(field for record in records for field in record)
    fields = sorted(every, key=lambda field: field in _NEWER_FIELDS)
    return [{field: record.get(field) for field in fields} for record in records]


def comparison_csv(records: list[Record]) -> str:
    """Each figure of a cause, a counter or a phase has a column of its own."""
    apart = ("progress", "phases", "source")
    table = as_csv(records, [field for field in records[0] if field not in apart])
    flat = with_same_fields(list(map(_flattened, records)))
    if "source" in records[0]:
        flat = [{**cells, "source": r["source"]} for cells, r in zip(flat, records, strict=True)]
    if not flat[0]:
        return table
    # Apart, because `as_csv` puts some of its own columns last.
    lines = zip(table.splitlines(), as_csv(flat, list(flat[0])).splitlines(), strict=True)
    return "".join(f"{first},{second}\n" for first, second in lines)


def _flattened(record: Record) -> Record:
    def on_progress(prefix: str, progress: Record | None) -> Record:
        return {
            f"{prefix}progress:{counter}:{field}": figures[field]
            for counter, figures in (progress or {}).items()
            for field in Progress.__annotations__
        }

    by_cause = record.get("unused_by_cause") or {}
    flat = {f"unused:{cause}:gpu_hours": hours for cause, hours in by_cause.items()}
    flat |= on_progress("", record.get("progress"))
    for phase in record.get("phases") or ():
        prefix = f"phase:{phase['name']}:"
        flat |= {prefix + key: phase[key] for key in phase if key not in ("name", "progress")}
        flat |= on_progress(prefix, phase["progress"])
    return flat
