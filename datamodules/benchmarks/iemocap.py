"""IEMOCAP: emotion from text, audio and vision."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.benchmarks.clips import Clip, as_text, cached_clips, clip_cases, clips_of_folds
from routecert.datamodules.case_set import NO_LABEL, CaseSet
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.io.safe_pickle import load_pickle
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import Count, check_ranges
from routecert.readers.arrays import open_hdf5

MULT, DIALOGUE_RNN = ("iemocap_data*.pkl",), ("IEMOCAP_features*.pkl",)
MMIN_FEATURES = ("L/bert_large.h5", "A/comparE.h5", "V/denseface.h5")
MMIN_TARGETS = tuple(
    f"target/1/{f}_{kind}.npy" for f in ("trn", "val", "tst") for kind in ("label", "int2name")
)
FOUR = ("neutral", "happy", "sad", "angry")  # MulT's order
SIX = ("happy", "sad", "neutral", "angry", "excited", "frustrated")  # DialogueRNN's order
# Utterances per emotion in the usual four-class set, where happy includes excited.
_EMOTION_BY_COUNT = {1708: "neutral", 1636: "happy", 1084: "sad", 1103: "angry"}
_UTTERANCE = re.compile(r"(Ses\d+)[FM]_.+_([FM])\w*\d+")
_REMEDY = (
    "IEMOCAP is licensed: request it at sail.usc.edu/iemocap, and give --data.data_dir the folder with one "
    "of: iemocap_data.pkl (github.com/yaohungt/Multimodal-Transformer); IEMOCAP_features.pkl "
    "(github.com/declare-lab/conv-emotion); IEMOCAP_features_2021 (github.com/AIM3-RUC/MMIN)."
)


class IEMOCAP(UnitDataModule):
    """IEMOCAP from the feature files of MulT, DialogueRNN or MMIN. Busso et al., 2008; licensed."""

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        n_classes: Literal[4, 6] = 4,
        unit: Literal["speaker", "dialogue"] = "speaker",
        steps: Count = 1,
        class_order: list[str] | None = None,
        **kwargs: Any,
    ) -> None:
        """Emotion from text, audio and vision.

        Args:
            data_dir: The feature file, its folder or zip archive, or a folder above them.
            n_classes: Four emotions, or the six of DialogueRNN's file. From that file, four count
                excited as happy and leave out frustrated.
            unit: What may not cross roles. MulT's file identifies neither.
            steps: Each modality is averaged over this many equal spans of an utterance.
            class_order: For MMIN, the emotion of each label column, if the class counts do not show it.
        """
        super().__init__(data_dir, **kwargs)
        check_ranges("data.", IEMOCAP.__init__, locals())
        if class_order is not None and sorted(class_order) != sorted(FOUR):
            raise InputError(
                f"data.class_order is {class_order}. List {', '.join(FOUR)} in the file's order."
            )
        self.n_classes, self.unit, self.class_order = n_classes, unit, class_order
        self.steps = steps

    def read(self) -> CaseSet:
        root = given_folder(self.data_dir, _REMEDY)
        names = (*DIALOGUE_RNN, *MULT, "comparE.h5", *(["*.pkl"] if root.suffix == ".pkl" else []))
        first = find(root, names, self.cache_dir, (*MMIN_FEATURES, *MMIN_TARGETS))
        if first is None:
            raise not_found(root, "IEMOCAP features", _REMEDY)
        if first.suffix == ".h5":
            files = [first.parents[1] / name for name in (*MMIN_FEATURES, *MMIN_TARGETS)]
            if missing := [file for file in files if not file.is_file()]:
                raise InputError(f"{missing[0]} is missing. {_REMEDY}")
            cache = cached_clips(self.cache_dir, "IEMOCAP", files, self.steps, partial(_mmin_clips, files))
        else:
            cache = cached_clips(
                self.cache_dir, "IEMOCAP", [first], self.steps, partial(_pickled_clips, first)
            )
        label = np.nan_to_num(cache.fields["label"], nan=NO_LABEL).astype(np.int64)
        is_mmin, is_mult = first.suffix == ".h5", "valid" in cache.fields["fold"]
        notes = [f"Read {'the MMIN features' if is_mmin else first.name}."]
        if self.n_classes == 6 and (is_mmin or is_mult):
            raise InputError(
                f"{first} has four emotions. Set data.n_classes to 4, or supply DialogueRNN's file."
            )
        classes: Sequence[str] = SIX if self.n_classes == 6 else FOUR
        dropped = f"those of any emotion but the {self.n_classes} classes"
        if is_mmin:
            counts = np.bincount(label[label != NO_LABEL], minlength=4).tolist()
            if sorted(counts) == sorted(_EMOTION_BY_COUNT) or self.class_order:
                classes = self.class_order or [_EMOTION_BY_COUNT[count] for count in counts]
            else:
                classes = [f"emotion {column}" for column in range(4)]
                notes.append("The files do not name the emotions. Set data.class_order to name them.")
        elif self.n_classes == 4 and not is_mult:
            notes.append(f"Left out {(label == SIX.index('frustrated')).sum():,} frustrated utterances.")
            merged = [FOUR.index(name) for name in (*SIX[:4], "happy")]
            label = np.array([*merged, NO_LABEL, NO_LABEL])[label]
        cases = clip_cases(cache, classes, label, notes)
        if is_mult:
            self.sampling = Sampling(
                "utterance", "utterance", "these_units", hidden_unit="speaker", dropped=dropped
            )
            return replace(cases, unit=cases.case_id)
        self.sampling = Sampling("utterance", self.unit, "these_units", dropped=dropped)
        if self.unit == "dialogue":
            return replace(cases, unit=np.array([name.rpartition("_")[0] for name in cases.case_id.tolist()]))
        return cases


def _speaker(utterance: str) -> str:
    """In Ses03M_impro03_F001 the last letter is the speaker. The first says who wore the markers."""
    if not (match := _UTTERANCE.fullmatch(utterance)):
        raise ValueError(f"the id {utterance!r} is not like Ses03M_impro03_F001")
    return match[1] + match[2]


def _one_hot_classes(labels: NDArray[Any]) -> NDArray[np.float64]:
    one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels == 0).sum(axis=1) == labels.shape[1] - 1)
    return np.where(one_hot, labels.argmax(axis=1), np.nan)


def _mult_classes(part: Mapping[str, Any]) -> NDArray[np.float64]:
    labels = np.asarray(part["labels"])
    if labels.shape[1:] != (4, 2):
        raise ValueError(f"its labels are {labels.shape}, not (N, 4, 2)")
    # The column that means "present" is the one that picks a single emotion.
    readings = [_one_hot_classes(labels[:, :, column]) for column in (0, 1)]
    readings = [classes for classes in readings if np.isfinite(classes).mean() > 0.5]
    if len(readings) != 1:
        raise ValueError("not exactly one label column picks a single emotion")
    return readings[0]


def _pickled_clips(path: Path) -> Iterator[Clip]:
    content = load_pickle(path)
    if isinstance(content, Mapping):
        yield from clips_of_folds(content, _mult_classes)
        return
    if len(content) != 9:
        raise ValueError(f"it has {len(content)} items, and DialogueRNN's has nine")
    ids, _, labels, *modalities = content[:6]
    for dialogue in sorted(ids):
        # The text features come from a network that learnt the labels of the train dialogues.
        fold = "test" if dialogue in content[8] else "train"
        utterances = [as_text(name) for name in ids[dialogue]]
        if any(len(each[dialogue]) != len(utterances) for each in (labels, *modalities) if dialogue in each):
            raise ValueError(f"the dialogue {dialogue} has unequal numbers of ids, labels and features")
        for row, (name, label) in enumerate(zip(utterances, labels[dialogue], strict=True)):
            frames = [each[dialogue][row] if dialogue in each else None for each in modalities]
            yield Clip(name, _speaker(name), label if label in range(len(SIX)) else np.nan, frames, fold)


def _mmin_clips(files: Sequence[Path]) -> Iterator[Clip]:
    """The three parts of MMIN's first cross-validation round hold every utterance once."""
    with ExitStack() as stack:
        modalities = [stack.enter_context(open_hdf5(file)) for file in files[:3]]
        for label_file, id_file in zip(files[3::2], files[4::2], strict=True):
            try:
                labels, ids = np.load(label_file, allow_pickle=False), np.load(id_file, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise InputError(
                    f"Cannot read {label_file} or its ids ({error}). Fetch them again."
                ) from None
            if labels.shape != (ids.size, 4):
                raise ValueError(f"{label_file} is {labels.shape}, for {ids.size} ids and four emotions")
            for name, label in zip(map(as_text, ids.ravel().tolist()), _one_hot_classes(labels), strict=True):
                frames = [each[name][()] if name in each else None for each in modalities]
                yield Clip(name, _speaker(name), label, frames)
