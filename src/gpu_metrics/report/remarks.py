"""What a reader must know to trust the figures: gaps, estimates and faults."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from gpu_metrics.base import units
from gpu_metrics.model.summary import Gpu, JobSummary

_HEADLINE_FIELDS = {
    "util_mean_pct": "utilization",
    "mem_peak_mib": "peak memory",
    "energy_j": "energy",
}
_PLAIN_METHODS = {
    "polled": "polled, so what happened between two readings was not seen",
    "integrated from power": "worked out from readings of power",
}
_MOST_LINES = 12


def remarks(summary: JobSummary, labels: list[str]) -> list[str]:
    labelled = list(zip(summary["gpus"], labels, strict=True))
    lines = []
    if missing := summary["nodes"]["missing"]:
        lines.append(
            f"No figures came from {units.some_of(missing)}: the GPUs there count as held, "
            "but no other figure covers them."
        )
    if partial := summary["nodes"]["partial"]:
        lines.append(f"The figures from {units.some_of(partial)} stop before the job's end.")
    lines += _departures(summary)

    gpus_by_remark = defaultdict(list)
    for gpu, label in labelled:
        for remark in (*_gaps(gpu), *_events(gpu)):
            gpus_by_remark[remark].append(label)
    for remark, some in gpus_by_remark.items():
        is_all = 1 < len(some) == len(summary["gpus"])
        lines.append(f"{'Every GPU' if is_all else units.some_of(some, 4)}: {remark}.")
    if len(lines) > _MOST_LINES:
        left = units.count(len(lines) - _MOST_LINES, "more note")
        lines[_MOST_LINES:] = [f"There are {left} on single GPUs: --format json has their figures."]
    faults = Counter(fault for item in summary["processes"] for fault in item["mps_limit_faults"])
    lines += [
        f"The limit of {units.count(times, 'MPS client')} may not apply: {fault}."
        for fault, times in faults.items()
    ]
    notes = summary["notes"]
    if len(notes) > _MOST_LINES:
        notes = [*notes[:_MOST_LINES], f"--format json has all {len(notes)} notes."]
    return lines + [_with_labels(note, labelled) for note in notes]


def _with_labels(note: str, labelled: list[tuple[Gpu, str]]) -> str:
    """A sampler knows a GPU only by its UUID, and the merge puts the node in front of its note."""
    named = [
        (uuid, f"{gpu['node']}: ", label)
        for gpu, label in labelled
        if (uuid := gpu["uuid"]) and uuid in note
    ]
    # One UUID may be the start of another.
    named.sort(key=lambda each: (-len(each[0]), not note.startswith(each[1])))
    for uuid, lead, label in named:
        note = note.replace(lead + uuid, uuid).replace(uuid, label)
    return note


def _departures(summary: JobSummary) -> list[str]:
    left = set(summary["nodes"]["left"])
    nodes_by_time: dict[float, dict[str, None]] = defaultdict(dict)
    for gpu in summary["gpus"]:
        if gpu["node"] in left:
            nodes_by_time[gpu["held_s"]][gpu["node"]] = None
    return [
        f"{units.some_of(list(nodes))} left the job after {units.duration(held_s)}, and the "
        "GPUs there count only until then."
        for held_s, nodes in sorted(nodes_by_time.items())
    ]


def _gaps(gpu: Gpu) -> Iterator[str]:
    names_by_reason, names_by_method = defaultdict(list), defaultdict(list)
    for field, name in _HEADLINE_FIELDS.items():
        if field in gpu["unavailable"]:
            names_by_reason[gpu["unavailable"][field]].append(name)
        elif field in gpu["estimated"]:
            names_by_method[gpu["estimated"][field]].append(name)
    if method := gpu["estimated"].get("pcie_mib_per_s"):
        names_by_method[method].append("PCIe traffic")
    for method, names in names_by_method.items():
        verb = "are estimates" if names[1:] else "is an estimate"
        yield f"{' and '.join(names)} {verb}: {_PLAIN_METHODS.get(method, method)}"
    for reason, names in names_by_reason.items():
        yield f"{', '.join(names)} unavailable: {reason}"
    activity_s = gpu["activity_measured_s"]
    if activity_s and activity_s < 0.8 * gpu["measured_s"] - 1:
        yield f"the use of its compute units was read for only {units.duration(activity_s)}"
    if rejected := gpu["rejected_readings"]:
        yield f"{units.count(rejected, 'impossible reading')} left out"
    if gpu["number"] is None and gpu["uuid"] and (why := gpu["unavailable"].get("number")):
        yield f"named by UUID, as the number that the program saw is not known: {why}"


def _events(gpu: Gpu) -> Iterator[str]:
    engines = {
        "video encoder": gpu["encoder_pct"],
        "video decoder": gpu["decoder_pct"],
        "JPEG engine": gpu["jpeg_pct"],
        "optical flow engine": gpu["optical_flow_pct"],
    }
    for name, busy_pct in engines.items():
        if busy_pct and busy_pct >= 1:
            yield f"its {name} was {units.percent(busy_pct)} busy, which utilization leaves out"
    for kind, errors in (
        ("corrected", gpu["ecc_corrected"]),
        ("uncorrected", gpu["ecc_uncorrected"]),
    ):
        if errors:
            yield units.count(errors, f"{kind} memory error")
    for code, times in (gpu["xid_errors"] or {}).items():
        yield f"the driver reported {units.count(times, 'error')} with NVIDIA's code Xid {code}"
