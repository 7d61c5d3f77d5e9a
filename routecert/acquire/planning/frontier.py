"""What other aims would bring, to help a user choose one."""

from routecert.acquire.planning.aims import MostAnswers
from routecert.acquire.planning.growth import LEAST_GAIN, ranked_plans
from routecert.acquire.planning.pricing import Menu, endings_of
from routecert.acquire.planning.search import Choice, Search
from routecert.acquire.planning.stops import Stops

_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1)  # of all that can be bought


def frontier(search: Search, choice: Choice) -> list[tuple[float, float]]:
    """Mean costs with the answers that they would bring. It underrates patterns with no specialist."""
    known = Stops(search.heads, search.rough.positions, search.budget, search.fine.specialised)
    entry, points = search.task.cost_of(search.task.mandatory_pattern), [(choice.cost, choice.answered)]
    for share in _SHARES:
        aim = MostAnswers(entry + share * (search.full_cost - entry), search.full_cost)
        below = [p for p in search.chain if search.task.cost_of(p) <= aim.max_cost]
        above = [p for p in search.chain if p not in below]
        near = [p for p in (*below[-2:], *above[:2]) if p]
        menus = [search.fixed(below[-1]), Menu(tuple(sorted(near))), choice.menu]
        best = ranked_plans(known, [menu for menu in menus if menu.patterns], search.exam, aim)[0]
        if abs(best.cost - choice.cost) > 0.05 * choice.cost:
            points.append((best.cost, search.exam.rehearsed_share(endings_of(best, known, search.exam))))
    kept: list[tuple[float, float]] = []
    for cost, answered in sorted(points):
        is_beaten = cost < choice.cost and answered > choice.answered
        if cost == choice.cost or (not is_beaten and answered > (kept[-1][1] if kept else 0) + LEAST_GAIN):
            kept.append((cost, answered))
    return kept
