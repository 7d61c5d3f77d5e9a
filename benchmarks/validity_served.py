"""Validity from a file, through `fit`, `export` and `predict`, to the true risk in service.

    python benchmarks/validity_served.py [--repeats 60]

Each world runs with the planner and the default claim, and again with any options that get it wrong.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas
from scipy import special

sys.path.insert(0, str(Path(__file__).parents[1]))

from routecert import Pipeline
from routecert.acquire import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.data.live import Reading
from routecert.datamodules import OwnData
from routecert.deploy import Bundle, Monitor
from routecert.deploy.predict import predict_files

ALPHA = DELTA = 0.1
SOURCES = [{"name": "a", "mandatory": True}, {"name": "b", "cost": 5}]
# Cases with the columns a and b, the label y, and its true chance p.
Draw = Callable[[np.random.Generator, int], pandas.DataFrame]


def labelled(rng: np.random.Generator, a: np.ndarray, b: np.ndarray, p: np.ndarray) -> pandas.DataFrame:
    return pandas.DataFrame({"a": a, "b": b, "p": p, "y": (rng.random(len(p)) < p).astype(int)})


def just_above_the_cap(rng: np.random.Generator, n: int) -> pandas.DataFrame:
    return labelled(rng, *rng.normal(size=(2, n)), np.full(n, 0.102))


def weak_then_strong(rng: np.random.Generator, n: int) -> pandas.DataFrame:
    sign = rng.choice([-1, 1], n)
    a, b = 0.7 * sign + rng.normal(size=n), 2.5 * sign + rng.normal(size=n)
    return labelled(rng, a, b, special.expit(1.4 * a + 5 * b))


def often_no_findings(rng: np.random.Generator, n: int) -> pandas.DataFrame:
    """Blank rows lie among the clearly well, and are ill 40% of the time."""
    blank, ill = rng.random(n) < 0.4, rng.random(n) < 0.5
    a, b = np.where(blank, 0, 5 * ill + rng.normal(size=(2, n)))
    return labelled(rng, a, b, np.where(blank, 0.4, ill))


@dataclass(frozen=True)
class World:
    """`data` holds the options that a user gives, and `wrong_data` replaces them."""

    draw: Draw
    n_rows: int
    saved: Callable[[pandas.DataFrame], pandas.DataFrame] = pandas.DataFrame.copy
    data: Mapping = field(default_factory=dict)
    wrong_data: Mapping = field(default_factory=dict)


WORLDS = {
    # With roles by id alone, this split seed would give calibration few of the last rows.
    "Rows sorted by outcome, and then numbered": World(
        just_above_the_cap,
        1200,
        lambda cases: cases.sort_values("y").assign(row=range(1, len(cases) + 1)),
        data={"split_seed": 2, "case_id": "row"},
    ),
    "40% identical rows": World(
        often_no_findings,
        2000,
        data={"identical_rows": "separate"},
        wrong_data={"identical_rows": "one_unit"},
    ),
}


def serve(world: World, wrongly: bool, seed: int, folder: Path) -> tuple[Bundle, pandas.DataFrame]:
    """The bundle, and new cases beside what it tells them."""
    rng, new = np.random.default_rng(seed), folder / "new.csv"
    world.saved(world.draw(rng, world.n_rows)).to_csv(folder / "cases.csv", index=False)
    data = {**world.data, **(world.wrong_data if wrongly else {})}
    Pipeline(
        OwnData(str(folder / "cases.csv"), sources=SOURCES, label="y", **data),
        run_dir=folder / "run",
        policy=PolicyOptions(max_mean_cost=5.5),
        certification=CertificationOptions(ALPHA, DELTA, miss_cap={"1": 1}),
        quiet=True,
    ).fit().export(folder / "bundle")
    bundle, cases = Bundle.load(folder / "bundle"), world.draw(rng, 6000)
    cases.to_csv(new, index=False)
    predict_files(bundle, [new], folder / "routes.csv", Reading(), ())
    return bundle, cases.join(pandas.read_csv(folder / "routes.csv"))


def verdict(world: World, wrongly: bool, seed: int) -> tuple[bool, float]:
    """Whether some pattern's true risk in service is over the cap, and the share of cases answered."""
    with tempfile.TemporaryDirectory() as folder:
        _, cases = serve(world, wrongly, seed, Path(folder))
    answers = cases[cases.status == "answered"]
    risks = (answers.p - answers.prediction).abs().groupby(answers.pattern).mean()
    return bool((risks > ALPHA).any()), len(answers) / len(cases)


def false_alarms(bundle: Bundle, routes: pandas.DataFrame, world: str, wrongly: bool, repeats: int) -> float:
    """Just under the cap, units of 15 cases err together, or errors are known 300 cases sooner."""
    answers, alarms = routes[routes.status == "answered"][:900].astype({"case_id": str}), 0
    for seed in range(repeats):
        rng, monitor, rows = np.random.default_rng(seed), Monitor(bundle.certificate), np.arange(len(answers))
        unit = rows // 15 if world == "clustered" else rows
        wrong = (rng.random(len(rows)) < 0.099)[unit]
        said, truth = (
            np.array(bundle.task.classes)[answers.prediction.to_numpy(int) ^ flip] for flip in (0, wrong)
        )
        for row, case in enumerate(() if wrongly else answers.itertuples()):
            monitor.see_row(case.case_id, case.pattern, case.entry, said[row], "", str(unit[row]))
        ids, entries = answers.case_id.tolist(), answers.entry.tolist()
        for count, row in enumerate(np.argsort(rows - 300 * wrong * (world == "delayed"), kind="stable")):
            if wrongly:
                monitor.see_outcome(entries[row], said[row], truth[row])
            else:
                monitor.see_result(ids[row], truth[row])
            if count % 100 == 0:
                _ = monitor.risk
        alarms += any(watch.alarm_at for watch in monitor.risk.values())
    return alarms / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=60, help="fits per world and way")
    repeats = parser.parse_args().repeats
    print("| World | False, done wrongly | False | Answered |\n|---|---|---|---|")
    for name, world in WORLDS.items():
        wrongly = [verdict(world, True, seed)[0] for seed in range(repeats) if world.wrong_data]
        false_if_wrong = f"{np.mean(wrongly):.0%}" if wrongly else ""
        false, answered = np.mean([verdict(world, False, seed) for seed in range(repeats)], axis=0)
        print(f"| {name} | {false_if_wrong} | {false:.0%} | {answered:.0%} |", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        served = serve(World(weak_then_strong, 4000), False, 0, Path(folder))
    for world in ("clustered", "delayed"):
        before, now = (false_alarms(*served, world, wrongly, 5 * repeats) for wrongly in (True, False))
        print(f"| The monitor, with {world} outcomes | {before:.0%} | {now:.0%} | |", flush=True)


if __name__ == "__main__":
    main()
