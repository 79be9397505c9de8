"""Checks that this host has what `install slurm` writes, and that Slurm uses it as it should."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.doctor.schedulers import CheckRequest
from gpu_metrics.admin.doctor.site_checks import check_store
from gpu_metrics.admin.doctor.slurm.history import check_history
from gpu_metrics.admin.doctor.slurm.mail_checks import check_mail
from gpu_metrics.admin.doctor.slurm.map_checks import check_map
from gpu_metrics.admin.doctor.slurm.node_checks import check_node
from gpu_metrics.admin.doctor.slurm.record_checks import check_record
from gpu_metrics.admin.doctor.slurm.trial_job import check_with_job
from gpu_metrics.admin.install import timer
from gpu_metrics.admin.install.files import is_current
from gpu_metrics.admin.install.slurm.edits import (
    PROLOG_LINE,
    flags_edit,
    includes_plugin,
    is_call_unreached,
    plugstack_file,
)
from gpu_metrics.admin.install.slurm.mail import MailChoice, mail_prog, runs_wrapper
from gpu_metrics.admin.install.slurm.plan import make_plan
from gpu_metrics.admin.install.slurm.site import (
    SlurmSite,
    find_site,
    runs_hook,
    scripts_naming_hooks,
)
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm import paths
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.installed import script_text
from gpu_metrics.schedulers.slurm.node_gres import configured_gres, registered_gres

TIMEOUT_S = 10
_HERE = Path("/")
_INSTALL = "Run `gpu-metrics install slurm`, and make the edits that it prints."
_HOOKS = {"Prolog": paths.PROLOG, "Epilog": paths.EPILOG}
# A line of a shell script that touches no GPU.
_HARMLESS_LINE = re.compile(r"\s*($|#|(export +)?\w+=[^`(;&|]*$|(set|umask|cd) [^`(;&|]*$)")


def check_scheduler(request: CheckRequest) -> Iterator[CheckResult]:
    if request.settings is None:
        return
    is_proved = False
    if request.trial:
        for result in check_with_job(request.settings, *request.trial):
            is_proved = result.status != "fail"
            yield result
    for result in _check_slurm(request.settings, has_gpus=request.has_gpus):
        if is_proved and (result.check, result.status) == ("jobs", "fail"):
            result = noted("jobs", result.text, "Those came before the job that has just passed.")
        yield result


def _check_slurm(settings: Settings, *, has_gpus: bool) -> Iterator[CheckResult]:
    try:
        site = find_site(_HERE, None, None)
        yield from _check_installation(site)
    except (Failure, OSError) as error:
        yield failed("slurm", describe(error), _INSTALL)
        return
    if site.conf:
        yield from _check_order(site, site.conf)
        yield from _check_controller(site.conf)
        yield from _check_plugin(site.conf)
        yield from _check_partitions(site.conf, settings)
        yield from _check_power_saving(site.conf)
        yield from check_mail(site.conf, settings)
        if has_gpus and os.geteuid() == 0:
            yield from _check_gpu_node(site.conf, settings)
    yield from check_record(site.conf, settings)
    yield from check_store(settings, has_gpus=has_gpus)
    yield from check_node(settings)
    if not timer.is_enabled(_HERE):
        text = "nothing here runs `gpu-metrics sweep`, which finishes reports that a fault held up"
        yield noted("timer", text, f"Run: {timer.ENABLE.line}")
    elif timer.has_failed():
        text = "the timer's last run of `gpu-metrics sweep` failed"
        yield noted("timer", text, f"See `journalctl -u {timer.SERVICE.name}`.")


def _check_installation(site: SlurmSite) -> Iterator[CheckResult]:
    plan = make_plan(site, _HERE, {}, MailChoice())
    # Another compiler makes other bytes, so Slurm itself judges the plugin.
    files = [
        file for file in plan.files if file.path not in (paths.PLUGIN, timer.SERVICE, timer.TIMER)
    ]
    if stale := [str(file.path) for file in files if not is_current(file, _HERE)]:
        yield failed("slurm-files", f"missing or out of date: {', '.join(stale)}", _INSTALL)
    else:
        yield passed("slurm-files", "our Prolog, Epilog and other files are up to date")
    flags = list(flags_edit(site.conf))
    if lines := [edit.line for edit in plan.edits if edit not in flags]:
        yield failed("slurm-conf", f"Slurm's files lack: {', '.join(lines)}", _INSTALL)
    else:
        yield passed("slurm-conf", "Slurm's files name our Prolog and Epilog")
    for instruction, line in flags:
        text = "without PrologFlags=Alloc, a node on which a job starts no step is not measured"
        yield failed("prolog-flags", text, f"{instruction}: {line}")
    if not flags:
        yield passed("prolog-flags", "every node of a job gets the Prolog")
    for warning in plan.warnings:
        yield noted("slurm", warning, None)


def _check_order(site: SlurmSite, conf: SlurmConf) -> Iterator[CheckResult]:
    for key, hook in _HOOKS.items():
        scripts = [
            script for setting in site.in_force(key) for script in conf.matches(setting.value)
        ]
        ours = [script for script in scripts if runs_hook(script, hook)]
        if not ours:
            continue
        place, side = ("last", "after") if key == "Prolog" else ("first", "before")
        outermost = scripts[-1 if key == "Prolog" else 0]
        remedy = f"Make {hook} run {place}, and once: a script {side} it finds the GPUs in use."
        if ours[1:]:
            yield failed("hook-order", f"our {key} runs twice: by {ours[0]} and {ours[1]}", remedy)
        elif ours[0] != outermost:
            yield failed("hook-order", f"{outermost} runs {side} our {key}", remedy)
        elif is_call_unreached(outermost, hook):
            text = f"{outermost} names our {key}, but its own trap, exec or exit passes over it"
            yield failed("hook-order", text, _INSTALL)
        elif line := _line_out_of_order(outermost, hook):
            yield noted("hook-order", f"{outermost} runs `{line}` {side} our {key}", remedy)
        else:
            yield passed("hook-order", f"our {key} runs {place}")


def _line_out_of_order(script: Path, hook: Path) -> str | None:
    """In a site's script that calls our hook."""
    lines = script_text(script).splitlines()
    at = next((number for number, line in enumerate(lines) if str(hook) in line), None)
    if at is None or "trap" in lines[at] or lines[at].strip() == PROLOG_LINE:
        return None
    beyond = lines[at + 1 :] if hook == paths.PROLOG else lines[:at]
    others = (line.strip() for line in beyond if not _HARMLESS_LINE.match(line))
    return next((line for line in others if not line.startswith("exit")), None)


def _check_controller(conf: SlurmConf) -> Iterator[CheckResult]:
    try:
        running = commands.running_config(TIMEOUT_S)
    except SlurmError as error:
        yield failed("slurmctld", str(error), "Start slurmctld, or open a route to it.")
        return
    for key in _HOOKS:
        values = [value for name, value in running if re.fullmatch(rf"{key}(\[\d+\])?", name)]
        in_files = any(scripts_naming_hooks(conf, key, setting.value) for setting in conf.all(key))
        if in_files and not any(scripts_naming_hooks(conf, key, value) for value in values):
            text = f"the running Slurm does not have our {key} yet"
            yield failed("slurmctld", text, "Run `scontrol reconfigure`.")
            return
    in_force = dict(running).get("MailProg")
    if in_force and runs_wrapper(mail_prog(conf, _HERE)) and not runs_wrapper(Path(in_force)):
        text = "the running Slurm does not have our mail wrapper yet"
        yield failed("slurmctld", text, "Run `scontrol reconfigure`.")
        return
    yield passed("slurmctld", "it answers")


def _check_plugin(conf: SlurmConf) -> Iterator[CheckResult]:
    if not includes_plugin(plugstack_file(conf)) or not paths.PLUGIN.exists():
        return
    try:
        done = commands.run("sbatch", "--help", timeout_s=TIMEOUT_S)
    except SlurmError as error:
        yield noted("spank", f"the plugin is not checked: {error}", None)
        return
    if b"--gpu-metrics" in done.stdout:
        yield passed("spank", "sbatch has --gpu-metrics")
        return
    complaint = os.fsdecode(done.stderr).strip().partition("\n")[0]
    yield failed(
        "spank",
        f"Slurm does not load {paths.PLUGIN}" + (complaint and f" ({complaint})"),
        "Each major release of Slurm needs a new build: run `gpu-metrics install slurm`.",
    )


def _check_partitions(conf: SlurmConf, settings: Settings) -> Iterator[CheckResult]:
    known = [setting.value for setting in conf.all("PartitionName")]
    if unknown := [name for name in settings.partitions or () if name not in known]:
        text = f"partitions names {', '.join(unknown)}, which slurm.conf does not have"
        yield noted("config", text, f"Spell it as `sinfo` does, in {settings.file}.")


def _check_gpu_node(conf: SlurmConf, settings: Settings) -> Iterator[CheckResult]:
    nodes = _nodes_here(conf)
    if not nodes:
        yield noted("map", f"Slurm has no node on {socket.gethostname()}", None)
    for node in nodes:
        yield from check_map(conf, node)
        yield from check_history(conf, node, settings)


def _check_power_saving(conf: SlurmConf) -> Iterator[CheckResult]:
    if any(
        setting.value.lower() in ("yes", "true", "1") for setting in conf.all("PowerDownOnIdle")
    ):
        text = "PowerDownOnIdle can stop a node before it has finished its last job's summary"
        yield noted("power", text, "Run the sweep timer on a host that is always up, too.")


def _nodes_here(conf: SlurmConf) -> list[str]:
    host = socket.gethostname().partition(".")[0]
    with suppress(SlurmError):
        if nodes := commands.output("scontrol", "show", "aliases", host, timeout_s=TIMEOUT_S):
            return nodes.split() or _dynamic_node(host)
    return [host] if configured_gres(conf, host) is not None else _dynamic_node(host)


def _dynamic_node(host: str) -> list[str]:
    with suppress(Failure):
        registered_gres(host)
        return [host]
    return []
