"""Kill `fit` at random points, run it again, and compare the certificate with an undisturbed run's.

python benchmarks/kills.py [--kills 10] [--seed 0] [any option of fit]
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def start(run: Path, options: list[str]) -> subprocess.Popen[str]:
    """Returns once the imports are over, as a kill during them would show nothing."""
    program = [sys.executable, "-c", "from routecert.cli import run; run()"]
    command = [*program, "fit", f"--run_dir={run}", "--wandb.mode=disabled", *options]
    with (log := run.with_suffix(".log")).open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, text=True)
    while process.poll() is None and "Device:" not in log.read_text():
        time.sleep(0.01)
    return process


def finish(run: Path, options: list[str]) -> tuple[bytes, float]:
    """The certificate, and the seconds from the end of the imports until it was written."""
    process, started = start(run, options), time.time()
    if process.wait():
        sys.exit(run.with_suffix(".log").read_text())
    certificate = run / "certificate.json"
    return certificate.read_bytes(), certificate.stat().st_mtime - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    given, options = parser.parse_known_args()
    chance, n_equal = random.Random(given.seed), 0
    with tempfile.TemporaryDirectory() as folder:
        expected, seconds = finish(Path(folder, "calm"), options)
        for number in range(given.kills):
            run, stop = Path(folder, str(number)), (signal.SIGKILL, signal.SIGTERM)[number % 2]
            process = start(run, options)
            time.sleep(seconds * (number + chance.random()) / given.kills)  # one in each stretch of the run
            process.send_signal(stop)
            sent, status = time.monotonic(), process.wait()
            ending = f"status {status} after {time.monotonic() - sent:.1f} s"
            last = run.with_suffix(".log").read_text().splitlines()
            models = " and ".join(sorted(path.parent.name for path in run.glob("checkpoints/*/model.ckpt")))
            where = f"{sum('epoch' in line for line in last)} epochs, finished: {models or 'none'}"
            is_equal = finish(run, options)[0] == expected and not any(run.rglob("*.partial"))
            n_equal += is_equal and status != 0
            verdict = "too late" if status == 0 else "the same" if is_equal else "DIFFERENT"
            print(f"{stop.name} at {where}; {ending}; {verdict}", flush=True)
    print(f"{n_equal} of {given.kills} killed runs ended in the same bytes.")
    return int(n_equal < given.kills)


if __name__ == "__main__":
    sys.exit(main())
