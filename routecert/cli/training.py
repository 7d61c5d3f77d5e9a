"""Training the two models, each resumed from its own folder."""

from collections.abc import Iterable
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from tqdm import tqdm

from routecert.acquire.embedding import EmbeddedCases, embed
from routecert.callbacks.keep_best import KeepBest
from routecert.checkpoints import FinishedModel, read_checkpoint
from routecert.cli import settings
from routecert.cli.job import Job
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.models.completion import embedding_loader
from routecert.networks.reference import ReferenceNetwork
from routecert.protocols import Batch
from routecert.run_folder import Stage
from routecert.splits import Role


def train_missing(job: Job) -> None:
    for stage, train in (("reference", _train_reference), ("completion", _train_completion)):
        if stage not in job.models:
            lightning.seed_everything(job.config.seed_everything, verbose=False)
            train(job)
        elif job.is_main:
            print(f"The {stage} model is finished: {job.models[stage].path}")


def _batches(job: Job, role: Role, doing: str) -> Iterable[Batch]:
    batches: Iterable[Batch] = tqdm(
        job.data.loader(role), f"{doing} {role} cases", delay=1, disable=not job.progress
    )
    return batches


def embed_role(job: Job, reference: ReferenceNetwork, role: Role) -> EmbeddedCases:
    return embed(reference.to(job.device).eval(), job.data.task, _batches(job, role, "Embedding"), job.device)


def _train_reference(job: Job) -> None:
    module, data = job.reference_module, job.data
    extra_targets = next(iter(data.loader("reference"))).get("extra_targets")
    module.build(data.task, 0 if extra_targets is None else extra_targets.shape[1])
    module.fit_normalisation(_batches(job, "reference", "Measuring"))
    trainer = _fit(job, "reference", module, data.loader("reference", shuffle=True), data.loader("tuning"))
    module.fit_temperature(embed_role(job, module.network, "tuning"))
    _finish(job, "reference", module, trainer)


def _train_completion(job: Job) -> None:
    module, frozen = job.completion_module, job.models["reference"]
    reference = frozen.reference(job.data.task)
    cases, tuning = embed_role(job, reference, "completion"), embed_role(job, reference, "tuning")
    module.build(job.data.task, reference.shape.embedding_size)
    module.fit_normalisation(cases)
    loaders = embedding_loader(cases, train=True), embedding_loader(tuning, train=False)
    _finish(
        job,
        "completion",
        module,
        _fit(job, "completion", module, *loaders),
        reference_hash=frozen.weights_hash,
    )


def _fit(
    job: Job,
    stage: Stage,
    module: ReferenceModule | CompletionModule,
    train: DataLoader[Any],
    tuning: DataLoader[Any],
) -> lightning.Trainer:
    folder = job.run.checkpoints(stage)
    last = folder / "last.ckpt"
    if resuming := last.exists():
        epoch = read_checkpoint(last, "Delete it to train this model from the start.")["epoch"]
    if job.is_main:
        print(
            f"Resuming the {stage} model after epoch {epoch + 1}"
            if resuming
            else f"Training the {stage} model"
        )
    best = KeepBest(f"{stage}/tuning_loss")
    # Unmonitored, since a monitored checkpoint only advances when the loss improves.
    latest = ModelCheckpoint(folder, "last", save_on_train_epoch_end=True, enable_version_counter=False)
    loggers = [CSVLogger(folder, "curves"), *([job.logger] if job.logger else [])]
    trainer = job.trainer(stage, [best, latest], logger=loggers)
    trainer.fit(module, train, tuning, ckpt_path=last if resuming else None, weights_only=True)
    # The last epoch may fall between two scheduled validations.
    trainer.validate(module, tuning, verbose=False)
    if best.weights:
        module.load_state_dict(best.weights)
    if not all(weight.isfinite().all() for weight in module.state_dict().values()):
        raise InputError(
            f"Training the {stage} model gave NaN. Check the data for extreme values, or lower "
            f"{stage}.learning_rate, and run `fit` with a new --run_dir."
        )
    if job.logger and best.weights:
        job.logger.log_metrics({best.monitor: best.loss})
    return trainer


def _finish(
    job: Job,
    stage: Stage,
    module: ReferenceModule | CompletionModule,
    trainer: lightning.Trainer,
    **history: str,
) -> None:
    path = job.run.model(stage)
    if trainer.is_global_zero:
        checkpoint = {
            "pytorch-lightning_version": lightning.__version__,
            "state_dict": {name: value.cpu() for name, value in module.state_dict().items()},
            "hyper_parameters": dict(module.hparams),
        }
        trained = {
            "seed": job.config.seed_everything,
            "settings": settings.stage_settings(job.stored, stage),
            **history,
        }
        FinishedModel.save(path, checkpoint, stage, module.network, job.data.task, job.data.splits, **trained)
    trainer.strategy.barrier()
    job.models[stage] = FinishedModel.load(path, stage)
    if job.device.type == "cuda":
        torch.cuda.empty_cache()
