"""The questions about a table of inputs, for `fit`, `init` and `recertify` alike."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from routecert.arrays import Bools, Floats, Ints
from routecert.data.questions.absence import absence_question, why_absent
from routecert.data.questions.asking import Question
from routecert.data.questions.clusters import Cases, cluster_questions
from routecert.data.questions.serials import serial_question
from routecert.data.questions.survey import MOST_ROWS, Column
from routecert.readers.column_names import names_an_id
from routecert.task import Task

_MOST_INPUTS = 96
_MOST_SILENT = 0.3  # of the cases; beyond it, a model was likely called for some only
_BLOCK_VALUES = 1 << 22


@dataclass(eq=False)
class Inputs:
    """A table's cases, of which the first `MOST_ROWS` with a label are looked at.

    Attributes:
        read: Gives (rows, width): the flattened sources side by side, with NaN for a gap.
        present: (n,) patterns.
        label: (n,) the class, or -1.
        unit: (n,) equal for the cases of one unit.
        others: The columns that no source holds.
    """

    task: Task
    read: Callable[[Ints], Floats]
    present: Ints
    label: Ints
    unit: Ints
    others: list[Column] = field(default_factory=list)

    def about_clusters(self, *, has_unit: bool, time: Ints | None = None) -> list[Question]:
        dealt = self.unit if has_unit or time is None else time
        others = [replace(column, values=column.values[self._rows]) for column in self.others]
        cases = Cases(self.kept, self.label[self._rows], dealt[self._rows])
        return cluster_questions(
            cases, [*others, *self._columns], has_unit=has_unit, has_time=time is not None
        )

    def about_serials(self, measurements: Collection[str]) -> list[Question]:
        asked = (serial_question(column) for column in self._columns if column.name not in measurements)
        return list(filter(None, asked))

    def about_absence(self, *, of_sources: bool = True) -> list[Question]:
        """On one case of each unit, as the test of chance needs independent ones."""
        order = np.random.default_rng(0).permutation(len(self._rows))
        own = order[np.unique(self.unit[self._rows][order], return_index=True)[1]]
        present, names = self.present[self._rows][own], self.task.names if of_sources else ()
        absent = {name: present >> index & 1 == 0 for index, name in enumerate(names)}
        for place, blank in self._scan[1].items():
            name, source = self._places[place]
            if source in self.task.calls and blank.mean() > _MOST_SILENT:
                return [
                    why_absent(
                        f"{self.task.names[source]!r} has no answer for {blank.mean():.0%} of the cases."
                    )
                ]
            # A model that gives no answer is wrong, which is no sign of selective records.
            if source not in self.task.calls or not self.task.truth:
                absent.setdefault(name or self.task.names[source], blank[own] | (present >> source & 1 == 0))
        halves = ("high labels", "low labels") if self.task.answers_numbers else ("easy cases", "hard cases")
        question = absence_question(
            absent, halves if self.task.truth else self.task.classes, self.label[self._rows][own]
        )
        return [question] if question else []

    @property
    def kept(self) -> Floats:
        """(rows, k) some of the inputs, with NaN wherever a case lacks one."""
        return self._scan[0]

    @cached_property
    def _rows(self) -> Ints:
        return np.flatnonzero(self.label[:MOST_ROWS] >= 0)

    @cached_property
    def _places(self) -> list[tuple[str, int]]:
        """The name and the source of each value of a case. Only a row's values have names."""
        return [
            (name, index)
            for index, source in enumerate(self.task.sources)
            for name in (
                source.channel_names
                if len(source.format.shape) == 1 and source.format.is_as_given
                else [""] * math.prod(source.format.shape)
            )
        ]

    @cached_property
    def _kept_places(self) -> Ints:
        """Those that are named like ids or are a narrow source's, before an even choice of the rest."""
        widths = np.array([math.prod(source.format.shape) for source in self.task.sources])
        order = np.concatenate([np.random.default_rng(0).permutation(width) for width in widths]).astype(
            float
        )
        if len(order) > _MOST_INPUTS:
            order[[place for place, (name, _) in enumerate(self._places) if name and names_an_id(name)]] = -1
        return np.sort(np.argsort(order, kind="stable")[:_MOST_INPUTS])

    @cached_property
    def _scan(self) -> tuple[Floats, dict[int, Bools]]:
        """The kept inputs, and by place the gaps of each column that has some."""
        kept, gaps = np.empty((len(self._rows), len(self._kept_places)), np.float32), dict[int, Bools]()
        for block in self._blocks():
            kept[block] = (values := self.read(self._rows[block]))[:, self._kept_places]
            blank = np.isnan(values)
            for place in np.flatnonzero(blank.any(axis=0)).tolist():
                gaps.setdefault(place, np.zeros(len(self._rows), np.bool_))[block] = blank[:, place]
        sources = np.array([self._places[place][1] for place in self._kept_places])
        kept[(self.present[self._rows, None] >> sources & 1 == 0) | np.isinf(kept)] = np.nan
        return kept, gaps

    @cached_property
    def _columns(self) -> list[Column]:
        categorical = {name for source in self.task.sources for name in source.format.categories}
        named = ((self._places[place][0], position) for position, place in enumerate(self._kept_places))
        columns = (
            Column(name, "text", self.kept[:, position].astype(np.float64), position)
            if name in categorical
            else Column.of_numbers(name, self.kept[:, position], position)
            for name, position in named
            if name
        )
        return list(filter(None, columns))

    def _blocks(self) -> Iterator[slice]:
        size = max(_BLOCK_VALUES // len(self._places), 1)
        return (slice(start, start + size) for start in range(0, len(self._rows), size))
