"""The baseline with no test. The pooled baseline is Risk with one cell."""

from dataclasses import replace

import numpy as np

from routecert.certify.cells import CellRule
from routecert.certify.certifiers.base import CellEvidence, Certifier, percent
from routecert.certify.entries import PatternEntry, Verdicts
from routecert.certify.outcomes import CellIndex, PolicyOutcomes
from routecert.certify.procedures.claims import Claim
from routecert.certify.procedures.ladders import grid


class GlobalCutoff(Certifier):
    """The lowest cutoff whose observed error over all patterns is at most α."""

    has_delta = False

    def certify(self, index: CellIndex, cases: PolicyOutcomes, claim: Claim) -> Verdicts:
        return super().certify(index, cases, replace(claim, cells=range(len(index.cells))))

    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        cutoffs = grid(cell.tested, 10**6)
        errors, answers = cell.tested.counts(cutoffs)
        within = np.flatnonzero((errors <= cell.entry.alpha * answers) & (answers > 0))
        if not len(within):
            return cell.entry.declined("the observed error is above α at every cutoff")
        cutoff, k, n = (column[within[-1]].item() for column in (cutoffs, errors, answers))
        return replace(cell.entry, status="untested", cutoff=cutoff, n_answered=n, n_errors=k)

    def claims(self, cell_rule: CellRule, target: str, probability: float) -> list[str]:
        cap = percent(cell_rule.options.alpha)
        return [
            "This baseline guarantees nothing.",
            f"Its one cutoff only kept the observed disagreement with {target} within {cap}.",
        ]
