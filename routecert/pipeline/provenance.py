"""What a certificate says of its origin, and the key under which its routes may be reused."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import torch

from routecert import __version__
from routecert.acquire.options import PolicyOptions
from routecert.acquire.translation import policy_of
from routecert.certify import CertificationOptions
from routecert.parts import outside_code
from routecert.pipeline.identity import behaviour, identity
from routecert.pipeline.stages import Stage
from routecert.pipeline.workspace import Workspace
from routecert.run_folder import STAGES
from routecert.store.files import hash_json


class Origin:
    """The models that the stages give, on the data of a workspace."""

    def __init__(self, work: Workspace, stages: Sequence[Stage]) -> None:
        self.work, self.stages = work, stages
        self.models: dict[str, Any] = {stage.name: stage.model(work) for stage in stages}

    def provenance(self, policy: PolicyOptions, certification: CertificationOptions) -> dict[str, Any]:
        work, models = self.work, {}
        # A stage that is not needed counts with the settings that it would be trained with.
        trained = {name: work.settings.stage(name) for name in STAGES}
        for stage in self.stages:
            models[stage.name] = {"weights_hash": stage.weights_hash}
            if stage.finished:
                models[stage.name]["path"] = stage.keep(work).relative_to(work.run.root).as_posix()
                trained[stage.name] = stage.finished.record["settings"]
        provenance = {
            "models": models,
            "data_hash": work.data.splits.data_hash,
            "policy_options": policy.to_json(),
            "versions": {"routecert": __version__}
            | {name: version(name) for name in ("torch", "numpy", "scipy")},
        }
        if reference := self.stages[0].finished:
            config = [
                work.settings.data(for_training=False),
                trained,
                policy.to_json(),
                certification.to_json(),
            ]
            provenance |= {"seed": reference.record["seed"], "config_hash": hash_json(config)}
        return provenance | ({"code": code} if (code := self._code(policy)) else {})

    def routing_key(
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
        if None in known.values():
            return None
        if any(stage.ready is not None for stage in self.stages):
            known["behaviour"] = behaviour(self.models, self.work.data, device)
        tuned_to = {name: getattr(certification, name) for name in policy.tuned_to}
        task, splits = self.work.data.task.to_json(), self.work.data.splits.to_json()
        return hash_json([__version__, data_key, known, policy.to_json(), tuned_to, task, splits])

    def _code(self, policy: PolicyOptions) -> dict[str, str | None]:
        """The user's classes that a bundle would import."""
        stored = [self.models[stage.name] for stage in self.stages if stage.finished]
        return outside_code(
            [policy_of(policy), *stored, *(e for m in stored for e in getattr(m, "encoders", ()))]
        )
