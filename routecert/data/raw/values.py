"""From raw cells to values, with nothing learnt: pixels, a clip's spectrum, or what tells texts apart."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from routecert.arrays import Floats
from routecert.data.columns import SourceValues
from routecert.data.digests import text_digests
from routecert.readers.media import PastLimit, Unreadable, is_blank, open_clip, open_image, resampled
from routecert.task import SourceFormat

if TYPE_CHECKING:
    from routecert.data.blocks import Block

MAX_LETTERS = 100_000
MAX_SIDE = 64  # of an image for our own encoder, unless the user gives a size
MAX_RATE = 16_000
_SETTLING = 64  # cases
_BANDS, _PARTS = 32, 5
_WINDOW, _HOP = 0.025, 0.01  # seconds
_QUIETEST = 1e-7  # power; rounding to 16 bits stays below it


@dataclass(frozen=True)
class Cells:
    """A raw source in some cases. Paths are taken from `folder`, and with none they are not opened."""

    items: Sequence[Any]
    folder: Path | None

    @classmethod
    def of(cls, block: "Block", kind: str, columns: Sequence[str], folder: Path | None) -> "Cells":
        if kind != "text":
            return cls(block.cells_of(columns[0]), folder)
        return cls([joined(texts) for texts in zip(*map(block.strings, columns), strict=True)], None)

    @property
    def present(self) -> np.ndarray:
        return np.array([not is_blank(cell) for cell in self.items], dtype=np.bool_)

    def take(self, rows: np.ndarray) -> "Cells":
        return Cells([self.items[row] for row in rows.tolist()], self.folder)


def joined(texts: Sequence[str]) -> str:
    return "\n".join(filter(None, texts))


def settled(form: SourceFormat, cells: Cells) -> SourceFormat:
    """The declared format, with the usual size or the lowest rate of the first cases."""
    assert form.raw is not None
    if (raw := form.raw).kind == "text":
        return replace(form, shape=(3,))
    if raw.kind == "audio":
        rates = (
            rate for _, rate in _readable(cells, lambda cell: open_clip(cell, cells.folder, raw.array_rate))
        )
        rate = min([MAX_RATE, *rates])
        return replace(
            form, shape=(2 + _BANDS * (_PARTS + 2),), sampling_rate=rate, channels=_clip_channels()
        )
    seen = [
        (image.height, image.width, np.ptp(np.asarray(image.resize((32, 32))), axis=2).any())
        for image in _readable(cells, lambda cell: open_image(cell, cells.folder))
    ]
    sides = np.median([own[:2] for own in seen] or [(MAX_SIDE, MAX_SIDE)], axis=0)
    sides = (sides * min(1, MAX_SIDE / sides.max())).round().clip(1).astype(int)
    size = form.shape[1:] or tuple(sides.tolist())
    return replace(form, kind="image", shape=(3 if any(own[2] for own in seen) else 1, *size))


def raw_values(form: SourceFormat, cells: Cells, *, refusing: bool = False) -> SourceValues:
    """A cell that cannot be read is a fault. One past a limit stops the reading, where that is `refusing`."""
    values, faults, present = np.zeros((len(cells.items), *form.shape), np.float32), {}, cells.present
    for row in np.flatnonzero(present).tolist():
        try:
            values[row] = _value(form, cells.items[row], cells.folder)
        except Unreadable as error:
            if refusing and isinstance(error, PastLimit):
                raise PastLimit(f"{error}.") from None
            faults[row], present[row] = str(error), False
    return SourceValues(values, (), present, faults)


def _value(form: SourceFormat, cell: Any, folder: Path | None) -> Floats:
    assert form.raw is not None
    if form.raw.kind == "text":
        if len(cell) > MAX_LETTERS:
            raise PastLimit(
                f"the text {cell[:30]!r}... has more than the limit of {MAX_LETTERS:,} letters. Cut it"
            )
        return np.append(text_digests([cell]), len(cell))
    if form.raw.kind == "audio":
        assert form.sampling_rate is not None
        samples = resampled(*open_clip(cell, folder, form.raw.array_rate), form.sampling_rate)
        return _spectrum(samples, form.sampling_rate)
    image = open_image(cell, folder).convert("L" if form.shape[0] == 1 else "RGB")
    return np.atleast_3d(np.asarray(image.resize((form.shape[2], form.shape[1])), np.float32)).transpose(
        2, 0, 1
    )


def _clip_channels() -> tuple[str, ...]:
    parts = [*(f"part {number + 1}" for number in range(_PARTS)), "spread", "peak"]
    return "loudness", "seconds", *(f"{part} of band {band + 1}" for part in parts for band in range(_BANDS))


def _spectrum(samples: Floats, rate: float) -> Floats:
    """Log-mel power: its mean in each fifth of the clip, and its spread and peak."""
    size, hop = max(round(_WINDOW * rate), 2), max(round(_HOP * rate), 1)
    padded = np.pad(samples, (0, max(size + hop * (_PARTS - 1) - len(samples), 0)))
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop]
    power = np.square(np.abs(np.fft.rfft(frames * np.hanning(size), 2 * size)) / size)
    bands = np.log(power @ _mel_filters(size, rate) + _QUIETEST)
    parts = [part.mean(axis=0) for part in np.array_split(bands, _PARTS)]
    overall = [padded.std(), len(samples) / rate]
    return np.concatenate([overall, *parts, bands.std(axis=0), bands.max(axis=0)])


@cache
def _mel_filters(size: int, rate: float) -> Floats:
    """Triangles that stop short of the highest frequencies, which resamplers treat differently."""
    mels = np.log1p(np.fft.rfftfreq(2 * size, 1 / rate) / 700)
    centres, step = np.linspace(0, np.log1p(0.43 * rate / 700), _BANDS + 2, retstep=True)
    return np.asarray((1 - np.abs(mels[:, None] - centres[1:-1]) / step).clip(0))


def _readable(cells: Cells, opened: Callable[[Any], Any]) -> Iterator[Any]:
    for cell in islice((cell for cell in cells.items if not is_blank(cell)), _SETTLING):
        with suppress(Unreadable):
            yield opened(cell)
