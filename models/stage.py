"""What the two training stages share: option checks, the optimiser and random masks."""

import math
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from routecert.acquire.market import requirements
from routecert.errors import InputError
from routecert.storage import FORMAT_VERSION
from routecert.task import Task


class StageModule(LightningModule):
    """Holds only options until it is built for a task, so that a config needs no linked sizes."""

    stage: str
    _requirements: Tensor
    _mandatory: Tensor

    def check_options(self) -> None:
        for name, value in self.hparams.items():
            high = 1 if name.endswith("dropout") else math.inf
            may_be_zero = name.endswith(("dropout", "weight", "decay"))
            if not (0 <= value < high and (value > 0 or may_be_zero)):
                span = ("of 0 or more" if may_be_zero else "above 0") + " and below 1" * (high == 1)
                raise InputError(f"{self.stage}.{name} is {value}. Give a finite number {span}.")

    def learn_structure(self, task: Task) -> None:
        self.register_buffer("_requirements", requirements(task), persistent=False)
        mandatory = torch.tensor([source.mandatory for source in task.sources])
        self.register_buffer("_mandatory", mandatory, persistent=False)

    def reachable(self, kept: Tensor, present: Tensor) -> Tensor:
        """Turn any masks (..., M) into patterns that routing can meet."""
        kept = (kept | self._mandatory) & present
        return ~(~kept[..., None, :] & self._requirements).any(dim=-1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(),
            self.hparams["learning_rate"],
            weight_decay=self.hparams["weight_decay"],
            foreach=True,
        )
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < math.inf:
            raise InputError(
                "The learning rate follows the length of training. Set trainer.max_epochs to 1 or more."
            )

        def warm_up_then_cosine(step: int) -> float:
            return min((step + 1) / (0.1 * steps + 1), (1 + math.cos(math.pi * step / steps)) / 2)

        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, warm_up_then_cosine)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}
