"""The valid ways to let calibration data choose the policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from routecert.certify.bounds import error_free_cases
from routecert.certify.certifiers.base import Certifier
from routecert.certify.draws import Purpose, Rows, divided, shuffled
from routecert.certify.entries import PatternEntry, Verdicts, answered
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, PolicyOutcomes
from routecert.certify.procedures.claims import (
    Claim,
    blank_entry,
    claim_by_counts,
    claim_by_guides,
    outside_claim,
    uses_counts,
)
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
    share = calibration.mean(answered(verdicts.entries, calibration))
    return Candidate(position, verdicts, share, calibration.mean(calibration.cost))


def all_at_once(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    ways = len(members)
    if uses_counts(index) and not certifier.tests_units:
        claims = [claim_by_counts(index, member, ways) for member in members]
    else:
        guides = [member.tuning for member in members]
        claims = [claim_by_guides(index, guides, members[0].calibration.n_units, ways)] * ways
    return [_candidate(members, i, certifier.certify(index, members[i], claims[i])) for i in range(ways)]


def in_sequence(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    # A cell keeps one level through the walk, and its count under one policy tells of another's errors.
    claim = claim_by_guides(index, [m.tuning for m in members], len(members[0].calibration), ways=1)
    walks = [_walk(index, members, claim, cell) for cell in range(len(index.cells))]
    return [_candidate(members, i, Verdicts([walk[i] for walk in walks])) for i in range(len(members))]


def _walk(index: CellIndex, members: Sequence[PolicyOutcomes], claim: Claim, cell: int) -> list[PatternEntry]:
    """One cell's entry under each policy. The first failure ends the walk."""
    entries, failed, level = [], None, claim.level_of(cell)
    for position, member in enumerate(members):
        entry = blank_entry(index, cell, member.calibration, level)
        if cell not in claim.cells:
            entry = outside_claim(index, entry, claim, entry.n_routed)
        elif failed is not None:
            entry = entry.declined(f"the sequence stopped at policy {failed + 1}, which failed here")
        elif (ladder := _planned_test(member, cell, entry.alpha, level)) is None:
            entry = entry.declined("left out of the sequence: too few tuning cases are answered here")
        else:
            sample = member.calibration.sample(cell)
            entry = judge(entry, climb(ladder, sample, entry.alpha, level), sample)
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
    _, tested = divided(_shuffled(index, members), index.options.selection_fraction)
    return [_select_without(certifier, index, members, tested, ways=1)]


def by_fold(certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes]) -> list[Candidate]:
    options = index.options
    folds = np.array_split(_shuffled(index, members), options.folds)
    return [_select_without(certifier, index, members, fold, ways=options.folds) for fold in folds]


def _shuffled(index: CellIndex, members: Sequence[PolicyOutcomes]) -> Rows:
    return shuffled([m.calibration for m in members], index.options.seed, Purpose.SELECTION)


def _select_without(
    certifier: Certifier, index: CellIndex, members: Sequence[PolicyOutcomes], tested: Rows, ways: int
) -> Candidate:
    """Select a policy on every case but the `tested` rows of calibration, and certify it on those."""
    free = np.ones(len(members[0].calibration), dtype=np.bool_)
    free[tested] = False
    parted = [
        replace(
            member,
            tuning=member.tuning.joined(member.calibration.take(free)),
            calibration=member.calibration.take(~free),
            undivided=member.calibration,
        )
        for member in members
    ]
    # Of the tested cases, only their number may sway the selection.
    claims = [claim_by_guides(index, [member.tuning], len(tested), ways) for member in parted]
    prospects = [
        (
            certifier.expected_answers(index, member, claim),
            np.nan_to_num(member.tuning.mean(member.tuning.cost)),
        )
        for member, claim in zip(parted, claims, strict=True)
    ]
    best = choose(index.options, prospects)
    claim = claim_by_counts(index, parted[best], ways) if uses_counts(index) else claims[best]
    return _candidate(members, best, certifier.certify(index, parted[best], claim))
