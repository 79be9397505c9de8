"""DuckDB, in this process and within bounds. No other module imports it, and none at its top."""

import importlib.util
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.libc import libc
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.query.index.schema import TIME
from gpu_metrics.store.access import as_store_owner

_SETTINGS = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "preserve_insertion_order": False,
    "memory_limit": "300MiB",
    "max_temp_directory_size": "16GiB",
}
# Each takes its share of the memory, and a login node is shared.
_MOST_THREADS = 2
_MFD_CLOEXEC = 1


class EngineFailure(Failure):
    pass


def is_installed() -> bool:
    return importlib.util.find_spec("duckdb") is not None


class Engine:
    """All values are bound: `$name` in a statement is the keyword of that name."""

    def __init__(self, store: StoreSpec, spill_folder: Path) -> None:
        import duckdb

        self._store, self._error = store, duckdb.Error
        threads = min(len(os.sched_getaffinity(0)), _MOST_THREADS)
        config: Any = _SETTINGS | {"temp_directory": str(spill_folder), "threads": threads}
        # Its threads start here, and a thread reaches files as the one that started it did.
        with as_store_owner(store):
            self._connection = duckdb.connect(config=config)
        self.run("SET enable_progress_bar = false")
        # It goes by path, and a descriptor's number comes again.
        self.run("SET enable_external_file_cache = false")

    def run(self, sql: str, /, **values: object) -> list[tuple[Any, ...]]:
        used = {name: values[name] for name in re.findall(r"\$(\w+)", sql)}
        try:
            with as_store_owner(self._store):
                return self._connection.execute(sql, used).fetchall()
        except self._error as error:
            raise EngineFailure(f"DuckDB failed: {str(error).splitlines()[0]}") from error

    def records(self, sql: str, /, **values: object) -> list[dict[str, Any]]:
        rows = self.run(sql, **values)
        names = [column[0] for column in self._connection.description or ()]
        return [dict(zip(names, row, strict=True)) for row in rows]

    def load(
        self, table: str, columns: Mapping[str, str], records: Iterable[Mapping[str, Any]]
    ) -> None:
        """Through a file in memory: binding many values one by one takes a hundred times longer."""
        self.run(f"CREATE OR REPLACE TEMP TABLE {table} ({typed(columns)})")
        # conda's builds of Python have no os.memfd_create.
        with open(libc.memfd_create(table.encode(), _MFD_CLOEXEC), "wb") as file:
            file.writelines(map(json_line, records))
            file.flush()
            if file.tell():
                path = f"/proc/self/fd/{file.fileno()}"
                self.run(f"INSERT INTO {table} {from_lines(columns)}", lines=path)

    def close(self) -> None:
        with as_store_owner(self._store):
            self._connection.close()


_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def json_line(record: Mapping[str, Any]) -> bytes:
    return f"{_ENCODER.encode(record)}\n".encode()


def typed(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns.items())


def from_lines(columns: Mapping[str, str]) -> str:
    """A query for the records in the file `$lines`, whose times are epoch seconds."""
    read = ", ".join(f"{n}: '{'DOUBLE' if kind == TIME else kind}'" for n, kind in columns.items())
    chosen = ", ".join(
        f"to_timestamp({name}) AS {name}" if kind == TIME else name
        for name, kind in columns.items()
    )
    return (
        f"SELECT {chosen} FROM read_json($lines, format = 'newline_delimited', "
        f"compression = 'uncompressed', hive_partitioning = false, columns = {{{read}}})"
    )


def for_python(columns: Mapping[str, str]) -> str:
    """The columns, with times as epoch seconds."""
    return ", ".join(
        f"epoch_us({name}) / 1e6 AS {name}" if kind == TIME else name
        for name, kind in columns.items()
    )


def from_files(columns: Mapping[str, str], paths: list[str], parameter: str) -> str:
    """A query for the Parquet files that will be bound to that parameter. There may be none."""
    if paths:
        files = f"read_parquet(${parameter}, hive_partitioning = false)"
        return f"SELECT {', '.join(columns)} FROM {files}"
    nulls = ", ".join(f"NULL::{kind} AS {name}" for name, kind in columns.items())
    return f"SELECT {nulls} WHERE false"
