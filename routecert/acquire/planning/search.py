"""Choosing a menu: a search on the shared head, then specialists for the few menus that are left."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, permutations
from statistics import fmean

import torch

from routecert.acquire.planning.aims import Aim, LeastCost, MostAnswers, by
from routecert.acquire.planning.candidates import Ranker
from routecert.acquire.planning.forecast import Endings, Exam
from routecert.acquire.planning.growth import LEAST_GAIN, MAX_MENU, grow, ranked_plans
from routecert.acquire.planning.heads import Heads
from routecert.acquire.planning.pricing import Menu, Plan, endings_of, price, spending
from routecert.acquire.planning.stops import Stops

NEARLY = 0.005  # with no aim, this share of answers is given up for the cheapest plan
_SEARCH_CASES = 4000
_FINAL_CASES = 20_000
_FIXED_FINALISTS = 2
_MORE_CAUTION = 1.5
_ALIKE = 1.25  # the ratio of two plans' costs
_JUDGED_IN_ALL = 12_000  # fewer cases are halved several times over


@dataclass(frozen=True)
class Choice:
    """A menu, with what it is expected to answer and cost."""

    menu: Menu
    answered: float
    cost: float


class Search:
    def __init__(self, heads: Heads, exam: Exam, budget: float | None) -> None:
        self.heads, self.exam, self.budget, self.task = heads, exam, budget, heads.task
        self.full_cost = self.task.full_cost or 1.0
        order = torch.randperm(len(heads.judged), generator=torch.Generator().manual_seed(heads.seed))
        if not exam.miss_caps:  # the tuning role alone holds too few of a capped class
            order = order[heads.like_calibration().cpu()[order]]
        self.rough = Stops(heads, order[:_SEARCH_CASES], budget, set())
        self.fine = Stops(heads, order.flip(0)[:_FINAL_CASES], budget, set())
        self.ranker, self.rough_exam = Ranker(heads, self.rough.rows), exam

    def run(self, max_cost: float | None, min_answered: float | None, adaptive: bool) -> tuple[Plan, Choice]:
        """The plan to deploy, and its forecast."""
        if max_cost is not None:
            aim: Aim = MostAnswers(max_cost, self.full_cost)
            return self._settle(self._choose(aim, aim, adaptive, []), aim)
        rough_reach, most = self._most_answers(adaptive)
        # Few cases cannot tell a small loss from none.
        nearly = most.answered - max(NEARLY, 0.5 / math.sqrt(len(self.fine)))
        aim = LeastCost(nearly if min_answered is None else min_answered, self.full_cost)
        rough_aim = LeastCost(min(aim.min_answered, rough_reach - NEARLY), self.full_cost)
        return self._settle(self._choose(aim, rough_aim, adaptive, [most.menu]), aim)

    def _most_answers(self, adaptive: bool) -> tuple[float, Choice]:
        """The most that the shared head answers at any cost, and the best menu for that."""
        freely = MostAnswers(self.full_cost, self.full_cost)
        subsets = self._subsets(freely)
        fixed = self._ranked(map(self.fixed, subsets), freely)
        menus = [plan.menu for plan in fixed[:_FIXED_FINALISTS]] + [
            self.fixed(min(subsets, key=self.ranker.loss))
        ]
        # Only a budget or missing sources let a plan answer much more than buying everything does.
        is_limited = not self.rough[self.task.full_pattern].reachable.all()
        grown = self._grow(subsets, fixed[0], freely)[-1:] if adaptive and is_limited else []
        grown = [plan for plan in grown if plan.answered > fixed[0].answered + 4 * NEARLY]
        judged = []
        for menu in dict.fromkeys([*(plan.menu for plan in grown), *menus]):
            judged.append(self._judge(menu, freely))
            if judged[-1].answered > 1 - NEARLY:
                break
        return (grown or fixed)[0].answered, max(judged, key=by(freely))

    def _choose(self, aim: Aim, rough_aim: Aim, adaptive: bool, given: list[Menu]) -> Choice:
        subsets = self._subsets(rough_aim, focus=True)
        first = self._ranked(map(self.fixed, subsets), rough_aim)[0].menu
        of_first = self._judge(first, aim)
        # Where the subset answers all, its errors say nothing of the cheaper patterns that the aim is after.
        if isinstance(aim, MostAnswers) or of_first.answered < 1 - 4 * NEARLY:
            self._ease(max(first.patterns), of_first.answered)
        fixed = self._ranked(map(self.fixed, subsets), rough_aim)
        menus = [*given, first, *(plan.menu for plan in fixed[:_FIXED_FINALISTS])]
        if adaptive:
            both = tuple(sorted({p for plan in fixed[:_FIXED_FINALISTS] for p in plan.menu.patterns if p}))
            menus += [Menu(both)] * (1 < len(both) <= MAX_MENU)
            menus += [plan.menu for plan in self._grow(subsets, fixed[0], rough_aim)]
        judged = {
            menu: of_first if menu == first else self._judge(menu, aim) for menu in dict.fromkeys(menus)
        }
        floor = max((own for own in judged.values() if not own.menu.adaptive), key=by(aim))
        if not (plans := [own for own in judged.values() if own.menu.adaptive]):
            return floor
        # The shared head may miss what the subset's specialist finds, and then grows no menu that has it.
        if isinstance(aim, LeastCost) and max(own.answered for own in plans) < aim.min_answered:
            joined = dict.fromkeys(own.menu.plus(*floor.menu.patterns) for own in plans)
            plans += [self._judge(m, aim) for m in joined if m not in judged and len(m.patterns) <= MAX_MENU]
        # Their specialists are fitted by now, so shorter menus cost little to try.
        shorter, tried = max(plans, key=_by_size(aim)).menu.shorter(), {own.menu for own in plans}
        plans += [self._judge(menu, aim) for menu in shorter if menu not in tried]
        best = max(plans, key=_by_size(aim))
        # The search has tried many menus, and the luckiest must not displace a subset that is as good.
        margin = LEAST_GAIN + 0.25 / math.sqrt(len(self.fine))
        wary = self._judge(replace(best.menu, wary=True), aim)
        best = wary if by(aim)(wary) > by(aim)(best) - margin / 2 else best
        cautious = self._judge(replace(best.menu, caution=_MORE_CAUTION), aim)
        best = cautious if by(aim)(cautious) > by(aim)(best) + margin / 2 else best
        return best if by(aim)(best) > by(aim)(floor) + margin else floor

    @cached_property
    def chain(self) -> list[int]:
        first = self.task.mandatory_pattern
        return [first, *self.ranker.forward(first)]

    def _subsets(self, aim: Aim, focus: bool = False) -> list[int]:
        ranker, task = self.ranker, self.task
        listed = self.exam.cell_rule.listed() if self.exam.cell_rule.is_pattern else []
        if found := [task.parse_pattern(name) for name in listed] or ranker.every_pattern():
            return [pattern for pattern in found if task.with_prerequisites(pattern) == pattern] or self.chain
        seeds = [*self.chain, *ranker.backward(task.full_pattern)]
        if isinstance(aim, MostAnswers):
            most = aim.max_cost
        else:
            most = self._ranked(map(self.fixed, seeds), aim)[0].cost
        most = min(most, math.inf if self.budget is None else self.budget)
        anchor, *others = ranker.best_within(most, seeds)
        if focus:  # one network cannot master very many patterns, and misranks close rivals
            chain = [*islice(ranker.backward(anchor), 2), *islice(ranker.forward(anchor), 3)]
            heads = self.heads.focused([anchor, *others[:8], *chain])
            self.rough = Stops(heads, self.rough.positions, self.budget, set())
            self.ranker = ranker = Ranker(heads, self.rough.rows)
            anchor, *others = ranker.best_within(most, [anchor, *others[:20]])
        below, above = list(ranker.backward(anchor)), list(ranker.forward(anchor))
        bases = [base for base in (anchor, *below[:2]) if base]
        branches = [pattern for base in bases for pattern in ranker.branches(base)]
        spaced = [
            p for place, p in enumerate(above, 1) if place in (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, len(above))
        ]
        return list(dict.fromkeys([anchor, *others[:2], *below[:6], *below[6::4], *spaced, *branches]))

    def _ease(self, pattern: int, answered: float) -> None:
        """Raise the search's caps by as much as the shared head errs more than this pattern's specialist.

        Under the true caps it would find the menu that suits a weaker model.
        """
        risks = []
        for stop in (self.rough[pattern], self.fine[pattern]):
            errors = stop.error[stop.reachable].sort().values
            risks.append(
                float(errors[: 1 + int(max(answered, 0.2) * len(errors))].sum()) / max(len(errors), 1)
            )
        rough, fine = (risk + 0.1 * self.exam.options.alpha for risk in risks)
        self.rough_exam = self.exam.eased(min(max(rough / fine, 1), 3))

    def fixed(self, pattern: int) -> Menu:
        return Menu(self.ranker.parts(pattern), adaptive=False)

    def _ranked(self, menus: Iterable[Menu], aim: Aim) -> list[Plan]:
        return ranked_plans(self.rough, menus, self.rough_exam, aim)

    def _grow(self, subsets: Sequence[int], fixed: Plan, aim: Aim) -> list[Plan]:
        return grow(self.ranker, self.rough, self.rough_exam, subsets, fixed, aim)

    def _judge(self, menu: Menu, aim: Aim) -> Choice:
        """With specialists and the real certifier, where each half of the cases follows the other's plan."""
        self.fine.specialised.update(menu.patterns)
        parts = []
        for shaping, judging in self._halves[: None if menu.adaptive else 2]:
            plan = price(shaping, menu, self.exam, aim, 30)
            if menu.adaptive:
                plan = spending(plan, shaping, self.exam, aim)
            parts.append((endings_of(plan, judging, self.exam), plan))
        endings, costs = Endings.join([own for own, _ in parts]), [plan.cost for _, plan in parts]
        # Joined, unlike plans would leave cells thin that each of them fills or avoids.
        judged = [own for own, _ in parts] if max(costs) > _ALIKE * min(costs) else [endings]
        cost, answered = float(endings.paid.mean()), fmean(map(self.exam.rehearsed_share, judged))
        # The final prices will meet the aim, so a chance excess or saving is traded at the going rate.
        planned, rate = fmean(costs), fmean(plan.cost_price for _, plan in parts)
        if isinstance(aim, MostAnswers):
            cost, answered = planned, answered + rate * min(planned - cost, 0.03 * planned)
        return Choice(menu, min(max(answered, 0), 1), cost)

    @cached_property
    def _halves(self) -> list[tuple[Stops, ...]]:
        random, pairs = torch.Generator().manual_seed(self.heads.seed), list[tuple[Stops, ...]]()
        for _ in range(min(max(_JUDGED_IN_ALL // len(self.fine), 1), 3)):
            rows = torch.randperm(len(self.fine), generator=random)
            pairs += permutations([self.fine.part(rows[::2]), self.fine.part(rows[len(rows) > 1 :: 2])])
        return pairs

    def _settle(self, choice: Choice, aim: Aim) -> tuple[Plan, Choice]:
        """Price the chosen menu on all the cases."""
        if isinstance(aim, LeastCost):
            wanted = aim.min_answered
            for _ in range(2):  # the quick forecast can be hopeful
                if choice.menu.adaptive and choice.answered < wanted:
                    aim = replace(aim, min_answered=min(aim.min_answered + wanted - choice.answered, 1))
                    choice = self._judge(choice.menu, aim)
        plan = price(self.fine, choice.menu, self.exam, aim, 40)
        if isinstance(aim, MostAnswers):
            # Few cases measure the mean cost poorly, so leave room for that.
            paid = endings_of(plan, self.fine, self.exam).paid
            doubt = float(paid.std(correction=0) * self.fine.weight.square().sum().sqrt())
            aim = replace(aim, max_cost=aim.max_cost - max(doubt - 0.01 * aim.max_cost, 0))
        if choice.menu.adaptive:
            plan = spending(plan, self.fine, self.exam, aim)
        return plan, replace(choice, cost=plan.cost)


def _by_size(aim: Aim) -> Callable[[Choice], float]:
    return lambda found: by(aim)(found) - LEAST_GAIN / 2 * len(found.menu.patterns)
