"""What training a completion model takes, whichever kind it is."""

import math
from abc import abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchmetrics import MeanMetric, MeanSquaredError

from routecert.models.stage import StageModule
from routecert.networks.completion import CompletionNetwork
from routecert.networks.embedding import EmbeddedCases
from routecert.task import Task

BATCH_SIZE = 128
MIN_EPOCH_CASES = 8192  # a small role is passed over several times per epoch, under new masks
METRIC_DRAWS = 8

# Embeddings (n, M, E) of the frozen reference model, and which sources are present (n, M).
EmbeddingBatch = Sequence[Tensor]


class _Embeddings(Dataset[EmbeddingBatch]):
    def __init__(self, cases: EmbeddedCases, repeats: int) -> None:
        self.tensors = cases.embeddings.cpu(), cases.present.cpu()
        self.n, self.repeats = len(cases), repeats

    def __len__(self) -> int:
        return self.n * self.repeats

    def __getitems__(self, indices: Sequence[int]) -> EmbeddingBatch:
        rows = torch.tensor(indices) % self.n
        return [tensor[rows] for tensor in self.tensors]


def embedding_loader(cases: EmbeddedCases, *, train: bool) -> DataLoader[EmbeddingBatch]:
    repeats = min(math.ceil(MIN_EPOCH_CASES / len(cases)), 8) if train else 1
    return DataLoader(
        _Embeddings(cases, repeats), BATCH_SIZE if train else 1024, shuffle=train, collate_fn=list
    )


class CompletionModule(StageModule):
    """Learns the frozen embeddings of any missing sources from the observed ones.

    It sees the reference model only through stored embeddings, so no gradient can pass between the two.
    """

    stage = "completion"
    network: CompletionNetwork

    @abstractmethod
    def make_network(self, n_sources: int, embedding_size: int) -> CompletionNetwork:
        """A new, untrained network."""

    @abstractmethod
    def objective(
        self, embeddings: Tensor, observed: Tensor, present: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """(n,): the loss on the sources that are present and not observed."""

    def build(self, task: Task, embedding_size: int) -> None:
        self.network = self.make_network(len(task.sources), embedding_size)
        self.remember_task(task, embedding_size=embedding_size)
        self.loss = MeanMetric(nan_strategy="disable")
        self.error = MeanSquaredError()

    def fit_normalisation(self, cases: EmbeddedCases) -> None:
        for embeddings in cases.embeddings.split(4096):
            self.network.standardize.observe(embeddings.flatten(1))

    def normal(self, shape: Sequence[int], generator: torch.Generator | None) -> Tensor:
        return torch.randn(shape, device=self.device, generator=generator)

    def _observe_some(self, present: Tensor, generator: torch.Generator | None) -> Tensor:
        """Each case keeps sources at a rate of its own, so that every size of pattern is common."""
        chance = torch.rand((len(present), present.shape[1] + 1), device=self.device, generator=generator)
        return self.reachable(chance[:, 1:] < chance[:, :1] ** 1.5, present)

    def training_step(self, batch: EmbeddingBatch) -> Tensor:
        embeddings, present = batch
        loss = self.objective(embeddings, self._observe_some(present, None), present, None).mean()
        self.log("completion/train_loss", loss)
        return loss

    def validation_step(self, batch: EmbeddingBatch, index: int) -> None:
        self._measure(batch, index, "tuning")

    def test_step(self, batch: EmbeddingBatch, index: int) -> None:
        self._measure(batch, index, "evaluation")

    def _measure(self, batch: EmbeddingBatch, index: int, role: str) -> None:
        (embeddings, present), network = batch, self.network
        # The same masks and noise in every epoch, so that losses can be compared.
        generator = torch.Generator(self.device).manual_seed(index)
        observed = self._observe_some(present, generator)
        self.loss.update(self.objective(embeddings, observed, present, generator))
        noise = self.normal((len(present), METRIC_DRAWS, network.noise_size), generator)
        guess = network.complete(embeddings, observed, noise).float().mean(dim=1)
        hidden = network.widen(present & ~observed)
        self.error.update(*(network.standardize(values.flatten(1))[hidden] for values in (guess, embeddings)))
        self.log(f"completion/{role}_loss", self.loss, prog_bar=True)
        self.log(f"completion/{role}_mse", self.error)
