"""What a table's columns appear to be, as a first draft of a config for a person to check."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from routecert.errors import InputError
from routecert.readers.column_names import names_a_person, names_an_id
from routecert.readers.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from routecert.readers.names import canonical, merge_spellings
from routecert.readers.times import DATE

if TYPE_CHECKING:
    from routecert.readers.tables import Table

Use = Literal["number", "category", "unit", "none", "text", "audio", "image"]
NEGLIGIBLE_REPEATS = 0.02  # of the rows; beyond it the user must say what identical rows are
_FEWEST_UNITS = 30  # fewer are more likely sites or kinds, and too few to certify new ones
_FEWEST_PEOPLE = 3  # fewer are more likely yes and no
_MOST_CATEGORIES = 1000
_FEWEST_MEASUREMENTS = 10  # fewer different numbers are more likely codes
_WORDS_OF_A_TEXT = 2.2  # on average; a name has two
_LIMIT_SIGNS = ("<", ">", "≤", "≥")


@dataclass(frozen=True)
class Column:
    """A column's likely use, and what speaks for it."""

    name: str
    use: Use
    remark: str = ""


def profile(table: "Table", label: str) -> list[Column]:
    """Every column but the label. Those that would name a person come first among the units."""
    columns = [_column(table, name) for name in table.columns if name != label]
    return sorted(columns, key=lambda c: c.use == "unit" and not names_a_person(c.name))


def is_mostly_numbers(table: "Table", name: str) -> bool:
    """Whether a column holds measurements, with some cells such as `<0.01` that are no numbers."""
    values, faults = table.numbers_or_faults(name)
    numbers = values[~np.isnan(values)]
    if not faults or len(np.unique(numbers)) < _FEWEST_MEASUREMENTS:
        return False
    texts = table.strings(name)
    # Codes such as 250.1 and V57 mix numbers and text too, so only limits may be common.
    return sum(not texts[row].startswith(_LIMIT_SIGNS) for row in faults) < len(numbers) / 10


def raw_kind(cells: Sequence[str]) -> Literal["text", "audio", "image"] | None:
    """Whether a column holds free text, or the paths of files."""
    filled = [cell for cell in cells if cell]
    some = (distinct := sorted(set(filled)))[:: len(distinct) // 1000 + 1]
    if len(distinct) < _FEWEST_UNITS or all(map(DATE.fullmatch, some)):
        return None
    if sum(cell.lower().endswith(AUDIO_SUFFIXES) for cell in some) > 0.9 * len(some):
        return "audio"
    if sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in some) > 0.9 * len(some):
        return "image"
    # Some scripts have no spaces.
    words = np.mean([len(cell.split()) + sum(letter >= "\u0e00" for letter in cell) / 2 for cell in some])
    return "text" if len(distinct) > len(filled) / 10 and words >= _WORDS_OF_A_TEXT else None


def count_repeats(table: "Table", columns: list[Column], label: str) -> int:
    """The rows that agree with an earlier one in every input and the label."""
    group = np.zeros(len(table), dtype=np.int64)
    for column in (Column(label, "category"), *columns):
        if column.use == "number":
            values = table.numbers(column.name, allow_missing=True).astype(np.float32)
        elif column.use in ("category", "text", "audio", "image"):
            codes: dict[str, int] = {}
            values = np.array([codes.setdefault(text, len(codes)) for text in table.strings(column.name)])
        else:
            continue
        group = np.unique(
            group * len(table) + np.unique(values, return_inverse=True)[1], return_inverse=True
        )[1]
    return len(table) - int(group.max()) - 1


def _column(table: "Table", name: str) -> Column:
    cells = table.strings(name)
    distinct = {canonical(text) for text in set(cells)} - {""}
    n_filled, n = len(cells) - cells.count(""), len(distinct)
    if n < 2:
        return Column(name, "none", "always the same" if n else "empty")
    is_named_id = names_an_id(name)
    if is_named_id and n == n_filled:
        return Column(name, "none", "likely an id")
    if is_named_id and n >= _FEWEST_UNITS:
        if n_filled < len(cells):
            return Column(
                name, "none", f"likely the unit, but empty in {len(cells) - n_filled:,} rows: fill it"
            )
        return Column(name, "unit", f"{n:,} values in {len(cells):,} rows")
    if names_a_person(name) and n >= _FEWEST_PEOPLE:
        return Column(name, "none", f"likely the unit, but its {n} values need population: these_units")
    values, faults = table.numbers_or_faults(name)
    if not faults and not is_named_id:
        return _numbers(name, values[~np.isnan(values)], len(cells))
    if all(map(DATE.fullmatch, distinct)):
        return Column(name, "none", "dates: turn them into numbers, such as an age")
    if faults and is_mostly_numbers(table, name):
        row, fault = next(iter(faults.items()))
        return Column(name, "none", f"numbers, but in {table.line_word} {table.lines[row]} {fault}")
    if not names_a_person(name) and (kind := raw_kind(cells)):
        return Column(name, kind, _gaps(n_filled, len(cells)).removeprefix(", "))
    if n == n_filled:
        return Column(name, "none", "likely an id")
    if n > min(_MOST_CATEGORIES, max(len(cells) / 10, 20)):
        return Column(
            name, "none", f"{n:,} different texts: if they name patients or sites, make it the unit"
        )
    try:
        n = len(set(merge_spellings(distinct, "values", "it")))
    except InputError as error:
        return Column(name, "none", str(error))
    return Column(name, "category", f"{n} categories{_gaps(n_filled, len(cells))}")


def _numbers(name: str, values: np.ndarray, n_rows: int) -> Column:
    if not len(values):
        return Column(name, "none", "empty")
    if np.abs(values).max() > np.finfo(np.float32).max:
        return Column(name, "none", "numbers beyond the range of float32: rescale them")
    if len(values) > _FEWEST_UNITS and (np.diff(np.sort(values)) == 1).all():
        return Column(name, "none", "likely an id")
    return Column(name, "number", _gaps(len(values), n_rows).removeprefix(", "))


def _gaps(n_filled: int, n_rows: int) -> str:
    return f", missing in {n_rows - n_filled:,} rows" if n_filled < n_rows else ""
