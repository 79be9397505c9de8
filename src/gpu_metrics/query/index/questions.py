"""Answers from the index and the loose records together. plain_questions.py gives the same ones.

Only the schema's own names are put in a statement's text. Whatever a caller gave is bound.
"""

from collections.abc import Sequence

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import JOULES_PER_KWH
from gpu_metrics.query.index.days import DAY_S, day_of, start_of
from gpu_metrics.query.index.engine import for_python
from gpu_metrics.query.index.reading import Indexes
from gpu_metrics.query.index.schema import (
    AMOUNTS,
    CAUSE_COLUMNS,
    GPUS,
    IDENTITY,
    INTEGER,
    NUMBER,
    RUNS,
    TABLES,
    TEXT,
)
from gpu_metrics.query.records import TEXT_FIELDS, TIME_FIELDS, Record
from gpu_metrics.query.selection import GPU_KEYS, KEY_COLUMNS, TIME_KEYS, Selection, time_label
from gpu_metrics.query.tally import MIB_PER_PCT, Tally

# Every time zone's day begins at a multiple of this.
_QUARTER_HOUR_S = 900
# Rounding may order a few rows otherwise here than in the caller, who makes the last cut.
_SPARE_ROWS = 100

_FULLNESS = f"coalesce(mem_peak_pct, 0) * {MIB_PER_PCT} + coalesce(mem_peak_mib, 0)"
_SUMS = ", ".join(f"fsum({name}) AS {name}" for name in AMOUNTS)
_PEAKS = (
    f"arg_max_null(mem_peak_mib, {_FULLNESS}) AS mem_peak_mib, max(mem_peak_pct) AS mem_peak_pct"
)
_OF_ROWS = (
    f"{_SUMS}, {_PEAKS}, fsum(util_mean_pct * measured_gpu_hours) AS util_pct_hours, "
    "sum(CASE WHEN util_mean_pct IS NOT NULL THEN measured_gpu_hours END) AS util_hours"
)
_OF_GROUPS = (
    f"coalesce(sum(jobs), 0) AS jobs, {_SUMS}, {_PEAKS}, "
    "fsum(util_pct_hours) AS util_pct_hours, fsum(util_hours) AS util_hours"
)
_WITH_MEAN = "*, util_pct_hours / nullif(util_hours, 0) AS util_mean_pct"
_FIRST_ROWS = {
    frozenset({"node"}): "is_first_of_node",
    frozenset({"model"}): "is_first_of_model",
    frozenset(GPU_KEYS): "is_first_of_both",
}

_ENERGY_KWH = f"energy_j / {JOULES_PER_KWH}"
# By field, what a group or a run is sorted by where that is not the column of its name.
_ORDERS = {
    **{name: f"round({name}, 8)" for name in AMOUNTS},
    "energy_j": "round(energy_j, 4)",
    "energy_kwh": f"round({_ENERGY_KWH}, 8)",
    "unused_by_cause": (
        f"CASE WHEN {CAUSE_COLUMNS['cpu']} IS NOT NULL THEN round(unused_gpu_hours, 8) END"
    ),
    "unmeasured_gpu_hours": (
        "round(gpu_hours - least(coalesce(measured_gpu_hours, 0), gpu_hours), 8)"
    ),
    "coverage_pct": "round(100 * coalesce(measured_gpu_hours, 0) / nullif(gpu_hours, 0), 2)",
    "util_mean_pct": "round(util_mean_pct, 2)",
}
_COLUMN_OF_FIELD = {field: column for column, field in (TEXT_FIELDS | TIME_FIELDS).items()}
_RUN_COLUMNS = TABLES[RUNS] | {"idle_now_s": NUMBER}


class IndexQuestions:
    """`sort` is a field of the caller's rows, and `count` how many of the first she wants."""

    def __init__(
        self, indexes: Indexes, loose: list[Record], selection: Selection, settings: Settings
    ) -> None:
        self._indexes, self._engine, self._loose = indexes, indexes.engine, loose
        self._selection, self._settings = selection, settings
        self._period = (selection.since, selection.until)
        self._values: dict[str, object] = {**selection.of_runs(), **selection.of_gpus()}
        self._queries: dict[str, str] = {}
        self._total: Tally | None = None

    def total(self) -> Tally:
        if self._total is None:
            self._group([])
        assert self._total
        return self._total

    def tallies(self, keys: Sequence[str], sort: str, count: int | None) -> tuple[list[Tally], int]:
        """Also how many there are in all."""
        self._group(keys)
        columns = {key: f"by_{key}" for key in keys}
        ties = [_as_tie(key, column) for key, column in columns.items()]
        tallies = self._ask(
            f"SELECT * FROM (SELECT {_WITH_MEAN} FROM tallies) WHERE jobs > 0 "
            + self._first(count, sort, columns, ties)
        )
        for tally in tallies:
            tally |= {key: tally[column] for key, column in columns.items()}
        ((group_count,),) = self._engine.run("SELECT count(*) FROM tallies WHERE jobs > 0")
        return tallies, group_count

    def runs(self, sort: str, count: int | None) -> list[Record]:
        runs = self._rows(RUNS)
        if self._selection.of_gpus():
            runs = f"SELECT * FROM ({runs}) SEMI JOIN ({self._rows(GPUS)}) USING (run_key)"
        ties = ["started_at", "cluster", _as_tie("raw_id", "raw_id")]
        first = self._first(count, sort, _COLUMN_OF_FIELD, ties)
        return self._ask(f"SELECT {for_python(_RUN_COLUMNS)} FROM (SELECT * FROM ({runs}) {first})")

    def suspect_gpus(self) -> list[Record]:
        return self._ask(
            f"SELECT {for_python(TABLES[GPUS])} FROM ({self._rows(GPUS)}) WHERE is_suspect"
        )

    def exposures(self) -> list[Record]:
        by_user = (
            "SELECT cluster, node, uuid, uid, min(model) AS model, count(*) AS runs, "
            "count(*) FILTER (is_first_of_node) AS first_runs, fsum(gpu_hours) AS gpu_hours, "
            f"max(counted_at) AS last_at FROM ({self._rows(GPUS)}) WHERE is_seen "
            "GROUP BY cluster, node, uuid, uid"
        )
        self._ask(f"CREATE OR REPLACE TEMP TABLE exposures AS {by_user}")
        node_runs = "SELECT cluster, node, sum(first_runs) AS node_runs FROM exposures"
        if self._selection.models:
            node_runs = (
                "SELECT cluster, node, count(DISTINCT run_key) AS node_runs "
                f"FROM ({self._rows(GPUS)}) WHERE is_seen"
            )
        return self._ask(
            "SELECT * FROM (SELECT cluster, node, uuid, min(model) AS model, sum(runs) AS runs, "
            "count(*) AS users, coalesce(fsum(gpu_hours), 0) AS gpu_hours, "
            "epoch_us(max(last_at)) / 1e6 AS last_at FROM exposures GROUP BY cluster, node, uuid) "
            "JOIN (SELECT cluster, node, count(DISTINCT uid) AS node_users FROM exposures "
            "GROUP BY cluster, node) USING (cluster, node) "
            f"JOIN ({node_runs} GROUP BY cluster, node) USING (cluster, node)"
        )

    def _group(self, keys: Sequence[str]) -> None:
        """Leaves the table `tallies`, and the total too where that costs no second pass."""
        dividers = frozenset(keys) & frozenset(GPU_KEYS)
        is_of_some_gpus = bool(self._selection.of_gpus())
        if is_of_some_gpus:
            rows, jobs = self._rows(GPUS), "count(DISTINCT run_key)"
        elif dividers:
            rows, jobs = self._rows(GPUS), f"count(*) FILTER ({_FIRST_ROWS[dividers]})"
        else:
            rows, jobs = self._rows(RUNS), "count(*)"
        if set(keys) & set(TIME_KEYS):
            self._load_calendar()
            quarter = f"floor(epoch_us(counted_at) / {_QUARTER_HOUR_S}e6)::BIGINT"
            rows = f"SELECT * FROM ({rows}) JOIN calendar ON quarter_hour = {quarter}"
        values = "".join(f"{_value_of(key)} AS by_{key}, " for key in keys)
        grouping = f"GROUP BY {', '.join(f'by_{key}' for key in keys)}" if keys else ""
        self._ask(
            "CREATE OR REPLACE TEMP TABLE tallies AS "
            f"SELECT {values}{jobs} AS jobs, {_OF_ROWS} FROM ({rows}) {grouping}"
        )
        if not dividers:
            (self._total,) = self._ask(
                f"SELECT {_WITH_MEAN} FROM (SELECT {_OF_GROUPS} FROM tallies)"
            )

    def _rows(self, table: str) -> str:
        """A query for all that the selection has of a table."""
        if table not in self._queries:
            indexed, values = self._indexes.rows(table, self._period)
            self._values |= values
            wanted = self._selection.of_runs()
            if table == RUNS:
                self._engine.load("loose_runs", _RUN_COLUMNS, map(_without_shares, self._loose))
                indexed = f"SELECT *, NULL::{NUMBER} AS idle_now_s FROM ({indexed})"
            else:
                wanted |= self._selection.of_gpus()
                gpus = (
                    {name: run[name] for name in IDENTITY} | share
                    for run in self._loose
                    for share in run["shares"]
                )
                self._engine.load("loose_gpus", TABLES[GPUS], gpus)
            tests = [f"list_contains(${name}, lower(coalesce({name}, '')))" for name in wanted]
            self._queries[table] = (
                f"SELECT * FROM ({indexed} UNION ALL SELECT * FROM loose_{table}) "
                f"WHERE {' AND '.join(tests) or 'true'}"
            )
        return self._queries[table]

    def _load_calendar(self) -> None:
        """By the C library's local time, so that both kinds of answer have the same days."""
        days = {day for index in self._indexes.clusters for day in index.days_within(self._period)}
        days |= {day_of(run["counted_at"]) for run in self._loose}
        self._engine.load(
            "calendar",
            {"quarter_hour": INTEGER} | {f"local_{key}": TEXT for key in TIME_KEYS},
            (
                {"quarter_hour": at // _QUARTER_HOUR_S}
                | {f"local_{key}": time_label(key, at) for key in TIME_KEYS}
                for start in map(start_of, days)
                for at in range(start, start + DAY_S, _QUARTER_HOUR_S)
            ),
        )

    def _first(self, count: int | None, sort: str, columns: dict[str, str], ties: list[str]) -> str:
        if count is None:
            return ""
        self._values["row_count"] = min(count + _SPARE_ROWS, 1 << 31)
        field = sort.lstrip("-+")
        direction = "DESC" if sort.startswith("-") else "ASC"
        order = [f"{self._order_of(field, columns)} {direction} NULLS LAST", *ties]
        return f"ORDER BY {', '.join(order)} LIMIT $row_count"

    def _order_of(self, field: str, columns: dict[str, str]) -> str:
        if field in ("id", "raw_id", "array", "array_id"):
            pieces = rf"regexp_extract_all({columns[field]}, '\d+|\D+')"
            padded = rf"[if(regexp_matches(p, '^\d'), lpad(p, 20, '0'), p) FOR p IN {pieces}]"
            return f"array_to_string({padded}, '')"
        if field == "cost":
            return self._cost()
        plain = {name: name for name in (*_RUN_COLUMNS, "jobs")}
        return (plain | _ORDERS | columns)[field]

    def _cost(self) -> str:
        terms = []
        for price, amount in (("price_per_kwh", _ENERGY_KWH), ("price_per_gpu_hour", "gpu_hours")):
            self._values[price] = getattr(self._settings, price)
            if self._values[price] is not None:
                terms.append(f"${price} * {amount}")
        return f"round({' + '.join(terms) or 'NULL::DOUBLE'}, 6)"

    def _ask(self, sql: str) -> list[Record]:
        return self._engine.records(sql, **self._values)


def _value_of(key: str) -> str:
    if key in TIME_KEYS:
        return f"local_{key}"
    return "coalesce(nullif(array_id, ''), job_id)" if key == "array" else KEY_COLUMNS[key]


def _as_tie(field: str, column: str) -> str:
    return f"length({column}), {column}" if field in ("raw_id", "array") else column


def _without_shares(run: Record) -> Record:
    return {name: run[name] for name in _RUN_COLUMNS}
