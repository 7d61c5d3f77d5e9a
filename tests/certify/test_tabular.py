import numpy as np
import pandas as pd
import pytest

from routecert.certify import CertificationOptions, certify, certify_table
from routecert.errors import InputError
from tests.certify.synthetic import TASK, random_cases

CLEAN = {"pattern": ["p"] * 30, "confidence": np.linspace(0.6, 1, 30), "correct": [1] * 30}
UNITS = [f"u{index}" for index in range(30)]


def frame_of(cases):
    classes = np.array(TASK.classes)
    return pd.DataFrame(
        {
            "pattern": [TASK.pattern_name(pattern) for pattern in cases.terminal.tolist()],
            "confidence": cases.confidence,
            "correct": cases.prediction == cases.label,
            "unit": cases.unit,
            "prediction": classes[cases.prediction],
            "label": classes[cases.label],
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"test": "split"},
        {"scope": "pointwise"},
        {"class_alpha": {"sick": 0.2}, "miss_cap": {"sick": 0.1}},
    ],
)
def test_table_gets_the_verdicts_of_the_same_routed_cases(options):
    cases = random_cases(sizes={"tuning": 900, "calibration": 900})
    tuning, calibration = (frame_of(cases.of_role(role)) for role in ("tuning", "calibration"))
    of_table = certify_table(**calibration, tuning=tuning, **options)
    of_cases = certify([cases], CertificationOptions(target="label", **options))
    assert (of_table.patterns, of_table.misses) == (of_cases.patterns, of_cases.misses)
    cutoffs = list(map(of_table.cutoff, calibration.pattern, calibration.prediction))
    assert (calibration.confidence >= cutoffs).tolist() == of_cases.answers(
        cases.of_role("calibration")
    ).tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"confidence": [0.9] * 29 + [np.nan]}, "index 29: confidence is nan"),
        ({"confidence": [90] * 30}, "index 0: confidence is 90"),
        ({"confidence": ["high"] * 30}, "not numeric"),
        ({"correct": [1] * 29 + [0.5]}, "index 29: correct"),
        ({"correct": [1] * 29}, "one value per case"),
        ({"pattern": pd.Series(["p"] * 29 + [None])}, "index 29: pattern"),
        ({"pattern": [], "confidence": [], "correct": []}, "at least one case"),
        ({"cost": [-1] * 30}, "cost is -1"),
        (
            {"unit": [*UNITS[:29], "u3"], "per_unit": None},
            "index 29 repeats the unit 'u3' of calibration index 3",
        ),
        (
            {"unit": UNITS, "tuning": CLEAN | {"unit": ["u7"] + ["a longer name"] * 29}},
            "'u7' is in the tuning",
        ),
        ({"tuning": CLEAN}, "calibration cases again"),
        ({"tuning": {"pattern": ["p"]}}, "no 'confidence'"),
        ({"shares_from": "tuning"}, "list the patterns"),
        ({"kind": "cov"}, "more than a table holds"),
        ({"class_alpha": {"MI": 0.1}}, "needs prediction"),
        ({"prediction": ["MI"] * 30, "label": ["ok"] * 30}, "contradicts"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        certify_table(**CLEAN | change)
