import io
import json
import os
import re
import shutil
from contextlib import redirect_stdout

import pytest
import wandb

from routecert.tracking.runs import WandbOptions, _modes
from tests.callbacks.wandb_log import read_records
from tests.callbacks.wandb_server import wandb_server
from tests.runs import QUIET, SMALL, certificate_of, refusal, reuse, routecert, succeed

KEY = "0" * 40


def keys_of(items):
    return {item.key or ".".join(item.nested_key): item.value_json for item in items}


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A run with one offline W&B run, and what it printed."""
    with redirect_stdout(io.StringIO()) as printed:
        run = succeed(
            "fit",
            tmp_path_factory.mktemp("logged"),
            *SMALL,
            "--trainer.max_epochs=3",
            "--wandb.mode=auto",
            "--wandb.checkpoints=true",
            "--certification.bill_delta=0.1",
        )
    return run, printed.getvalue()


def test_log_has_the_device_and_a_line_per_epoch(logged):
    assert logged[1].startswith("Device: cpu")
    assert len(re.findall(r"epoch \d/3  train_loss \d+\.\d+  tuning_loss \d", logged[1])) == 6


def test_run_shows_figures_the_statement_and_each_model_on_its_own_axis(logged):
    (folder,) = logged[0].glob("wandb/offline-run-*")
    records, certificate = read_records(next(folder.glob("*.wandb"))), certificate_of(logged[0])
    shown = {path.name.split("_")[0] for path in folder.glob("files/media/images/figures/*.png")}
    assert shown >= {"risk", "flow", "frontier"}
    summary = {k: json.loads(v) for record in records for k, v in keys_of(record.summary.update).items()}
    assert summary["certificate/statement"] == certificate["guarantee"]["statement"]
    assert f"true label, {summary['certificate/true_label_error']:.1%} of the answers" in logged[1]
    assert summary["certificate/bill/cost_bound"] == certificate["bill"]["cost_bound"]
    axes = {record.metric.glob_name: record.metric.step_metric for record in records}
    rows = [keys_of(record.history.item) for record in records]
    for stage in ("reference", "completion"):
        steps = [int(row[f"{stage}/step"]) for row in rows if f"{stage}/tuning_loss" in row]
        assert axes[f"{stage}/*"] == f"{stage}/step"
        assert steps == sorted(steps)
        assert len(set(steps)) >= 3


def test_one_offline_run_holds_config_curves_table_summary_and_artifacts(logged, tmp_path):
    (folder,) = logged[0].glob("wandb/offline-run-*")
    assert f"wandb sync {folder}" in logged[1]
    shutil.copytree(logged[0], tmp_path, symlinks=True, dirs_exist_ok=True)
    records, certificate = read_records(next(folder.glob("*.wandb"))), certificate_of(tmp_path)
    assert json.loads(keys_of(records[1].run.config.update)["certification"])["alpha"] == 0.1
    curves = {key for record in records for key in keys_of(record.history.item)}
    assert {"reference/train_loss", "reference/tuning_auroc", "completion/train_loss"} <= curves
    summary = {key: value for record in records for key, value in keys_of(record.summary.update).items()}
    assert float(summary["certificate/mean_cost"]) == certificate["evaluation"]["mean_cost"]
    table = json.loads(next(folder.glob("files/media/table/patterns*")).read_text())
    assert [row[0] for row in table["data"]] == [entry["pattern"] for entry in certificate["patterns"]]
    artifacts = {record.artifact.name: record.artifact for record in records if record.HasField("artifact")}
    (staged,) = artifacts["certificate"].manifest.contents
    assert json.loads((tmp_path / staged.local_path).read_text()) == certificate
    assert staged.local_path.startswith(str(logged[0]))
    assert f"reference-{certificate['provenance']['models']['reference']['weights_hash'][:16]}" in artifacts

    succeed("certify", tmp_path, "--wandb.mode=offline")
    first, second = (read_records(path)[1].run for path in tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert first.run_id != second.run_id
    assert first.run_group == second.run_group != ""


@pytest.fixture
def home(monkeypatch, tmp_path):
    """A user with no W&B settings or login, in a fresh session."""
    wandb.teardown()
    for name in set(filter(lambda name: name.startswith("WANDB_"), os.environ)) - {"WANDB_ERROR_REPORTING"}:
        monkeypatch.delenv(name)
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("NETRC", str(home / ".netrc"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(home)
    yield home
    wandb.teardown()


def log_in(home, machine, settings="", local=""):
    (home / ".netrc").write_text(f"machine {machine} login user password {KEY}\n")
    for path, text in ((".config/wandb/settings", settings), ("wandb/settings", local)):
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(f"[default]\n{text}\n")


PRIVATE, ONLINE = "base_url = http://127.0.0.1:8080", ["online", "offline"]


@pytest.mark.parametrize(
    ("machine", "settings", "local", "variable", "expected"),
    [
        ("elsewhere", "", "", None, ["offline"]),
        ("api.wandb.ai", "", "", None, ONLINE),
        ("127.0.0.1:8080", PRIVATE, "", None, ONLINE),
        ("api.wandb.ai", PRIVATE, "", None, ["offline"]),
        ("api.wandb.ai", "", "mode = offline", None, ["offline"]),
        ("api.wandb.ai", "mode = offline", "mode = disabled", None, []),
        ("api.wandb.ai", "", "mode = disabled", "online", ONLINE),
        ("api.wandb.ai", "", "", "disabled", []),
    ],
)
def test_wandbs_own_files_decide_the_mode(home, monkeypatch, machine, settings, local, variable, expected):
    """Choosing reads files only, and reaches no server."""
    log_in(home, machine, settings, local)
    if variable:
        monkeypatch.setenv("WANDB_MODE", variable)
    assert _modes(WandbOptions()) == expected
    assert _modes(WandbOptions(mode="offline")) == ["offline"]


@pytest.fixture
def server(home):
    with wandb_server() as server:
        log_in(home, server.url.removeprefix("http://"), f"base_url = {server.url}")
        yield server


def test_offline_run_uploads_its_artifacts_after_a_move(logged, server, tmp_path, capsys):
    moved = shutil.copytree(logged[0], tmp_path / "study/moved", symlinks=True)
    (log,) = moved.glob("wandb/offline-run-*/*.wandb")
    before = log.read_bytes()
    aside = logged[0].rename(tmp_path / "aside")
    try:
        assert routecert("sync", moved.parent) == 0
    finally:
        aside.rename(logged[0])
    for name in ("certificate.json", "checkpoints/reference/model.ckpt"):
        assert (moved / name).read_bytes() in server.uploads
    assert log.read_bytes() == before
    assert routecert("sync", moved) == 0
    assert len(list(moved.glob("wandb/offline-run-*"))) == 2
    assert "no offline W&B run" in refusal(capsys, "sync", moved / "routed")


def test_sync_fails_when_the_server_refuses(logged, server, tmp_path, capsys):
    server.refuses = True
    assert routecert("sync", shutil.copytree(logged[0], tmp_path / "copy")) == 2
    assert "error: `wandb sync` failed" in capsys.readouterr().err


def test_seed_is_recorded_before_an_upload_that_hangs(trained, server, tmp_path, monkeypatch, capsys):
    server.is_quick.clear()
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.5")
    finish, recorded = wandb.Run.finish, []

    def watched(run, *args):
        recorded.append((tmp_path / "seed-0/study-task.json").exists())
        finish(run, *args)

    monkeypatch.setattr(wandb.Run, "finish", watched)
    args = ["--study_dir", tmp_path, "--seeds=0", "--task=0", *SMALL, *QUIET[1:], *reuse(trained)]
    assert routecert("study", *args) == 0
    assert recorded == [True]
    printed = capsys.readouterr()
    assert f"W&B: {server.url}/team/routecert/runs/" in printed.out
    assert "Timed out finishing" in printed.err


def test_certificate_is_written_when_wandb_cannot_start(run, capsys):
    (run / "certificate.json").unlink()
    succeed("certify", run, "--wandb.mode=offline", "--wandb.project=not/a:name")
    assert "W&B could not start" in capsys.readouterr().err
    assert certificate_of(run)["patterns"]


def test_training_and_certificate_survive_a_run_that_dies(tmp_path, monkeypatch, capsys):
    def broken(*args, **kwargs):
        raise BrokenPipeError

    monkeypatch.setattr(wandb.Run, "log", broken)
    succeed("fit", tmp_path, *SMALL, "--trainer.max_epochs=1", "--wandb.mode=offline")
    assert "W&B could not log the curves" in capsys.readouterr().err
    assert certificate_of(tmp_path)["patterns"]
