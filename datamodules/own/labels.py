"""From the labels that a file holds to classes, or to the truth of open answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.data.answers import AnswerClasses, answer_ids, rough_classes
from routecert.data.digests import row_digests
from routecert.datamodules.case_set import NO_LABEL, numbers_then_words
from routecert.datamodules.io.caching import Cache
from routecert.errors import InputError
from routecert.readers.names import GAPS, canonical, merge_spellings, position_of
from routecert.task import MAX_CLASSES, Source, Task
from routecert.truth import GRADES, NO_TOLERANCE, Truth, is_number

_CASES_PER_CLASS = 20  # on average; with fewer, a cascade's labels are taken for free text
_MANY_VALUES = 50


@dataclass(frozen=True)
class Labels:
    """The task with its classes, each case's class and truth, and a hash of its values and open label."""

    task: Task
    of_case: NDArray[np.int64]
    truth: NDArray[np.float64] | None
    digest: NDArray[np.int64]
    notes: Sequence[str]


def labels_of(
    path: object,
    sources: tuple[Source, ...],
    cache: Cache,
    columns: Sequence[range],
    given: Sequence[Any] | Mapping[Any, Any] | None,
    case_id: NDArray[np.str_],
) -> Labels:
    """`given` is data.classes."""
    facts, fields = cache.facts, cache.fields
    truth, values, notes = facts["truth"] and Truth(**facts["truth"]), facts["labels"], list[str]()
    known: NDArray[np.float64] | None
    is_few = given or 2 <= len(values) <= min(MAX_CLASSES, len(case_id) / _CASES_PER_CLASS)
    if truth and not (truth == Truth() and is_few):
        if given:
            raise InputError(
                "data.classes has no effect where answers are numbers, or have no label. Drop it."
            )
        task, known = Task(sources, GRADES, truth=truth), np.asarray(fields["truth"], np.float64)
        of_case, digest = rough_classes(known), fields["digest"] ^ row_digests(known.astype(np.float32))
    else:
        classes, spellings, of_case, notes = _classes_of(path, values, fields["label"], given, case_id)
        task, digest = Task(sources, classes, spellings, facts["labels_are_text"]), fields["digest"]
        known = (
            _models_right(task, cache.values[np.arange(len(case_id))], columns, of_case) if truth else None
        )
    notes += [f"{n:,} cases have no label."] if (n := (of_case == NO_LABEL).sum()) else []
    return Labels(task, of_case, known, digest, notes)


def _models_right(
    task: Task, values: NDArray[np.float32], columns: Sequence[range], label: NDArray[np.int64]
) -> NDArray[np.float64]:
    right, class_of = np.zeros((len(label), len(columns))), AnswerClasses(task)
    for index in task.calls:
        if ((said := class_of(answer_ids(values[:, columns[index]]))) == NO_LABEL).all():
            raise InputError(
                f"No answer of {task.names[index]!r} is one of the label's values, such as "
                f"{task.classes[0]!r}. "
                "Spell them alike, or grade the answers in a `correct` column."
            )
        right[:, index] = said == label
    return np.where(label[:, None] == NO_LABEL, np.nan, right)


def _classes_of(
    path: object,
    values: Sequence[str],
    codes: NDArray[np.int64],
    given: Sequence[Any] | Mapping[Any, Any] | None,
    case_id: NDArray[np.str_],
) -> tuple[tuple[str, ...], dict[str, str], NDArray[np.int64], list[str]]:
    """The class names, the class of each label where they were renamed, each case's class, and notes.

    `codes` are positions in `values`, the file's labels.
    """
    gaps = {value for value in values if value.lower() in GAPS}
    if isinstance(given, Mapping):
        named = {canonical(str(value)): str(name) for value, name in given.items()}
        named = {value: named[value] for value in sorted(named, key=numbers_then_words)}
    else:
        found = sorted(set(values) - gaps)
        if not given:
            if len(found) > _MANY_VALUES and all(map(is_number, found)) and any("." in own for own in found):
                raise InputError(f"The label of {path} has {len(found)} different values. {NO_TOLERANCE}")
            found = merge_spellings(found, "labels", path)
        listed = given or sorted(found, key=numbers_then_words)
        named = {canonical(str(value)): canonical(str(value)) for value in listed}
    known, classes = list(named), tuple(dict.fromkeys(named.values()))
    of_code = []
    for code, value in enumerate(values):
        position = position_of(value, known)
        if position is None and value not in gaps:
            raise InputError(
                f"{path} has {(codes == code).sum():,} cases with the label {value!r}, the first being "
                f"case {case_id[np.argmax(codes == code)]}. Correct them, or add it to data.classes, "
                f"which lists {', '.join(map(repr, named))}."
            )
        of_code.append(NO_LABEL if position is None else classes.index(named[known[position]]))
    of_case = np.array([*of_code, NO_LABEL], dtype=np.int64)[codes]
    unknown = sorted(value for value, code in zip(values, of_code, strict=True) if code == NO_LABEL)
    notes = [
        f"The label {own!r} counts as none. If it is a class, list it in data.classes." for own in unknown[:1]
    ]
    is_renamed = any(value != name for value, name in named.items())
    return classes, named if is_renamed else {}, of_case, notes
