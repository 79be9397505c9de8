"""Reads config.yaml. Each fault is one line with the file, the key and what is allowed.

A fault that touches a key which measuring needs is raised. Any other is noted in the settings.
"""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config import yaml_tree
from gpu_metrics.config.duration import (
    DURATION_FORMS,
    INTERVAL_FORMS,
    parse_duration_s,
    parse_interval_s,
)
from gpu_metrics.config.settings import EVERYONE, Settings

CONFIG_VARIABLE = "GPU_METRICS_CONFIG"
_LIST_JOINERS: dict[str, Callable[[list[str]], str]] = {
    "partitions": ",".join,
    "on_summary": shlex.join,
}
# In place of the site's value, the default could measure jobs that the site has excluded, put
# their figures where it does not want them, or change who may read them.
NEEDED_KEYS = frozenset(
    {"mode", "partitions", "store", "store_user", "readers", "state_dir", "schema"}
)
_PRICE_KEYS = frozenset({"price_per_kwh", "price_per_gpu_hour"})
# By difflib's measure, one wrong letter or two swapped in "mode" leave 0.75.
_MISSPELT_FROM_RATIO = 0.75
# hooks/mail gives up on Python after 60 s.
_MAX_MAIL_WAIT_S = 45
_FACTOR_FORMS = "none, or a number such as 0.25"


def _one_of(*words: str) -> tuple[str, Callable[[str], str | None]]:
    def parse(text: str) -> str | None:
        word = words[[word.lower() for word in words].index(text.lower())]
        return None if word == "none" else word

    return " or ".join([", ".join(words[:-1]), words[-1]] if words[1:] else words), parse


def _path(text: str) -> Path:
    if text.startswith("~") or "\0" in text:
        raise ValueError
    return Path(text)


def _absolute_path(text: str) -> Path:
    if not text.startswith("/"):
        raise ValueError
    return _path(text)


def _or_none(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return lambda text: None if text.lower() == "none" else parse(text)


def _factor(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]*)?|\.[0-9]+", text):
        raise ValueError
    return float(text)


def _store_age_s(text: str) -> float:
    """Neither a bare 90 nor 6m, for six months, may empty the store."""
    age_s = parse_duration_s(text)
    if age_s < 86400:
        raise ValueError
    return age_s


def _mail_wait_s(text: str) -> float:
    wait_s = parse_duration_s(text)
    if wait_s > _MAX_MAIL_WAIT_S:
        raise ValueError
    return wait_s


def _command(text: str) -> tuple[str, ...]:
    program, *arguments = shlex.split(text)
    if "\0" in text:
        raise ValueError
    return str(_absolute_path(program)), *arguments


def _name(text: str) -> str:
    is_number_or_switch = re.fullmatch(r"[-+.\d]+|true|false|yes|no|on|off", text, re.IGNORECASE)
    if is_number_or_switch or not text.isprintable():
        raise ValueError
    return text


def _readers(text: str) -> str | None:
    return {"none": None, EVERYONE: EVERYONE}.get(text.lower(), _name(text))


def _partitions(text: str) -> tuple[str, ...] | None:
    names = tuple(re.findall(r"[^,\s]+", text))
    if not names:
        raise ValueError
    return None if [name.lower() for name in names] == ["all"] else names


# For each key: its Settings field, what it allows, and its parser.
_KEYS: dict[str, tuple[str | None, str, Callable[[str], Any]]] = {
    "mode": ("mode", *_one_of("opt-out", "always", "opt-in", "off")),
    "partitions": ("partitions", "all, or a list of partition names", _partitions),
    "report": ("report", *_one_of("flag", "always")),
    "store": ("store", "an absolute path", _absolute_path),
    "state_dir": ("state_dir", "an absolute path", _absolute_path),
    "store_user": ("store_user", "a user name", _name),
    "readers": ("readers", "none, everyone or a group name", _readers),
    "interval": ("interval_s", INTERVAL_FORMS, parse_interval_s),
    "merge_wait": ("merge_wait_s", DURATION_FORMS, parse_duration_s),
    "record_field": ("record_field", *_one_of("AdminComment", "SystemComment", "none")),
    "record_format": ("record_format", *_one_of("gm1", "jobstats")),
    "advice_after": ("advice_after_s", DURATION_FORMS, parse_duration_s),
    "advice_rules": ("advice_rules", "a path, absolute or from this file's folder", _path),
    "templates": ("templates", "a path, absolute or from this file's folder", _path),
    "array_reports": ("array_reports", *_one_of("folder", "beside")),
    "co2_g_per_kwh": ("co2_g_per_kwh", _FACTOR_FORMS, _or_none(_factor)),
    "price_per_kwh": ("price_per_kwh", _FACTOR_FORMS, _or_none(_factor)),
    "price_per_gpu_hour": ("price_per_gpu_hour", _FACTOR_FORMS, _or_none(_factor)),
    "currency": ("currency", "none, or a name such as EUR", _or_none(_name)),
    "on_summary": (
        "on_summary",
        "none, or a program's absolute path and its arguments",
        _or_none(_command),
    ),
    "retention": ("retention_s", "none, or a day or more, such as 365d", _or_none(_store_age_s)),
    "pack_after": ("pack_after_s", "none, or a day or more, such as 30d", _or_none(_store_age_s)),
    "mail_wait": ("mail_wait_s", f"a duration of {_MAX_MAIL_WAIT_S}s or less", _mail_wait_s),
    "schema": (None, *_one_of("1")),
}


def load_settings() -> Settings:
    """The file that GPU_METRICS_CONFIG names, else the site's, else the defaults."""
    if named := os.environ.get(CONFIG_VARIABLE):
        return read_settings(Path(named))
    defaults = Settings()
    return read_settings(defaults.file) if defaults.file.exists() else defaults


def read_settings(file: Path) -> Settings:
    settings = parse_settings(file.read_bytes(), file)
    for fault in settings.faults:
        log.warn_once(fault)
    return settings


def parse_settings(content: bytes, file: Path) -> Settings:
    values: dict[str, Any] = {}
    faults: list[str] = []
    faulty_keys: set[str] = set()

    def note(fault: Failure, names: Iterable[str]) -> None:
        keys = {key for name in names for key in _keys_meant_by(name)}
        if keys & NEEDED_KEYS:
            raise fault from None
        faults.append(str(fault))
        # A cost from only one of two prices would be too low.
        faulty_keys.update(keys, _PRICE_KEYS if keys & _PRICE_KEYS else ())

    tree = yaml_tree.read(content, file, lambda key: note(yaml_tree.repeated(key), [key]))
    for key, value in tree.items():
        try:
            if key not in _KEYS or value not in yaml_tree.NULLS:
                values[key] = _parsed(key, value)
        except Failure as fault:
            note(fault, [key, *_keys_under(value)])
    fields = {
        field: values[key]
        for key, (field, _, _) in _KEYS.items()
        if field and key in values and key not in faulty_keys
    }
    if faulty_keys & {"record_field", "record_format"}:
        # The site may be keeping the default field for something else, or for tools that read JS1.
        faulty_keys.add("record_field")
        fields["record_field"] = None
    return Settings(file=file, faults=tuple(faults), faulty_keys=frozenset(faulty_keys), **fields)


def _parsed(key: yaml_tree.Word, value: yaml_tree.Tree) -> Any:
    if key not in _KEYS:
        raise Failure(f"{key.where}: unknown key '{key}'; the keys are {', '.join(_KEYS)}")
    _, allowed, parse = _KEYS[key]
    try:
        return parse(_as_text(key, value))
    except ValueError:
        raise yaml_tree.bad_value(key, allowed, value) from None


def _keys_meant_by(name: str) -> set[str]:
    """The key that is most like the whole name or, failing that, like each of its words."""
    words = re.findall(r"[a-z0-9]+", name.lower())

    def nearest(text: str) -> list[str]:
        return difflib.get_close_matches(text, _KEYS, n=1, cutoff=_MISSPELT_FROM_RATIO)

    return set(nearest("_".join(words)) or (key for word in words for key in nearest(word)))


def _keys_under(value: yaml_tree.Tree) -> Iterator[str]:
    """Those that a stray indent has put inside another key's value."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _keys_under(item)


def _as_text(key: str, value: yaml_tree.Tree) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list) and key in _LIST_JOINERS:
        return _LIST_JOINERS[key]([_as_text("", item) for item in value])
    raise ValueError
