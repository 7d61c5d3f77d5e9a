"""The options of `fit`, `certify`, `test` and `compare` that can be listed without importing torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from jsonargparse import ArgumentParser

from routecert.acquire.options import PolicyOptions
from routecert.certify.options import CertificationOptions
from routecert.cli import COMMANDS
from routecert.cli.parsing import HelpFormatter
from routecert.tracking.options import WandbOptions

_ABOUT = """--config takes a YAML file or a packaged config's name, and repeats: later ones beat earlier ones,
and flags beat all. --print_config prints the result. --data and --completion take a class's name or path.
--trainer.NAME sets any option of Lightning's Trainer, such as max_epochs, accelerator or devices.
`--config NAME --help` takes a few seconds more, and also lists the options of that data set and of the
models: --data.*, --reference.* and --completion.*."""


@dataclass
class RunOptions:
    """The run.

    Attributes:
        run_dir: The run folder. For `fit` it defaults to a folder under runs/ that is named after the config.
        seed_everything: Seeds training. Splits have their own.
        reference_ckpt: A finished reference model to use.
        completion_ckpt: A finished completion model to use.
        certify: If false, `fit` only plans, and previews other costs. That spends no try.
        model: A scikit-learn classifier for the planner to clone for each pattern: a class path, or
            class_path and init_args.
        reference_trainer: Trainer options for the reference model alone, which beat `trainer`.
        completion_trainer: The same for the completion model.
    """

    run_dir: str | None = None
    seed_everything: int = 0
    reference_ckpt: str | None = None
    completion_ckpt: str | None = None
    certify: bool = True
    model: dict | str | None = None  # type: ignore[type-arg]  # a bare dict's class paths are left alone
    reference_trainer: dict[str, Any] = field(default_factory=dict)
    completion_trainer: dict[str, Any] = field(default_factory=dict)


@dataclass
class CompareOptions:
    """What to compare.

    Attributes:
        policies: Names or class paths, as [look_ahead,greedy]. By default, ours and the run's own.
        budgets: As [2,4]. By default, up to four.
        certify_each: Certify and evaluate every row too. Each is then a try, and lowers the probability of
            the run's certificates. Otherwise only the tuning cases are read.
    """

    policies: list[str] | None = None
    budgets: list[float] = field(default_factory=list)
    certify_each: bool = False


def add_run_options(parser: ArgumentParser, command: str) -> None:
    parser.add_class_arguments(RunOptions, instantiate=False)
    if command == "compare":
        parser.add_class_arguments(CompareOptions, instantiate=False)
    parser.add_class_arguments(PolicyOptions, "policy")
    parser.add_class_arguments(CertificationOptions, "certification")
    parser.add_class_arguments(WandbOptions, "wandb")


def print_help(command: str, parts: Mapping[str, type]) -> NoReturn:
    """List the options, with those of the classes that a config chose, by their keys."""
    parser = ArgumentParser(
        prog=f"routecert {command}",
        usage="%(prog)s [--config NAME_OR_FILE]... [options]",
        description=f"{COMMANDS[command].capitalize()}. {_ABOUT}",
        formatter_class=HelpFormatter,
    )
    add_run_options(parser, command)
    for key, kind in parts.items():
        parser.add_class_arguments(kind, key, as_group=False)
    parser.print_help()
    raise SystemExit(0)
