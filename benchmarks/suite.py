"""`fit` with its defaults against the best fixed subset, on twenty tables.

    python benchmarks/suite.py DATA WORK [--sets letter adult] [--splits 11 12] [--jobs 2]

DATA holds tables/, thyroid/ and activities/, and tables.py says what else to install.
Runs and their figures are kept in WORK, so a stopped benchmark goes on where it was.
"""

import argparse
import json
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas
from threadpoolctl import threadpool_limits

CHECKOUT = Path(__file__).parents[1]
sys.path.insert(0, str(CHECKOUT))

from benchmarks.rival import Rival  # noqa: E402
from benchmarks.tables import MEAN_COSTS, answers, fit_arguments, write_table  # noqa: E402
from benchmarks.timing import QUIET, timed  # noqa: E402
from routecert import Run  # noqa: E402
from routecert.certify import load_run  # noqa: E402
from routecert.cli.configuration import Configuration  # noqa: E402
from routecert.run_folder import RunFolder  # noqa: E402
from routecert.study.resplits import redrawn_roles, resplit  # noqa: E402

N_RESPLITS = 20


def arguments(name: str, split: int, data: Path, work: Path) -> list[str]:
    own = [f"--data.split_seed={split}", f"--run_dir={work / f'{name}-{split}'}"]
    return [*fit_arguments(name, data, work / "tables"), *answers(name), *own, *QUIET]


def fitted_rival(given: list[str], run: Path) -> Rival:
    if not (kept := run.with_suffix(".rival.pickle")).exists():
        pipeline = Configuration("fit", given).pipeline()
        pipeline.data.prepare_data()
        pipeline.data.setup("fit")
        with threadpool_limits(1):
            kept.write_bytes(pickle.dumps(Rival(pipeline.data, pipeline.policy.max_mean_cost)))
    return pickle.loads(kept.read_bytes())


def measure(name: str, split: int, data: Path, work: Path) -> dict:
    """Both on the same rows, and on the same redraws of calibration and evaluation."""
    given, run = arguments(name, split, data, work), work / f"{name}-{split}"
    if not (kept := run.with_suffix(".json")).exists():
        usage = timed([CHECKOUT / "train.py", "fit", *given], CHECKOUT)
        certificate, family = load_run(RunFolder(run))
        mean = resplit(family, certificate.options, n_resplits=N_RESPLITS).mean
        rival, cases, rule = fitted_rival(given, run), family[0], certificate.policy.settings["rule"]
        shares = [
            rival.answered(dict(zip(cases.case_id, role, strict=True)), certificate.options)
            for role in redrawn_roles(cases, N_RESPLITS, 0)
        ]
        row = {"set": name, "split": split, "ours": mean["answered_fraction"], "rival": np.mean(shares)}
        row |= {"cost": mean["mean_cost"], "wrong": mean["selective_risk"], "forecast": rule["forecast"][1]}
        row |= {"seconds": usage.cpu, "rows": len(rival.rows.label)}
        row |= {"rules": len(rules := Run(run).rules()), "agreement": rules.agreement}
        kept.write_text(json.dumps(row))
    print(text := kept.read_text(), file=sys.stderr, flush=True)
    return json.loads(text)


def print_table(rows: list[dict]) -> None:
    print("| Table | Rows | Rival | RouteCert | Lead | Forecast | Cost, of its aim | Wrong | Rules |")
    print("|---" * 9 + "|")
    table = pandas.DataFrame(rows).assign(lead=lambda own: 100 * (own.ours - own.rival))
    for name, own in table.groupby("set", sort=False):
        mean = own.mean(numeric_only=True)
        print(
            f"| `{name}` | {mean.rows:,.0f} | {mean.rival:.1%} | {mean.ours:.1%} | {mean.lead:+.1f} "
            f"({own.lead.min():+.1f} to {own.lead.max():+.1f}) | {mean.forecast:.1%} | "
            f"{mean.cost:.2f} of {MEAN_COSTS[name]} | {mean.wrong:.1%} | "
            f"{mean.rules:.1f} ({mean.agreement:.0%}) |"
        )
    print(
        f"| Mean | | {table.rival.mean():.1%} | {table.ours.mean():.1%} | {table.lead.mean():+.1f} | | | | |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sets", nargs="+", choices=MEAN_COSTS, default=list(MEAN_COSTS))
    parser.add_argument("--splits", nargs="+", type=int, default=[11, 12])
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time, each with one thread")
    options = parser.parse_args()
    data, work = options.data.absolute(), options.work.absolute()
    for name in options.sets:
        write_table(name, data, work / "tables")
    jobs = [(name, split, data, work) for split in options.splits for name in options.sets]
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        print_table(list(pool.map(measure, *zip(*jobs, strict=True))))


if __name__ == "__main__":
    main()
