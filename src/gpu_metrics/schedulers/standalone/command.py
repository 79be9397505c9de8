"""Runs a user's command as if we were not there: same streams, signals and exit status."""

import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

_PASSED_ON = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
}
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_SENT_BY_KERNEL = 0x80


def run_to_end(
    command: Sequence[str], environ: Mapping[str, str]
) -> tuple[int, resource.struct_rusage]:
    """The exit status, or minus the signal that killed it, and what the command used.

    Signals stay blocked afterwards, so that a second Ctrl-C does not cost the report.
    """
    awaited = {*_PASSED_ON, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    child = os.posix_spawnp(
        command[0], list(command), environ, setsigmask=mask, setsigdef=_IGNORED_BY_PYTHON
    )
    while True:
        ended, status, usage = os.wait4(child, os.WNOHANG)
        if ended:
            return os.waitstatus_to_exitcode(status), usage
        received = signal.sigwaitinfo(awaited)
        # The terminal sends Ctrl-C to the command too; a hang-up goes to the session's leader only.
        has_reached_it = received.si_code == _SENT_BY_KERNEL and received.si_signo != signal.SIGHUP
        if received.si_signo in _PASSED_ON and not has_reached_it:
            os.kill(child, received.si_signo)


def become(command: Sequence[str], environ: Mapping[str, str]) -> NoReturn:
    for number in _IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environ)


def exit_like(status: int) -> NoReturn:
    """A shell loop stops on Ctrl-C only if its command really died of the signal."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    # Python's own exit turns the status into 120 if it cannot flush standard error.
    os._exit(status if status >= 0 else 128 - status)
