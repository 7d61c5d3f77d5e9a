"""Routing and certifying at the end of `Trainer.test`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import distributed, nn

from routecert import __version__
from routecert.acquire import PolicyOptions
from routecert.acquire.router import Block, Router, routing_device
from routecert.callbacks.tracking import forgiving, log_certificate
from routecert.certify import Certificate, CertificationOptions, issue_certificate
from routecert.display import print_certificate
from routecert.errors import InputError
from routecert.networks.weights import hash_tensors
from routecert.protocols import CompletionModel, ReferenceModel, RoleData
from routecert.routed_store import find_routed, store_routed
from routecert.run_folder import RunFolder
from routecert.splits import ROUTED_ROLES, keep_splits
from routecert.storage import hash_json


class CertificationCallback(Callback):
    """Routes the tuning and held-out roles, certifies, writes the run folder, prints and logs.

    It reads `data` through its own loaders, in fp32, and checks the cases against the split record. So the
    trainer's samplers, batch limits and mixed precision cannot reach a certificate. The trainer supplies the
    device, the processes and any `WandbLogger`.

    Attributes:
        certificate: The result, once `Trainer.test` has ended.
    """

    def __init__(
        self,
        run_dir: str | Path,
        data: RoleData,
        completion: CompletionModel,
        *,
        reference: ReferenceModel | None = None,
        policy: PolicyOptions | None = None,
        certification: CertificationOptions | None = None,
        provenance: Mapping[str, Any] | None = None,
        data_key: str | None = None,
        progress: bool = True,
    ) -> None:
        """
        Args:
            run_dir: Where the routed cases and certificates go.
            data: The roles. Neither model may have seen its calibration, audit or evaluation units.
            completion: The completion model.
            reference: The reference model. By default, the module under test.
            policy: How cases buy sources.
            certification: The guarantee.
            provenance: JSON to add to the certificate's provenance.
            data_key: Stands for all that shapes routing besides the weights, the policy, the task and the
                split record: masks, say. With a key, stored routes are reused while none of those changes.
            progress: Show progress bars.
        """
        self.run, self.data = RunFolder(Path(run_dir)), data
        self.reference, self.completion = reference, completion
        self.policy, self.certification = policy or PolicyOptions(), certification or CertificationOptions()
        self.provenance, self.data_key, self.progress = dict(provenance or {}), data_key, progress
        self.certificate: Certificate | None = None

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        task, splits = self.data.task, self.data.splits
        self.policy.check(task)
        self.certification.check(task, n_policies=self.policy.n_policies, roles=list(splits.case_ids))
        reference = self.reference or pl_module
        if not (hasattr(reference, "encode") and hasattr(reference, "fuse")):
            raise InputError(
                f"{type(reference).__name__} lacks `encode` or `fuse`, so it cannot be the reference model. "
                "Add them, or pass `reference=` to CertificationCallback."
            )
        models = {"reference": reference, "completion": self.completion}
        hashes = {
            stage: hash_tensors(model.state_dict())
            for stage, model in models.items()
            if isinstance(model, nn.Module)
        }
        if trainer.is_global_zero:
            keep_splits(self.run.splits, splits)
        key = self._routing_key(hashes)
        routed = trainer.strategy.broadcast(find_routed(self.run, key))
        if not routed:
            device = routing_device(trainer.strategy.root_device)
            with ExitStack() as stack:
                for stage, model in models.items():
                    stack.enter_context(_ready_to_route(stage, model, device))
                routed = self._route(trainer, cast(ReferenceModel, reference), device, key)
        if trainer.is_global_zero:
            self.certificate = issue_certificate(
                self.run, routed, self.certification, self._provenance(hashes)
            )
            print_certificate(self.certificate)
            for logger in trainer.loggers:
                if isinstance(logger, WandbLogger):
                    with forgiving("start"):
                        log_certificate(logger.experiment, self.certificate, self.run)
        self.certificate = trainer.strategy.broadcast(self.certificate)

    def _route(
        self, trainer: Trainer, reference: ReferenceModel, device: torch.device, key: str | None
    ) -> list[Path]:
        def gather(own: list[Block]) -> Sequence[list[Block]]:
            everyone = [own] * trainer.world_size
            if trainer.world_size > 1:
                distributed.all_gather_object(everyone, own)
            return everyone

        progress = trainer.is_global_zero and self.progress
        router = Router(self.data, reference, self.completion, self.policy, device, progress)
        # Every process must deploy the very same policy, whatever its own rounding would have tuned.
        records = trainer.strategy.broadcast(router.tune(self.certification, [self.policy]))
        family = router.route(records, ROUTED_ROLES, trainer.global_rank, trainer.world_size, gather)
        return store_routed(self.run, family, key) if trainer.is_global_zero else []

    def _routing_key(self, hashes: Mapping[str, str]) -> str | None:
        if self.data_key is None:
            return None
        task, splits = self.data.task.to_json(), self.data.splits.to_json()
        tuned_to = {name: getattr(self.certification, name) for name in self.policy.tuned_to}
        return hash_json([__version__, self.data_key, hashes, asdict(self.policy), tuned_to, task, splits])

    def _provenance(self, hashes: Mapping[str, str]) -> dict[str, Any]:
        return {
            "models": {stage: {"weights_hash": weights} for stage, weights in hashes.items()},
            "data_hash": self.data.splits.data_hash,
            "policy_options": asdict(self.policy),
            "versions": {
                "routecert": __version__,
                **{name: version(name) for name in ("torch", "numpy", "scipy")},
            },
            **self.provenance,
        }


@contextmanager
def _ready_to_route(stage: str, model: object, device: torch.device) -> Iterator[None]:
    """In training mode, dropout and batch norm would make a route depend on chance and on other cases."""
    if not isinstance(model, nn.Module):
        yield
        return
    if any(weight.is_floating_point() and weight.dtype != torch.float32 for weight in model.parameters()):
        raise InputError(
            f"The {stage} model's weights are not float32. "
            "Certify with a trainer whose precision is 32-true or mixed."
        )
    modes = [(module, module.training) for module in model.modules()]
    model.to(device).eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training
