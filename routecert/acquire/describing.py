"""Finding a few rules that give most of a plan's orders: a small tree at each pattern where it chooses."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from routecert.acquire.encoded import EncodedCases
from routecert.acquire.progress import Progress
from routecert.arrays import Bools, Floats, Ints, medians
from routecert.costs import shown
from routecert.data.answers import CONFIDENCE, answer_ids
from routecert.predictors.base import Predictor
from routecert.rules import Order, Rules
from routecert.splits import FEWEST_UNITS_NAMED

MAX_RULES = 8
_LEAVES = (2, 3, 4, 5, 6, 8, 10, 13, 16, 20)
_DEEPEST = 7  # splits, of which a range takes two
_LEAST_GAIN = 0.003  # of the cases, for one more rule
_RAREST = 0.01  # of the cases, for a pattern to get rules
_GOOD_ENOUGH = 0.9  # below it, the rules may also name the model's own estimate
_MOST_COLUMNS = 300
Routed = tuple[EncodedCases, Progress]


@dataclass(frozen=True)
class _Column:
    """A number, or with `says` a flag and the words for its two values."""

    name: str
    values: Floats
    says: tuple[str, str] | None = None


@dataclass(frozen=True)
class _Leaf:
    """What is bought where each column, by position, is above its low limit and at most its high one."""

    limits: dict[int, tuple[float, float]]
    buys: int

    def applies(self, columns: Sequence[_Column], n: int) -> Bools:
        inside = [
            (low < columns[at].values) & (columns[at].values <= high)
            for at, (low, high) in self.limits.items()
        ]
        return np.asarray(np.all([np.ones(n, np.bool_), *inside], axis=0))

    def conditions(self, columns: Sequence[_Column]) -> Iterator[str]:
        for at, (low, high) in self.limits.items():
            sides = (("over", low), ("at most", high))
            ends = [f"{word} {'-' * (x < 0)}{shown(abs(x), 12)}" for word, x in sides if np.isfinite(x)]
            says = columns[at].says
            yield says[low > 0] if says else f"{columns[at].name} is {' but '.join(ends)}"


def describe(predictor: Predictor, learners: Routed, held_out: Routed) -> Rules:
    found = _described(predictor, learners, held_out, with_estimates=False)
    if found[1] < _GOOD_ENOUGH:
        other = _described(predictor, learners, held_out, with_estimates=True)
        found = other if other[1] > found[1] + 0.03 else found
    return found[0]


def _described(
    predictor: Predictor, learners: Routed, held_out: Routed, *, with_estimates: bool
) -> tuple[Rules, float]:
    """The rules, and their agreement on the cases that they were learnt from."""
    task, steps, n = predictor.task, _steps(learners[1]), len(learners[0])
    first = task.mandatory_pattern
    orders = [
        Order(task.pattern_name(0), task.pattern_name(first), task.pattern_name(first), (), 1, 1)
    ] * bool(first)
    options = {
        pattern: _trees(_columns(predictor, learners, pattern, rows, with_estimates), buys)
        for pattern, (rows, buys) in steps.items()
        if len(rows) >= _RAREST * n and buys.any()
    }
    chosen = _within(options, MAX_RULES - len(orders), _LEAST_GAIN * n)
    agreements = []
    for routed in (held_out, learners):
        agrees = np.ones(len(routed[0]), np.bool_)
        for pattern, (rows, buys) in sorted(_steps(routed[1]).items(), key=lambda step: step[0].bit_count()):
            said, leaves = np.zeros_like(buys), chosen.get(pattern, [])
            columns = _columns(predictor, routed, pattern, rows, with_estimates) if leaves else []
            for leaf in leaves:
                said[applies := leaf.applies(columns, len(rows))] = leaf.buys
                after, to, bought = map(task.pattern_name, (pattern, pattern | leaf.buys, leaf.buys))
                share = float((buys[applies] == leaf.buys).mean()) if applies.any() else None
                if routed is held_out:
                    when = tuple(leaf.conditions(columns))
                    orders.append(Order(after, to, bought, when, float(applies.sum() / len(agrees)), share))
            agrees[rows] &= said == buys
        agreements.append(float(agrees.mean()))
    return Rules(tuple(orders), agreements[0], len(held_out[0])), agreements[1]


def _steps(progress: Progress) -> dict[int, tuple[Ints, Ints]]:
    """By pattern, the cases that pass through it and what each buys there."""
    groups = np.pad(progress.groups, ((0, 0), (0, 1)))
    held = progress.start[:, None] | np.bitwise_or.accumulate(
        np.pad(progress.groups, ((0, 0), (1, 0))), axis=1
    )
    rows, rounds = np.nonzero(np.pad(progress.groups > 0, ((0, 0), (1, 0)), constant_values=True))
    at, buys = held[rows, rounds], groups[rows, rounds]
    return {pattern: (rows[at == pattern], buys[at == pattern]) for pattern in Counter(at.tolist())}


def _columns(
    predictor: Predictor, routed: Routed, pattern: int, rows: Ints, with_estimates: bool
) -> list[_Column]:
    """What a person can read of the pattern's sources."""
    (cases, progress), task, columns = routed, predictor.task, list[_Column]()
    for index in task.members(pattern):
        source, values = task.sources[index], cases.values[task.names[index]][rows].astype(np.float64)
        if (call := source.format.call) is not None:
            columns += [_Column(call.confidence, values[:, CONFIDENCE])] if call.confidence else []
            for other in (task.names[i] for i in task.members(pattern) if i in task.calls and i < index):
                says = f"{source.name} differs from {other}", f"{source.name} agrees with {other}"
                columns.append(
                    _Column("", 1.0 * (answer_ids(values) == answer_ids(cases.values[other][rows])), says)
                )
        elif source.format.is_as_given and len(source.format.shape) == 1 and values.shape[1]:
            for name, own in zip(source.channel_names[:_MOST_COLUMNS], values.T, strict=False):
                for code, value in enumerate(source.format.categories.get(name, ())[:_MOST_COLUMNS]):
                    columns.append(
                        _Column(name, 1.0 * (own == code), (f"{name} is not {value}", f"{name} is {value}"))
                    )
                if name not in source.format.categories:
                    columns.append(_Column(name, own + source.format.offsets.get(name, 0)))
    if with_estimates and pattern:
        observed = np.full(len(rows), pattern)
        probabilities = predictor.probabilities(predictor.hidden(progress.features[rows], observed), observed)
        columns.append(_Column("the confidence", probabilities.max(axis=1)))
        if len(task.classes) == 2 and not task.truth:
            columns.append(_Column(f"the estimated chance of {task.classes[1]!r}", probabilities[:, 1]))
    return columns


def _trees(columns: Sequence[_Column], buys: Ints) -> list[tuple[list[_Leaf], int]]:
    """Ever larger sets of rules, each with the number of cases that it gets wrong."""
    found = [[], [_Leaf({}, Counter(buys[buys > 0].tolist()).most_common(1)[0][0])]]
    inputs = np.column_stack([own.values for own in columns] or [np.zeros(len(buys))])
    if columns and (buys != buys[0]).any():
        centred = inputs - medians(inputs)
        tree = DecisionTreeClassifier(
            max_depth=_DEEPEST,
            min_samples_leaf=FEWEST_UNITS_NAMED,
            max_leaf_nodes=_LEAVES[-1],
            random_state=0,
        ).fit(np.nan_to_num(centred, posinf=0, neginf=0), buys)
        # It grows best first, so its first nodes are the smaller trees.
        found += [
            [own for own in _leaves(tree, inputs, medians(inputs), 2 * n - 1, 0, {}) if own.buys]
            for n in _LEAVES
        ]

    def errors(leaves: list[_Leaf]) -> int:
        said = sum((leaf.buys * leaf.applies(columns, len(buys)) for leaf in leaves), 0 * buys)
        return int((said != buys).sum())

    return [(leaves, errors(leaves)) for leaves in found]


def _leaves(
    tree: Any,
    inputs: Floats,
    centres: Floats,
    n_nodes: int,
    node: int,
    limits: dict[int, tuple[float, float]],
) -> list[_Leaf]:
    nodes = tree.tree_
    if not 0 < nodes.children_right[node] < n_nodes:
        return [_Leaf(limits, int(tree.classes_[nodes.value[node].argmax()]))]
    at = int(nodes.feature[node])
    edge = _rounded(nodes.threshold[node] + float(centres[at]), inputs[:, at])
    low, high = limits.get(at, (-np.inf, np.inf))
    sides = ((nodes.children_left[node], (low, edge)), (nodes.children_right[node], (edge, high)))
    leaves = [
        leaf
        for child, own in sides
        for leaf in _leaves(tree, inputs, centres, n_nodes, child, limits | {at: own})
    ]
    return [_Leaf(limits, leaves[0].buys)] if len({leaf.buys for leaf in leaves}) == 1 else leaves


def _rounded(edge: float, values: Floats) -> float:
    """The shortest number that divides the cases nearly alike."""
    for digits in range(1, 12):
        short = float(f"{edge:.{digits}g}")
        if ((values <= edge) != (values <= short)).mean() <= _LEAST_GAIN / 2 and not (short == 0 < edge):
            break
    return short


def _within(
    options: dict[int, list[tuple[list[_Leaf], int]]], most: int, least_gain: float
) -> dict[int, list[_Leaf]]:
    """The choice at each pattern that gets the fewest cases wrong, where each rule counts as `least_gain`."""
    best: dict[int, tuple[float, dict[int, list[_Leaf]]]] = {0: (0, {})}  # by the number of rules
    for pattern, own in options.items():
        grown = [
            (n + len(leaves), loss + errors + least_gain * len(leaves), chosen | {pattern: leaves})
            for n, (loss, chosen) in best.items()
            for leaves, errors in own
        ]
        best = {n: (loss, chosen) for n, loss, chosen in sorted(grown, key=lambda own: -own[1]) if n <= most}
    return min(best.values(), key=lambda own: own[0])[1]
