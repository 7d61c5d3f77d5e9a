"""Why each case goes as it does, step by step."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas

from routecert.acquire.policies.planned import Planner
from routecert.acquire.position import Position
from routecert.acquire.progress import Progress
from routecert.arrays import Floats, Ints, rows_by_value
from routecert.costs import exact, shown
from routecert.data.files import blocks_of_frame
from routecert.data.live import LiveCases, Reading
from routecert.deploy.bundle import Bundle
from routecert.deploy.live_plan import LivePlan
from routecert.deploy.verdicts import Tally, verdict_columns
from routecert.predictors.base import Predictor
from routecert.predictors.designed import DesignedPredictor

_COLUMNS = (
    "case_id",
    "step",
    "known",
    "leaning",
    "chance_of_error",
    "options",
    "mattered",
    "action",
    "reason",
)
_NAMED = 3
_LEAST_EFFECT = 0.005
_MOST_COLUMNS = 100  # of a source, to be tried one by one


def explain(
    plan: LivePlan,
    given: Any,
    *,
    id_column: str | None = None,
    unavailable: Collection[str] = (),
    pending: bool = False,
) -> pandas.DataFrame:
    """`options` holds each possible purchase with its `cost`, its expected `gain`, and the `charge` that the
    plan sets against that. `mattered` holds the bought values with the change that each made.
    """
    steps, outage = [], plan.task.pattern_of(unavailable)
    for cases in blocks_of_frame(given, plan.task, plan.reading(Reading(id_column, pending=pending))):
        progress = (
            plan.route(cases, outage) if isinstance(plan, Bundle) else plan.server.advance(cases, outage)
        )
        steps += [step for _, step in sorted(_steps(plan, cases, progress), key=lambda own: own[0])]
    return pandas.DataFrame(steps, columns=_COLUMNS)


def _steps(
    plan: LivePlan, cases: LiveCases, progress: Progress
) -> Iterator[tuple[tuple[int, int], list[object]]]:
    task, predictor, endings = plan.task, plan.server.loop.predictor, _endings(plan, cases, progress)
    groups = np.pad(progress.groups, ((0, 0), (1, 1)))
    held = (progress.start[:, None] | np.bitwise_or.accumulate(groups, axis=1)) & progress.observed[:, None]
    for number in range(1 + np.count_nonzero(progress.groups.any(axis=0))):
        going = np.flatnonzero((groups[:, number] > 0) | (number == 0))
        for pattern, places in rows_by_value(held[going, number]):
            rows, observed = going[places], np.full(len(places), pattern)
            available = task.full_pattern & ~(progress.lacked[rows] & ~progress.observed[rows])
            here = Position(
                predictor.hidden(progress.features[rows], observed),
                progress.start[rows],
                observed,
                available,
                0 * rows,
            )
            probabilities, answer = predictor.answers(here.features, observed)
            options, mattered = (
                _options(plan, here, probabilities),
                _mattered(predictor, here, probabilities, answer),
            )
            for place, row in enumerate(rows.tolist()):
                seen = [
                    _leaning(plan, cases, row, probabilities[place], answer[place]),
                    1 - float(probabilities[place].max()),
                ]
                seen += [options[place], mattered[place]]
                if bought := int(groups[row, number + 1]):
                    told = (
                        f"order {task.pattern_name(bought)}",
                        _why(task.pattern_name(bought), options[place]),
                    )
                else:
                    told = endings[row]
                    seen = [None, np.nan, [], []] if row in progress.stops else seen
                yield (
                    (row, number),
                    [cases.case_id[row], number + 1, task.pattern_name(pattern), *seen, *told],
                )


def _endings(plan: LivePlan, cases: LiveCases, progress: Progress) -> list[tuple[str, str]]:
    """Each case's last action, and its reason."""
    endings = [("stop", "nothing more is worth its price; a certificate decides whether to answer")] * len(
        cases
    )
    if isinstance(plan, Bundle):
        told = verdict_columns(plan.certificate, progress, cases, Tally())
        endings = [
            (f"answer {answer}", f"sure enough for the certificate of {entry}")
            if entry
            else ("decline", reason)
            for answer, entry, reason in zip(told["prediction"], told["entry"], told["reason"], strict=True)
        ]
    for row, wanted in enumerate(progress.to_order.tolist()):
        if wanted:
            cost = shown(plan.task.cost_of(wanted), 6)
            endings[row] = (
                f"order {plan.task.pattern_name(wanted)}",
                f"it is not at hand yet, and costs {cost}",
            )
        elif row in progress.stops:
            endings[row] = "decline", progress.stops[row].reason
    return endings


def _leaning(plan: LivePlan, cases: LiveCases, row: int, probabilities: Floats, answer: float) -> object:
    task = plan.task
    if not probabilities.max() > 0:
        return None
    if task.truth and task.calls and cases.said:
        return cases.said(int(answer))[row]
    return float(answer) if task.truth else task.labels[int(probabilities.argmax())]


def _options(plan: LivePlan, here: Position, probabilities: Floats) -> list[list[dict[str, Any]]]:
    """Only the planner weighs its options. Where every case buys the same, it estimates no gain."""
    task, policy, pattern = plan.task, plan.policy, int(here.observed[0])
    if not isinstance(policy, Planner) or not len((rule := policy.rule_at(pattern)).moves):
        return [[] for _ in here.observed]
    offers = policy.offers(plan.server.loop.predictor, rule, here, probabilities)
    charges = policy.cost_price * offers.costs
    gains = offers.values + charges - np.where(np.isfinite(offers.stay), offers.stay, 0)
    return [
        [
            {
                "buy": task.pattern_name(move & ~pattern),
                "cost": exact(offers.costs[index, place]),
                "gain": round(float(gains[index, place]), 4) if rule.features else None,
                "charge": round(float(charges[index, place]), 4) if rule.features else None,
            }
            for index, move in enumerate(rule.moves.tolist())
            if offers.allowed[index, place] and move & ~pattern
        ]
        for place in range(len(here.observed))
    ]


def _why(bought: str, options: list[dict[str, Any]]) -> str:
    for option in (option for option in options if option["buy"] == bought and option["gain"] is not None):
        return f"it is expected to gain {option['gain']:.2f}, and its price counts as {option['charge']:.2f}"
    return "the plan buys this for every such case"


def _mattered(
    predictor: Predictor, here: Position, probabilities: Floats, answer: Floats
) -> list[list[tuple[str, float]]]:
    """How much each value raised the chance of the leaning, or the answered number, against a typical one."""
    names, effects, rows, leaning = [], [], np.arange(len(answer)), probabilities.argmax(axis=1)
    for name, features, observed in _without_each(predictor, here):
        others, other_answer = predictor.answers(features, observed)
        names.append(name)
        effects.append(
            answer - other_answer
            if predictor.task.answers_numbers
            else (probabilities - others)[rows, leaning]
        )
    found = np.nan_to_num(np.array(effects).reshape(len(names), len(rows)).T)
    least = 0 if predictor.task.answers_numbers else _LEAST_EFFECT
    return [
        [
            (names[at], float(f"{own[at]:.3g}"))
            for at in np.argsort(-abs(own))[:_NAMED]
            if abs(own[at]) > least
        ]
        for own in found
    ]


def _without_each(predictor: Predictor, here: Position) -> Iterator[tuple[str, Floats, Ints]]:
    """A named column gets its typical value in training, and any other source is taken away whole."""
    task, typical = predictor.task, dict[int, float]()
    if isinstance(predictor, DesignedPredictor):
        read, medians = predictor.design.read.tolist(), predictor.design.scales[0].tolist()
        values = [*medians, *predictor.design.codes.tolist()]  # a column's commonest category comes first
        typical = dict(reversed(list(zip(read, values, strict=False))))
    for index in task.members(int(here.observed[0])):
        source, end = task.sources[index], predictor.spans[index].stop
        places = range(end - predictor.value_widths[index], end)
        is_named = (
            source.format.is_as_given and source.format.kind == "vector" and 0 < len(places) <= _MOST_COLUMNS
        )
        if is_named and typical:
            for name, place in zip(source.channel_names, places, strict=True):
                features = here.features.copy()
                features[:, place] = typical.get(place, np.nan)
                yield name, features, here.observed
        else:
            observed = here.observed & ~(1 << index)
            yield source.name, predictor.hidden(here.features, observed), observed
