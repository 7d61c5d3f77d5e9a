"""CMU-MOSEI: sentiment from text, audio and vision."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import h5py
import numpy as np
from numpy.typing import NDArray

from routecert.data.answers import rough_classes
from routecert.datamodules.benchmarks.clips import Clip, cached_clips, clip_cases, clips_of_folds
from routecert.datamodules.case_set import NO_LABEL, CaseSet
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.io.safe_pickle import load_pickle
from routecert.datamodules.roles.splitting import fold_named
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import Count, check_ranges
from routecert.readers.arrays import open_hdf5
from routecert.truth import GRADES, Truth

PICKLES = ("aligned_50.pkl", "unaligned_50.pkl", "mosei_senti_data.pkl", "mosei_senti_data_noalign.pkl")
# The published names, then those that the SDK's alignment example writes.
SEQUENCES = {
    "CMU_MOSEI_Labels.csd": ("*Labels.csd",),
    "CMU_MOSEI_TimestampedWordVectors.csd": ("*WordVectors.csd", "glove*.csd"),
    "CMU_MOSEI_COVAREP.csd": ("*COVAREP.csd",),
    "CMU_MOSEI_VisualFacet42.csd": ("*Facet*.csd", "*OpenFace*.csd"),
}
CLASSES = {
    2: ("negative", "non-negative"),
    3: ("negative", "neutral", "positive"),
    5: ("-2", "-1", "0", "1", "2"),
    7: ("-3", "-2", "-1", "0", "1", "2", "3"),
}
_REMEDY = (
    f"Get CMU-MOSEI yourself, and give --data.data_dir the folder with one of: {', '.join(SEQUENCES)} "
    "(github.com/CMU-MultiComp-Lab/CMU-MultimodalSDK); aligned_50.pkl or unaligned_50.pkl "
    "(github.com/thuiar/MMSA); mosei_senti_data.pkl (github.com/yaohungt/Multimodal-Transformer)."
)
_SEGMENT = re.compile(r"\[\d+\]$")


class MOSEI(UnitDataModule):
    """CMU-MOSEI from the SDK's `.csd` files, or the pickles of MMSA or MulT. Zadeh et al., ACL 2018."""

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        n_classes: Literal[2, 3, 5, 7] = 7,
        within: float | None = None,
        steps: Count = 1,
        folds_file: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Sentiment from text, audio and vision. The unit is the video.

        Args:
            data_dir: The feature file, its folder or zip archive, or a folder above them.
            n_classes: 2 is negative or not, 3 the sign, and 5 and 7 the nearest integer, as in MulT.
            within: In place of classes, answer with the sentiment from -3 to 3, which may be off by so much.
            steps: Each modality is averaged over this many equal spans of a clip.
            folds_file: For `.csd` files, the videos' folds, relative to `data_dir`: a table with `video`
                and `fold`, JSON lists by fold, or the SDK's cmu_mosei_std_folds.py. Without it, videos
                are split at random.
        """
        super().__init__(data_dir, **kwargs)
        check_ranges("data.", MOSEI.__init__, locals())
        self.n_classes, self.steps, self.folds_file = n_classes, steps, folds_file
        self.truth = None if within is None else Truth.of_tolerance(within)

    def read(self) -> CaseSet:
        root = given_folder(self.data_dir, _REMEDY)
        names = (*PICKLES, "*Labels.csd", *(["*.pkl"] if root.suffix == ".pkl" else []))
        first = find(root, names, self.cache_dir, ["*.csd"])
        if first is None:
            raise not_found(root, "CMU-MOSEI features with labels", _REMEDY)
        folds = self._folds(root)
        if first.suffix == ".csd":
            # The SDK keeps labels and features in neighbouring folders, and an archive is unpacked elsewhere.
            files = [first, *(self._sequence(name, first.parent, root) for name in list(SEQUENCES)[1:])]
            cache = cached_clips(self.cache_dir, "CMU-MOSEI", files, self.steps, partial(_sdk_clips, files))
        else:
            files = [first]
            cache = cached_clips(
                self.cache_dir, "CMU-MOSEI", files, self.steps, partial(_pickled_clips, first)
            )
        label = sentiment_classes(cache.fields["label"], self.n_classes)
        note = f"Read {', '.join(file.name for file in files)}."
        cases = clip_cases(cache, CLASSES[self.n_classes], label, [note])
        if self.truth:
            known, task = (
                cache.fields["label"][:, None],
                replace(cases.task, classes=GRADES, truth=self.truth),
            )
            cases = replace(cases, task=task, label=rough_classes(known), truth=known)
        if cases.case_id[0] == "train-0":
            self.sampling = Sampling("clip", "clip", "these_units", hidden_unit="video")
        else:
            self.sampling = Sampling("clip", "video")
        if folds is not None:
            cases = replace(cases, fold=np.array([folds.get(video, "") for video in cases.unit.tolist()]))
        return cases

    def _sequence(self, name: str, *folders: Path) -> Path:
        for folder in folders:
            if found := find(folder, SEQUENCES[name], self.cache_dir, ["*.csd"]):
                return found
        raise not_found(folders[-1], name, _REMEDY)

    def _folds(self, root: Path) -> dict[str, str] | None:
        if self.folds_file is None:
            return None
        path = (root.parent if root.is_file() else root) / Path(self.folds_file).expanduser()
        folds: dict[str, str] = {}
        for video, name in _listed_folds(path):
            if folds.setdefault(video, fold := fold_named(name, str(path))) != fold:
                raise InputError(f"{path} puts the video {video!r} in two folds. Give each video one fold.")
        return folds


def sentiment_classes(sentiment: NDArray[np.float64], n_classes: int) -> NDArray[np.int64]:
    classes: NDArray[Any]
    if n_classes == 2:
        classes = (sentiment >= 0).astype(np.float64)
    elif n_classes == 3:
        classes = np.sign(sentiment) + 1
    else:
        classes = np.round(np.clip(sentiment, -(n_classes // 2), n_classes // 2)) + n_classes // 2
    return np.where(np.isnan(sentiment), NO_LABEL, classes).astype(np.int64)


def _listed_folds(path: Path) -> list[tuple[str, str]]:
    if path.suffix not in (".json", ".py"):
        from routecert.readers.tables import read_table  # this imports pyarrow

        table = read_table(path, ["video", "fold"])
        return list(zip(table.text("video").tolist(), table.text("fold").tolist(), strict=True))
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".json":
            lists = json.loads(text)
        else:  # parsed, and never run
            assigned = re.findall(r"^standard_(\w+)_fold\s*=\s*(\[.*?\])", text, re.MULTILINE | re.DOTALL)
            lists = {fold: ast.literal_eval(videos) for fold, videos in assigned}
        return [(str(video), fold) for fold, videos in lists.items() for video in videos]
    except (OSError, ValueError, SyntaxError, AttributeError, TypeError) as error:
        raise InputError(
            f"Cannot read data.folds_file {path} ({error}). Give lists of videos by fold."
        ) from None


def _in_range(sentiment: Any) -> NDArray[np.float64]:
    sentiment = np.asarray(sentiment, dtype=np.float64)
    return np.where(np.abs(sentiment) <= 3 + 1e-6, sentiment, np.nan)


def _pickled_clips(path: Path) -> Iterator[Clip]:
    def sentiments(part: Mapping[str, Any]) -> NDArray[np.float64]:
        labels = np.asarray(part["regression_labels" if "regression_labels" in part else "labels"])
        rows = labels.reshape(len(labels), -1)
        if rows.shape[1] not in (1, 7):  # sentiment alone, or followed by six emotions
            raise ValueError(f"its labels have the shape {labels.shape}")
        return _in_range(rows[:, 0])

    return clips_of_folds(load_pickle(path), sentiments)


class _Sequence:
    """One `.csd` file. Its keys are videos or, once aligned, `video[i]`."""

    def __init__(self, file: h5py.File) -> None:
        roots = [group for group in file.values() if isinstance(group, h5py.Group) and "data" in group]
        if len(roots) != 1:
            raise ValueError(f"{file.filename} has {len(roots)} root groups with data, and should have one")
        self.entries = roots[0]["data"]
        self.keys: dict[str, list[str]] = {}
        for key in self.entries:
            self.keys.setdefault(_SEGMENT.sub("", key), []).append(key)
        self.aligned = any(video != keys[0] for video, keys in self.keys.items())

    def entry(self, key: str) -> tuple[NDArray[Any], NDArray[Any]]:
        features, intervals = self.entries[key]["features"][()], self.entries[key]["intervals"][()]
        if len(features) != len(intervals):
            raise ValueError(f"{key} of {self.entries.file.filename} has unequal features and intervals")
        return features, intervals.reshape(-1, 2)

    def frames(self, video: str, segments: Sequence[tuple[str, NDArray[Any]]]) -> list[NDArray[Any] | None]:
        """The frames of each labelled (key, interval) of a video."""
        if self.aligned and segments[0][0] != video:
            return [self.entry(key)[0] if key in self.entries else None for key, _ in segments]
        entries = [entry for entry in map(self.entry, self.keys.get(video, ())) if len(entry[0])]
        if not entries:
            return [None] * len(segments)
        features, intervals = (np.concatenate(arrays) for arrays in zip(*entries, strict=True))
        middles, order = np.unique(intervals.mean(axis=1), return_index=True)
        return [features[order[(start <= middles) & (middles < end)]] for _, (start, end) in segments]


def _sdk_clips(files: Sequence[Path]) -> Iterator[Clip]:
    with ExitStack() as stack:
        labels, *modalities = (_Sequence(stack.enter_context(open_hdf5(file))) for file in files)
        for video, keys in labels.keys.items():
            rows = [(key, *row) for key in keys for row in zip(*labels.entry(key), strict=True)]
            rows.sort(key=lambda row: tuple(row[2]))  # the file's label rows are not in time order
            segments = [(key, interval) for key, _, interval in rows]
            frames = [modality.frames(video, segments) for modality in modalities] if rows else []
            for index, (_, label, _) in enumerate(rows):
                sentiment = float(_in_range(np.ravel(label)[0]))
                yield Clip(f"{video}[{index}]", video, sentiment, [each[index] for each in frames])
