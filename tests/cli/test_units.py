"""`per_unit` on a trained run, from the file to the report."""

import numpy as np
import pandas as pd
import yaml

from routecert.store.files import read_json
from tests.runs import certificate_of, routecert, succeed

SOURCES = [{"name": "a", "cost": 1, "mandatory": True}, {"name": "b", "cost": 3}]


def test_trained_run_certifies_new_units_from_all_their_cases(tmp_path, capsys):
    rng, n = np.random.default_rng(0), 3200
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n), "patient": np.arange(n) // 8})
    frame["y"] = (frame.a + frame.b / 3 + rng.normal(size=n) / 3 > 0).astype(int)
    frame.to_csv(tmp_path / "visits.csv", index=False)
    data = {"file": str(tmp_path / "visits.csv"), "label": "y", "unit": "patient", "sources": SOURCES}
    (config := tmp_path / "own.yaml").write_text(
        yaml.safe_dump({"data": {"class_path": "OwnData", "init_args": data}})
    )
    quick = ["--policy.name=buy_everything", "--policy.confidence=direct", "--trainer.max_epochs=8"]
    quick += ["--certification.per_unit=null", "--data.batch_size=64"]
    run = succeed("fit", tmp_path / "run", f"--config={config}", *quick)
    before, splits = certificate_of(run), read_json(run / "splits.json")

    succeed("certify", run, "--certification.per_unit=all", "--certification.bill_delta=0.05")
    after = certificate_of(run)
    assert "100 calibration patients, with all 800 of their cases" in capsys.readouterr().out
    assert (before["calibration"]["n_cases"], after["evaluation"]["n_cases"]) == (100, 480)
    assert 0.5 < after["bill"]["answered_bound"] < after["evaluation"]["answered_fraction"]
    assert read_json(run / "splits.json") == splits
    assert routecert("verify", run) == 0
    assert routecert("export", "--run_dir", run, "--out", tmp_path / "bundle") == 0
    assert routecert("resplits", "--run_dir", run, "--resplits=2") == 0
    assert routecert("report", run, "--figures") == 0
    assert "of cases are answered. The mean cost is at most 4" in (run / "report.html").read_text()

    succeed("certify", run, "--config=auto", "--certification.per_unit=auto")
    assert certificate_of(run)["per_unit"] == "all"
    assert certificate_of(run)["evaluation"]["answered_fraction"] > 0.5
