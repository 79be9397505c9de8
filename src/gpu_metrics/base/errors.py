"""Failures that are told in one line."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Failure(Exception):
    """An expected failure, whose message is the whole explanation."""


def describe(error: BaseException) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"


@contextmanager
def failure_told(tell: Callable[[str], None]) -> Iterator[None]:
    """Pass an expected failure's line to `tell`, and go on."""
    try:
        yield
    except (Failure, OSError) as error:
        tell(describe(error))


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the import of what only that extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        install = f"{sys.executable} -m pip install 'gpu-metrics[{extra}]'"
        raise Failure(f"{error.name} is not installed; run {install}") from None
