"""Keeps users' text plain text in each format."""

import base64
import csv
import hashlib
import html
import io
import re
from typing import Any

from gpu_metrics.base.text import printable


class Verbatim(str):
    """Already fit for its format."""


def printable_throughout(value: Any, *, ascii: bool = False) -> Any:
    """Done to the data, so that no template can forget it."""
    if isinstance(value, str):
        return (
            printable(value).encode("ascii", "backslashreplace").decode()
            if ascii
            else printable(value)
        )
    if isinstance(value, dict):
        return {
            printable_throughout(key, ascii=ascii): printable_throughout(item, ascii=ascii)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [printable_throughout(item, ascii=ascii) for item in value]
    return value


def markdown(value: object) -> str:
    # An underscore inside a word, as in 1838_2, is no markup.
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", str(value))
    return html.escape(text, quote=False)


def code(text: str) -> Verbatim:
    """A Markdown code span."""
    fence = _fence(text)
    padding = " " if "`" in text else ""
    return Verbatim(f"{fence}{padding}{text}{padding}{fence}")


def code_block(lines: list[str]) -> Verbatim:
    fence = _fence("\n".join(lines)).ljust(3, "`")
    return Verbatim("\n".join([fence, *lines, fence]))


def _fence(text: str) -> str:
    return "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)


def csv_cell(value: object) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:.8f}".rstrip("0").rstrip(".")
    # A spreadsheet runs what starts like a formula, and in many locales it splits at semicolons.
    text = re.sub(r'(^|;)(?=[\s"]*[=+\-@])', r"\1'", printable(str(value)))
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([text])
    return line.getvalue()


def csp_hash(script: str) -> str:
    """Lets the page run that one script and no other."""
    return "sha256-" + base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
