"""A model's answer, confidence and price as a source's values, and the truth that open answers face."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from routecert.arrays import Bools, Floats, Ints
from routecert.data.columns import SourceValues
from routecert.data.digests import text_digests
from routecert.errors import InputError
from routecert.readers.names import GAPS, as_flag, identity
from routecert.task import NO_TARGET, Call, SourceFormat, Task
from routecert.truth import Truth, is_number

if TYPE_CHECKING:
    from routecert.data.blocks import Block

# The values: two halves of the answer's hash, the confidence, and the price as a sum of two.
CONFIDENCE, WIDTH = 2, 5


def format_of(call: Call) -> SourceFormat:
    names = call.answer, f"{call.answer} ", call.confidence or "confidence", "price", "price "
    return SourceFormat("vector", (WIDTH,), names, gaps=(), call=call)


@lru_cache(1 << 14)
def _digest(answer: str) -> Floats:
    return text_digests([identity(answer)])[0] if answer else np.full(2, np.nan, np.float32)


def call_values(
    answers: Sequence[str], confidence: Floats | float, price: Floats | float
) -> NDArray[np.float32]:
    """(n, WIDTH). An empty answer is NaN: the model was paid, and said nothing."""
    values = np.empty((len(answers), WIDTH), np.float32)
    values[:, :2], values[:, CONFIDENCE] = np.reshape(list(map(_digest, answers)), (-1, 2)), confidence
    values[:, 3] = price
    values[:, 4] = price - values[:, 3].astype(np.float64)
    return values


def read_call(block: "Block", call: Call, usual_price: float | None, has_prices: bool = True) -> SourceValues:
    """A blank price becomes `usual_price`. Where that is None, only a blank answer may have one."""
    answers, faults = block.strings(call.answer), dict[int, str]()
    numbers: dict[str | None, Floats] = {None: np.zeros(len(block))}
    for column in filter(None, (call.confidence, call.price if has_prices else None)):
        found, bad = block.numbers_or_faults(column)
        numbers[column] = found.astype(np.float64).ravel()
        bad |= dict.fromkeys(np.flatnonzero(np.abs(found) > 1e38).tolist(), f"{column} is too large")
        faults |= {row: f"{block.where(row)}: {fault}." for row, fault in bad.items()}
    price = numbers.get(call.price, np.full(len(block), np.nan))
    for row in np.flatnonzero(~(price >= 0)).tolist():
        if price[row] < 0 or (usual_price is None and answers[row]):
            faults.setdefault(row, f"{block.where(row)}: {call.price} is {price[row]:g}, which is no price.")
    with np.errstate(all="ignore"):
        values = call_values(answers, numbers[call.confidence], np.where(price >= 0, price, usual_price or 0))
    return SourceValues(values, (), np.ones(len(block), np.bool_), faults)


def signature_in(block: "Block", call: Call, name: str) -> str | None:
    """Refuse a log in which another model or prompt gave some of the answers."""
    if not block.header.matches(call.signature_column):
        return call.signature
    known = call.signature
    for row, signature in enumerate(block.strings(call.signature_column)):
        known = known or signature or None
        if signature and known and known != signature:
            raise InputError(f"{block.where(row)}: {other_model(name, signature, known)}")
    return known


def other_model(name: str, found: str, known: str) -> str:
    return (
        f"{name!r} is {found[:300]}, and not {known[:300]}. "
        "A certificate covers one model with one prompt, so use that one, or collect a new log and fit again."
    )


def answer_ids(values: Floats) -> Floats:
    """(n,) equal for equal answers, and NaN for none."""
    return np.asarray(values[:, 0].astype(np.float64) * (1 << 24) + values[:, 1])


def price_in(values: Floats) -> Floats:
    return np.asarray(values[:, 3].astype(np.float64) + values[:, 4])


def prices_of(task: Task, values: Mapping[str, Floats]) -> Floats | None:
    """(n, M), unless every case pays the listed prices."""
    if not task.has_prices:
        return None
    prices = np.tile([source.cost for source in task.sources], (len(values[task.names[0]]), 1))
    for index in (index for index, call in task.calls.items() if call.price):
        prices[:, index] = price_in(values[task.names[index]])
    return prices


def silent_in(task: Task, values: Mapping[str, Floats]) -> Ints | int:
    """(n,) the models that gave no answer, as patterns."""
    return sum(np.isnan(values[task.names[index]][:, 0]) * np.int64(1 << index) for index in task.calls)


class AnswerClasses:
    """Which class an answer names, if any."""

    def __init__(self, task: Task) -> None:
        known = {
            text: own for text in (*task.classes, *task.spellings) if (own := task.class_of(text)) is not None
        }
        ids = answer_ids(call_values(list(known), 0, 0))
        self._ids, self._classes = np.sort(ids), np.array(list(known.values()))[np.argsort(ids)]

    def __call__(self, ids: Floats) -> Ints:
        place = np.searchsorted(self._ids, ids).clip(max=len(self._ids) - 1)
        return np.where(self._ids[place] == ids, self._classes[place], NO_TARGET)


def read_truth(block: "Block", truth: Truth, calls: Mapping[str, Call | None], label: str | None) -> Floats:
    """A number's label as (n, 1), or as (n, M) whether each model is right. NaN is unknown.

    `calls` holds every source, by name.
    """
    if not any(calls.values()):
        assert label is not None
        return _label_numbers(block, label)[:, None]
    right, is_known = np.zeros((len(block), len(calls))), np.ones(len(block), np.bool_)
    if truth.kind != "graded":
        judge = calls[truth.model] if truth.model else None
        column = judge.answer if judge else label
        assert column is not None
        texts = block.strings(column)
        labels = _label_numbers(block, column) if truth.is_numeric and not judge else _as(truth, texts)
        has_label = _is_filled(labels) & (
            True if judge else np.array([text.lower() not in GAPS for text in texts])
        )
        is_known = is_known if judge else has_label
    for index, call in ((index, call) for index, call in enumerate(calls.values()) if call):
        answers = _as(truth, block.strings(call.answer))
        rows = np.flatnonzero(_is_filled(answers))
        if call.correct:
            grades = block.strings(call.correct)
            for row in rows.tolist():
                is_known[row] &= bool(grades[row])
                right[row, index] = bool(grades[row]) and as_flag(
                    grades[row], f"{block.where(row)}: {call.correct}"
                )
        else:
            rows = rows[has_label[rows]]
            right[rows, index] = ~truth.is_wrong(labels[rows], answers[rows])
    return np.where(is_known[:, None], right, np.nan)


def is_wrong_outcome(truth: Truth, outcome: str, answer: str) -> bool:
    """For one live answer. Where answers are graded, the outcome says whether it was right."""
    if truth.kind == "graded":
        return not as_flag(outcome, "The grade")
    label, given = _as(truth, [outcome]), _as(truth, [answer])
    if not _is_filled(label)[0]:
        raise InputError(f"The outcome {outcome[:60]!r} is no number. Give the true value.")
    return not _is_filled(given)[0] or bool(truth.is_wrong(label, given)[0])


def grades_of(task: Task, truth: Floats, answer: Floats) -> Ints:
    """(n,) positions in `GRADES`. An `answer` is a number, the position of a model, or NaN for none."""
    assert task.truth is not None
    grades, rows = np.ones(len(answer), np.int64), np.flatnonzero(np.isfinite(answer + truth[:, 0]))
    if task.calls:
        grades[rows] = truth[rows, answer[rows].astype(np.int64)] == 0
    else:
        grades[rows] = task.truth.is_wrong(truth[rows, 0], answer[rows])
    return np.where(np.isnan(truth[:, 0]), NO_TARGET, grades)


def rough_classes(truth: Floats, middle: float | None = None) -> Ints:
    """Two classes that stand in for open answers, where cases are dealt or compared, or an encoder learns."""
    values = truth.mean(axis=1)
    middle = np.median(values[~np.isnan(values)]) if middle is None and not np.isnan(values).all() else middle
    is_low = values <= middle if (values > (middle or 0)).any() else values < (middle or 0)
    return np.where(np.isnan(values), NO_TARGET, is_low)


def _label_numbers(block: "Block", column: str) -> Floats:
    values, faults = block.numbers_or_faults(column)
    values = values.astype(np.float64).ravel()
    for row in [*faults, *np.flatnonzero(np.isinf(values)).tolist()]:
        fault = faults.get(row, f"{column} is infinite")
        raise InputError(f"{block.where(row)}: {fault}. Give the label as a number, or leave it empty.")
    return values


def _as(truth: Truth, texts: Sequence[str]) -> NDArray[np.generic]:
    if truth.is_numeric:
        return np.array([float(text) if is_number(text) else np.nan for text in texts])
    return np.array(texts, dtype=object)


def _is_filled(values: NDArray[np.generic]) -> Bools:
    return np.asarray(values != "" if values.dtype == object else np.isfinite(values))
