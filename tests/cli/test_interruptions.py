"""Whatever stops a command, it stops soon and says why, and the next one ends with the same result."""

import errno
import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager

import lightning
import pytest

from examples import own_completion
from routecert.acquire.loop import Loop
from routecert.callbacks import CertificationCallback
from routecert.datamodules import Simulated
from routecert.errors import Terminated
from routecert.models import load_reference
from routecert.store import files
from tests.runs import PROGRAM, QUIET, SIZES, SMALL, certificate_of, refusal, routecert, succeed

TINY_SIZES = {"reference": 256, "completion": 64, "tuning": 60, "calibration": 60, "evaluation": 30}
TINY = [*SMALL, f"--data.sizes={json.dumps(TINY_SIZES)}", "--trainer.max_epochs=3"]
EARLY = {
    "class_path": "lightning.pytorch.callbacks.EarlyStopping",
    "init_args": {"monitor": "reference/tuning_loss", "patience": 1, "min_delta": 100.0},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "step", "options"),
    [
        ("reference", 6, ["--data.memory_gb=0", "--data.num_workers=1", "--trainer.num_sanity_val_steps=1"]),
        ("reference", 13, ["--reference.min_steps=20"]),
        ("reference", 5, ["--reference_trainer.max_steps=11"]),
        ("reference", 3, ["--trainer.accumulate_grad_batches=2"]),
        ("completion", 9, []),
        pytest.param("completion", 5, ["--config=gpu", "--trainer.accelerator=gpu"], marks=pytest.mark.gpu),
    ],
)
def test_resumed_fit_has_the_weights_of_an_uninterrupted_one(tmp_path, capsys, stage, step, options):
    armed = tmp_path / "armed"
    stop = {"class_path": "tests.interrupt.SigtermAtStep", "init_args": {"armed": str(armed), "step": step}}
    args = [*TINY, f"--{stage}_trainer={json.dumps({'callbacks': [stop]})}", *options]
    args += ["--policy.name=buy_everything", "--policy.confidence=direct"] * (stage == "reference")
    whole = succeed("fit", tmp_path / "whole", *args)
    armed.touch()
    assert routecert("fit", "--run_dir", tmp_path / "cut", *QUIET, *args) == 143
    resumed = succeed("fit", tmp_path / "cut", *args)
    assert f"Resuming the {stage} model" in capsys.readouterr().out
    assert certificate_of(resumed) == certificate_of(whole)


def test_model_that_stopped_early_trains_no_further_on_resuming(tmp_path):
    args = [*TINY, f"--reference_trainer={json.dumps({'callbacks': [EARLY]})}"]
    args += ["--policy.name=buy_everything", "--policy.confidence=direct"]
    before = certificate_of(succeed("fit", tmp_path, *args))
    (tmp_path / "checkpoints/reference/model.ckpt").unlink()
    assert certificate_of(succeed("fit", tmp_path, *args)) == before


@pytest.fixture
def sigterm_in_routing(monkeypatch):
    def route(*_, **__):
        os.kill(os.getpid(), signal.SIGTERM)
        pytest.fail("routing went on")

    monkeypatch.setattr(Loop, "run", route)
    before = signal.getsignal(signal.SIGTERM)
    yield
    assert signal.getsignal(signal.SIGTERM) == before


def test_sigterm_stops_routing(run, sigterm_in_routing):
    assert routecert("certify", "--run_dir", run, *QUIET, "--policy.seed=1") == 143


def test_sigterm_stops_the_callback_in_a_users_trainer(trained, tmp_path, sigterm_in_routing):
    data = Simulated(sizes=SIZES)
    reference = load_reference(trained / "checkpoints/reference/model.ckpt", data)
    callback = CertificationCallback(tmp_path, data, reference=reference, policy="buy_everything")
    with pytest.raises(Terminated):
        lightning.Trainer(accelerator="cpu", callbacks=callback, logger=False).test(
            own_completion.Idle(), [0]
        )


@contextmanager
def files_of_at_most(n_bytes):
    """Writes fail past this size as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("room", "command"),
    [
        (100_000, ["fit", "--run_dir", "NEW", *TINY, *QUIET]),
        (1000, ["certify", "--run_dir", "RUN", *QUIET, "--policy.seed=1"]),
        (1000, ["export", "--run_dir", "RUN", "--out", "NEW"]),
        (1000, ["resplits", "--run_dir", "RUN", "--resplits=2"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_full_disk_gives_one_line_and_leaves_no_partial_file(run, tmp_path, capsys, room, command):
    places = {"RUN": run, "NEW": tmp_path / "new"}
    with files_of_at_most(room):
        message = refusal(capsys, *(places.get(word, word) for word in command))
    assert f"Cannot write {tmp_path}" in message
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
def test_log_on_a_full_disk_gives_one_line(trained):
    with open("/dev/full", "w") as full:
        ended = subprocess.run([*PROGRAM, "verify", trained], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_file_system_without_locks_gets_a_message(run, capsys, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    (run / ".lock").write_text("1\nanother-node\n")  # what a killed job leaves where a file is the lock
    succeed("certify", run)
    assert capsys.readouterr().err.count("has no locks") == 1


def test_rerun_clears_partial_files_and_rebuilds_a_damaged_index(run):
    before = certificate_of(run)
    for place in ("", "checkpoints/reference", "routed"):
        (run / place / ".last.ckpt.0.partial").touch()
    (index,) = run.glob("routed/*.json")
    whole = index.read_bytes()
    index.write_bytes(whole[:10])
    succeed("fit", run, *SMALL)
    assert not list(run.rglob("*.partial"))
    assert (certificate_of(run), index.read_bytes()) == (before, whole)


def test_write_clears_what_an_earlier_process_left_and_spares_a_write_in_progress(tmp_path):
    old, current = tmp_path / ".a[1].json.0.partial", tmp_path / ".a[1].json.1.partial"
    current.touch()
    os.utime(shutil.copy(current, old), (0, files.STARTED - 1))
    files.write_json(tmp_path / "a[1].json", {})
    assert (old.exists(), current.exists()) == (False, True)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--policy.completions=2000 --policy.hypotheticals=2000", "policy.hypotheticals"),
        ("--config=diffusion --completion.steps=1000000000", "completion.steps"),
        ("--completion.latent_size=100000", "completion.latent_size"),
        ("--reference.encoder_width=10000000000", "reference.encoder_width"),
        ("--reference.encoder_width=100000000", "GB"),
        ("--reference.min_steps=1000000000000", "reference.min_steps"),
        ("--trainer.max_epochs=1000000000", "trainer.max_epochs"),
    ],
)
def test_absurd_size_is_refused_before_anything_is_written(tmp_path, capsys, flags, named):
    assert named in refusal(capsys, "fit", "--run_dir", tmp_path / "run", *TINY, *QUIET, *flags.split())
    assert not (tmp_path / "run").exists()
