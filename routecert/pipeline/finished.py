"""From finished models to a certificate: routing, the reuse of routes, and provenance."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any, cast

import torch
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger

from routecert import __version__
from routecert.acquire.memories import Memories
from routecert.acquire.options import PolicyOptions
from routecert.acquire.router import Router, routing_device
from routecert.acquire.translation import policy_of
from routecert.arrays import Arrays
from routecert.certify import Certificate, CertificationOptions, issue_certificate
from routecert.certify.simulation import simulate_certificate
from routecert.datamodules.role_data import RoleDataModule, data_to_route
from routecert.deploy.preview import Preview
from routecert.deploy.sketches import Seen
from routecert.networks.noise import NoiseBank
from routecert.networks.precision import ready_to_route
from routecert.networks.reference import ReferenceNetwork
from routecert.parts import outside_code
from routecert.pipeline.identity import behaviour, identity
from routecert.pipeline.questions import ask_about_routes
from routecert.pipeline.stages import ReferenceStage, Stage
from routecert.pipeline.workspace import Workspace
from routecert.predictors.base import Predictor
from routecert.predictors.loading import pickled, predictor_of
from routecert.run_folder import STAGES
from routecert.splits import ROUTED_ROLES, keep_splits
from routecert.store.files import hash_json, write_json
from routecert.store.routed import find_routed, store_routed, store_weights
from routecert.tracking.runs import forgiving, log_certificate


class FinishedStages:
    """The models that the stages give, on the data of a workspace."""

    def __init__(self, work: Workspace, stages: Sequence[Stage]) -> None:
        self.work, self.stages = work, stages
        self.models: dict[str, Any] = {stage.name: stage.model(work) for stage in stages}

    @cached_property
    def _pickles(self) -> dict[str, Arrays | None]:
        ready: dict[str, Any] = {stage.name: stage.ready for stage in self.stages if stage.ready is not None}
        # In eval mode and on the CPU, so that one model always gives the same bytes.
        with ready_to_route(ready, torch.device("cpu")):
            return {name: pickled(model) for name, model in ready.items()}

    @property
    def _can_be_exported(self) -> bool:
        return None not in self._pickles.values()

    @contextmanager
    def router(
        self, policy: PolicyOptions, device: torch.device, *, is_preview: bool = False
    ) -> Iterator[Router]:
        work, guarded = self.work, policy.guard and self._can_be_exported  # only a bundle applies the guard
        with ready_to_route(self.models, device):
            seed = work.settings.stored["seed_everything"]
            models = self._predictor(policy, device) if self.stages else None
            yield Router(
                work.data,
                models,
                policy,
                device=device,
                progress=work.progress,
                guarded=guarded,
                seed=seed,
                memories=Memories(work.run.previewed_models, is_preview=is_preview),
            )

    def _predictor(self, policy: PolicyOptions, device: torch.device) -> Predictor:
        completing = None
        if (completion := self.models.get("completion")) is not None:
            sizes = completion.noise_size, policy.completions, policy.hypotheticals
            completing = completion, NoiseBank.draw(*sizes, policy.seed), policy.is_direct
        task, reference = self.work.data.task, self.models["reference"]
        return predictor_of(task, reference, self._embedding_size, device, completing)

    @cached_property
    def _embedding_size(self) -> int:
        reference = self.stages[0]
        assert isinstance(reference, ReferenceStage)
        return reference.embedding_size(self.work)

    def forecast(self, policy: PolicyOptions, certification: CertificationOptions) -> None:
        """Write the preview and tuning.json, which read no held-out case."""
        with self.router(policy, self.work.device, is_preview=True) as router:
            family = router.route(fitted := router.tune(certification, [policy]), ["tuning"])
            router.memories.save()
        if fitted[0].policy.weights:
            store_weights(self.work.run, fitted[0].policy.weights)
        Preview.of(family[0], self.provenance(policy, certification)).save(self.work.run)
        n_calibration = len(self.work.data.splits.case_ids["calibration"])
        metrics = simulate_certificate(family, certification, n_calibration)
        write_json(self.work.run.root / "tuning.json", metrics)
        if self.work.logger:
            self.work.logger.log_metrics({f"tuning/{name}": value for name, value in metrics.items()})

    def certify(
        self,
        trainer: Trainer,
        policy: PolicyOptions,
        certification: CertificationOptions,
        data_key: str | None,
        extra: Mapping[str, Any],
    ) -> Certificate:
        """Call it in each of the trainer's processes. `extra` joins the provenance."""
        run, certificate = self.work.run, None
        if trainer.is_global_zero:
            keep_splits(run.splits, self.work.data.splits)
            data = self.work.data
            if self._can_be_exported and not run.seen.exists():
                Seen.of_data(data.as_served() if isinstance(data, RoleDataModule) else data).save(run.seen)
        with self.router(policy, device := routing_device(trainer.strategy.root_device)) as router:
            key = self._routing_key(policy, certification, data_key, device)
            if not (routed := trainer.strategy.broadcast(find_routed(run, key))):
                # Every process must deploy the very same policy, whatever its own rounding would have tuned.
                fitted = trainer.strategy.broadcast(router.tune(certification, [policy]))
                tested = router.on(data_to_route(self.work.data, certification.may_test_all_cases))
                family = tested.route(fitted, ROUTED_ROLES, trainer.global_rank, trainer.world_size)
                if trainer.is_global_zero:
                    routed = store_routed(run, family, [own.policy.weights for own in fitted], key)
        if trainer.is_global_zero:
            provenance = {**self.provenance(policy, certification), **extra}
            ask_about_routes(run, routed, certification)
            certificate = issue_certificate(run, routed, certification, provenance)
            run.preview.unlink(missing_ok=True)
            for logger in (logger for logger in trainer.loggers if isinstance(logger, WandbLogger)):
                with forgiving("start"):
                    log_certificate(logger.experiment, certificate, run, self.work.wandb.checkpoints)
        return cast(Certificate, trainer.strategy.broadcast(certificate))

    def provenance(self, policy: PolicyOptions, certification: CertificationOptions) -> dict[str, Any]:
        work = self.work
        # A stage that is not needed counts with the settings that it would be trained with.
        trained = {name: work.settings.stage(name) for name in STAGES}
        trained |= {stage.name: stage.finished.record["settings"] for stage in self.stages if stage.finished}
        libraries = {name: version(name) for name in ("torch", "numpy", "scipy")}
        for weights in work.data.prepared.weights.values() if isinstance(work.data, RoleDataModule) else ():
            store_weights(work.run, weights)
        provenance = {
            "models": {stage.name: self._stored(stage) for stage in self.stages},
            "data_hash": work.data.splits.data_hash,
            "policy_options": policy.to_json(),
            "versions": {"routecert": __version__} | libraries,
        }
        reference = self.stages[0].finished if self.stages else None
        if reference or not self.stages:
            seed = reference.record["seed"] if reference else work.settings.stored["seed_everything"]
            data = work.settings.data(for_training=False)
            config = [data, trained, policy.to_json(), certification.to_json()]
            provenance |= {"seed": seed, "config_hash": hash_json(config)}
        return provenance | ({"code": code} if (code := self._code(policy)) else {})

    def _stored(self, stage: Stage) -> dict[str, Any]:
        """Keep the stage's model in the run folder, and describe where it is."""
        run, found = self.work.run, dict[str, Any](weights_hash=stage.weights_hash)
        if stage.finished:
            found["path"] = stage.keep(self.work).relative_to(run.root).as_posix()
        elif pickle := self._pickles[stage.name]:
            kind = type(stage.ready)
            found |= {"stored": store_weights(run, pickle), "ready": f"{kind.__module__}.{kind.__qualname__}"}
            if stage.name == "reference":
                found["embedding_size"] = self._embedding_size
        return found

    def _routing_key(
        self,
        policy: PolicyOptions,
        certification: CertificationOptions,
        data_key: str | None,
        device: torch.device,
    ) -> str | None:
        """Stands for all that shapes the routes, or is None where some of that is not known."""
        if data_key is None:
            return None
        known: dict[str, Any] = {
            s.name: s.finished.identity if s.finished else identity(s.ready) for s in self.stages
        }
        known |= self._code(policy)
        if policy_of(policy).has_own_models:
            known["seed"] = self.work.settings.stored["seed_everything"]
        if None in known.values():
            return None
        if any(stage.ready is not None for stage in self.stages):
            known["behaviour"] = behaviour(self.models, self.work.data, device)
        tuned_to = {name: getattr(certification, name) for name in policy.tuned_to}
        data = data_to_route(self.work.data, certification.may_test_all_cases)
        task, splits = data.task.to_json(), data.splits.to_json()
        return hash_json([__version__, data_key, known, policy.to_json(), tuned_to, task, splits])

    def _code(self, policy: PolicyOptions) -> dict[str, str | None]:
        """The user's classes that a bundle would import."""
        parts: list[object] = [policy_of(policy)]
        for stage in self.stages:
            if stage.finished or self._pickles[stage.name]:
                parts.append(model := self.models[stage.name])
                parts += model.encoders if isinstance(model, ReferenceNetwork) else ()
        return outside_code(parts)
