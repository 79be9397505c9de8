"""Reads policy.yaml. Any fault stops the whole policy, with one line that names the key."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.config import yaml_tree
from gpu_metrics.config.duration import parse_duration_s
from gpu_metrics.config.settings import Settings
from gpu_metrics.config.yaml_tree import Tree, Word
from gpu_metrics.policy.decision import Rules

SIGNALS = ("USR1", "USR2", "TERM", "INT", "HUP", "URG", "XCPU")
_DAY_S = 86400.0
_MAX_DURATION_S = 36500 * _DAY_S
POLICY_LIMIT = yaml_tree.YamlLimit("a policy", max_bytes=1 << 20, max_items=100_000)
MAX_PARTITIONS = 1000


class Exempt(NamedTuple):
    users: frozenset[str] = frozenset()  # names or uids
    accounts: frozenset[str] = frozenset()
    qos: frozenset[str] = frozenset()
    reservations: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()


class Policy(NamedTuple):
    file: Path
    enforce: bool = False
    max_cancels: int = 10
    max_keep_s: float = _DAY_S
    log_retention_s: float = 365 * _DAY_S
    exempt: Exempt = Exempt()
    # By partition, or None for any other, and by whether the job is interactive.
    rules: Mapping[tuple[str | None, bool], Rules] = MappingProxyType(
        {(None, False): Rules(), (None, True): Rules()}
    )

    def rules_for(self, partition: str | None, *, interactive: bool) -> Rules:
        return self.rules.get((partition, interactive), self.rules[None, interactive])

    def exemption(
        self,
        *,
        user: str,
        uid: int,
        account: str | None,
        qos: str | None,
        partition: str | None,
        reservation: str | None = None,
    ) -> str | None:
        """Such as `account ops`. Slurm takes accounts and QOS in any case, so case is ignored."""
        exempt = self.exempt
        for noun, name, names in (
            ("user", user, exempt.users),
            ("user", str(uid), exempt.users),
            ("account", account, exempt.accounts),
            ("QOS", qos, exempt.qos),
            ("reservation", reservation, exempt.reservations),
            ("partition", partition, exempt.partitions),
        ):
            if name and name.lower() in names:
                return f"{noun} {name}"
        return None


def _duration_s(text: str) -> float:
    """A bare 2, meant as hours, must not cancel jobs after two seconds."""
    if not (text == "0" or text[-1:].isalpha()) or parse_duration_s(text) > _MAX_DURATION_S:
        raise ValueError
    return parse_duration_s(text)


def _at_least(least_s: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if _duration_s(text) < least_s:
            raise ValueError
        return _duration_s(text)

    return parse


def _threshold_s(text: str) -> float | None:
    return None if text.lower() == "none" else _at_least(1)(text)


def _signal(text: str) -> str | None:
    name = text.upper().removeprefix("SIG")
    return None if name == "NONE" else SIGNALS[SIGNALS.index(name)]


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,6}", text):
        raise ValueError
    return int(text)


_DURATION = "a duration with its unit, such as 30m"
_THRESHOLD = "none, or a duration of 1s or more with its unit, such as 2h"
# For each key: its field, what it allows, and its parser.
_Keys = dict[str, tuple[str | None, str, Callable[[str], Any]]]
_RULE_KEYS: _Keys = {
    "warn_after": ("warn_after_s", _THRESHOLD, _threshold_s),
    "cancel_after": ("cancel_after_s", _THRESHOLD, _threshold_s),
    "start_grace": ("start_grace_s", _DURATION, _duration_s),
    "signal": ("signal", f"none or one of {', '.join(SIGNALS)}", _signal),
    "signal_wait": ("signal_wait_s", _DURATION, _duration_s),
    "hung_warn_after": ("hung_warn_after_s", _THRESHOLD, _threshold_s),
    "hung_cancel_after": ("hung_cancel_after_s", _THRESHOLD, _threshold_s),
    "unused_gpus_warn_after": ("unused_gpus_warn_after_s", _THRESHOLD, _threshold_s),
}
_SITE_KEYS: _Keys = {
    "schema": (None, "1", ["1"].index),
    "enforce": ("enforce", "true or false", lambda t: bool(["false", "true"].index(t.lower()))),
    "max_cancels": ("max_cancels", "a whole number, such as 10", _count),
    "max_keep": ("max_keep_s", _DURATION, _duration_s),
    "log_retention": ("log_retention_s", "a day or more, such as 365d", _at_least(_DAY_S)),
}


def policy_file(settings: Settings) -> Path:
    return settings.file.with_name("policy.yaml")


def load_policy(settings: Settings) -> Policy | None:
    """None if the site has none."""
    file = policy_file(settings)
    try:
        return parse_policy(POLICY_LIMIT.content_of(file), file)
    except FileNotFoundError:
        return None


def parse_policy(content: bytes, file: Path) -> Policy:
    top = yaml_tree.read(content, file, POLICY_LIMIT)
    _refuse_others(top, [*_SITE_KEYS, *_RULE_KEYS, "exempt", "interactive", "partitions"])
    interactive = _section(top, "interactive", _RULE_KEYS)
    rules: dict[tuple[str | None, bool], Rules] = {
        (None, False): _rules([top], ""),
        (None, True): _rules([top, interactive], " for interactive jobs"),
    }
    partitions = _section(top, "partitions")
    if len(partitions) > MAX_PARTITIONS:
        raise Failure(f"{file} is too large for a policy: over {MAX_PARTITIONS:,} partitions")
    for name in partitions:
        own = _section(partitions, name, [*_RULE_KEYS, "interactive"])
        layers = [top, own, interactive, _section(own, "interactive", _RULE_KEYS)]
        rules[str(name), False] = _rules(layers[:2], f" in partition {name}")
        rules[str(name), True] = _rules(layers, f" for interactive jobs in partition {name}")
    lists = _section(top, "exempt", Exempt._fields)
    exempt = Exempt(**{key: _names(key, value) for key, value in lists.items()})
    return Policy(file, exempt=exempt, rules=rules, **_fields(top, _SITE_KEYS))


def _refuse_others(mapping: yaml_tree.Mapping, keys: Iterable[str]) -> None:
    for key in mapping:
        if key not in keys:
            raise Failure(f"{key.where}: unknown key '{key}'; the keys here are {', '.join(keys)}")


def _section(
    parent: yaml_tree.Mapping, name: str, keys: Iterable[str] | None = None
) -> yaml_tree.Mapping:
    for key, value in parent.items():
        if key == name and value not in yaml_tree.NULLS:
            if not isinstance(value, dict):
                raise yaml_tree.bad_value(key, "lines of `key: value`", value)
            _refuse_others(value, value if keys is None else keys)
            return value
    return {}


def _fields(mapping: yaml_tree.Mapping, keys: _Keys) -> dict[str, Any]:
    fields = {}
    for key, value in mapping.items():
        if key in keys:
            field, allowed, parse = keys[key]
            try:
                parsed = parse(value if isinstance(value, str) else "")
            except ValueError:
                raise yaml_tree.bad_value(key, allowed, value) from None
            if field:
                fields[field] = parsed
    return fields


def _rules(layers: list[yaml_tree.Mapping], scope: str) -> Rules:
    """A later layer's keys replace an earlier one's."""
    rules = Rules()
    for layer in layers:
        fields = _fields(layer, _RULE_KEYS)
        for prefix in ("", "hung_"):
            # A layer that turns warnings off thereby turns off the cancels that it inherits.
            if fields.get(f"{prefix}warn_after_s", 0) is None:
                fields.setdefault(f"{prefix}cancel_after_s", None)
        rules = rules._replace(**fields)
    for prefix, (warn_after_s, cancel_after_s) in (
        ("", rules.thresholds_s("idle")),
        ("hung_", rules.thresholds_s("hung")),
    ):
        if cancel_after_s is not None and cancel_after_s <= (warn_after_s or cancel_after_s):
            warn, cancel = f"{prefix}warn_after", f"{prefix}cancel_after"
            last = [key for layer in layers for key in layer if key in (warn, cancel)][-1]
            raise Failure(
                f"{last.where}: {warn} must be set, and be shorter than {cancel}{scope}, "
                "because a warning always comes first"
            )
    return rules


def _names(key: Word, value: Tree) -> frozenset[str]:
    items = value if isinstance(value, list) else [] if value in yaml_tree.NULLS else [value]
    words = [item for item in items if isinstance(item, str)]
    if len(words) < len(items):
        raise yaml_tree.bad_value(key, "a list of names", value)
    # As in config.yaml, `a, b` is a list too. Taken for one name, it would exempt nobody.
    names = [name for word in words for name in (word, *re.findall(r"[^,\s]+", word))]
    return frozenset(name.lower() for name in names)
