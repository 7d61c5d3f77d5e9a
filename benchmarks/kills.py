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
from bisect import bisect_right
from pathlib import Path


def start(run: Path, options: list[str]) -> subprocess.Popen[str]:
    program = [sys.executable, "-c", "from routecert.cli import run; run()"]
    command = [*program, "fit", f"--run_dir={run}", "--wandb.mode=disabled", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def finish(run: Path, options: list[str]) -> tuple[bytes, list[float]]:
    """The certificate, and the times of the lines that came before it, followed by its own."""
    with start(run, options) as process:
        lines = [(time.time(), line) for line in process.stdout]
    if process.returncode:
        sys.exit("".join(line for _, line in lines))
    written = (run / "certificate.json").stat().st_mtime
    return (run / "certificate.json").read_bytes(), [*(at for at, _ in lines if at < written), written]


def kill(run: Path, options: list[str], stop: signal.Signals, n_lines: int, delay: float) -> tuple[int, str]:
    """Counting lines, and not seconds alone, finds the same point on a machine whose load changes."""
    with start(run, options) as process:
        for _ in range(n_lines):
            process.stdout.readline()
        time.sleep(delay)
        process.send_signal(stop)
        sent = time.monotonic()
        process.communicate()
    models = " and ".join(sorted(path.parent.name for path in run.glob("checkpoints/*/model.ckpt")))
    where = f"{delay:.1f} s after line {n_lines}, with {models or 'no model'} finished"
    return process.returncode, f"{stop.name} {where}: it ended in {time.monotonic() - sent:.1f} s"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    given, options = parser.parse_known_args()
    chance, verdicts = random.Random(given.seed), []
    with tempfile.TemporaryDirectory() as folder:
        expected, times = finish(Path(folder, "calm"), options)
        for number in range(given.kills):
            run, stop = Path(folder, str(number)), (signal.SIGKILL, signal.SIGTERM)[number % 2]
            # One in each equal stretch between the end of the imports and the certificate.
            moment = times[0] + (times[-1] - times[0]) * (number + chance.random()) / given.kills
            n_lines = bisect_right(times, moment)
            status, account = kill(run, options, stop, n_lines, moment - times[n_lines - 1])
            is_equal = finish(run, options)[0] == expected and not any(run.rglob("*.partial"))
            verdicts.append("DIFFERENT" if not is_equal else "the same" if status else "too late")
            print(f"{account}; {verdicts[-1]}", flush=True)
    print(f"{verdicts.count('the same')} of {given.kills} killed runs ended in the same bytes.")
    return int("DIFFERENT" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
