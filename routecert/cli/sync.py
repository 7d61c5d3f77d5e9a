"""`routecert sync`: `wandb sync` for every offline run of a folder, wherever it lies now."""

import subprocess
import sys
from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.errors import InputError


def main(args: list[str]) -> int:
    parser = CommandParser("sync")
    parser.epilog = "All other options, such as --entity, go to `wandb sync`."
    parser.add_argument("folder", type=Path, help="a run folder, a study folder, or a folder above several")
    given, options = parser.parse_known_args(args)
    from routecert.tracking.offline import repoint_artifacts  # this imports wandb

    if not (logs := sorted(given.folder.glob("**/wandb/offline-run-*/*.wandb"))):
        raise InputError(f"{given.folder} holds no offline W&B run. Check the path.")
    for log in logs:
        repoint_artifacts(log)
    runs = [log.parent.resolve() for log in logs]
    if subprocess.run([sys.executable, "-m", "wandb", "sync", *options, *runs]).returncode:
        raise InputError("`wandb sync` failed, as it says above. Check the network and `wandb login`.")
    return 0
