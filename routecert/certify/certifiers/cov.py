"""RouteCert-Cov: split conformal prediction within each cell, answering on singletons."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from routecert.certify.bounds import conformal_threshold
from routecert.certify.cells import CellRule
from routecert.certify.certifiers.base import CellEvidence, Certifier, percent
from routecert.certify.entries import PatternEntry
from routecert.certify.outcomes import Outcomes
from routecert.ranges import AboveZeroToOne


class Cov(Certifier):
    """Coverage on average over calibration samples, and so with no δ."""

    name = kind = "cov"
    has_delta = False
    a_min: AboveZeroToOne | None = None

    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        entry, cases, a_min = cell.entry, cell.cases, self.a_min
        miscoverage = Fraction(str(entry.alpha)) * Fraction(str(a_min or 1))
        threshold = conformal_threshold(1 - cases.target_probability, miscoverage)
        if math.isinf(threshold):
            fewest = math.ceil(1 / miscoverage) - 1
            reason = f"too few cases: {len(cases)}, and below {fewest} the set holds every class"
            return entry.declined(reason, fewest - len(cases))
        entry = replace(entry, status="certified", threshold=threshold)
        singleton = _singletons(entry, cases)
        if a_min is not None and len(guide := cell.guide_cases):
            # A gate that read calibration's threshold would keep just the draws whose sets are too small.
            scores = 1 - guide.target_probability
            own_threshold = min(conformal_threshold(scores, miscoverage), float(scores.max()))
            if (share := _singletons(replace(entry, threshold=own_threshold), guide).mean()) < a_min:
                return entry.declined(
                    f"it answers {share:.1%} of its tuning cases, less than a_min of {a_min}"
                )
        return replace(entry, n_answered=int(singleton.sum()), n_errors=int((singleton & cases.wrong).sum()))

    def claims(self, cell_rule: CellRule, target: str, probability: float) -> list[str]:
        alpha = cell_rule.options.alpha
        where = "Over the pool of all patterns" if cell_rule.is_baseline else f"At each {cell_rule.noun}"
        coverage = percent(1 - alpha * (self.a_min or 1))
        claims = [f"{where}, the prediction set holds {target} at least {coverage} of the time."]
        if self.a_min is not None:
            claims.append(
                f"If it answers at least {percent(self.a_min)} of its cases, at most {percent(alpha)} of the "
                "answers disagree."
            )
        return [*claims, "This holds on average over calibration samples."]


def _singletons(entry: PatternEntry, cases: Outcomes) -> NDArray[np.bool_]:
    lowest = entry.lowest_probability
    return (cases.confidence >= lowest) & (cases.runner_up < lowest)
