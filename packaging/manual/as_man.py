"""A man page for gpu-metrics, and one for each of its commands."""

import os
import re
import time
from collections.abc import Iterator

from described import Described, Option, Paragraph

from gpu_metrics import __version__

_MANUAL = "The whole manual is in /usr/share/doc/gpu-metrics/docs."


def man_pages(top: Described) -> Iterator[tuple[str, str]]:
    """Each file's name and text."""
    listed = [Option(f"{_title(each)}(1)", each.summary) for each in top.subcommands]
    yield _page(top, [".SH COMMANDS", *_options(listed)], _MANUAL)
    for command in top.subcommands:
        yield _page(command, list(_subcommands(command)), f"`gpu-metrics`(1). {_MANUAL}")


def _title(command: Described) -> str:
    return command.name.replace(" ", "-")


def _page(command: Described, more: list[str], see_also: str) -> tuple[str, str]:
    made_at = time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH", time.time())))
    day, title = time.strftime("%Y-%m-%d", made_at), _title(command)
    lines = [
        f'.TH {title.upper()} 1 {day} "gpu-metrics {__version__}" "gpu-metrics manual"',
        # Neither hyphenate nor stretch a flag.
        *(".nh", ".ad l"),
        *(".SH NAME", _roff(f"{title} - {command.summary.removesuffix('.')}")),
        *(".SH SYNOPSIS", _roff(f"`{command.usage}`")),
        *(".SH DESCRIPTION", *_paragraphs(command.paragraphs + command.closing)[1:]),
        *([".SH OPTIONS", *_options(command.options)] if command.options else []),
        *more,
        *(".SH SEE ALSO", _roff(see_also)),
    ]
    return f"{title}.1", "\n".join(lines) + "\n"


def _subcommands(group: Described) -> Iterator[str]:
    shared = group.shared_options()
    if shared:
        yield from (".SH OPTIONS THAT MOST COMMANDS SHARE", *_options(shared))
    if group.subcommands:
        yield ".SH COMMANDS"
    for command in group.subcommands:
        yield f".SS {_roff(command.usage)}"
        yield from _paragraphs(command.paragraphs + command.closing)[1:]
        yield from _options([option for option in command.options if option not in shared])
        if note := command.note_on(shared):
            yield from (".PP", _roff(note))


def _paragraphs(paragraphs: list[Paragraph]) -> list[str]:
    lines = []
    for text, is_verbatim in paragraphs:
        lines += [".PP", ".nf", _roff(text), ".fi"] if is_verbatim else [".PP", _roff(text)]
    return lines


def _options(options: list[Option]) -> list[str]:
    return [line for flags, text in options for line in (".TP", _roff(f"`{flags}`"), _roff(text))]


def _roff(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    text = re.sub(r"`([^`]*)`", r"\\fB\1\\fR", text.replace('"', r"\(dq"))
    return re.sub(r"(?m)^(?=\.|$)", r"\\&", text)
