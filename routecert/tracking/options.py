"""The `--wandb.*` options."""

from dataclasses import dataclass
from typing import Literal

from routecert.store.formats import Stored


@dataclass(frozen=True)
class WandbOptions(Stored):
    """Weights & Biases. These options change no result.

    Attributes:
        mode: `auto` follows wandb's own settings, and is offline where there is no login.
        project: The project. If null, the one in wandb's settings, or `routecert`.
        entity: The team or user. If null, W&B's default.
        group: Joins runs. If null, the run folder keeps a name that later commands reuse.
        name: The run's name. If null, the run folder's name and the command.
        checkpoints: Upload the trained models too. Certificates and figures always go.
    """

    mode: Literal["auto", "online", "offline", "disabled"] = "auto"
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    checkpoints: bool = False
