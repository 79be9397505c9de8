"""Reads config.yaml strictly: each fault is one line with the file, the key and what is allowed."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from gpu_metrics.config.duration import (
    DURATION_FORMS,
    INTERVAL_FORMS,
    parse_duration_s,
    parse_interval_s,
)
from gpu_metrics.config.settings import EVERYONE, Settings
from gpu_metrics.errors import Failure

CONFIG_VARIABLE = "GPU_METRICS_CONFIG"
_NULLS = ("", "~", "null")


def _one_of(*words: str) -> tuple[str, Callable[[str], str | None]]:
    def parse(text: str) -> str | None:
        word = words[[word.lower() for word in words].index(text.lower())]
        return None if word == "none" else word

    return " or ".join([", ".join(words[:-1]), words[-1]] if words[1:] else words), parse


def _absolute_path(text: str) -> Path:
    if not text.startswith("/") or "\0" in text:
        raise ValueError
    return Path(text)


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
    return None if names == ("all",) else names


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
    "advice_after": ("advice_after_s", DURATION_FORMS, parse_duration_s),
    "schema": (None, *_one_of("1")),
}


def load_settings() -> Settings:
    """The file that GPU_METRICS_CONFIG names, else the site's, else the defaults."""
    if named := os.environ.get(CONFIG_VARIABLE):
        return read_settings(Path(named))
    defaults = Settings()
    return read_settings(defaults.file) if defaults.file.exists() else defaults


def read_settings(file: Path) -> Settings:
    return parse_settings(file.read_bytes(), file)


def parse_settings(content: bytes, file: Path) -> Settings:
    fields: dict[str, Any] = {"file": file}
    seen = set()
    for key_node, value_node in _pairs(content, file):
        key, where = str(key_node.value), f"{file}, line {key_node.start_mark.line + 1}"
        if key not in _KEYS:
            raise Failure(f"{where}: unknown key '{key}'; the keys are {', '.join(_KEYS)}")
        if key in seen:
            raise Failure(f"{where}: {key} is set twice; keep one")
        seen.add(key)
        field, allowed, parse = _KEYS[key]
        if value_node.value in _NULLS:
            continue
        try:
            value = parse(_as_text(value_node, may_be_list=key == "partitions"))
        except ValueError:
            raise Failure(f"{where}: {key} must be {allowed}, not {_shown(value_node)}") from None
        if field:
            fields[field] = value
    return Settings(**fields)


def _pairs(content: bytes, file: Path) -> list[tuple[yaml.Node, yaml.Node]]:
    # Lines copied from a web page bring no-break spaces, which YAML takes for letters.
    content = content.replace("\N{NO-BREAK SPACE}".encode(), b" ")
    try:
        # Nodes keep their spelling and line. A loader would turn `mode: off` into False.
        top = yaml.compose(content, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise Failure(f"{file}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError as error:
        raise Failure(f"{file}: not UTF-8 text: {' '.join(str(error).split())}") from None
    if top is None or top.value == "":
        return []
    if not isinstance(top, yaml.MappingNode):
        raise Failure(f"{file}: expected lines of `key: value`; the keys are {', '.join(_KEYS)}")
    return list(top.value)


def _as_text(node: yaml.Node, *, may_be_list: bool) -> str:
    if isinstance(node, yaml.ScalarNode):
        return str(node.value).strip()
    if may_be_list and isinstance(node, yaml.SequenceNode):
        return ",".join(_as_text(item, may_be_list=False) for item in node.value)
    raise ValueError


def _shown(node: yaml.Node) -> str:
    if isinstance(node, yaml.ScalarNode):
        return f"'{node.value}'"
    return "this list" if isinstance(node, yaml.SequenceNode) else "a mapping"
