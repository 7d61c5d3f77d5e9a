"""How many cases does each test answer, on the same draws?

    python benchmarks/power.py [--run_dir RUN] [--repeats 200]

Each draw has n calibration cases and n tuning cases. A run's held-out cases add one pool per pattern.
"""

import argparse
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mapie.risk_control import BinaryClassificationController
from tqdm import trange

from routecert.certify import certify_table, load_run
from routecert.certify.procedures.ladders import Sample, best_single, climb
from routecert.run_folder import RunFolder

ALPHA = DELTA = 0.1
SIZES = (100, 300, 1000)
GRID_SIZE = 50
SMALLEST_POOL = 400


@dataclass(frozen=True)
class Pool:
    """A finite population: each member's confidence, and its chance of an error."""

    name: str
    confidence: np.ndarray
    error: np.ndarray

    def draw(self, n, rng):
        rows = rng.integers(len(self.confidence), size=n)
        return Sample(self.confidence[rows], rng.random(n) < self.error[rows])

    def answered(self, cutoff):
        return (self.confidence >= cutoff).mean()

    def violates(self, cutoff):
        return (self.error - ALPHA)[self.confidence >= cutoff].sum() > 0

    @property
    def best_possible(self):
        return max(self.answered(c) for c in [np.inf, *np.unique(self.confidence)] if not self.violates(c))


def synthetic_pools():
    u = (np.arange(5000) + 0.5) / 5000
    return [Pool("easy", 1 - u / 2, 0.01 + 0.686 * u**4), Pool("hard", 1 - u / 2, 0.04 + 0.24 * u)]


def run_pools(run_dir):
    certificate, family = load_run(RunFolder(run_dir))
    cases = family[certificate.policy_index]
    cases = cases.take(np.isin(cases.role, ["calibration", "evaluation"]))
    wrong = (cases.prediction != getattr(cases, certificate.options.target)).astype(float)
    patterns = {cases.task.pattern_name(p): cases.terminal == p for p in np.unique(cases.terminal).tolist()}
    return [
        Pool(f"{name} ({rows.sum()} real cases)", cases.confidence[rows], wrong[rows])
        for name, rows in patterns.items()
        if rows.sum() >= SMALLEST_POOL
    ]


def routecert(calibration, tuning=None, **options):
    def columns(sample):
        return {
            "pattern": np.full(len(sample), "p"),
            "confidence": sample.confidence,
            "correct": ~sample.wrong,
        }

    guides = None if tuning is None else columns(tuning)
    return certify_table(**columns(calibration), tuning=guides, alpha=ALPHA, delta=DELTA, **options).cutoff(
        "p"
    )


def paper_given_tuning(calibration, tuning):
    """One test, as in the paper, but on all of calibration, of a cutoff chosen on the tuning cases."""
    (rung,) = climb(best_single(tuning, len(calibration), ALPHA, DELTA), calibration, ALPHA, DELTA)
    return rung.cutoff if rung.passed else np.inf


def mapie(calibration, tuning, method):
    """Learn-then-Test of the precision of "this answer is right", on a grid of tuning quantiles."""
    grid = np.unique(np.append(np.quantile(tuning.confidence, np.arange(1, GRID_SIZE) / GRID_SIZE), 0))
    controller = BinaryClassificationController(
        lambda x: np.column_stack([1 - x[:, 0], x[:, 0]]),
        risk="precision",
        target_level=1 - ALPHA,
        confidence_level=1 - DELTA,
        list_predict_params=grid,
        fwer_method=method,
    )
    with warnings.catch_warnings(action="ignore"):  # it warns whenever no cutoff is valid
        if method == "split_fixed_sequence":
            right, betas = (~tuning.wrong).astype(int), np.logspace(-25, 0, 200)
            controller.learn_fixed_sequence_order(tuning.confidence[:, None], right, betas, binary=True)
        controller.calibrate(calibration.confidence[:, None], (~calibration.wrong).astype(int))
    return float(min(controller.valid_predict_params, default=np.inf))


def mapie_on_both(calibration, tuning):
    """Tests the tuning cases too. That is valid here, but not in a run, whose models were tuned on them."""
    both = Sample(
        np.append(calibration.confidence, tuning.confidence), np.append(calibration.wrong, tuning.wrong)
    )
    evenly_spaced = Sample(np.linspace(0.5, 1, GRID_SIZE + 1), np.zeros(GRID_SIZE + 1, dtype=bool))
    return mapie(both, evenly_spaced, "bonferroni_holm")


RIVALS = {
    "Paper": lambda calibration, tuning: routecert(calibration, test="split"),
    "Paper, chosen on tuning": paper_given_tuning,
    "MAPIE Holm": lambda calibration, tuning: mapie(calibration, tuning, "bonferroni_holm"),
    "MAPIE Holm, both sets": mapie_on_both,
    "MAPIE split sequence": lambda calibration, tuning: mapie(calibration, tuning, "split_fixed_sequence"),
}
METHODS = RIVALS | {"Ours, no tuning": lambda calibration, tuning: routecert(calibration), "Ours": routecert}


def measure(pool, n, repeats):
    """Each method's cutoff in each repeat."""
    cutoffs = {name: [] for name in METHODS}
    for repeat in trange(repeats, desc=f"{pool.name}, {n}", leave=False, disable=None):
        rng = np.random.default_rng([n, repeat])
        calibration, tuning = pool.draw(n, rng), pool.draw(n, rng)
        for name, method in METHODS.items():
            cutoffs[name].append(method(calibration, tuning))
    return cutoffs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--run_dir", type=Path, help="a run whose held-out confidences are drawn from too")
    parser.add_argument("--repeats", type=int, default=200)
    args, rows = parser.parse_args(), []
    print("| Pool | Cases |", " | ".join(METHODS), "| Best possible | Our violations |")
    print("|---" * (len(METHODS) + 4) + "|")
    for pool in synthetic_pools() + (run_pools(args.run_dir) if args.run_dir else []):
        best = pool.best_possible
        for n in SIZES:
            cutoffs = measure(pool, n, args.repeats)
            rows.append([*(np.mean([*map(pool.answered, own)]) for own in cutoffs.values()), best])
            figures = [*rows[-1], np.mean([*map(pool.violates, cutoffs["Ours"])])]
            print(
                f"| {pool.name} | {n} |", " | ".join(f"{figure:.3f}" for figure in figures), "|", flush=True
            )
    table = np.array(rows)
    print("| Mean | |", " | ".join(f"{mean:.3f}" for mean in table.mean(axis=0)), "| |")
    lead = table[:, list(METHODS).index("Ours")] - table[:, : len(RIVALS)].max(axis=1)
    print(f"\nOur smallest lead over the best rival of a row: {100 * lead.min():+.1f} points.")


if __name__ == "__main__":
    main()
