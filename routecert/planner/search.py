"""Choosing a menu: a search with the screening model, then the deployed models for the few menus left."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

import numpy as np

from routecert.certify.translation import cell_rule_of
from routecert.planner.aims import Aim, LeastCost, MostAnswers
from routecert.planner.candidates import MAX_MENU, Ranker
from routecert.planner.cases import PatternModels, PredictionTable
from routecert.planner.forecast import CertificateForecast
from routecert.planner.menus import Menu, MenuSolver, Plan

NEARLY = 0.005  # with no aim, this share of answers is given up for the cheapest plan
LEAST_GAIN = 0.002  # in answers, for one more pattern on the menu
SCREENED_CASES, FINAL_CASES = 2500, 12_000
SCREENING_ROUNDS, FINAL_ROUNDS = 12, 24
FIXED_FINALISTS = 4  # subsets that get models of their own, as screening misranks close rivals
SHORTLIST = 8  # menus whose patterns stay candidates as a menu grows
GIVING_UP = (False, True)  # whether a menu's first pattern only declines
WIDE = 200  # columns, among which the quick screening model can miss the few that matter
WORTH_THE_WAIT = 0.9  # of the quick screening model's loss, for the slower one


class Search:
    """It tells `progress` how many more menus it has solved."""

    def __init__(
        self,
        models: PatternModels,
        forecast: CertificateForecast,
        budget: float | None,
        progress: Callable[[int], object] = int,
    ) -> None:
        self._progress = progress
        self.models, self.forecast, self.budget, self.task = models, forecast, budget, forecast.task
        self.full_cost = self.task.full_cost or 1.0
        rows = np.random.default_rng(0).permutation(len(models.cases))
        self.final = MenuSolver(PredictionTable(models, rows[::-1][:FINAL_CASES], budget, screening=False))
        self.screening = MenuSolver(PredictionTable(models, rows[:SCREENED_CASES], budget, screening=True))
        self.ranker = self._quick_ranker = Ranker(models, rows)
        self._screening_forecast = forecast
        self.finalists: list[Plan] = []  # of the latest run

    def run(self, max_cost: float | None, min_answered: float | None, *, adaptive: bool) -> Plan:
        if max_cost is not None:
            within = MostAnswers(max_cost, self.full_cost)
            return self._choose(within, within, adaptive, [])
        screened_reach, most = self._most_answers(adaptive)
        # Few cases cannot tell a small loss from none.
        nearly = most.answered - max(NEARLY, 0.5 / math.sqrt(len(self.final.table)))
        is_firm = min_answered is not None
        aim = LeastCost(nearly if min_answered is None else min_answered, self.full_cost, is_firm)
        screening_aim = LeastCost(min(aim.min_answered, screened_reach - NEARLY), self.full_cost, False)
        return self._choose(aim, screening_aim, adaptive, [most.menu])

    @cached_property
    def chain(self) -> list[int]:
        """The patterns of forward selection."""
        return [self.task.mandatory_pattern, *self._quick_ranker.forward(self.task.mandatory_pattern)]

    def fixed(self, pattern: int) -> Menu:
        return Menu(self.ranker.parts(pattern | self.forecast.before_declining), adaptive=False)

    def screened(self, menus: Iterable[Menu], aim: Aim) -> list[Plan]:
        """By the screening model, the best first."""
        solve, forecast = self.screening.solve, self._screening_forecast
        menus = dict.fromkeys(map(self._using_what_declines_buy, menus))
        plans = [solve(menu, forecast, aim, SCREENING_ROUNDS) for menu in menus]
        self._progress(len(plans))
        return _best_first(plans, aim)

    def _using_what_declines_buy(self, menu: Menu) -> Menu:
        """A case that must buy a source before it declines should get the chance of an answer from it."""
        needed = self.forecast.before_declining
        if not needed or not menu.adaptive or any(pattern & needed == needed for pattern in menu.patterns):
            return menu
        return menu.plus(max(menu.patterns, default=0) | needed)

    def judged(self, menus: Sequence[Menu], aim: Aim) -> list[Plan]:
        """By the models that would be deployed, the best first."""
        self.models.prepare([pattern for menu in menus for pattern in menu.patterns])
        plans = [self.final.solve(menu, self.forecast, aim, FINAL_ROUNDS) for menu in dict.fromkeys(menus)]
        self._progress(len(plans))
        return _best_first(plans, aim)

    def _most_answers(self, adaptive: bool) -> tuple[float, Plan]:
        """The most that the screening model answers at any cost, and the best plan for that."""
        freely = MostAnswers(self.full_cost, self.full_cost)
        subsets = self._subsets(freely)
        screened = self.screened(map(self.fixed, subsets), freely)[:1]
        # Only a budget or missing sources let a plan answer much more than buying everything does.
        if adaptive and not self.screening.table[self.task.full_pattern].reachable.all():
            screened += self._grow(subsets, screened[0], freely)[-1:]
        menus = [*(plan.menu for plan in screened), self.fixed(min(subsets, key=self.ranker.loss))]
        best = self.judged(menus, freely)[0]
        if best.answered < 1 - 4 * NEARLY:  # screening may have missed what a source is worth
            best = self.judged([best.menu, self.fixed(max(subsets, key=int.bit_count))], freely)[0]
        return max(plan.answered for plan in screened), best

    def _choose(self, aim: Aim, screening_aim: Aim, adaptive: bool, given: list[Menu]) -> Plan:
        subsets = self._subsets(screening_aim)
        (first,) = self.judged([self.screened(map(self.fixed, subsets), screening_aim)[0].menu], aim)
        # Where the subset answers all, its errors say nothing of the cheaper patterns that the aim is after.
        if isinstance(aim, MostAnswers) or first.answered < 1 - 4 * NEARLY:
            self._raise_screening_caps(max(first.menu.patterns), first.answered)
        fixed = _finalists(self.screened(map(self.fixed, subsets), screening_aim))
        menus = [*given, first.menu, *(plan.menu for plan in fixed)]
        if adaptive:
            menus += [plan.menu for plan in self._grow(subsets, fixed[0], screening_aim)]
        self.finalists = self.judged(menus, aim)
        return self.finalists[0]

    def _subsets(self, aim: Aim) -> list[int]:
        """The best subsets within the aim, and chains and branches from the very best."""
        task, cell_rule = self.task, cell_rule_of(self.forecast.options, self.task)
        listed = [task.parse_pattern(name) for name in cell_rule.listed()] if cell_rule.is_pattern else []
        if found := listed or self.ranker.every_pattern():
            if sum(source.format.shape[0] for source in task.sources) > WIDE:
                self._screen_slowly_if_better(max(found))
            return [pattern for pattern in found if task.with_prerequisites(pattern) == pattern] or self.chain
        seeds = [*self.chain, *self._quick_ranker.backward(task.full_pattern)]
        if isinstance(aim, MostAnswers):
            most = aim.max_cost
        else:
            most = self.screened(map(self.fixed, seeds), aim)[0].cost
        most = min(most, math.inf if self.budget is None else self.budget)
        quick = self._quick_ranker
        best, *others = quick.best_within(most, [*seeds, *quick.forward(task.mandatory_pattern, most)])
        if self._screen_slowly_if_better(best):
            best, *others = self.ranker.best_within(most, [best, *others[: 2 * FIXED_FINALISTS]])
        below, above = list(self.ranker.backward(best)), list(self.ranker.forward(best))
        bases = [base for base in (best, *below[:2]) if base]
        branches = [pattern for base in bases for pattern in quick.branches(base)]
        rivals = others[: 2 * FIXED_FINALISTS]
        found = [best, *rivals, *_thinned(below), *_thinned(above), *branches]
        return list(dict.fromkeys([*found, *(own | self.forecast.before_declining for own in found)]))

    def _screen_slowly_if_better(self, pattern: int) -> bool:
        """Change to the slower screening model where it is far more accurate at this pattern."""
        models, rows = self.models.with_slower_screening(), self.screening.table.rows
        ranker = Ranker(models, rows)
        if self.ranker is self._quick_ranker and ranker.loss(pattern) < WORTH_THE_WAIT * self.ranker.loss(
            pattern
        ):
            self.ranker = ranker
            self.screening = MenuSolver(PredictionTable(models, rows, self.budget, screening=True))
        return self.ranker is not self._quick_ranker

    def _grow(self, subsets: Sequence[int], fixed: Plan, aim: Aim) -> list[Plan]:
        """Ever longer menus, from the best nested pair."""
        table, loss = self.screening.table, self.ranker.loss
        patterns = [p for p in dict.fromkeys(p for subset in subsets for p in self.ranker.parts(subset)) if p]
        patterns = [pattern for pattern in patterns if table[pattern].reachable.any()]
        paid = {pattern: float(table[pattern].paid.mean()) for pattern in patterns}

        def efficient(among: list[int]) -> list[int]:
            """Those that no other beats on both loss and cost, unless by being a part of them."""
            return [
                p
                for p in among
                if not any(paid[q] <= paid[p] and loss(q) < loss(p) and q & ~p for q in among)
            ]

        most = aim.max_cost if isinstance(aim, MostAnswers) else fixed.cost
        menus = [
            Menu((first, second), only_declines_at_first=gives_up)
            for first in efficient([pattern for pattern in patterns if paid[pattern] < most])
            for second in efficient([pattern for pattern in patterns if pattern & first == first != pattern])
            for gives_up in GIVING_UP
        ]
        menus += [fixed.menu.plus(pattern) for pattern in patterns]
        grown: list[Plan] = []
        while menus := [menu for menu in menus if 1 < len(menu.patterns) <= MAX_MENU]:
            plans = self.screened(menus, aim)
            if grown and _score(plans[0], aim) < _score(grown[-1], aim) + LEAST_GAIN / 2:
                break
            if grown:  # a pattern that helped little once seldom helps later
                patterns = [pattern for plan in plans[:SHORTLIST] for pattern in plan.menu.patterns]
            grown.append(plans[0])
            menus = [plans[0].menu.plus(p) for p in patterns if p not in plans[0].menu.patterns]
        return grown

    def _raise_screening_caps(self, pattern: int, answered: float) -> None:
        """By as much as the screening model errs more than the deployed one, at this pattern.

        Under the true caps, screening would find the menu that suits a weaker model.
        """
        risks = []
        for at in (self.screening.table[pattern], self.final.table[pattern]):
            surest = np.sort(at.error[at.fitted_rows])[: 1 + int(max(answered, 0.2) * len(at.fitted_rows))]
            risks.append(surest.sum() / len(at.fitted_rows) + 0.1 * self.forecast.options.alpha)
        self._screening_forecast = self.forecast.with_caps_raised(float(np.clip(risks[0] / risks[1], 1, 3)))


def _finalists(ranked: list[Plan]) -> list[Plan]:
    """The best two, and more while they need few models. Missing sources give a subset several patterns."""
    chosen = ranked[:FIXED_FINALISTS]
    while len(chosen) > 2 and len({p for plan in chosen for p in plan.menu.patterns}) > FIXED_FINALISTS:
        chosen.pop()
    return chosen


def _score(plan: Plan, aim: Aim) -> float:
    size = len(plan.menu.patterns) if plan.menu.adaptive else 1
    return aim.score(plan.answered, plan.cost) - LEAST_GAIN / 2 * size


def _best_first(plans: list[Plan], aim: Aim) -> list[Plan]:
    return sorted(plans, key=lambda plan: _score(plan, aim), reverse=True)


def _thinned(chain: Sequence[int]) -> list[int]:
    """The first few patterns of a chain, and then ever fewer up to its end."""
    kept = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, len(chain) - 1, len(chain)}
    return [pattern for step, pattern in enumerate(chain, 1) if step in kept]
