"""`routecert sync`: `wandb sync` for every offline run of a folder, wherever it lies now."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from routecert.errors import InputError


def sync(folder: Path, *, passed_on: Sequence[str]) -> None:
    """Upload the offline W&B runs of a folder. All other options, such as --entity, go to `wandb sync`.

    Args:
        folder: A run folder, a study folder, or a folder above several.
    """
    from routecert.tracking.offline import repoint_artifacts  # this imports wandb

    if not (logs := sorted(folder.glob("**/wandb/offline-run-*/*.wandb"))):
        raise InputError(f"{folder} holds no offline W&B run. Check the path.")
    for log in logs:
        repoint_artifacts(log)
    runs = [log.parent.resolve() for log in logs]
    if subprocess.run([sys.executable, "-m", "wandb", "sync", *passed_on, *runs]).returncode:
        raise InputError("`wandb sync` failed, as it says above. Check the network and `wandb login`.")
