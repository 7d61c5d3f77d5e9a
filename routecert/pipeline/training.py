"""Training one model, resumed from its own folder."""

from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader

from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.pipeline.keep_best import KeepBest
from routecert.pipeline.workspace import Workspace
from routecert.run_folder import Stage
from routecert.store.checkpoints import FinishedModel, read_checkpoint

Module = ReferenceModule | CompletionModule


def train(
    work: Workspace, stage: Stage, module: Module, cases: DataLoader[Any], tuning: DataLoader[Any]
) -> lightning.Trainer:
    """Leave the module with the weights of its best tuning loss."""
    folder = work.run.checkpoints(stage)
    last = folder / "last.ckpt"
    if resuming := last.exists():
        epoch = read_checkpoint(last, "Delete it to train this model from the start.")["epoch"]
    work.say(
        f"Resuming the {stage} model after epoch {epoch + 1}" if resuming else f"Training the {stage} model"
    )
    best = KeepBest(f"{stage}/tuning_loss")
    # Unmonitored, since a monitored checkpoint only advances when the loss improves.
    latest = ModelCheckpoint(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)
    loggers = [CSVLogger(folder, "curves"), *([work.logger] if work.logger else [])]
    trainer = work.trainer(stage, [best, latest], logger=loggers)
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
        work.logger.log_metrics({best.monitor: best.loss})
    return trainer


def finish(
    work: Workspace, stage: Stage, module: Module, trainer: lightning.Trainer, **history: Any
) -> FinishedModel:
    path = work.run.model(stage)
    if trainer.is_global_zero:
        checkpoint = {
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": {name: value.cpu() for name, value in module.state_dict().items()},
            "hyper_parameters": dict(module.hparams),
        }
        history |= {"seed": work.settings.stored["seed_everything"], "settings": work.settings.stage(stage)}
        FinishedModel.save(
            path, checkpoint, stage, module.network, work.data.task, work.data.splits, **history
        )
    trainer.strategy.barrier()
    if work.device.type == "cuda":
        torch.cuda.empty_cache()
    return FinishedModel.load(path, stage)
