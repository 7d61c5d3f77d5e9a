"""A small clinic, and a quick run on it."""

import numpy as np
import pandas as pd
import yaml

from routecert.certify import load_run
from routecert.run_folder import RunFolder
from tests.deploy.conftest import exported
from tests.runs import routecert, succeed

SOURCES = [
    {"name": "desk", "columns": ["age", "ward", "quick"], "mandatory": True},
    {"name": "lab", "columns": ["lab_*"], "cost": 5},
]


def clinic(n, seed=0, lacking=0.0, shift=0.0, first=0):
    """A share of the cases are `lacking` the laboratory."""
    rng = np.random.default_rng(seed)
    sick = rng.random(n) < 0.4
    frame = pd.DataFrame(
        {
            "patient": [f"p{number}" for number in range(first, first + n)],
            "age": rng.integers(20, 90, n),
            "ward": rng.choice(["north", "south"], n),
            "quick": rng.normal(1.8 * sick + shift).round(4),
            "lab_sugar": rng.normal(100 + 40 * sick, 9).round(2),
            "lab_salt": rng.normal(140, 3, n).round(2),
            "y": sick + 1,
        }
    )
    frame.loc[rng.random(n) < lacking, ["lab_sugar", "lab_salt"]] = np.nan
    return frame


def fitted(folder, frame, *flags):
    """The folder, with a `run` of the stop rule and its `bundle`."""
    frame.to_csv(folder / "cases.csv", index=False)
    data = {"data_dir": str(folder / "cases.csv"), "sources": SOURCES, "categorical": ["ward"], "label": "y"}
    data |= {"unit": "patient", "classes": {1: "well", 2: "sick"}, "batch_size": 64}
    config = {
        "data": {"class_path": "OwnData", "init_args": data},
        "policy": {"name": "stop_on_confidence", "confidence": "direct", "cutoff": 0.85},
        "certification": {"target": "label"},
    }
    (folder / "own.yaml").write_text(yaml.safe_dump(config))
    succeed("fit", folder / "run", "--config", folder / "own.yaml", "--trainer.max_epochs=6", *flags)
    exported(folder / "run", folder / "bundle")
    return folder


def routes_of(bundle, frame, folder, *flags):
    frame.to_csv(folder / "new.csv", index=False)
    assert (
        routecert(
            "predict", bundle, folder / "new.csv", "--out", folder / "routes.csv", "--overwrite", *flags
        )
        == 0
    )
    return read_routes(folder / "routes.csv")


def read_routes(path):
    texts = dict.fromkeys(("reason", "prediction", "acquire", "route", "entry"), "")
    return pd.read_csv(path, dtype=dict.fromkeys(texts, object)).fillna(texts)


def ordered_until_done(predict, whole, columns_of):
    """Start with nothing bought, and fill in only what each case is told to order."""
    known = whole.copy()
    known[[column for own in columns_of.values() for column in own]] = None
    for _ in range(len(columns_of) + 1):
        routes = predict(known)
        for name, own in columns_of.items():
            rows = np.array([name in order.split("+") for order in routes.acquire])
            known.loc[rows, own] = whole.loc[rows, own]
    assert (routes.status != "acquire").all()
    return routes


def assert_as_certified(run, routes):
    """`routes` has a row for each row of the training file."""
    certificate, (cases,) = load_run(RunFolder(run))
    cases = cases.of_role("evaluation")
    served, task, answered = (
        routes.iloc[cases.case_id.astype(int) - 1],
        cases.task,
        certificate.answers(cases),
    )
    assert answered.any()
    assert served.pattern.tolist() == list(map(task.pattern_name, cases.terminal.tolist()))
    assert (
        served.prediction.astype("string").fillna("").tolist()
        == np.where(answered, np.array(task.classes)[cases.prediction], "").tolist()
    )
    np.testing.assert_allclose(served.cost, cases.cost)
