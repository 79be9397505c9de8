"""What --help says of each command, as data that has no layout yet."""

import inspect
import re
from collections import Counter
from typing import NamedTuple

import click


class Option(NamedTuple):
    flags: str
    text: str


class Paragraph(NamedTuple):
    text: str
    is_verbatim: bool


class Described(NamedTuple):
    name: str  # such as "gpu-metrics policy run"
    usage: str
    summary: str
    paragraphs: list[Paragraph]
    options: list[Option]
    closing: list[Paragraph]
    subcommands: list["Described"]

    def shared_options(self) -> list[Option]:
        """Those that most of many subcommands have, and that are best described once."""
        counts = Counter(option for each in self.subcommands for option in each.options)
        least = max(5, len(self.subcommands) // 2)
        return [option for option, count in counts.items() if count >= least]

    def note_on(self, shared: list[Option]) -> str | None:
        """Names the shared options that this command takes."""
        flags = [re.findall(r"--[\w-]+", each.flags)[0] for each in self.options if each in shared]
        return f"It takes these shared options: `{'`, `'.join(flags)}`." if flags else None


def describe(
    command: click.Command, path: str = "gpu-metrics", parent: click.Context | None = None
) -> Described:
    context = click.Context(command, parent, path.split()[-1])
    options = [each for each in command.params if isinstance(each, click.Option)]
    records = [each.get_help_record(context) for each in options]
    subcommands = []
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            subcommand = command.get_command(context, word)
            assert subcommand
            subcommands.append(describe(subcommand, f"{path} {word}", context))
    return Described(
        name=path,
        usage=" ".join([path, *command.collect_usage_pieces(context)]),
        summary=command.get_short_help_str(limit=200),
        paragraphs=_paragraphs(command.help),
        options=[Option(flags, _plain(text)) for flags, text in filter(None, records)],
        closing=_paragraphs(command.epilog),
        subcommands=subcommands,
    )


def _paragraphs(text: str | None) -> list[Paragraph]:
    """In click, a line with only a backspace keeps the layout of its paragraph."""
    blocks = filter(None, re.split(r"\n\s*\n", inspect.cleandoc(text or "")))
    return [
        Paragraph(block.removeprefix("\b\n"), True)
        if block.startswith("\b")
        else Paragraph(" ".join(block.split()), False)
        for block in blocks
    ]


def _plain(text: str) -> str:
    text = re.sub(r"([\d.]+)<=x<=([\d.]+)", r"from \1 to \2", text)
    return " ".join(re.sub(r"\bx>=([\d.]+)", r"at least \1", text).split())
