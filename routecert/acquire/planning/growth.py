"""Growing a menu, one pattern at a time."""

from collections.abc import Iterable, Sequence

from routecert.acquire.planning.aims import Aim, MostAnswers, by
from routecert.acquire.planning.candidates import Ranker
from routecert.acquire.planning.forecast import Exam
from routecert.acquire.planning.pricing import Menu, Plan, price
from routecert.acquire.planning.stops import Stops

MAX_MENU = 6
LEAST_GAIN = 0.002  # in answers, for one more pattern on the menu
_SHORTLIST = 12
_FEW_CASES = 4000


def ranked_plans(stops: Stops, menus: Iterable[Menu], exam: Exam, aim: Aim) -> list[Plan]:
    """The best first."""
    return sorted((price(stops, menu, exam, aim) for menu in dict.fromkeys(menus)), key=by(aim), reverse=True)


def grow(
    ranker: Ranker, stops: Stops, exam: Exam, subsets: Sequence[int], fixed: Plan, aim: Aim
) -> list[Plan]:
    """Ever longer menus, from the best nested pair. Few cases may misrank it, so they add the next best."""
    patterns = [p for p in dict.fromkeys(p for subset in subsets for p in ranker.parts(subset)) if p]
    patterns = [p for p in patterns if stops[p].reachable.any()]
    paid = {p: float(stops[p].paid.mean()) for p in patterns}
    most = aim.max_cost if isinstance(aim, MostAnswers) else fixed.cost
    # Of the patterns that cost less than a case may, the best of each price can start a pair.
    cheap, loss = [p for p in patterns if paid[p] < most], ranker.loss
    firsts = [p for p in cheap if not any(paid[q] <= paid[p] and loss(q) < loss(p) and q & ~p for q in cheap)]
    pairs = []
    for first in firsts:
        larger = sorted((p for p in patterns if p & first == first != p), key=loss)
        larger = [p for place, p in enumerate(larger) if all(paid[p] < paid[q] for q in larger[:place])]
        pairs += [Menu((first, second)) for second in larger]
    menus = [*pairs, *(Menu(fixed.menu.patterns).plus(p) for p in patterns)]
    grown: list[Plan] = []
    while menus := [menu for menu in menus if 1 < len(menu.patterns) <= MAX_MENU]:
        plans = ranked_plans(stops, menus, exam, aim)
        if grown and by(aim)(plans[0]) < by(aim)(grown[-1]) + LEAST_GAIN:
            break
        if grown:  # a pattern that helped little once seldom helps later
            patterns = [p for plan in plans[: _SHORTLIST + 1] for p in plan.menu.patterns]
        elif len(stops) < _FEW_CASES:
            grown += plans[1:2]
        grown.append(plans[0])
        menus = [plans[0].menu.plus(p) for p in patterns if p not in plans[0].menu.patterns]
    return grown
