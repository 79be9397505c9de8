"""Reads the options in each piece of advice's `change`, and makes one set of them."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import NamedTuple

# By its long name, each option's value. A flag's is empty.
Options = dict[str, str]

# Such as PREPARING_JOB_ID, which the reader is to fill in.
_BLANK = re.compile(r"\b[A-Z_]+_ID\b")


class Syntax(NamedTuple):
    directive: str  # starts a line of a script
    long_names: Mapping[str, str]
    alternatives: tuple[tuple[str, ...], ...]  # the ways to ask for one thing
    exclusion: tuple[str, str]  # the option that keeps away from nodes, and what leads its list

    def ways_to_ask(self, option: str) -> tuple[str, ...]:
        return next((ways for ways in self.alternatives if option in ways), (option,))


def reconciled(changes: Iterable[str], syntax: Syntax) -> Options:
    """A change that contradicts one before it is left out whole: half of it may make no sense."""
    wanted: Options = {}
    excluding, lead = syntax.exclusion
    for change in changes:
        options = _options_in(change, syntax)
        lists = [each.get(excluding, "") for each in (wanted, options)]
        is_joined = all(nodes and nodes.startswith(lead) for nodes in lists)
        if is_joined:
            nodes = (node for each in lists for node in each.removeprefix(lead).split(","))
            options[excluding] = lead + ",".join(dict.fromkeys(nodes))
        contested = (
            way
            for option in options
            for way in syntax.ways_to_ask(option)
            if way in wanted and not (is_joined and way == excluding)
        )
        if all(wanted[way] == options.get(way) for way in contested):
            wanted |= options
    return wanted


def take_count(wanted: Options, option: str) -> int | None:
    """Any other value stays, and goes into the request as it is."""
    return (
        int(wanted.pop(option)) if re.fullmatch(r"[1-9]\d{0,8}", wanted.get(option, "")) else None
    )


def _options_in(change: str, syntax: Syntax) -> Options:
    """None of them, unless it is nothing but options that are ready to use."""
    if _BLANK.search(change) or not change.isprintable():
        return {}
    try:
        words = shlex.split(change.removeprefix(syntax.directive))
    except ValueError:
        return {}
    options: Options = {}
    awaiting = None
    for word in words:
        if found := re.fullmatch(r"(--\w[\w-]*)(?:=(.*))?|(-[A-Za-z])(.*)", word):
            name, value = found[1] or found[3], found[2] or found[4] or ""
            name = syntax.long_names.get(name, name)
            options[name], awaiting = value, None if value else name
        elif awaiting:
            options[awaiting], awaiting = word, None
        else:
            return {}
    return options
