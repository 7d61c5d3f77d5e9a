"""Holds one task in mid-training, so that a test can requeue it there without a race."""

import os
import time
from pathlib import Path

from lightning import Callback


class PauseFirstAttempt(Callback):
    def on_train_epoch_start(self, trainer, pl_module):
        first_attempt = os.getenv("SLURM_ARRAY_TASK_ID") == "1" and "SLURM_RESTART_COUNT" not in os.environ
        while first_attempt and trainer.current_epoch == 2:
            Path("paused").touch()
            time.sleep(0.1)
