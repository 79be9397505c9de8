"""Each `gpu-metrics` command line in the manual is one that the real commands accept."""

import re
import shlex
from itertools import takewhile

import click
import pytest

from gpu_metrics.cli.main import commands
from gpu_metrics.query.cluster import choose_cluster
from tests.docs.manual import commands_in, pages

_START = re.compile(r"(?:^\s*|\| |bin/|srun \S+ )(?=gpu-metrics(?:\s|$))")
NOT_COMMANDS = {"gpu-metrics is broken on this node", "gpu-metrics report, format 1"}
# The real commands that stand in for a placeholder, and for the recipe's new collector.
EXAMPLES = {
    "gpu-metrics COMMAND": "gpu-metrics show",
    "collect NAME": "collect scontrol",
    "--config FILE NAME": "--config FILE scontrol",
    "collect scratch": "collect scontrol",
}


@pytest.fixture(autouse=True)
def _commands_that_only_parse(tmp_path, monkeypatch):
    monkeypatch.setattr(click.Command, "invoke", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "refused.jsonl").touch()
    (tmp_path / "FILE").write_text("2026-07-01,2026-07-02\n")
    yield
    # Parsing -M chooses a cluster for the whole process.
    choose_cluster()


def arguments_of_each(line):
    """Those of each gpu-metrics in a line of shell, up to its pipe, redirection or comment."""
    for placeholder, example in EXAMPLES.items():
        line = line.replace(placeholder, example)
    for start in _START.finditer(line):
        words = shlex.shlex(line[start.end() :].replace("\\\n", " "), None, True, True)
        words.whitespace_split = True
        yield list(takewhile(lambda word: word[:1] not in set("|&;<>"), words))[1:]


def fault_in(line, *, is_whole):
    """Running text may name a command or a flag without what must follow it."""
    for arguments in arguments_of_each(line):
        try:
            # Not the group's own `invoke`, which would print the error and exit.
            click.Group.invoke(commands, commands.make_context("gpu-metrics", arguments))
        except click.exceptions.Exit as stop:
            if stop.exit_code:
                return "the options before the command are refused"
        except click.UsageError as error:
            only_lacks = (click.MissingParameter, click.exceptions.NoArgsIsHelpError)
            is_cut_short = isinstance(error, only_lacks) or "requires an argument" in error.message
            if is_whole or not is_cut_short:
                return error.format_message()
    return None


def test_the_commands_accept_every_line():
    lines = {}
    for page in pages():
        texts = [text for language, text in page.code_blocks if language == "text"]
        # The usage lines that have [OPTIONS] are generated from the commands.
        mentions = [line for text in texts for line in commands_in(text) if "[OPTIONS]" not in line]
        mentions += page.code_spans
        lines |= {(line, False): page.name for line in mentions if line not in NOT_COMMANDS}
        lines |= {(line, True): page.name for text in page.sh_blocks for line in commands_in(text)}
    faults = [
        f"{name}: {line}: {fault}"
        for (line, is_whole), name in lines.items()
        if (fault := fault_in(line, is_whole=is_whole))
    ]
    assert any(_START.search(line) for line, _ in lines)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "line",
    [
        "gpu-metrics shew 1838",
        "gpu-metrics --formats json | jq .",
        "gpu-metrics show 1838 --format pdf >report.pdf",
        "gpu-metrics policy log --sinse 14d",
        "gpu-metrics jobs \\\n    --by colour  # a comment",
        "sacct -P | gpu-metrics collect sacct_published",
        "srun --gres=gpu:1 gpu-metrics top --twice",
    ],
)
def test_a_wrong_line_is_found(line):
    assert fault_in(line, is_whole=False)
