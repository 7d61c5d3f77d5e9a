"""Which cells may answer, and how they share δ.

Given the number of independent calibration cases in each cell, the cases of a cell are still independent
draws from it. So shares may depend on those counts and on the guide cases, and on nothing else. Where a test
is not of one cell's independent cases, the counts do tell about it, and its share is fixed without them:
caps on misses, tests of whole units, and walks through several policies.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from routecert.certify.bounds import error_free_cases, p_value
from routecert.certify.entries import PatternEntry
from routecert.certify.outcomes import CellIndex, Outcomes, PolicyOutcomes
from routecert.certify.procedures.shares import weight_of, weight_without_guides
from routecert.certify.procedures.verdicts import NO_CONFIDENCE
from routecert.errors import InputError

_WORTH_A_SHARE = 0.75  # of the error-free cases needed, that a cell must expect to get a share of δ
_USUAL_CELLS = 3  # a cap on misses gets the share of δ that it would beside so many cells
_MOST_FOR_MISSES = 0.7  # of δ


@dataclass(frozen=True)
class Claim:
    """The cells that may answer, and the share of δ that each gets.

    Attributes:
        cells: Their positions in the index.
        level: The share of a cell that `levels` lacks. For one outside the claim, about what it would get.
        miss_level: The share of each cap on misses.
        levels: The shares by cell, where they differ.
        by_counts: The calibration counts chose the cells.
    """

    cells: Collection[int]
    level: float
    miss_level: float
    levels: Mapping[int, float] = field(default_factory=dict)
    by_counts: bool = False

    def level_of(self, cell: int) -> float:
        return self.levels.get(cell, self.level)


def uses_counts(index: CellIndex) -> bool:
    return _shares_delta(index) and index.options.shares_by_counts


def needs_guides(index: CellIndex) -> bool:
    """Whether `claim_by_guides` depends on guide cases to choose its cells."""
    return _shares_delta(index) and not index.cell_rule.listed()


def level_for_misses(caps: Sequence[float], expected_sizes: Sequence[float], delta: float) -> float:
    """The share of each cap on misses. Nothing is answered unless they pass, so a rare class gets more."""
    pairs = zip(caps, expected_sizes, strict=True)
    needed = max(((1 - cap) ** (_WORTH_A_SHARE * size) for cap, size in pairs if size), default=0.0)
    usual = delta / (_USUAL_CELLS + len(caps))
    return max(usual, min(float(needed), _MOST_FOR_MISSES * delta / max(len(caps), 1)))


def claim_by_counts(index: CellIndex, cases: PolicyOutcomes, ways: int) -> Claim:
    """One policy's claim, at δ / `ways`, for independent calibration cases. A thin cell gets no share."""
    options, listed = index.options, index.cell_rule.listed()
    delta, n_caps = options.spendable(options.delta) / ways, len(options.miss_limits)
    guides = cases.tuning.one_per_unit().label
    shares = [
        (guides == index.classes.index(name)).sum() / max(len(guides), 1) for name in options.miss_limits
    ]
    sizes = [share * cases.calibration.n_units for share in shares]
    miss_level = level_for_misses(list(options.miss_limits.values()), sizes, delta)
    delta -= n_caps * miss_level
    cells = np.array(sorted(_named(index, listed)) if listed else range(len(index.cells)), dtype=np.int64)
    counts = np.array([len(cases.calibration.usable_rows(cell)) for cell in cells.tolist()])
    least_level = p_value(0, counts, np.array([index.alpha(cell) for cell in cells.tolist()]))
    kept = np.flatnonzero(least_level <= delta)
    weights = np.ones(len(cells))
    for position in kept.tolist():
        weights[position] = weight_of(index, cases.tuning, int(cells[position]), counts[position])
    # Drop the cell that is farthest from passing, until each could pass if it made no error.
    while len(kept):
        shortfall = least_level[kept] / (delta * weights[kept] / weights[kept].sum())
        if shortfall.max() <= 1:
            break
        kept = np.delete(kept, shortfall.argmax())
    total = float(weights[kept].sum())
    levels = {int(cells[position]): delta * float(weights[position] / total) for position in kept}
    return Claim(levels.keys(), _level_of_one_more(index, delta, total), miss_level, levels, by_counts=True)


def claim_by_guides(index: CellIndex, guides: Sequence[Outcomes], n_tested: int, ways: int) -> Claim:
    """A claim that `ways` policies share, which depends on no tested case."""
    options, cell_rule = index.options, index.cell_rule
    names, delta = cell_rule.listed(), options.spendable(options.delta)
    if not _shares_delta(index):
        return Claim(_named(index, names) if names else range(len(index.cells)), delta / ways, delta / ways)
    if names or not len(guides[0]):
        names = names or cell_rule.possible() or []
        if not names:
            raise InputError(
                "This simultaneous claim must fix its patterns without the calibration cases. Give tuning "
                "cases, or list the patterns with the `patterns` option."
            )
        cells, size = _named(index, names), len(cell_rule.split_by_class(names, index.classes))
    else:
        cells = _frequent(index, guides, n_tested, ways)
        size = len(cells)
    level = delta / (ways * max(size + len(options.miss_limits), 1))
    if options.delta_shares == "equal" or not len(guides[0]):
        return Claim(cells, level, level)
    # A listed cell that no guide case reached keeps a little.
    scale = n_tested / len(guides[0])
    weights = {
        cell: max(weight_of(index, guide, cell, scale * max(guide.n_routed(cell), 1)) for guide in guides)
        for cell in cells
    }
    total = sum(weights.values())
    return Claim(cells, level, level, {cell: level * (len(cells) * weights[cell] / total) for cell in cells})


def _shares_delta(index: CellIndex) -> bool:
    """Prediction sets have no δ."""
    return index.options.is_simultaneous and not index.gives_sets


def _level_of_one_more(index: CellIndex, delta: float, total_weight: float) -> float:
    """The share of a further cell with just enough cases to pass, and no guide cases."""

    def level(n: int) -> float:
        weight = weight_without_guides(index.options, n)
        return delta * weight / (total_weight + weight)

    n = error_free_cases(index.options.alpha, delta)
    while n < error_free_cases(index.options.alpha, level(n)):
        n += 1
    return level(n)


def _named(index: CellIndex, names: Collection[str]) -> set[int]:
    wanted = set(names)
    return {position for position, cell in enumerate(index.cells) if cell.name in wanted}


def _frequent(index: CellIndex, guides: Sequence[Outcomes], n_tested: int, ways: int) -> set[int]:
    """As many of the most frequent cells as can each expect enough cases for their share of δ."""
    cells = range(len(index.cells))
    expected = [max(guide.n_routed(cell) / len(guide) for guide in guides) * n_tested for cell in cells]
    chosen: set[int] = set()
    delta = index.options.spendable(index.options.delta)
    for cell in sorted(cells, key=lambda cell: -expected[cell] * index.alpha(cell)):
        level = delta / (ways * (len(chosen) + 1 + len(index.options.miss_limits)))
        enough = _WORTH_A_SHARE * error_free_cases(index.alpha(cell), level)
        if expected[cell] >= enough or (expected[cell] and not chosen):
            chosen.add(cell)
    return chosen


def blank_entry(index: CellIndex, cell: int, tested: Outcomes, level: float | None = None) -> PatternEntry:
    name, emitted_class = index.cells[cell]
    alpha, n_routed = index.alpha(cell), tested.n_routed(cell)
    return PatternEntry(name, emitted_class, alpha=alpha, n_routed=n_routed, level=level)


def outside_claim(index: CellIndex, entry: PatternEntry, claim: Claim, n_usable: int) -> PatternEntry:
    """The entry of a cell that has no share of δ, and `n_usable` cases that could have been tested."""
    listed, fewest = index.cell_rule.listed(), error_free_cases(entry.alpha, claim.level)
    if claim.by_counts:
        entry = replace(entry, level=None)
    if listed and entry.pattern not in listed:
        return entry.declined("not among the listed patterns")
    if not claim.by_counts:
        lacking = fewest - entry.n_routed
        return entry.declined("too rare among the tuning cases to get a share of δ", max(lacking, 0) or None)
    if entry.n_routed and not n_usable:
        return entry.declined(NO_CONFIDENCE)
    if n_usable >= fewest:
        return entry.declined("too few answers are expected here to be worth a share of δ")
    reason = f"too few cases: {n_usable} to test, and even with no error it takes {fewest}"
    return entry.declined(reason, fewest - n_usable)
