"""How often the cause, the advice and the verdict are right, on made-up jobs of known character.

It prints the table of docs/reference/advice-accuracy.md on standard error. SEED=1 is the one that
the thresholds were set on.
"""

import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from benchmarks.measuring import Row
from tests.causes import jobs
from tests.standin import build_library

SEED = int(os.environ.get("SEED", 2))
VARIATIONS = 3
AT_ONCE = 2
_HEADINGS = ("Jobs", "Verdict right", "Main cause right", "First advice right")


def rows(folder):
    build_library(folder)
    data = jobs.write_data(folder)

    def score(case):
        kind, number = case
        own = folder / f"{kind.__name__}-{number}"
        job, (summary, _) = jobs.run(kind, f"{SEED}.{number}", own, folder, data)
        verdict, warnings = summary["verdict"]["kind"], jobs.warnings(summary)
        is_poor = job.cause is not None
        marks = {
            "Jobs": True,
            "Verdict right": verdict == ("poor" if is_poor else "good"),
            "Main cause right": jobs.main_cause(summary) == job.cause,
            "First advice right": next(iter(warnings), None) == job.rule,
        }
        if not all(marks[name] for name in _HEADINGS if is_poor or "cause" not in name):
            print(
                own.name, verdict, warnings, summary["totals"]["unused_by_cause"], file=sys.stderr
            )
        marks |= {"poor": is_poor, "called good": is_poor and verdict == "good"}
        return kind, Counter(marks | {"warned": not is_poor and bool(warnings)})

    by_kind = {kind: Counter() for kind in jobs.KINDS}
    with ThreadPoolExecutor(AT_ONCE) as pool:
        cases = [(kind, number) for number in range(VARIATIONS) for kind in jobs.KINDS]
        for kind, marks in pool.map(score, cases):
            by_kind[kind] += marks
    print(f"| Kind of job | {' | '.join(_HEADINGS)} |\n|---|--:|--:|--:|--:|", file=sys.stderr)
    for kind, marks in by_kind.items():
        cells = [
            str(marks[name]) if marks["poor"] or "cause" not in name else "" for name in _HEADINGS
        ]
        print(f"| {kind.__name__.replace('_', ' ')} | {' | '.join(cells)} |", file=sys.stderr)
    total = sum(by_kind.values(), Counter())
    poor, right = total["poor"], total["Main cause right"]
    yield Row(
        "Poor jobs whose main cause was found",
        f"{right} of {poor}",
        "",
        "",
        "≥ 90%",
        right >= 0.9 * poor,
    )
    for what, count, among in (
        ("Poor jobs that were called good", total["called good"], poor),
        ("Healthy jobs that got a warning", total["warned"], total["Jobs"] - poor),
    ):
        yield Row(what, f"{count} of {among}", "", "", "none", not count)
