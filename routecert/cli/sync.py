"""`routecert sync`: `wandb sync` for every offline run of a folder, wherever it lies now."""

from collections.abc import Sequence
from pathlib import Path

from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.tracking.offline import has_moved, is_uploaded, log_again, offline_runs, upload


def sync(folder: Path, *, passed_on: Sequence[str]) -> None:
    """Upload the offline W&B runs of a folder. All other options, such as --entity, go to `wandb sync`.

    Args:
        folder: A run folder, a study folder, or a folder above several.
    """
    if not (runs := offline_runs(folder)):
        raise InputError(f"{folder} holds no offline W&B run. Check the path.")
    for moved in sorted({run.parent.parent for run in runs if has_moved(run) and not is_uploaded(run)}):
        print(f"{moved} may have moved since it was logged, and W&B then cannot find its artifacts.")
        if not RunFolder(moved).certificate.is_file():
            print("For a study or a report, `routecert report` logs them again.")
        elif "--dry-run" not in passed_on:
            print("Its certificate and models are logged again, as a new run in the same group.")
            log_again(RunFolder(moved))
    if not upload(offline_runs(folder), passed_on):
        raise InputError("`wandb sync` failed, as it says above. Check the network and `wandb login`.")
