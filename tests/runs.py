"""Small runs through the real command line."""

import json
import sys

from routecert.cli import main
from routecert.cli.configuration import Configuration
from tests.conftest import CHECKOUT

PROGRAM = [sys.executable, str(CHECKOUT / "train.py")]
QUIET = ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
SIZES = {"reference": 1500, "completion": 1000, "tuning": 300, "calibration": 701, "evaluation": 301}
# The look-ahead policy on simulated data. A config that changes it must come after these.
SMALL = [
    "--config=default",
    f"--data.sizes={json.dumps(SIZES)}",
    "--trainer.max_epochs=5",
    "--data.batch_size=64",
]


def pipeline_of(*args, command="fit"):
    return Configuration(command, [str(arg) for arg in args]).pipeline()


def routecert(*args):
    return main([str(arg) for arg in args])


def succeed(command, run_dir, *args):
    assert routecert(command, "--run_dir", run_dir, *QUIET, *args) == 0
    return run_dir


def certificate_of(run_dir):
    return json.loads((run_dir / "certificate.json").read_text())


def refusal(capsys, *args):
    """The one line that a refused command prints."""
    capsys.readouterr()
    assert routecert(*args) == 2
    # Progress bars start with a carriage return.
    (line,) = (line for line in capsys.readouterr().err.split("\n") if line and not line.startswith("\r"))
    assert line.startswith("error: ")
    return line


def reuse(run_dir):
    return [
        f"--{stage}_ckpt={run_dir}/checkpoints/{stage}/model.ckpt" for stage in ("reference", "completion")
    ]
