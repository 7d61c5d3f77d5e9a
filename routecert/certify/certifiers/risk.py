"""RouteCert-Risk: a cap on the error among each cell's answers, by our test or by the paper's."""

from routecert.certify.bounds import error_free_cases
from routecert.certify.certifiers.base import CellEvidence, Certifier
from routecert.certify.draws import Purpose, divided, shuffled
from routecert.certify.entries import PatternEntry
from routecert.certify.options import CertificationOptions, StartCount
from routecert.certify.procedures.ladders import (
    Ladder,
    Sample,
    best_single,
    climb,
    ranked_ladder,
    tuned_ladder,
)
from routecert.ranges import Share, Whole

_FEWEST_GUIDES = 15  # fewer tuning cases say too little about a cell
_SELF_GUIDED_FROM = 200  # from here, an unguided cell does better by giving up some cases as guides
_SELF_GUIDING_SHARE = 0.2


class Risk(Certifier):
    """Climbs a ladder of cutoffs on all of calibration, from starts that the guide cases chose."""

    name = "risk"
    n_starts: StartCount = 3
    confidence_weight: Whole = CertificationOptions.confidence_weight

    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        if not self.tests_once and len(cell.cases) < min(
            error_free_cases(cell.entry.alpha, cell.level), _SELF_GUIDED_FROM
        ):
            return cell.verdict([])  # no cutoff can pass, and a table may have thousands of such cells
        if cell.answer_cutoff is None:
            ladder, tested, share = self._design(cell)
        else:
            ladder, tested, share = Ladder.single(cell.answer_cutoff), cell.tested, 1.0
        return cell.verdict(climb(ladder, tested, cell.entry.alpha, cell.level), tested, share)

    def expected_share(
        self, guide: Sample, n: int, alpha: float, level: float, cutoff: float | None
    ) -> float:
        if cutoff is None and not self.tests_once:
            return tuned_ladder(guide, n, alpha, level, n_starts=1).expected
        return super().expected_share(guide, n, alpha, level, cutoff)

    def _design(self, cell: CellEvidence) -> tuple[Ladder, Sample, float]:
        """The ladder, the cases to climb it on, and their share of the cell."""
        guide, tested, share, alpha = cell.guide, cell.tested, 1.0, cell.entry.alpha
        if len(guide) < _FEWEST_GUIDES:
            if len(tested) < _SELF_GUIDED_FROM:
                return ranked_ladder(tested, alpha, cell.level), tested, share
            guide, tested, share = _divided(cell, _SELF_GUIDING_SHARE)
        ladder = tuned_ladder(
            guide, len(tested), alpha, cell.level, self.n_starts, cell.floors, self.confidence_weight
        )
        return ladder, tested, share


class SplitRisk(Risk):
    """The paper's rule: choose one cutoff on a part of calibration, and test it on the rest."""

    tests_once = True
    split_fraction: Share = 0.3

    def _design(self, cell: CellEvidence) -> tuple[Ladder, Sample, float]:
        guide, tested, share = _divided(cell, self.split_fraction)
        ladder = best_single(guide, len(tested), cell.entry.alpha, cell.level, floors=cell.floors)
        return ladder, tested, share


def _divided(cell: CellEvidence, guiding: float) -> tuple[Sample, Sample, float]:
    rows = shuffled([cell.cases], cell.seed, Purpose.GUIDES)
    guide, tested = map(cell.tested.take, divided(rows, guiding))
    return guide, tested, 1 - guiding
