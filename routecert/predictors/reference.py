"""The reference model alone: its head reads the embeddings, with zeros for what is not bought."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from routecert.arrays import Floats, Ints, to_masks
from routecert.networks.embedding import encode_source
from routecert.networks.precision import full_precision
from routecert.predictors.base import Predictor
from routecert.protocols import ReferenceModel
from routecert.task import Task

_CPU_FLOATS, _GPU_FLOATS = 1 << 17, 1 << 23  # encoded at a time; on a CPU, activations then stay in the cache


class ReferenceEmbedder:
    """Runs a reference model on its device, for callers that hold arrays."""

    def __init__(self, task: Task, reference: ReferenceModel, size: int, device: torch.device) -> None:
        self.task, self.reference, self.size, self.device = task, reference, size, device

    def embed(self, index: int, sources: Mapping[str, Floats]) -> Floats:
        floats = _GPU_FLOATS if self.device.type == "cuda" else _CPU_FLOATS
        n, parts = len(sources[self.task.names[index]]), []
        step = max(1, floats // sum(values[0].size for values in sources.values()))
        with full_precision(self.device):
            for first in range(0, n, step):
                own = {name: self.tensor(values[first : first + step]) for name, values in sources.items()}
                parts.append(encode_source(self.reference, self.task, index, own))
        return torch.cat(parts).float().cpu().numpy()

    def fuse(self, embeddings: Floats) -> Floats:
        with full_precision(self.device):
            logits = self.reference.fuse(self.tensor(embeddings).view(len(embeddings), -1, self.size))
        return logits.float().cpu().numpy()

    def tensor(self, values: Floats) -> Tensor:
        return torch.from_numpy(np.ascontiguousarray(values)).to(self.device)


class ReferencePredictor(Predictor):
    """For policies that need no completions."""

    embedder: ReferenceEmbedder

    def __init__(self, embedder: ReferenceEmbedder) -> None:
        n_sources = len(embedder.task.sources)
        super().__init__(embedder.task, [embedder.size] * n_sources, [0] * n_sources, embedder)
        self.reference, self.device = embedder.reference, embedder.device

    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        masks = torch.from_numpy(to_masks(observed, len(self.widths))).to(self.device)
        with full_precision(self.device):
            return self.predict(self.as_embeddings(features), masks)[0].cpu().numpy()

    def as_embeddings(self, features: Floats) -> Tensor:
        return self.embedder.tensor(features).view(len(features), len(self.widths), -1)

    def predict(self, embeddings: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, sizes = self._predict(embeddings, observed)
        failed = ~probabilities.isfinite().all(dim=1) | (sizes == 0)
        sizes = torch.where(observed.all(dim=1), 1, sizes)
        return probabilities.masked_fill(failed[:, None], torch.nan), sizes.masked_fill(failed, 0)

    def _predict(self, embeddings: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = self.reference.fuse(embeddings).softmax(dim=1)
        # With no completions, nothing rules a class out.
        return probabilities, torch.full((len(observed),), probabilities.shape[1], device=self.device)
