"""Embedding texts, clips and images with a Hugging Face model. None of its own code is run."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from routecert.arrays import Floats
from routecert.data.raw.values import Cells
from routecert.errors import InputError
from routecert.extras import from_extra
from routecert.readers.media import open_clip, open_image, resampled
from routecert.store.files import hash_file, hash_json
from routecert.task import Pretrained, Raw

BATCH = 32
_FILES = ("*.json", "*.safetensors", "*.txt", "*.model")
_MOST_TOKENS = 512
_MOST_SECONDS = 30


def files_of(folder: Path) -> list[Path]:
    return sorted(path for pattern in _FILES for path in folder.glob(pattern))


def locate(name: str, revision: str | None) -> tuple[Path, Pretrained]:
    """The model's folder, which is downloaded if need be."""
    with from_extra("pretrained"):
        from huggingface_hub import snapshot_download

    if (folder := Path(name).expanduser()).is_dir():
        return folder, Pretrained(str(folder.absolute()), None, _hash_of(folder))
    with _failing(name, "Check the name and the network, or give a local folder."):
        folder = Path(
            snapshot_download(name, revision=revision, allow_patterns=list(_FILES), ignore_patterns="*/*")
        )
    return folder, Pretrained(name, folder.name, _hash_of(folder))


def place_in(bundle: Path, model: Pretrained) -> Path:
    return bundle / "pretrained" / model.sha256[:16]


def pinned(model: Pretrained, bundle: Path | None) -> Path:
    """The folder of the very files that were certified."""
    folder = place_in(bundle, model) if bundle else None
    if folder is None or not folder.is_dir():
        folder = locate(model.name, model.revision)[0]
    if _hash_of(folder) != model.sha256:
        raise InputError(
            f"The files of {model.name} in {folder} are not those that were certified. Restore them."
        )
    return folder


def copy_into(bundle: Path, model: Pretrained) -> None:
    place_in(bundle, model).mkdir(parents=True, exist_ok=True)
    for path in files_of(pinned(model, None)):
        shutil.copyfile(path, place_in(bundle, model) / path.name)


def _hash_of(folder: Path) -> str:
    return hash_json({path.name: hash_file(path) for path in files_of(folder)})


@contextmanager
def _failing(name: object, remedy: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # these libraries have no one type for it
        raise InputError(
            f"Cannot use the model {name} ({' '.join(str(error).split())[:300]}). {remedy}"
        ) from None


class Embedder:
    """The mean of the last hidden states, at a length of 1. No embedding depends on its batch."""

    def __init__(self, folder: Path, raw: Raw, device: str = "cpu") -> None:
        with from_extra("pretrained"):
            import transformers

        self.raw, self.folder, self.device, self._lock = raw, folder, device, threading.Lock()
        kind = {"text": "AutoTokenizer", "audio": "AutoFeatureExtractor", "image": "AutoImageProcessor"}[
            raw.kind
        ]
        safely: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        with _failing(
            folder, f"Give one that reads {raw.kind}, has safetensors, and needs no code of its own."
        ):
            self._prepare = getattr(transformers, kind).from_pretrained(folder, **safely)
            model = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, **safely)
        self._model = (
            (model.get_encoder() if model.config.is_encoder_decoder else model).float().eval().to(device)
        )
        if raw.kind == "text":
            self._prepare.pad_token = self._prepare.pad_token or self._prepare.eos_token
            self._prepare.padding_side = "right"

    def batches(self, cells: Cells) -> Iterator[tuple[list[int], Floats]]:
        """Rows with their embeddings. Texts of like length go together, and padding would change a clip."""
        rows = list(range(len(cells.items)))
        if self.raw.kind == "text":
            rows.sort(key=lambda row: -len(cells.items[row]))
        size = 1 if self.raw.kind == "audio" else BATCH
        for own in (rows[start : start + size] for start in range(0, len(rows), size)):
            with self._lock, _failing(self.folder, f"Give one that reads {self.raw.kind}."):
                embedded = self._embed([cells.items[row] for row in own], cells.folder)
            yield own, embedded

    def __call__(self, cells: Cells) -> Floats:
        rows, parts = zip(*self.batches(cells), strict=True)
        return np.asarray(np.concatenate(parts)[np.argsort(np.concatenate(rows))])

    def _embed(self, items: Sequence[Any], folder: Path | None) -> Floats:
        import torch

        heard = 1.0
        if self.raw.kind == "text":
            most = min(self._prepare.model_max_length, _MOST_TOKENS)
            inputs = self._prepare(
                list(items), padding=True, truncation=True, max_length=most, return_tensors="pt"
            )
        elif self.raw.kind == "image":
            inputs = self._prepare([open_image(cell, folder) for cell in items], return_tensors="pt")
        else:
            rate = self._prepare.sampling_rate
            samples = resampled(*open_clip(items[0], folder, self.raw.array_rate), rate)[
                : _MOST_SECONDS * rate
            ]
            samples = np.pad(samples, (0, max(rate // 10 - len(samples), 0)))
            inputs = self._prepare(samples, sampling_rate=rate, return_tensors="pt")
            heard = len(samples) / getattr(self._prepare, "n_samples", len(samples))  # some pad every clip
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            states = self._model(**inputs.to(self.device)).last_hidden_state
            states = (
                states.flatten(2).mT if states.ndim == 4 else states[:, : int(heard * states.shape[1]) + 1]
            )
            if self.raw.kind == "text":
                states = states * inputs["attention_mask"][..., None]
            return np.asarray(torch.nn.functional.normalize(states.sum(dim=1)).cpu())
