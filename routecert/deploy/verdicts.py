"""From how far cases got to what each is told, as the columns of `predict`'s file."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.acquire.progress import UNCOVERED_START, Progress
from routecert.certify import Certificate
from routecert.task import Task

Column = NDArray[Any]
_PARTICULARS = re.compile(r" \d[\d.]*(?= |$)| \(.*\)")


@dataclass
class Tally:
    """Counts over all blocks, by status, by the cause of a decline, by order, and by warning."""

    statuses: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)
    orders: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)


def paid(task: Task, start: int, observed: int) -> float:
    """Mandatory sources are paid for, and the rest of a start is free."""
    return task.cost_of(observed & (~start | task.mandatory_pattern))


def verdict_columns(certificate: Certificate, progress: Progress, tally: Tally) -> dict[str, Column]:
    """An empty text or NaN marks what does not apply to a case."""
    task, n = certificate.task, len(progress.start)
    assert task is not None
    probabilities, waits = progress.probabilities, progress.to_order > 0
    prediction, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    entry, lowest = _entries(certificate, progress, prediction)
    runner_up = np.partition(probabilities, -2, axis=1)[:, -2] if certificate.gives_sets else -np.inf
    answered = (confidence >= lowest) & (runner_up < lowest)
    reason = np.full(n, "", dtype=object)
    for row in np.flatnonzero(~answered & ~waits).tolist():
        if stop := progress.stops.get(row):
            cause, reason[row] = stop.cause, stop.reason
        else:
            decision = certificate.decide(
                progress.start[row], progress.observed[row], probabilities[row], progress.lacked[row]
            )
            cause, reason[row] = _PARTICULARS.sub("", decision.reason or ""), decision.reason
        tally.causes[cause] += 1
    status = np.array(["declined", "answered", "acquire"], dtype=object)[answered + 2 * waits]
    order = _each_kind(lambda pattern: task.pattern_name(pattern) if pattern else "", progress.to_order)
    tally.statuses.update(status.tolist())
    tally.orders.update(order[waits].tolist())

    def cost(start: int, observed: int) -> float:
        return round(paid(task, start, observed), 9)

    def route(*groups: int) -> str:
        return " > ".join(task.pattern_name(group) for group in groups if group)

    def request(start: int, wanted: int) -> str:
        return f"order {task.pattern_name(wanted)}, at a cost of {cost(start, wanted):g}"

    reason[waits] = _each_kind(request, progress.start, progress.to_order)[waits]
    spent = _each_kind(cost, progress.start, progress.observed).astype(float)
    spent[reason == UNCOVERED_START] = 0
    return {
        "status": status,
        "prediction": np.where(answered, np.array(task.classes, dtype=object)[prediction], ""),
        "confidence": np.where(answered, confidence.round(6), np.nan),
        "pattern": _each_kind(task.pattern_name, progress.observed),
        "route": _each_kind(route, *progress.groups.T[: 1 + np.count_nonzero(progress.groups.any(axis=0))]),
        "cost": spent,
        "entry": np.where(answered, entry, ""),
        "reason": reason,
        "acquire": order,
        "acquire_cost": np.where(
            waits, _each_kind(cost, progress.start, progress.to_order).astype(float), np.nan
        ),
    }


def _entries(
    certificate: Certificate, progress: Progress, prediction: NDArray[np.int64]
) -> tuple[Column, NDArray[np.float64]]:
    """Each case's entry by title, and the probability from which that answers."""
    assert certificate.task is not None
    sure = np.eye(len(certificate.task.classes))

    def entry_of(start: int, terminal: int, lacked: int, predicted: int) -> Any:
        return certificate.decide(start, terminal, sure[predicted], lacked).entry

    by_class = prediction * bool(certificate.options.class_alpha)
    kinds, which = _kinds(progress.start, progress.observed, progress.lacked, by_class)
    entries = [entry_of(*kind) for kind in kinds]
    titles = np.array([entry.title if entry else "" for entry in entries], dtype=object)
    lowest = np.array([entry.lowest_probability if entry else np.inf for entry in entries])
    return titles[which], lowest[which]


def _each_kind(describe: Callable[..., object], *columns: NDArray[np.int64]) -> Column:
    """Cases come in few kinds, so each kind is described once."""
    kinds, which = _kinds(*columns)
    return np.array([describe(*kind) for kind in kinds], dtype=object)[which]


def _kinds(*columns: NDArray[np.int64]) -> tuple[list[list[int]], NDArray[np.int64]]:
    which = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        _, first, which = np.unique(which * len(values) + codes, return_index=True, return_inverse=True)
    return np.stack([column[first] for column in columns], axis=1).tolist(), which
