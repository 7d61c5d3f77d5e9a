"""A table's header: which row it is, and finding a column in it."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import multimode

from routecert.errors import InputError
from routecert.readers.names import fold_name
from routecert.readers.writing import FORMULA_START

HEADER_SEARCH_ROWS = 200
_GUARDED = re.compile(f"^'(?={FORMULA_START})")
_DIGIT = re.compile(r"\d")


class Header:
    """The names of the columns or arrays of `path`. An empty name is a column that cannot be asked for."""

    def __init__(self, path: object, names: Iterable[str]) -> None:
        self.path, listed = path, list(names)
        if repeated := [name for name, count in Counter(listed).items() if name and count > 1]:
            raise InputError(f"{path} has two columns named {repeated[0]!r}. Keep one, or rename it.")
        self.positions = {name: position for position, name in enumerate(listed) if name}
        self.names = tuple(self.positions)

    @cached_property
    def folded(self) -> dict[str, str]:
        """For each name, what its spellings share."""
        return {name: fold_name(name) for name in self.names}

    @cached_property
    def _by_fold(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for name, folded in self.folded.items():
            groups.setdefault(folded, []).append(name)
        return groups

    def matches(self, name: str) -> list[str]:
        """The column that is spelt so, or else those that differ from it in case or spacing alone."""
        return [name] if name in self.positions else self._by_fold.get(fold_name(name), [])

    def spelling_of(self, name: str) -> str:
        """The header's own spelling of a column that must exist."""
        if len(matches := self.matches(name)) > 1:
            raise InputError(f"{self.path} has the columns {matches}, and each could be {name!r}. Keep one.")
        if not matches:
            self.require([name])
        return matches[0]

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if not self.matches(name)]:
            raise InputError(
                f"{self.path} has no column {', '.join(map(repr, missing[:20]))}. "
                f"Its header reads {', '.join(map(repr, self.names[:20]))}. Add or rename the column."
            )


@dataclass(frozen=True)
class Wanted:
    """What the caller knows of a table before it is read.

    Attributes:
        required: Columns that must exist.
        likely: Columns that may be absent, and otherwise tell the header from a title above it.
        empty_rows: Whether a row of empty cells is a case. Those after the last filled row never are.
    """

    required: Collection[str] = ()
    likely: Collection[str] = ()
    empty_rows: bool = False


@dataclass(frozen=True)
class HeaderRow:
    """A header among the first rows of a table. The smaller its `misfit`, the better it suits them."""

    index: int
    names: Sequence[str]
    misfit: tuple[int, ...]


def find_header(rows: Sequence[Sequence[str]], wanted: Wanted) -> HeaderRow | None:
    """The first row with the most wanted names, or else the first that is no title. None if all are blank."""
    filled = {index: count for index, row in enumerate(rows) if (count := _n_filled(row))}
    if not filled:
        return None
    required, likely = (set(map(fold_name, names)) for names in (wanted.required, wanted.likely))
    n_named = dict.fromkeys(filled, 0)
    for index in filled if required or likely else ():
        names = set(map(fold_name, rows[index]))
        n_named[index] = len(required & names) + len(likely) * (likely <= names)
        if n_named[index] == len(required) + len(likely):
            break
    first = max(n_named, key=n_named.__getitem__)
    if not n_named[first]:
        # A title fills fewer cells than the rows below it, and a header may leave its first cell unnamed.
        enough = min(max(multimode(filled.values())), 3)
        first = next(index for index, count in filled.items() if count + (not rows[index][0]) >= enough)
    n_agreeing = sum(len(rows[index]) == len(rows[first]) for index in filled if index >= first)
    names_found = [_GUARDED.sub("", cell.strip().lstrip("\ufeff")) for cell in rows[first]]
    return HeaderRow(first, names_found, (-n_named[first], filled[first] < 2, -n_agreeing, -filled[first]))


def case_above(rows: Sequence[Sequence[str]], header: HeaderRow) -> int | None:
    """A row above the header that looks like the first one below it, and so is no title."""
    first_case = next(filter(_n_filled, rows[header.index + 1 :]), ())
    for index, row in enumerate(rows[: header.index]):
        if _n_filled(row) > max(len(header.names) / 2, 1) and look_alike(row, first_case):
            return index
    return None


def look_alike(row: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two rows are as long as each other, and have their digits in the same columns."""
    if len(row) != len(other):
        return False
    filled = [pair for pair in zip(row, other, strict=True) if all(cell.strip(' \n"') for cell in pair)]
    kinds = {(bool(_DIGIT.search(cell)), bool(_DIGIT.search(twin))) for cell, twin in filled}
    return kinds - {(False, False)} == {(True, True)}


def _n_filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
