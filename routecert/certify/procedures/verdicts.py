"""From a cell's tests to its entry: the cutoff that it answers from, or why it declines."""

import math
from collections.abc import Sequence

from routecert.certify.bounds import cases_at_rate, error_free_cases, upper_bound
from routecert.certify.entries import PatternEntry
from routecert.certify.procedures.ladders import Rung, Sample

NO_CONFIDENCE = "no finite confidence for any of its cases, as a guard on their inputs or the model failed"


def judge(
    entry: PatternEntry, rungs: Sequence[Rung], sample: Sample, tested_share: float = 1
) -> PatternEntry:
    """Certify the lowest cutoff that passed, or say why none did and what is lacking."""
    for rung in reversed(rungs):
        if rung.passed:
            return entry.certified(rung, upper_bound(rung.n_errors, rung.n_answered, rung.level))
    assert entry.level is not None
    fewest = error_free_cases(entry.alpha, entry.level)
    if entry.n_routed and not len(sample) and tested_share == 1:
        return entry.declined(NO_CONFIDENCE)
    if len(sample) < fewest:
        lacking = max(1, math.ceil(fewest / tested_share - 1e-9) - round(len(sample) / tested_share))
        reason = f"too few cases: {len(sample)} to test, and even with no error it takes {fewest}"
        return entry.declined(reason, lacking)
    tried = [rung for rung in rungs if rung.level and rung.n_answered]
    if not tried:
        return entry.declined("no calibration case reached the cutoff")
    closest = min(tried, key=lambda rung: upper_bound(rung.n_errors, rung.n_answered, rung.level))
    rate = closest.n_errors / closest.n_answered
    found = f"{closest.n_errors} of {closest.n_answered} answers wrong at the closest cutoff tested"
    needed = cases_at_rate(rate, entry.alpha, closest.level)
    if needed is None:
        return entry.declined(f"too many errors: {found}, and more cases at that rate would not help")
    bound = upper_bound(closest.n_errors, closest.n_answered, closest.level)
    lacking = math.ceil((needed - closest.n_answered) * entry.n_routed / closest.n_answered)
    return entry.declined(f"not enough evidence: {found}, a bound of {bound:.3f}", max(lacking, 1))
