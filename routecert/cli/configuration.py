"""Reading the config of `fit`, `certify`, `test` and `compare`."""

import argparse
import difflib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import get_loader, set_loader
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from routecert import configs
from routecert.acquire import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.cli.config_text import with_names_quoted
from routecert.cli.help_text import format_help
from routecert.datamodules import RoleDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.pipeline import Pipeline
from routecert.pipeline.trainers import add_trainer_options
from routecert.run_folder import STAGES, RunFolder
from routecert.store.files import FORMAT_VERSION
from routecert.tracking.runs import WandbOptions

_PATHS = ("run_dir", "reference_ckpt", "completion_ckpt")

AddOptions = Callable[[LightningArgumentParser], None]


def _load_yaml(text: str) -> Any:
    """A policy or a certifier may be named by `class_path`, as a data set is."""
    config = get_loader("yaml")(with_names_quoted(text))
    for group, key in (("policy", "name"), ("certification", "kind")):
        if isinstance(config, dict) and isinstance(own := config.get(group), dict) and key not in own:
            config[group] = {key if name == "class_path" else name: value for name, value in own.items()}
    return config


set_loader("routecert", _load_yaml, exceptions=(yaml.YAMLError,))


class _Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise argparse.ArgumentError(None, message)


class Configuration(LightningCLI):
    """A LightningCLI that stops after parsing: a `Pipeline` makes a Trainer for each phase.

    Order of precedence, whatever the order of the arguments: flags, `--config` files, the run's stored
    config, defaults.
    """

    def __init__(
        self,
        command: str,
        args: Sequence[str],
        add_options: AddOptions | None = None,
        folder: Path | None = None,
    ) -> None:
        """A study's `folder` lends its stored config, as a run folder does."""
        self._folder = folder
        self.command, self._args, self._add_options = command, list(args), add_options
        super().__init__(
            seed_everything_default=0,
            parser_class=_Parser,
            parser_kwargs={"prog": f"routecert {command}", "allow_abbrev": False, "parser_mode": "routecert"},
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_default_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        default = " For `fit` it defaults to a folder under runs/ that is named after the config."
        parser.add_argument(
            "--run_dir", type=str | None, help=f"The run folder.{default * (self.command == 'fit')}"
        )
        parser.add_argument(
            "--seed_everything", type=int, default=0, help="Seeds training. Splits have their own."
        )
        for stage in STAGES:
            parser.add_argument(f"--{stage}_ckpt", type=str | None, help=f"A finished {stage} model to use.")
        parser.add_argument(
            "--certify",
            type=bool,
            default=True,
            help="If false, `fit` routes the tuning role alone: use that to compare settings.",
        )
        parser.add_argument("--format_version", type=int, default=FORMAT_VERSION, help=argparse.SUPPRESS)
        if self._add_options:
            self._add_options(parser)

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_subclass_arguments(RoleDataModule, "data", default={"class_path": "Simulated"})
        parser.add_class_arguments(PolicyOptions, "policy")
        parser.add_class_arguments(CertificationOptions, "certification")
        parser.add_argument(
            "--model",
            type=dict | str | None,  # a bare dict, whose class paths the parser leaves alone
            help="A scikit-learn classifier for the planner to clone for each pattern: a class path, or "
            "class_path and init_args.",
        )
        parser.add_class_arguments(ReferenceModule, "reference")
        parser.add_subclass_arguments(CompletionModule, "completion", default={"class_path": "VAEModule"})
        add_trainer_options(parser)
        for stage in STAGES:
            parser.add_argument(
                f"--{stage}_trainer",
                type=dict[str, Any],
                default={},
                help=f"Trainer options for the {stage} model alone, which beat `trainer`.",
            )
        parser.add_class_arguments(WandbOptions, "wandb")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        ahead = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        ahead.add_argument("-c", "--config", action="append", default=[])
        ahead.add_argument("-h", "--help", action="store_true")
        for name in _PATHS:  # taken as typed, where the parser would read `1e3` as a number
            ahead.add_argument(f"--{name}")
        files: list[str] = []
        try:
            known, flags = ahead.parse_known_args(self._args)
            files = [f"--config={find_config(name)}" for name in known.config]
            # A class must be chosen before its options are read.
            flags = _classes_first(flags)
            run_dir = self._folder or known.run_dir or (parser.parse_args(files).run_dir if files else None)
            stored = RunFolder(Path(run_dir or ".")).config
            # `fit --config` describes a whole run, which must not inherit what it leaves out.
            if run_dir and stored.is_file() and (self.command != "fit" or not files):
                files = [f"--config={stored}", *_ONE_DEVICE * (self.command != "fit"), *files]
            if not files and not any(
                flag.partition("=")[0] in ("--data", "--data.class_path") for flag in flags
            ):
                files = [f"--config={find_config('default')}"]
            self.config = parser.parse_args([*files, *flags])
        except argparse.ArgumentError as error:
            raise InputError(self._culprit(files) + self._explain(str(error))) from None
        if known.help:
            print(format_help(self.command, parser, self.config))
            raise SystemExit(0)
        for name in _PATHS:
            self.config[name] = getattr(known, name) or self.config[name]
        if self.config.format_version > FORMAT_VERSION:
            raise InputError(
                f"The config has format {self.config.format_version}. Upgrade RouteCert to read it."
            )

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

    def _culprit(self, files: Sequence[str]) -> str:
        """The config file with which parsing first fails, if any."""
        for count, file in enumerate(files, 1):
            try:
                self.parser.parse_args(files[:count])
            except argparse.ArgumentError:
                return f"{file.removeprefix('--config=')}: "
        return ""

    def _explain(self, message: str) -> str:
        lines = [line.strip(" -") for line in message.splitlines() if line.strip()]
        text = " ".join(dict.fromkeys(lines if len(lines) <= 4 else [*lines[:3], lines[-1]])).rstrip(".")
        options = [option[2:] for action in self.parser._actions for option in action.option_strings]
        options += ["data.data_dir", "data.batch_size", "data.masking"]
        for word in re.findall(r"(?:--|')([\w.]+)", text):
            if word not in options and (close := difflib.get_close_matches(word, options, n=1, cutoff=0.8)):
                return f"{text}. Did you mean --{close[0]}?"
        if "data_dir" in text:
            return f"{text}. Simulated data needs no files: name a benchmark too, as in --config ptbxl."
        return f"{text}. `routecert {self.command} --help` lists the options."


# What the run was trained on says nothing about the machine that certifies.
_ONE_DEVICE = [
    "--trainer.accelerator=auto",
    "--trainer.devices=1",
    "--trainer.strategy=auto",
    "--trainer.num_nodes=1",
]


def _classes_first(flags: Sequence[str]) -> list[str]:
    choosers = ("--data", "--data.class_path", "--completion", "--completion.class_path")
    first, rest, remaining = [], [], list(flags)
    while remaining:
        flag = remaining.pop(0)
        if flag.partition("=")[0] in choosers:
            first += [flag] if "=" in flag or not remaining else [flag, remaining.pop(0)]
        else:
            rest.append(flag)
    return first + rest


def _checked(config: Path) -> Path:
    try:
        with_names_quoted(config.read_text("utf-8"))
    except UnicodeDecodeError as error:
        raise InputError(f"{config} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{config} is not valid YAML. {' '.join(str(error).split())}.") from None
    return config


def find_config(name: str) -> Path:
    """A file, or else a packaged config: `ptbxl`, `ptbxl.yaml` and `configs/ptbxl.yaml` all name one."""
    packaged = Path(configs.__file__).parent
    for path in (Path(name), packaged / f"{name.removeprefix('configs/').removesuffix('.yaml')}.yaml"):
        if path.is_file():
            return _checked(path)
    names = ", ".join(sorted(path.stem for path in packaged.glob("*.yaml")))
    raise InputError(f"--config {name} is neither a file nor a packaged config. Those are: {names}.")
