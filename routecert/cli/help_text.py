"""A `--help` that fits on a few screens, and shows the chosen data set's own options."""

import argparse
import json
from functools import partial
from pkgutil import resolve_name
from typing import Literal, get_args, get_origin

from jsonargparse import ArgumentParser, Namespace

from routecert.cli.parsing import CommandParser
from routecert.datamodules import DATA_SETS

_TEXTS = {
    "config": "A YAML file or a packaged config. Later ones beat earlier ones; flags beat all.",
    "print_config": "Print the resolved config and stop.",
    "data": f"One of {', '.join(DATA_SETS)}, or a class path. Its options follow; "
    "--data.data_dir names the files of a real data set.",
    "completion": "VAEModule, DiffusionModule, a class path, or null. Its options follow.",
    "trainer": "Any option of Lightning's Trainer, as --trainer.NAME, for both models. The most used follow.",
    "trainer.max_epochs": "Passes over the role, for each model.",
    "trainer.accelerator": "auto, cpu or gpu.",
    "trainer.devices": "How many. Several train and route under DDP.",
    "trainer.precision": "32-true or 16-mixed, for training. Routing is always in fp32.",
    "trainer.enable_progress_bar": "Show progress.",
}


def format_help(command: str, parser: ArgumentParser, config: Namespace) -> str:
    """jsonargparse's own would list all of the Trainer's options, and none of the data set's."""
    shown, actions = CommandParser(command), []
    shown.usage = "%(prog)s [--config NAME_OR_FILE]... [options]"
    shown.formatter_class = partial(argparse.HelpFormatter, max_help_position=38, width=120)
    for action in parser._actions:
        actions.append(action)
        if action.dest in ("data", "completion") and (chosen := config[action.dest]):
            (own := ArgumentParser()).add_class_arguments(resolve_name(chosen.class_path), action.dest)
            actions += [option for option in own._actions if "." in option.dest]
    for action in actions:
        group, _, name = action.dest.partition(".")
        key = f"{group}.init_args.{name}" if name and group in ("data", "completion") else action.dest
        has_value = key in config and key != "config" and not isinstance(config[key], Namespace)
        if key in _TEXTS or (has_value and group != "trainer" and action.help != argparse.SUPPRESS):
            kind, text = getattr(action, "_typehint", None), _TEXTS.get(key) or action.help or ""
            text += f" One of {', '.join(map(str, get_args(kind)))}." * (get_origin(kind) is Literal)
            text += f" [{json.dumps(config[key], default=str).replace('%', '%%')}]" if has_value else ""
            shown.add_argument(f"--{action.dest}", action="store_true", help=text)
    return shown.format_help()
