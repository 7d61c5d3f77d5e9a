import json

import pytest

from tests.runs import succeed


def test_look_ahead_resolves_the_synergy_mass_more_than_greedy(tmp_path):
    sizes = {"reference": 2000, "completion": 3000, "tuning": 500, "calibration": 200, "evaluation": 600}
    data = [
        "--config=synergy",
        f"--data.sizes={json.dumps(sizes)}",
        "--data.batch_size=64",
    ]
    succeed("fit", tmp_path, *data, "--trainer.max_epochs=8", "--certify=false")
    succeed("compare", tmp_path, "--policies=[look_ahead,greedy]", "--budgets=[3]")
    stored = json.loads((tmp_path / "compare/compare.json").read_text())
    look_ahead, greedy = (row["resolved_fraction"] for row in stored["rows"])
    assert look_ahead - greedy == pytest.approx(0.3, abs=0.07)
    assert stored["needs_a_pair"] == pytest.approx(0.3, abs=0.07)
