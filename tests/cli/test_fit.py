import json
import shutil
import signal
import subprocess
import time

import pytest
import torch
import yaml
from filelock import FileLock

from routecert.certify import load_run
from routecert.run_folder import RunFolder
from routecert.store.files import FORMAT_VERSION
from tests.runs import PROGRAM, QUIET, SIZES, SMALL, certificate_of, refusal, reuse, routecert, succeed


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_fit_certifies_every_held_out_case_once(trained):
    certificate = certificate_of(trained)
    assert certificate["evaluation"]["n_cases"] == SIZES["evaluation"]
    assert sum(entry["n_routed"] for entry in certificate["patterns"]) == SIZES["calibration"]
    assert sum(entry["status"] == "certified" for entry in certificate["patterns"]) >= 2
    assert certificate["evaluation"]["mean_cost"] < certificate["evaluation"]["full_cost"]
    assert "simulated" in certificate["guarantee"]["statement"]
    assert routecert("verify", trained) == 0


def test_checkpoints_load_without_pickle_and_models_saw_disjoint_units(trained):
    stored = {path: torch.load(path, weights_only=True) for path in trained.glob("checkpoints/*/*.ckpt")}
    assert len(stored) == 4
    assert all(checkpoint["format_version"] == FORMAT_VERSION for checkpoint in stored.values())
    reference, completion = (
        stored[trained / f"checkpoints/{s}/model.ckpt"]["routecert"] for s in ("reference", "completion")
    )
    units = json.loads((trained / "splits.json").read_text())["units"]
    assert not set(units["reference"]) & set(units["completion"])
    assert reference["roles"]["tuning"] == completion["roles"]["tuning"]
    assert reference["roles"]["reference"] != completion["roles"]["completion"]
    assert completion["reference_hash"] == reference["weights_hash"]


@pytest.mark.parametrize("args", [SMALL, [], ["--config=default", *SMALL, "--data.num_workers=0"]])
def test_fit_again_trains_nothing(run, capsys, args):
    before = files_of(run / "checkpoints"), certificate_of(run)
    succeed("fit", run, *args)
    assert (files_of(run / "checkpoints"), certificate_of(run)) == before
    assert "Training the" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    ["--seed_everything=1", "--reference.hidden_size=8", "--trainer.max_epochs=6", "--data.split_seed=2"],
)
def test_run_of_another_config_is_never_overwritten(run, capsys, change):
    before = files_of(run)
    message = refusal(capsys, "fit", "--run_dir", run, *SMALL, change)
    assert "another config" in message
    assert change.split("=")[0].split(".")[-1].strip("-") in message
    assert files_of(run) == before


def test_fit_reuses_trained_models_with_their_own_sizes(trained, tmp_path, capsys):
    new = succeed("fit", tmp_path / "new", *SMALL, *reuse(trained), "--reference.hidden_size=8")
    assert "Training the" not in capsys.readouterr().out
    assert certificate_of(new)["patterns"] == certificate_of(trained)["patterns"]
    assert yaml.safe_load((new / "config.yaml").read_text())["reference"]["hidden_size"] == 64
    succeed("test", new)


def test_diffusion_replaces_the_vae_on_a_reused_reference(trained, tmp_path):
    new = succeed(
        "fit",
        tmp_path,
        *SMALL,
        "--config=diffusion",
        reuse(trained)[0],
        "--completion.steps=2",
        "--policy.hypotheticals=2",
        "--completion.hidden_size=48",
    )
    models, before = (certificate_of(run)["provenance"]["models"] for run in (new, trained))
    assert models["reference"] == before["reference"]
    assert models["completion"] != before["completion"]
    assert certificate_of(new)["evaluation"]["answered_fraction"] > 0


def test_completion_model_refuses_another_reference(trained, tmp_path, capsys):
    other = succeed("fit", tmp_path / "other", *SMALL, "--trainer.max_epochs=1", "--certify=false")
    message = refusal(
        capsys, "fit", "--run_dir", tmp_path / "new", *SMALL, reuse(other)[0], reuse(trained)[1]
    )
    assert "another reference model" in message


def test_checkpoint_from_other_data_is_refused(trained, tmp_path, capsys):
    assert "other data" in refusal(
        capsys, "fit", "--run_dir", tmp_path, *SMALL, *reuse(trained), "--data.split_seed=1"
    )


def test_without_certify_no_held_out_case_is_routed(trained, tmp_path):
    succeed("fit", tmp_path, *SMALL, *reuse(trained), "--certify=false")
    assert 0 < json.loads((tmp_path / "tuning.json").read_text())["answered_fraction"] <= 1
    assert not (tmp_path / "certificate.json").exists()
    assert not (tmp_path / "routed").exists()


def test_batch_limits_and_mixed_precision_do_not_reach_the_certificate(trained, tmp_path):
    limits = [
        "--trainer.limit_test_batches=1",
        "--trainer.fast_dev_run=true",
        "--trainer.precision=bf16-mixed",
    ]
    succeed("fit", tmp_path, *SMALL, *reuse(trained), *limits)
    assert certificate_of(tmp_path)["provenance"]["routed"] == certificate_of(trained)["provenance"]["routed"]


def test_each_model_takes_its_own_trainer_options(tmp_path):
    mixed = ["--trainer.precision=bf16-mixed", "--trainer.limit_train_batches=2", "--certify=false"]
    succeed(
        "fit",
        tmp_path,
        *SMALL,
        *mixed,
        "--reference_trainer.max_epochs=1",
        "--completion_trainer.max_epochs=3",
    )
    last = [torch.load(tmp_path / f"checkpoints/{stage}/last.ckpt") for stage in ("reference", "completion")]
    assert [checkpoint["epoch"] for checkpoint in last] == [0, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "stop"), [("reference", signal.SIGTERM), ("completion", signal.SIGKILL)])
def test_killed_fit_resumes_from_its_last_checkpoint_after_a_move(tmp_path, capsys, stage, stop):
    first = tmp_path / "first"
    args = [*SMALL, "--trainer.max_epochs=1", f"--{stage}_trainer.max_epochs=12"]
    with subprocess.Popen([*PROGRAM, "fit", "--run_dir", first, *args, *QUIET]) as process:
        while process.poll() is None and not (first / f"checkpoints/{stage}/last.ckpt").exists():
            time.sleep(0.01)
        process.send_signal(stop)
    assert process.returncode != 0
    assert not (first / "certificate.json").exists()
    moved = succeed("fit", first.rename(tmp_path / "moved"), *args)
    printed = capsys.readouterr().out
    assert f"Resuming the {stage} model" in printed
    assert "Training the reference" not in printed
    assert torch.load(moved / f"checkpoints/{stage}/last.ckpt")["epoch"] == 11
    assert certificate_of(moved)["evaluation"]["n_cases"] == SIZES["evaluation"]


def test_fit_killed_after_the_last_epoch_finishes_with_the_same_model(run, trained):
    shutil.rmtree(run / "certificates")
    (run / "checkpoints/completion/model.ckpt").unlink()
    succeed("fit", run)
    assert certificate_of(run)["provenance"]["models"] == certificate_of(trained)["provenance"]["models"]


def test_diverged_training_gives_no_model(tmp_path, capsys):
    args = [*SMALL, *QUIET, "--trainer.max_epochs=1", "--reference.learning_rate=1e30"]
    assert "reference.learning_rate" in refusal(capsys, "fit", "--run_dir", tmp_path, *args)
    assert not (tmp_path / "checkpoints/reference/model.ckpt").exists()


def test_two_commands_cannot_share_a_run(run, capsys):
    with FileLock(run / ".lock"):
        assert "Another command" in refusal(capsys, "fit", "--run_dir", run)


@pytest.mark.slow
def test_two_processes_train_both_models_and_count_each_case_once(tmp_path):
    args = [*SMALL, *QUIET, "--trainer.max_epochs=2", "--trainer.devices=2"]
    subprocess.run([*PROGRAM, "fit", "--run_dir", tmp_path, *args], check=True, timeout=600)
    assert certificate_of(tmp_path)["calibration"]["n_cases"] == SIZES["calibration"]
    assert routecert("verify", tmp_path) == 0


@pytest.mark.slow
def test_short_fit_on_the_real_ptbxl(real_ptbxl, tmp_path):
    short = [
        "--config=ptbxl",
        f"--data.data_dir={real_ptbxl}",
        "--data.max_cases=600",
        "--trainer.max_epochs=4",
        "--data.batch_size=32",
    ]
    succeed("fit", tmp_path, *short)
    certificate, (cases,) = load_run(RunFolder(tmp_path))
    assert certificate.evaluation["n_cases"] == 600
    assert set(cases.terminal) <= {0b001, 0b011, 0b111}
    assert all(entry.status == "certified" or entry.reason for entry in certificate.patterns)
    succeed("test", tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["reference/evaluation_auroc"] > 0.7
