"""What other aims would bring, to help a user choose one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from routecert.costs import BUDGET_SLACK
from routecert.planner.aims import MostAnswers
from routecert.planner.candidates import MAX_MENU
from routecert.planner.menus import Menu, Plan
from routecert.planner.search import LEAST_GAIN, Search
from routecert.progress import bar
from routecert.store.formats import Stored

_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # of all that can be bought
_MOST_CLASSES = 30
_SAME_COST = 0.05  # points that are closer than this share count as one


def staged_frontier(search: Search) -> list[tuple[float, float]]:
    """The same if sources came only in whole stages, such as all chest leads at once. Empty if they do."""
    task, stages = search.task, [0]
    while stages[-1] != task.full_pattern:
        needs = (task.with_prerequisites(1 << index) & ~(1 << index) for index in range(len(task.sources)))
        stages.append(sum(1 << index for index, own in enumerate(needs) if own & ~stages[-1] == 0))
    if not 2 < len(stages) <= min(len(task.sources), MAX_MENU + 1):
        return []
    menus = [Menu(()).plus(*stages[: end + 1]) for end in range(1, len(stages))]
    entry = task.cost_of(stages[1])
    aims = (
        MostAnswers(entry + share * (search.full_cost - entry), search.full_cost) for share in (0, *_SHARES)
    )
    return sorted({(best.cost, best.expected) for best in (search.screened(menus, aim)[0] for aim in aims)})


@dataclass(frozen=True)
class Point(Stored):
    """What one plan is expected to cost and to answer.

    Attributes:
        aim: The mean cost that it was planned for.
        subset, subset_answered: The best fixed subset within that, and its share of answers.
        missed, declined: By true class, the shares that are answered wrongly and declined.
    """

    cost: float
    answered: float
    aim: float | None
    menu: Menu
    subset: str | None
    subset_answered: float | None
    missed: dict[str, float]
    declined: dict[str, float]

    @classmethod
    def of(cls, plan: Plan, aim: float | None, rivals: Sequence[Plan], search: Search) -> "Point":
        task, routes, label = search.task, plan.solution.routes, plan.graph.label
        most = (plan.cost if aim is None else aim) * (1 + BUDGET_SLACK) + 1e-12
        fixed = [own for own in rivals if not own.menu.adaptive and own.cost <= most]
        best = max(fixed, key=lambda own: own.answered, default=None)
        chances, shown = plan.chances, task.classes if len(task.classes) <= _MOST_CLASSES else ()
        capped = [*search.forecast.options.miss_cap, *search.forecast.options.decline_cap]
        members = {name: label == task.classes.index(name) for name in (*shown, *capped) if not task.truth}
        members = {name: own for name, own in members.items() if own.any()}
        return cls(
            plan.cost,
            plan.expected,
            aim,
            plan.menu,
            task.pattern_name(max(best.menu.patterns)) if best else None,
            best.expected if best else None,
            {name: float((chances * routes.wrong)[own].mean()) for name, own in members.items()},
            {name: float(1 - chances[own].mean()) for name, own in members.items()},
        )


def other_points(search: Search, plan: Plan, *, thorough: bool) -> list[Point]:
    """Up to the full cost. A `thorough` point is a whole plan, and any other a quick guess by screening."""
    task, points = search.task, []
    entry = task.cost_of(task.mandatory_pattern)
    for share in bar("Planning other costs", (*[0] * bool(entry), *_SHARES), unit="plan"):
        aim = MostAnswers(entry + share * (search.full_cost - entry), search.full_cost)
        if thorough:
            search.run(aim.max_cost, None, adaptive=True)
            plans = search.finalists
        else:
            below = [pattern for pattern in search.chain if task.cost_of(pattern) <= aim.max_cost]
            near = Menu(()).plus(*below[-2:], *search.chain[len(below) :][:2])
            plans = search.screened([search.fixed(below[-1]), *[near] * bool(near.patterns), plan.menu], aim)
        points.append(Point.of(plans[0], aim.max_cost, plans, search))
    return [*points, replace(points[-1], cost=task.full_cost)]


def frontier(own: Point, others: Sequence[Point]) -> list[Point]:
    """The plan's own point, the dearest, and each other one that is a step up. The cheapest comes first."""
    kept: list[Point] = []
    distinct = [point for point in others if abs(point.cost - own.cost) > _SAME_COST * own.cost]
    for point in sorted([own, *distinct], key=lambda point: (point.cost, -point.answered)):
        # The search found no such plan, so a guess that says so flatters.
        is_too_good = point.cost < own.cost and point.answered > own.answered
        last_cost, last_answered = (kept[-1].cost, kept[-1].answered) if kept else (-1, 0)
        is_a_step = point.cost > (1 + _SAME_COST) * last_cost and point.answered > last_answered + LEAST_GAIN
        if point is own or (is_a_step and not is_too_good):
            kept.append(point)
    return kept + [point for point in others[-1:] if point.cost > kept[-1].cost * (1 + BUDGET_SLACK)]
