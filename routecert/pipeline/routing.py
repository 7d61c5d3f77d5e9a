"""Routing the held-out roles over a Trainer's processes, unless the run holds those routes already."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lightning import LightningModule, Trainer
from torch import distributed
from torch.utils.data import DataLoader

from routecert.acquire.router import Block, Router
from routecert.certify import CertificationOptions
from routecert.run_folder import RunFolder
from routecert.splits import ROUTED_ROLES
from routecert.store.routed import find_routed, store_routed


class _Idle(LightningModule):
    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.work = work

    def test_step(self, batch: object) -> None:
        """The work reads the data itself."""

    def on_test_end(self) -> None:
        self.work()


def in_each_process(trainer: Trainer, work: Callable[[], object]) -> None:
    trainer.test(_Idle(work), DataLoader(range(trainer.world_size)), verbose=False)  # type: ignore[arg-type]


def routed_files(
    run: RunFolder, router: Router, certification: CertificationOptions, trainer: Trainer, key: str | None
) -> list[Path]:
    """One file per policy, in the first process. Files stored under `key` are reused."""
    if found := trainer.strategy.broadcast(find_routed(run, key)):
        return found

    def gather(own: list[Block]) -> Sequence[list[Block]]:
        everyone = [own] * trainer.world_size
        if trainer.world_size > 1:
            distributed.all_gather_object(everyone, own)
        return everyone

    # Every process must deploy the very same policy, whatever its own rounding would have tuned.
    fitted = trainer.strategy.broadcast(router.tune(certification, [router.options]))
    family = router.route(fitted, ROUTED_ROLES, trainer.global_rank, trainer.world_size, gather)
    return (
        store_routed(run, family, [policy.weights for _, policy in fitted], key)
        if trainer.is_global_zero
        else []
    )
