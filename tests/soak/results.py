"""What each piece found, in a form that adds up, and the table of all the pieces."""

from collections import Counter

from tests.soak import checks


def result_of(evidence):
    runs = checks.measured_runs(evidence)
    summaries = [summary for run in runs for summary in run.summaries]
    counts = {
        "Jobs": sum(submission.kind.jobs for submission in evidence.submissions.values()),
        "Runs to be measured": len(runs),
        "Runs with figures": sum(map(checks.is_sampled, summaries)),
        "Runs whose figures stop early": sum(bool(each["nodes"]["partial"]) for each in summaries),
        "Runs that lack a node": sum(bool(each["nodes"]["missing"]) for each in summaries),
        "GPU-seconds held": _seconds(summaries, "gpu_hours"),
        "GPU-seconds measured": _seconds(summaries, "measured_gpu_hours"),
        "Runs that Slurm failed while a slurmd was down": sum(
            not checks.has_ended_as_meant(run) for run in evidence.runs
        ),
        "Of those, runs of 0 s with no summary": sum(
            checks.is_unseen_launch(run, evidence) for run in runs
        ),
        "Jobs that slurmctld refused just after a restart": len(
            checks.refused_submissions(evidence)
        ),
        "Claims aged by 15 minutes": evidence.aged_claims,
    }
    faults = Counter(fault["fault"] for fault in evidence.faults)
    return {"counts": counts, "faults": faults, "breaches": checks.breaches(evidence)}


def _seconds(summaries, field):
    return round(3600 * sum(summary["totals"][field] or 0 for summary in summaries))


def table(results):
    counts, faults, breaches = Counter(), Counter(), Counter()
    for result in results:
        counts.update(result["counts"])
        faults.update(result["faults"])
        breaches.update({promise: len(lines) for promise, lines in result["breaches"].items()})
    sections = {"What ran": counts.items(), "Fault": sorted(faults.items())}
    sections["Promise, and its breaches"] = breaches.items()
    return "\n".join(
        f"| {title} | Count |\n|---|---|\n" + "".join(f"| {name} | {n:,} |\n" for name, n in rows)
        for title, rows in sections.items()
    )
