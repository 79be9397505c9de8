"""Checks a record that was read from a file against its type, and fills in what is newer.

A format grows by fields that may be null or empty, so an older file is complete without them.
"""

import sys
import types
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from gpu_metrics.base.files import Damaged
from gpu_metrics.marks.wire import MAX_COUNTERS, MAX_PHASES
from gpu_metrics.model import formats, hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.phases import MAX_SPELLS, PhaseSpell
from gpu_metrics.model.series import PackedSeries
from gpu_metrics.model.summary import JobSummary, Timestamp, from_rfc3339, to_rfc3339

Record = TypeVar("Record")
Check = Callable[[Any], Any]
_LONGEST_JOB_S = 1e9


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
    spells_s = [s for gpu in part["gpus"] if gpu["stalls"] for s in gpu["stalls"]["spells_s"]]
    spells_s += part["host"]["transfers_s"] if part["host"] else []
    spells_s += part["idle"]["spells_s"] if part["idle"] else []
    if not all(len(each) == 2 and 0 <= each[0] <= each[1] < _LONGEST_JOB_S for each in spells_s):
        raise Damaged(origin, "is damaged: bad times of a stall or a transfer")
    if part["phases"]:
        _check_phases(part["phases"]["phases"], list(part["phases"]["progress"].values()), origin)
    return part


def conformed_summary(record: object, origin: Path) -> JobSummary:
    summary = conformed(formats.SUMMARY.accept(record, origin), JobSummary, origin)
    _check_phases(summary["phases"], [], origin)
    if summary["idle"] and any(len(spell) != 2 for spell in summary["idle"]["spells_s"]):
        raise Damaged(origin, "is damaged: bad idle.spells_s")
    return summary


def _check_phases(phases: Sequence[Any], progress: list[list[PhaseSpell]], origin: Path) -> None:
    if len(phases) > MAX_PHASES or len(progress) > MAX_COUNTERS:
        raise Damaged(origin, "is damaged: too many phases or counters")
    for spells_s in (*(phase["spells_s"] for phase in phases), *progress):
        are_good = len(spells_s) <= MAX_SPELLS and all(
            len(each) == 3 and -_LONGEST_JOB_S < each[0] <= each[1] < _LONGEST_JOB_S
            for each in spells_s
        )
        if not are_good:
            raise Damaged(origin, "is damaged: bad times of a phase")


@cache
def _check_for(kind: Any) -> Check:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        check = _check_for(arguments[0])
        return lambda value: None if value is None else check(value)
    if kind in (list[float | None], Sequence[float | None]):
        return _series
    if origin is list:
        check = _check_for(arguments[0])
        return lambda value: [] if value is None else [check(item) for item in _as(list, value)]
    if kind == dict[str, str]:
        return _reasons
    if origin is dict:
        check = _check_for(arguments[1])
        return lambda value: {
            sys.intern(key): check(item) for key, item in _as(dict, value).items()
        }
    if origin is Literal:
        return lambda value: _if(value in arguments, value)
    if kind is float:
        return _number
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
    if isinstance(value, PackedSeries):
        return value
    steps = [] if value is None else _as(list, value)
    try:
        return PackedSeries(steps)
    except (TypeError, ValueError, OverflowError):
        # No sampler writes finer than tenths, but the format allows it.
        return [None if step is None else _number(step) for step in steps]


def _reasons(value: Any) -> Any:
    """Most GPUs of a job have the same ones. They share one copy, which nobody may change."""
    _if(set(map(type, _as(dict, value).values())) <= {str}, value)
    return _shared_dict(tuple(value.items()))


@lru_cache(maxsize=64)
def _shared_dict(items: tuple[tuple[str, str], ...]) -> dict[str, str]:
    return {sys.intern(key): sys.intern(text) for key, text in items}


def _number(value: Any) -> Any:
    if type(value) not in (float, int) or not abs(value) <= sys.float_info.max:
        raise _Misfit
    return _shared_number(value)


@lru_cache(maxsize=1 << 12, typed=True)
def _shared_number(number: float) -> float:
    """The GPUs of a job have many figures in common."""
    return number


def _timestamp(value: Any) -> Any:
    try:
        epoch_s = from_rfc3339(_as(str, value))
        # Reports cut the hour out of the text, and call it UTC.
        return sys.intern(value if value.endswith("Z") else to_rfc3339(epoch_s))
    except (ValueError, OverflowError):
        raise _Misfit from None


def _as(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise _Misfit
    return value


def _if(fits: bool, value: Any) -> Any:
    if not fits:
        raise _Misfit
    return value
