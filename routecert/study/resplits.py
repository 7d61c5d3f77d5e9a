"""Redraws the calibration and evaluation roles, and certifies each draw."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate, CertificationOptions, certify
from routecert.certify.certification import independent_sample
from routecert.errors import InputError
from routecert.progress import bar
from routecert.splits import POPULATION_ROLES
from routecert.store.formats import Stored
from routecert.study.true_classes import ClassOutcome, class_outcomes, summed

SIGNIFICANCE = 0.05
MAX_RESPLITS = 100_000
Metrics = Mapping[str, Any]  # the fields of a certificate's `evaluation`


@dataclass(frozen=True)
class PatternTally:
    """One pattern or cell over many draws. The counts are totals.

    Attributes:
        name: The pattern, or the certificate's cell.
        cap: The cap that its risk is compared with.
        n_certified: The draws that certified it, or None if it has no verdict of its own.
        n_routed: The evaluation cases that ended here.
        n_answered: Those that were answered.
        risks: Its evaluation risk in each draw in which it answered.
        n_significant: The draws whose excess over the cap an exact one-sided test finds at 5%. A mere
            excess is often evaluation noise, and no violation of the guarantee.
    """

    name: str
    cap: float
    n_certified: int | None
    n_routed: int
    n_answered: int
    risks: Sequence[float]
    n_significant: int

    @property
    def mean_risk(self) -> float | None:
        return mean(self.risks)

    @property
    def n_excess(self) -> int:
        return sum(risk > self.cap for risk in self.risks)


@dataclass(frozen=True)
class Resplits(Stored):
    """One certifier over many draws.

    Attributes:
        options: The certifier.
        draws: The evaluation metrics of each draw.
        patterns: By terminal pattern, whatever the certifier's cells.
        cells: By entry of the certificate, where those are not the terminal patterns.
        true_classes: Totals over the draws, where there are labels.
    """

    options: CertificationOptions
    draws: Sequence[Metrics]
    patterns: Sequence[PatternTally]
    cells: Sequence[PatternTally]
    true_classes: Sequence[ClassOutcome]

    @property
    def mean(self) -> dict[str, Any]:
        return summarise(self.draws, mean)

    @property
    def std(self) -> dict[str, Any]:
        return summarise(self.draws, std)

    @property
    def worst_pattern(self) -> PatternTally | None:
        """The highest mean risk. The mean of each draw's worst risk is higher, as it also picks up noise."""
        answering = [tally for tally in self.patterns if tally.risks]
        return max(answering, key=lambda tally: tally.mean_risk or 0, default=None)

    @classmethod
    def join(cls, parts: Sequence["Resplits"]) -> "Resplits":
        return cls(
            parts[0].options,
            [draw for part in parts for draw in part.draws],
            _totals(tally for part in parts for tally in part.patterns),
            _totals(tally for part in parts for tally in part.cells),
            summed(outcome for part in parts for outcome in part.true_classes),
        )

    def to_json(self) -> dict[str, Any]:
        def with_rates(tally: PatternTally) -> dict[str, Any]:
            n_draws = len(self.draws)
            return {
                "name": tally.name,
                "certified_fraction": None if tally.n_certified is None else tally.n_certified / n_draws,
                "mean_risk": tally.mean_risk,
                "excess_fraction": tally.n_excess / n_draws,
                "significant_excess_fraction": tally.n_significant / n_draws,
                **asdict(tally),
            }

        worst = self.worst_pattern
        return {
            "mean": self.mean,
            "std": self.std,
            "worst_pattern": worst and {"name": worst.name, "mean_risk": worst.mean_risk},
            "options": self.options.to_json(),
            "patterns": list(map(with_rates, self.patterns)),
            "cells": list(map(with_rates, self.cells)),
            "true_classes": list(map(asdict, self.true_classes)),
            "draws": list(self.draws),
        }


def resplit(
    family: Sequence[RoutedCases], options: CertificationOptions, *, n_resplits: int = 50, seed: int = 0
) -> Resplits:
    """Certify and evaluate `n_resplits` new divisions of the held-out cases.

    The draws depend only on the cases' ids and on `seed`, so certifiers and training seeds that share
    their held-out cases are compared on the same draws.

    Args:
        family: As for `certify`. The tuning and unseen roles stay as they are.
        options: The certifier.
        n_resplits: The number of draws.
        seed: Seeds the draws.
    """
    check_draws(n_resplits, seed)
    if not (family[0].role == "evaluation").any():
        raise InputError("No routed case has the evaluation role, so there is nothing to redraw. Add one.")
    draws, roles = [], redrawn_roles(family[0], n_resplits, seed)
    for role in bar("Resplits", roles, unit="draw", total=n_resplits):
        redrawn = [replace(cases, role=role) for cases in family]
        certificate = certify(redrawn, replace(options, bill_delta=None))
        draws.append(_one_draw(options, certificate, redrawn[certificate.policy_index].of_role("evaluation")))
    return Resplits.join(draws)


def check_draws(n_resplits: int, seed: int) -> None:
    if not 1 <= n_resplits <= MAX_RESPLITS:
        raise InputError(f"The number of resplits is {n_resplits}. Give 1 or more, up to {MAX_RESPLITS:,}.")
    if seed < 0:
        raise InputError(f"The seed of the resplits is {seed}. Give 0 or more.")


def redrawn_roles(cases: RoutedCases, n_resplits: int, seed: int) -> Iterator[NDArray[np.str_]]:
    """Assign the calibration, audit and evaluation roles anew, each to as many units as it had.

    Where the certificate covers these units only, its population is their cases, so cases are assigned.
    """
    pool = np.flatnonzero(np.isin(cases.role, POPULATION_ROLES))
    keys = cases.unit if cases.population.kind == "new_units" else cases.case_id
    _, first, which = np.unique(keys[pool], return_index=True, return_inverse=True)
    # RandomState's stream, unlike Generator's, is frozen across versions of NumPy.
    random = np.random.RandomState(np.random.PCG64(seed))
    for _ in range(n_resplits):
        role = cases.role.copy()
        role[pool] = random.permutation(cases.role[pool][first])[which]
        yield role


def mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def std(values: Sequence[float]) -> float | None:
    return statistics.stdev(map(float, values)) if len(values) > 1 else None


def summarise(rows: Sequence[Metrics], statistic: Callable[[list[float]], float | None]) -> dict[str, Any]:
    """A statistic of each metric, over the rows in which it is defined."""
    return {
        name: summarise([row[name] for row in rows], statistic)
        if isinstance(value, Mapping)
        else statistic([row[name] for row in rows if row[name] is not None])
        for name, value in rows[0].items()
    }


def _one_draw(options: CertificationOptions, certificate: Certificate, cases: RoutedCases) -> Resplits:
    cases = independent_sample(cases, options)
    answered = certificate.answers(cases)
    target = cases.label if options.targets_label else cases.reference
    judged = answered & (target != NO_TARGET)
    terminals, which = np.unique(cases.terminal, return_inverse=True)
    groups = (which, which[answered], which[judged], which[judged & (cases.prediction != target)])
    counts = zip(*(np.bincount(rows, minlength=len(terminals)).tolist() for rows in groups), strict=True)
    by_pattern = dict(zip(map(cases.task.pattern_name, terminals.tolist()), counts, strict=True))
    certified = {entry.title: int(entry.status == "certified") for entry in certificate.patterns}
    cells = []
    if plain := certificate.cell_rule.is_pattern and not options.class_alpha:
        by_pattern |= {name: (0, 0, 0, 0) for name in certified if name not in by_pattern}
    by_cell = [] if plain else zip(certificate.patterns, certificate.counts(cases), strict=True)
    for entry, own in by_cell:
        n_routed, n_answered, n_errors = own.n_routed, own.n_answered, own.n_errors
        of_cell = (n_routed, n_answered, n_answered, n_errors)
        cells.append(_tally(entry.title, entry.alpha, certified[entry.title], of_cell))
    cap = max(map(options.alpha_of, cases.task.classes))
    patterns = [
        _tally(name, cap, certified.get(name, 0) if plain else None, of_pattern)
        for name, of_pattern in by_pattern.items()
    ]
    return Resplits(options, [certificate.evaluation], patterns, cells, class_outcomes(cases, answered))


def _tally(name: str, cap: float, certified: int | None, counts: Sequence[int]) -> PatternTally:
    n_routed, n_answered, n_judged, n_errors = counts
    significant = n_errors > 0 and special.bdtrc(n_errors - 1, n_judged, cap) <= SIGNIFICANCE
    risks = [n_errors / n_judged] if n_judged else []
    return PatternTally(name, cap, certified, n_routed, n_answered, risks, int(significant))


def _totals(tallies: Iterable[PatternTally]) -> list[PatternTally]:
    by_name: dict[str, list[PatternTally]] = {}
    for tally in tallies:
        by_name.setdefault(tally.name, []).append(tally)
    return [
        PatternTally(
            name,
            parts[0].cap,
            None if parts[0].n_certified is None else sum(part.n_certified or 0 for part in parts),
            sum(part.n_routed for part in parts),
            sum(part.n_answered for part in parts),
            [risk for part in parts for risk in part.risks],
            sum(part.n_significant for part in parts),
        )
        for name, parts in by_name.items()
    ]
