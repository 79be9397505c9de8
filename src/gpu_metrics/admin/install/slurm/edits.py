"""The edits that a site must make to its own Slurm files, in a safe order.

Our Prolog runs after the site's, and our Epilog before the site's, which may reset the GPUs.
"""

import fnmatch
import glob
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from gpu_metrics.admin.install.files import Instruction
from gpu_metrics.admin.install.slurm.site import SlurmSite, scripts_naming_hooks
from gpu_metrics.schedulers.slurm.client.conf import Setting, SlurmConf
from gpu_metrics.schedulers.slurm.installed import script_text
from gpu_metrics.schedulers.slurm.paths import EPILOG, PLUGIN, PLUGSTACK, PROLOG

_FLAGS_WITH_ALLOC = {"alloc", "contain", "nohold", "runinjob", "x11", "forcerequeueonfail"}

# It runs the rest of the site's script as a child, whose traps, execs and exits cannot reach it.
PROLOG_LINE = (
    '[ "${GPU_METRICS_IN-}" = "$0" ] || '
    f'{{ GPU_METRICS_IN=$0 "$0" "$@" || exit; {PROLOG} || true; exit 0; }}'
)


def needed_edits(site: SlurmSite, *, has_plugin: bool) -> list[Instruction]:
    return [
        # The Epilog first: with only a Prolog, nothing would stop the samplers.
        *_hook_edit(site, "Epilog", EPILOG),
        *_hook_edit(site, "Prolog", PROLOG),
        *flags_edit(site.conf),
        *(_plugstack_edit(site.conf) if has_plugin else ()),
    ]


def plugstack_file(conf: SlurmConf) -> Path:
    named = conf.last("PlugStackConfig")
    return conf.file.parent / (named.value if named else "plugstack.conf")


def includes_plugin(plugstack: Path) -> bool:
    return any(
        str(PLUGSTACK) in _include_patterns(file) or PLUGIN.name in script_text(file)
        for file in with_included(plugstack)
    )


def with_included(plugstack: Path, depth: int = 0) -> Iterator[Path]:
    yield plugstack
    for pattern in _include_patterns(plugstack) if depth < 5 else ():
        for name in glob.glob(str(plugstack.parent / pattern)):
            yield from with_included(Path(name), depth + 1)


def _include_patterns(plugstack: Path) -> list[str]:
    return re.findall(r"(?m)^\s*include\s+(\S+)", script_text(plugstack))


def _hook_edit(site: SlurmSite, key: str, hook: Path) -> Iterator[Instruction]:
    conf, settings = site.conf, site.in_force(key)
    if conf is None or not settings:
        yield Instruction(f"In {conf.file if conf else 'slurm.conf'}, add", f"{key}={hook}")
        return
    callers = [script for one in settings for script in scripts_naming_hooks(conf, key, one.value)]
    for script in callers:
        if is_call_unreached(script, hook):
            instruction = f"In {script} on every node, take out the line that names {hook}, and add"
            yield Instruction(f"{instruction} after the #! line", _line_for(hook))
    if callers:
        return
    if not site.runs_several_lines:
        yield _link_edit(conf, settings[-1], hook) or _call_edit(conf, settings[-1], hook)
    elif hook == PROLOG:
        yield Instruction(
            f"In {settings[-1].file}, add after the last Prolog= line", f"Prolog={hook}"
        )
    else:
        yield Instruction(
            f"In {settings[0].file}, add before the first Epilog= line", f"Epilog={hook}"
        )


def _link_edit(conf: SlurmConf, setting: Setting, hook: Path) -> Instruction | None:
    """A link that the site's glob matches. Slurm runs matches in reverse order of name."""
    pattern = conf.file.parent / setting.value
    if "*" not in pattern.name or glob.has_magic(str(pattern.parent)):
        return None
    is_prolog = hook == PROLOG
    theirs = [script.name for script in conf.matches(setting.value)]
    for rank in ("00", "00-00") if is_prolog else ("zz", "zzzz"):
        name = pattern.name.replace("*", f"{rank}-gpu-metrics", 1).replace("*", "")
        is_in_place = name == (min if is_prolog else max)([name, *theirs])
        if is_in_place and name not in theirs and fnmatch.fnmatchcase(name, pattern.name):
            order = "last" if is_prolog else "first"
            return Instruction(
                f"On every node, link the hook into your {setting.key} folder, to run {order}",
                shlex.join(["ln", "-s", str(hook), str(pattern.with_name(name))]),
            )
    return None


def _call_edit(conf: SlurmConf, setting: Setting, hook: Path) -> Instruction:
    """A line for the site's own script, which keeps its exit status and so its power to drain."""
    scripts = conf.matches(setting.value) or [conf.file.parent / setting.value]
    script = scripts[-1 if hook == PROLOG else 0]
    text = script_text(script)
    if not re.match(r"#!.*\b(ba|da|k|z)?sh\b", text):
        when = "as its last act" if hook == PROLOG else "as its first act"
        return Instruction(
            f"On every node, make {script} run this {when}, with Slurm's variables, "
            "and without changing its own exit status",
            str(hook),
        )
    return Instruction(f"In {script} on every node, add after the #! line", _line_for(hook))


def _line_for(hook: Path) -> str:
    return PROLOG_LINE if hook == PROLOG else f"{hook} || true"


def is_call_unreached(script: Path, hook: Path) -> bool:
    """In a site's script. A trap is lost to any later one, and to an exec."""
    lines = [] if script.resolve() == hook.resolve() else script_text(script).splitlines()
    at = next((number for number, line in enumerate(lines) if str(hook) in line), None)
    if at is None:
        return False
    execs = r"exec +[^\s\d<>&{]"
    if re.match(r"\s*trap\b", lines[at]):
        undoing = re.compile(rf"\btrap\b.*\s(EXIT|0)\b|\b{execs}")
        return any(map(undoing.search, lines[at + 1 :]))
    return any(re.match(rf"exit\b|{execs}", line) for line in lines[:at])


def flags_edit(conf: SlurmConf | None) -> Iterator[Instruction]:
    """Without Alloc, a node that runs no step of a job gets no Prolog."""
    flags = conf.last("PrologFlags") if conf else None
    if flags is None:
        yield Instruction(f"In {conf.file if conf else 'slurm.conf'}, add", "PrologFlags=Alloc")
    elif not _FLAGS_WITH_ALLOC & set(flags.value.lower().split(",")):
        yield Instruction(
            f"In {flags.file}, change PrologFlags to", f"PrologFlags={flags.value},Alloc"
        )


def _plugstack_edit(conf: SlurmConf | None) -> Iterator[Instruction]:
    if conf is None or not includes_plugin(plugstack_file(conf)):
        file = plugstack_file(conf) if conf else "plugstack.conf"
        yield Instruction(f"In {file}, add (creating the file if need be)", f"include {PLUGSTACK}")
