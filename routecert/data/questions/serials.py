"""Is a source a serial number? A model would learn from it how the file was sorted."""

import numpy as np

from routecert.data.questions.asking import Answer, Question
from routecert.data.questions.survey import Column
from routecert.readers.column_names import names_an_id

_FEWEST_ROWS = 30
_DISTINCT = 0.98  # of the rows: a few may have been entered twice
_STEADY = 0.995
_NEIGHBOURS = 20
_TIES_EXPECTED = 25  # measurements so crowded would surely repeat


def serial_question(column: Column) -> Question | None:
    if not (evidence := _evidence(column)):
        return None
    return Question(
        f"Is the source column {column.name!r} a serial number?",
        f"{evidence} A model would learn the file's order from it. If it is one, take it out of `sources`.",
        [Answer("measurements", [column.name], "if it is a true measurement")],
    )


def _evidence(column: Column) -> str:
    values = column.values[~np.isnan(column.values)]
    if len(values) < _FEWEST_ROWS or len(column.sizes) < _DISTINCT * len(values):
        return ""
    if column.kind == "text":
        return "Each row has a text of its own."
    if names_an_id(column.name):
        return "It is named like an id, and each row has a number of its own."
    steps, distinct = np.diff(values), np.unique(values)
    # A file may be sorted by a measurement too, but that rises slowly in the middle and fast at the ends.
    is_steady = abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > _STEADY
    if is_steady and max((steps > 0).mean(), (steps < 0).mean()) >= _DISTINCT:
        return "Each row has a whole number of its own, and they run steadily through the file."
    is_even = np.unique(np.diff(distinct), return_counts=True)[1].max() > len(distinct) / 2
    density = _NEIGHBOURS / (distinct[_NEIGHBOURS:] - distinct[:-_NEIGHBOURS])
    if is_even or density.sum() / 2 > _TIES_EXPECTED + 3 * (len(values) - len(distinct)):
        return "Its whole numbers lie close together, and yet none repeats."
    return ""
