"""The command line. A command's module is imported only when it runs, as most need no torch."""

import sys
from collections.abc import Sequence
from importlib import import_module

from routecert import __version__
from routecert.errors import InputError, Terminated

COMMANDS = {
    "fit": "train the models, route the held-out cases and certify",
    "certify": "route and certify from a run's checkpoints",
    "test": "report the models' own metrics",
    "compare": "certify every policy across budgets, side by side",
    "resplits": "redraw calibration and evaluation from the routed cases",
    "study": "train several seeds, resplit each and aggregate",
    "report": "write a self-contained HTML report",
    "plan": "count the calibration cases that a certificate needs",
    "certify-table": "certify cases that your own system routed",
    "verify": "recompute a certificate from its stored cases",
    "export": "write a bundle for deployment",
    "predict": "route files through a bundle",
    "monitor": "watch a bundle's outcomes for excess risk and drift",
}


def main(args: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status: 0, 1 for a mismatch, 2 for bad input, 143 for SIGTERM."""
    name, *rest = list(sys.argv[1:] if args is None else args) or ["--help"]
    if name in ("-h", "--help"):
        print("usage: routecert COMMAND [options]    (COMMAND --help lists the options)\n")
        print("\n".join(f"  {command:<15}{summary}" for command, summary in COMMANDS.items()))
        return 0
    if name == "--version":
        print(__version__)
        return 0
    try:
        if name not in COMMANDS:
            raise InputError(f"{name!r} is no command. Choose from {', '.join(COMMANDS)}.")
        status: int = import_module(f"routecert.cli.{name.replace('-', '_')}").main(rest)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        print(f"error: Cannot use {error.filename}: {error.strerror}. Choose another path.", file=sys.stderr)
        return 2
    except Terminated:
        print("Stopped by SIGTERM. Run the same command to resume.", file=sys.stderr)
        return 143
    return status


def run() -> None:
    sys.exit(main())
