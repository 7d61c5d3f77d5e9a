"""One command's work on one run folder: its config, data and models, checked before anything is written."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import yaml
from filelock import FileLock, Timeout
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only

from routecert.acquire import PolicyOptions
from routecert.acquire.estimate import check_routing, check_weights
from routecert.acquire.router import Router, routing_device
from routecert.callbacks.tracking import ForgivingLogger, WandbOptions, tracked
from routecert.certify import CertificationOptions
from routecert.checkpoints import FinishedModel
from routecert.cli import settings
from routecert.cli.configuration import AddOptions, Configuration
from routecert.cli.hardware import make_trainer
from routecert.datamodules import RoleDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.networks.reference import ReferenceNetwork
from routecert.run_folder import STAGES, RunFolder, Stage
from routecert.splits import ROUTED_ROLES, keep_splits
from routecert.storage import atomic_path, hash_json, write_text


class Job:
    """Attributes:
    stored: The resolved config, as plain values.
    models: The finished models so far.
    """

    def __init__(self, command: str, args: Sequence[str], add_options: AddOptions | None = None) -> None:
        self.command, self.cli = command, Configuration(command, args, add_options)
        self.config = self.cli.config
        self.is_main = getattr(rank_zero_only, "rank", 0) == 0
        self.logger: ForgivingLogger | None = None
        built = self.cli.build()
        self.data: RoleDataModule = built.data
        self.policy: PolicyOptions = built.policy
        self.certification: CertificationOptions = built.certification
        self.wandb: WandbOptions = built.wandb
        self.stored = settings.plain(self.cli, self.config)
        self.reference_module: ReferenceModule = built.reference
        self.completion_module: CompletionModule = built.completion
        self.models = {
            stage: FinishedModel.load(Path(path), stage)
            for stage in STAGES
            if (path := self.config[f"{stage}_ckpt"])
        }
        self.run = RunFolder(Path(self.config.run_dir or self._default_run_dir()))
        if self.run.root.exists() and not self.run.root.is_dir():
            raise InputError(f"--run_dir {self.run.root} is a file. Name a folder.")

    def _default_run_dir(self) -> str:
        if self.command != "fit":
            raise InputError(f"`{self.command}` needs --run_dir. Give the folder that `fit` wrote.")
        name = self.stored["data"]["class_path"].rpartition(".")[2].lower()
        given = [model.weights_hash for model in self.models.values()]
        return f"runs/{name}-{hash_json([settings.training_settings(self.stored), given])[:8]}"

    def prepare(self) -> None:
        """Find the models, read the data, and refuse whatever cannot work."""
        self._adopt_given_settings()
        self._check_same_config()
        self._find_models()
        for stage in (None, *(stage for stage in STAGES if stage not in self.models)):
            self.trainer(stage)
        self.data.prepare_data()
        self.data.setup("fit")
        task, splits = self.data.task, self.data.splits
        self.policy.check(task)
        self.certification.check(task, n_policies=self.policy.n_policies, roles=list(splits.case_ids))
        for model in self.models.values():
            model.check_data(task, splits)
        if self.policy.confidence == "direct" and not self.stored["reference"]["source_dropout"]:
            raise InputError(
                "policy.confidence is direct, but the reference model never learns to do without a source. "
                "Set policy.confidence to completions, or train with reference.source_dropout above 0."
            )
        self.check_size(self.policy)

    def _adopt_given_settings(self) -> None:
        """A reused model keeps the settings that it was trained with."""
        for stage, model in self.models.items():
            self.stored[stage] = model.record["settings"][stage]

    def _check_same_config(self) -> None:
        if self.cli.stored is None or not any(self.run.root.glob("checkpoints/*/*.ckpt")):
            return
        before = settings.training_settings(settings.plain(self.cli, self.cli.stored))
        after = settings.training_settings(self.stored)
        if self.command != "fit":  # nothing trains, so the trainer and a replaced model's sizes are moot
            moot = {*self.models, *(f"{stage}_trainer" for stage in STAGES)}
            before, after = ({k: v for k, v in side.items() if k not in moot} for side in (before, after))
        if changed := list(settings.differences(before, after)):
            raise InputError(
                f"{self.run.root} was trained with another config: {'; '.join(changed[:3])}. "
                "Restore those options, or run `fit` with a new --run_dir."
            )

    def _find_models(self) -> None:
        for stage in STAGES:
            own, given = self.run.model(stage), self.models.get(stage)
            if own.exists() and (given is None or self.command == "fit"):
                self.models[stage] = FinishedModel.load(own, stage)
                if given and given.weights_hash != self.models[stage].weights_hash:
                    raise InputError(
                        f"{self.run.root} has another {stage} model than {given.path}. Use a new --run_dir."
                    )
            elif given is None and self.command != "fit":
                raise InputError(
                    f"{self.run.root} has no finished {stage} model. "
                    f"Check --run_dir, run `fit` to the end, or give --{stage}_ckpt."
                )
        if "completion" in self.models:
            if "reference" not in self.models:
                raise InputError(
                    "A completion model belongs to one reference model. Give --reference_ckpt too."
                )
            self.models["completion"].check_completes(self.models["reference"])

    def check_size(self, policy: PolicyOptions) -> None:
        task, embedding_size = self.data.task, self.stored["reference"]["embedding_size"]
        with torch.device("meta"):
            reference = self.models["reference"].state if "reference" in self.models else None
            reference = reference or ReferenceNetwork(task, self.reference_module.shape).state_dict()
            completion = self.models["completion"].state if "completion" in self.models else None
            completion = (
                completion
                or self.completion_module.make_network(len(task.sources), embedding_size).state_dict()
            )
        check_weights({"reference": reference, "completion": completion}, self.device)
        per_draw = [
            w for k, w in {**completion, "head": reference["hidden.weight"]}.items() if "posterior" not in k
        ]
        steps = self.stored["completion"]["init_args"].get("steps", 1)
        n_cases = sum(len(self.data.splits.case_ids.get(role, ())) for role in ROUTED_ROLES)
        width = max(max(weight.shape, default=1) for weight in per_draw)
        flops = 2 * steps * sum(weight.numel() for weight in per_draw)
        check_routing(policy, len(task.sources), n_cases, width, flops, self.device)

    @cached_property
    def device(self) -> torch.device:
        return routing_device(self.trainer(None).strategy.root_device)

    def trainer(self, stage: Stage | None, callbacks: Sequence[Any] = (), **fixed: Any) -> Trainer:
        """A new Trainer for a stage, or with None a plain fp32 one that only shares the devices."""
        options = self.cli.trainer_options(stage)
        if stage is None:
            options = {name: options[name] for name in settings.PLACEMENT}
        own = options.get("callbacks") or []
        options["callbacks"] = [*(own if isinstance(own, list) else [own]), *callbacks]
        root = self.run.checkpoints(stage) if stage else self.run.root
        defaults = {
            "default_root_dir": root,
            "logger": self.logger or False,
            "enable_checkpointing": stage is not None,
        }
        return make_trainer({**options, **defaults, **fixed})

    @contextmanager
    def working(self) -> Iterator[None]:
        """Hold the run folder, record what goes into it, and log to one W&B run."""
        with ExitStack() as stack:
            if self.is_main:
                self.run.root.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.run.root / ".lock", timeout=0))
                except Timeout:
                    raise InputError(
                        f"Another command is working in {self.run.root}. Wait, or use another --run_dir."
                    ) from None
                self._record()
                run = stack.enter_context(tracked(self.run.root, self.wandb, self.command, self.stored))
                self.logger = ForgivingLogger(experiment=run) if run else None
            yield

    def _record(self) -> None:
        if not any(self.run.root.glob("checkpoints/*/*.ckpt")) and not self.run.certificate.exists():
            self.run.splits.unlink(missing_ok=True)  # nothing depends on it yet
        keep_splits(self.run.splits, self.data.splits)
        if self.command == "fit" or not self.run.config.exists():
            write_text(self.run.config, yaml.safe_dump(self.stored, sort_keys=False, allow_unicode=True))
        for stage, model in self.models.items():
            if not (inside := self.model_path(stage)).exists():
                with atomic_path(inside) as partial:
                    shutil.copyfile(model.path, partial)

    def model_path(self, stage: Stage) -> Path:
        """Where the run keeps the model in use. A visitor never replaces the run's own."""
        own, model = self.run.model(stage), self.models[stage]
        if (
            model.path == own
            or not own.exists()
            or FinishedModel.load(own, stage).weights_hash == model.weights_hash
        ):
            return own
        return own.with_name(f"model-{model.weights_hash[:16]}.ckpt")

    def provenance(self, policy: PolicyOptions, certification: CertificationOptions) -> dict[str, Any]:
        data = settings.data_settings(self.stored, for_training=False)
        trained = {stage: self.models[stage].record["settings"] for stage in STAGES}
        paths = {stage: self.model_path(stage).relative_to(self.run.root).as_posix() for stage in STAGES}
        return {
            "models": {s: {"weights_hash": self.models[s].weights_hash, "path": paths[s]} for s in STAGES},
            "seed": self.models["reference"].record["seed"],
            "config_hash": hash_json([data, trained, asdict(policy), asdict(certification)]),
        }

    def router(self, policy: PolicyOptions) -> Router:
        reference = self.models["reference"].reference(self.data.task).to(self.device)
        completion = self.models["completion"].completion().to(self.device)
        return Router(self.data, reference, completion, policy, self.device, self.progress)

    @property
    def progress(self) -> bool:
        return self.is_main and self.config.trainer.enable_progress_bar is not False
