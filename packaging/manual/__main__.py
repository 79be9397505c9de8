"""Describes the commands from their own definitions.

python packaging/manual reference FILE | man FOLDER | completion bash|fish|zsh FILE
"""

import sys
from pathlib import Path

from as_man import man_pages
from as_markdown import reference
from click.shell_completion import get_completion_class
from described import describe

from gpu_metrics.cli.main import commands


def completion(shell: str) -> str:
    """The script asks the installed command at each TAB, so it knows a site's own collectors."""
    completer = get_completion_class(shell)
    assert completer
    script = completer(commands, {}, "gpu-metrics", "_GPU_METRICS_COMPLETE").source()
    # Where the command offers nothing, bash is to offer files, as for `run` and `show`.
    return script.replace("complete -o nosort", "complete -o nosort -o default")


def write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


match sys.argv[1:]:
    case ["reference", file]:
        write(Path(file), reference(describe(commands)))
    case ["man", folder]:
        for name, text in man_pages(describe(commands)):
            write(Path(folder, name), text)
    case ["completion", "bash" | "fish" | "zsh" as shell, file]:
        write(Path(file), completion(shell))
    case _:
        sys.exit(__doc__)
