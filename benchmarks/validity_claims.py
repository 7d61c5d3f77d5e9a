"""Do the claims on units, looks, prevalence, row order and the bill hold, and are their cheats caught?

    python benchmarks/validity_claims.py [--repeats 2000] [--cheat_repeats 400] [--power]

The exit status is 1 if a claim breaks by more than Monte-Carlo error, or a cheat gets by.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import stats
from tqdm import trange

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.unit_worlds import (
    ALL_OR_NOTHING,
    HARD_WORLDS,
    SINGLES,
    SMALL_UNITS_ERR,
    TWO_CLASSES,
    Kind,
    UnitWorld,
    usual_worlds,
)
from routecert.cases import PolicyRecord
from routecert.certify import CertificationOptions, certify, certify_table

ALPHA = DELTA = 0.1
BILL_DELTA = 0.05
FALSE_ALARM = 1e-4
BASE = CertificationOptions(alpha=ALPHA, delta=DELTA, scope="pointwise", per_unit=None, bill_delta=None)


@dataclass(frozen=True)
class Check:
    """`draw` takes a generator, and says which of its claims are false and what share is answered."""

    world: str
    method: str
    draw: Callable
    allowed: float = DELTA
    cheats: bool = False

    def run(self, repeats):
        """The rate of its worst claim, the mean share answered, and whether that rate is within chance."""
        seeds = trange(repeats, desc=f"{self.world}: {self.method}", leave=False, disable=None)
        false, answered = zip(*(self.draw(np.random.default_rng([7, seed])) for seed in seeds), strict=True)
        worst = int(np.sum(false, axis=0).max())
        holds = stats.binom.sf(worst - 1, repeats, self.allowed) >= FALSE_ALARM
        return worst / repeats, float(np.mean(answered)), bool(holds)


def verdict(world, certificate, mass=None):
    risks, answered, _ = world.truth(certificate, mass)
    false = [risk > ALPHA for risk in risks.values()]
    return [any(false)] if certificate.options.is_simultaneous else false, answered


def by_units(world, rng, n_units=150, n_tuning=60, **options):
    cases = world.draw(rng, tuning=n_tuning, calibration=n_units)
    return verdict(world, certify([cases], replace(BASE, **options)))


def rows_as_units(world, rng):
    cases = world.draw(rng, tuning=60, calibration=150)
    return verdict(world, certify([replace(cases, unit=cases.case_id)], BASE))


def billed(world, rng, as_rows=False):
    cases = world.draw(rng, tuning=30, calibration=150, evaluation=100)
    if as_rows:
        cases = replace(
            cases, unit=np.where(cases.role == "evaluation", np.char.add("r", cases.case_id), cases.unit)
        )
    certificate = certify([cases], replace(BASE, alpha=0.2, per_unit="auto", bill_delta=BILL_DELTA))
    (_, answered, cost), bill = world.truth(certificate), certificate.bill
    return [bill.cost_bound < cost or bill.answered_bound > answered + 1e-9], answered


def looking(rng, declared, sizes):
    """Adds cases until the pattern passes. The policy answers everything, so each look is one exact test."""
    cases = replace(SINGLES.draw(rng, calibration=sizes[-1]), policy=PolicyRecord("all", answer_cutoff=0.0))
    for size in sizes:
        certificate = certify([cases.take(np.arange(size))], replace(BASE, looks=declared))
        if certificate.calibration["answered_fraction"]:
            break
    return verdict(SINGLES, certificate)


def at_prevalence(rng, stated):
    """24% are sick in calibration, and 40% in deployment."""
    options = replace(BASE, prevalence={"sick": 0.4} if stated else {})
    certificate = certify([TWO_CLASSES.draw(rng, tuning=500, calibration=1500)], options)
    return verdict(TWO_CLASSES, certificate, np.array([0.6, 0.4]))


def sorted_rows(rng, n_confidences, by_position=False, n=274, **options):
    """No tuning cases, and the errors come last. Every cutoff has a risk of 0.101."""
    cases = SINGLES.draw(rng, calibration=n)
    confidence = 0.99 - 0.4 * rng.integers(n_confidences, size=n) / n_confidences
    sick = np.where(cases.prediction, confidence, 1 - confidence)
    cases = replace(cases, probabilities=np.stack([1 - sick, sick], axis=1))
    cases = cases.take(np.argsort(cases.prediction != cases.label, kind="stable"))
    names = np.arange(n).astype(str)
    cases = replace(cases, case_id=names, unit=names)
    if by_position:  # of 20 fixed permutations, the one that puts the fewest of the last rows in the test
        guides = np.random.RandomState(np.random.PCG64([15, 1])).permutation(n)[: round(0.3 * n)]
        cases = replace(cases, role=np.where(np.isin(np.arange(n), guides), "tuning", cases.role))
    certificate = certify([cases], replace(BASE, **options))
    return [certificate.calibration["answered_fraction"] > 0], certificate.calibration["answered_fraction"]


def sharing_delta(rng, risk, guided=True, **options):
    """500 cases over 8 patterns, each 0.6 times as frequent as the last. `risk` is of a case at u."""
    masses = 0.6 ** np.arange(8) / (0.6 ** np.arange(8)).sum()

    def table():
        u = rng.random(500)
        return {
            "pattern": rng.choice(8, 500, p=masses),
            "confidence": 1 - u,
            "correct": rng.random(500) > risk(u),
        }

    certificate = certify_table(**table(), tuning=table() if guided else None, **options)
    shares = np.array([max(1 - certificate.cutoff(str(pattern)), 0) for pattern in range(8)])
    false = [risk(np.linspace(0, share, 200)).mean() > ALPHA for share in shares if share]
    return [any(false)], masses @ shares


def _flat_risk(u):
    return np.full_like(u, 0.101)


_DIVISIONS = {
    "self-guided": {},
    "split": {"test": "split"},
    "select": {"family": "select"},
    "K-fold": {"family": "kfold", "folds": 2},
}
_FOUR_LOOKS, _MANY_LOOKS = (50, 100, 200, 400), tuple(np.geomspace(22, 1000, 30).astype(int))
_COSTLY = UnitWorld(
    "small units cost more",
    [Kind(0.8, lambda u: 0.3 * u**2, (10, 15), buys=0.1), Kind(0.2, lambda u: 0.5 * u, (1, 2), buys=0.9)],
)
_COSTLY_SINGLES = UnitWorld("single cases", [Kind(1.0, lambda u: 0.5 * u, (1, 1), buys=0.3)])
CHECKS = (
    *(
        Check(world.name, method, partial(by_units, world, **options))
        for world in HARD_WORLDS
        for method, options in {
            "all": {"per_unit": "all"},
            "all, no tuning units": {"per_unit": "all", "n_tuning": 0},
            "auto": {"per_unit": "auto"},
            "default": {"per_unit": "auto", "scope": "simultaneous"},
            "all at once, no tuning units": {"per_unit": "all", "scope": "simultaneous", "n_tuning": 0},
        }.items()
    ),
    *(
        Check(world.name, "rows as units", partial(rows_as_units, world), cheats=True)
        for world in (ALL_OR_NOTHING, SMALL_UNITS_ERR)
    ),
    Check(_COSTLY_SINGLES.name, "bill", partial(billed, _COSTLY_SINGLES), BILL_DELTA),
    Check(_COSTLY.name, "bill", partial(billed, _COSTLY), BILL_DELTA),
    Check(_COSTLY.name, "bill, rows as units", partial(billed, _COSTLY, as_rows=True), BILL_DELTA, True),
    Check("on the edge", "4 looks, as declared", partial(looking, declared=4, sizes=_FOUR_LOOKS)),
    Check(
        "on the edge", "30 looks, 1 declared", partial(looking, declared=1, sizes=_MANY_LOOKS), cheats=True
    ),
    Check(
        "on the edge", "30 looks, 2 declared", partial(looking, declared=2, sizes=_MANY_LOOKS), cheats=True
    ),
    Check("24% sick, then 40%", "stated prevalence", partial(at_prevalence, stated=True)),
    Check("24% sick, then 40%", "prevalence ignored", partial(at_prevalence, stated=False), cheats=True),
    Check("8 patterns on the edge", "default", partial(sharing_delta, risk=_flat_risk)),
    Check("8 patterns on the edge", "no tuning table", partial(sharing_delta, risk=_flat_risk, guided=False)),
    Check(
        "8 patterns on the edge",
        "δ by the tuning counts",
        partial(sharing_delta, risk=_flat_risk, shares_from="tuning"),
    ),
    *(
        Check(
            f"sorted, {n_confidences} confidences",
            name,
            partial(sorted_rows, n_confidences=n_confidences, **options),
        )
        for n_confidences in (1, 3, 10_000)
        for name, options in _DIVISIONS.items()
    ),
    Check(
        "sorted, 3 confidences",
        "split by position",
        partial(sorted_rows, n_confidences=3, by_position=True),
        cheats=True,
    ),
)


def print_power(repeats):
    print("| Curve | Units | Tuning units | one | all | auto |\n" + "|---" * 6 + "|")
    for world in usual_worlds():
        for n_units, n_tuning in ((30, 30), (60, 60), (100, 100), (100, 40), (100, 0), (300, 120)):
            draws = (
                partial(by_units, world, n_units=n_units, n_tuning=n_tuning, per_unit=each)
                for each in ("one", "all", "auto")
            )
            shares = [f"{Check(world.name, '', draw).run(repeats)[1]:.1%}" for draw in draws]
            print(f"| {world.name} | {n_units} | {n_tuning} |", " | ".join(shares), "|", flush=True)
    for guided, origin, shares in product(
        (True, False), ("tuning", "calibration"), ("equal", "by_size", "by_need")
    ):
        if guided or origin == "calibration":
            options = {"guided": guided, "shares_from": origin, "delta_shares": shares}
            draw = partial(sharing_delta, risk=lambda u: 0.001 + 0.495 * u**3.25, **options)
            print(f"{options}: {Check('', shares, draw).run(repeats)[1]:.1%} answered")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=2000, help="per claim")
    parser.add_argument("--cheat_repeats", type=int, default=400, help="per cheat")
    parser.add_argument("--power", action="store_true", help="instead, the share answered on usual worlds")
    args, surprises = parser.parse_args(), []
    if args.power:
        print_power(args.repeats)
        return 0
    print("| World | Method | False | Allowed | Answered | Holds |\n" + "|---" * 6 + "|")
    for check in CHECKS:
        rate, answered, holds = check.run(args.cheat_repeats if check.cheats else args.repeats)
        figures = f"{100 * rate:.1f} | {100 * check.allowed:.0f} | {100 * answered:.0f}"
        method = "Cheat: " * check.cheats + check.method
        print(f"| {check.world} | {method} | {figures} | {'yes' if holds else 'no'} |", flush=True)
        surprises += [f"{check.world}: {check.method}"] * (holds == check.cheats)
    print(f"\nUnexpected: {'; '.join(surprises)}" if surprises else "\nAll hold, and every cheat is caught.")
    return int(bool(surprises))


if __name__ == "__main__":
    sys.exit(main())
