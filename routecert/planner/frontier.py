"""What other aims would bring, to help a user choose one."""

from routecert.planner.aims import MostAnswers
from routecert.planner.candidates import MAX_MENU
from routecert.planner.menus import Menu, Plan
from routecert.planner.search import LEAST_GAIN, Search

_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # of all that can be bought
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
    return sorted({(best.cost, best.answered) for best in (search.screened(menus, aim)[0] for aim in aims)})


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
