import json
import shutil
import subprocess
import zipfile

import pytest
import torch
import yaml

from routecert.acquire.router import Router
from routecert.certify import load_run
from routecert.run_folder import RunFolder
from tests.datamodules import tiny
from tests.runs import PROGRAM, QUIET, SIZES, SMALL, certificate_of, refusal, reuse, routecert, succeed


@pytest.mark.parametrize("reroute", [False, True])
def test_unchanged_options_reproduce_the_certificate_in_a_moved_run(run, trained, reroute):
    if reroute:
        shutil.rmtree(run / "routed")
    (run / "certificate.json").unlink()
    succeed("certify", run)
    assert (run / "certificate.json").read_bytes() == (trained / "certificate.json").read_bytes()


def test_flag_beats_the_stored_option_without_rerouting_and_the_old_certificate_stays(run, monkeypatch):
    before = certificate_of(run)
    monkeypatch.setattr(Router, "route", lambda *args: pytest.fail("routed again"))
    assert routecert("certify", "--certification.alpha", "0.05", "--config", "default", "--run_dir", run) == 0
    assert certificate_of(run)["guarantee"]["alpha"] == 0.05
    assert certificate_of(run)["provenance"]["n_tries"] == 2
    assert before in [json.loads(path.read_text()) for path in (run / "certificates").iterdir()]


@pytest.mark.parametrize(
    "change",
    [
        ["--policy.budget=3"],
        ["--policy.seed=1"],
        ["--data.costs={xray: 0.1}"],
        ["--data.masking=rates", "--data.mask_rates=0.5"],
    ],
)
def test_routing_options_reroute_and_both_certificates_verify(run, change):
    before = certificate_of(run)
    succeed("certify", run, *change)
    assert certificate_of(run)["evaluation"]["mean_cost"] != before["evaluation"]["mean_cost"]
    assert [routecert("verify", path) for path in (run / "certificates").iterdir()] == [0, 0]


def test_new_option_that_nothing_reads_is_refused_and_spends_no_try(run, capsys):
    flags = "--policy.name=buy_everything", "--policy.tolerance=0.5"
    assert "policy.tolerance has no effect" in refusal(capsys, "certify", "--run_dir", run, *flags)
    assert len(list((run / "certificates").iterdir())) == 1


def test_edited_routes_are_not_reused(run, trained):
    (path,) = (run / "routed").glob("*.npz")
    path.write_bytes(path.read_bytes()[:-1])
    succeed("certify", run)
    assert certificate_of(run) == certificate_of(trained)


def test_run_from_gpus_certifies_on_the_cpu(run, trained):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["trainer"] |= {"accelerator": "gpu", "devices": 4, "strategy": "ddp", "precision": "16-mixed"}
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    # torch records a tensor's device by name in the archive.
    path = run / "checkpoints/reference/model.ckpt"
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    (index,) = (name for name in entries if name.endswith("data.pkl"))
    assert b"X\x03\x00\x00\x00cpu" in entries[index]
    entries[index] = entries[index].replace(b"X\x03\x00\x00\x00cpu", b"X\x06\x00\x00\x00cuda:0")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    shutil.rmtree(run / "routed")
    assert routecert("certify", "--run_dir", run) == 0
    assert certificate_of(run)["patterns"] == certificate_of(trained)["patterns"]


@pytest.mark.slow
def test_two_processes_give_the_certificate_of_one_with_odd_counts(run, trained):
    shutil.rmtree(run / "routed")
    subprocess.run(
        [*PROGRAM, "certify", "--run_dir", run, *QUIET, "--trainer.devices=2"], check=True, timeout=600
    )
    assert certificate_of(run) == certificate_of(trained)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "edited", "text"])
def test_corrupt_checkpoint_is_named(run, capsys, damage):
    path = run / "checkpoints/reference/model.ckpt"
    content = bytearray(path.read_bytes())
    if damage == "edited":
        checkpoint = torch.load(path)
        checkpoint["state_dict"]["network.output.bias"] += 1
        torch.save(checkpoint, path)
    else:
        start = content.index(torch.load(path)["state_dict"]["network.output.bias"].numpy().tobytes())
        content[start] ^= 1
        path.write_bytes({"truncated": content[:5000], "flipped": content, "text": b"hello"}[damage])
    assert str(path) in refusal(capsys, "certify", "--run_dir", run)


def test_another_model_is_certified_beside_the_runs_own(run, tmp_path):
    own = (run / "checkpoints/completion/model.ckpt").read_bytes()
    other = succeed(
        "fit",
        tmp_path / "other",
        *SMALL,
        reuse(run)[0],
        "--trainer.max_epochs=1",
        "--completion.hidden_size=8",
    )
    succeed("certify", run, reuse(other)[1])
    assert certificate_of(run)["patterns"] == certificate_of(other)["patterns"]
    assert (run / "checkpoints/completion/model.ckpt").read_bytes() == own
    shutil.rmtree(other)
    assert routecert("export", "--run_dir", run, "--out", tmp_path / "bundle") == 0


def test_model_that_saw_a_calibration_patient_is_refused(tmp_path, capsys):
    tiny.ptbxl(tmp_path / "data")
    ptbxl = ["--config=ptbxl", f"--data.data_dir={tmp_path / 'data'}", "--trainer.max_epochs=1"]
    first = succeed("fit", tmp_path / "first", *ptbxl)
    leaky = ["--data.training_folds=[3,4,5,6,7,8]", "--data.calibration_folds=[1,2]"]
    assert "saw other patients in the reference role" in refusal(
        capsys, "fit", "--run_dir", tmp_path / "new", *ptbxl, *reuse(first), *leaky
    )
    assert "another config" in refusal(capsys, "certify", "--run_dir", first, *leaky)


@pytest.mark.parametrize("aim", ["--policy.max_mean_cost=3", "--policy.min_answered=0.6"])
def test_tuned_stop_rule_meets_its_aim_on_tuning_cases(run, aim):
    succeed("certify", run, "--policy.name=stop_on_confidence", "--policy.confidence=direct", aim)
    certificate, (cases,) = load_run(RunFolder(run))
    assert cases.of_role("tuning").cost.mean() <= (3 if "cost" in aim else 4)
    assert certificate.evaluation["answered_fraction"] >= 0.55
    assert not cases.policy.calibration_aware


def test_test_reports_both_models_metrics(run, capsys):
    succeed("test", run)
    metrics = json.loads((run / "metrics.json").read_text())
    cases = load_run(RunFolder(run))[1][0].of_role("evaluation")
    assert metrics["reference/evaluation_accuracy"] == pytest.approx((cases.reference == cases.label).mean())
    assert 0 < metrics["completion/evaluation_mse"] < 1.5
    assert "reference/evaluation_auroc" in capsys.readouterr().out


@pytest.mark.slow
def test_compare_certifies_every_policy_within_budget_and_keeps_the_runs_certificate(tmp_path):
    # All the forecasts share the tuning cases' sampling error, which 300 cases would leave at 3 points.
    run = succeed("fit", tmp_path / "run", *SMALL, f"--data.sizes={json.dumps(SIZES | {'tuning': 1000})}")
    before = certificate_of(run)
    succeed("compare", run, "--budgets=[3,6]", "--certify_each=true", "--policy.hypotheticals=2")
    stored = json.loads((run / "compare/compare.json").read_text())
    rows = stored["rows"]
    assert len({row["policy"] for row in rows}) == 15
    at_six = {row["policy"].removesuffix(" (mean cost)"): row for row in rows if row["budget"] == 6}
    assert at_six["planner"]["resplit_answered_mean"] > at_six["best_subset"]["resplit_answered_mean"] + 0.05
    assert at_six["learned_greedy"]["accuracy"] > at_six["random"]["accuracy"] + 0.1
    assert 0 < at_six["best_subset"]["resplit_answered_std"] < 0.2
    errors = [abs(row["tuning_answered_fraction"] - row["resplit_answered_mean"]) for row in rows]
    assert sum(errors) / len(errors) < 0.06
    assert all(
        row["mean_cost"] <= row["budget"] for row in rows if row["budget"] and "mean" not in row["policy"]
    )
    assert {row["policy"]: row["mean_cost"] for row in rows if not row["budget"]} == {
        "buy_nothing": 0,
        "buy_everything": 11,
    }
    assert stored["mean_residual_size"]["64"] >= stored["mean_residual_size"]["4"]
    assert (run / "compare/compare.png").read_bytes().startswith(b"\x89PNG")
    assert certificate_of(run) == before
    assert routecert("verify", run / rows[0]["certificate"]) == 0
    assert routecert("verify", run) == 0
