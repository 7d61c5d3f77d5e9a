"""From a case's features to the standardised columns that specialists read."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from routecert.arrays import Bools, Floats, Ints
from routecert.splits import SplitRecord
from routecert.task import Source, Task

MAX_WIDTH = 2048  # a wider source is left to its encoder
MAX_CATEGORIES = 64  # per column; the rarer ones share the all-zero code
_FEW_UNITS = 8
_NORMAL_QUARTILES = 1.349
_SUMMARIES = (np.mean, np.min, np.max, np.std)


def plain_width(source: Source) -> int:
    """How many numbers can be read of a source with no encoder."""
    width = {"vector": 1, "series": len(_SUMMARIES)}.get(source.format.kind, 0) * source.format.shape[0]
    return width if width <= MAX_WIDTH else 0


def plain_values(source: Source, values: Floats) -> Floats:
    """A row's own values, or the summaries of a series' channels."""
    if source.format.kind == "series":
        return np.hstack([summary(values, axis=2) for summary in _SUMMARIES])
    return values


def sources_to_embed(task: Task, splits: SplitRecord, own_encoders: Collection[str] = ()) -> list[int]:
    """Those with a user's encoder, or whose plain values say less than an encoder could.

    With few units a series gives up its embedding, so that the reference role's units can judge models too.
    """
    n_other_units = len({*splits.units.get("completion", ()), *splits.units["tuning"]})
    plain_kinds = ("vector", "series") if n_other_units < _FEW_UNITS else ("vector",)
    return [
        index
        for index, source in enumerate(task.sources)
        if source.name in own_encoders or source.format.kind not in plain_kinds or not plain_width(source)
    ]


@dataclass(frozen=True)
class Design:
    """The columns are the numbers, then one per frequent category, then one per feature that has gaps.

    Attributes:
        widths: (2, M) each source's width as an embedding, and as plain values.
        read: (D,) the feature behind each column.
        scales: (3, numbers) the median, the spread, and the size that is left after asinh.
        codes: The category behind each of its columns.
        fills: (numbers,) whether NaN is a gap, which the median fills. Otherwise it spoils the prediction.
    """

    widths: Ints
    read: Ints
    scales: Floats
    codes: Floats
    fills: Bools

    @classmethod
    def fitted(
        cls, task: Task, widths: Ints, embedded: Collection[int], features: Floats, present: Bools
    ) -> Self:
        """From training cases with masks (n, M). Only the `embedded` sources' embeddings become columns."""
        numbers, coded, gapped = list[int](), list[int](), list[int]()
        scales, fills, codes = list[tuple[float, float, float]](), list[bool](), list[float]()
        for index, (source, end) in enumerate(zip(task.sources, widths.sum(axis=0).cumsum(), strict=True)):
            form, first_value = source.format, end - widths[1, index]
            if form.call:  # a cascade reads these in its own way
                continue
            first = first_value - widths[0, index] * (index in embedded)
            own, is_number = features[present[:, index], first:end], np.ones(end - first, dtype=np.bool_)
            for place in (first_value + form.channels.index(name) for name in form.categories):
                seen, counts = np.unique(
                    own[np.isfinite(own[:, place - first]), place - first], return_counts=True
                )
                frequent = seen[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]].tolist()
                coded, codes = coded + [place] * len(frequent), codes + frequent
                is_number[place - first] = False
            numbers += (places := first + np.flatnonzero(is_number)).tolist()
            scales += map(_scales, own[:, is_number].T)
            fills += ((places >= first_value) & (form.gaps is not None)).tolist()
            gapped += [first_value + place for place in form.gaps or () if widths[1, index]]
        return cls(
            widths,
            np.array(numbers + coded + gapped, dtype=np.int64),
            np.array(scales, dtype=np.float32).reshape(-1, 3).T.copy(),
            np.array(codes, dtype=np.float32),
            np.array(fills, dtype=np.bool_),
        )

    @property
    def source(self) -> Ints:
        """(D,) the source behind each column."""
        return np.repeat(np.arange(self.widths.shape[1]), self.widths.sum(axis=0))[self.read]

    def standardised(self, features: Floats) -> Floats:
        """(n, D). The columns of a source that is not observed mean nothing."""
        columns, (median, spread, size) = self.unscaled(features), self.scales
        columns[:, : len(median)] = np.arcsinh((columns[:, : len(median)] - median) / spread) / size
        return columns

    def unscaled(self, features: Floats) -> Floats:
        """The same, with numbers as they were measured."""
        columns, median = features.take(self.read, axis=1), self.scales[0]
        numbers, categories, gaps = np.split(columns, [len(median), len(median) + len(self.codes)], axis=1)
        np.copyto(numbers, median, where=np.isnan(numbers) & self.fills)
        categories[:], gaps[:] = categories == self.codes, np.isnan(gaps)
        return columns

    def names(self, task: Task) -> Sequence[str]:
        """A table's own names, `column=category`, `column_blank` or `source_3`, in safe characters."""
        ends, n_numbers, names = self.widths.sum(axis=0).cumsum(), self.scales.shape[1], dict[str, None]()
        for column, (place, index) in enumerate(zip(self.read.tolist(), self.source.tolist(), strict=True)):
            source, value = task.sources[index], place - ends[index] + self.widths[1, index]
            is_named = source.format.kind == "vector" and source.format.channels and value >= 0
            name = (
                source.format.channels[value]
                if is_named
                else f"{source.name}_{value + self.widths[0, index]}"
            )
            if column >= n_numbers + len(self.codes):
                name += "_blank"
            elif column >= n_numbers:
                name += f"={[*source.format.categories[name], 'other'][int(self.codes[column - n_numbers])]}"
            name = re.sub(r'[\[\]<>{}":,\s]', "_", name)
            names[f"{name}_{len(names)}" if name in names else name] = None
        return list(names)


def _scales(values: Floats) -> tuple[float, float, float]:
    """The median, a spread that long tails do not inflate, and the size that is left after asinh."""
    if not len(ordered := np.sort(values[np.isfinite(values)])):
        return 0.0, 1.0, 1.0
    low, median, high = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    spread = (high - low) / _NORMAL_QUARTILES or float(ordered.std(dtype=np.float64))
    spread = spread if spread > 1e-12 else 1.0
    return median, spread, max(1.0, float(np.sqrt(np.square(np.arcsinh((ordered - median) / spread)).mean())))
