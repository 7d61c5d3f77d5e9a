"""The numbers by which a source is judged, and how to say that one is out of bounds."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from routecert.data.answers import CONFIDENCE
from routecert.task import Source

_MAX_CHANNELS = 4096  # a wider source is judged as one channel


@dataclass(frozen=True)
class Measure:
    kind: Literal["value", "category", "amplitude", "free"]
    name: str

    def complaint(self, found: float, low: float, high: float) -> str:
        if self.kind == "category":
            return f"{self.name} holds a category that training never saw"
        if self.kind == "value":
            return f"{self.name} is {found:.6g}, outside {low:.4g} to {high:.4g}"
        if not found:
            return f"{self.name} is flat"
        return f"{self.name} has an amplitude of {found:.3g}, outside {low:.3g} to {high:.3g}"


def measures_of(source: Source) -> list[Measure]:
    """What the columns of `measured` are."""
    form = source.format
    names = source.channel_names
    if form.call:  # any answer may come, at any price
        return [Measure("value" if place == CONFIDENCE else "free", name) for place, name in enumerate(names)]
    if is_row(source):
        return [Measure("category" if name in form.categories else "value", name) for name in names]
    names = names if len(names) <= _MAX_CHANNELS else [source.name]
    names = [f"lead {name}" for name in names] if form.kind == "ecg" else names
    amplitudes = [Measure("amplitude", name) for name in (*names, "the source as a whole")]
    # An ECG's baseline wanders freely, and its encoder removes it.
    return amplitudes + [Measure("value", f"the mean of {name}") for name in names if form.kind != "ecg"]


def measured(source: Source, values: NDArray[np.float32]) -> NDArray[np.float32]:
    """(n, measures) from (n, *shape): a row's values, a channel's swing and mean, or a lead's mean step."""
    if is_row(source):
        return values
    n_channels = source.format.shape[0] if source.format.shape[0] <= _MAX_CHANNELS else 1
    channels = values.reshape(len(values), n_channels, -1)
    with np.errstate(all="ignore"):
        if source.format.gaps is not None:  # the mean in a gap changes neither measure
            blank = np.isnan(channels)
            means = np.nansum(channels, axis=2, keepdims=True) / (~blank).sum(axis=2, keepdims=True)
            channels = np.where(blank, means.astype(np.float32), channels)
        if source.format.kind == "ecg":  # artefacts would widen the range of the swings
            steps = np.abs(np.diff(channels)).mean(axis=2)
            return np.concatenate([steps, steps.mean(axis=1, keepdims=True)], axis=1)
        swings = np.ptp(channels, axis=2)
        return np.concatenate([swings, swings.mean(axis=1, keepdims=True), channels.mean(axis=2)], axis=1)


def is_row(source: Source) -> bool:
    """Whether each of a source's values is a measure of its own."""
    form = source.format
    return len(form.shape) == 1 and (form.shape[0] <= _MAX_CHANNELS or bool(form.categories))
