"""What every certifier shares: the cells, their shares of δ, the caps on misses, and the sentence."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from routecert.certify.bounds import error_free_cases
from routecert.certify.cells import CellRule
from routecert.certify.entries import MissEntry, PatternEntry, Verdicts
from routecert.certify.outcomes import CellIndex, Outcomes, PolicyOutcomes
from routecert.certify.procedures.claims import Claim, blank_entry, outside_claim
from routecert.certify.procedures.ladders import FloorDraws, Ladder, Rung, Sample, best_single, climb
from routecert.certify.procedures.misses import certify_miss, plausible_floors
from routecert.certify.procedures.verdicts import judge
from routecert.errors import InputError
from routecert.parts import Part

_FEW_CONFIDENCES = 10


@dataclass(frozen=True)
class CellEvidence:
    """All that a certifier knows of one cell.

    Attributes:
        entry: The cell's entry before any verdict, with its cap `alpha`.
        level: The cell's share of δ: the most chance that any of its tests passes falsely.
        cases: The calibration cases, which may only be tested.
        answer_cutoff: The confidence from which the policy itself answers, if it fixes one.
        floor: The lowest cutoff that the caps on misses allow.
        floors: Guesses at that floor from the guide cases.
        seed: For any random division.
        guide_cases: The cases that may shape the tests.
        undivided: The cell's calibration cases before a family took some to choose on, if it did.
    """

    entry: PatternEntry
    level: float
    cases: Outcomes
    answer_cutoff: float | None
    floor: float
    floors: FloorDraws | None
    seed: int
    guide_cases: Outcomes
    undivided: Sample | None

    @cached_property
    def guide(self) -> Sample:
        return Sample(self.guide_cases.confidence, self.guide_cases.wrong)

    @cached_property
    def tested(self) -> Sample:
        return Sample(self.cases.confidence, self.cases.wrong)

    def test(self, cutoff: float, level: float) -> Rung:
        """The exact binomial test of one cutoff, with its counts and whether it `passed`."""
        return climb(Ladder.single(cutoff), self.tested, self.entry.alpha, level)[0]

    def verdict(self, tests: Sequence[Rung], tested: Sample | None = None, share: float = 1) -> PatternEntry:
        """Certify the lowest cutoff that passed, or say why none did. `tested` is a `share` of the cases."""
        tested = self.tested if tested is None else tested
        whole = self.undivided or self.tested
        if len(tested) < len(whole):
            tests = self._confirmed(tests, whole)
        return self.below_floor(tests) or judge(self.entry, self.usable(tests), tested, share)

    def usable(self, tests: Sequence[Rung]) -> list[Rung]:
        """From the highest cutoff down, without the passes that the caps on misses forbid."""
        kept = (test for test in tests if test.cutoff >= self.floor or not test.passed)
        return sorted(kept, key=lambda test: -test.cutoff)

    def below_floor(self, tests: Sequence[Rung]) -> PatternEntry | None:
        """The verdict if cutoffs passed, and the caps on misses forbid them all."""
        passed = [test.cutoff for test in tests if test.passed]
        if passed and max(passed) < self.floor:
            reason = f"the cap on misses needs a cutoff of {self.floor:.4f}, and none that high passed"
            return self.entry.declined(reason)
        return None

    def _confirmed(self, tests: Sequence[Rung], whole: Sample) -> Sequence[Rung]:
        """With few distinct confidences, a cutoff must pass on the undivided cases too.

        Few samples are then possible, so one seed's divisions of them could be lucky too often.
        """
        if len(np.unique(whole.confidence)) > _FEW_CONFIDENCES:
            return tests
        confirmed = []
        for test in tests:
            (again,) = climb(Ladder.single(test.cutoff), whole, self.entry.alpha, self.level)
            confirmed.append(again if test.passed and not again.passed else test)
        return confirmed


class Certifier(Part):
    """Decides from which confidence each cell answers. A subclass gives `certify_cell`."""

    kind: ClassVar[str] = "risk"  # the guarantee that it proves; `cov` gives prediction sets
    has_delta: ClassVar[bool] = True
    tests_units: ClassVar[bool] = False  # it takes every case of a unit, and so no independent cases
    tests_once: ClassVar[bool] = False  # its cutoff faces a single test, so the bound itself holds

    @abstractmethod
    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        """The verdict. With probability 1 − `cell.level`, it must decline or keep the entry's cap."""

    def expected_share(
        self, guide: Sample, n: int, alpha: float, level: float, cutoff: float | None
    ) -> float:
        """The share of a cell that is likely to be answered once n cases are tested. It picks a policy."""
        return best_single(guide, n, alpha, level, cutoff).expected

    def expected_answers(self, index: CellIndex, cases: PolicyOutcomes, claim: Claim) -> float:
        """The share of all cases that a policy is likely to answer, judged by its tuning cases."""
        answers = 0.0
        for cell in claim.cells:
            guide = cases.tuning.sample(cell)
            share = len(guide) / max(len(cases.tuning), 1)
            size = round(share * cases.calibration.n_units)
            answers += share * self.expected_share(
                guide, size, index.alpha(cell), claim.level_of(cell), cases.answer_cutoff
            )
        return answers

    def certify(self, index: CellIndex, cases: PolicyOutcomes, claim: Claim) -> Verdicts:
        independent = cases.calibration.one_per_unit()
        misses = [
            certify_miss(index, name, independent, claim.miss_level) for name in index.options.miss_limits
        ]
        entries = [self._entry(index, cases, claim, cell, misses) for cell in range(len(index.cells))]
        return Verdicts(entries, misses)

    def _entry(
        self, index: CellIndex, cases: PolicyOutcomes, claim: Claim, cell: int, misses: Sequence[MissEntry]
    ) -> PatternEntry:
        tested, level = cases.calibration, claim.level_of(cell)
        blank = blank_entry(index, cell, tested, level if self.has_delta else None)
        if cell not in claim.cells:
            return outside_claim(index, blank, claim, len(tested.usable_rows(cell)))
        # An answer of the capped class itself misses none of its cases.
        misses = [miss for miss in misses if miss.true_class != blank.emitted_class]
        for miss in misses:
            if miss.floor is None:
                return blank.declined(
                    f"the cap on missed {miss.true_class} needs {error_free_cases(miss.cap, miss.level)} "
                    f"calibration cases of that class, and there are {miss.n_cases}"
                )
        floor = max((miss.floor or 0.0 for miss in misses), default=0.0)
        capped = [miss.true_class for miss in misses]
        evidence = CellEvidence(
            blank,
            level,
            tested.of_cell(cell),
            cases.answer_cutoff,
            floor,
            plausible_floors(index, capped, cases.tuning, tested.n_units, claim.miss_level),
            index.options.seed,
            cases.tuning.of_cell(cell),
            None if cases.undivided is None else cases.undivided.sample(cell),
        )
        entry = self.certify_cell(evidence)
        is_entry = isinstance(entry, PatternEntry) and entry.title == blank.title
        if not is_entry or entry.alpha != blank.alpha or (floor and entry.lowest_probability < floor):
            raise InputError(
                f"{type(self).__name__}.certify_cell gave no entry for {blank.title} that keeps its caps. "
                "Return `cell.verdict(tests)`."
            )
        return entry

    def claims(self, cell_rule: CellRule, target: str, probability: float) -> list[str]:
        """What it guarantees, in sentences of one claim each."""
        options, cell = cell_rule.options, cell_rule.noun
        where = "Over the pool of all patterns" if cell_rule.is_baseline else f"At each {cell}"
        answers = "the answers of each class" if options.class_alpha else "the answers"
        claims = [f"{where}, at most {percent(options.alpha)} of {answers} disagree with {target}."]
        claims += [
            f"For an answer of {c}, that cap is {percent(cap)}." for c, cap in options.class_alpha.items()
        ]
        if options.audit_cap is not None:
            claims.append(f"At most {percent(options.audit_cap)} disagree with the true label.")
        claims += [
            f"At most {percent(cap)} of the cases whose true class is {name} get a wrong answer."
            for name, cap in options.miss_limits.items()
        ]
        subject = "This holds" if len(claims) == 1 else "These caps hold"
        scope = (
            f" for every {cell} at once," if options.is_simultaneous else f" for any one {cell} on its own,"
        )
        if not options.is_simultaneous and len(claims) > 1:
            subject = "Each cap is a separate claim, which holds"
        sample = f"the calibration {'and audit ' * (options.audit_cap is not None)}cases"
        chance = f"with probability at least {percent(probability)} over {sample}"
        return [*claims, f"{subject}{scope * (not cell_rule.is_baseline)} {chance}."]


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"
