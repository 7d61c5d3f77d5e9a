"""The command line. A command's module is imported only when it runs, as most need no torch."""

import errno
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from routecert import __version__
from routecert.errors import InputError, Terminated

COMMANDS = {
    "init": "print a config for your table",
    "collect": "run models on requests, to make the log of a cascade",
    "fit": "train the models, route the held-out cases and certify",
    "certify": "route and certify from a run's checkpoints",
    "test": "report the models' own metrics",
    "compare": "compare policies across budgets, side by side",
    "resplits": "redraw calibration and evaluation from the routed cases",
    "study": "train several seeds, resplit each and aggregate",
    "report": "write a self-contained HTML report",
    "plan": "count the calibration cases that a certificate needs",
    "certify-table": "certify cases that your own system routed",
    "verify": "recompute a certificate from its stored cases",
    "export": "write a bundle for deployment",
    "predict": "route files through a bundle",
    "serve": "serve a bundle over HTTP, with its monitor",
    "monitor": "watch a bundle's outcomes for excess risk and drift",
    "recertify": "certify a bundle anew on a site's own cases",
    "sync": "upload the offline W&B runs of a folder, also after it has moved",
}
_CONFIGURED = ("fit", "certify", "test", "compare")  # these take a run's config
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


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
        status = _dispatch(name, rest)
        sys.stdout.flush()
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except (PermissionError, NotADirectoryError, IsADirectoryError, FileExistsError) as error:
        print(f"error: Cannot use {error.filename}: {error.strerror}. Choose another path.", file=sys.stderr)
        return 2
    except Terminated:
        print("Stopped by SIGTERM. Run the same command to resume.", file=sys.stderr)
        return 143
    except Exception as error:
        if not (fault := _disk_fault(error)):
            raise
        remedy = "Use a folder that can be written" if fault.errno == errno.EROFS else "Free some space"
        place = fault.filename2 or fault.filename or "the output"
        print(f"error: Cannot write {place}: {fault.strerror}. {remedy}, and run again.", file=sys.stderr)
        return 2
    return status


def _dispatch(name: str, args: Sequence[str]) -> int:
    if name not in COMMANDS:
        raise InputError(f"{name!r} is no command. Choose from {', '.join(COMMANDS)}.")
    if name not in _CONFIGURED:
        from routecert.cli.parsing import call

        function = name.replace("-", "_")
        return call(getattr(import_module(f"routecert.cli.{function}"), function), args)
    if args in (["-h"], ["--help"]):  # answered before Lightning's import, which takes seconds
        from routecert.cli.run_options import print_help

        print_help(name, {})
    from routecert.cli import configuration, training

    getattr(training, name)(configuration.Configuration(name, args))
    return 0


def _disk_fault(error: BaseException | None) -> OSError | None:
    """A full or read-only disk, even where a library failed anew in tidying up after it."""
    while error and not (isinstance(error, OSError) and error.errno in _DISK_FAULTS):
        error = error.__context__
    return error if isinstance(error, OSError) else None


def run() -> None:
    if not sys.stderr.isatty():  # tqdm reads this on its import
        os.environ.setdefault("TQDM_DISABLE", "1")
    # Torch's import leaves millions of objects, and walking them again and again takes seconds.
    gc.set_threshold(50_000)
    status = main()
    gc.freeze()
    try:
        sys.stdout.flush()
    except OSError:  # it is reported, and Python would try again at its exit
        with suppress(OSError):
            sys.stdout.close()
    sys.exit(status)
