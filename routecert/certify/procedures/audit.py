"""From agreement with the reference model to true labels, by auditing the cases that a cell answers."""

from dataclasses import replace

from routecert.certify.bounds import cases_at_rate, upper_bound
from routecert.certify.entries import Audit, PatternEntry, Verdicts, answered
from routecert.certify.outcomes import CellIndex, Outcomes


def audit_cells(index: CellIndex, verdicts: Verdicts, cases: Outcomes, tested_once: bool) -> Verdicts:
    """Decline each cell whose reference risk and audited reference error add up to more than the cap."""
    options = index.options
    # The audit cases are independent of calibration, so only the cells that passed need share δ′.
    n_certified = sum(entry.status == "certified" for entry in verdicts.entries)
    level = options.spendable(options.audit_delta) / (max(n_certified, 1) if options.is_simultaneous else 1)
    answers = cases.take(answered(verdicts.entries, cases))
    entries = [
        _audit(index, entry, answers.take(answers.usable_rows(cell)), level, tested_once)
        if entry.status == "certified"
        else entry
        for cell, entry in enumerate(verdicts.entries)
    ]
    return replace(verdicts, entries=entries)


def _audit(
    index: CellIndex, entry: PatternEntry, answers: Outcomes, level: float, tested_once: bool
) -> PatternEntry:
    cap = index.options.audit_cap
    assert cap is not None
    assert entry.risk_bound is not None
    # A bound at a cutoff that the same cases selected is no 1 − δ bound.
    reference_risk = entry.risk_bound if tested_once else entry.alpha
    n, n_errors = len(answers), int((answers.reference != answers.label).sum())
    error_bound = upper_bound(n_errors, n, level)
    entry = replace(entry, audit=Audit(n, n_errors, level, error_bound, reference_risk + error_bound))
    if reference_risk + error_bound <= cap:
        return entry
    reason = (
        f"audit: the reference model is wrong on {n_errors} of {n} answers, so the true-label bound is "
        f"{reference_risk:.3f} + {error_bound:.3f}, above {cap}"
    )
    needed = cases_at_rate(n_errors / max(n, 1), cap - reference_risk, level)
    if needed:
        reason += f"; a fresh audit would need about {needed} answers"
    return entry.declined(reason)
