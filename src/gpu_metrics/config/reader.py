"""Reads config.yaml. Each fault is one line with the file, the key and what is allowed.

A fault that touches a key which measuring needs is raised. Any other is noted in the settings.
"""

import difflib
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config import mail, yaml_tree
from gpu_metrics.config.duration import (
    DURATION_FORMS,
    INTERVAL_FORMS,
    parse_duration_s,
    parse_interval_s,
)
from gpu_metrics.config.mail import MAIL_KEYS, MailSettings
from gpu_metrics.config.settings import EVERYONE, Settings

CONFIG_VARIABLE = "GPU_METRICS_CONFIG"
CONFIG_LIMIT = yaml_tree.YamlLimit("a config", max_bytes=64 << 10, max_items=5000)
_LIST_JOINERS: dict[str, Callable[[list[str]], str]] = {
    "partitions": ",".join,
    "on_summary": shlex.join,
    "mail_admins": ",".join,
    "mail_job_domains": ",".join,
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
_FILE_FORMS = "none, or a path, absolute or from this file's folder"
_ADDRESS_FORMS = "none, or an address such as GPU help <help@example.org>"
_MAIL_WORDS = ("mail", "email", "sendmail", "smtp", "digest")
# Such a key's line, and those of a list under it.
_MAIL_LINES = re.compile(rb"(?m)^(?:mail_|smtp_|sendmail)\w*:.*(?:\n[ \t]*- .*)*")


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


def _sendmail(text: str) -> str:
    return "auto" if text.lower() == "auto" else str(_absolute_path(text))


def _smtp_tls(text: str) -> str:
    if text.lower() not in ("auto", "starttls", "implicit", "none"):
        raise ValueError
    return text.lower()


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


# For each key: its Settings field, what it allows, and its parser. Those for sending mail have
# their fields in MailSettings.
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
    "mail_from": (None, _ADDRESS_FORMS, _or_none(mail.parse_named_address)),
    "mail_reply_to": (None, _ADDRESS_FORMS, _or_none(mail.parse_named_address)),
    "mail_domain": (None, "none, or a domain such as example.org", _or_none(mail.parse_domain)),
    "mail_addresses": (None, _FILE_FORMS, _or_none(_path)),
    "mail_job_domains": (None, "any, none, or a list of domains", mail.parse_domains),
    "mail_admins": (None, "none, or a list of addresses", mail.parse_addresses),
    "sendmail": (None, "auto, none, or a program's absolute path", _or_none(_sendmail)),
    "smtp_server": (None, "none, HOST or HOST:PORT", _or_none(mail.parse_server)),
    "smtp_tls": (None, "auto, starttls, implicit or none", _smtp_tls),
    "smtp_ca_file": (None, _FILE_FORMS, _or_none(_path)),
    "smtp_login": (None, "none, or a name in ASCII", _or_none(mail.parse_login)),
    "smtp_password_file": (None, _FILE_FORMS, _or_none(_path)),
    "schema": (None, *_one_of("1")),
}


def load_settings() -> Settings:
    """The file that GPU_METRICS_CONFIG names, else the site's, else the defaults."""
    if named := os.environ.get(CONFIG_VARIABLE):
        return read_settings(Path(named))
    defaults = Settings()
    return read_settings(defaults.file) if defaults.file.exists() else defaults


def read_settings(file: Path) -> Settings:
    settings = parse_settings(CONFIG_LIMIT.content_of(file), file)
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

    tree = _tree(content, file, note)
    for key, value in tree.items():
        try:
            if key not in _KEYS or value not in yaml_tree.NULLS:
                values[key] = _parsed(key, value)
        except Failure as fault:
            note(fault, [key, *_strays(key, value)])
    fields = {
        field: values[key]
        for key, (field, _, _) in _KEYS.items()
        if field and key in values and key not in faulty_keys
    }
    if faulty_keys & {"record_field", "record_format"}:
        # The site may be keeping the default field for something else, or for tools that read JS1.
        faulty_keys.add("record_field")
        fields["record_field"] = None
    fields["mail"] = MailSettings(**{key: values[key] for key in MAIL_KEYS & values.keys()})
    return Settings(file=file, faults=tuple(faults), faulty_keys=frozenset(faulty_keys), **fields)


def _tree(
    content: bytes, file: Path, note: Callable[[Failure, Iterable[str]], None]
) -> yaml_tree.Mapping:
    """An address such as `"GPU help" <help@example.org>` is not valid YAML, and costs only mail."""
    repeated: list[yaml_tree.Word] = []
    try:
        tree = yaml_tree.read(content, file, CONFIG_LIMIT, repeated.append)
    except Failure as fault:
        repeated.clear()
        without_mail = _MAIL_LINES.sub(lambda lines: b"\n" * lines[0].count(b"\n"), content)
        tree = yaml_tree.read(without_mail, file, CONFIG_LIMIT, repeated.append)
        note(fault, MAIL_KEYS)
    for key in repeated:
        note(yaml_tree.repeated(key), [key])
    return tree


def _parsed(key: yaml_tree.Word, value: yaml_tree.Tree) -> Any:
    if key not in _KEYS:
        raise Failure(
            f"{key.where}: unknown key {yaml_tree.quoted(key)}; the keys are {', '.join(_KEYS)}"
        )
    _, allowed, parse = _KEYS[key]
    try:
        return parse(_as_text(key, value))
    except ValueError:
        raise yaml_tree.bad_value(key, allowed, value) from None


def _keys_meant_by(name: str) -> set[str]:
    """The key that is most like the whole name or, failing that, like each of its words."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    if _is_about_mail(name):
        # So `smtp_mode` is not taken for `mode`.
        return set(_nearest("_".join(words), [*MAIL_KEYS, "mail_wait"]) or MAIL_KEYS)
    return set(
        _nearest("_".join(words), _KEYS) or (key for word in words for key in _nearest(word, _KEYS))
    )


def _nearest(text: str, names: Iterable[str]) -> list[str]:
    return difflib.get_close_matches(text, names, n=1, cutoff=_MISSPELT_FROM_RATIO)


def _is_about_mail(name: str) -> bool:
    """Letters may be swapped, as in `stmp`, but not changed, as in `main`."""
    words = re.findall(r"[a-z0-9]+", name.lower())
    return any(sorted(word) == sorted(known) for word in words for known in _MAIL_WORDS)


def _strays(key: str, value: yaml_tree.Tree) -> Iterator[str]:
    """The keys that a stray indent may have put inside this key's value."""
    for inner_key, inner_value in _items_under(value):
        if not _is_about_mail(key):
            yield inner_key
            continue
        # Under `smtp`, `mode: off` is a stray, and `mode: tls` is not.
        with suppress(Failure):
            _parsed(inner_key, inner_value)
            yield inner_key


def _items_under(value: yaml_tree.Tree) -> Iterator[tuple[yaml_tree.Word, yaml_tree.Tree]]:
    if isinstance(value, dict):
        yield from value.items()
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _items_under(item)


def _as_text(key: str, value: yaml_tree.Tree) -> str:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, list) and key in _LIST_JOINERS:
        return _LIST_JOINERS[key]([_as_text("", item) for item in value])
    raise ValueError
