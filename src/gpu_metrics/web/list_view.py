"""Which jobs the list shows, and in what order. All of that is in its address."""

from collections.abc import Callable
from typing import Any, NamedTuple

from flask import request, url_for

from gpu_metrics.model.unused import CAUSES, PHASE
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.web import parameters

VERDICTS = {
    "running": "Running",
    "good": "Good",
    "poor": "Poor",
    "failed": "Failed",
    "unknown": "Not judged",
    "unmeasured": "Not measured",
}
SORTS = {
    "newest": "Newest",
    "oldest": "Oldest",
    "unused": "Most unused hours",
    "hours": "Most hours held",
    "least-used": "Lowest share used",
    "most-used": "Highest share used",
    "name": "Name",
}
_TEXTS = ("q", "user", "account", "partition", "model", "node", "advice", "array", "since", "until")
# The value of `user` for everybody's jobs. No account can have that name.
EVERYBODY = "*"
# For the runs that have no account, partition or model.
NO_VALUE = "-"
MOST_CHOSEN = 200


class View(NamedTuple):
    given: dict[str, str]  # the filters and the sort, as the address spells them
    since: float | None
    until: float | None
    page: int
    chosen: list[str]  # the names of the runs that are ticked

    def address(self, **changes: object) -> str:
        """Of the first page, unless `page` is among the changes. None takes a filter away."""
        values: dict[str, Any] = self.given | {"run": self.chosen} | changes
        return url_for("job_list.index", **values)

    def wanted(self, name: str) -> str:
        return "" if self.given[name] == NO_VALUE else self.given[name]

    def matching(self, entries: list[Entry]) -> list[Entry]:
        """By every filter but node and model, which entries do not tell."""
        for test in self._tests():
            entries = list(filter(test, entries))
        return entries

    def _tests(self) -> list[Callable[[Entry], bool]]:
        given, since, until = self.given, self.since, self.until
        words = given.get("q", "").casefold().split()

        def has_words(entry: Entry) -> bool:
            fields = (entry.id, entry.raw_id, entry.name, entry.account, entry.partition)
            found = " ".join(filter(None, (*fields, entry.state))).casefold()
            return all(word in found for word in words)

        def equals(name: str) -> Callable[[Entry], bool]:
            return lambda entry: (getattr(entry, name) or "").lower() == self.wanted(name).lower()

        tests: dict[str, Callable[[Entry], bool]] = {
            "q": has_words,
            "user": lambda entry: given["user"] in (EVERYBODY, entry.user),
            "account": equals("account"),
            "partition": equals("partition"),
            "array": lambda entry: entry.array_id == given["array"],
            "verdict": lambda entry: verdict_of(entry) == given["verdict"],
            "cause": lambda entry: given["cause"] in entry.causes,
            "advice": lambda entry: given["advice"] in entry.savings,
            "since": lambda entry: since is None or entry.counted_at >= since,
            "until": lambda entry: until is None or entry.counted_at < until,
        }
        return [test for name, test in tests.items() if name in given]


def verdict_of(entry: Entry) -> str:
    """One of VERDICTS."""
    if entry.is_running:
        return "running"
    if entry.verdict in (None, "unknown") and entry.unused_gpu_hours is None:
        return "unmeasured"
    return entry.verdict or "unknown"


def requested_view() -> View:
    given = {name: parameters.text(name) for name in _TEXTS} | {
        "verdict": parameters.choice("verdict", VERDICTS),
        "cause": parameters.choice("cause", (*CAUSES, PHASE)),
        "sort": parameters.choice("sort", SORTS),
    }
    chosen = list(dict.fromkeys(request.args.getlist("run")))
    if len(chosen) > MOST_CHOSEN or any(len(name) > parameters.MAX_LENGTH for name in chosen):
        raise parameters.wrong("run", f"a job's id, and given at most {MOST_CHOSEN} times")
    given = {name: value for name, value in given.items() if value.strip()}
    return View(given, *parameters.period(), parameters.page_number(), chosen)
