"""Clips and images as people have them: a path, the bytes of a file, or an array."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.extras import from_extra

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 50_000_000
MAX_SECONDS = 600
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".opus", ".aif", ".aiff")
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # Pillow runs a program for some others
_NPY = b"\x93NUMPY"
_MOST_SAMPLES = 2 * 48_000 * MAX_SECONDS


class Clip(NamedTuple):
    """Samples that state their own rate."""

    samples: Any
    rate: float


class Unreadable(InputError):
    """One case's file is missing or damaged."""


class PastLimit(Unreadable):
    """Or it is too large."""


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str | bytes) and not cell)


def open_image(cell: Any, folder: Path | None) -> "Image":
    """Upright, in RGB, and on white wherever it is transparent. With no `folder`, no path is opened."""
    from PIL import Image, ImageOps

    with _reading(cell, "image"), warnings.catch_warnings(action="ignore"):
        try:
            given = cell if isinstance(cell, Image.Image) else _content(cell, folder)
            if isinstance(given, np.ndarray):
                given = Image.fromarray(_pixels(given))
            image = given if isinstance(given, Image.Image) else Image.open(given, formats=_FORMATS)
            is_too_large = image.width * image.height > MAX_PIXELS
        except Image.DecompressionBombError:
            is_too_large = True
        if is_too_large:
            raise PastLimit(f"{_name(cell)} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it")
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):  # converting would clip these
            image = Image.fromarray(
                _pixels(np.asarray(image, np.float32 if image.mode == "F" else np.uint16))
            )
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("RGB")


def open_clip(cell: Any, folder: Path | None, array_rate: float | None) -> tuple[NDArray[np.float32], float]:
    """One channel of samples from -1 to 1, and their rate."""
    with from_extra("audio"):
        import soundfile

    cell, array_rate = cell if isinstance(cell, Clip) else (cell, array_rate)
    too_long = PastLimit(f"{_name(cell)} is longer than the limit of {MAX_SECONDS} s. Cut it")
    with _reading(cell, "clip"):
        if isinstance(given := _content(cell, folder), np.ndarray):
            if not array_rate:
                raise InputError(
                    "A clip is an array, whose rate is not known. Give its source a `sampling_rate`."
                )
            samples, rate = _samples(given), array_rate
        else:
            with soundfile.SoundFile(given) as file:
                if file.frames > MAX_SECONDS * file.samplerate or file.frames * file.channels > _MOST_SAMPLES:
                    raise too_long
                samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
        if len(samples) > MAX_SECONDS * rate:
            raise too_long
        if not np.isfinite(samples).all():
            raise ValueError("it holds NaN or infinity")
        return samples.mean(axis=1), rate


def resampled(samples: NDArray[np.float32], rate: float, wanted: float) -> NDArray[np.float32]:
    if rate == wanted or not len(samples):
        return samples
    from scipy.signal import resample_poly

    ratio = Fraction(wanted / rate).limit_denominator(1000)
    return np.asarray(resample_poly(samples, *ratio.as_integer_ratio(), window=("kaiser", 9)), np.float32)


def _content(cell: Any, folder: Path | None) -> Any:
    """An array, or something that a library can open."""
    if isinstance(cell, str | Path):
        if folder is None:
            raise Unreadable("a path is not opened here. Send the content")
        if not (path := folder / Path(cell).expanduser()).is_file():
            raise Unreadable(f"the file {_name(str(path))} does not exist")
        return np.load(path, allow_pickle=False) if path.suffix == ".npy" else path
    if isinstance(cell, bytes):
        return np.load(io.BytesIO(cell), allow_pickle=False) if cell.startswith(_NPY) else io.BytesIO(cell)
    return np.asarray(cell)


def _pixels(array: NDArray[Any]) -> NDArray[np.uint8]:
    """From (height, width), with any channels first or last. Floats may run to 1 or to 255."""
    if array.ndim == 3 and array.shape[2] > 4 >= array.shape[0]:
        array = array.transpose(1, 2, 0)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype == np.uint16:
        array = array / 257
    elif array.dtype.kind in "fb" and array.max() <= 1:
        array = array * 255
    if array.ndim not in (2, 3) or not ((array >= 0) & (array <= 255)).all():
        raise ValueError("an array must be (height, width) with up to 4 channels, from 0 to 1 or to 255")
    return np.asarray(array.round(), dtype=np.uint8)


def _samples(array: NDArray[Any]) -> NDArray[np.float32]:
    """(time, channels). Whole numbers of more than 32 bits come from a list, and are taken for 16."""
    if array.ndim not in (1, 2):
        raise ValueError("an array must be (time,), with any channels first or last")
    samples = array.astype(np.float32)
    if array.dtype.kind in "iu":
        half = 2.0 ** (8 * array.itemsize - 1 if array.itemsize <= 4 else 15)
        samples = samples / half - (array.dtype.kind == "u")
    return samples[:, None] if array.ndim == 1 else samples.T if len(array) < array.shape[1] else samples


def _name(cell: object) -> str:
    return str(cell)[-200:] if isinstance(cell, str | Path) else "its content"


@contextmanager
def _reading(cell: object, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # decoders have no one type for a damaged file
        cause = " ".join(str(error).split())[:200]
        raise Unreadable(f"{_name(cell)} is damaged, or is no {what} ({cause})") from None
