"""Our parsers as the types of command-line options."""

from collections.abc import Callable
from typing import Any

import click


def option_type(name: str, parse: Callable[[str], object]) -> Any:
    """For a parser whose ValueError says what is allowed. The help shows `name` in capitals."""

    def convert(text: object) -> object:
        try:
            # A default from a TOML file may be a number.
            return parse(str(text))
        except ValueError as error:
            raise click.BadParameter(f"give {error}") from None

    convert.__name__ = name
    return click.types.FuncParamType(convert)
