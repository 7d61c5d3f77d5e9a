"""From how far cases got to what each is told, as the columns of `predict`'s file."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.acquire.guard.limits import obtainable
from routecert.acquire.progress import UNCOVERED_START, Progress, Stop
from routecert.certify import Certificate
from routecert.costs import exact, paid_for, shown
from routecert.data.live import LiveCases
from routecert.readers.cells import as_text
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


def before_declining(certificate: Certificate, progress: Progress, cases: LiveCases, outage: int) -> Progress:
    """A case that would decline first buys what the policy demands. It is then declined all the same."""
    assert certificate.task is not None
    assert certificate.policy is not None
    task = certificate.task
    needed = task.with_prerequisites(task.pattern_of(certificate.policy.decline_only_after))
    owed = needed & obtainable(task, cases.unavailable | outage) & ~progress.observed
    for row in np.flatnonzero(
        ~_answered(certificate, progress)[0] & (progress.to_order == 0) & (owed > 0)
    ).tolist():
        if row in cases.faults or (stop := _stop(certificate, progress, row)).cause == UNCOVERED_START:
            continue
        progress.to_order[row] = owed[row] & ~cases.at_hand[row]
        if not progress.to_order[row]:
            progress.groups[row, np.count_nonzero(progress.groups[row])] = owed[row]
            progress.observed[row] |= owed[row]
            progress.probabilities[row], progress.stops[row] = np.nan, stop
    return progress


def _answered(certificate: Certificate, progress: Progress) -> tuple[NDArray[np.bool_], Column]:
    """And each case's entry, by title."""
    probabilities = progress.probabilities
    entry, lowest = _entries(certificate, progress, probabilities.argmax(axis=1))
    runner_up = np.partition(probabilities, -2, axis=1)[:, -2] if certificate.gives_sets else -np.inf
    return (probabilities.max(axis=1) >= lowest) & (runner_up < lowest), entry


def _stop(certificate: Certificate, progress: Progress, row: int) -> Stop:
    """Why a case declines."""
    if row in progress.stops:
        return progress.stops[row]
    patterns = progress.start[row], progress.observed[row]
    reason = certificate.decide(*patterns, progress.probabilities[row], progress.lacked[row]).reason or ""
    return Stop(_PARTICULARS.sub("", reason), reason)


def answer_texts(
    task: Task, progress: Progress, cases: LiveCases, rows: NDArray[np.bool_]
) -> dict[str, Column]:
    """The `prediction` of these rows, and in a cascade whose it is."""
    texts = np.where(rows, np.array(task.classes, dtype=object)[progress.probabilities.argmax(axis=1)], "")
    if task.answers_numbers:
        texts[rows] = list(map(as_text, progress.answer[rows].tolist()))
    if not task.calls:
        return {"prediction": texts}
    model = np.where(rows, progress.answer, -1).astype(np.int64)
    for index in set(model.tolist()) - {-1} if task.truth and cases.said else ():
        assert cases.said is not None
        texts = np.where(model == index, np.array(cases.said(index), dtype=object), texts)
    return {"prediction": texts, "answered_by": np.array([*task.names, ""], dtype=object)[model]}


def verdict_columns(
    certificate: Certificate, progress: Progress, cases: LiveCases, tally: Tally
) -> dict[str, Column]:
    """An empty text or NaN marks what does not apply to a case."""
    task, waits = certificate.task, progress.to_order > 0
    assert task is not None
    (answered, entry), reason = _answered(certificate, progress), np.full(len(waits), "", dtype=object)
    for row in np.flatnonzero(~answered & ~waits).tolist():
        stop = _stop(certificate, progress, row)
        reason[row] = stop.reason
        tally.causes[stop.cause] += 1
    status = np.array(["declined", "answered", "acquire"], dtype=object)[answered + 2 * waits]
    order = _each_kind(lambda pattern: task.pattern_name(pattern) if pattern else "", progress.to_order)
    tally.statuses.update(status.tolist())
    tally.orders.update(order[waits].tolist())

    def cost(start: int, observed: int) -> float:
        return exact(paid(task, start, observed))

    def route(*groups: int) -> str:
        return " > ".join(task.pattern_name(group) for group in groups if group)

    def request(start: int, wanted: int) -> str:
        return f"order {task.pattern_name(wanted)}, at a cost of {shown(cost(start, wanted), 6)}"

    reason[waits] = _each_kind(request, progress.start, progress.to_order)[waits]
    spent = _each_kind(cost, progress.start, progress.observed).astype(float)
    if progress.prices is not None:
        spent[:] = list(
            map(exact, paid_for(task, progress.start, progress.observed, progress.prices).tolist())
        )
    spent[reason == UNCOVERED_START] = 0
    return {
        "status": status,
        **answer_texts(task, progress, cases, answered),
        "confidence": np.where(answered, progress.confidence.round(6), np.nan),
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
    if len(which) == 1:
        return [[int(column[0]) for column in columns]], which
    for column in columns:
        values, codes = np.unique(column, return_inverse=True)
        _, first, which = np.unique(which * len(values) + codes, return_index=True, return_inverse=True)
    return np.stack([column[first] for column in columns], axis=1).tolist(), which
