"""Reads the built-in advice.yaml with a site's on top. Each fault is one line with its place."""

import difflib
import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import cast, get_args

from gpu_metrics.advice import conditions, figures
from gpu_metrics.advice.conditions import Condition
from gpu_metrics.advice.rules import ANY_WARNING, Rule, RuleBook, RuleCase
from gpu_metrics.base import log
from gpu_metrics.base.deployables import DEPLOYABLES
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.config import yaml_tree
from gpu_metrics.config.settings import Settings
from gpu_metrics.config.yaml_tree import NULLS, Mapping, Tree, Word, bad_value
from gpu_metrics.model.stalls import BUILT_IN_LIMITS, StallLimits
from gpu_metrics.model.summary import Severity

BUILT_IN = DEPLOYABLES / "etc/advice.yaml"
RULES_LIMIT = yaml_tree.YamlLimit("a file of rules", max_bytes=256 << 10, max_items=20_000)
# Each case holds a copy of its rule.
MAX_CASES = 64
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")

_XID_KEYS = ("serious_xids", "link_xids")
_PCT_KEYS = ("min_coverage_pct", "good_used_pct")
_TOP_KEYS = ("schema", *_PCT_KEYS, "link", "interactive", "stall", *_XID_KEYS, "rules")
_WORDING = ("severity", "headline", "evidence", "remedy", "change", "link")
_CASE_KEYS = ("enabled", "gpus", "job", "concerns", *_WORDING)
_JOB_NAMES = (*figures.JOB_NUMBERS, *figures.JOB_TEXTS)
_GPU_NAMES = (*figures.GPU_NUMBERS, *figures.GPU_TEXTS)


@cache
def site_rules(settings: Settings) -> RuleBook:
    """A site's fault must not cost anybody their report."""
    with failure_told(lambda line: log.warn(f"{line}; the built-in rules are used")):
        return checked_site_rules(settings)
    return _built_in_rules()


def checked_site_rules(settings: Settings) -> RuleBook:
    is_optional = settings.advice_rules == Settings().advice_rules
    file = settings.rules_file
    return _built_in_rules() if is_optional and not file.exists() else read_rules(file)


@cache
def _built_in_rules() -> RuleBook:
    return read_rules(None)


def read_rules(site_file: Path | None) -> RuleBook:
    top = yaml_tree.read(BUILT_IN.read_bytes(), BUILT_IN, RULES_LIMIT)
    schedulers = _schedulers_in(_mapping(top, "rules"))
    if site_file:
        site = yaml_tree.read(RULES_LIMIT.content_of(site_file), site_file, RULES_LIMIT)
        _let_site_wording_win(top, site)
        top = _merged(top, site)
    _allow_only(top, _TOP_KEYS, "key")
    if _text(top, "schema") != "1":
        raise _bad(top, "schema", "1")
    interactive, rules = _mapping(top, "interactive"), _mapping(top, "rules")
    _allow_only(interactive, ("names", "partitions"), "key")
    for key in _XID_KEYS:
        if not all(code.isdecimal() for code in _words(top, key)):
            raise _bad(top, key, "a list of numbers")
    return RuleBook(
        rules=[
            _rule(name, rules, _text(top, "link"), schedulers)
            for name in rules
            if _is_on(rules, name)
        ],
        min_coverage_pct=_pct(top, "min_coverage_pct"),
        good_used_pct=_pct(top, "good_used_pct"),
        interactive_names=_words(interactive, "names"),
        interactive_partitions=_words(interactive, "partitions"),
        stall_limits=_stall_limits(_mapping(top, "stall")),
        serious_xids=_words(top, "serious_xids"),
        link_xids=_words(top, "link_xids"),
    )


def _pct(top: Mapping, key: str) -> float:
    try:
        return conditions.number("_pct", _text(top, key))
    except ValueError:
        raise _bad(top, key, "a number such as 80") from None


def _stall_limits(stall: Mapping) -> StallLimits:
    every = _conditions(stall, BUILT_IN_LIMITS, texts=())
    limits = {}
    for figure in dict.fromkeys(condition.figure for condition in every):
        try:
            limits[figure] = conditions.bounds([each for each in every if each.figure == figure])
        except ValueError:
            raise _bad(stall, figure, f"`any`, or a range {conditions.NUMBER_FORMS}") from None
    return limits


def _schedulers_in(rules: Mapping) -> list[str]:
    """Those that some rule has a line to change for."""
    names: list[str] = []
    for rule in (_mapping(rules, name) for name in rules):
        cases = _mapping(rule, "cases")
        for case in (rule, *(_mapping(cases, name) for name in cases)):
            names += map(str, _mapping(case, "change"))
    return list(dict.fromkeys(names))


def _let_site_wording_win(built_in: Mapping, site: Mapping) -> None:
    """What a site says for a whole rule replaces what the built-in cases say."""
    for name in _mapping(site, "rules"):
        cases = _mapping(_mapping(_mapping(built_in, "rules"), name), "cases")
        for case in cases:
            for key in set(_mapping(_mapping(site, "rules"), name)) & set(_WORDING):
                _mapping(cases, case).pop(key, None)


def _merged(base: Mapping, over: Mapping, *, new_first: bool = False) -> Mapping:
    keys = [*(key for key in over if new_first and key not in base), *base, *over]
    over_keys = {key: key for key in over}
    merged: Mapping = {}
    for key in dict.fromkeys(keys):
        old, new = base.get(key), over.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            new = _merged(old, new, new_first=key == "cases")
        elif new is None or (isinstance(old, dict) and new in NULLS):
            new = base[key]
        # The site's own key, so that a fault is told with the site's line.
        merged[over_keys.get(key, key)] = new
    return merged


def _rule(name: Word, rules: Mapping, site_link: str, schedulers: list[str]) -> Rule:
    rule = _mapping(rules, name)
    _allow_only(rule, (*_CASE_KEYS, "unless", "cases"), "key")
    for other in _words(rule, "unless"):
        if other not in rules and other != ANY_WARNING:
            raise _bad(rule, "unless", "a list of other rules' names")
    cases = _mapping(rule, "cases")
    if len(cases) > MAX_CASES:
        raise Failure(f"{name.where}: {name} may have {MAX_CASES} cases at most")
    for case in cases:
        _allow_only(_mapping(cases, case), _CASE_KEYS, "key")
    whole_cases = {
        case: _merged(rule, _mapping(cases, case)) for case in cases if _is_on(cases, case)
    }
    return Rule(
        name=str(name),
        unless=_words(rule, "unless"),
        cases=[
            _case(*case, site_link, schedulers)
            for case in (whole_cases if cases else {name: rule}).items()
        ],
    )


def _case(name: Word, case: Mapping, site_link: str, schedulers: list[str]) -> RuleCase:
    on_gpus = _conditions(_mapping(case, "gpus"), _GPU_NAMES, figures.GPU_TEXTS)
    on_job = _conditions(_mapping(case, "job"), _JOB_NAMES, figures.JOB_TEXTS)
    if not _text(case, "headline") or not (on_gpus or on_job):
        raise Failure(f"{name.where}: {name} needs a headline, and a condition under gpus or job")
    severity = _text(case, "severity").lower() or "warning"
    if severity not in get_args(Severity):
        raise _bad(case, "severity", "info, warning or critical")
    changes = _mapping(case, "change")
    _allow_only(changes, schedulers, "scheduler")
    of_gpus = (*figures.MATCH_NAMES, *(f"gpu.{figure}" for figure in _GPU_NAMES))
    quotable = (*_JOB_NAMES, *(of_gpus if on_gpus else ()))
    concerns = _text(case, "concerns") or "gpu_hours"
    times = [name for name in quotable if re.fullmatch(r"gpu\..*_s|.*_hours", name)]
    if concerns not in times:
        raise _unknown(_key(case, "concerns").where, "time", concerns, times)
    return RuleCase(
        name=str(name),
        severity=cast(Severity, severity),
        gpu_conditions=on_gpus,
        job_conditions=on_job,
        headline=_wording(case, "headline", quotable).rstrip("."),
        evidence=_wording(case, "evidence", quotable),
        remedy=_wording(case, "remedy", quotable),
        change_by_scheduler={str(key): _wording(changes, key, quotable) for key in changes},
        link=_link(case, site_link),
        concerns=str(concerns),
    )


def _conditions(listed: Mapping, names: Collection[str], texts: Collection[str]) -> list[Condition]:
    _allow_only(listed, names, "figure")
    parsed = []
    for figure in listed:
        is_text = figure in texts
        try:
            parsed += conditions.parse_conditions(
                str(figure), _text(listed, figure), is_text=is_text
            )
        except ValueError:
            forms = conditions.TEXT_FORMS if is_text else conditions.NUMBER_FORMS
            raise _bad(listed, figure, f"`any`, or a condition {forms}") from None
    return parsed


def _wording(mapping: Mapping, key: str, quotable: Collection[str]) -> str:
    text = _text(mapping, key)
    for name in PLACEHOLDER.findall(text):
        if name not in quotable:
            raise _unknown(_key(mapping, key).where, "figure", name, quotable)
    return " ".join(text.split())


def _link(case: Mapping, site_link: str) -> str | None:
    link = _text(case, "link") or site_link
    if isinstance(link, Word) and not re.fullmatch(r"(https?://|mailto:)[^\s<>]+", link):
        raise Failure(
            f"{link.where}: link must start with https://, http:// or mailto:, and have no spaces"
        )
    return str(link) or None


def _is_on(parent: Mapping, name: str) -> bool:
    item = _mapping(parent, name)
    enabled = _text(item, "enabled").lower() or "yes"
    if enabled not in ("yes", "true", "no", "false"):
        raise _bad(item, "enabled", "yes or no")
    return enabled in ("yes", "true")


def _mapping(parent: Mapping, key: str) -> Mapping:
    value = _get(parent, key)
    if not isinstance(value, dict | None):
        raise _bad(parent, key, "indented lines of `key: value`")
    return {} if value is None else value


def _text(parent: Mapping, key: str) -> str:
    value = _get(parent, key)
    if not isinstance(value, str | None):
        raise _bad(parent, key, "text, in quotes if it starts with a brace")
    return value or ""


def _words(parent: Mapping, key: str) -> tuple[str, ...]:
    value = _get(parent, key) or []
    words = re.findall(r"[^,\s]+", value) if isinstance(value, str) else value
    if isinstance(words, dict) or not all(isinstance(word, str) for word in words):
        raise _bad(parent, key, "a list such as [a, b]")
    return tuple(map(str, words))


def _get(parent: Mapping, key: str) -> Tree | None:
    value = parent.get(Word(key))
    return None if value in NULLS else value


def _key(parent: Mapping, key: str) -> Word:
    return next(word for word in parent if word == key)


def _bad(parent: Mapping, key: str, allowed: str) -> Failure:
    return bad_value(_key(parent, key), allowed, parent[Word(key)])


def _allow_only(mapping: Mapping, names: Collection[str], noun: str) -> None:
    for key in mapping:
        if key not in names:
            raise _unknown(key.where, noun, key, names)


def _unknown(where: str, noun: str, name: str, names: Collection[str]) -> Failure:
    if len(names) <= 12:
        return Failure(f"{where}: unknown {noun} '{name}'; the {noun}s are {', '.join(names)}")
    nearest = difflib.get_close_matches(name, names, n=3, cutoff=0)
    return Failure(f"{where}: unknown {noun} '{name}'; the nearest are {', '.join(nearest)}")
