"""Risk for a random case of a new unit, from all the cases of the calibration units."""

from dataclasses import replace

from routecert.certify.certifiers.base import CellEvidence, Certifier
from routecert.certify.draws import Purpose, divided, seeded_by
from routecert.certify.entries import PatternEntry, Verdicts
from routecert.certify.options import StartCount
from routecert.certify.outcomes import CellIndex, PolicyOutcomes
from routecert.certify.procedures.betting import UnitSample, design_bets, judge_bets
from routecert.certify.procedures.claims import Claim
from routecert.certify.procedures.verdicts import NO_CONFIDENCE

_FEWEST_GUIDES = 5  # units
_SELF_GUIDED_FROM = 40
_SELF_GUIDING_SHARE = 0.2


class UnitRisk(Certifier):
    """Climbs a ladder of cutoffs as `Risk` does, with a bet on each unit in place of the binomial test."""

    tests_units = True
    n_starts: StartCount = 3

    def certify(self, index: CellIndex, cases: PolicyOutcomes, claim: Claim) -> Verdicts:
        verdicts = super().certify(index, cases, claim)
        # Outside the claim, what is lacking was counted as if each case were a unit.
        entries = [
            entry if cell in claim.cells else replace(entry, n_missing=None)
            for cell, entry in enumerate(verdicts.entries)
        ]
        return replace(verdicts, entries=entries)

    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        if cell.entry.n_routed and not len(cell.cases):
            return cell.entry.declined(NO_CONFIDENCE)
        guide, tested = UnitSample.of(cell.guide_cases), UnitSample.of(cell.cases)
        n_units, alpha = len(tested), cell.entry.alpha
        if len(guide) < _FEWEST_GUIDES and n_units >= _SELF_GUIDED_FROM:
            _, random = seeded_by([cell.cases], cell.seed, Purpose.GUIDES, by_unit=True)
            guide, tested = map(tested.take, divided(random.permutation(n_units), _SELF_GUIDING_SHARE))
        bets = design_bets(
            guide, len(tested), alpha, cell.level, self.n_starts, cell.answer_cutoff, cell.floors
        )
        rungs = bets.climb(tested, alpha, cell.level)
        return cell.below_floor(rungs) or judge_bets(cell.entry, cell.usable(rungs), bets, tested, n_units)

    def expected_answers(self, index: CellIndex, cases: PolicyOutcomes, claim: Claim) -> float:
        answers, n_guides = 0.0, cases.tuning.n_units
        for cell in claim.cells:
            guide = UnitSample.of(cases.tuning.of_cell(cell))
            n = round(len(guide) * cases.calibration.n_units / n_guides)
            bets = design_bets(guide, n, index.alpha(cell), claim.level_of(cell), 1, cases.answer_cutoff)
            answers += guide.shares(0.0)[1].sum() / n_guides * bets.ladder.expected
        return answers
