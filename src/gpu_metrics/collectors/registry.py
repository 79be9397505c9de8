"""Collectors and sinks by name: ours, and those of other packages' entry points."""

import inspect
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import yaml

from gpu_metrics.base.errors import Failure, describe, needing_extra
from gpu_metrics.collectors.api import Collector, Sink

_COLLECTOR_MODULES = {
    "gpu_jobs": "gpu_jobs",
    "nvml_monitor": "gpus",
    "resend": "resend",
    "sacct_backfill": "backfill",
    "sacct_publish": "accounting",
    "sacct_running": "accounting",
    "sacctmgr_qos": "settings",
    "sacctmgr_user": "settings",
    "scontrol": "settings",
    "scontrol_config": "settings",
    "slurm_job_monitor": "queue",
    "slurm_monitor": "load",
}
_OURS = {
    "collectors": {name: f"builtin.{file}:{name}" for name, file in _COLLECTOR_MODULES.items()},
    "sinks": {
        "file": "sinks.lines:FileSink",
        "otel": "sinks.otel:OtelSink",
        "stdout": "sinks.lines:StdoutSink",
    },
}


def available(kind: str) -> dict[str, EntryPoint]:
    group = f"gpu_metrics.{kind}"
    return {point.name: point for point in entry_points(group=group)} | {
        name: EntryPoint(name, f"gpu_metrics.collectors.{target}", group)
        for name, target in _OURS[kind].items()
    }


def load_collector(name: str) -> Collector:
    loaded = _load(available("collectors")[name])
    if not isinstance(loaded, Collector):
        raise Failure(f"the collector {name} lacks the decorator @collector")
    return loaded


def open_sink(name: str, settings: list[str]) -> Sink:
    """ValueError for a name or an option that it does not have."""
    sinks = available("sinks")
    if name not in sinks:
        raise ValueError(f"There is no sink '{name}'; give {', '.join(sorted(sinks))}.")
    with needing_extra("otel"):
        make = sinks[name].load() if name == "otel" else _load(sinks[name])
    options, signature = _nested(settings), inspect.signature(make)
    try:
        signature.bind(**options)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "no options"
        raise ValueError(f"The sink {name} takes {known}: {error}.") from None
    sink: Sink = make(**options)
    return sink


def _load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except Exception as error:
        raise Failure(
            f"{point.name} cannot be loaded from {point.value}: {describe(error)}"
        ) from None


def _nested(settings: list[str]) -> dict[str, Any]:
    """a.b=1 becomes {"a": {"b": 1}}."""
    options: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not (key and equals):
            raise ValueError(f"A sink's option is KEY=VALUE, not '{setting}'.")
        *parents, name = key.split(".")
        section = options
        for parent in parents:
            if not isinstance(section := section.setdefault(parent, {}), dict):
                raise ValueError(f"The sink's option {parent} is given twice.")
        # YAML would cut a path at " #", and make a number of 007.
        section[name] = text if name.endswith("path") else _typed(text)
    return options


def _typed(text: str) -> Any:
    try:
        value = yaml.safe_load(text)
    except (yaml.YAMLError, ValueError):
        return text
    return value if isinstance(value, str | int | float | list | dict) else text
