"""Keeps other people's text from acting on a terminal or a log."""

import os


def readable(text: str) -> str:
    """Spell out the bytes of an OS string that are not UTF-8, so that it is valid Unicode."""
    return os.fsencode(text).decode(errors="backslashreplace")


def printable(text: str) -> str:
    """One line, with control characters spelled out."""
    if text.isprintable():
        return text
    valid = text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in valid)
