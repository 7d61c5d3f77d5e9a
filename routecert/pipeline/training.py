"""Training one model, resumed from its own folder."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.pipeline.epoch_lines import EpochLines
from routecert.pipeline.keep_best import KeepBest
from routecert.pipeline.resuming import ExactResume
from routecert.pipeline.workspace import Workspace
from routecert.run_folder import Stage
from routecert.store.checkpoints import FinishedModel, read_checkpoint
from routecert.threads import one_thread_each

Module = ReferenceModule | CompletionModule
_FEW_STEPS = 200
# Below both, a second thread saves no time. Values are those of one case.
_FEW_WEIGHTS, _FEW_VALUES = 500_000, 500


def train(
    work: Workspace, stage: Stage, module: Module, cases: DataLoader[Any], tuning: DataLoader[Any]
) -> lightning.Trainer:
    """Train, and leave the module with the weights of its best tuning loss."""
    folder = work.run.checkpoints(stage)
    last = folder / "last.ckpt"
    if resuming := last.exists():
        epoch = read_checkpoint(last, "Delete it to train this model from the start.")["epoch"]
        work.say(f"Resuming the {stage} model after epoch {epoch + 1}")
    else:
        work.say(f"Training the {stage} model")
    best = KeepBest(f"{stage}/tuning_loss")
    longer = _options_for_min_steps(work, stage, module, len(cases))
    # Unmonitored, since a monitored checkpoint only advances when the loss improves.
    latest = ModelCheckpoint(
        folder,
        "last",
        save_on_train_epoch_end=True,
        enable_version_counter=False,
        every_n_epochs=longer.get("check_val_every_n_epoch"),
    )
    loggers = [CSVLogger(folder, "curves"), *([work.logger] if work.logger else [])]
    callbacks = [best, latest, ExactResume()]
    if longer or not work.progress:
        callbacks.append(EpochLines(work.say, longer.get("check_val_every_n_epoch", 1)))
    trainer = work.trainer(stage, callbacks, logger=loggers, **longer)
    with _repeatable_kernels(), one_thread_each() if _has_small_steps(work, module) else nullcontext():
        trainer.fit(module, cases, tuning, ckpt_path=last if resuming else None, weights_only=True)
    # The last epoch may fall between two scheduled validations.
    trainer.validate(module, tuning, verbose=False)
    if best.weights:
        module.load_state_dict(best.weights)
    if not all(weight.isfinite().all() for weight in module.state_dict().values()):
        raise InputError(
            f"Training the {stage} model gave NaN. Check the data for extreme values, or lower "
            f"{stage}.learning_rate, and run `fit` with a new --run_dir."
        )
    if work.logger and best.weights:
        work.logger.summarise({best.monitor: best.loss})
    return trainer


def _has_small_steps(work: Workspace, module: Module) -> bool:
    n_values = sum(math.prod(source.format.shape) for source in work.data.task.sources)
    reads_little = isinstance(module, CompletionModule) or n_values < _FEW_VALUES
    return reads_little and sum(weight.numel() for weight in module.parameters()) < _FEW_WEIGHTS


@contextmanager
def _repeatable_kernels() -> Iterator[None]:
    """Some of cuDNN's convolutions sum their gradients in another order each time."""
    before, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = before


def _options_for_min_steps(work: Workspace, stage: Stage, module: Module, n_batches: int) -> dict[str, int]:
    """Trainer options that reach the module's `min_steps`, with about as many validations as before."""
    if not isinstance(module, ReferenceModule):
        return {}
    trainer = work.trainer(stage)
    epochs = trainer.max_epochs or 0
    if epochs < 1 or trainer.max_steps > 0:
        return {}
    steps = epochs * math.ceil(n_batches / trainer.world_size / trainer.accumulate_grad_batches)
    wanted = work.settings.min_steps
    if steps >= wanted:
        if steps < _FEW_STEPS:
            work.say(
                f"It gets only {steps} optimiser steps, which is seldom enough. "
                "Raise trainer.max_epochs or reference.min_steps."
            )
        return {}
    times = math.ceil(wanted / steps)
    work.say(f"It gets {epochs * times} epochs, to reach {wanted} optimiser steps.")
    return {
        "max_epochs": epochs * times,
        "check_val_every_n_epoch": (trainer.check_val_every_n_epoch or 1) * times,
        "enable_progress_bar": False,
    }


def finish(
    work: Workspace, stage: Stage, module: Module, trainer: lightning.Trainer, **history: Any
) -> FinishedModel:
    """Write model.ckpt: the weights with their history, and no optimiser state."""
    path = work.run.model(stage)
    if trainer.is_global_zero:
        checkpoint = {
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": {name: value.cpu() for name, value in module.state_dict().items()},
            "hyper_parameters": dict(module.hparams),
        }
        module.on_save_checkpoint(checkpoint)
        history |= {"seed": work.settings.stored["seed_everything"], "settings": work.settings.stage(stage)}
        FinishedModel.save(
            path, checkpoint, stage, module.network, work.data.task, work.data.splits, **history
        )
    trainer.strategy.barrier()
    if work.device.type == "cuda":
        torch.cuda.empty_cache()
    return FinishedModel.load(path, stage)
