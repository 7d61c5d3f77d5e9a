"""Where a pipeline works: its folder, its data, its trainers and its log."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningDataModule, Trainer
from lightning.pytorch.utilities import rank_zero_only

from routecert.acquire.router import routing_device
from routecert.datamodules import OwnData, RoleDataModule
from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases, embed
from routecert.networks.precision import ready_to_route
from routecert.parts import Configured, init_args, outside_code, require
from routecert.pipeline.devices import check_gpu_is_used, describe_device
from routecert.pipeline.settings import Settings
from routecert.pipeline.stopping import stopping_on_sigterm
from routecert.pipeline.trainers import PLACEMENT, make_trainer
from routecert.progress import bar, is_watched
from routecert.protocols import Batch, ReferenceModel, RoleData
from routecert.run_folder import RunFolder, Stage
from routecert.splits import Role, SplitRecord, keep_splits, read_splits
from routecert.store.files import clear_partials, hash_json, locked, write_json
from routecert.store.ownership import check_own_folder
from routecert.task import Task
from routecert.tracking.runs import ForgivingLogger, WandbOptions, tracked

_WRITTEN_UNDER_LOCK = ("", "checkpoints/*/", "routed/", "policies/", "certificates/", "compare/**/")


@dataclass
class Workspace:
    run: RunFolder
    data: RoleData
    settings: Settings
    trainers: Mapping[str, Mapping[str, Any] | None]  # `trainer`, and each stage's overrides
    wandb: WandbOptions
    logger: ForgivingLogger | None = None
    reference_ckpt: Path | None = None  # another run's model, which this one uses
    quiet: bool = False  # print nothing but progress bars
    on_result: Callable[[], None] | None = None  # called once the work is stored, before W&B finishes

    @property
    def is_main(self) -> bool:
        return getattr(rank_zero_only, "rank", 0) == 0

    @property
    def progress(self) -> bool:
        """Whether to draw bars, which would fill a log."""
        wanted = self.settings.stored["trainer"].get("enable_progress_bar") is not False
        return wanted and self.is_main and is_watched()

    @property
    def has_checkpoints(self) -> bool:
        return any(self.run.root.glob("checkpoints/*/*.ckpt"))

    @property
    def is_trained(self) -> bool:
        """Whether anything depends on the run's config and split. A planned run may have no checkpoint."""
        return self.has_checkpoints or self.run.certificate.exists()

    @cached_property
    def device(self) -> torch.device:
        return routing_device(self.trainer(None).strategy.root_device)

    def _fixed_roles(self) -> SplitRecord | None:
        """The split record to follow: the run's own, or that of the run whose reference model it uses."""
        run = self.run
        if not self.is_trained and self.reference_ckpt:
            run = RunFolder(self.reference_ckpt.absolute().parent.parent.parent)
        elif not self.is_trained:
            return None
        if not run.splits.exists() or not (record := read_splits(run.splits)).is_fixed:
            return None
        # Options that ask for another split must meet the refusal that they would in any other run.
        return record if not run.config.exists() or self.settings.assigns_roles_as(run.config) else None

    def read_data(self) -> Task:
        """The task, before its sources have learnt anything."""
        if isinstance(self.data, OwnData):
            self.data.use_folder(self.run.data)
        if isinstance(self.data, RoleDataModule):
            self.data.use_roles(self._fixed_roles())
        if isinstance(self.data, LightningDataModule):
            with stopping_on_sigterm():
                self.data.prepare_data()
                self.data.setup("fit")
        require("a data set", self.data, ("task", "splits", "loader"))
        return self.data.outline if isinstance(self.data, RoleDataModule) else self.data.task

    def data_key(self) -> str | None:
        """Stands for what the loaders do beyond the split record, or is None where that is not known."""
        code = outside_code([self.data])
        has_objects = init_args(self.data)[1] and not hasattr(self.data, "parsed_spec")
        # A user's rule may read a variable that has changed since.
        has_rule = isinstance(self.data, OwnData) and self.data.layout.truth and self.data.layout.truth.rule
        if has_objects or has_rule or None in code.values() or not isinstance(self.data, Configured):
            return None
        return hash_json(self.settings.data(for_training=False) | code)

    def say(self, line: str) -> None:
        if self.is_main and not self.quiet:
            print(line, flush=True)

    def trainer(self, stage: Stage | None, callbacks: Sequence[Callback] = (), **fixed: Any) -> Trainer:
        """A new Trainer for a stage, or with None a plain fp32 one that only shares the devices."""
        shared = self.trainers["trainer"] or {}
        options = {name: shared[name] for name in PLACEMENT if name in shared}
        if stage:
            options = {**shared, **(self.trainers[f"{stage}_trainer"] or {})}
        root = self.run.checkpoints(stage) if stage else self.run.root
        own = {"default_root_dir": root, "logger": self.logger or False, "enable_checkpointing": bool(stage)}
        if not (self.progress and sys.stdout.isatty()):  # Lightning's bar goes there
            own["enable_progress_bar"] = False
        trainer = make_trainer(options, callbacks, **own | fixed)
        if stage:
            check_gpu_is_used(trainer.strategy.root_device, options.get("accelerator", "auto"))
        return trainer

    def batches(self, role: Role, doing: str) -> Iterable[Batch]:
        batches: Iterable[Batch] = bar(
            f"{doing} {role} cases", self.data.loader(role), unit="batch", shown=self.progress
        )
        return batches

    def embed(self, reference: ReferenceModel, role: Role) -> EmbeddedCases:
        with ready_to_route({"reference": reference}, self.device):
            return embed(reference, self.data.task, self.batches(role, "Embedding"), self.device)

    @contextmanager
    def held(self, command: str) -> Iterator[None]:
        """Hold the run folder, record the split and the config in it, and log to one W&B run."""
        run = self.run
        with stopping_on_sigterm(), ExitStack() as stack:
            if self.is_main:
                check_own_folder(run, of_table=False)
                run.root.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds ids beside diagnoses
                try:
                    is_locked = stack.enter_context(locked(run.root / ".lock", wait=False))
                except TimeoutError:
                    raise InputError(
                        f"Another command is working in {run.root}. Wait, or use another --run_dir."
                    ) from None
                for place in _WRITTEN_UNDER_LOCK if is_locked else ():
                    clear_partials(run.root, f"{place}.*.partial")
                if not self.is_trained:
                    write_json(run.splits, self.data.splits.to_json())  # nothing depends on it yet
                keep_splits(run.splits, self.data.splits)
                if command == "fit" or not run.config.exists():
                    self.settings.write(run.config)
                self.say(f"Device: {describe_device(self.device)}")
                tracker = stack.enter_context(
                    tracked(run.root, self.wandb, command, self.settings.stored, self.say)
                )
                self.logger = ForgivingLogger(experiment=tracker) if tracker else None
                stack.callback(setattr, self, "logger", None)
            yield
            if self.on_result and self.is_main:
                self.on_result()
