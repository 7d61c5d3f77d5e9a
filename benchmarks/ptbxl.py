"""The PTB-XL tables and the frontier, from finished runs of `configs/ptbxl.yaml` with different seeds.

    python benchmarks/ptbxl.py RUN... [--plot frontier.png] [--only auto] [--replay]

Every setting uses the same models, and the same 50 redraws of folds 9 and 10. No run is changed. The
paper's policy needs a completion model, and docs/data.md says how to add one.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas
from matplotlib.figure import Figure

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.finished import router_of
from routecert.acquire import PolicyOptions
from routecert.certify import CertificationOptions, certify, load_run
from routecert.cli.configuration import Configuration
from routecert.run_folder import RunFolder
from routecert.study.resplits import Resplits, resplit, summarise

ROLES = ("tuning", "calibration", "evaluation")
CONFIGS = ("ptbxl", "ptbxl_cheap", "ptbxl_no_mi_cap", "ptbxl_paper", "auto", "ptbxl_screen")
AIMS = (1.3, 1.6, 2.15, 2.7, 3.2, 4.0)
CUTOFFS = (0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
PLANNED_COST = 2.42  # the paper's 2.442, less a margin for what new patients may cost
N_BANKS = 5
PAPER = (2.442 / 5, 1355 / 1904)
Setting = tuple[PolicyOptions, CertificationOptions]


def settings() -> dict[str, Setting]:
    pipelines = {
        name: Configuration("fit", ["--config=ptbxl", f"--config={name}"]).pipeline() for name in CONFIGS
    }
    found = {name: (pipeline.policy, pipeline.certification) for name, pipeline in pipelines.items()}
    (ours, test), (paper, split) = found["ptbxl"], found["ptbxl_paper"]
    free = replace(ours, max_mean_cost=None)
    found["auto"] = replace(found["auto"][0], max_mean_cost=PLANNED_COST), found["auto"][1]
    found["paper's routing, our test"] = paper, test
    found["stop rule, cap on misses"] = replace(ours, max_mean_cost=3), found["ptbxl_screen"][1]
    found["lead I alone"] = replace(free, name="buy_nothing"), test
    found["all twelve leads"] = replace(free, name="buy_everything"), test
    found |= {f"aim {aim}": (replace(ours, max_mean_cost=aim), test) for aim in AIMS}
    found |= {f"cutoff {cutoff}": (replace(free, cutoff=cutoff), test) for cutoff in CUTOFFS}
    return found | {f"bank {seed}": (replace(paper, seed=seed), split) for seed in range(1, N_BANKS)}


def encode_once(encoded: dict, encode, role: str, index: int, batches):
    """The encoders take most of the time, and no setting changes their output."""
    if (role, index) not in encoded:
        encoded[role, index] = encode(role, index, batches)
    return encoded[role, index]


def measure(
    runs: list[Path], only: list[str] | None
) -> tuple[dict[str, list[Resplits]], dict[str, list[dict]]]:
    redrawn, fixed = defaultdict(list), defaultdict(list)
    for run in runs:
        pipeline = Configuration("test", [f"--run_dir={run}"]).pipeline()
        encoded = {}
        for name, (policy, test) in settings().items():
            if only and name not in only:
                continue
            router = router_of(pipeline, policy)
            router._encode = partial(encode_once, encoded, router._encode)
            family = router.route(router.tune(test, [policy]), ROLES)
            redrawn[name].append(resplit(family, test))
            fixed[name].append(certify(family, test).evaluation)
    return redrawn, fixed


def table(header: str, rows: list[list[str]]) -> None:
    print(f"\n| {header} |\n|{'---|' * len(rows[0])}")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"


def point(parts: list[Resplits]) -> tuple[float, float]:
    mean = Resplits.join(parts).mean
    return mean["mean_cost"] / mean["full_cost"], mean["answered_fraction"]


def print_results(redrawn: dict[str, list[Resplits]], fixed: dict[str, list[dict]]) -> None:
    rows = []
    for name, parts in redrawn.items():
        joined, (cost, answered) = Resplits.join(parts), point(parts)
        seeds = np.array([point([part]) for part in parts]) * 100
        once = summarise(fixed[name], lambda values: np.mean(values or 0))
        risks = ", ".join(f"{tally.name} {percent(tally.mean_risk)}" for tally in joined.patterns)
        low, high = seeds.min(axis=0), seeds.max(axis=0)
        spans = [f"{percent(mean)} ({low[i]:.1f}–{high[i]:.1f})" for i, mean in ((1, answered), (0, cost))]
        shares = once["answered_fraction"], once["mean_cost"] / once["full_cost"], once["selective_risk"]
        fold = "{} at {}, {} wrong".format(*map(percent, shares))
        missed = percent(joined.mean.get("missed", {}).get("MI"))
        rows.append([name, *spans, missed, percent(joined.mean["selective_risk"]), risks, fold])
    table(
        "Setting | Answered (seeds) | Cost (seeds) | Capped misses | Wrong | Wrong by stage | Fold 9 → 10",
        rows,
    )
    for name in (name for name in CONFIGS if name in redrawn):
        joined, groups = Resplits.join(redrawn[name]), defaultdict(dict)
        for outcome in joined.true_classes:
            groups[outcome.grouping, outcome.group][outcome.true_class] = outcome
        rows = []
        for (_, group), of in groups.items():
            shares = of["MI"].recall, of["no MI"].recall, of["MI"].wrong_fraction, of["MI"].declined_fraction
            rows.append([group, f"{of['MI'].n_cases / len(joined.draws):.0f}", *map(percent, shares)])
        table(f"{name} | MI cases | Sensitivity | Specificity | MI answered wrongly | MI declined", rows)
        for tally in joined.cells or joined.patterns:
            shares = (
                count / len(joined.draws)
                for count in (tally.n_certified or 0, tally.n_routed, tally.n_answered)
            )
            print(
                "{}: certified {:.2f}, routed {:.0f}, answered {:.0f}, wrong {}".format(
                    tally.name, *shares, percent(tally.mean_risk)
                )
            )


def plot(redrawn: dict[str, list[Resplits]], path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.8), layout="constrained")
    axes = figure.subplots()
    curves = {
        "RouteCert: stop rule tuned to a mean cost": [
            "ptbxl",
            "ptbxl_cheap",
            *(f"aim {aim}" for aim in AIMS),
        ],
        "Stop on one confidence cutoff": [f"cutoff {cutoff}" for cutoff in CUTOFFS],
    }
    for label, names in curves.items():
        axes.plot(*np.array(sorted(point(redrawn[name]) for name in names)).T * 100, marker="o", label=label)
    for label, (cost, answered), marker in (
        ("RouteCert: the planner", point(redrawn["auto"]), "D"),
        ("Lead I alone", point(redrawn["lead I alone"]), "<"),
        ("All twelve leads always", point(redrawn["all twelve leads"]), ">"),
        ("The paper's method on our models", point(redrawn["ptbxl_paper"]), "s"),
        ("The paper's figure (its stage costs are unknown)", PAPER, "*"),
    ):
        axes.plot(100 * cost, 100 * answered, marker, markersize=10, label=label)
    axes.set(xlabel="Mean cost (% of all twelve leads)", ylabel="Patients answered (%)")
    axes.set_title("PTB-XL infarction: at most 10% error certified at each stage")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=9)
    figure.savefig(path, dpi=130)


def replay(run: Path) -> None:
    """Send the raw evaluation records through a bundle in a fresh process."""
    certificate, (cases,) = load_run(RunFolder(run))
    cases, data_dir = (
        cases.of_role("evaluation"),
        Path(Configuration("test", [f"--run_dir={run}"]).pipeline().data.data_dir),
    )
    files = pandas.read_csv(data_dir / "ptbxl_database.csv", index_col="ecg_id").filename_lr
    records = [data_dir / files[int(case)] for case in cases.case_id]
    program = [sys.executable, Path(__file__).parents[1] / "train.py"]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([*program, "export", "--run_dir", run, "--out", f"{scratch}/bundle"], check=True)
        start = time.perf_counter()
        subprocess.run(
            [*program, "predict", f"{scratch}/bundle", *records, "--out", f"{scratch}/routes.csv"], check=True
        )
        seconds = time.perf_counter() - start
        live = pandas.read_csv(f"{scratch}/routes.csv", keep_default_na=False)
    task = cases.task
    routes = [" > ".join(task.pattern_name(int(group)) for group in route if group) for route in cases.route]
    answers = np.where(certificate.answers(cases), np.array(task.classes)[cases.prediction], "")
    print(
        f"Replayed {len(live)} patients in {seconds:.0f} s: "
        f"{(live.route == routes).sum()} with the certified route, "
        f"{(live.prediction == answers).sum()} with the certified answer or decline."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--plot", type=Path, help="where to draw the frontier")
    parser.add_argument("--only", nargs="+", help="some settings by name, with no plot")
    parser.add_argument("--replay", action="store_true", help="only replay the first run through its bundle")
    options = parser.parse_args()
    if options.replay:
        return replay(options.runs[0])
    redrawn, fixed = measure(options.runs, options.only)
    print_results(redrawn, fixed)
    if options.plot and not options.only:
        plot(redrawn, options.plot)


if __name__ == "__main__":
    main()
