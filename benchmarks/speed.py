"""This checkout's speed beside another's, in turns, and how it grows with the table.

    python benchmarks/speed.py OTHER DATA WORK [--parts small service threads growth suite]

OTHER is a checkout of another version that runs in this environment. DATA and WORK are as for suite.py.
Every figure is of a whole program, with its imports, and on one thread unless it says otherwise.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import yaml

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

from benchmarks.tables import MEAN_COSTS, answers, fit_arguments, write_table  # noqa: E402
from benchmarks.timing import QUIET, Usage, timed  # noqa: E402

BATCH_ROWS = 500_000
FROM_PYTHON = """
import sys, pandas, routecert, yaml
given = yaml.safe_load(open(sys.argv[1] + "/table.yaml"))["data"]["init_args"]
frame = pandas.read_csv(sys.argv[1] + "/table.csv")
routecert.fit(frame, label="y", sources=given["sources"], max_mean_cost=2, run_dir=sys.argv[2])
"""


def write_generated(folder: Path, rows: int = 1000, sources: int = 4, columns: int = 3) -> list[str]:
    """Two classes that every source tells something about. Return the arguments that fit it."""
    folder.mkdir(parents=True, exist_ok=True)
    random, names = np.random.default_rng(0), [f"s{index}" for index in range(sources)]
    label = random.integers(2, size=rows)
    signal = np.repeat(np.geomspace(2, 1, sources), columns) / columns**0.5
    values = random.standard_normal((rows, sources * columns)) + label[:, None] * signal
    header = [f"{name}_{index}" for name in names for index in range(columns)]
    pandas.DataFrame(values.round(4), columns=header).assign(y=label).to_csv(
        folder / "table.csv", index=False
    )
    given = {
        "file": "table.csv",
        "label": "y",
        "sources": [{"name": n, "columns": [f"{n}_*"]} for n in names],
    }
    (folder / "table.yaml").write_text(
        yaml.safe_dump({"data": {"class_path": "OwnData", "init_args": given}})
    )
    aim = ["--config=auto", "--policy.max_mean_cost=2", "--certification.target=label"]
    return [f"--config={folder / 'table.yaml'}", *aim, f"--data.data_dir={folder}"]


def fit(arguments: list[str], checkout: Path, run_dir: Path | None = None, threads: int = 1) -> Usage:
    with tempfile.TemporaryDirectory() as scratch:
        return timed(
            ["train.py", "fit", *arguments, *QUIET, f"--run_dir={run_dir or scratch}"], checkout, threads
        )


def compare(title: str, other: Path, measure, turns: int = 1) -> float:
    """Print the median CPU seconds of `measure(checkout)`, and return how many times as fast this one is."""
    pairs = [(measure(other).cpu, measure(CHECKOUT).cpu) for _ in range(turns)]
    theirs, ours = map(statistics.median, zip(*pairs, strict=True))
    print(f"| {title} | {theirs:.2f} | {ours:.2f} | {theirs / ours:.1f} |", flush=True)
    return theirs / ours


def small(other: Path, data: Path, work: Path) -> None:
    arguments = write_generated(folder := work / "small")

    def from_python(checkout: Path) -> Usage:
        with tempfile.TemporaryDirectory() as run_dir:
            return timed(["-c", FROM_PYTHON, folder, run_dir], checkout)

    compare("`fit --help`", other, lambda checkout: timed(["train.py", "fit", "--help"], checkout), turns=3)
    compare("`fit` on 1,000 rows × 4 sources", other, lambda checkout: fit(arguments, checkout))
    compare("The same by `routecert.fit`", other, from_python)


def service(other: Path, data: Path, work: Path) -> None:
    """Each version serves a plan of its own, and both serve the other's look-ahead models."""
    arguments = write_generated(folder := work / "service", rows=5000)
    header, *rows = (folder / "table.csv").read_text().splitlines(keepends=True)
    (folder / "one.csv").write_text(header + rows[0])
    (folder / "many.csv").write_text(header + "".join(rows) * (BATCH_ROWS // len(rows)))
    bundles = {other: folder / "theirs", CHECKOUT: folder / "ours"}
    for checkout, bundle in bundles.items():
        if not bundle.exists():
            fit(arguments, checkout, run := bundle.with_suffix(".run"))
            timed(["train.py", "export", f"--run_dir={run}", f"--out={bundle}"], checkout)

    def predict(name: str):
        def measure(checkout: Path) -> Usage:
            with tempfile.TemporaryDirectory() as scratch:
                given = [bundles[checkout], folder / name, f"--out={scratch}/routes.csv"]
                return timed(["train.py", "predict", *given], checkout)

        return measure

    def look_ahead(checkout: Path) -> Usage:
        command = [sys.executable, "benchmarks/routing.py", "--json", f"--run_dir={folder / 'default'}"]
        own = {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(checkout)}
        output = subprocess.check_output(command, cwd=checkout, env=os.environ | own, text=True)
        return Usage(0, json.loads(output.splitlines()[-1])["engine"], 0)

    compare("`predict` on one row", other, predict("one.csv"), turns=3)
    compare(f"`predict` on {BATCH_ROWS:,} rows", other, predict("many.csv"))
    compare("Look-ahead routing, in ms per case", other, look_ahead)


def threads(other: Path, data: Path, work: Path) -> None:
    """CPU seconds of this checkout, while other programs keep every core busy."""
    hogs = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count() or 1)]
    try:
        for title, given in (("A table", write_generated(work / "threads", rows=5000)), ("The default", [])):
            two, one = (fit(given, CHECKOUT, threads=count).cpu for count in (2, 1))
            print(
                f"{title}, on busy cores: two threads take {two / one:.2f} times the CPU of one.", flush=True
            )
    finally:
        for hog in hogs:
            hog.kill()


def growth(other: Path, data: Path, work: Path) -> None:
    base = {"rows": 10_000, "sources": 6, "columns": 10}
    before = fit(write_generated(work / "growth", **base), CHECKOUT)
    print(f"{base}: {before.cpu:.0f} s, {before.gigabytes:.2f} GB.")
    for name, size in base.items():
        after = fit(write_generated(work / "growth", **base | {name: 10 * size}), CHECKOUT)
        time, memory = after.cpu / before.cpu, after.gigabytes / before.gigabytes
        print(f"Ten times the {name}: {time:.1f} times the time, and {memory:.1f} the memory.", flush=True)


def suite(other: Path, data: Path, work: Path, names: list[str]) -> None:
    ratios = []
    for name in names:
        write_table(name, data, work / "tables")
        theirs = fit_arguments(name, data, work / "tables")
        given = {other: theirs, CHECKOUT: theirs + answers(name)}
        ratios.append(compare(f"`fit` on `{name}`", other, lambda own, given=given: fit(given[own], own)))
    print(f"| Their geometric mean | | | {statistics.geometric_mean(ratios):.1f} |")


def main() -> None:
    parts = {part.__name__: part for part in (small, service, threads, growth, suite)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("other", "data", "work"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--sets", nargs="+", choices=MEAN_COSTS, default=list(MEAN_COSTS), help="of the suite"
    )
    options = parser.parse_args()
    parts["suite"] = partial(suite, names=options.sets)
    print("| CPU seconds | The other | This one | Times as fast |\n|---|---|---|---|")
    for name in options.parts:
        parts[name](options.other, options.data, options.work)


if __name__ == "__main__":
    main()
