"""docs/reference/commands.md."""

import re
import textwrap
from collections.abc import Iterator

from described import Described, Option, Paragraph

_OPENING = """\
# Commands

This page lists every command of gpu-metrics with its options, for when you know what you want to
do and need the exact spelling. `gpu-metrics COMMAND --help` prints the same text, and so does
`man gpu-metrics-COMMAND` where the deb or the RPM is installed. The [glossary](../glossary.md)
explains the words that are particular to gpu-metrics.

A DURATION is a number with a unit, such as `90s`, `30m`, `12h` or `7d`.

<!-- `make reference` writes this page from the commands' own help texts. Edit those. -->"""


def reference(top: Described) -> str:
    blocks = [_OPENING, _contents(top), "## gpu-metrics", *_body(top, [])]
    for command in top.subcommands:
        blocks += [f"## {command.name}", *_body(command, [])]
        shared = command.shared_options()
        if command.subcommands:
            blocks.append(_contents(command))
        if shared:
            blocks += ["Most of those commands share these options.", _table(shared)]
        for subcommand in command.subcommands:
            blocks += [f"### {subcommand.name}", *_body(subcommand, shared)]
    return "\n\n".join(blocks) + "\n"


def _contents(group: Described) -> str:
    rows = [
        f"| [`{each.name.split()[-1]}`](#{each.name.replace(' ', '-')}) | {_cell(each.summary)} |"
        for each in group.subcommands
    ]
    return "\n".join(["| Command | What it does |", "|---|---|", *rows])


def _body(command: Described, shared: list[Option]) -> Iterator[str]:
    yield f"```text\n{command.usage}\n```"
    yield from map(_paragraph, command.paragraphs)
    if own := [option for option in command.options if option not in shared]:
        yield _table(own)
    if note := command.note_on(shared):
        yield _paragraph(Paragraph(note, False))
    yield from map(_paragraph, command.closing)


def _paragraph(paragraph: Paragraph) -> str:
    if paragraph.is_verbatim:
        return f"```text\n{paragraph.text}\n```"
    text = _escaped(paragraph.text)
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _table(options: list[Option]) -> str:
    rows = [f"| {_cell(f'`{option.flags}`')} | {_cell(option.text)} |" for option in options]
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows])


def _cell(text: str) -> str:
    return _escaped(text).replace("|", r"\|")


def _escaped(text: str) -> str:
    """Help texts mark code with backticks, and use no other Markdown."""
    return re.sub(r"(`[^`]*`)|([*<$~])", lambda found: found[1] or f"\\{found[2]}", text)
