"""Stopping at once on SIGTERM, which is how a scheduler ends or requeues a job."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning import Callback, LightningModule, Trainer

from routecert.errors import Terminated

_STATUS = 128 + signal.SIGTERM
_GRACE_SECONDS = 5


class _Stop:
    def __init__(self) -> None:
        # Tidying up may hang on an upload or on another process. All that is stored is whole without it.
        self.last_resort = threading.Timer(_GRACE_SECONDS, os._exit, [_STATUS])
        self.received = False

    def __call__(self, number: int, frame: object) -> None:
        if not self.received:
            self.received = True
            self.last_resort.start()
            raise Terminated(_STATUS)


@contextmanager
def stopping_on_sigterm() -> Iterator[None]:
    """Raise `Terminated` wherever the work is, and in place of any error that the signal causes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop := _Stop())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        stop.last_resort.cancel()
        if stop.received:
            raise Terminated(_STATUS) from None


class KeepSigtermHandler(Callback):
    """Lightning's own handler waits for a batch, can hang between processes, and ends with the status 0."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def _restore(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if isinstance(self.handler, _Stop) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self.handler)

    on_train_start = on_validation_start = on_test_start = _restore
