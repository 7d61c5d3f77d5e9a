"""A line per epoch, for a log or wherever else there is no progress bar."""

from collections.abc import Callable
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor


class EpochLines(Callback):
    """Says the mean training loss since its last line, and the tuning metrics if they are new."""

    def __init__(self, say: Callable[[str], None], every: int = 1) -> None:
        self.say, self.every = say, every
        self._total: Tensor | float = 0.0  # a tensor stays on its device until it is printed
        self._n_batches = 0
        self._tuning: dict[str, Tensor] = {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if outputs:
            self._total = self._total + outputs["loss"] * trainer.accumulate_grad_batches
            self._n_batches += 1

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._tuning = {k: v for k, v in trainer.callback_metrics.items() if "/tuning_" in k}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        if self._n_batches and epoch % self.every == 0:
            metrics = {"train_loss": self._total / self._n_batches} | self._tuning
            figures = "  ".join(f"{k.rpartition('/')[2]} {float(v):.4f}" for k, v in metrics.items())
            planned = f"/{trainer.max_epochs}" * ((trainer.max_epochs or 0) > 0)
            self.say(f"  epoch {epoch}{planned}  {figures}")
            self._total, self._n_batches, self._tuning = 0.0, 0, {}
