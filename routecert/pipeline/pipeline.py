"""Parts in, a run out."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import WandbLogger

from routecert.acquire.estimate import check_routing
from routecert.acquire.options import POLICY_NAMES, PolicyOptions
from routecert.acquire.policies.base import Policy
from routecert.acquire.router import Router, routing_device
from routecert.acquire.translation import across_budgets, needs_completions, options_of
from routecert.certify import Certificate, CertificationOptions, Certifier, issue_certificate
from routecert.certify.translation import certification_of
from routecert.datamodules import DATA_SETS, RoleDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.networks.precision import ready_to_route
from routecert.parts import init_args, is_class_path, make_module, outside_code, require, split_plain
from routecert.pipeline.provenance import Origin
from routecert.pipeline.routing import in_each_process, routed_files
from routecert.pipeline.run import Run
from routecert.pipeline.settings import Settings, spec_of, trainer_settings
from routecert.pipeline.stages import CompletionStage, ReferenceStage, Stage
from routecert.pipeline.workspace import Workspace
from routecert.protocols import CompletionModel, ReferenceModel, RoleData
from routecert.splits import ROUTED_ROLES, keep_splits
from routecert.store.files import FORMAT_VERSION, hash_json, write_json
from routecert.store.routed import load_weights, store_weights
from routecert.study.rehearsal import rehearse
from routecert.tracking.runs import WandbOptions, forgiving, log_certificate

AnyPolicy = str | Policy | PolicyOptions


class Pipeline:
    """Trains the models that a policy needs, routes the held-out cases, and certifies.

    Nothing is read or written until a method is called, and each first refuses whatever cannot work.

    Attributes:
        policy, certification: The options that the given policy and certifier stand for.
        settings: What config.yaml stores of the parts.
        reused: The weights hash of each checkpoint that was given.
        run: The run, which may not exist yet.
    """

    def __init__(
        self,
        data: RoleData | str | dict[str, Any],
        *,
        run_dir: str | Path | None = None,
        reference: ReferenceModule | ReferenceModel | None = None,
        completion: CompletionModule | CompletionModel | str | dict[str, Any] | None = "VAEModule",
        policy: AnyPolicy = "look_ahead",
        certification: str | Certifier | CertificationOptions = "risk",
        trainer: Mapping[str, Any] | None = None,
        reference_trainer: Mapping[str, Any] | None = None,
        completion_trainer: Mapping[str, Any] | None = None,
        seed: int = 0,
        reference_ckpt: str | Path | None = None,
        completion_ckpt: str | Path | None = None,
        wandb: WandbOptions | None = None,
    ) -> None:
        """Each part is an object, a short name or a class path.

        Args:
            data: The data set. A mapping gives its `class_path` and `init_args`.
            run_dir: The run folder. The default lies under runs/, and is named after the settings.
            reference: A `ReferenceModule` to train, with any encoders of yours, or a model that is ready.
            completion: A `CompletionModule` to train, a model that is ready, or None if none is needed.
            policy: How cases buy sources. `PolicyOptions.of` adds options to an object.
            certification: The guarantee. `CertificationOptions.of` adds options to an object.
            trainer: Options of Lightning's Trainer, for both models.
            reference_trainer: Those that differ for the reference model.
            completion_trainer: Those that differ for the completion model.
            seed: Seeds training. Splits have their own.
            reference_ckpt: Another run's finished reference model.
            completion_ckpt: Its finished completion model.
            wandb: How to log to W&B. By default nothing is logged.
        """
        if isinstance(data, str | dict):
            data = make_module("data", data, RoleDataModule, DATA_SETS)
        require("a data set", data, ("task", "splits", "loader"))
        if not 0 <= seed < 2**32:
            raise InputError(f"seed_everything is {seed}. Give a number from 0 to 2³² − 1.")
        self._reference = ReferenceStage(reference, reference_ckpt)
        self._completion = CompletionStage(completion, completion_ckpt, self._reference)
        self._stages: list[Stage] = [self._reference, self._completion]
        self.data, self._seed = data, seed
        self.policy = options_of(policy, direct=completion is None and not completion_ckpt)
        self.certification = certification_of(certification)

        trainers = {
            "trainer": trainer or {},
            "reference": reference_trainer or {},
            "completion": completion_trainer or {},
        }
        wandb = wandb or WandbOptions(mode="disabled")
        self.settings = self._settings(trainers, wandb)
        self.reused = [stage.given.weights_hash for stage in self._stages if stage.given]
        if run_dir is None:
            run_dir = (
                f"runs/{type(data).__name__.lower()}-{hash_json([self.settings.training(), self.reused])[:8]}"
            )
        if Path(run_dir).is_file():
            raise InputError(f"--run_dir {run_dir} is a file. Name a folder.")
        for stage in self._stages:
            if stage.given:  # a reused model keeps the settings that it was trained with
                self.settings.stored[stage.name] = stage.given.record["settings"][stage.name]
        self.run = Run(run_dir)
        self._work = Workspace(self.run.folder, data, self.settings, trainers, wandb)
        if isinstance(name := self.policy.init_args.get("weights"), str):  # as config.yaml names them
            weights = load_weights(self.run.folder, name)
            self.policy = replace(self.policy, init_args=self.policy.init_args | {"weights": weights})

    def fit(self, *, certify: bool = True) -> Run:
        """Train or resume whichever model is missing, then certify.

        With `certify=False` only the tuning role is routed, for a rough estimate in tuning.json.
        """
        with self._working("fit", [self.policy]) as origin:
            if certify:
                self._certify()
            elif self._work.is_main:
                router = self._router(origin, self.policy, self._work.device)
                fitted = router.tune(self.certification, [self.policy])
                metrics = rehearse(router.route(fitted, ["tuning"]), self.certification)
                write_json(self.run.folder.root / "tuning.json", metrics)
                if self._work.logger:
                    self._work.logger.log_metrics(
                        {f"tuning/{name}": value for name, value in metrics.items()}
                    )
        return self.run

    def certify(self) -> Run:
        """Route and certify with the run's reference model. A completion model is trained on first need."""
        with self._working("certify", [self.policy]):
            self._certify()
        return self.run

    def compare(
        self, policies: Sequence[AnyPolicy] | None = None, budgets: Sequence[float] = ()
    ) -> dict[str, Any]:
        """Certify policies across budgets. The default is each of ours, and this pipeline's own."""
        from routecert.pipeline.comparison import compare  # this imports matplotlib

        if policies is None:
            ours = [
                n
                for n in POLICY_NAMES
                if self._can_route(replace(PolicyOptions(n), confidence=self.policy.confidence))
            ]
            policies = [*ours, *[self.policy.name] * is_class_path(self.policy.name)]
        if not policies:
            raise InputError("--policies is empty. Name at least one.")
        self._set_up_data()
        variants = across_budgets(self.policy, policies, budgets, self.data.task)
        with self._working("compare", variants) as origin:
            router = self._router(origin, self.policy, self._work.device)
            return compare(self._work, router, variants, self.certification, origin.provenance)

    def test(self) -> dict[str, float]:
        """The own metrics of each model that the run has trained, on the evaluation role."""
        metrics: dict[str, float] = {}
        with self._working("test", []):
            for stage in (stage for stage in self._stages if stage.finished and stage.module):
                # One device: a distributed sampler would count some cases twice.
                trainer = self._work.trainer(None, devices=1, strategy="auto")
                metrics |= trainer.test(*stage.to_test(self._work), verbose=False)[0]
            write_json(
                self.run.folder.root / "metrics.json",
                {k: v if math.isfinite(v) else None for k, v in metrics.items()},
            )
        return metrics

    def check_parts(self) -> None:
        """Refuse a policy that lacks a member, or needs a model that is not there. No data is read."""
        self._needed([self.policy])

    def certify_in(
        self,
        trainer: lightning.Trainer,
        data_key: str | None = None,
        provenance: Mapping[str, Any] | None = None,
    ) -> Certificate:
        """Route and certify in each process of a Trainer that is running, as `CertificationCallback` does."""
        work, policy, options, certificate = self._work, self.policy, self.certification, None
        self._check_options([policy])
        for stage in (stages := self._needed([policy])):
            if not stage.is_done:
                require(f"the {stage.name} model", stage.module, stage.protocol)
        origin, device = Origin(work, stages), routing_device(trainer.strategy.root_device)
        if trainer.is_global_zero:
            keep_splits(work.run.splits, self.data.splits)
        # Under inference mode a policy could not learn, and models that are moved could train no more.
        with torch.inference_mode(False), ready_to_route(origin.models, device):
            key = origin.routing_key(policy, options, data_key, device)
            routed = routed_files(work.run, self._router(origin, policy, device), options, trainer, key)
        if trainer.is_global_zero:
            certificate = issue_certificate(
                work.run, routed, options, origin.provenance(policy, options) | dict(provenance or {})
            )
            for logger in (logger for logger in trainer.loggers if isinstance(logger, WandbLogger)):
                with forgiving("start"):
                    log_certificate(logger.experiment, certificate, work.run)
        issued: Certificate = trainer.strategy.broadcast(certificate)  # type: ignore[assignment]
        return issued

    def _settings(self, trainers: Mapping[str, Mapping[str, Any]], wandb: WandbOptions) -> Settings:
        reference, completion = (stage.module for stage in self._stages)
        stored = {
            "format_version": FORMAT_VERSION,
            "seed_everything": self._seed,
            "data": spec_of(self.data),
            "reference": reference and spec_of(reference)["init_args"],
            "completion": completion and spec_of(completion),
            "trainer": trainer_settings(trainers["trainer"]),
            **{f"{stage.name}_trainer": split_plain(trainers[stage.name])[0] for stage in self._stages},
            "policy": self.policy.to_json(),
            "certification": self.certification.to_json(),
            "wandb": wandb.to_json(),
        }
        return Settings(stored, {"data": type(self.data), "completion": type(completion)})

    def _can_route(self, policy: PolicyOptions) -> bool:
        return (
            not needs_completions(policy) or self._completion.module is not None or self._completion.is_done
        )

    def _needed(self, policies: Sequence[PolicyOptions]) -> list[Stage]:
        """The stages that these policies need, in the order of training."""
        for policy in (policy for policy in policies if not self._can_route(policy)):
            cause = (
                "policy.confidence is completions"
                if not policy.is_direct
                else f"{policy.name} needs completions"
            )
            raise InputError(
                f"There is no completion model, and {cause}. Give one, or set policy.confidence to direct "
                "with a policy that needs none, such as stop_on_confidence."
            )
        completes = self._completion.always_runs or any(map(needs_completions, policies))
        return self._stages if completes else [self._reference]

    def _set_up_data(self) -> None:
        if isinstance(self.data, lightning.LightningDataModule):
            self.data.prepare_data()
            self.data.setup("fit")

    def _check_options(self, policies: Sequence[PolicyOptions]) -> None:
        for policy in policies:
            policy.check(self.data.task)
        roles = list(self.data.splits.case_ids)
        self.certification.check(self.data.task, n_policies=self.policy.n_policies, roles=roles)

    def _prepare(self, command: str, policies: Sequence[PolicyOptions]) -> list[Stage]:
        """Find the models, read the data, and refuse whatever cannot work."""
        work, trains = self._work, command == "fit"
        if work.has_checkpoints and work.run.config.exists():
            # Outside `fit`, the trainers and the sizes of a model that is replaced are moot.
            moot = {
                key
                for s in self._stages
                for key in (f"{s.name}_trainer", s.given and s.name)
                if key and not trains
            }
            if changed := self.settings.changes_since(work.run.config, moot):
                raise InputError(
                    f"{work.run.root} was trained with another config: {changed}. "
                    "Restore those options, or run `fit` with a new --run_dir."
                )
        for stage in self._stages:
            stage.find(work, visitors=not trains)
        if not trains and not self._reference.is_done:
            raise InputError(
                f"{work.run.root} has no finished reference model. "
                "Check --run_dir, run `fit` to the end, or give --reference_ckpt."
            )
        needed = self._needed(policies)
        for name in (None, *(stage.name for stage in needed if not stage.is_done)):
            work.trainer(name)
        self._set_up_data()
        self._check_options(policies)
        task, splits = self.data.task, self.data.splits
        for model in filter(None, (stage.finished for stage in self._stages)):
            model.check_data(task, splits)
        if self.policy.is_direct and (self.settings.stored["reference"] or {}).get("source_dropout") == 0:
            raise InputError(
                "policy.confidence is direct, but the reference model never learns to do without a source. "
                "Set policy.confidence to completions, or train with reference.source_dropout above 0."
            )
        weights = [weight for stage in needed for weight in stage.check(work)]
        n_cases = sum(len(splits.case_ids.get(role, ())) for role in ROUTED_ROLES)
        for policy in policies if weights and self._completion in needed else ():
            check_routing(policy, len(task.sources), n_cases, weights, work.device)
        return needed

    @contextmanager
    def _working(self, command: str, policies: Sequence[PolicyOptions]) -> Iterator[Origin]:
        """Hold the run folder, with every model that these policies need finished."""
        work, needed = self._work, self._prepare(command, policies)
        with work.held(command):
            if work.is_main and (weights := self.policy.init_args.get("weights")):
                store_weights(work.run, weights)
            for note in self.data.splits.notes if command == "fit" else ():
                work.say(note)
            for stage in self._stages:
                if stage.finished:
                    path = stage.keep(work)
                    if command == "fit":
                        work.say(f"The {stage.name} model is finished: {path}")
                elif stage in needed and not stage.is_done:
                    # Each stage seeds itself, to train alike whether or not the one before was reused.
                    lightning.seed_everything(self._seed, verbose=False)
                    stage.train(work)
            origin = Origin(work, needed)
            with ready_to_route(origin.models, work.device):
                yield origin

    def _certify(self) -> None:
        code = outside_code([self.data])
        known = isinstance(self.data, RoleDataModule) and None not in code.values()
        known = known and (hasattr(self.data, "parsed_spec") or not init_args(self.data)[1])
        data_key = hash_json({**self.settings.data(for_training=False), **code}) if known else None
        trainer = self._work.trainer(None, enable_progress_bar=False)
        in_each_process(trainer, lambda: self.certify_in(trainer, data_key))

    def _router(self, origin: Origin, policy: PolicyOptions, device: torch.device) -> Router:
        return Router(
            self.data,
            origin.models["reference"],
            origin.models.get("completion"),
            policy,
            device,
            self._work.progress,
        )
