"""A run's speed in service: `predict` from file to answer, against bare routing, and one live step.

    python benchmarks/serving.py RUN [--rows 100000] [--memory]

The run's evaluation cases are repeated to fill a CSV file, or an HDF5 file where a source is no vector.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import pandas
import torch

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

from benchmarks.timing import timed  # noqa: E402
from routecert import Run  # noqa: E402
from routecert.acquire.encoded import EncodedCases  # noqa: E402
from routecert.acquire.loop import Loop  # noqa: E402
from routecert.acquire.tuning import unguarded  # noqa: E402
from routecert.cli.configuration import Configuration  # noqa: E402
from routecert.data.live import Reading  # noqa: E402
from routecert.deploy import Acquire, Bundle  # noqa: E402
from routecert.deploy.predict import predict_files  # noqa: E402
from routecert.protocols import Batch  # noqa: E402
from routecert.task import Task  # noqa: E402


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def write_cases(task: Task, batches: list[Batch], repeats: int, folder: Path) -> Path:
    present = torch.cat([batch["present"] for batch in batches]).numpy()
    values = {name: torch.cat([batch["sources"][name] for batch in batches]).numpy() for name in task.names}
    for own, here in zip(values.values(), present.T, strict=True):
        own[~here] = np.nan
    if any(source.format.kind != "vector" for source in task.sources):
        with h5py.File(path := folder / "cases.h5", "w") as file:
            file.update({name: np.concatenate([own] * repeats) for name, own in values.items()})
        return path
    table = {}
    for source in task.sources:
        form = source.format
        names = form.channels or [f"{source.name}[{index}]" for index in range(form.shape[0])]
        for name, cells in zip(names, values[source.name].T, strict=True):
            known = form.categories.get(name)
            table[name] = [[*known, "unknown"][int(c)] if c == c else "" for c in cells] if known else cells
    header, _, rows = pandas.DataFrame(table).to_csv(index=False).partition("\n")
    with (path := folder / "cases.csv").open("w") as file:
        file.writelines([header, "\n", *[rows] * repeats])
    return path


def step_times(bundle: Bundle, batch: Batch) -> list[float]:
    """Of every call on the way of some cases that have all their sources."""
    times = []
    for row in batch["present"].all(dim=1).nonzero()[:200, 0].tolist():
        known: dict[str, object] = {}
        while True:
            start, step = time.perf_counter(), bundle.step(known, case_id=str(row))
            times.append(time.perf_counter() - start)
            if not isinstance(step, Acquire):
                break
            known |= {name: batch["sources"][name][row].numpy() for name in step.sources}
    return times


def peak_megabytes(folder: Path, cases: Path) -> float:
    given = ["train.py", "predict", folder / "bundle", cases, "--out", folder / "r.csv"]
    return 1e3 * timed(given, CHECKOUT, torch.get_num_threads()).gigabytes


def print_speeds(run_dir: Path, n_rows: int, memory: bool = False) -> None:
    data = Configuration("test", [f"--run_dir={run_dir}"]).pipeline().data
    batches, n_cases = list(data.loader("evaluation")), len(data.splits.case_ids["evaluation"])
    repeats = -(-n_rows // n_cases)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        Run(run_dir).export(folder / "bundle")
        bundle, cases = (
            Bundle.load(folder / "bundle", allow_code=True),
            write_cases(data.task, batches, repeats, folder),
        )
        predictor = bundle.server.loop.predictor
        bare = Loop(predictor, bundle.server.loop.policy)

        def route() -> None:
            for _ in range(repeats):
                bare.run(unguarded(EncodedCases.of(data.task, predictor, batches), predictor))

        def predict() -> None:
            predict_files(bundle, [cases], folder / "routes.csv", Reading(), ())

        # Alternating keeps a change in the machine's load out of the ratio.
        turns = [(seconds(predict), seconds(route)) for _ in range(3)]
        served, routed = (repeats * n_cases / statistics.median(times) for times in zip(*turns, strict=True))
        print(
            f"From {cases.suffix[1:].upper()} file to answers, on {torch.get_num_threads()} threads: "
            f"{served:,.0f} cases "
            f"per second. That is {served / routed:.2f} of the speed of encoding and routing in memory."
        )
        if not any(source.format.categories for source in data.task.sources):
            times = 1e3 * np.array(step_times(bundle, batches[0]))
            print(
                f"A live step: {times.mean():.2f} ms on average, and {np.quantile(times, 0.95):.2f} at the "
                "95th centile."
            )
        for rows in (100_000, 1_000_000) if memory else ():
            cases = write_cases(data.task, batches, rows // n_cases, folder)
            print(f"`predict` on {rows:,} rows peaks at {peak_megabytes(folder, cases):.0f} MB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--memory", action="store_true", help="also the peak memory, up to a million rows")
    options = parser.parse_args()
    print_speeds(options.run, options.rows, options.memory)


if __name__ == "__main__":
    main()
