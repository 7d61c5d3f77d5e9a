"""What the guard declines on real data: ordinary evaluation cases, and the same in another unit.

    python benchmarks/guard.py DATA WORK [--sets NAME ...] [--ptbxl DIR]

DATA is the folder of real data, and WORK gets the tables. Every source of a case counts, whether or not a
policy would buy it.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import tables
from routecert.acquire.guard.fitting import fit_guard
from routecert.cli.configuration import Configuration

FACTORS = (1, 10, 0.1)


def declined(arguments: list[str]) -> list[float]:
    """The share of cases with any source outside. Then, for each other factor, the share of sources."""
    data = Configuration("fit", arguments).pipeline().data
    guard, batches = fit_guard(data), list(data.loader("evaluation"))
    present, shares = np.concatenate([batch["present"] for batch in batches]), []
    for factor in FACTORS:
        outside = np.zeros_like(present)
        for index, source in enumerate(data.task.sources):
            values = np.concatenate([batch["sources"][source.name] for batch in batches])
            scale = [1 if name in source.format.categories else factor for name in source.format.channels]
            outside[:, index] = guard.outside(
                source, values * (scale if source.format.categories else factor)
            )
        shares.append((outside & present).any(axis=1).mean() if factor == 1 else outside[present].mean())
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="*", choices=list(tables.MEAN_COSTS), default=list(tables.MEAN_COSTS))
    parser.add_argument("--ptbxl", type=Path)
    options, sets = parser.parse_args(), {}
    for name in options.sets:
        tables.write_table(name, options.data, options.work)
        arguments = tables.fit_arguments(name, options.data, options.work) + tables.answers(name)
        sets[name] = [[*arguments, f"--data.split_seed={seed}"] for seed in range(3)]
    if options.ptbxl:
        sets["PTB-XL"] = [["--config=ptbxl", f"--data.data_dir={options.ptbxl}"]]
    print("| Set | Ordinary cases, worst split | Sources × 10 | Sources ÷ 10 |\n|---|---|---|---|")
    for name, splits in sets.items():
        ordinary, larger, smaller = np.array(list(map(declined, splits))).T
        print(f"| {name} | {ordinary.max():.2%} | {larger.mean():.0%} | {smaller.mean():.0%} |", flush=True)


if __name__ == "__main__":
    main()
