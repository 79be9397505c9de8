"""Checks that a Flux job started from here would be measured."""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.doctor.schedulers import CheckRequest
from gpu_metrics.admin.install.files import is_current
from gpu_metrics.admin.install.flux.plan import housekeeping_file, plugin_files
from gpu_metrics.admin.install.flux.site import (
    JOBTAP_NAME,
    FluxSite,
    find_site,
    flux_output,
    own_places,
    script_hiding,
)
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import personal_store
from gpu_metrics.schedulers.flux.instance import FluxError, connected

_HERE = Path("/")


def check_scheduler(request: CheckRequest) -> Iterator[CheckResult]:
    # Beside another scheduler it may be there for users' workflows, or be another program.
    return _check_flux() if request.is_main_scheduler else _check_if_installed()


def _check_flux() -> Iterator[CheckResult]:
    try:
        site = find_site()
        yield passed("flux", f"flux-core {site.release[0]}.{site.release[1]} at {site.program}")
        yield from _plugins(site)
        flux_output("python", "-c", "import flux.job")
    except Failure as failure:
        yield failed("flux", str(failure), "Put a whole flux-core, with its bindings, on PATH.")
        return
    if missing := [name for name in ("setsid", "timeout", "mktemp") if not shutil.which(name)]:
        yield failed("flux-tools", f"no {', '.join(missing)}", "Install util-linux and coreutils.")
    yield _own_store()
    yield from _instance()


def _check_if_installed() -> Iterator[CheckResult]:
    with suppress(Failure, OSError):
        if find_site().places.installed() or own_places().installed():
            yield from _check_flux()
            return
    text = "there is a `flux` on PATH, which gpu-metrics is not installed for"
    yield noted("flux", text, "If it should be, run `gpu-metrics install flux`.")


def _plugins(site: FluxSite) -> Iterator[CheckResult]:
    is_own = not site.places.shell_plugin.exists() and own_places().shell_plugin.exists()
    option = " --user" if is_own else ""
    install = f"Run `gpu-metrics install flux{option}`."
    files = plugin_files(site, own_places() if is_own else site.places, _HERE)
    checks = [
        ("flux-shell-plugin", "FLUX_SHELL_RC_PATH"),
        ("flux-cli-plugin", "FLUX_CLI_PLUGINPATH"),
    ]
    if site.places.housekeeping and site.places.housekeeping.exists():
        files.append(housekeeping_file(site, _HERE))
        checks.append(("flux-housekeeping", ""))
    for file, (check, variable) in zip(files, checks, strict=True):
        folder = str(file.path.parent)
        if not file.path.exists():
            yield failed(check, f"there is no {file.path}", install)
        elif not is_current(file, _HERE):
            yield failed(check, f"{file.path} is of another release or installation", install)
        elif is_own and variable and folder not in os.environ.get(variable, "").split(":"):
            yield failed(check, f"Flux does not look in {folder}", f"Add it to {variable}.")
        elif file.path == site.places.housekeeping and (older := script_hiding(file.path)):
            text = f"Flux runs {older}, and so nothing in {folder}"
            yield failed(check, text, f"Have {older} run {file.path}.")
        else:
            yield passed(check, str(file.path))


def _own_store() -> CheckResult:
    root = Path(personal_store()["root"])
    nearest = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if os.access(nearest, os.W_OK):
        return passed("own-store", str(root))
    return failed("own-store", f"you cannot write {root}", "Set XDG_STATE_HOME to where you can.")


def _instance() -> Iterator[CheckResult]:
    try:
        with connected() as instance:
            yield passed("flux-instance", instance.name)
    except FluxError as error:
        yield noted("flux-instance", str(error), "Run this inside an instance to check that too.")
        return
    try:
        is_loaded = JOBTAP_NAME in flux_output("jobtap", "list").split()
    except Failure:
        return  # Only the instance's owner may ask.
    if is_loaded:
        yield passed("flux-jobtap", f"{JOBTAP_NAME} is loaded")
    else:
        remedy = "It is optional; `gpu-metrics install flux` prints how to load it."
        yield noted("flux-jobtap", f"{JOBTAP_NAME} is not loaded", remedy)
