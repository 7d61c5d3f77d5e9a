"""What Lightning leaves out of a checkpoint, without which a resumed model would get other weights."""

import random
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer

_KEY = "routecert_resume"


class ExactResume(Callback):
    """Keeps the random generators, and any decision to stop early, in the checkpoint at an epoch's end."""

    def __init__(self) -> None:
        self._saved: dict[str, Any] | None = None

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        kind, keys, *rest = np.random.get_state()  # noqa: NPY002 (a user's part may draw from it)
        checkpoint[_KEY] = {
            "should_stop": trainer.should_stop,
            "python": random.getstate(),
            "numpy": (kind, np.asarray(keys).tolist(), *rest),
            "torch": torch.get_rng_state(),
        }
        if pl_module.device.type == "cuda":
            checkpoint[_KEY]["cuda"] = torch.cuda.get_rng_state(pl_module.device)

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._saved = checkpoint.get(_KEY)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if saved := self._saved:
            trainer.should_stop = saved["should_stop"]
            random.setstate(saved["python"])
            np.random.set_state(saved["numpy"])  # noqa: NPY002
            torch.set_rng_state(saved["torch"])
            if pl_module.device.type == "cuda" and "cuda" in saved:
                torch.cuda.set_rng_state(saved["cuda"], pl_module.device)
            _start_a_fresh_epoch(trainer)


def _start_a_fresh_epoch(trainer: Trainer) -> None:
    """Else Lightning keeps a loader that it opened too early, and under `max_steps` runs an empty epoch."""
    loop = trainer.fit_loop
    if loop.restarted_on_epoch_end:
        loop.epoch_progress.increment_completed()
    loop.on_iteration_done()
    loop.epoch_loop.on_iteration_done()
