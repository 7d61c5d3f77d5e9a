"""MHEALTH: twelve activities from body-worn sensors."""

import itertools
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from routecert.datamodules.case_set import CaseSet
from routecert.datamodules.io.caching import CacheWriter, cached
from routecert.datamodules.io.fetching import download_lock, fetch
from routecert.datamodules.io.locating import find, given_folder, not_found
from routecert.datamodules.roles.masking import as_patterns
from routecert.datamodules.source_entries import check_entries, names_in
from routecert.datamodules.unit_data import Sampling, UnitDataModule
from routecert.errors import InputError
from routecert.ranges import Count, check_ranges
from routecert.task import Source, SourceFormat, Task

# Each sensor's columns in the log files.
SENSORS = {
    "chest_acc": range(3),
    "ecg": range(3, 5),
    "ankle_acc": range(5, 8),
    "ankle_gyro": range(8, 11),
    "ankle_mag": range(11, 14),
    "arm_acc": range(14, 17),
    "arm_gyro": range(17, 20),
    "arm_mag": range(20, 23),
}
GROUPINGS = {
    "packs": {
        "chest": ("chest_acc", "ecg"),
        "ankle": ("ankle_acc", "ankle_gyro", "ankle_mag"),
        "arm": ("arm_acc", "arm_gyro", "arm_mag"),
    },
    "streams": {
        "chest": ("chest_acc",),
        "ecg": ("ecg",),
        "ankle": ("ankle_acc", "ankle_gyro"),
        "arm": ("arm_acc", "arm_gyro"),
        "magnetometers": ("ankle_mag", "arm_mag"),
    },
}
ACTIVITIES = (
    *("standing", "sitting", "lying", "walking", "stairs", "waist bends"),
    *("arm elevation", "knee bends", "cycling", "jogging", "running", "jumping"),
)
SAMPLING_RATE, N_CHANNELS, N_SUBJECTS = 50.0, 23, 10
_LOGS = ("mHealth_subject*.log",)
_REMEDY = (
    "Give --data.data_dir the MHEALTHDATASET folder, its zip or their parent folder, or add "
    "--data.download true."
)


class MHEALTH(UnitDataModule):
    """MHEALTH from its UCI log files. Banos et al., 2014, CC BY 4.0."""

    sampling = Sampling("window", "subject", "these_units", dropped="the time outside the listed activities")

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        sources: Literal["packs", "streams"] | list[dict[str, Any]] = "packs",
        window: Count = 100,
        download: bool = False,
        url: str = "https://archive.ics.uci.edu/static/public/319/mhealth+dataset.zip",
        sha256: str = "16ad0ce709f3f00df18f348610d15bce0884b79e2143f57f446493673f02b8e0",
        **kwargs: Any,
    ) -> None:
        """Activities from body-worn sensors. The unit is the subject.

        Args:
            data_dir: The MHEALTHDATASET folder, its zip archive, or a folder above either.
            sources: `packs` is chest, ankle and arm. `streams` is chest accelerometer, ECG, ankle motion,
                arm motion and the magnetometers. Or list entries with `name`, `cost` and `sensors`, from
                chest_acc, ecg, and the acc, gyro and mag of the ankle and arm, such as arm_gyro.
            window: Samples per case, at 50 Hz. Windows never overlap, or cross an activity.
            download: Fetch the archive into `data_dir` if the data is not there.
            url: Where `download` finds the archive.
            sha256: The checksum that the downloaded archive must have.
        """
        super().__init__(data_dir, **kwargs)
        check_ranges("data.", MHEALTH.__init__, locals())
        self.window, self.download, self.url, self.sha256 = window, download, url, sha256
        if isinstance(sources, str):
            sources = [{"name": name, "sensors": sensors} for name, sensors in GROUPINGS[sources].items()]
        self._task, self._columns = _grouped(sources, window)
        self.priced(self._task)

    def read(self) -> CaseSet:
        root = given_folder(self.data_dir, _REMEDY)
        first = find(root, _LOGS, self.cache_dir, ())
        if first is None and self.download:
            with download_lock(root):
                fetch(self.url, root / "mhealth+dataset.zip", self.sha256)
            first = find(root, _LOGS, self.cache_dir, ())
        if first is None:
            raise not_found(root, _LOGS[0], _REMEDY)
        logs = {_subject(log): log for log in first.parent.iterdir() if _subject(log)}
        logs = dict(sorted(logs.items()))
        if not logs:
            raise not_found(root, "log of a numbered subject, such as mHealth_subject1.log", _REMEDY)
        build = partial(_write_windows, logs, self.window)
        cache = cached(self.cache_dir, "mhealth", list(logs.values()), self.window, build)
        fields, notes = cache.fields, cache.facts["notes"]
        if absent := [str(subject) for subject in range(1, N_SUBJECTS + 1) if subject not in logs]:
            notes = [f"The logs of subjects {', '.join(absent)} are missing.", *notes]
        present = [
            fields["finite"][:, c].all(axis=1) & fields["live"][:, c].any(axis=1) for c in self._columns
        ]
        return CaseSet(
            self._task,
            cache.values,
            cache.values_hash,
            self._columns,
            fields["case_id"],
            fields["unit"],
            fields["label"],
            as_patterns(np.stack(present, axis=1)),
            notes=notes,
        )


def _subject(log: Path) -> int:
    number = log.name.lower().removeprefix("mhealth_subject").removesuffix(".log")
    return int(number) if number.isdecimal() and log.suffix.lower() == ".log" else 0


def _grouped(entries: Sequence[Mapping[str, Any]], window: int) -> tuple[Task, list[list[int]]]:
    check_entries("sources", entries, ("name", "sensors", "cost"))
    used = [sensor for entry in entries for sensor in names_in(entry, "sensors")]
    sources, columns = [], []
    for entry in entries:
        sensors = names_in(entry, "sensors")
        if not sensors or any(sensor not in SENSORS or used.count(sensor) > 1 for sensor in sensors):
            raise InputError(
                f"Source {entry['name']!r} has the sensors [{', '.join(sensors)}]. Choose from "
                f"{', '.join(SENSORS)}, and put each sensor in one source only."
            )
        columns.append([column for sensor in sensors for column in SENSORS[sensor]])
        channels = tuple(f"{name}_{axis + 1}" for name in sensors for axis in range(len(SENSORS[name])))
        form = SourceFormat("series", (len(channels), window), channels, sampling_rate=SAMPLING_RATE)
        sources.append(Source(entry["name"], float(entry.get("cost", 1)), format=form))
    return Task(tuple(sources), ACTIVITIES), columns


def _write_windows(logs: Mapping[int, Path], window: int, writer: CacheWriter) -> None:
    n_outside = n_spare = 0
    for subject, log in logs.items():
        try:
            with warnings.catch_warnings(action="error"):  # NumPy only warns of an empty file
                samples = np.loadtxt(log, dtype=np.float32, ndmin=2, encoding="utf-8-sig")
            if samples.shape[1] != N_CHANNELS + 1:
                raise ValueError(f"it has {samples.shape[1]} columns, not {N_CHANNELS + 1}")
        except (ValueError, UserWarning) as error:
            cause = str(error).partition(";")[0]
            raise InputError(f"{log} is truncated or damaged ({cause}). Restore it from a copy.") from None
        known = np.isin(samples[:, -1], range(len(ACTIVITIES) + 1))
        labels = np.where(known, samples[:, -1], 0).astype(np.int64)
        edges = [0, *(np.flatnonzero(np.diff(labels)) + 1), len(labels)]
        runs = [(start, end) for start, end in itertools.pairwise(edges) if labels[start]]
        starts = np.array(
            [s for start, end in runs for s in range(start, end - window + 1, window)], np.int64
        )
        values = samples[starts[:, None] + np.arange(window), :-1].transpose(0, 2, 1)
        finite = np.isfinite(values)
        writer.append(
            np.where(finite, values, 0),
            case_id=[f"subject{subject}:{start}" for start in starts],
            unit=[str(subject)] * len(starts),
            label=labels[starts] - 1,
            finite=finite.all(axis=2),
            live=values.any(axis=2),
        )
        n_outside += int((~known).sum())
        n_spare += int(np.count_nonzero(labels)) - window * len(starts)
    notes = [f"Left out {n_outside:,} samples whose label is outside 0 to 12."] if n_outside else []
    notes += [f"Left out {n_spare:,} labelled samples that fill no whole window."] if n_spare else []
    writer.facts["notes"] = notes
