"""Checking a live source against the format that the models were trained on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.data.gaps import is_present
from routecert.errors import InputError
from routecert.readers.arrays import unmasked
from routecert.task import Source

# An ECG's largest swing, in mV. Volts fall below this range, and microvolts above it.
_PLAUSIBLE_SWING = (0.01, 100.0)


@dataclass(frozen=True)
class Signal:
    """A recording that states its own sampling rate and unit, so that the bundle can check them.

    Attributes:
        values: (channels, time), or a mapping from each channel's name to its samples.
        sampling_rate: In Hz.
        unit: Such as `mV`.
    """

    values: ArrayLike | Mapping[str, ArrayLike]
    sampling_rate: float
    unit: str | None = None


def as_array(source: Source, given: object) -> NDArray[np.float32]:
    """Turn an array, a mapping by channel or column, or a `Signal` into the source's shape."""
    form, name = source.format, source.name
    if isinstance(given, Signal):
        if form.sampling_rate is not None and given.sampling_rate != form.sampling_rate:
            raise InputError(
                f"Source {name!r} is sampled at {given.sampling_rate:g} Hz. "
                f"Resample it to {form.sampling_rate:g} Hz."
            )
        if form.unit is not None and given.unit not in (None, form.unit):
            raise InputError(f"Source {name!r} is in {given.unit}. Convert it to {form.unit}.")
        given = given.values
    if isinstance(given, Mapping):
        given = _by_name(source, given)
    elif form.categories:
        raise InputError(
            f"Source {name!r} has categorical columns. Give it as a mapping with {', '.join(form.channels)}."
        )
    try:
        with np.errstate(over="ignore"):
            values: NDArray[Any] = np.array(unmasked(given), dtype=np.float64 if form.offsets else np.float32)
            if form.offsets and values.size == len(form.channels):
                offsets = np.reshape([form.offsets.get(column, 0) for column in form.channels], values.shape)
                values = np.asarray(values - offsets, dtype=np.float32)
    except (TypeError, ValueError):
        raise InputError(
            f"Source {name!r} is not an array of numbers. Give one of shape {form.shape}."
        ) from None
    if form.shape == (1, *values.shape):
        values = values[None]
    if values.shape != form.shape:
        channels = (
            f", with {', '.join(form.channels)} on the first axis" if 0 < len(form.channels) <= 20 else ""
        )
        raise InputError(f"Source {name!r} has the shape {values.shape}. Give {form.shape}{channels}.")
    if not is_present(values.reshape(1, -1), form.gaps is not None)[0]:
        raise InputError(
            f"Source {name!r} holds NaN or infinity. Measure it again, or list it as unavailable."
        )
    check_millivolts(source, values, f"Source {name!r}")
    return values


def check_millivolts(source: Source, values: NDArray[np.float32], what: str) -> None:
    if (source.format.kind, source.format.unit) == ("ecg", "mV"):
        swing = float(np.ptp(values, axis=1).max())
        if swing and not _PLAUSIBLE_SWING[0] <= swing <= _PLAUSIBLE_SWING[1]:
            raise InputError(f"{what} swings by {swing:.3g}, which is no ECG in mV. Convert it to mV.")


def _by_name(source: Source, given: Mapping[Any, Any]) -> list[Any]:
    form, values = source.format, []
    # If `t` and `T` are two columns of the source, each is only itself.
    channels = set(form.channels)
    folded = {str(key).casefold(): key for key in given if key not in channels}
    for channel in form.channels:
        key = channel if channel in given else folded.get(channel.casefold())
        if key is None:
            raise InputError(
                f"Source {source.name!r} lacks {channel}. Give all of {', '.join(form.channels)}."
            )
        value = unmasked(given[key]) if np.ma.is_masked(given[key]) else given[key]
        if channel in form.categories:
            is_blank = np.ma.is_masked(given[key]) or value is None or value != value
            text = "" if is_blank else str(value).strip()
            value = form.code_of(channel, text) if text else np.nan
        values.append(value)
    return values
