"""Caps on the share of a true class that is declined.

Calibration chose the cutoffs on which that share depends, so the test takes the evaluation cases.
"""

from collections.abc import Sequence

from routecert.certify.bounds import upper_bound
from routecert.certify.entries import DeclineEntry, PatternEntry, answered
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.errors import InputError


def certify_declines(
    index: CellIndex, entries: Sequence[PatternEntry], evaluation: Outcomes
) -> tuple[Sequence[PatternEntry], list[DeclineEntry]]:
    """The entries, which all decline if a cap fails, and each cap's test."""
    options, cases, tests = index.options, evaluation.one_per_unit(), []
    if options.decline_cap and not len(cases):
        raise InputError(
            "decline_cap is tested on evaluation cases, and there are none. Give some, or drop it."
        )
    for name, cap in options.decline_cap.items():
        declined = ~answered(entries, cases)[cases.label == index.classes.index(name)]
        level, n = options.spendable(options.delta) / len(options.decline_cap), int(declined.sum())
        tests.append(DeclineEntry(name, cap, len(declined), n, upper_bound(n, len(declined), level)))
    for test in (test for test in tests if test.bound > test.cap):
        reason = (
            f"the cap on declines fails: {test.n_declined} of {test.n_cases} evaluation cases of "
            f"{test.true_class} would decline, a bound of {test.bound:.3f} against {test.cap:g}"
        )
        entries = [entry if entry.status == "declined" else entry.declined(reason) for entry in entries]
    return entries, tests
