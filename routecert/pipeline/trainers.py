"""Trainers for each phase, and the checks that they can run here."""

import inspect
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from jsonargparse import ArgumentError, ArgumentParser
from lightning import Callback, LightningModule, Trainer
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.io.checkpoint_io import CheckpointIO
from lightning.fabric.plugins.io.torch_io import TorchCheckpointIO
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import ProgressBar, TQDMProgressBar
from torch.utils.data import DataLoader

from routecert.errors import InputError
from routecert.pipeline.devices import check_card, start_card
from routecert.pipeline.stopping import KeepSigtermHandler
from routecert.store.checkpoints import write_checkpoint

TRAINER_DEFAULTS = {"max_epochs": 20, "devices": 1, "num_sanity_val_steps": 0, "log_every_n_steps": 20}
# What a run was trained on says nothing about the machine that opens it later.
ONE_DEVICE = {"accelerator": "auto", "devices": 1, "strategy": "auto", "num_nodes": 1}
_SET_BY_THE_RUN = ("logger", "default_root_dir", "enable_checkpointing", "barebones", "model_registry")
_MAX_EPOCHS = 10**7
# Where and how visibly a Trainer runs, as opposed to what it computes.
PLACEMENT = ("accelerator", "devices", "strategy", "num_nodes", "plugins", "enable_progress_bar")


class _AtomicCheckpoints(TorchCheckpointIO):
    """Lightning stages a checkpoint in the system's temporary folder, and a move from there may be a copy."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        write_checkpoint(Path(path), checkpoint)


class _Idle(LightningModule):
    def test_step(self, batch: object) -> None:
        """The callbacks read the data themselves."""


def run_test_callbacks(trainer: Trainer) -> None:
    """Run the trainer's `on_test_end` hooks in each of its processes."""
    trainer.test(_Idle(), DataLoader(range(trainer.world_size)), verbose=False)  # type: ignore[arg-type]


def add_trainer_options(parser: ArgumentParser) -> None:
    parser.add_class_arguments(
        Trainer, "trainer", skip={*_SET_BY_THE_RUN}, fail_untyped=False, instantiate=False, sub_configs=True
    )
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})


@cache
def _parser() -> ArgumentParser:
    add_trainer_options(parser := ArgumentParser(exit_on_error=False))
    return parser


@cache
def _defaults() -> dict[str, Any]:
    own = inspect.signature(Trainer).parameters
    return {name: own[name].default for name in own if name not in _SET_BY_THE_RUN} | TRAINER_DEFAULTS


def make_trainer(given: Mapping[str, Any], callbacks: Sequence[Callback] = (), **fixed: Any) -> Trainer:
    """A new Trainer. Whatever `given` names by class path is made anew."""
    _silence_lightning()
    # Parsing is slow, and a config spells out some forty defaults.
    changed = {name: value for name, value in given.items() if value != _defaults().get(name, ...)}
    try:
        parsed = _parser().parse_object({"trainer": changed}, defaults=False) if changed else None
        options = _defaults() | (vars(_parser().instantiate(parsed).trainer) if parsed else {}) | fixed
    except ArgumentError as error:
        raise InputError(
            f"{' '.join(str(error).split()).rstrip('.')}. Correct that trainer option."
        ) from None
    has_other_end = options["max_steps"] > 0 or options["max_time"] or options["callbacks"]
    if (options["max_epochs"] or 0) > _MAX_EPOCHS and not has_other_end:
        raise InputError(f"trainer.max_epochs is {options['max_epochs']:,}. Give at most {_MAX_EPOCHS:,}.")
    callbacks = [*_as_list(options["callbacks"]), *callbacks, KeepSigtermHandler()]
    if options["enable_progress_bar"] is not False and not any(isinstance(c, ProgressBar) for c in callbacks):
        callbacks.append(TQDMProgressBar(refresh_rate=20))
    plugins = _as_list(options["plugins"])
    # A job may hold several tasks. Only `srun` starts a process for each.
    is_alone = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) == 1
    if is_alone and not any(isinstance(plugin, ClusterEnvironment) for plugin in plugins):
        # One task starts its own processes, and resumes from the run folder with no help from Lightning.
        plugins.append(LightningEnvironment())
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(_AtomicCheckpoints())
    options |= {
        "callbacks": callbacks,
        "plugins": plugins,
        "enable_model_summary": bool(options["enable_model_summary"]),
    }
    try:
        trainer = Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"The trainer options cannot work here: {error} Change them with --trainer.*."
        ) from None
    device = trainer.strategy.root_device
    if device.type == "cuda" and torch.version.cuda:
        check_card(*start_card(device), torch.cuda.get_arch_list())
    if trainer.precision.endswith("-true") and trainer.precision != "32-true":
        raise InputError(
            f"trainer.precision is {trainer.precision}, and routing needs fp32 weights. "
            "Use 32-true or 16-mixed."
        )
    return trainer


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list) else [given] if given else []


def _silence_lightning() -> None:
    """Drop Lightning's banners, and its advice on what is deliberate here."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    for message in (
        "Checkpoint directory .* exists",
        "The dirpath has changed",
        ".*LeafSpec",
        "Experiment logs directory",
        "No positive samples",
        "Can't initialize NVML",
        "CUDA initialization",
    ):
        warnings.filterwarnings("ignore", message)
