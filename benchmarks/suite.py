"""`--config auto` against the best fixed subset, on eight real data sets.

    python benchmarks/suite.py DATA WORK [--fashion DIR] [--sets letter adult] [--splits 0 1 2] [--jobs 2]

DATA holds tables/NAME.csv with its NAME.yaml, thyroid/ and activities/. DIR holds Fashion-MNIST's IDX files.
`--sets further` takes the eight tables that further_tables.py has written to DATA.
Runs and their figures are kept in WORK, so a stopped benchmark goes on where it was.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas
import yaml
from threadpoolctl import threadpool_limits

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

from benchmarks.rival import Rival  # noqa: E402
from routecert.certify import load_run  # noqa: E402
from routecert.cli.configuration import Configuration  # noqa: E402
from routecert.run_folder import RunFolder  # noqa: E402
from routecert.study.resplits import redrawn_roles, resplit  # noqa: E402

MAIN = {"letter": 5, "fashion": 3, "digits": 2, "cancer": 2, "adult": 5, "icu": 5}
MAIN |= {"thyroid": 40, "activities": 2.5}
# Written by further_tables.py.
FURTHER = {
    "satellite": 2,
    "spam": 3,
    "dna": 2,
    "shuttle": 2,
    "vehicle": 5,
    "pima": 3,
    "income": 4,
    "soybean": 3,
}
MEAN_COSTS = MAIN | FURTHER
N_RESPLITS = 20
FASHION_IMAGES = 30_000


def write_fashion(source: Path, folder: Path) -> None:
    """The first training images, each as 16 patches of 7 × 7 pixels."""
    images, labels = (
        np.frombuffer(
            gzip.decompress((source / f"train-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header
        )
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    patches = images.reshape(-1, 4, 7, 4, 7).transpose(0, 1, 3, 2, 4).reshape(-1, 784)[:FASHION_IMAGES]
    names = [f"r{row}c{column}" for row in range(4) for column in range(4)]
    table = pandas.DataFrame(patches, columns=[f"{name}_{pixel}" for name in names for pixel in range(49)])
    table.assign(y=labels[:FASHION_IMAGES]).to_csv(folder / "fashion.csv", index=False)
    sources = [{"name": name, "columns": [f"{name}_*"]} for name in names]
    data = {"class_path": "OwnData", "init_args": {"file": "fashion.csv", "label": "y", "sources": sources}}
    (folder / "fashion.yaml").write_text(yaml.safe_dump({"data": data}))


def arguments(name: str, split: int, options: argparse.Namespace) -> list[str]:
    folder = options.work if name == "fashion" else options.data / "tables"
    config = folder / f"{name}.yaml"
    if name in ("thyroid", "activities"):
        folder, config = options.data / name, name
    return [
        *(f"--config={config}", "--config=auto", f"--data.data_dir={folder}", f"--data.split_seed={split}"),
        *(f"--policy.max_mean_cost={MEAN_COSTS[name]}", "--certification.target=label"),
        *(f"--run_dir={options.work / f'{name}-{split}'}", "--wandb.mode=disabled"),
        "--trainer.enable_progress_bar=false",
    ]


def measure_auto(given: list[str], run: Path, threads: int) -> dict:
    with run.with_suffix(".log").open("w") as log:
        start, command = time.perf_counter(), [sys.executable, CHECKOUT / "train.py", "fit", *given]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log, env=environment).pid, 0)
    if status:
        raise SystemExit(f"fit failed. See {log.name}.")
    seconds = time.perf_counter() - start
    certificate, family = load_run(RunFolder(run))
    mean = resplit(family, certificate.options, n_resplits=N_RESPLITS).mean
    rule = certificate.policy.settings["rule"]
    figures = {"auto": mean["answered_fraction"], "cost": mean["mean_cost"], "wrong": mean["selective_risk"]}
    figures |= {"predicted": rule["forecast"][1], "patterns": len(rule["menu"])}
    return figures | {"seconds": seconds, "GB": usage.ru_maxrss / 1e6}


def measure_rival(given: list[str], run: Path, threads: int) -> dict:
    """On the same rows, and the same redraws of calibration and evaluation."""
    pipeline, (_, (cases,)) = Configuration("fit", given).pipeline(), load_run(RunFolder(run))
    with threadpool_limits(threads):
        rival = Rival(pipeline.data, pipeline.policy.max_mean_cost)
    shares = [
        rival.answered(dict(zip(cases.case_id, role, strict=True)), pipeline.certification)
        for role in redrawn_roles(cases, N_RESPLITS, 0)
    ]
    cost = rival.cost(rival.subset, np.flatnonzero(np.isin(rival.rows.role, ("calibration", "evaluation"))))
    chosen = f"{rival.kind.__name__} on {rival.task.pattern_name(rival.subset)}"
    return {"rival": float(np.mean(shares)), "rival cost": cost, "rival model": chosen}


def measure(name: str, split: int, options: argparse.Namespace) -> dict:
    row, run = {"set": name, "split": split}, options.work / f"{name}-{split}"
    for work in (measure_auto, measure_rival):
        if not (kept := run.with_suffix(f".{work.__name__}.json")).exists():
            threads = max(1, (os.cpu_count() or 1) // options.jobs)
            kept.write_text(json.dumps(work(arguments(name, split, options), run, threads)))
        row |= json.loads(kept.read_text())
    print(row, file=sys.stderr, flush=True)
    return row


def print_table(rows: list[dict]) -> None:
    print("| Set | Aim | Rival | `auto` | Lead | Predicted | Cost | Wrong | Patterns | Seconds | GB |")
    print("|---" * 11 + "|")
    table = pandas.DataFrame(rows).assign(lead=lambda own: 100 * (own.auto - own.rival))
    for name, own in table.groupby("set", sort=False):
        mean = own.mean(numeric_only=True)
        print(
            f"| {name} | {MEAN_COSTS[name]} | {mean.rival:.1%} | {mean.auto:.1%} | {mean.lead:+.1f} "
            f"({own.lead.min():+.1f} to {own.lead.max():+.1f}) | {mean.predicted:.1%} | {mean.cost:.2f} | "
            f"{mean.wrong:.1%} | {mean.patterns:.1f} | {own.seconds.max():.0f} | {own.GB.max():.1f} |"
        )
    print(f"\nMean lead: {table.lead.mean():+.1f} points.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--sets", nargs="+", choices=[*MEAN_COSTS, "further"], default=list(MAIN))
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, which share the cores")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    if "fashion" in options.sets and not (options.work / "fashion.yaml").exists():
        if not options.fashion.is_dir():
            parser.error(
                f"{options.fashion} is missing. Install Debian's dataset-fashion-mnist, or give --fashion."
            )
        write_fashion(options.fashion, options.work)
    names = [name for given in options.sets for name in (FURTHER if given == "further" else [given])]
    jobs = [(name, split, options) for name in names for split in options.splits]
    # A new worker for each run, as a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(options.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
        print_table(list(pool.map(measure, *zip(*jobs, strict=True))))


if __name__ == "__main__":
    main()
