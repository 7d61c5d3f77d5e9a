"""Checking a live source against the format that the models were trained on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.data.answers import call_values, other_model
from routecert.data.gaps import is_present
from routecert.data.live import Learn
from routecert.data.raw.values import Cells, joined
from routecert.data.service import read_raw
from routecert.errors import InputError
from routecert.readers.arrays import unmasked
from routecert.readers.cells import as_text
from routecert.readers.media import Clip
from routecert.task import Source

# An ECG's largest swing, in mV. Volts fall below this range, and microvolts above it.
_PLAUSIBLE_SWING = (0.01, 100.0)
_FIELDS = ("answer", "confidence", "cost")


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


@dataclass(frozen=True)
class Reply:
    """What a model said of one case.

    Attributes:
        confidence: On the scale of the log that was certified, if that had any.
        cost: Where each call has its own price. Otherwise, or if it is not known, the listed one counts.
        signature: The model's name and prompt, as `collect` records them.
    """

    answer: object
    confidence: float | None = None
    cost: float | None = None
    signature: str | None = None

    @classmethod
    def of(cls, given: object, source: Source | None = None) -> "Reply":
        """From an answer, a tuple of the fields, or a mapping by field or by the source's columns."""
        if isinstance(given, Mapping):
            call = source.format.call if source else None
            names = (call.answer, call.confidence, call.price) if call and call.answer in given else _FIELDS
            if names[0] not in given:
                raise InputError(f"The reply has the keys {list(given)[:9]}, and no 'answer'. Add it.")
            given = tuple(map(given.get, names))
        if isinstance(given, tuple) and not 1 <= len(given) <= len(_FIELDS):
            raise InputError(
                "A reply is an answer, or a tuple of an answer, a confidence and a cost. Return one."
            )
        reply = given if isinstance(given, Reply) else cls(*given) if isinstance(given, tuple) else cls(given)
        try:
            confidence, cost = (None if own is None else float(own) for own in (reply.confidence, reply.cost))
        except (TypeError, ValueError):
            raise InputError("The reply's confidence or cost is no number. Return numbers.") from None
        if cost is not None and not 0 <= cost < math.inf:
            raise InputError(f"The reply costs {cost}. Give a finite cost of 0 or more.")
        return replace(reply, confidence=confidence, cost=cost)

    @property
    def text(self) -> str:
        return as_text(self.answer.item() if isinstance(self.answer, np.generic) else self.answer).strip()


def read_given(
    source: Source, given: object, learn: Learn | None
) -> tuple[NDArray[np.float32], Mapping[int, str]]:
    """One case's values (1, *shape), or why a file cannot be read."""
    form = source.as_read.format
    if form.call:
        reply = Reply.of(given, source)
        check_signature(source, reply.signature)
        if form.call.confidence and reply.text and reply.confidence is None:
            raise InputError(f"{source.name!r} was certified with a confidence. Give (answer, confidence).")
        confidence = (np.nan if reply.confidence is None else reply.confidence) if form.call.confidence else 0
        price = (source.cost if reply.cost is None else reply.cost) if form.call.price else 0
        return call_values([reply.text], confidence, price), {}
    if form.raw:
        for column in set(form.raw.columns) - set(given) if isinstance(given, Mapping) else ():
            raise InputError(
                f"Source {source.name!r} lacks {column}. Give all of {', '.join(form.raw.columns)}."
            )
        cells = [given[column] for column in form.raw.columns] if isinstance(given, Mapping) else [given]
        if isinstance(cell := cells[0], Signal):
            cell = Clip(cell.values, cell.sampling_rate)
        cell = joined([as_text(own).strip() for own in cells]) if form.raw.kind == "text" else cell
        if not (own := Cells([cell], Path())).present[0]:
            raise InputError(f"Source {source.name!r} is empty. Give it, or list it as unavailable.")
        return read_raw(source, own, learn)
    values = as_array(source.as_read, given)[None]
    return np.asarray(learn(values, None) if learn else values, np.float32), {}


def check_signature(source: Source, signature: object) -> None:
    known = source.format.call and source.format.call.signature
    if known and isinstance(signature, str) and signature != known:
        raise InputError(other_model(source.name, signature, known))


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
