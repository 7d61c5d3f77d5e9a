import csv

import numpy as np
import pytest
import yaml

from routecert.certify import load_run
from routecert.run_folder import RunFolder
from tests.datamodules import tiny
from tests.deploy.conftest import exported
from tests.runs import refusal, routecert, succeed


def predicted(bundle, out, *args):
    assert routecert("predict", bundle, *args, "--out", out) == 0
    with out.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_as_certified(run_dir, rows):
    certificate, (cases,) = load_run(RunFolder(run_dir))
    cases = cases.of_role("evaluation")
    assert certificate.answers(cases).any()
    for index, answered in enumerate(certificate.answers(cases)):
        row = rows[cases.case_id[index]]
        assert row["pattern"] == cases.task.pattern_name(int(cases.terminal[index]))
        assert row["prediction"] == (cases.task.classes[cases.prediction[index]] if answered else "")
        assert not answered or float(row["confidence"]) == pytest.approx(cases.confidence[index], abs=1e-4)


def test_raw_records_get_the_certified_answers(ecg, tmp_path):
    rows = predicted(ecg / "bundle", tmp_path / "routes.csv", ecg / "data/records100")
    assert_as_certified(ecg / "run", {str(int(row["case_id"].split("_")[0])): row for row in rows})
    assert {row["route"] for row in rows} == {"limb > chest"}


def test_missing_lead_is_an_error_unless_its_stage_is_unavailable(ecg, tmp_path, capsys):
    tiny.write_record(tmp_path / "limb", np.sin(np.arange(6000)).reshape(6, 1000), tiny.LEADS[:6])
    assert "V1" in refusal(
        capsys, "predict", ecg / "bundle", tmp_path / "limb.hea", "--out", tmp_path / "routes.csv"
    )
    assert not (tmp_path / "routes.csv").exists()
    (row,) = predicted(
        ecg / "bundle", tmp_path / "routes.csv", tmp_path / "limb.hea", "--unavailable", "chest"
    )
    assert (row["status"], row["pattern"], float(row["cost"])) == ("declined", "I+limb", 3)


def test_table_with_categories_and_gaps_gets_the_certified_answers_and_feeds_the_monitor(tmp_path, capsys):
    rng, lines = np.random.default_rng(0), ["id,site,quick,lab,label"]
    for case, sick in enumerate(rng.random(1500) < 0.4):
        lab = "" if rng.random() < 0.2 else rng.normal(5 * sick)
        lines.append(
            f"p{case},{rng.choice(['north', 'NA', '01'])},"
            f"{rng.normal(2 * sick)},{lab},{'sick' if sick else 'well'}"
        )
    table = tmp_path / "cases.csv"
    table.write_text("\n".join(lines))
    sources = [{"name": "desk", "columns": ["site", "quick"], "mandatory": True}, {"name": "lab", "cost": 5}]
    data = {
        "data_dir": str(table),
        "sources": sources,
        "categorical": ["site"],
        "case_id": "id",
        "batch_size": 32,
    }
    config = {"data": {"class_path": "OwnData", "init_args": data}, "certification": {"target": "label"}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    run = succeed("fit", tmp_path / "run", "--config", tmp_path / "own.yaml", "--trainer.max_epochs=3")
    bundle, routes = exported(run, tmp_path / "bundle"), tmp_path / "routes.csv"
    rows = predicted(bundle, routes, table, "--id_column", "id")
    assert_as_certified(run, {row["case_id"]: row for row in rows})

    outcomes = tmp_path / "outcomes.csv"
    monitor = ["monitor", bundle, routes, "--outcomes", outcomes]
    outcomes.write_text(table.read_text().replace("id,", "case_id,", 1))
    assert routecert(*monitor) == 0
    outcomes.write_text("case_id,label\n" + "".join(f"p{case},sick\n" for case in range(200)))
    assert routecert(*monitor) == 1
    assert "ALARM" in capsys.readouterr().out
    for text, expected in {
        "case_id,reference\np1,sick": "label",
        "case_id,label\np1,sick\np1,sick": "line 3",
        "case_id,label\nq1,sick": "none of the routes",
        "case_id,label\n" + "".join(f"p{case},ill\n" for case in range(20)): "'ill' is no class",
    }.items():
        outcomes.write_text(text)
        assert expected in refusal(capsys, *monitor)
    routes.write_text(routes.read_text().replace(rows[0]["bundle"], "id-0"))
    assert "another bundle" in refusal(capsys, "monitor", bundle, routes)
