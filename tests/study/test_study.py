import json
from dataclasses import replace

import numpy as np
import pytest
import yaml

from routecert.certify import CertificationOptions
from routecert.cli import main
from routecert.errors import InputError
from routecert.study import resplit_run
from routecert.study.runs import Study
from tests.callbacks.wandb_log import read_records
from tests.certify.synthetic import random_cases
from tests.conftest import CHECKOUT
from tests.study.runs import SMALL, TINY, logged_tables, seed_run

FEW = ["--resplits", "3", "--certifiers"]


def test_seed_noise_and_calibration_noise_are_kept_apart(tmp_path):
    cases = random_cases(sizes=SMALL)
    runs = [
        resplit_run(
            seed_run(tmp_path / str(seed), seed, replace(cases, cost=cases.cost + seed)), n_resplits=6
        )
        for seed in range(3)
    ]
    spread, own = Study(runs).spread("run"), runs[0].resplits["run"]
    assert spread["mean"]["mean_cost"] == pytest.approx(own.mean["mean_cost"] + 1)
    assert spread["seed_std"]["mean_cost"] == pytest.approx(1)
    assert spread["seed_std"]["answered_fraction"] == pytest.approx(0)
    assert spread["calibration_std"] == pytest.approx(own.std)
    assert [t.n_certified for t in Study(runs).resplits["run"].patterns] == [
        3 * t.n_certified for t in own.patterns
    ]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"seed": 1, "config_hash": "other"}, "differ in their config"),
        ({"seed": 1, "data_hash": "other"}, "differ in their data"),
        ({"seed": 1, "options": CertificationOptions(alpha=0.2)}, "differ in their certification options"),
        ({"seed": 0, "cases": random_cases(5, SMALL)}, "count twice"),
        ({"seed": 1, "cases": random_cases(0, SMALL)}, "count twice"),
    ],
)
def test_runs_that_are_not_seeds_of_one_config_are_not_averaged(tmp_path, other, message):
    folders = seed_run(tmp_path / "a", 0), seed_run(tmp_path / "b", **other)
    with pytest.raises(InputError, match=message):
        Study([resplit_run(folder, n_resplits=1) for folder in folders])


def test_an_unfinished_run_is_named_and_makes_the_result_partial(tmp_path, capsys):
    finished, unfinished, out = seed_run(tmp_path / "a", 0), tmp_path / "b", tmp_path / "study"
    unfinished.mkdir()
    options = [*FEW, "--study_dir", str(out), "--wandb.mode", "disabled"]
    assert main(["study", "--runs", str(finished), str(unfinished), *options]) == 0
    stored = json.loads((out / "study.json").read_text())
    assert (stored["partial"], stored["missing"]) == (True, [str(unfinished)])
    assert stored["seed_std"]["answered_fraction"] is None
    assert f"PARTIAL: there is no result for {unfinished}" in capsys.readouterr().out
    (out / "report.html").unlink()
    assert main(["report", str(out), "--figures", "--wandb.mode", "disabled"]) == 0
    assert f"There is no result for {unfinished}" in (out / "report.html").read_text()
    assert main(["study", "--runs", str(unfinished), *options]) == 2


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    assert main(["study", "--study_dir", str(folder), "--seeds", "3,7", *TINY, *FEW, "pooled"]) == 0
    return folder


def test_a_study_trains_each_seed_and_averages_them(study):
    stored = json.loads((study / "study.json").read_text())
    assert [(run["path"], run["seed"]) for run in stored["runs"]] == [("seed-3", 3), ("seed-7", 7)]
    assert not stored["partial"]
    own = [json.loads((study / run["path"] / "resplits.json").read_text()) for run in stored["runs"]]
    assert stored["mean"]["answered_fraction"] == np.mean([r["mean"]["answered_fraction"] for r in own])
    assert list(stored["certifiers"]) == ["run", "pooled"]


@pytest.mark.parametrize(
    ("args", "pending"),
    [
        (["--seeds", "3", "7"], ""),
        (["--seeds", "3-7", *TINY], "1,2,3"),
        (["--seeds", "3", "7", "--wandb.project", "other", "--data.num_workers", "0"], ""),
        (["--seeds", "3", "7", "--certification.alpha", "0.2"], "0,1"),
    ],
)
def test_only_what_is_missing_is_pending(study, capsys, args, pending):
    assert main(["study", "--study_dir", str(study), "--pending", *args]) == 0
    assert capsys.readouterr().out == pending + "\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--trainer.max_epochs", "2"], "max_epochs was 1 and is now 2"),
        (["--policy.budgt", "2"], "Did you mean --policy.budget"),
        (["--certifiers", "poled"], "'poled'"),
        (["--seeds", "4-1"], "Give a seed, or a range"),
        (["--seed_everything", "1"], "Give --seeds"),
        (["--runs", ".", "--config", "ptbxl"], "--runs trains nothing"),
    ],
)
def test_mistakes_show_before_any_training(study, capsys, args, message):
    assert main(["study", "--study_dir", str(study), "--pending", *args]) == 2
    assert message in capsys.readouterr().err


def test_wandb_has_one_group_with_a_run_per_seed_a_summary_and_a_later_certify(study):
    assert main(["certify", "--run_dir", str(study / "seed-3")]) == 0
    logs = {path.parent: read_records(path) for path in study.glob("**/offline-run-*/*.wandb")}
    runs = {folder: next(r.run for r in records if r.HasField("run")) for folder, records in logs.items()}
    assert sorted(run.job_type for run in runs.values()) == ["certify", "fit", "fit", "summary"]
    assert len({run.run_group for run in runs.values()}) == 1
    artifacts = {a.name: a for log in logs.values() for r in log if (a := r.artifact).name}
    links = json.loads(artifacts["report"].metadata)["certificates"]
    assert len(links) == 2
    assert all(link["models"]["reference"]["weights_hash"] for link in links)
    assert "model" not in {artifact.type for artifact in artifacts.values()}  # none was asked for
    files = {entry.path for entry in artifacts["report"].manifest.contents}
    assert {"report.html", "report/figures/risk.pdf", "certificates/1.json"} <= files
    [summary] = [folder for folder, run in runs.items() if run.job_type == "summary"]
    tables = logged_tables(summary)
    assert len(tables["resplits"][1]) == 2 * 2 * 3
    assert tables["patterns"][0][0] == "Pattern"
    assert list(summary.glob("files/media/html/report*.html"))
    assert list(summary.glob("files/media/images/figures/flow*.png"))


def test_a_sweep_trial_logs_its_metric_and_routes_no_held_out_case(tmp_path):
    sweep = yaml.safe_load((CHECKOUT / "configs" / "sweeps" / "ptbxl.yaml").read_text())
    trial = [f"--{name}={values['max']}" for name, values in sweep["parameters"].items()]
    fixed = [word for word in sweep["command"] if "${" not in word and "ptbxl" not in word]
    assert main([*fixed, *trial, *TINY, f"--run_dir={tmp_path}"]) == 0
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    logged = {item.key or item.nested_key[0] for record in read_records(log) for item in record.history.item}
    assert sweep["metric"]["name"] in logged
    assert not any((tmp_path / name).exists() for name in ("routed", "certificate.json"))
