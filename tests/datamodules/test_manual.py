"""The manual's own-data example, run as a user would."""

import json
import re

import numpy as np
import pandas as pd

from routecert.cli import main
from routecert.run_folder import RunFolder
from tests.conftest import CHECKOUT


def test_own_data_example_runs_and_held_out_values_shape_no_model(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (CHECKOUT / "docs/own-data.md").read_text(), re.DOTALL)[1]
    (tmp_path / "visits.yaml").write_text(example)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=["age", "blood_a", "blood_b", "scan"])
    frame = frame.assign(
        patient=np.arange(300) // 2, ward=rng.choice(["a", "b"], 300), diagnosis=frame.age > 0
    )
    frame.loc[::5, "blood_b"] = np.nan

    def fit(name):
        frame.to_csv(tmp_path / "visits.csv", index=False)
        run = RunFolder(tmp_path / name)
        flags = [f"--data.data_dir={tmp_path}", f"--run_dir={run.root}"]
        assert main(["fit", f"--config={tmp_path / 'visits.yaml'}", "--wandb.mode=disabled", *flags]) == 0
        return run, json.loads(run.certificate.read_text())["policy"]["settings"]

    run, policy = fit("first")
    ids = json.loads(run.splits.read_text())["case_ids"]
    held_out = [int(case) - 1 for case in ids["calibration"] + ids["evaluation"]]
    frame.loc[held_out, ["age", "scan"]] += 1000
    frame.loc[held_out, "ward"] = "new"
    # The settings hold the guard's limits, and a hash of the plan's models.
    assert policy["rule"]["weights"]
    assert policy["guard"]["high"]
    assert fit("second")[1] == policy
