"""What the two training stages share: option checks, checkpoints, the optimiser and random masks."""

import io
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Annotated, Any, Self

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from routecert.errors import InputError
from routecert.networks.masks import prerequisite_masks
from routecert.parts import Configured
from routecert.ranges import Range, check_ranges
from routecert.store.checkpoints import read_checkpoint
from routecert.store.files import FORMAT_VERSION
from routecert.store.migrations.checkpoints import with_build_arguments
from routecert.task import Task

# Past this, the number of weights overflows before their memory can be checked.
Width = Annotated[int, Range(ge=1, le=10**9)]


class StageModule(Configured, LightningModule):
    """Holds only options until it is built for a task, so that a config needs no linked sizes."""

    stage: str
    build: Callable[..., None]
    _built_with: Mapping[str, Any] | None = None
    _requirements: Tensor
    _mandatory: Tensor

    def check_options(self) -> None:
        """Hold the saved hyperparameters to the ranges in the constructors' annotations."""
        for kind in type(self).__mro__:
            if kind.__module__.startswith("routecert.models."):
                check_ranges(f"{self.stage}.", kind.__init__, self.hparams)  # type: ignore[misc]

    def remember_task(self, task: Task, **sizes: int) -> None:
        """Keep the arguments of `build` for checkpoints, and the task's rules for `reachable`."""
        self._built_with = {"stage": self.stage, "task": task.to_json(), "sizes": sizes}
        self.register_buffer("_requirements", prerequisite_masks(task), persistent=False)
        mandatory = torch.tensor([source.mandatory for source in task.sources])
        self.register_buffer("_mandatory", mandatory, persistent=False)

    def reachable(self, kept: Tensor, present: Tensor) -> Tensor:
        """Turn any masks (..., M) into patterns that routing can meet."""
        kept = (kept | self._mandatory) & present
        return ~(~kept[..., None, :] & self._requirements).any(dim=-1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"format_version": FORMAT_VERSION, "built_with": self._built_with}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Build the network that the weights belong to, unless training resumes in one that is built."""
        if self._built_with is not None:
            return
        built_with = checkpoint["built_with"]
        if built_with["stage"] != self.stage:
            raise InputError(
                f"The checkpoint holds a {built_with['stage']} model, which {type(self).__name__} cannot "
                f"load. Give one from checkpoints/{self.stage}/."
            )
        self.build(Task.from_json(built_with["task"]), **built_with["sizes"])

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path | IO[bytes], *args: Any, **kwargs: Any) -> Self:
        """As in Lightning: a module that is built and holds the weights. Call `eval()` to predict with it."""
        is_file = isinstance(checkpoint_path, str | Path) and Path(checkpoint_path).is_file()
        if is_file and kwargs.get("weights_only") is not False:
            path = Path(str(checkpoint_path))
            checkpoint = with_build_arguments(read_checkpoint(path, "Restore it from a copy."), path)
            torch.save(checkpoint, checkpoint_path := io.BytesIO())
            checkpoint_path.seek(0)
        return super().load_from_checkpoint(checkpoint_path, *args, **kwargs)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(
            self.parameters(),
            self.hparams.get("learning_rate", 8e-3),
            weight_decay=self.hparams.get("weight_decay", 0.01),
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
