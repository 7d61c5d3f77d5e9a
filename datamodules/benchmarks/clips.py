"""Clips of text, audio and vision features: what CMU-MOSEI and IEMOCAP have in common."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import NO_LABEL, CaseSet, side_by_side
from routecert.datamodules.io.caching import Cache, CacheWriter, cached
from routecert.datamodules.roles.masking import as_patterns
from routecert.datamodules.roles.splitting import FOLDS
from routecert.errors import InputError
from routecert.progress import bar
from routecert.task import Source, SourceFormat, Task

MODALITIES = ("text", "audio", "vision")
_CLIPS_PER_BLOCK = 256
_READER_VERSION = 2  # raise it when the cache's content changes


@dataclass(frozen=True)
class Clip:
    """One case as a file gives it.

    Attributes:
        case_id: Its own id.
        unit: Its video or speaker.
        label: A sentiment or a class number. NaN stands for a label outside the range.
        frames: Each modality's features, (time, width) or (width,), or None where the files lack them.
        fold: The publisher's split, where the file has one.
    """

    case_id: str
    unit: str
    label: float
    frames: Sequence[Any]
    fold: str = ""


def as_text(value: object) -> str:
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)


def pool(frames: NDArray[np.float32], steps: int) -> NDArray[np.float32]:
    """Average (time, width) over equal spans of time, into (width, steps). Short clips repeat frames."""
    edges = np.arange(steps + 1) * len(frames) // steps
    spans = (frames[start : max(end, start + 1)] for start, end in itertools.pairwise(edges))
    return np.stack([span.mean(axis=0, dtype=np.float64) for span in spans], axis=1).astype(np.float32)


def clips_of_folds(
    content: Mapping[str, Any], labels_of: Callable[[Mapping[str, Any]], NDArray[np.float64]]
) -> Iterator[Clip]:
    """Read the layout of MMSA and MulT: `train`, `valid` and `test`, each with one array per modality."""
    for fold in FOLDS:
        part = content[fold]
        labels = labels_of(part)
        for name in (*MODALITIES, "id", "audio_lengths", "vision_lengths"):
            if (name in MODALITIES or name in part) and len(part[name]) != len(labels):
                raise ValueError(f"{fold} has {len(labels)} labels and {len(part[name])} rows of {name}")
        for row, label in enumerate(labels):
            frames = [np.asarray(part[name][row]) for name in MODALITIES]
            for index, name in enumerate(MODALITIES):
                if f"{name}_lengths" in part:
                    # Copies differ in which end they pad, and zero frames are dropped anyway.
                    start = int(np.argmax(frames[index].any(axis=-1)))
                    frames[index] = frames[index][start : start + int(part[f"{name}_lengths"][row])]
            if "text_bert" in part and np.shape(part["text_bert"][row]) == (3, len(frames[0])):
                frames[0] = frames[0][np.asarray(part["text_bert"][row][1]) > 0]  # BERT's attention mask
            # MMSA writes `video$_$clip`, and MulT (video, start, end).
            pieces = np.ravel(part["id"][row]).tolist() if "id" in part else [f"{fold}-{row}"]
            case_id = " ".join(map(as_text, pieces))
            yield Clip(case_id, as_text(pieces[0]).split("$_$")[0], label, frames, fold)


def cached_clips(
    cache_dir: str | None, name: str, files: Sequence[Path], steps: int, clips: Callable[[], Iterable[Clip]]
) -> Cache:
    def build(writer: CacheWriter) -> None:
        try:
            _write(bar(f"Caching {name}", clips(), unit="clip"), steps, writer)
        except InputError:
            raise
        except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"The data at {files[0]} does not have the layout of {name} ({cause}). Supply an "
                "original feature file, or read your own layout with OwnData."
            ) from None

    return cached(cache_dir, name.lower(), files, [steps, _READER_VERSION], build)


def clip_cases(
    cache: Cache, classes: Sequence[str], label: NDArray[np.int64], notes: Sequence[str]
) -> CaseSet:
    """The cases of a cache. A clip whose label is `NO_LABEL` is left out."""
    steps, fields = cache.facts["steps"], cache.fields
    shapes = [(width, steps) if steps > 1 else (width,) for width in cache.facts["widths"]]
    sources = (
        Source(name, format=SourceFormat("series" if steps > 1 else "vector", shape))
        for name, shape in zip(MODALITIES, shapes, strict=True)
    )
    return CaseSet(
        Task(tuple(sources), tuple(classes)),
        cache.values,
        cache.values_hash,
        side_by_side(shapes),
        fields["case_id"],
        fields["unit"],
        label,
        fields["present"],
        fold=fields["fold"] if fields["fold"][0] else None,
        excluded=label == NO_LABEL,
        notes=(*notes, *cache.facts["notes"]),
    )


def _write(clips: Iterable[Clip], steps: int, writer: CacheWriter) -> None:
    widths: dict[str, int] = {}
    repaired: Counter[str] = Counter()
    waiting: list[tuple[Clip, dict[str, NDArray[np.float32]]]] = []
    n_bad_labels = 0

    def flush() -> None:
        blank = {name: np.zeros(widths[name] * steps, np.float32) for name in MODALITIES}
        writer.append(
            np.array([np.concatenate(list((blank | pooled).values())) for _, pooled in waiting]),
            present=as_patterns(np.array([[name in pooled for name in MODALITIES] for _, pooled in waiting])),
            **{
                key: [getattr(clip, key) for clip, _ in waiting]
                for key in ("case_id", "unit", "label", "fold")
            },
        )
        waiting.clear()

    for clip in clips:
        n_bad_labels += bool(np.isnan(clip.label))
        pooled = {}
        for name, given in zip(MODALITIES, clip.frames, strict=True):
            if given is None or not np.size(given):
                continue
            with np.errstate(over="ignore"):
                frames = np.atleast_2d(np.asarray(given, dtype=np.float32))
            if frames.ndim > 2 or frames.shape[1] != widths.setdefault(name, frames.shape[1]):
                raise ValueError(
                    f"the {name} of {clip.case_id} is {frames.shape}, not {widths.get(name)} wide"
                )
            if not (finite := np.isfinite(frames)).all():
                repaired[name] += int((~finite).sum())
                frames = np.where(finite, frames, np.float32(0))
            if len(frames := frames[frames.any(axis=1)]):  # zero frames are padding
                pooled[name] = pool(frames, steps).ravel()
        waiting.append((Clip(clip.case_id, clip.unit, float(clip.label), (), clip.fold), pooled))
        if len(waiting) >= _CLIPS_PER_BLOCK and len(widths) == len(MODALITIES):
            flush()
    if absent := [name for name in MODALITIES if name not in widths]:
        raise ValueError(f"no labelled clip has {absent[0]} features")
    if waiting:
        flush()
    notes = [f"Set {count:,} infinite or NaN {name} values to 0." for name, count in repaired.items()]
    notes += [f"Left out {n_bad_labels:,} cases whose label is outside its range."] if n_bad_labels else []
    writer.facts.update(steps=steps, widths=[widths[name] for name in MODALITIES], notes=notes)
