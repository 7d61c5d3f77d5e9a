"""The time and memory that a whole Python program takes."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

QUIET = ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false"]
# A child's peak memory starts from its parent's, so a small process stands between them.
_LAUNCHER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=sys.stderr).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)
sys.exit(status != 0)
"""


class Usage(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def timed(arguments: list, checkout: Path, threads: int = 1) -> Usage:
    """Run Python with these arguments, on the code of this checkout."""
    with tempfile.TemporaryDirectory() as cache:  # so that no run reads what another has parsed
        own = {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": str(checkout), "ROUTECERT_CACHE": cache}
        command, start = [sys.executable, "-c", _LAUNCHER, sys.executable, *arguments], time.perf_counter()
        done = subprocess.run(command, env=os.environ | own, cwd=checkout, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{arguments} failed:\n{done.stderr[-2000:]}")
    return Usage(time.perf_counter() - start, *map(float, done.stdout.split()))
