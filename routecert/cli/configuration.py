"""Reading the config of `fit`, `certify`, `test` and `compare`."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn

import yaml
from jsonargparse import get_loader, set_loader, set_parsing_settings
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from routecert.cli.config_files import find_config, with_names_quoted
from routecert.cli.parsing import explain
from routecert.cli.run_options import add_run_options, print_help
from routecert.datamodules import RoleDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.pipeline import Pipeline
from routecert.pipeline.trainers import ONE_DEVICE, add_trainer_options
from routecert.run_folder import STAGES, RunFolder
from routecert.store.files import FORMAT_VERSION
from routecert.store.migrations import read_config

_PATHS = ("run_dir", "reference_ckpt", "completion_ckpt")
_COMMON_DATA_OPTIONS = ("data.data_dir", "data.batch_size", "data.masking")


def _load_yaml(text: str) -> Any:
    """A policy or a certifier may be named by `class_path`, as a data set is."""
    config = get_loader("yaml")(with_names_quoted(text))
    for group, key in (("policy", "name"), ("certification", "kind")):
        if isinstance(config, dict) and isinstance(own := config.get(group), dict) and key not in own:
            config[group] = {key if name == "class_path" else name: value for name, value in own.items()}
    return config


set_loader("routecert", _load_yaml, exceptions=(yaml.YAMLError,))
# A class path among `init_args`, such as a user's estimator, stays a description.
set_parsing_settings(instantiate_subclass_spec_in_any=False)


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise argparse.ArgumentError(None, message)


class Configuration(LightningCLI):
    """A LightningCLI that stops after parsing: a `Pipeline` makes a Trainer for each phase.

    Order of precedence, whatever the order of the arguments: flags, `--config` files, the run's stored
    config, defaults.
    """

    def __init__(self, command: str, args: Sequence[str], folder: Path | None = None) -> None:
        """A study's `folder` lends its stored config, as a run folder does."""
        self.command, self._args, self._folder = command, list(args), folder
        super().__init__(
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"routecert {command}", "allow_abbrev": False, "parser_mode": "routecert"},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_run_options(parser, self.command)
        parser.add_argument("--format_version", type=int, default=FORMAT_VERSION)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(RoleDataModule, "data", default={"class_path": "Simulated"})
        parser.add_class_arguments(ReferenceModule, "reference")
        parser.add_subclass_arguments(CompletionModule, "completion", default={"class_path": "VAEModule"})
        add_trainer_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        configs: list[tuple[Path, str]] = []
        try:
            first, flags = _first_flags(self._args)
            configs = self._configs(first)
            classes = [f"--{key}={name}" for key in ("data", "completion") for name in getattr(first, key)]
            self.config = parser.parse_args([*(argument for _, argument in configs), *classes, *flags])
        except argparse.ArgumentError as error:
            message = self._culprit(configs) + explain(error, parser, _COMMON_DATA_OPTIONS)
            if "data_dir" in str(error) and "Did you mean" not in message:
                message += " Simulated data needs no files: name a benchmark too, as in --config ptbxl."
            raise InputError(message) from None
        if first.help:
            chosen = {key: self.config[key] for key in ("data", "completion") if self.config[key]}
            parts = {key: resolve_name(part.class_path) for key, part in chosen.items()}
            print_help(self.command, parts | {"reference": ReferenceModule})
        for name in _PATHS:
            self.config[name] = getattr(first, name) or self.config[name]
        if self.config.format_version > FORMAT_VERSION:
            raise InputError(
                f"The config has format {self.config.format_version}. Upgrade RouteCert to read it."
            )

    def _configs(self, first: argparse.Namespace) -> list[tuple[Path, str]]:
        """Each config that applies, with the argument that gives it to the parser. The last one wins."""
        paths = [find_config(name) for name in first.config]
        configs = [(path, _config_argument(path)) for path in paths]
        if self.command == "fit" and paths:  # it describes a whole run, which inherits nothing
            return configs
        run_dir = self._folder or first.run_dir or _run_dir_in(paths)
        if run_dir and (path := RunFolder(Path(run_dir)).config).is_file():
            stored = read_config(path)
            if stored.get("reference", {}) is None:
                raise InputError(
                    f"{run_dir} was made with a ready model of yours, which no config describes. "
                    "Use `Run(run_dir).certify()` in Python."
                )
            if self.command != "fit":
                stored["trainer"] = stored.get("trainer", {}) | ONE_DEVICE
            return [(path, _inline(stored)), *configs]
        if paths or first.data:
            return configs
        return [(path := find_config("default"), f"--config={path}")]

    def pipeline(self, **overrides: Any) -> Pipeline:
        """A pipeline of new parts, as the config describes them."""
        config = self.config
        if not config.run_dir and self.command != "fit":
            raise InputError(f"`{self.command}` needs --run_dir. Give the folder that `fit` wrote.")
        built = self.parser.instantiate(config)
        plain = yaml.safe_load(self.parser.dump(config, skip_unset=False, format="yaml"))
        for name in filter(built.get, ("data", "completion")):
            built[name].parsed_spec = plain[name]
        parts = {
            name: built[name]
            for name in ("data", "reference", "completion", "policy", "certification", "wandb")
        }
        parts |= {name: plain[name] for name in ("trainer", *(f"{stage}_trainer" for stage in STAGES))}
        parts |= {name: config[name] or None for name in _PATHS}
        parts |= {"model": plain["model"]} if plain["model"] else {}
        return Pipeline(**parts | {"seed": config.seed_everything} | overrides)

    def _set_seed(self) -> None:
        """Each stage seeds itself."""

    def instantiate_classes(self) -> None:
        """Nothing is built until a command asks for it."""

    def _culprit(self, configs: Sequence[tuple[Path, str]]) -> str:
        """The config file with which parsing first fails, if any."""
        for count, (path, _) in enumerate(configs, 1):
            try:
                self.parser.parse_args([argument for _, argument in configs[:count]])
            except argparse.ArgumentError:
                return f"{path}: "
        return ""


def _first_flags(args: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    """Take out the flags that decide how the others are read, wherever they stand."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("-h", "--help", action="store_true")
    for key in ("data", "completion"):
        parser.add_argument(f"--{key}", f"--{key}.class_path", action="append", default=[])
    for name in _PATHS:  # taken as typed, where YAML would read `1e3` as a number
        parser.add_argument(f"--{name}")
    return parser.parse_known_args(args)


def _config_argument(path: Path) -> str:
    """A config that a run or --print_config wrote states its format, and may need migrating."""
    written = yaml.safe_load(path.read_bytes())
    is_stored = isinstance(written, dict) and "format_version" in written
    if is_stored and (migrated := read_config(path)) != written:
        return _inline(migrated)
    return f"--config={path}"


def _inline(config: dict[str, Any]) -> str:
    return f"--config={yaml.safe_dump(config, sort_keys=False)}"


def _run_dir_in(paths: Sequence[Path]) -> str | None:
    configs = (yaml.safe_load(path.read_bytes()) for path in reversed(paths))
    return next((str(c["run_dir"]) for c in configs if isinstance(c, dict) and c.get("run_dir")), None)
