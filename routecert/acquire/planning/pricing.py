"""The best moves on one menu: values from the largest pattern back, under prices that meet the caps."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor

from routecert.acquire.planning.aims import Aim, by
from routecert.acquire.planning.forecast import NO_CELL, Endings, Exam, allowed_rate, deviations_for
from routecert.acquire.planning.rule import ENTRY, Rule, best_move
from routecert.acquire.planning.stops import Stops
from routecert.certify.bounds import error_free_cases

_CELL_MARGIN, _MISS_MARGIN = 0.2, 0.4  # in standard errors, beyond the test's own
_TRUSTED_ANSWERS = 200  # from here, a cell's counted errors outweigh its expected ones
_SETTLED = 8  # rounds before a cell may be given up, or a plan kept
_LAST = 7  # rounds in which only the price of cost moves, to meet the aim closely
_ALWAYS = 1e6  # a worth that no price outweighs


@dataclass(frozen=True)
class Menu:
    """Terminal patterns. Unless `adaptive`, each case buys the largest one that it can, whatever it sees.

    A `wary` plan goes mostly by the model's opinion of a case, as its own values may only add noise.
    An error costs at least `caution` times the answers that it is expected to lose.
    """

    patterns: tuple[int, ...]
    adaptive: bool = True
    wary: bool = False
    caution: float = 1.0

    def plus(self, *patterns: int) -> "Menu":
        return Menu(tuple(sorted({*self.patterns, *filter(None, patterns)})))

    def shorter(self) -> list["Menu"]:
        """Each that lacks one pattern, and still offers a choice."""
        return [Menu(rest) for rest in combinations(self.patterns, len(self.patterns) - 1) if len(rest) > 1]


@dataclass(frozen=True)
class Plan:
    menu: Menu
    rules: Mapping[int, Rule]  # by pattern, and for ENTRY
    cost_price: float
    answered: float  # by the quick forecast, on the cases that shaped it
    cost: float


class _Prices:
    """Each price rises while its limit is exceeded, in steps that halve whenever it overshoots."""

    def __init__(self, first: Tensor, lowest: float, highest: float) -> None:
        self.values, self.bounds = first.clamp(lowest, highest), (lowest, highest)
        self._step, self._direction = torch.full_like(first, 0.5), torch.zeros_like(first)
        self._past: list[Tensor] = []

    def adjust(self, exceeded: Tensor) -> None:
        direction = exceeded * 2.0 - 1
        self._step = (self._step * torch.where(direction == -self._direction, 0.5, 1.15)).clamp_max(0.8)
        self.values = (self.values * (direction * self._step).exp()).clamp(*self.bounds)
        self._direction = direction
        self._past.append(self.values)

    def centre(self) -> None:
        """Prices that chase one another circle their resting point."""
        self.values = torch.stack(self._past[-6:]).log().mean(dim=0).exp()
        self._step, self._direction = torch.full_like(self._step, 0.12), torch.zeros_like(self._step)


def price(stops: Stops, menu: Menu, exam: Exam, aim: Aim, rounds: int = 24) -> Plan:
    """The best plan met while the prices settle."""
    cells, caps = exam.cells(int(stops.start.mode().values), menu.patterns)
    scale, n_classes = exam.n_calibration / len(stops), len(stops.task.classes)
    errors, misses = (
        _Prices(0.5 / caps, 0.3, 300.0),
        _Prices(torch.full((len(exam.miss_caps),), 4.0), 0.01, 300.0),
    )
    costs = _Prices(torch.tensor([0.5 / aim.full_cost]), 0.005 / aim.full_cost, 1e3 / aim.full_cost)
    capped = torch.tensor(list(exam.miss_caps), dtype=torch.int64)
    sizes, alive = torch.full_like(caps, exam.n_calibration), torch.ones_like(caps, dtype=torch.bool)
    met: list[Plan] = []
    rounds = rounds if menu.adaptive or exam.miss_caps else _SETTLED + _LAST
    for turn in range(rounds):
        level = exam.level(int(alive.sum()))
        deviations = deviations_for(level)
        aimed = torch.maximum(allowed_rate(sizes, caps, deviations + _CELL_MARGIN), 0.2 * caps)
        # The margin grows as the root of a cell's size, so one more answer bears only half its share.
        gain = (1 + errors.values * (aimed + caps) / 2) * alive
        gain = torch.cat([gain, torch.zeros(1)])  # the last is NO_CELL's
        error_price = torch.cat([errors.values, torch.ones(1)])
        miss_price = torch.zeros(n_classes).index_put((capped,), misses.values)
        stakes = {p: (gain[own], error_price[own], miss_price) for p, own in cells.items()}
        stakes[ENTRY] = torch.full((n_classes,), 1.4), torch.full((n_classes,), 4.0), miss_price
        cost_price = float(costs.values) * menu.adaptive
        rules, moves = _work_back(stops, menu, stakes, cost_price)
        endings = _follow(stops, rules, moves, cells)
        cost, answered, lost = float(stops.weight @ endings.paid), 0.0, torch.zeros_like(caps)
        if turn >= _SETTLED or menu.adaptive:
            answered, lost = exam.quick_forecast(endings, caps, level)
        if turn >= _SETTLED:
            met.append(Plan(menu, rules, cost_price, answered, cost))
        should_save = aim.should_save(answered, cost)
        costs.adjust(torch.tensor([should_save]))
        if turn > rounds - _LAST:
            continue
        count, risk = _risks(endings, len(caps))
        errors.adjust(((risk > aimed) | (errors.values < menu.caution * lost)) & (count > 0))
        misses.adjust(_misses_exceeded(endings, exam, scale, deviations + _MISS_MARGIN))
        # A cell that the first rough prices starve would never recover.
        sizes = (
            sizes + (count * scale).clamp_min(exam.n_calibration / max(len(caps), 1) * (turn < _SETTLED - 3))
        ) / 2
        if turn >= _SETTLED and not should_save:  # overspending starves the cheap cells for a while
            alive &= sizes >= 0.7 * torch.tensor([error_free_cases(cap, level) for cap in caps.tolist()])
        for prices in (errors, misses, costs) if turn == rounds - _LAST else ():
            prices.centre()
    return max(met, key=by(aim))


def spending(plan: Plan, stops: Stops, exam: Exam, aim: Aim) -> Plan:
    """The same plan with its price of cost bisected to meet the aim closely, where that does no harm."""
    cells, caps = exam.cells(int(stops.start.mode().values), plan.menu.patterns)
    stakes = {here: (rule.gain, rule.error_price, rule.miss_price) for here, rule in plan.rules.items()}
    low, high, tried = plan.cost_price / 4, plan.cost_price * 16, []
    for _ in range(10):
        cost_price = math.sqrt(low * high)
        rules, moves = _work_back(stops, plan.menu, stakes, cost_price)
        endings = _follow(stops, rules, moves, cells)
        answered, _ = exam.quick_forecast(endings, caps, exam.level(len(caps)))
        cost = float(stops.weight @ endings.paid)
        tried.append(Plan(plan.menu, rules, cost_price, answered, cost))
        low, high = (cost_price, high) if aim.should_save(answered, cost) else (low, cost_price)
    return max(plan, *tried, key=by(aim))


def endings_of(plan: Plan, stops: Stops, exam: Exam) -> Endings:
    """Route cases that need not have shaped the plan."""
    moves = {
        here: _move(stops, here, rule, stops[here].features @ rule.foresight, plan.cost_price)[0]
        for here, rule in plan.rules.items()
    }
    return _follow(
        stops, plan.rules, moves, exam.cells(int(stops.start.mode().values), plan.menu.patterns)[0]
    )


def _work_back(
    stops: Stops, menu: Menu, stakes: Mapping[int, Sequence[Tensor]], cost_price: float
) -> tuple[dict[int, Rule], dict[int, Tensor]]:
    rules, moves, worth = {}, {}, dict[int, Tensor]()
    for here in [*sorted(menu.patterns, reverse=True), ENTRY]:
        onward = [there for there in worth if here == ENTRY or here & there == here]
        inputs = stops[here].features
        foresight, foreseen = (
            inputs.new_zeros(inputs.shape[1], len(onward)),
            inputs.new_zeros(len(inputs), len(onward)),
        )
        for position, there in enumerate(onward):
            if menu.adaptive:
                foresight[:, position], foreseen[:, position] = stops.foresee(
                    here, there, worth[there], menu.wary
                )
            else:
                foresight[0, position] = foreseen[:, position] = _ALWAYS * (1 + there.bit_count())
        gain, error_price, miss_price = stakes[here]
        rules[here] = Rule(gain, error_price, miss_price, torch.tensor(onward, dtype=torch.int64), foresight)
        moves[here], stay, charges = _move(stops, here, rules[here], foreseen, cost_price)
        # What the move really brings, and not what was foreseen: the best of noisy guesses is too high.
        brought = [stay, *(worth[there] - charge for there, charge in zip(onward, charges, strict=True))]
        worth[here] = torch.stack(brought).gather(0, moves[here][None])[0]
    return rules, moves


def _move(
    stops: Stops, here: int, rule: Rule, foreseen: Tensor, cost_price: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Each case's move, the worth of stopping, and the charge (k, n) for each move."""
    stop, onward = stops[here], rule.moves.tolist()
    if here == ENTRY:
        stay = torch.where(stops.start == 0, -math.inf, 0.0)
    else:
        stay = rule.worth_of_stopping(stop.probabilities, stop.emitted, stop.error)
    if not onward:
        return torch.zeros_like(stop.emitted), stay, foreseen.T
    allowed = torch.stack([stops[there].reachable for there in onward], dim=1)
    if here == ENTRY:
        allowed &= stops.start[:, None] & ~rule.moves == 0
        charges = torch.stack([stops[there].paid - stop.paid for there in onward]).float() * cost_price
    else:
        charges = torch.tensor([stops.task.cost_of(there & ~here) * cost_price for there in onward])[:, None]
    return best_move(stay, foreseen - charges.T, allowed), stay, charges


def _follow(
    stops: Stops, rules: Mapping[int, Rule], moves: Mapping[int, Tensor], cells: Mapping[int, Tensor]
) -> Endings:
    order = sorted(rules)
    at = torch.where(torch.isin(stops.start, torch.tensor(order)), stops.start, ENTRY)
    for here in order:  # a move only ever leads to a larger number
        at = torch.where(at == here, torch.cat([torch.tensor([here]), rules[here].moves])[moves[here]], at)
    found: dict[str, Tensor] = {}
    for here in order:
        stop, rule, rows = stops[here], rules[here], (at == here).nonzero()[:, 0]
        probabilities, emitted, error = state = stop.probabilities[rows], stop.emitted[rows], stop.error[rows]
        cell = torch.full_like(emitted, NO_CELL) if here == ENTRY else cells[here][emitted]
        own = {"cell": cell, "paid": stop.paid[rows], "emitted": emitted, "error": error}
        own["confidence"] = rule.confidence(probabilities, emitted, error)
        own["answers"] = rule.gain[emitted] > rule.burden(*state)
        for name, values in own.items():
            found.setdefault(name, values.new_empty(len(at)))[rows] = values
    terminal = torch.where(at == ENTRY, stops.start, at)
    return Endings(terminal=terminal, start=stops.start, target=stops.target, label=stops.label, **found)


def _risks(endings: Endings, n_cells: int) -> tuple[Tensor, Tensor]:
    """The answers of each cell, and their error rate."""
    cell = torch.where(endings.answers, endings.cell, NO_CELL) + 1
    count, wrong, expected = (
        torch.bincount(cell, weights, minlength=n_cells + 1)[1:].float()
        for weights in (None, (endings.emitted != endings.target).float(), endings.error)
    )
    return count, (wrong + _TRUSTED_ANSWERS * expected / count.clamp_min(1)) / (count + _TRUSTED_ANSWERS)


def _misses_exceeded(endings: Endings, exam: Exam, scale: float, deviations: float) -> Tensor:
    exceeded = []
    for true_class, cap in exam.miss_caps.items():
        members, missed = (
            (endings.label == true_class).sum(),
            (endings.missed(true_class) & endings.answers).sum(),
        )
        exceeded.append(bool(missed > members * allowed_rate(members * scale, cap, deviations)))
    return torch.tensor(exceeded, dtype=torch.bool)
