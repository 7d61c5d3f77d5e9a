"""From the labels that a file holds to classes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import NO_LABEL, numbers_then_words
from routecert.errors import InputError
from routecert.readers.names import GAPS, canonical, merge_spellings, position_of


@dataclass(frozen=True)
class Labels:
    """The class names, the class of each label where they were renamed, and each case's class."""

    classes: tuple[str, ...]
    spellings: Mapping[str, str]
    of_case: NDArray[np.int64]
    notes: Sequence[str]


def classes_of(
    path: object,
    values: Sequence[str],
    codes: NDArray[np.int64],
    given: Sequence[Any] | Mapping[Any, Any] | None,
    case_id: NDArray[np.str_],
) -> Labels:
    """`codes` are positions in `values`, the file's labels, and `given` is data.classes."""
    gaps = {value for value in values if value.lower() in GAPS}
    if isinstance(given, Mapping):
        named = {canonical(str(value)): str(name) for value, name in given.items()}
        named = {value: named[value] for value in sorted(named, key=numbers_then_words)}
    else:
        found = sorted(set(values) - gaps)
        if not given:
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
    notes = [f"{n:,} cases have no label."] if (n := (of_case == NO_LABEL).sum()) else []
    unknown = sorted(value for value, code in zip(values, of_code, strict=True) if code == NO_LABEL)
    if unknown:
        notes.insert(
            0, f"The label {unknown[0]!r} counts as none. If it is a class, list it in data.classes."
        )
    is_renamed = any(value != name for value, name in named.items())
    return Labels(classes, named if is_renamed else {}, of_case, notes)
