"""Checks a record that was read from a file against its type, and fills in what is newer.

A format grows by fields that may be null or empty, so an older file is complete without them.
"""

import math
import sys
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from gpu_metrics.base.files import Damaged
from gpu_metrics.model import formats, hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary, Timestamp, from_rfc3339

Record = TypeVar("Record")
Check = Callable[[Any], Any]

_MAX_SHARED_NUMBERS = 1 << 18
_shared_numbers: dict[float | None, float | None] = {}


class _Misfit(Exception):
    """Its arguments are the fields that lead to the value."""


def conformed(record: object, kind: type[Record], origin: Path) -> Record:
    try:
        return cast(Record, _check_for(cast(Any, kind))(record))
    except _Misfit as misfit:
        raise Damaged(origin, f"is damaged: bad or missing {'.'.join(misfit.args)}") from None


def conformed_part(record: object, origin: Path) -> NodePart:
    part = conformed(formats.PART.accept(record, origin), NodePart, origin)
    try:
        hostlist.count(part["job"]["nodes"])
    except ValueError:
        raise Damaged(origin, "is damaged: bad job.nodes") from None
    return part


def conformed_summary(record: object, origin: Path) -> JobSummary:
    return conformed(formats.SUMMARY.accept(record, origin), JobSummary, origin)


@cache
def _check_for(kind: Any) -> Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        check = _check_for(arguments[0])
        return lambda value: None if value is None else check(value)
    if kind == list[float | None]:
        return _series
    if origin is list:
        check = _check_for(arguments[0])
        return lambda value: [] if value is None else [check(item) for item in _as(list, value)]
    if origin is dict:
        check = _check_for(arguments[1])
        return lambda value: {
            sys.intern(key): check(item) for key, item in _as(dict, value).items()
        }
    if origin is Literal:
        return lambda value: _if(value in arguments, value)
    if kind is float:
        return lambda value: _if(type(value) in (int, float) and abs(value) < math.inf, value)
    if kind is Timestamp:
        return _timestamp
    if kind is str:
        return lambda value: sys.intern(_as(str, value))
    if kind in (int, bool):
        return lambda value: _as(kind, value)
    return _fields_check({name: _check_for(hint) for name, hint in get_type_hints(kind).items()})


def _fields_check(checks: dict[str, Check]) -> Check:
    def check_fields(value: Any) -> Any:
        # Fields that this release does not know are kept. All records share our copy of the names.
        record: dict[str, Any] = dict.fromkeys(checks) | _as(dict, value)
        for name, check in checks.items():
            try:
                record[name] = check(record[name])
            except _Misfit as misfit:
                raise _Misfit(name, *misfit.args) from None
        return record

    return check_fields


def _series(value: Any) -> Any:
    """Equal steps share one number. A wide job has tens of millions, with few distinct values."""
    steps = [] if value is None else _as(list, value)
    _if(set(map(type, steps)) <= {float, int, type(None)}, steps)
    try:
        _if(math.isfinite(sum(filter(None, steps))), steps)
    except OverflowError:
        raise _Misfit from None
    if len(_shared_numbers) > _MAX_SHARED_NUMBERS:
        _shared_numbers.clear()
    return list(map(_shared_numbers.setdefault, steps, steps))


def _timestamp(value: Any) -> Any:
    try:
        from_rfc3339(_as(str, value))
    except ValueError:
        raise _Misfit from None
    return value


def _as(kind: type, value: Any) -> Any:
    return _if(type(value) is kind, value)


def _if(fits: bool, value: Any) -> Any:
    if not fits:
        raise _Misfit
    return value
