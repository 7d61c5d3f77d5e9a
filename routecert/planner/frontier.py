"""What other aims would bring, to help a user choose one."""

from routecert.planner.aims import MostAnswers
from routecert.planner.menus import Menu, Plan
from routecert.planner.search import LEAST_GAIN, Search

_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # of all that can be bought
_SAME_COST = 0.05  # points that are closer than this share count as one


def frontier(search: Search, plan: Plan) -> list[tuple[float, float]]:
    """Mean costs with the shares that they would answer. All but the plan's own come from screening."""
    task, points = search.task, [(plan.cost, plan.answered)]
    entry = task.cost_of(task.mandatory_pattern)
    for share in _SHARES:
        aim = MostAnswers(entry + share * (search.full_cost - entry), search.full_cost)
        below = [pattern for pattern in search.chain if task.cost_of(pattern) <= aim.max_cost]
        near = Menu(()).plus(*below[-2:], *search.chain[len(below) :][:2])
        best = search.screened([search.fixed(below[-1]), *[near] * bool(near.patterns), plan.menu], aim)[0]
        if abs(best.cost - plan.cost) > _SAME_COST * plan.cost:
            points.append((best.cost, best.answered))
    kept: list[tuple[float, float]] = []
    for cost, answered in sorted(points, key=lambda point: (point[0], -point[1])):
        # The search found no such plan with the deployed models, so screening flatters it.
        is_too_good = cost < plan.cost and answered > plan.answered
        last_cost, last_answered = kept[-1] if kept else (-1, 0)
        is_a_step = cost > (1 + _SAME_COST) * last_cost and answered > last_answered + LEAST_GAIN
        if cost == plan.cost or (is_a_step and not is_too_good):
            kept.append((cost, answered))
    return kept
