"""Made-up runs for the tests of studies."""

import json
from dataclasses import replace

import numpy as np

from routecert.task import Source, Task
from tests.certify.synthetic import certified_run, random_cases

HOSTILE = ("<b>x</b>", "=1+1", r"$a_1$ & 50% \input{x}", "[red]'q' \"w\"", "</text><script>alert(1)</script>")
SMALL = {"tuning": 600, "calibration": 600, "evaluation": 600}
TINY = [
    "--data.sizes={reference: 200, completion: 200, tuning: 100, calibration: 200, evaluation: 100}",
    *("--trainer.max_epochs=1", "--trainer.accelerator=cpu", "--policy.name=buy_everything"),
]


def seed_run(folder, seed, cases=None, options=None, **provenance):
    cases = random_cases(seed, SMALL) if cases is None else cases
    provenance = {"seed": seed, "config_hash": "config", "data_hash": "data", **provenance}
    return certified_run(folder, cases, options, provenance).root


def cases_of_32_patterns(names=HOSTILE):
    """Five sources bought one at a time, with markup in every name and a few failed cases."""
    task = Task(tuple(map(Source, names)), ("<i>no</i>", "@yes"))
    cases = random_cases(0, dict.fromkeys(SMALL, 4000), range(32), task)
    cases.probabilities[::997] = np.nan
    sex = np.where(np.arange(len(cases)) % 2, "<u>f</u>", "=m")
    return replace(
        cases,
        route=cases.terminal[:, None] & 1 << np.arange(5),
        case_id=np.char.add("<s>", cases.case_id),
        attributes={"<q>sex</q>": sex},
    )


def logged_tables(wandb_run):
    """By key, as (columns, rows)."""
    tables = {}
    for path in (wandb_run / "files" / "media" / "table" / "tables").glob("*.table.json"):
        stored = json.loads(path.read_text())
        tables[path.name.split("_")[0]] = stored["columns"], stored["data"]
    return tables
