"""Which columns of a user's file are what."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from routecert.data.gaps import BlankCells
from routecert.errors import InputError
from routecert.readers.header import Header
from routecert.readers.names import fold_name
from routecert.task import SourceFormat
from routecert.truth import Truth


@dataclass(frozen=True)
class Layout:
    """The names of columns or arrays, by their use. It cannot give one column two uses that clash.

    Attributes:
        sources: Each source's columns.
        fields: The columns of `label` and, where given, of `unit`, `time`, `case_id` and `fold`.
        categorical: The sources' columns that are not numbers.
        attributes: Groups for reports.
        blank_cells: What a blank cell makes of its source.
        recentre: Whether a column may get an offset, so that float32 keeps its values apart.
        declared: What is known beforehand of the sources that are raw, or are models.
        transformed: The sources that have a user's transformer.
        truth: How open answers are judged, as far as the options say.
        folder: Where paths in cells start from.
    """

    sources: Mapping[str, Sequence[str]]
    fields: Mapping[str, str]
    categorical: Sequence[str]
    attributes: Sequence[str]
    blank_cells: BlankCells = "gap"
    recentre: bool = True
    declared: Mapping[str, SourceFormat] = field(default_factory=dict)
    transformed: Sequence[str] = ()
    truth: Truth | None = None
    folder: str = "."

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
        for use, column in self.fields.items():
            if column in owners:
                raise InputError(
                    f"The {use} column {column!r} is listed in source {owners[column]!r}, where the model "
                    "would read it. Remove it from that source."
                )

    @property
    def inputs(self) -> list[str]:
        return [column for columns in self.sources.values() for column in columns]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.inputs, *self.fields.values(), *self.attributes]))

    @property
    def required(self) -> list[str]:
        """The columns that are named in full."""
        return [column for column in self.columns if "*" not in column]

    def spelt_as_in(self, header: Header) -> "Layout":
        """Use the file's own spelling of each name, and expand names that hold a `*`."""

        def matches(name: str) -> list[str]:
            if "*" not in name or name in header.positions:
                return [header.spelling_of(name)]
            pattern = re.compile(".*".join(map(re.escape, fold_name(name).split("*"))))
            if not (
                found := [column for column, folded in header.folded.items() if pattern.fullmatch(folded)]
            ):
                header.require([name])
            return found

        def expanded(names: Sequence[str]) -> list[str]:
            return list(dict.fromkeys(column for name in names for column in matches(name)))

        sources = {source: expanded(columns) for source, columns in self.sources.items()}
        for name, form in self.declared.items():
            signatures = header.matches(form.call.signature_column) if form.call else []
            sources[name] += [column for column in signatures if column not in sources[name]]
        layout = replace(
            self,
            sources=sources,
            fields={use: matches(column)[0] for use, column in self.fields.items()},
            categorical=expanded(self.categorical),
            attributes=expanded(self.attributes),
        )
        inputs = set(layout.inputs)
        for column in layout.categorical:
            if column not in inputs:
                raise InputError(f"data.categorical lists {column!r}, which is in no source. Remove it.")
        return layout
