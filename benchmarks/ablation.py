"""What each rule of the planner earns: the suite's answers and cost with that rule alone left out.

    python benchmarks/ablation.py DATA WORK [--sets letter adult] [--splits 20 21]

DATA and WORK are as for suite.py. Three generated sets join its tables, to try plans that branch.
All forms of the planner share one split's models and resplits. A rule of the solver is left out where the
deployed models judge menus, and stays in screening.
"""

import argparse
import json
import sys
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.tables import MEAN_COSTS, answers, fit_arguments, write_table
from routecert.acquire import planning
from routecert.acquire.router import Router
from routecert.cli.configuration import Configuration
from routecert.planner import forecast, menus, search
from routecert.splits import ROUTED_ROLES
from routecert.store.weights import hash_weights
from routecert.study.resplits import resplit

N_RESPLITS = 12
GENERATED = {"default": 3, "synergy": 2.28, "cube": 4}


def without_lost_answers(*given, answered=forecast.CertificateForecast.answered):
    share, lost, by_bin = answered(*given)
    return share, 0 * lost, by_bin


SEARCH_RULES = {
    "Branches for kinds of doubtful case": patch.object(search.Ranker, "branches", lambda *_: ()),
    "Screening's caps raised": patch.object(search.Search, "_raise_screening_caps", lambda *_: None),
    "Forests screen where they are far better": patch.object(search, "WORTH_THE_WAIT", 0),
    "A first pattern that only declines": patch.object(search, "GIVING_UP", [False]),
    "Four fixed subsets judged, in place of two": patch.object(search, "FIXED_FINALISTS", 2),
    "Training cases guide the test": patch.object(planning, "_simulated", lambda *_: None),
}
SOLVER_RULES = {
    "An error costs the answers that it loses": patch.object(
        forecast.CertificateForecast, "answered", without_lost_answers
    ),
    "A tie-break from the case's own values": patch.object(menus, "TIE_BREAK", 0),
}
RULES = SEARCH_RULES | SOLVER_RULES


class Trial:
    """One split, on which the forms of the planner share all work that a rule does not change."""

    def __init__(self, arguments: list[str]) -> None:
        self.pipeline = Configuration("fit", arguments).pipeline()
        self.pipeline.data.prepare_data()
        self.pipeline.data.setup("fit")
        self.router = Router(self.pipeline.data, None, self.pipeline.policy)
        tuning = self.router.tuning_cases(self.pipeline.certification)
        self.router.tuning_cases = lambda *_: tuning
        slower = tuning.specialists().with_slower_screening()
        tuning.specialists().with_slower_screening = lambda: slower
        self.kept, self.results, self.solver_rule = {}, {}, None

    def without(self, rule: str | None) -> list[float]:
        """The share answered, and the mean cost as a multiple of the aim."""
        self.solver_rule, pipeline = rule if rule in SOLVER_RULES else None, self.pipeline
        with ExitStack() as stack:
            for change in chain(self._sharing(), [RULES[rule]] if rule else []):
                stack.enter_context(change)
            (fitted,) = self.router.tune(pipeline.certification, [pipeline.policy])
            policy = fitted.policy
            key = hash_weights(policy.weights), policy.cost_price, fitted.guides is None
            if key not in self.results:
                family = self.router.route([fitted], ROUTED_ROLES)
                mean = resplit(family, pipeline.certification, n_resplits=N_RESPLITS).mean
                self.results[key] = [mean["answered_fraction"], mean["mean_cost"] / policy.max_mean_cost]
        return self.results[key]

    def _sharing(self):
        def remembered(owner, name: str, key_of):
            original = getattr(owner, name)

            def call(*given, **named):
                if (key := (name, *key_of(*given, **named))) not in self.kept:
                    self.kept[key] = original(*given, **named)
                return self.kept[key]

            return patch.object(owner, name, call)

        def problem(solver, menu, test, aim, rounds):
            rule = None if solver.table.screening else self.solver_rule
            return solver.table, menu, test.options.alpha, aim, rule

        def listed(ranker, *given, **named):
            return list(branches(ranker, *given, **named))

        branches = search.Ranker.branches
        yield patch.object(planning, "other_points", lambda *_, **__: [])
        yield patch.object(search.Ranker, "branches", listed)
        yield remembered(search.Ranker, "branches", lambda ranker, base: (ranker, base))
        yield remembered(search, "Ranker", lambda models, rows: (models, len(rows)))
        yield remembered(
            search, "PredictionTable", lambda models, rows, _, screening: (models, rows.tobytes(), screening)
        )
        yield remembered(menus.MenuSolver, "solve", problem)


def measure(name: str, split: int, data: Path, work: Path) -> list[dict]:
    if not (kept := work / f"{name}-{split}.ablation.json").exists():
        if name in GENERATED:
            given = [
                f"--config={name}",
                "--config=auto",
                f"--policy.max_mean_cost={GENERATED[name]}",
                "--certification.target=label",
            ]
        else:
            write_table(name, data, work / "tables")
            given = fit_arguments(name, data, work / "tables") + answers(name)
        trial = Trial([*given, f"--data.split_seed={split}", f"--run_dir={work / 'unused'}"])
        whole = trial.without(None)
        rows = [[rule, *whole, *trial.without(rule)] for rule in RULES]
        kept.write_text(json.dumps(rows))
        print(name, split, whole, file=sys.stderr, flush=True)
    columns = "rule", "answered", "cost", "answered_without", "cost_without"
    return [
        dict(zip(columns, row, strict=True), set=name, split=split) for row in json.loads(kept.read_text())
    ]


def mean_and_error(own: pandas.DataFrame, column: str) -> str:
    """Each set counts once. The standard error is that of the differences between its splits."""
    by_set = own.groupby("set")[column]
    return f"{by_set.mean().mean():+.2f} ± {np.sqrt(by_set.sem().pow(2).sum()) / by_set.ngroups:.2f}"


def print_table(rows: list[dict]) -> None:
    table = pandas.DataFrame(rows)
    table["gain"] = 100 * (table.answered - table.answered_without)
    table["saving"] = 100 * (table.cost_without.clip(lower=1) - table.cost.clip(lower=1))
    print("| Rule | Points of answers | Overspending saved, % of the aim | Gains most on | Loses most on |")
    print("|---" * 5 + "|")
    for rule, own in table.groupby("rule", sort=False):
        by_set = own.groupby("set").gain.mean()
        print(
            f"| {rule} | {mean_and_error(own, 'gain')} | {mean_and_error(own, 'saving')} | "
            f"`{by_set.idxmax()}` {by_set.max():+.1f} | `{by_set.idxmin()}` {by_set.min():+.1f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument(
        "--sets", nargs="+", choices=MEAN_COSTS | GENERATED, default=[*MEAN_COSTS | GENERATED]
    )
    parser.add_argument("--splits", nargs="+", type=int, default=[20, 21])
    options = parser.parse_args()
    data, work = options.data.absolute(), options.work.absolute()
    work.mkdir(parents=True, exist_ok=True)
    print_table(
        [row for s in options.splits for name in options.sets for row in measure(name, s, data, work)]
    )


if __name__ == "__main__":
    main()
