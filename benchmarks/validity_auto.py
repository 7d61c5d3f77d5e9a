"""Do the certificates of a default run hold, from training and planning to the test?

    python benchmarks/validity_auto.py [--fits 2] [--repeats 500]

Every role is drawn from one finite population, and the evaluation role is all of it, so its risks are exact.
Each fit gives its own certificate, and `repeats` more on new calibration draws. The exit status is 1 if a
claim is false more often than δ allows.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import stats

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks import open_worlds
from benchmarks.planned import Planned
from benchmarks.validity import FALSE_ALARM
from routecert.cases import RoutedCases
from routecert.certify import Certificate, CertificationOptions, certify, load_run
from routecert.cli.configuration import Configuration
from routecert.datamodules import CaseSet, RoleDataModule
from routecert.datamodules.role_data import Split
from routecert.splits import Population
from routecert.task import Source

SIZES = {"reference": 1000, "completion": 500, "tuning": 300, "calibration": 1000}
N_MEMBERS = 6000
CLAIMS = {
    "Default": [],
    "Simultaneous, with a cap on misses": ["--certification.miss_cap={1: 0.1}"],
    "Pointwise": ["--certification.scope=pointwise"],
}
# Frames, with the arguments of `OwnData` and a mean cost that makes the plan press against its cap.
OTHER_ANSWERS = {
    "A number within 20%": (
        open_worlds.houses,
        {"sources": open_worlds.HOUSE_SOURCES, "label": "price", "within": "20%", "categorical": ["town"]},
        1.4,
    ),
    "A cascade whose prices go with difficulty": (
        open_worlds.model_log,
        {"sources": open_worlds.MODELS},
        1e-4,
    ),
}


class Clinic(RoleDataModule):
    """A noisy diagnosis. The scan needs the blood test, and is missing most often for the ill."""

    def read(self):
        random = np.random.default_rng(0)
        x = random.normal(size=(N_MEMBERS, 4, 3))
        ill = 3 * x[:, 0, 0] + 2 * x[:, 1, 0] + 2 * x[:, 2, 0] - 1.5 > random.logistic(size=N_MEMBERS)
        x[random.random(N_MEMBERS) < 0.05 + 0.1 * ill, 2] = np.nan
        drawn = np.random.default_rng([1, self.split_seed]).integers(N_MEMBERS, size=sum(SIZES.values()))
        rows = np.append(drawn, np.arange(N_MEMBERS))
        sources = [Source("history"), Source("blood", 2), Source("scan", 2, ("blood",)), Source("noise")]
        values = {source.name: x[rows, index] for index, source in enumerate(sources)}
        return CaseSet.from_arrays(sources, values, ill[rows].astype(int))

    def split(self, cases):
        rows = np.split(np.arange(len(cases)), np.cumsum(list(SIZES.values())))
        return Split(dict(zip([*SIZES, "evaluation"], rows, strict=True)), Population(simulated=True))


def fit(seed: int, flags: list[str], run_dir: Path) -> tuple[Certificate, RoutedCases]:
    given = ["--config=auto", "--policy.max_mean_cost=2.5", *flags]
    given += [f"--run_dir={run_dir}", "--wandb.mode=disabled", "--trainer.enable_progress_bar=false"]
    run = Configuration("fit", given).pipeline(data=Clinic(split_seed=seed)).fit()
    certificate, (cases,) = load_run(run.folder)
    return certificate, cases


def fit_frame(seed: int, name: str) -> tuple[Certificate, RoutedCases]:
    """The population is every case that was held out. Calibration is drawn from it."""
    (draw, data, aim), options = OTHER_ANSWERS[name], CertificationOptions()
    cases = Planned(draw(N_MEMBERS, seed), options, **data).routed(max_mean_cost=aim)
    cases = replace(cases, role=np.where(cases.role == "calibration", "evaluation", cases.role))
    return next(redrawn(cases, options, 1, seed + 1000)), cases


def redrawn(cases: RoutedCases, options, repeats: int, seed: int):
    """Certificates on new calibration cases, with the run's own guides."""
    guides = np.flatnonzero(np.isin(cases.role, ("tuning", "planning")))
    members = np.flatnonzero(cases.role == "evaluation")
    role = np.concatenate([cases.role[guides], ["calibration"] * SIZES["calibration"], cases.role[members]])
    random, names = np.random.default_rng([2, seed]), np.arange(len(role)).astype(str)
    for _ in range(repeats):
        rows = np.concatenate([guides, random.choice(members, SIZES["calibration"]), members])
        yield certify([replace(cases.take(rows), role=role, case_id=names, unit=names)], options)


def false_claims(certificates, options) -> dict[str, list[bool]]:
    """For each claim of `options`, whether each certificate breaks it."""
    found = defaultdict(list)
    for certificate in certificates:
        own = {
            entry.title: entry.evaluation.n_errors > options.alpha * entry.evaluation.n_answered
            for entry in certificate.patterns
        }
        own |= {name: certificate.evaluation["missed"][name] > cap for name, cap in options.miss_cap.items()}
        for claim, is_false in ({"any": any(own.values())} if options.is_simultaneous else own).items():
            found[claim].append(is_false)
    return found


def holds(claims: dict[str, list[bool]], delta: float) -> bool:
    return all(stats.binom.sf(sum(own) - 1, len(own), delta) >= FALSE_ALARM for own in claims.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fits", type=int, default=2, help="per kind of claim")
    parser.add_argument("--repeats", type=int, default=500, help="per fit")
    options, rows, all_hold = parser.parse_args(), [], True
    for name in (*CLAIMS, *OTHER_ANSWERS):
        rates, answered, own_false = [], [], 0
        for seed in range(options.fits):
            with tempfile.TemporaryDirectory() as run_dir:
                own, cases = (
                    fit(seed, CLAIMS[name], Path(run_dir)) if name in CLAIMS else fit_frame(seed, name)
                )
            certificates = [own, *redrawn(cases, own.options, options.repeats, seed)]
            claims = false_claims(certificates, own.options)
            all_hold &= holds(claims, own.options.delta)
            own_false += any(map(any, false_claims([own], own.options).values()))
            rates += map(np.mean, claims.values())
            answered += [certificate.evaluation["answered_fraction"] for certificate in certificates]
        rows.append(
            f"| {name} | {max(rates):.1%} | {own_false} of {options.fits} | {np.mean(answered):.1%} |"
        )
    print("| Claim | Worst rate of false certificates | Fits whose own is false | Answered |")
    print("|---|---|---|---|")
    print("\n".join(rows))
    return int(not all_hold)


if __name__ == "__main__":
    sys.exit(main())
