"""Do rows cluster by patient, device or day?

Names miss most such columns, so the harm is measured too: a quick model's error when folds are dealt as the
run would deal them, against its error when each group is kept whole. The model leans on the inputs that tell
the groups apart, as a plan would if they were cheap. It may read every row, since it can only refuse.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from routecert.arrays import Floats, Ints
from routecert.data.questions.asking import Answer, Question
from routecert.data.questions.survey import Column
from routecert.readers.column_names import names_a_person, names_an_id

_FEWEST_GROUPS, _FEWEST_PEOPLE = 20, 5
_LARGEST_GROUP = 0.1  # of the rows
_NEGLIGIBLE_REPEATS = 0.02
_GAP, _GAP_OF_AN_INPUT, _STANDARD_ERRORS = 0.02, 0.1, 3
_ALIKE = 4  # standard errors by which the rows of a group must resemble each other to be worth measuring
_PAIRS, _ROWS, _FOLDS, _TREES = 1500, 2400, 3, 12
_MEASURED_UNUSED, _MEASURED_INPUTS, _MEASURED_TIMES = 8, 3, 2
_LOOKUP = 1000
_PERIODS = 24
_DAY = 86_400
# From the inputs and labels to learn from, and other inputs, the labels of those.
Model = Callable[[Floats, Ints, Floats], Ints]


@dataclass(frozen=True, eq=False)
class Cases:
    """n labelled cases.

    Attributes:
        inputs: (n, k) some or all of what a model would read, with NaN for a blank.
        dealt: (n,) equal for the cases that are sure to share a role.
    """

    inputs: Floats
    label: Ints
    dealt: Ints

    @cached_property
    def scaled(self) -> Floats:
        """Centred, with tame tails and no blanks."""
        sample = np.ma.masked_invalid(self.inputs[:: max(len(self.label) // _ROWS, 1)])
        centre, spread = (np.float32(own.filled(0)) for own in (sample.mean(axis=0), sample.std(axis=0)))
        scaled = (self.inputs - centre) / np.where(spread > 0, spread, np.float32(1))
        return np.asarray(np.nan_to_num(scaled.clip(-3, 3, out=scaled), copy=False))


@dataclass(frozen=True, eq=False)
class _Grouping:
    column: Column
    groups: Ints
    in_order: bool = False  # the groups are periods, and folds are runs of them


def cluster_questions(
    cases: Cases, columns: Sequence[Column], *, has_unit: bool, has_time: bool
) -> list[Question]:
    found = {
        column.name: (column, evidence)
        for column in columns
        if (evidence := named_evidence(column, cases.dealt if has_unit else None))
    }
    unnamed = (column for column in columns if column.name not in found)
    groupings = [own for column in unnamed for own in _groupings(column, in_order=not has_time)]
    for grouping, model in _likeliest(cases, groupings) if cases.inputs.shape[1] else ():
        if grouping.column.name not in found and (evidence := _measured_evidence(cases, grouping, model)):
            found[grouping.column.name] = grouping.column, evidence
    return [cluster_question(*own, has_unit=has_unit) for own in found.values()]


def named_evidence(column: Column, unit: Ints | None) -> str:
    """Where a unit is named already, only a person who spans several units is suspect."""
    name, n_values = column.name, len(column.sizes)
    is_category = column.position is not None and column.kind == "text"
    is_person = names_a_person(name) and n_values >= _FEWEST_PEOPLE
    if not is_person and not (
        unit is None and names_an_id(name) and n_values >= _FEWEST_GROUPS and not is_category
    ):
        return ""
    groups = column.groups
    n_apart = len(groups) if unit is None else len(np.unique(groups * (unit.max() + 1) + unit))
    if n_apart - (groups.max() + 1) <= _NEGLIGIBLE_REPEATS * n_apart:
        return ""
    return f"It is named like an id, and has {n_values:,} values in {column.sizes.sum():,} rows."


def could_name_groups(column: Column) -> bool:
    sizes = column.sizes
    repeats = sizes.sum() - len(sizes) > _NEGLIGIBLE_REPEATS * len(column.values)
    return bool(
        len(sizes) >= _FEWEST_GROUPS and repeats and sizes.max() <= _LARGEST_GROUP * len(column.values)
    )


def cluster_question(column: Column, evidence: str, *, has_unit: bool = False) -> Question:
    name, apart = column.name, "units" if has_unit else "rows"
    if column.position is not None:
        evidence += " To make it the unit, take it out of its source."
    answers = [Answer("unit", name, "if rows with one value belong together, as a patient's or a batch's do")]
    if column.kind == "time":
        answers.insert(0, Answer("time", name, "to train on the past and certify on what follows"))
    answers.append(Answer("independent_rows", True, f"if you know that the {apart} are independent"))
    return Question(f"Do the rows cluster by {name!r}?", evidence, answers)


def _groupings(column: Column, *, in_order: bool) -> Iterator[_Grouping]:
    if could_name_groups(column):
        yield _Grouping(column, column.groups)
    elif column.kind == "time" and could_name_groups(days := Column("", "time", column.values // _DAY)):
        yield _Grouping(column, days.groups)
    if column.kind == "time" and in_order and len(column.sizes) >= _FOLDS:
        earlier = np.searchsorted(np.sort(column.values), column.values)
        yield _Grouping(column, earlier * _PERIODS // len(earlier), in_order=True)


def _likeliest(cases: Cases, groupings: Sequence[_Grouping]) -> list[tuple[_Grouping, Model]]:
    """Measuring takes a while, and a wide table has hundreds of columns of whole numbers."""
    scored = [(*_likeness(cases, own), own) for own in groupings]
    alike = [
        (own, partial(_nearest, weights))
        for score, weights, own in sorted(scored, key=lambda s: -s[0])
        if score
    ]
    unused = [pair for pair in alike if pair[0].column.position is None]
    inputs = [pair for pair in alike if pair[0].column.position is not None]
    # What the inputs mean may drift while their values do not, which only a model of the label sees.
    periods = [(own, _trees) for own in groupings if own.in_order]
    return [*unused[:_MEASURED_UNUSED], *inputs[:_MEASURED_INPUTS], *periods[:_MEASURED_TIMES]]


def _likeness(cases: Cases, grouping: _Grouping) -> tuple[float, Floats]:
    """How much two rows of a group agree, or 0 within chance, and how well each input tells groups apart."""
    random, groups, column = np.random.default_rng(0), grouping.groups, grouping.column
    order = np.argsort(groups + random.random(len(groups)))
    first, second = order[:-1:2], order[1::2]
    paired = np.flatnonzero((groups[first] == groups[second]) & (cases.dealt[first] != cases.dealt[second]))
    if len(paired := random.permutation(paired)[:_PAIRS]) < _FEWEST_GROUPS:
        return 0.0, np.empty(0)
    found = correlations(cases, first[paired], second[paired])
    weights = np.square(found[:-1].clip(0))
    if column.position is not None:
        found[column.position] = 0
        # Trees can look a number up. A category recurs in service, or is declined.
        weights[column.position] = 0 if column.kind == "text" else _LOOKUP
    is_alike = found.max() > _ALIKE / len(paired) ** 0.5
    return float(np.square(found).sum() * is_alike), weights


def correlations(cases: Cases, first: Ints, second: Ints) -> Floats:
    """(k + 1,) between paired rows, for each input and then for the label."""
    one, other = cases.scaled[first], cases.scaled[second]
    centre = (one.mean(axis=0) + other.mean(axis=0)) / 2
    one, other = one - centre, other - centre
    of_inputs = 2 * (one * other).mean(axis=0) / (one * one + other * other).mean(axis=0).clip(1e-9)
    by_chance = np.square(np.bincount(cases.label[np.append(first, second)]) / (2 * len(first))).sum()
    agreement = (cases.label[first] == cases.label[second]).mean()
    return np.append(of_inputs, (agreement - by_chance) / max(1 - by_chance, 1e-9))


def _measured_evidence(cases: Cases, grouping: _Grouping, model: Model) -> str:
    random, column = np.random.default_rng(0), grouping.column
    rows = _some_groups(grouping.groups, random)
    # Identical rows have a question of their own.
    rows = rows[np.sort(np.unique(cases.scaled[rows], axis=0, return_index=True)[1])]
    inputs, label = cases.scaled[rows], cases.label[rows]
    groups, dealt = (np.unique(own[rows], return_inverse=True)[1] for own in (grouping.groups, cases.dealt))
    n_groups = groups.max() + 1
    ranks = groups if grouping.in_order else random.permutation(n_groups)[groups]
    if min(n_groups, dealt.max() + 1) < _FOLDS:
        return ""
    whole = _errors(model, inputs, label, ranks * _FOLDS // n_groups)
    mixed = _errors(model, inputs, label, random.permutation(dealt.max() + 1)[dealt] % _FOLDS)
    gap = (whole - mixed).mean()
    noise = np.sqrt(np.square(np.bincount(groups, whole - mixed - gap)).sum()) / len(rows)
    # Most inputs resemble other inputs, and periods are few, so these need more to be believed.
    is_input = column.position is not None
    if gap <= max(
        _GAP_OF_AN_INPUT if is_input else _GAP, (_STANDARD_ERRORS + (is_input or grouping.in_order)) * noise
    ):
        return ""
    new = "periods" if grouping.in_order else "values"
    return (
        f"A quick model errs on {mixed.mean():.0%} of the rows when they are dealt at random, and on "
        f"{whole.mean():.0%} when it meets {new} of that column for the first time."
    )


def _some_groups(groups: Ints, random: np.random.Generator) -> Ints:
    """The rows of random groups. A large group gives only some, so that there are enough groups."""
    n_groups = groups.max() + 1
    order = np.argsort(random.permutation(n_groups)[groups] + random.random(len(groups)))
    is_first = np.append(True, np.diff(groups[order]) != 0)
    place = np.arange(len(order)) - np.flatnonzero(is_first)[is_first.cumsum() - 1]
    return np.asarray(order[place < max(_ROWS // n_groups, 20)][:_ROWS])


def _errors(model: Model, inputs: Floats, label: Ints, fold: Ints) -> Floats:
    wrong = np.zeros(len(label), dtype=np.float32)
    for held in (fold == number for number in range(_FOLDS)):
        wrong[held] = model(inputs[~held], label[~held], inputs[held]) != label[held]
    return wrong


def _nearest(weights: Floats, known: Floats, label: Ints, asked: Floats) -> Ints:
    """The label of the nearest row. Ties are broken at random, as rows come sorted by group."""
    order = np.random.default_rng(0).permutation(len(known))
    known, asked = (own.astype(np.float64) * weights for own in (known[order], asked))
    return np.asarray(label[order][(np.square(known).sum(axis=1) - 2 * asked @ known.T).argmin(axis=1)])


def _trees(known: Floats, label: Ints, asked: Floats) -> Ints:
    from sklearn.ensemble import ExtraTreesClassifier  # slow to import, and most tables never get here

    trees = ExtraTreesClassifier(_TREES, max_features=min(known.shape[1], 8), random_state=0)
    return np.asarray(trees.fit(known, label).predict(asked))
