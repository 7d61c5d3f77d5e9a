"""The valid ways to let calibration data choose the policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from routecert.certify.bounds import error_free_cases
from routecert.certify.certifiers.base import Certifier
from routecert.certify.entries import PatternEntry, Verdicts, answered
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, PolicyOutcomes, random_division
from routecert.certify.procedures.claims import Claim, blank_entry, fix_claim, outside_claim
from routecert.certify.procedures.ladders import Ladder, best_single, climb
from routecert.certify.procedures.verdicts import judge


@dataclass(frozen=True)
class Candidate:
    """A member of the family with its verdicts. The guarantee holds whichever candidate is deployed."""

    position: int
    verdicts: Verdicts
    answered_fraction: float
    mean_cost: float


def choose(options: CertificationOptions, answers_and_costs: Sequence[tuple[float, float]]) -> int:
    """The position that serves the aim best, or comes nearest where none meets it."""

    def rank(position: int) -> tuple[float, ...]:
        share, cost = answers_and_costs[position]
        if options.min_answered is not None:
            return max(options.min_answered - share, 0), cost, -share
        return (0 if options.max_cost is None else max(cost - options.max_cost, 0)), -share, cost

    return min(range(len(answers_and_costs)), key=rank)


FamilyRule = Callable[[Certifier, CellIndex, Sequence[PolicyOutcomes]], list[Candidate]]


def _candidate(members: Sequence[PolicyOutcomes], position: int, verdicts: Verdicts) -> Candidate:
    calibration = members[position].calibration
    share = answered(verdicts.entries, calibration).mean()
    return Candidate(position, verdicts, float(share), float(calibration.cost.mean()))


def all_at_once(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    claim = fix_claim(index, [m.tuning for m in members], len(members[0].calibration), ways=len(members))
    return [
        _candidate(members, i, certifier.certify(index, member, claim)) for i, member in enumerate(members)
    ]


def in_sequence(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    claim = fix_claim(index, [m.tuning for m in members], len(members[0].calibration), ways=1)
    walks = [_walk(index, members, claim, cell) for cell in range(len(index.cells))]
    return [_candidate(members, i, Verdicts([walk[i] for walk in walks])) for i in range(len(members))]


def _walk(index: CellIndex, members: Sequence[PolicyOutcomes], claim: Claim, cell: int) -> list[PatternEntry]:
    """One cell's entry under each policy. The first failure ends the walk."""
    entries, failed = [], None
    for position, member in enumerate(members):
        entry = blank_entry(index, cell, member.calibration, claim.level)
        if cell not in claim.cells:
            entry = outside_claim(index, entry, claim)
        elif failed is not None:
            entry = entry.declined(f"the sequence stopped at policy {failed + 1}, which failed here")
        elif (ladder := _planned_test(member, cell, entry.alpha, claim.level)) is None:
            entry = entry.declined("left out of the sequence: too few tuning cases are answered here")
        else:
            sample = member.calibration.sample(cell)
            entry = judge(entry, climb(ladder, sample, entry.alpha, claim.level), sample)
            failed = None if entry.status == "certified" else position
        entries.append(entry)
    return entries


def _planned_test(member: PolicyOutcomes, cell: int, alpha: float, level: float) -> Ladder | None:
    """One cutoff, or None to skip a hopeless test. Even the cell's calibration count must not sway it."""
    if not len(member.tuning):
        return Ladder.single(member.answer_cutoff or 0.0)
    guide, scale = member.tuning.sample(cell), len(member.calibration) / len(member.tuning)
    if member.answer_cutoff is None:
        ladder = best_single(guide, round(len(guide) * scale), alpha, level)
    else:
        ladder = Ladder.single(member.answer_cutoff)
    return ladder if guide.counts(ladder.cutoffs)[1][0] * scale >= error_free_cases(alpha, level) else None


def select_then_certify(
    certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]
) -> list[Candidate]:
    options = index.options
    _, tested = random_division(len(members[0].calibration), options.selection_fraction, options.seed, 2)
    return [_select_without(certifier, index, members, tested, ways=1)]


def by_fold(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    options = index.options
    _, shuffled = random_division(len(members[0].calibration), 0, options.seed, 2)
    folds = np.array_split(shuffled, options.folds)
    return [_select_without(certifier, index, members, fold, ways=options.folds) for fold in folds]


def _select_without(
    certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes], tested: np.ndarray, ways: int
) -> Candidate:
    """Select a policy on every case but the `tested` rows of calibration, and certify it on those."""
    free = np.ones(len(members[0].calibration), dtype=np.bool_)
    free[tested] = False
    divided = [
        replace(m, tuning=m.tuning.joined(m.calibration.take(free)), calibration=m.calibration.take(~free))
        for m in members
    ]
    claims = [fix_claim(index, [member.tuning], len(tested), ways) for member in divided]
    best = choose(
        index.options, [_prospect(certifier, index, *pair) for pair in zip(divided, claims, strict=True)]
    )
    return _candidate(members, best, certifier.certify(index, divided[best], claims[best]))


def _prospect(
    certifier: Certifier, index: CellIndex, member: PolicyOutcomes, claim: Claim
) -> tuple[float, float]:
    """The share that a policy is likely to answer, and its mean cost, judged by its tuning cases."""
    n_guides, answers = max(len(member.tuning), 1), 0.0
    for cell in claim.cells:
        guide = member.tuning.sample(cell)
        share = len(guide) / n_guides
        size = round(share * len(member.calibration))
        answers += share * certifier.expected_share(
            guide, size, index.alpha(cell), claim.level, member.answer_cutoff
        )
    return answers, float(member.tuning.cost.sum()) / n_guides
