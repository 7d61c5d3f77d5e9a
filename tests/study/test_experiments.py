"""Each config of docs/experiments.md, on a tiny simulated run."""

import json

import pytest
import yaml

from routecert.cli import main
from tests.conftest import CHECKOUT
from tests.runs import pipeline_of

CONFIGS = {path.stem: path for path in sorted((CHECKOUT / "configs" / "experiments").glob("*.yaml"))}
FEW_DRAWS = ["--policy.completions=4", "--policy.hypotheticals=2"]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CONFIGS if not name.endswith("_activities")])
def test_experiment_runs_from_a_trained_model(run, name):
    config = yaml.safe_load(CONFIGS[name].read_text())
    command = "compare" if "policies" in config else "certify"
    assert main([command, f"--run_dir={run}", f"--config=experiments/{name}", *FEW_DRAWS]) == 0
    if command == "compare":
        rows = json.loads((run / "compare" / "compare.json").read_text())["rows"]
        assert [row["policy"] for row in rows] == config["policies"]
    else:
        options = json.loads((run / "certificate.json").read_text())["options"]
        assert config["certification"].items() <= options.items()
        assert options["target"] == ("label" if name == "true_label" else "reference")
        assert options["scope"] == ("simultaneous" if name == "simultaneous" else "pointwise")


def test_the_activities_masks_lack_one_sensor_at_most():
    configs = ("activities", "experiments/answer_rate", "experiments/answer_rate_activities")
    data = pipeline_of(*(f"--config={name}" for name in configs)).settings.stored["data"]["init_args"]
    sensors = {source["name"] for source in data["sources"]}
    missing = [sensors ^ set(pattern.split("+")) for pattern in data["mask_patterns"]]
    assert sorted(map(sorted, missing)) == [[], *([sensor] for sensor in sorted(sensors))]


def test_the_results_page_names_every_experiment():
    page = (CHECKOUT / "docs/experiments.md").read_text()
    assert [name for name in CONFIGS if f"experiments/{name}" not in page] == []
