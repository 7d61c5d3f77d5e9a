"""A preview's models, kept in the run folder so that certifying one of its plans fits none again."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from routecert import __version__
from routecert.arrays import group_of, nested
from routecert.predictors.specialists.training import Memory, TrainingCases
from routecert.store.files import atomic_path, hash_json
from routecert.store.weights import hash_weights, weights_bytes


class Memories:
    """A file is named after all that its models learnt from, so an outdated one is never used."""

    def __init__(self, folder: Path | None, *, is_preview: bool = False) -> None:
        self.folder, self.is_preview = folder, is_preview
        self._open: dict[Path, Memory] = {}

    def of(self, training: TrainingCases, seed: int) -> Memory:
        if self.folder is None or not (self.is_preview or self.folder.exists()):
            return {}
        task = training.planning.task.to_json()
        sources = [{**source, "cost": None} for source in task.pop("sources")]
        arrays = {
            name: own
            for name, own in (vars(training) | vars(training.folds)).items()
            if isinstance(own, np.ndarray)
        }
        path = (
            self.folder
            / f"{hash_json([__version__, seed, task, sources, hash_weights(arrays)])[:16]}.safetensors"
        )
        stored = {}
        with suppress(OSError, SafetensorError):
            stored = load(path.read_bytes())
        self._open[path] = {
            name: group_of(stored, name) for name in {key.partition(".")[0] for key in stored}
        }
        return self._open[path]

    def save(self) -> None:
        for path, memory in self._open.items():
            with atomic_path(path) as partial:
                partial.write_bytes(weights_bytes(nested(**memory)))
