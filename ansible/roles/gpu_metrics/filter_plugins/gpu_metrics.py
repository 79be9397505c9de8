"""Reads what `gpu-metrics install slurm` prints, which is the one judge of what a site needs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

Edit = dict[str, str]

_LINE_INDENT = " " * 7
# By the instruction's text, then its line. Any other instruction is left to a person.
_KINDS = (
    ("call", r"In (.+) on every node, add after the #! line", r".+"),
    ("link", r"On every node, link the hook into ().+", r"ln -s .+"),
    ("setting", r"In (.+), add(?: after the last Prolog= line)?", r"\w+=\S+"),
    ("first_epilog", r"In (.+), add before the first Epilog= line", r"Epilog=\S+"),
    ("flags", r"In (.+), change PrologFlags to", r"PrologFlags=\S+,Alloc"),
    ("plugstack", r"In (.+), add \(creating the file if need be\)", r"include \S+"),
)
_CONF_KINDS = ("setting", "first_epilog", "flags", "plugstack")
_DONE_BY_THE_ROLE = re.compile(r"$|scontrol reconfigure$|systemctl ")
_CONFIGLESS_CACHE = "/run/slurm/conf/"
_MAX_NAMED_HOSTS = 3


def warnings(printed: str) -> list[str]:
    paragraphs = (" ".join(paragraph.split()) for paragraph in printed.split("\n\n"))
    return [paragraph for paragraph in paragraphs if paragraph.startswith("Warning: ")]


def edits(printed: str, is_compute_node: bool, owns_conf: bool) -> list[Edit]:
    """Those that are to be made on the host that printed them."""

    def is_for_this_host(edit: Edit) -> bool:
        if edit["file"].startswith(_CONFIGLESS_CACHE):
            return False
        if edit["kind"] in _CONF_KINDS:
            # A host with no slurm.conf prints the bare name.
            return owns_conf and edit["file"].startswith("/")
        # Only a compute node need have the site's scripts. A call is printed if this host has one.
        return is_compute_node or edit["kind"] == "call"

    return [edit for edit in map(_edit, _instructions(printed)) if is_for_this_host(edit)]


def edits_with_hosts(hosts: list[dict[str, Any]]) -> list[Edit]:
    """Each edit once, with a sentence to show."""
    names: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for host in hosts:
        for edit in host["edits"]:
            names.setdefault(tuple(edit.items()), []).append(host["name"])
    return [_with_sentence(dict(items), where) for items, where in names.items()]


def need_every_node(pending: list[Edit], running_config: str) -> bool:
    """Not so for a host that only catches up with what the running Slurm has."""
    running = {
        (key, word)
        for key, value in re.findall(r"(?m)^(\w+)(?:\[\d+\])? *= (.*)", running_config)
        for word in value.strip().split(",")
    }

    def is_new(edit: Edit) -> bool:
        # A call ends in `|| true`, and Slurm passes over a plugstack include that is missing.
        if edit["kind"] in ("call", "plugstack"):
            return False
        key, _, value = edit["line"].partition("=")
        return (key, value.rpartition(",")[2]) not in running

    return any(map(is_new, pending))


def _instructions(printed: str) -> Iterator[tuple[str, str]]:
    for paragraph in printed.split("\n\n"):
        if number := re.match(r"\d+\. ", paragraph):
            text, _, line = paragraph[number.end() :].partition("\n" + _LINE_INDENT)
            if not _DONE_BY_THE_ROLE.match(line.strip()):
                yield " ".join(text.split()).removesuffix(":"), line.strip()


def _edit(instruction: tuple[str, str]) -> Edit:
    text, line = instruction
    edit = {"kind": "by_hand", "file": "", "text": text, "line": line}
    for kind, text_pattern, line_pattern in _KINDS:
        if (found := re.fullmatch(text_pattern, text)) and re.fullmatch(line_pattern, line):
            edit |= {"kind": kind, "file": found[1]}
    if edit["kind"] == "link":
        edit["hook"], edit["file"] = shlex.split(line)[2:]
    return edit


def _with_sentence(edit: Edit, hosts: list[str]) -> Edit:
    named = ", ".join(hosts[:_MAX_NAMED_HOSTS])
    if len(hosts) > _MAX_NAMED_HOSTS:
        named += f" and {len(hosts) - _MAX_NAMED_HOSTS} more"
    return edit | {"shown": f"({named}) {edit['text']}: {edit['line']}"}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        functions = (warnings, edits, edits_with_hosts, need_every_node)
        return {f"gpu_metrics_{function.__name__}": function for function in functions}
