"""Callbacks that stop a fit at a chosen point. They act once, while the file `armed` exists."""

import os
import signal
from pathlib import Path

from lightning import Callback


class SigtermAtStep(Callback):
    def __init__(self, armed: str, step: int):
        self.armed, self.step = Path(armed), step

    def on_train_batch_start(self, trainer, pl_module, batch, index):
        if trainer.global_step == self.step and trainer.is_global_zero and self.armed.exists():
            self.armed.unlink()
            os.kill(os.getpid(), signal.SIGTERM)
