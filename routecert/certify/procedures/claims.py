"""Which cells may answer, and how they share δ. Both are fixed with no calibration case."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from routecert.certify.bounds import error_free_cases
from routecert.certify.entries import PatternEntry
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.errors import InputError

_WORTH_A_SHARE = 0.75  # of the error-free cases needed, that a cell must expect to get a share of δ


@dataclass(frozen=True)
class Claim:
    """The cells that may answer, and the share of δ that each gets."""

    cells: Collection[int]
    level: float  # an equal share, which is also that of each cap on misses
    by_size: Mapping[int, float] = field(default_factory=dict)  # of a cell's share, over an equal one

    def level_of(self, cell: int) -> float:
        return self.level * self.by_size.get(cell, 1)


def fix_claim(index: CellIndex, guides: Sequence[Outcomes], n_tested: int, ways: int) -> Claim:
    """Share δ among `ways` policies and, for a simultaneous claim, cells chosen with no tested case."""
    options, cell_rule = index.options, index.cell_rule
    names, delta = cell_rule.listed(), options.spendable(options.delta)
    if not options.is_simultaneous:
        return Claim(_named(index, names) if names else range(len(index.cells)), delta / ways)
    if names or not len(guides[0]):
        names = names or cell_rule.possible() or []
        if not names:
            raise InputError(
                "A simultaneous claim must fix its patterns without the calibration cases. Give tuning "
                "cases, or list the patterns with the `patterns` option."
            )
        cells, size = _named(index, names), len(cell_rule.split_by_class(names, index.classes))
    else:
        cells = _frequent(index, guides, n_tested, ways)
        size = len(cells)
    level = delta / (ways * max(size + len(options.miss_cap), 1))
    if not (options.shares_delta_by_size and len(guides[0])):
        return Claim(cells, level)
    # A listed cell that no tuning case reached keeps a little.
    counts = {cell: max(1, *(guide.n_routed(cell) for guide in guides)) for cell in cells}
    total = sum(counts.values())
    return Claim(cells, level, {cell: len(counts) * count / total for cell, count in counts.items()})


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
        level = delta / (ways * (len(chosen) + 1 + len(index.options.miss_cap)))
        enough = _WORTH_A_SHARE * error_free_cases(index.alpha(cell), level)
        if expected[cell] >= enough or (expected[cell] and not chosen):
            chosen.add(cell)
    return chosen


def blank_entry(index: CellIndex, cell: int, tested: Outcomes, level: float | None = None) -> PatternEntry:
    name, emitted_class = index.cells[cell]
    alpha, n_routed = index.alpha(cell), tested.n_routed(cell)
    return PatternEntry(name, emitted_class, alpha=alpha, n_routed=n_routed, level=level)


def outside_claim(index: CellIndex, entry: PatternEntry, claim: Claim) -> PatternEntry:
    if index.options.patterns:
        return entry.declined("not among the listed patterns")
    lacking = error_free_cases(entry.alpha, claim.level) - entry.n_routed
    reason = "too rare among the tuning cases to get a share of δ"
    return entry.declined(reason, lacking if lacking > 0 else None)
