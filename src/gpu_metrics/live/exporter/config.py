"""The AMD Device Metrics Exporter's config.json."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.limited_input import read_limited
from gpu_metrics.live.exporter.names import (
    FIXED_LABELS,
    KNOWN_FIELDS,
    OPTIONAL_LABELS,
    OTHER_LABELS,
)
from gpu_metrics.model.hostlist import expand_ranges

T = TypeVar("T")

MAX_FILE_BYTES = 1 << 20
MAX_CUSTOM_LABELS = 10
# Of the selector, and of the prefix and each custom label, which every series repeats.
MAX_TEXT_CHARS = 1024
_NAME = "[a-zA-Z_][a-zA-Z0-9_]*"
_KINDS = {dict: "an object", list: "a list", str: "text in quotes", int: "a whole number"}


class Config(NamedTuple):
    port: int | None = None
    prefix: str = ""
    indexes: frozenset[int] | None = None
    fields: frozenset[str] = frozenset()  # none means all
    labels: frozenset[str] = frozenset()
    custom_labels: tuple[tuple[str, str], ...] = ()
    remarks: tuple[str, ...] = ()  # on what it asks for and does not get


class _Section:
    """Keys match in any case, as in Go."""

    def __init__(self, content: dict[str, Any], path: str = "") -> None:
        self._content, self._path = dict(content), path

    def take(self, key: str, kind: type[T]) -> T:
        values = [self._content.pop(k) for k in list(self._content) if k.lower() == key.lower()]
        value = values[-1] if values else None
        if value is not None and type(value) is not kind:
            raise ValueError(f"{self._path}{key} must be {_KINDS[kind]}")
        return kind() if value is None else value

    def names(self, key: str) -> list[str]:
        names: list[Any] = self.take(key, list)
        if not all(isinstance(name, str) for name in names):
            raise ValueError(f"{self._path}{key} must be a list of names in quotes")
        return [name.strip().lower() for name in names]

    def unused(self) -> list[str]:
        return [f"{self._path}{key}" for key in self._content]


def read_content(file: Path) -> bytes:
    return read_limited(file, MAX_FILE_BYTES, "the exporter's config")


def parse(content: bytes, file: Path) -> Config:
    try:
        document = json.loads(content)
        if not isinstance(document, dict):
            raise ValueError("it must hold an object, in braces")
        return _config(_Section(document))
    except json.JSONDecodeError as error:
        raise Failure(f"{file}, line {error.lineno}: this is not JSON: {error.msg}") from None
    except UnicodeDecodeError:
        raise Failure(f"{file} is not UTF-8; save it in that encoding") from None
    except RecursionError:
        raise Failure(f"{file}: nested too deeply") from None
    except ValueError as error:
        raise Failure(f"{file}: {error}") from None


def _config(top: _Section) -> Config:
    remarks = []

    def remark(text: str, names: list[str]) -> None:
        if names:
            more = f" and {len(names) - 8} more" if len(names) > 8 else ""
            remarks.append(f"{text}: {', '.join(names[:8])}{more}")

    port = top.take("ServerPort", int)
    if not 0 <= port <= 65535:
        raise ValueError("ServerPort must be from 1 to 65535")
    common = _Section(top.take("CommonConfig", dict), "CommonConfig.")
    prefix = common.take("MetricsFieldPrefix", str)
    _check_length(prefix, "CommonConfig.MetricsFieldPrefix")
    if prefix and not re.fullmatch(_NAME, prefix):
        remark("MetricsFieldPrefix cannot start a metric's name, so there is none", [prefix])
        prefix = ""
    gpu = _Section(top.take("GPUConfig", dict), "GPUConfig.")
    indexes = _indexes(gpu.take("Selector", str))
    fields, labels = gpu.names("Fields"), gpu.names("Labels")
    if fields and KNOWN_FIELDS.isdisjoint(fields):
        raise ValueError("GPUConfig.Fields names no metric that this exporter has")
    remark("Fields that are not exported", [f.upper() for f in fields if f not in KNOWN_FIELDS])
    built_in = {*FIXED_LABELS, *OPTIONAL_LABELS}
    remark("Labels that do not exist", [name.upper() for name in labels if name not in built_in])
    custom = _custom_labels(gpu.take("CustomLabels", dict))
    taken = sorted(custom.keys() & {*built_in, *OTHER_LABELS} - {"cluster_name"})
    remark("CustomLabels that are ignored, since their names are built in", taken)
    remark("keys that have no effect", top.unused() + common.unused() + gpu.unused())
    return Config(
        port or None,
        prefix,
        indexes,
        frozenset(fields),
        frozenset(labels),
        tuple((name, value) for name, value in custom.items() if name not in taken),
        tuple(remarks),
    )


def _indexes(selector: str) -> frozenset[int] | None:
    if not selector.strip():
        return None
    _check_length(selector, "GPUConfig.Selector")
    try:
        # The whole list first, since its length is limited. A range that runs backwards is empty.
        indexes = expand_ranges(selector)
        if all(map(expand_ranges, selector.split(","))):
            return frozenset(map(int, indexes))
    except ValueError:
        pass
    raise ValueError(f'GPUConfig.Selector must be like "0,2-3", not "{selector:.40}"')


def _custom_labels(labels: dict[str, Any]) -> dict[str, str]:
    if len(labels) > MAX_CUSTOM_LABELS:
        raise ValueError(f"GPUConfig.CustomLabels may hold {MAX_CUSTOM_LABELS} labels at most")
    for name, value in labels.items():
        if not re.fullmatch(_NAME, name) or name.startswith("__"):
            raise ValueError(f"GPUConfig.CustomLabels: {name:.40} cannot be a label's name")
        if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
            raise ValueError(f"GPUConfig.CustomLabels: {name:.40} must be text in quotes")
        _check_length(name + value, f"GPUConfig.CustomLabels: {name:.40}")
    return {name.lower(): value for name, value in labels.items()}


def _check_length(text: str, key: str) -> None:
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(f"{key} may have {MAX_TEXT_CHARS:,} characters at most")
