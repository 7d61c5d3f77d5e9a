"""The argument parser of the commands that take no training config."""

import argparse
from typing import TYPE_CHECKING, NoReturn

from routecert.cli import COMMANDS
from routecert.errors import InputError

if TYPE_CHECKING:
    from routecert.readers.dialect import Dialect

_DIALECT_OPTIONS = {
    "separator": "the character between cells, or tab",
    "decimal": "the decimal mark, . or ,",
    "encoding": "such as cp1251; UTF-8, UTF-16, UTF-32 and Windows-1252 need no naming",
    "sheet": "the workbook's sheet (default: the first)",
}


class CommandParser(argparse.ArgumentParser):
    """Reports a mistake in one message, with no usage text."""

    def __init__(self, command: str) -> None:
        summary = COMMANDS[command]
        super().__init__(
            prog=f"routecert {command}", description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. `{self.prog} --help` lists the options.")


def pair(text: str, at_first: bool = False) -> tuple[str, str]:
    """Split at the last =, as a name may hold one. With `at_first`, the value may."""
    name, _, value = text.partition("=") if at_first else text.rpartition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not two parts joined by =")
    return name, value


def named_number(text: str) -> tuple[str, float]:
    name, value = pair(text)
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} in {text!r} is not a number") from None


def add_dialect_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("how a table was saved, where the file leaves doubt")
    for name, text in _DIALECT_OPTIONS.items():
        group.add_argument(f"--{name}", help=text)


def dialect_of(options: argparse.Namespace) -> "Dialect":
    from routecert.readers.dialect import Dialect  # commands that read no table need no pyarrow

    return Dialect(**{name: getattr(options, name) for name in _DIALECT_OPTIONS})
