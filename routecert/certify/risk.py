"""RouteCert-Risk: one policy's cells, each tested at its share of δ."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from routecert.certify import ladders
from routecert.certify.bounds import cases_at_rate, error_free_cases, upper_bound
from routecert.certify.entries import MissEntry, PatternEntry
from routecert.certify.ladders import FloorDraws, Ladder, Rung, Sample
from routecert.certify.misses import certify_miss, plausible_floors
from routecert.certify.outcomes import Outcomes, Problem, random_division
from routecert.errors import InputError

_FEWEST_GUIDES = 15  # fewer tuning cases say too little about a cell
_SELF_GUIDED_FROM = 200  # from here, an unguided cell does better by giving up some cases as guides
_SELF_GUIDING_SHARE = 0.2
_WORTH_A_SHARE = 0.75  # of the error-free cases needed, that a cell must expect to get a share of δ


@dataclass(frozen=True)
class Claim:
    """The cells that may answer, and the share of δ that each gets."""

    cells: Collection[int]
    level: float


@dataclass(frozen=True)
class Trial:
    """One policy's turn: cases that may shape the tests, and cases that are only tested."""

    guide: Outcomes
    tested: Outcomes
    answer_cutoff: float | None = None


@dataclass(frozen=True)
class Verdicts:
    """An entry for each of the problem's cells, in order."""

    entries: Sequence[PatternEntry]
    claim: Claim
    misses: Sequence[MissEntry] = ()


def fix_claim(problem: Problem, guides: Sequence[Outcomes], n_tested: int, ways: int) -> Claim:
    """Share δ among `ways` policies and, for a simultaneous claim, cells chosen with no tested case."""
    options, cell_map = problem.options, problem.cell_map
    names = cell_map.listed()
    if not options.is_simultaneous:
        return Claim(_named(problem, names) if names else range(len(problem.cells)), options.delta / ways)
    if names or not len(guides[0]):
        names = names or cell_map.possible() or []
        if not names:
            raise InputError(
                "A simultaneous claim must fix its patterns without the calibration cases. Give tuning "
                "cases, or list the patterns with the `patterns` option."
            )
        cells, size = _named(problem, names), len(cell_map.split_by_class(names, problem.classes))
    else:
        cells = _frequent(problem, guides, n_tested, ways)
        size = len(cells)
    return Claim(cells, options.delta / (ways * max(size + len(options.miss_cap), 1)))


def _named(problem: Problem, names: Collection[str]) -> set[int]:
    wanted = set(names)
    return {index for index, cell in enumerate(problem.cells) if cell.name in wanted}


def _frequent(problem: Problem, guides: Sequence[Outcomes], n_tested: int, ways: int) -> set[int]:
    """As many of the most frequent cells as can each expect enough cases for their share of δ."""
    cells = range(len(problem.cells))
    expected = [max(guide.n_routed(cell) / len(guide) for guide in guides) * n_tested for cell in cells]
    chosen: set[int] = set()
    for cell in sorted(cells, key=lambda cell: -expected[cell] * problem.alpha(cell)):
        level = problem.options.delta / (ways * (len(chosen) + 1 + len(problem.options.miss_cap)))
        enough = _WORTH_A_SHARE * error_free_cases(problem.alpha(cell), level)
        if expected[cell] >= enough or (expected[cell] and not chosen):
            chosen.add(cell)
    return chosen


def certify_cells(problem: Problem, trial: Trial, claim: Claim) -> Verdicts:
    misses = [certify_miss(problem, name, trial.tested, claim.level) for name in problem.options.miss_cap]
    entries = [_certify_cell(problem, trial, claim, cell, misses) for cell in range(len(problem.cells))]
    return Verdicts(entries, claim, misses)


def expected_answers(problem: Problem, guide: Outcomes, cutoff: float | None, n: int, claim: Claim) -> float:
    """The share that a policy is likely to answer once `n` cases are tested, judged by its guide cases."""
    total = 0.0
    for cell in claim.cells:
        sample = guide.sample(cell)
        share = len(sample) / max(len(guide), 1)
        size, alpha = round(share * n), problem.alpha(cell)
        if cutoff is None and problem.options.test == "tuned_start":
            total += share * ladders.tuned_ladder(sample, size, alpha, claim.level, n_starts=1).expected
        else:
            total += share * ladders.best_single(sample, size, alpha, claim.level, cutoff).expected
    return total


def blank_entry(problem: Problem, cell: int, tested: Outcomes, level: float | None = None) -> PatternEntry:
    name, emitted_class = problem.cells[cell]
    alpha, n_routed = problem.alpha(cell), tested.n_routed(cell)
    return PatternEntry(name, emitted_class, alpha=alpha, n_routed=n_routed, level=level)


def outside_claim(problem: Problem, entry: PatternEntry, claim: Claim) -> PatternEntry:
    if problem.options.patterns:
        return entry.declined("not among the listed patterns")
    lacking = error_free_cases(entry.alpha, claim.level) - entry.n_routed
    reason = "too rare among the tuning cases to get a share of δ"
    return entry.declined(reason, lacking if lacking > 0 else None)


def _certify_cell(
    problem: Problem, trial: Trial, claim: Claim, cell: int, misses: Sequence[MissEntry]
) -> PatternEntry:
    entry = blank_entry(problem, cell, trial.tested, claim.level)
    if cell not in claim.cells:
        return outside_claim(problem, entry, claim)
    # An answer of the capped class itself misses none of its cases.
    misses = [miss for miss in misses if miss.true_class != entry.emitted_class]
    for miss in misses:
        if miss.floor is None:
            return entry.declined(
                f"the cap on missed {miss.true_class} needs {error_free_cases(miss.cap, miss.level)} "
                f"calibration cases of that class, and there are {miss.n_cases}"
            )
    capped = [miss.true_class for miss in misses]
    floors = plausible_floors(problem, capped, trial.guide, len(trial.tested), claim.level)
    ladder, sample, tested_share = _design(problem, trial, cell, claim.level, floors)
    rungs = ladders.climb(ladder, sample, entry.alpha, claim.level)
    floor = max((miss.floor or 0.0 for miss in misses), default=0.0)
    if any(rung.passed for rung in rungs) and not any(r.passed and r.cutoff >= floor for r in rungs):
        return entry.declined(f"the cap on misses needs a cutoff of {floor:.4f}, and none that high passed")
    return judge(
        entry, [rung for rung in rungs if rung.cutoff >= floor or not rung.passed], sample, tested_share
    )


def _design(
    problem: Problem, trial: Trial, cell: int, level: float, floors: FloorDraws | None
) -> tuple[Ladder, Sample, float]:
    """The ladder, the cases to climb it on, and their share of the cell."""
    options, alpha, sample = problem.options, problem.alpha(cell), trial.tested.sample(cell)
    if trial.answer_cutoff is not None:
        return Ladder.single(trial.answer_cutoff), sample, 1.0
    guide, given_up = trial.guide.sample(cell), 0.0
    if options.test == "split":
        given_up = options.split_fraction
    elif len(guide) < _FEWEST_GUIDES:
        if len(sample) < _SELF_GUIDED_FROM:
            return ladders.ranked_ladder(sample, alpha, level), sample, 1.0
        given_up = _SELF_GUIDING_SHARE
    if given_up:
        guide, sample = map(sample.take, random_division(len(sample), given_up, options.seed, 1))
    if options.test == "split":
        ladder = ladders.best_single(guide, len(sample), alpha, level, floors=floors)
    else:
        ladder = ladders.tuned_ladder(guide, len(sample), alpha, level, options.n_starts, floors)
    return ladder, sample, 1 - given_up


def judge(
    entry: PatternEntry, rungs: Sequence[Rung], sample: Sample, tested_share: float = 1
) -> PatternEntry:
    """Certify the lowest cutoff that passed, or say why none did and what is lacking."""
    for rung in reversed(rungs):
        if rung.passed:
            return replace(
                entry,
                status="certified",
                cutoff=rung.cutoff,
                n_answered=rung.n_answered,
                n_errors=rung.n_errors,
                level=rung.level,
                risk_bound=upper_bound(rung.n_errors, rung.n_answered, rung.level),
            )
    assert entry.level is not None
    fewest = error_free_cases(entry.alpha, entry.level)
    if entry.n_routed and not len(sample) and tested_share == 1:
        return entry.declined("the model gave no finite confidence for any of its cases")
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


def global_cutoff(problem: Problem, tested: Outcomes) -> Verdicts:
    """The baseline with no test: the lowest cutoff whose observed error over all patterns is at most α."""
    entries = []
    for cell in range(len(problem.cells)):
        entry, sample = blank_entry(problem, cell, tested), tested.sample(cell)
        cutoffs = ladders.grid(sample, 10**6)
        errors, answers = sample.counts(cutoffs)
        within = np.flatnonzero((errors <= entry.alpha * answers) & (answers > 0))
        if len(within):
            cutoff, k, n = (column[within[-1]].item() for column in (cutoffs, errors, answers))
            entries.append(replace(entry, status="untested", cutoff=cutoff, n_answered=n, n_errors=k))
        else:
            entries.append(entry.declined("the observed error is above α at every cutoff"))
    return Verdicts(entries, Claim(range(len(entries)), problem.options.delta))
