"""The argument parser of the commands that take no training config."""

import argparse
from typing import NoReturn

from routecert.cli import COMMANDS
from routecert.errors import InputError


class CommandParser(argparse.ArgumentParser):
    """Reports a mistake in one message, with no usage text."""

    def __init__(self, command: str) -> None:
        summary = COMMANDS[command]
        super().__init__(
            prog=f"routecert {command}", description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. `{self.prog} --help` lists the options.")
