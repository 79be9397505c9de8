"""Failures that are told in one line."""


class Failure(Exception):
    """An expected failure, whose message is the whole explanation."""


def describe(error: BaseException) -> str:
    if isinstance(error, Failure):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"{type(error).__name__}: {error}"
