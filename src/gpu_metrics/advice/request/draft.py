"""A request while it is being changed, which remembers what each line replaces."""

import shlex
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.advice.request.changes import Options, Syntax
from gpu_metrics.model.summary import RequestLine


class Held(NamedTuple):
    """What the job was given, and what it used of that."""

    nodes: int
    gpus: int
    cpus: int | None
    used_nodes: int | None
    used_per_node: int | None


class Draft:
    def __init__(self, asked: Options, syntax: Syntax) -> None:
        self.asked, self.options, self._syntax = asked, dict(asked), syntax
        self._displaced: dict[str, list[str]] = {}
        self._reasons: dict[str, str] = {}

    def count(self, option: str) -> int | None:
        value = self.options.get(option, "")
        return int(value) if value.isdecimal() else None

    def put(self, option: str, value: object, *instead_of: str, reason: str = "") -> None:
        """`reason` is for a line that changes only because another does."""
        for other in instead_of:
            if other != option and other in self.options:
                del self.options[other]
                if other in self.asked:
                    self._displaced.setdefault(option, []).append(other)
        self.options[option] = str(value)
        self._reasons[option] = reason

    def put_as_given(self, wanted: Options) -> None:
        for option, value in wanted.items():
            others = (way for way in self._syntax.ways_to_ask(option) if way not in wanted)
            self.put(option, value, *others)

    def lines(
        self, scopes: Mapping[str, str], *, is_script: bool, on_command_line: list[str]
    ) -> list[RequestLine]:
        """Those of `scopes` in that order, and then any other that has changed."""
        lines = []
        for option in dict.fromkeys([*scopes, *self.options]):
            if option not in self.options:
                continue
            value, displaced = self.options[option], self._displaced.get(option, [])
            is_changed = bool(displaced) or value != self.asked.get(option)
            if not is_changed and option not in scopes:
                continue
            replaced = [_spelled(other, self.asked[other]) for other in displaced]
            if option in self.asked and value != self.asked[option]:
                before = self.asked[option]
                replaced.insert(0, _spelled(option, before) if displaced else before)
            remarks = [scopes.get(option), self._reasons.get(option)] if is_changed else []
            if is_script and is_changed and {option, *displaced} & set(on_command_line):
                remarks.append("and on the command line too, which overrides the script")
            text = _spelled(option, value)
            lines.append(
                RequestLine(
                    line=f"{self._syntax.directive} {text}" if is_script else text,
                    option=text,
                    replaces=" ".join(replaced) or None,
                    scope=", ".join(filter(None, remarks or [scopes.get(option)])) or None,
                    is_changed=is_changed,
                )
            )
        return lines


def _spelled(option: str, value: str) -> str:
    if not value:
        return option
    return f"{option}{'=' if option.startswith('--') else ' '}{shlex.quote(value)}"
