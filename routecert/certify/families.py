"""The valid ways to let calibration data choose the policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from routecert.certify.bounds import error_free_cases
from routecert.certify.entries import PatternEntry, answered
from routecert.certify.ladders import Ladder, best_single, climb
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import Member, Outcomes, Problem, random_division
from routecert.certify.risk import (
    Claim,
    Trial,
    Verdicts,
    blank_entry,
    certify_cells,
    expected_answers,
    fix_claim,
    judge,
    outside_claim,
)


@dataclass(frozen=True)
class Candidate:
    """A member of the family with its verdicts. The guarantee holds whichever candidate is deployed."""

    index: int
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


def candidates(problem: Problem, members: Sequence[Member]) -> list[Candidate]:
    return [
        candidate(members, index, verdicts)
        for index, verdicts in _CERTIFIERS[problem.options.family](problem, members)
    ]


def candidate(members: Sequence[Member], index: int, verdicts: Verdicts) -> Candidate:
    calibration = members[index].calibration
    share = answered(verdicts.entries, calibration).mean()
    return Candidate(index, verdicts, float(share), float(calibration.cost.mean()))


def _all_at_once(problem: Problem, members: Sequence[Member]) -> list[tuple[int, Verdicts]]:
    claim = fix_claim(problem, [m.tuning for m in members], len(members[0].calibration), ways=len(members))
    trials = (Trial(member.tuning, member.calibration, member.answer_cutoff) for member in members)
    return [(index, certify_cells(problem, trial, claim)) for index, trial in enumerate(trials)]


def _in_sequence(problem: Problem, members: Sequence[Member]) -> list[tuple[int, Verdicts]]:
    claim = fix_claim(problem, [m.tuning for m in members], len(members[0].calibration), ways=1)
    walks = [_walk(problem, members, claim, cell) for cell in range(len(problem.cells))]
    return [(index, Verdicts([walk[index] for walk in walks], claim)) for index in range(len(members))]


def _walk(problem: Problem, members: Sequence[Member], claim: Claim, cell: int) -> list[PatternEntry]:
    """One cell's entry under each policy. The first failure ends the walk."""
    entries, failed = [], None
    for index, member in enumerate(members):
        entry = blank_entry(problem, cell, member.calibration, claim.level)
        if cell not in claim.cells:
            entry = outside_claim(problem, entry, claim)
        elif failed is not None:
            entry = entry.declined(f"the sequence stopped at policy {failed + 1}, which failed here")
        elif (ladder := _planned_test(member, cell, entry.alpha, claim.level)) is None:
            entry = entry.declined("left out of the sequence: too few tuning cases are answered here")
        else:
            sample = member.calibration.sample(cell)
            entry = judge(entry, climb(ladder, sample, entry.alpha, claim.level), sample)
            failed = None if entry.status == "certified" else index
        entries.append(entry)
    return entries


def _planned_test(member: Member, cell: int, alpha: float, level: float) -> Ladder | None:
    """One cutoff, or None to skip a hopeless test. Even the cell's calibration count must not sway it."""
    if not len(member.tuning):
        return Ladder.single(member.answer_cutoff or 0.0)
    guide, scale = member.tuning.sample(cell), len(member.calibration) / len(member.tuning)
    if member.answer_cutoff is None:
        ladder = best_single(guide, round(len(guide) * scale), alpha, level)
    else:
        ladder = Ladder.single(member.answer_cutoff)
    return ladder if guide.counts(ladder.cutoffs)[1][0] * scale >= error_free_cases(alpha, level) else None


def _select_then_certify(problem: Problem, members: Sequence[Member]) -> list[tuple[int, Verdicts]]:
    options = problem.options
    _, tested = random_division(len(members[0].calibration), options.selection_fraction, options.seed, 2)
    return [_select_without(problem, members, tested, ways=1)]


def _by_fold(problem: Problem, members: Sequence[Member]) -> list[tuple[int, Verdicts]]:
    options = problem.options
    _, shuffled = random_division(len(members[0].calibration), 0, options.seed, 2)
    folds = np.array_split(shuffled, options.folds)
    return [_select_without(problem, members, fold, ways=options.folds) for fold in folds]


def _select_without(
    problem: Problem, members: Sequence[Member], tested: np.ndarray, ways: int
) -> tuple[int, Verdicts]:
    """Select a policy on every case but the `tested` rows of calibration, and certify it on those."""
    free = np.ones(len(members[0].calibration), dtype=np.bool_)
    free[tested] = False
    guides: list[Outcomes] = [member.tuning.joined(member.calibration.take(free)) for member in members]
    claims = [fix_claim(problem, [guide], len(tested), ways) for guide in guides]
    prospects = [
        (
            expected_answers(problem, guide, member.answer_cutoff, len(tested), claim),
            float(guide.cost.sum()) / max(len(guide), 1),
        )
        for member, guide, claim in zip(members, guides, claims, strict=True)
    ]
    index = choose(problem.options, prospects)
    trial = Trial(guides[index], members[index].calibration.take(~free), members[index].answer_cutoff)
    return index, certify_cells(problem, trial, claims[index])


_CERTIFIERS: dict[str, Callable[[Problem, Sequence[Member]], list[tuple[int, Verdicts]]]] = {
    "none": _all_at_once,
    "simultaneous": _all_at_once,
    "sequential": _in_sequence,
    "select": _select_then_certify,
    "kfold": _by_fold,
}
