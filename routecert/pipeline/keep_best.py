"""Keeping the weights that did best on the tuning role."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor


class KeepBest(Callback):
    """Holds them in its own state, so that they resume with the checkpoint wherever the run has moved."""

    def __init__(self, monitor: str) -> None:
        self.monitor = monitor
        self.loss = math.inf
        self.weights: dict[str, Tensor] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loss = float(trainer.callback_metrics.get(self.monitor, math.nan))
        if loss < self.loss and not trainer.sanity_checking:
            self.loss = loss
            self.weights = {
                name: value.detach().cpu().clone() for name, value in pl_module.state_dict().items()
            }

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.loss, "weights": self.weights}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loss, self.weights = state_dict["loss"], state_dict["weights"]
