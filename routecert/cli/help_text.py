"""A `--help` that fits on a few screens, and shows the chosen data set's own options."""

import argparse
import json
import textwrap
from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

from jsonargparse import ArgumentParser, Namespace

from routecert import datamodules
from routecert.cli import COMMANDS

_COMMON_TRAINER_OPTIONS = {
    "max_epochs": "Passes over the role, for each model.",
    "accelerator": "auto, cpu or gpu.",
    "devices": "How many. Several train and route under DDP.",
    "precision": "32-true or 16-mixed, for training. Routing is always in fp32.",
    "enable_progress_bar": "Show progress.",
}


def format_help(command: str, parser: ArgumentParser, config: Namespace) -> str:
    benchmarks = ", ".join(name for name in datamodules.__all__ if name != "RoleDataModule")
    lines = [
        f"usage: routecert {command} [--config NAME_OR_FILE]... [options]",
        "",
        f"{COMMANDS[command].capitalize()}.",
        "",
    ]
    lines += _entry(
        "--config", "A YAML file or a packaged config. Later ones beat earlier ones; flags beat all."
    )
    lines += _entry("--print_config", "Print the resolved config and stop.")
    for action in parser._actions:
        group, _, name = action.dest.partition(".")
        if action.dest in ("data", "completion"):
            choices = benchmarks if group == "data" else "VAEModule, DiffusionModule"
            chosen = resolve_name(config[group].class_path)
            lines += [
                "",
                *_entry(f"--{group}", f"One of {choices}. The options below are {chosen.__name__}'s."),
            ]
            own = ArgumentParser()
            own.add_class_arguments(chosen, group)
            if group == "data" and "data_dir" not in config.data.init_args:
                lines += _entry(
                    "--data.data_dir", "The files of a real data set. Its --config shows its options."
                )
            for option in own._actions:
                if option.dest.startswith(f"{group}."):
                    lines += _option(option, config[group].init_args.get(option.dest.partition(".")[2]))
        elif group == "trainer":
            if name in _COMMON_TRAINER_OPTIONS:
                lines += _option(action, config[action.dest], _COMMON_TRAINER_OPTIONS[name])
            elif not name:
                lines += [
                    "",
                    *_entry("--trainer.*", "Any option of Lightning's Trainer, for both models. Most used:"),
                ]
        elif action.dest in config and isinstance(config[action.dest], Namespace):
            lines.append("")
        elif action.dest in config and action.dest != "config" and action.help != argparse.SUPPRESS:
            lines += _option(action, config[action.dest])
    return "\n".join(lines)


def _option(action: argparse.Action, value: object, text: str | None = None) -> Iterator[str]:
    kind = getattr(action, "_typehint", None)
    choices = f" One of {', '.join(map(str, get_args(kind)))}." if get_origin(kind) is Literal else ""
    described = (text or action.help or "").replace("%%", "%")
    return _entry(f"--{action.dest}", f"{described}{choices} [{json.dumps(value, default=str)}]")


def _entry(flag: str, text: str) -> Iterator[str]:
    yield from textwrap.wrap(text, 118, initial_indent=f"  {flag:<33} ", subsequent_indent=" " * 36)
