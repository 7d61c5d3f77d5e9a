"""Routing and certifying at the end of `Trainer.test`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from lightning import Callback, LightningModule, Trainer

from routecert.acquire import Policy, PolicyOptions
from routecert.certify import Certificate, CertificationOptions, Certifier
from routecert.pipeline.stopping import stopping_on_sigterm
from routecert.protocols import CompletionModel, ReferenceModel, RoleData
from routecert.report.terminal import print_certificate, print_line
from routecert.run_folder import RunFolder

if TYPE_CHECKING:
    from routecert.pipeline import Pipeline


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
        completion: CompletionModel | None = None,
        *,
        reference: ReferenceModel | None = None,
        policy: str | Policy | PolicyOptions | None = None,
        certification: str | Certifier | CertificationOptions | None = None,
        provenance: Mapping[str, Any] | None = None,
        data_key: str | None = None,
        progress: bool = True,
    ) -> None:
        """
        Args:
            run_dir: Where the routed cases and certificates go.
            data: The roles. Neither model may have seen its calibration, audit or evaluation units.
            completion: The completion model, unless the policy needs none.
            reference: The reference model, or any that predicts. By default, the module under test.
            policy: How cases buy sources. By default the planner, which reads no completion model.
            certification: The guarantee.
            provenance: JSON to add to the certificate's provenance.
            data_key: Stands for all that shapes routing besides the weights, the policy, the task and the
                split record: masks, say. With a key, stored routes are reused while none of those changes,
                if all that the models hold is weights and plain values.
            progress: Show progress bars, in a terminal.
        """
        self.run, self.data = RunFolder(Path(run_dir)), data
        self.reference, self.completion = reference, completion
        self.policy, self.certification = policy or "planner", certification or CertificationOptions()
        self.provenance, self.data_key, self.progress = dict(provenance or {}), data_key, progress
        self.certificate: Certificate | None = None
        self._given: Pipeline | None = None

    @classmethod
    def of(cls, pipeline: "Pipeline", data_key: str | None) -> Self:
        """The last step of `fit` and `certify`, with a pipeline's finished models. It prints nothing."""
        options: dict[str, Any] = {"policy": pipeline.policy, "certification": pipeline.certification}
        callback = cls(pipeline.run.folder.root, pipeline.data, data_key=data_key, **options)
        callback._given = pipeline
        return callback

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        """Refuse unsuitable parts now, and not after the user's training."""
        trains_completion = self.reference is None and cast(object, pl_module) is self.completion
        if not self._given and not trains_completion:
            self._pipeline(pl_module).check_parts()

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pipeline = self._given or self._pipeline(pl_module)
        notes = [] if self._given else pipeline.check_parts()
        with stopping_on_sigterm():  # Lightning would only note the signal
            self.certificate = pipeline.certify_in(trainer, self.data_key, self.provenance)
        if trainer.is_global_zero and not self._given:
            print_certificate(self.certificate)
            for note in notes:
                print_line(note)

    def _pipeline(self, pl_module: LightningModule) -> "Pipeline":
        from routecert.pipeline import Pipeline  # which itself certifies through this callback

        return Pipeline(
            self.data,
            run_dir=self.run.root,
            reference=cast(ReferenceModel, pl_module) if self.reference is None else self.reference,
            completion=self.completion,
            policy=self.policy,
            certification=self.certification,
            trainer={"enable_progress_bar": self.progress},
        )
