"""The paper's pair of models: completions of the missing sources, each classified by the reference model."""

from collections.abc import Callable

import torch
from torch import Tensor

from routecert.networks.kernels import kernel_for
from routecert.networks.noise import NoiseBank
from routecert.predictors.reference import ReferenceEmbedder, ReferencePredictor
from routecert.protocols import CompletionModel

CPU_CHUNK_BYTES = 4 << 20  # per thread, so that any one layer's activations fit a core's cache
GPU_CHUNK_BYTES = 2 << 30


def residual_size(logits: Tensor) -> Tensor:
    """Count the classes that win in some draw: (C, ..., K) to (...). Overwrites `logits`."""
    return (logits.sub_(logits.amax(dim=0)).amax(dim=-1) == 0).sum(dim=0)


def mean_residual_size(logits: Tensor) -> Tensor:
    """(C, n, J, K) to (n,). A version with NaN throughout counts as wholly unresolved."""
    sizes = residual_size(logits)
    return sizes.masked_fill_(sizes == 0, len(logits)).double().mean(dim=1)


def information(logits: Tensor) -> Tensor:
    """The mutual information between the J versions and the class, in nats: (C, n, J, K) to (n,)."""
    versions = logits.softmax(dim=0).mean(dim=3).double()
    entropy_now = torch.special.entr(versions.mean(dim=2)).sum(dim=0)
    gained: Tensor = entropy_now - torch.special.entr(versions).sum(dim=0).mean(dim=1)
    return gained


class CompletingPredictor(ReferencePredictor):
    """Runs both models over the noise bank, a chunk at a time."""

    def __init__(
        self, embedder: ReferenceEmbedder, completion: CompletionModel, bank: NoiseBank, direct: bool = False
    ) -> None:
        super().__init__(embedder)
        self.completion, self.bank, self.direct = completion, bank.to(self.device), direct
        self.kernel, self.versions = kernel_for(self.reference, completion), len(bank.hypothetical)
        self.chunk_bytes = CPU_CHUNK_BYTES * torch.get_num_threads()
        if self.device.type == "cuda":
            self.chunk_bytes = min(GPU_CHUNK_BYTES, torch.cuda.mem_get_info(self.device)[0] // 4)

    def _predict(self, embeddings: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
        def summarise(rows: slice) -> Tensor:
            logits = self.kernel(embeddings[rows, None], observed[rows], self.bank.current[None])[:, :, 0]
            probabilities = logits.softmax(dim=0).mean(dim=2).T
            return torch.cat([probabilities, residual_size(logits)[:, None]], dim=1)

        summary = self._in_chunks(summarise, embeddings, len(embeddings), len(self.bank.current))
        probabilities = self.reference.fuse(embeddings).softmax(dim=1) if self.direct else summary[:, :-1]
        return probabilities, summary[:, -1].long()

    def imagine(self, embeddings: Tensor, observed: Tensor) -> Tensor:
        noise = self.bank.hypothetical.expand(len(embeddings), -1, -1)
        drawn = self.completion.complete(embeddings, observed, noise)
        return torch.where(observed[:, None, :, None], embeddings[:, None], drawn)

    def expect(
        self, measure: Callable[[Tensor], Tensor], versions: Tensor, case: Tensor, after: Tensor
    ) -> Tensor:
        def summarise(rows: slice) -> Tensor:
            known = versions.index_select(0, case[rows]).mul_(after[rows, None, :, None])
            return measure(self.kernel(known, after[rows], self.bank.fresh))

        return self._in_chunks(summarise, versions[:, 0], len(case), self.bank.fresh.shape[:2].numel())

    def _in_chunks(self, work: Callable[[slice], Tensor], like: Tensor, items: int, draws: int) -> Tensor:
        # A folded kernel's per-item matrix costs about as much as 24 draws.
        item_bytes = 4 * (draws + 24) * self.kernel.floats_per_draw(like.shape[1:].numel())
        parts, done = [], 0
        while done < items:
            size = max(1, self.chunk_bytes // item_bytes)
            try:
                parts.append(work(slice(done, done + size)))
                done += size
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.chunk_bytes = min(size, items - done) * item_bytes // 2
        return parts[0] if len(parts) == 1 else torch.cat(parts)
