"""Train, route and certify one run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from routecert.acquire.options import PLANNERS, POLICY_NAMES, PolicyOptions
from routecert.acquire.policies.base import Policy
from routecert.acquire.translation import across_budgets, options_of
from routecert.callbacks import CertificationCallback
from routecert.certify import Certificate, CertificationOptions, Certifier
from routecert.certify.translation import certification_of
from routecert.datamodules import DATA_SETS, OwnData, RoleDataModule
from routecert.errors import InputError
from routecert.models import CompletionModule, ReferenceModule
from routecert.parts import make_module, require
from routecert.pipeline.finished import FinishedStages
from routecert.pipeline.questions import ask_about_data
from routecert.pipeline.run import Run
from routecert.pipeline.settings import Settings
from routecert.pipeline.stage_list import StageList
from routecert.pipeline.stages import CompletionStage, ReferenceStage, Stage
from routecert.pipeline.trainers import run_test_callbacks
from routecert.pipeline.unused import refuse_unused
from routecert.pipeline.workspace import Workspace
from routecert.predictors.black_box import only_predicts
from routecert.protocols import CompletionModel, ReferenceModel, RoleData
from routecert.store.files import hash_json, write_json
from routecert.store.formats import Stored
from routecert.store.migrations import read_config
from routecert.store.routed import load_weights, store_weights
from routecert.tracking.options import WandbOptions as WandbOptions

AnyPolicy = str | Policy | PolicyOptions


def is_ready_model(model: object) -> bool:
    """Whether it predicts and cannot be fitted. A `FrozenEstimator` has a `fit` that does nothing."""
    return only_predicts(model) and (not hasattr(model, "fit") or type(model).__name__ == "FrozenEstimator")


class Pipeline:
    """Trains the models that a policy needs, routes the held-out cases, and certifies.

    Each method first refuses whatever cannot work, and only then writes to the run folder.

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
        policy: AnyPolicy = "planner",
        certification: str | Certifier | CertificationOptions = "risk",
        trainer: Mapping[str, Any] | None = None,
        reference_trainer: Mapping[str, Any] | None = None,
        completion_trainer: Mapping[str, Any] | None = None,
        seed: int = 0,
        reference_ckpt: str | Path | None = None,
        completion_ckpt: str | Path | None = None,
        wandb: WandbOptions | None = None,
        model: Any = None,
        quiet: bool = False,
    ) -> None:
        """Each part is an object, a short name or a class path.

        Args:
            data: The data set. A mapping gives its `class_path` and `init_args`.
            run_dir: The run folder. The default lies under runs/, and is named after the settings.
            reference: A `ReferenceModule` to train, with any encoders of yours, or a model that is ready. A
                ready model needs only `predict_proba(frame)` or `predict(sources)`.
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
            model: A scikit-learn classifier, which the planner clones for each pattern of its menu. A
                model that cannot be fitted, such as a `FrozenEstimator`, stands for `reference`.
            quiet: Print nothing but progress bars.
        """
        if isinstance(data, str | dict):
            data = make_module("data", data, RoleDataModule, DATA_SETS)
        self.data = data
        if is_ready_model(model):
            if reference is not None:
                raise InputError("A ready `model` has no use for encoders or `reference`. Drop one.")
            reference, model = model, None
        is_direct = only_predicts(reference) or (completion is None and not completion_ckpt)
        self.policy = options_of(policy, direct=is_direct).with_model(model)
        if only_predicts(reference) and self.policy.model:
            raise InputError("A ready model predicts for every pattern, so `model` is not fitted. Drop one.")
        self.certification = certification_of(certification)
        if isinstance(data, OwnData) and (truth := data.layout.truth):
            if reference is not None and not isinstance(reference, ReferenceModule):
                raise InputError("A ready model is for classes, and not for a cascade or a number. Drop it.")
            if truth.kind == "agreement":
                self.certification = replace(self.certification, target="reference")
        wandb = wandb or WandbOptions(mode="disabled")
        first = ReferenceStage(reference, reference_ckpt)
        self._stages = StageList(first, CompletionStage(completion, completion_ckpt, first))
        self.reused = [stage.given.weights_hash for stage in self._stages if stage.given]
        trainers = {
            "trainer": trainer,
            "reference_trainer": reference_trainer,
            "completion_trainer": completion_trainer,
        }
        modules: dict[str, object] = {stage.name: stage.module for stage in self._stages}
        options: dict[str, Stored] = {
            "policy": self.policy,
            "certification": self.certification,
            "wandb": wandb,
        }
        self.settings = Settings.of(seed, {"data": self.data} | modules, trainers, options)
        name = f"{type(self.data).__name__.lower()}-{hash_json([self.settings.training(), self.reused])[:8]}"
        self.run = Run(run_dir or Path("runs", name))
        if self.run.folder.root.is_file():
            raise InputError(f"--run_dir {run_dir} is a file. Name a folder.")
        self._work = Workspace(self.run.folder, self.data, self.settings, trainers, wandb, quiet=quiet)
        self._has_asked = False
        self._work.reference_ckpt = Path(reference_ckpt) if reference_ckpt else None
        if isinstance(weights := self.policy.init_args.get("weights"), str):  # as config.yaml names them
            loaded = {"weights": load_weights(self.run.folder, weights)}
            self.policy = replace(self.policy, init_args=self.policy.init_args | loaded)

    def fit(self, *, certify: bool = True) -> Run:
        """Train or resume whichever model is missing, then certify.

        With `certify=False` it only plans, and previews what other costs would bring.
        """
        with self._working("fit", [self.policy]) as needed:
            if certify:
                self._certify()
            elif self._work.is_main:
                FinishedStages(self._work, needed).forecast(self.policy, self.certification)
        return self.run

    def certify(self) -> Run:
        """Route and certify a finished run again. A model that it had no need of is trained on first need."""
        with self._working("certify", [self.policy]):
            self._certify()
        return self.run

    def compare(
        self,
        policies: Sequence[AnyPolicy] | None = None,
        budgets: Sequence[float] = (),
        *,
        certify: bool = False,
    ) -> dict[str, Any]:
        """Policies across budgets, on the tuning cases. The default is each of ours, and this pipeline's own.

        With `certify`, each is certified and evaluated too, and so is a try.
        """
        from routecert.pipeline.comparison import compare  # this imports matplotlib

        if policies is None:
            task = self._work.read_data()
            names = PLANNERS if task.truth or task.calls else POLICY_NAMES
            ours = (PolicyOptions(name, confidence=self.policy.confidence) for name in names)
            policies = [*(policy.name for policy in ours if self._stages.can_route(policy)), self.policy.name]
        if not policies:
            raise InputError("--policies is empty. Name at least one.")
        variants = across_budgets(self.policy, policies, budgets, self._work.read_data())
        with self._working("compare", variants) as needed:
            return compare(
                FinishedStages(self._work, needed),
                self.policy,
                variants,
                self.certification,
                certify_each=certify,
            )

    def test(self) -> dict[str, float]:
        """The own metrics of each model that the run has trained, on the evaluation role."""
        work, metrics = self._work, dict[str, float]()
        with self._working("test", []):
            for stage in (stage for stage in self._stages if stage.finished and stage.module):
                # One device: a distributed sampler would count some cases twice.
                trainer = work.trainer(None, devices=1, strategy="auto")
                metrics |= trainer.test(*stage.to_test(work), verbose=False)[0]
            finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
            write_json(work.run.root / "metrics.json", finite)
        return metrics

    def ask(self) -> None:
        """Read the data, and stop with every question about it that the options leave open."""
        if not self._has_asked:
            self.certification.check_truth(self._work.read_data())
            ask_about_data(self._work, self.certification)
            self._has_asked = True

    def check_parts(self) -> list[str]:
        """For a caller that trains nothing: refuse models that are not ready, and name any that go unused."""
        completes = self._stages.need_completions([self.policy])
        needed = list(self._stages) if completes else [self._stages.reference]
        refuse_unused(self.policy, self.certification, {})
        for stage in needed:
            if not stage.is_done:
                require(f"the {stage.name} model", stage.module, stage.protocol)
        self.ask()
        return self._stages.unused_notes(self.policy, needed)

    def certify_in(
        self, trainer: Trainer, data_key: str | None, provenance: Mapping[str, Any]
    ) -> Certificate:
        """Route and certify with finished models, in each process of a Trainer that is running."""
        self._check_options([self.policy])
        # `Trainer.test` runs in inference mode, where a policy cannot learn and moved weights are unusable.
        with torch.inference_mode(False):
            models = FinishedStages(self._work, self._needed_by([self.policy]))
            return models.certify(trainer, self.policy, self.certification, data_key, provenance)

    def _needed_by(self, policies: Sequence[PolicyOptions]) -> list[Stage]:
        return self._stages.needed_by(policies, self._work, self.certification.target)

    def _certify(self) -> None:
        callback = CertificationCallback.of(self, self._work.data_key())
        run_test_callbacks(self._work.trainer(None, [callback], enable_progress_bar=False))

    def _check_options(self, policies: Sequence[PolicyOptions]) -> None:
        task = self.data.outline if isinstance(self.data, RoleDataModule) else self.data.task
        for policy in policies:
            policy.check(task)
            policy.with_model(policy.model)
        roles = list(self.data.splits.case_ids)
        self.certification.check(task, n_policies=self.policy.n_policies, roles=roles)

    def _check_targets(self) -> None:
        """The certifier would refuse these too, but only after training."""
        n_unlabelled = n_incomplete = 0
        for batch in self.data.loader("calibration"):
            n_unlabelled += int((batch["label"] < 0).sum())
            n_incomplete += int((~batch["present"].all(dim=1)).sum())
        if n_unlabelled and (self.certification.targets_label or self.certification.needs_labels):
            raise InputError(
                f"{n_unlabelled:,} calibration cases have no label, and leaving them out could bias the "
                "certificate. Label them, set certification.target to reference, or for your own data set "
                "data.labelled_only, which covers labelled cases only."
            )
        if n_incomplete and not (self.certification.targets_label or self.data.task.truth):
            raise InputError(
                f"{n_incomplete:,} calibration cases lack some source, so the reference model has no "
                "decision for them. Set certification.target to label, or data.complete_only, which covers "
                "complete cases only."
            )

    @contextmanager
    def _working(self, command: str, policies: Sequence[PolicyOptions]) -> Iterator[list[Stage]]:
        """Refuse whatever cannot work. Then hold the run folder, with the models that the policies need."""
        work, stages, fitting = self._work, self._stages, command == "fit"
        stages.find(work, fitting=fitting)
        stages.need_completions(policies)
        if command in ("fit", "certify"):  # `compare` lends these options to other policies
            stored = read_config(work.run.config) if work.run.config.exists() else {}
            refuse_unused(self.policy, self.certification, stored)
        work.trainer(None)
        work.read_data()
        self._check_options(policies)
        if policies:
            self.ask()
        needed = self._needed_by(policies)
        for stage in (stage for stage in needed if not stage.is_done):
            work.trainer(stage.name)
        stages.check(work, policies, needed)
        if fitting and not stages.reference.is_done:
            self._check_targets()
        with work.held(command):
            if work.is_main and (weights := self.policy.init_args.get("weights")):
                store_weights(work.run, weights)
            if fitting:
                for note in (*self.data.splits.notes, *stages.unused_notes(self.policy, needed)):
                    work.say(note)
            stages.train_missing(work, needed, fitting=fitting)
            yield needed
