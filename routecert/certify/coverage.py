"""RouteCert-Cov: split conformal prediction within each cell, answering on singletons."""

import math
from dataclasses import replace
from fractions import Fraction

from routecert.certify.bounds import conformal_threshold
from routecert.certify.entries import PatternEntry
from routecert.certify.outcomes import Outcomes, Problem
from routecert.certify.risk import Verdicts, blank_entry, fix_claim, outside_claim


def calibrate_sets(problem: Problem, calibration: Outcomes) -> Verdicts:
    claim = fix_claim(problem, [], len(calibration), ways=1)
    entries = []
    for cell in range(len(problem.cells)):
        entry = blank_entry(problem, cell, calibration)
        if cell in claim.cells:
            entries.append(_calibrate(entry, calibration.take(calibration.usable_rows(cell)), problem))
        else:
            entries.append(outside_claim(problem, entry, claim))
    return Verdicts(entries, claim)


def _calibrate(entry: PatternEntry, cases: Outcomes, problem: Problem) -> PatternEntry:
    a_min = problem.options.a_min
    miscoverage = Fraction(str(entry.alpha)) * Fraction(str(a_min or 1))
    threshold = conformal_threshold(1 - cases.target_probability, miscoverage)
    if math.isinf(threshold):
        fewest = math.ceil(1 / miscoverage) - 1
        reason = f"too few cases: {len(cases)}, and below {fewest} the set holds every class"
        return entry.declined(reason, fewest - len(cases))
    entry = replace(entry, status="certified", threshold=threshold)
    singleton = (cases.confidence >= entry.lowest_probability) & (cases.runner_up < entry.lowest_probability)
    if a_min is not None and singleton.mean() < a_min:
        return entry.declined(f"it answers {singleton.mean():.1%} of its cases, less than a_min of {a_min}")
    return replace(entry, n_answered=int(singleton.sum()), n_errors=int((singleton & cases.wrong).sum()))
