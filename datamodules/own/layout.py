"""Which columns of a user's file are what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from routecert.data.gaps import BlankCells
from routecert.errors import InputError
from routecert.readers.names import fold_name


@dataclass(frozen=True)
class Layout:
    """The names of columns or arrays, by their use. It cannot give one column two uses that clash.

    Attributes:
        sources: Each source's columns.
        fields: The columns of `label` and, where given, of `unit`, `case_id` and `fold`.
        categorical: The sources' columns that are not numbers.
        attributes: Groups for reports.
    """

    sources: Mapping[str, Sequence[str]]
    fields: Mapping[str, str]
    categorical: Sequence[str]
    attributes: Sequence[str]
    blank_cells: BlankCells = "gap"

    def __post_init__(self) -> None:
        owners: dict[str, str] = {}
        for source, columns in self.sources.items():
            for column in columns:
                if column in owners:
                    raise InputError(
                        f"The column {column!r} is in both source {owners[column]!r} and source {source!r}. "
                        "List it once, and use `requires` if one source builds on the other."
                    )
                owners[column] = source
        for field, column in self.fields.items():
            if column in owners:
                raise InputError(
                    f"The {field} column {column!r} is listed in source {owners[column]!r}, where the model "
                    "would read it. Remove it from that source."
                )

    @property
    def columns(self) -> list[str]:
        inputs = [column for columns in self.sources.values() for column in columns]
        return list(dict.fromkeys([*inputs, *self.fields.values(), *self.attributes]))

    def spelt_as_in(self, path: Path, header: Sequence[str]) -> "Layout":
        """Use the file's own spelling of each name, and expand names that hold a `*`."""
        folded = [(fold_name(column), column) for column in header]

        def matches(name: str) -> list[str]:
            if name in header:
                return [name]
            pattern = re.compile(".*".join(map(re.escape, fold_name(name).split("*"))))
            found = [column for key, column in folded if pattern.fullmatch(key)]
            if not found or (len(found) > 1 and "*" not in name):
                raise InputError(
                    f"{path} has {len(found) or 'no'} columns named {name!r}. It holds "
                    f"{', '.join(map(repr, header[:30]))}. Correct the name in the config or in the file."
                )
            return found

        def expanded(names: Sequence[str]) -> list[str]:
            return [column for name in names for column in matches(name)]

        layout = replace(
            self,
            sources={source: expanded(columns) for source, columns in self.sources.items()},
            fields={field: matches(column)[0] for field, column in self.fields.items()},
            categorical=expanded(self.categorical),
            attributes=expanded(self.attributes),
        )
        for column in layout.categorical:
            if not any(column in columns for columns in layout.sources.values()):
                raise InputError(f"data.categorical lists {column!r}, which is in no source. Remove it.")
        return layout
