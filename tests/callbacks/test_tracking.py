import json
import struct

import wandb
from wandb.proto.wandb_internal_pb2 import Record

from routecert.tracking.runs import WandbOptions, _modes
from tests.runs import SMALL, certificate_of, succeed

BLOCK, HEADER = 32768, 7


def read_records(path):
    """A .wandb file is a LevelDB log: blocks of fragments, each behind a checksum, a length and a type."""
    content, position, pending, records = path.read_bytes(), HEADER, b"", []
    while position + HEADER <= len(content):
        if BLOCK - position % BLOCK < HEADER:
            position += BLOCK - position % BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        pending += content[position + HEADER : position + HEADER + length]
        position += HEADER + length
        if kind in (1, 4):
            records.append(Record.FromString(pending))
            pending = b""
    return records


def keys_of(items):
    return {item.key or ".".join(item.nested_key): item.value_json for item in items}


def test_one_offline_run_holds_config_curves_table_summary_and_artifacts(tmp_path, capsys):
    succeed("fit", tmp_path, *SMALL, "--trainer.max_epochs=1", "--wandb.mode=auto")
    (folder,) = tmp_path.glob("wandb/offline-run-*")
    assert f"wandb sync {folder}" in capsys.readouterr().out
    records, certificate = read_records(next(folder.glob("*.wandb"))), certificate_of(tmp_path)
    assert json.loads(keys_of(records[1].run.config.update)["certification"])["alpha"] == 0.1
    logged = {key for record in records for key in keys_of(record.history.item)}
    assert {"reference/train_loss", "reference/tuning_auroc", "completion/train_loss"} <= logged
    summary = {key: value for record in records for key, value in keys_of(record.summary.update).items()}
    assert float(summary["certificate/mean_cost"]) == certificate["evaluation"]["mean_cost"]
    table = json.loads(next(folder.glob("files/media/table/patterns*")).read_text())
    assert [row[0] for row in table["data"]] == [entry["pattern"] for entry in certificate["patterns"]]
    artifacts = {record.artifact.name: record.artifact for record in records if record.HasField("artifact")}
    (staged,) = artifacts["certificate"].manifest.contents
    assert json.loads((tmp_path / staged.local_path).read_text()) == certificate
    assert staged.local_path.startswith(str(tmp_path))
    assert f"reference-{certificate['provenance']['models']['reference']['weights_hash'][:16]}" in artifacts

    succeed("certify", tmp_path, "--wandb.mode=offline")
    first, second = (read_records(path)[1].run for path in tmp_path.glob("wandb/offline-run-*/*.wandb"))
    assert first.run_id != second.run_id
    assert first.run_group == second.run_group != ""


def test_without_a_login_it_goes_offline(monkeypatch, tmp_path):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("WANDB_BASE_URL", "http://localhost")
    assert _modes(WandbOptions()) == ["offline"]
    (tmp_path / "netrc").write_text("machine localhost login user password key")
    assert _modes(WandbOptions()) == ["online", "offline"]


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
