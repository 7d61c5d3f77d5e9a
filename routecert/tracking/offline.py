"""Uploading offline W&B runs. W&B finds their artifacts by absolute paths, which a moved folder breaks."""

import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from routecert.certify import Certificate
from routecert.run_folder import RunFolder
from routecert.store.files import write_text
from routecert.store.migrations import read_config
from routecert.tracking.options import WandbOptions
from routecert.tracking.runs import LOGGED_IN, log_certificate, tracked


def offline_runs(folder: Path) -> list[Path]:
    """The directory of each offline run under a folder."""
    return sorted({log.parent.resolve() for log in folder.glob("**/wandb/offline-run-*/*.wandb")})


def is_uploaded(run: Path) -> bool:
    return any(run.glob("*.wandb.synced"))


def has_moved(run: Path) -> bool:
    note = run / LOGGED_IN
    return not note.is_file() or note.read_text(encoding="utf-8") != str(run.parent.parent)


def log_again(folder: RunFolder) -> None:
    """Log a moved run folder's certificate in a new offline run, once."""
    config = read_config(folder.config) if folder.config.is_file() else {}
    options = replace(WandbOptions(**config.get("wandb", {})), mode="offline", name=None)
    with tracked(folder.root, options, "sync", config, say=lambda _: None) as run:
        if run is not None:
            log_certificate(run, Certificate.load(folder.certificate), folder, options.checkpoints)
            for earlier in folder.root.glob("wandb/offline-run-*"):
                write_text(earlier / LOGGED_IN, str(folder.root))


def upload(runs: Sequence[Path], options: Sequence[str]) -> bool:
    """Run `wandb sync`, and say whether it worked. Its own exit status is 0 even after a failed upload."""
    status = subprocess.run([sys.executable, "-m", "wandb", "sync", *options, *runs]).returncode
    return status == 0 and ("--dry-run" in options or all(map(is_uploaded, runs)))
