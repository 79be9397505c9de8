"""Signs of trouble: what one run showed on one GPU, and how to say what several showed."""

from collections.abc import Iterator
from statistics import median
from typing import Literal, NamedTuple

from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.base import units
from gpu_metrics.model.gpu_evidence import GpuEvidence
from gpu_metrics.model.summary import Timestamp

Kind = Literal["error", "link_error", "heat", "low_clock", "slow", "slow_first"]

_HEADINGS: dict[Kind, str] = {
    "error": "Hardware errors",
    "link_error": "NVLink errors",
    "heat": "Slowed by heat",
    "low_clock": "A low clock speed",
    "slow": "The slow one",
    "slow_first": "The slow one as the job's first GPU",
}


class Sighting(NamedTuple):
    """One GPU in one run."""

    uuid: str | None
    run: tuple[object, ...]  # tells runs apart
    job: str
    uid: int
    end: Timestamp
    evidence: GpuEvidence


class Sign(NamedTuple):
    kind: Kind
    seen: Sighting
    words: tuple[str, ...] = ()  # which errors, or which kind of slowness
    pct: float = 0


def signs_in(seen: Sighting, book: RuleBook) -> Iterator[Sign]:
    evidence = seen.evidence
    codes = (evidence["xids"] or "").split(",")
    errors = [f"Xid {code}" for code in codes if code in book.serious_xids]
    errors += ["uncorrected memory errors"] if evidence["uncorrected_errors"] else []
    errors += ["a failed GPU"] if evidence["has_failed"] else []
    if errors:
        yield Sign("error", seen, tuple(errors))
    if link_errors := tuple(f"Xid {code}" for code in codes if code in book.link_xids):
        yield Sign("link_error", seen, link_errors)
    if pct := evidence["hot_pct"]:
        yield Sign("heat", seen, pct=pct)
    if pct := evidence["low_clock_pct"]:
        yield Sign("low_clock", seen, pct=pct)
    if (slow_kind := evidence["slow_kind"]) and (pct := evidence["slow_work_pct"]):
        yield Sign("slow_first" if slow_kind == "first" else "slow", seen, (slow_kind,), pct)


def run_count(signs: list[Sign]) -> int:
    return len({sign.seen.run for sign in signs})


def user_count(signs: list[Sign]) -> int:
    return len({sign.seen.uid for sign in signs})


def described(signs: list[Sign], all_runs: int, all_users: int) -> str:
    """Signs of one kind."""
    return (
        f"{_HEADINGS[signs[0].kind]} in {run_count(signs):,} of {units.count(all_runs, 'run')}, "
        f"for {user_count(signs):,} of {units.count(all_users, 'user')}: {_detail(signs)}."
    )


def _detail(signs: list[Sign]) -> str:
    kind = signs[0].kind
    if kind in ("error", "link_error"):
        return units.some_of(sorted({word for sign in signs for word in sign.words}))
    if kind == "heat":
        return f"typically for {_typical(signs)} of the run"
    if kind == "low_clock":
        return f"typically {_typical(signs)} of its peers' speed, or of its own highest"
    starved = [sign for sign in signs if sign.words == ("starved",)]
    busiest = [sign for sign in signs if sign.words != ("starved",)]
    if len(starved) > len(busiest):
        return f"it waited for its CPUs or storage, at {_typical(starved)} of the others' load"
    longer = units.percent(median(sign.pct for sign in busiest) - 100)
    return f"it typically worked {longer} longer than the job's other GPUs"


def _typical(signs: list[Sign]) -> str:
    return units.percent(median(sign.pct for sign in signs))
