"""Training the reference model."""

import math
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, Literal

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import MeanMetric
from torchmetrics.classification import MulticlassAccuracy, MulticlassAUROC

from routecert.errors import InputError
from routecert.models.stage import StageModule, Width
from routecert.networks.embedding import EmbeddedCases, encode_present
from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.prepared import PreparedCases, WithPrepared
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.weights import describe_network, encoders_of
from routecert.protocols import Batch
from routecert.ranges import BelowOne, NotNegative, Positive, Range
from routecert.task import Task

DROPOUT_DRAWS = 4  # masks per case and step; the head is cheap beside the encoders
MAX_STAGE_METRICS = 8


class ReferenceModule(StageModule):
    """Trains an encoder per source and a fusion head on the reference role."""

    stage = "reference"

    def __init__(
        self,
        encoder_width: Width = 64,
        embedding_size: Width = 8,
        hidden_size: Width = 64,
        dropout: BelowOne = 0.1,
        source_dropout: BelowOne = 0.3,
        extra_target_weight: NotNegative = 0.25,
        learning_rate: Positive = 5e-3,
        weight_decay: NotNegative = 0.05,
        encoders: dict[str, str | dict[str, Any] | Encoder] | None = None,
        min_steps: Annotated[int, Range(ge=0, le=10**8)] | None = None,
        ecg_encoder: Literal["beats", "ecg"] = "beats",
    ) -> None:
        """The reference model.

        Args:
            encoder_width: Hidden units or channels in each encoder.
            embedding_size: The width of each source's embedding.
            hidden_size: Hidden units in the fusion head.
            dropout: Dropout inside the encoders.
            source_dropout: The chance that a source is hidden, in a second loss beside the one with all.
            extra_target_weight: The weight of each extra target, such as PTB-XL's other diagnoses.
            learning_rate: AdamW's peak rate, after a warm-up and before a cosine decay.
            weight_decay: AdamW's weight decay.
            encoders: By source name, an encoder in place of the one that its format picks: vector, series,
                beats, ecg, blend, or the class path of your own `Encoder`, alone or with `init_args`.
            ecg_encoder: ECGs are read by their typical `beats` and rhythm, or with `ecg` as raw crops, which
                takes several times as long.
            min_steps: The fewest optimiser steps. A small data set gets more epochs, to reach them. If null,
                1,000, unless you change `trainer.max_epochs` or set `trainer.max_steps`.
        """
        super().__init__()
        self.save_hyperparameters(logger=False, ignore=["encoders"])
        self.check_options()
        self.shape = ReferenceShape(encoder_width, embedding_size, hidden_size, dropout, ecg_encoder)
        self.encoders, self.min_steps, self._prepared = encoders, min_steps, PreparedCases()
        self.source_dropout, self.extra_target_weight = source_dropout, extra_target_weight

    def build(self, task: Task, n_extra_targets: int = 0) -> None:
        self.network = ReferenceNetwork(task, self.shape, self.encoders)
        self.remember_task(task, n_extra_targets=n_extra_targets)
        probed = task.sources if n_extra_targets and self.extra_target_weight else ()
        self.probes = nn.ModuleList(nn.Linear(self.shape.embedding_size, n_extra_targets) for _ in probed)
        n_classes = len(task.classes)
        self.loss = MeanMetric(nan_strategy="disable")
        self.accuracy = MulticlassAccuracy(n_classes, average="micro")
        self.auroc = MulticlassAUROC(n_classes)
        partial = self.source_dropout > 0 and len(task.sources) <= MAX_STAGE_METRICS
        self.partial_auroc = nn.ModuleList(MulticlassAUROC(n_classes) for _ in task.sources if partial)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        # An encoder whose arguments are no plain values must be given to `load_from_checkpoint` again.
        with suppress(InputError):
            if encoders := encoders_of(describe_network(self.network)):
                checkpoint["hyper_parameters"]["encoders"] = encoders

    def forward(self, batch: Batch) -> Tensor:
        """Logits (n, C) from all the sources that are present."""
        return self.network.fuse(self._embed(batch))

    def fit_normalisation(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            for name, present in zip(self.network.task.names, batch["present"].T, strict=True):
                self.network.encoder(name).observe(self.network.inputs(name, batch["sources"])[present])

    def fit_temperature(self, tuning: EmbeddedCases) -> None:
        self.network.temperature.fill_(1.0)
        with torch.no_grad():
            logits = self.network.fuse(tuning.embeddings).double()
        usable = (tuning.label >= 0) & logits.isfinite().all(dim=1)

        def loss(log_temperature: float) -> float:
            scaled = logits[usable] / math.exp(log_temperature)
            return float(functional.cross_entropy(scaled, tuning.label[usable]))

        # With no tuning error the best temperature is 0, which would saturate every confidence.
        if usable.any():
            best = minimize_scalar(loss, bounds=(-0.5, 2), method="bounded")
            self.network.temperature.fill_(math.exp(best.x))

    def _embed(self, batch: Batch) -> Tensor:
        return encode_present(self.network, self.network.task, batch["sources"], batch["present"])

    def _fuse(self, embeddings: Tensor, kept: Tensor, present: Tensor) -> Tensor:
        """Logits (D·n, C) under masks (D, n, M)."""
        return self.network.fuse((embeddings * self.reachable(kept, present)[..., None]).flatten(0, 1))

    def _label_loss(
        self, batch: Batch, embeddings: Tensor, generator: torch.Generator | None = None
    ) -> Tensor:
        label, present = batch["label"], batch["present"]
        loss = functional.cross_entropy(
            self.network.fuse(embeddings), label, ignore_index=-1, reduction="sum"
        )
        if self.source_dropout:
            chance = torch.rand((DROPOUT_DRAWS, *present.shape), device=self.device, generator=generator)
            logits = self._fuse(embeddings, chance >= self.source_dropout, present)
            hidden = functional.cross_entropy(
                logits, label.repeat(DROPOUT_DRAWS), ignore_index=-1, reduction="sum"
            )
            loss = loss + 2 * hidden / DROPOUT_DRAWS
        return loss / (label >= 0).sum().clamp_min(1)

    def on_train_end(self) -> None:
        self._prepared = PreparedCases()

    def training_step(self, batch: Batch) -> Tensor:
        network = WithPrepared(self.network, self._prepared, batch["case_id"])
        embeddings = encode_present(network, self.network.task, batch["sources"], batch["present"])
        loss = self._label_loss(batch, embeddings)
        for index, probe in enumerate(self.probes):
            errors = functional.binary_cross_entropy_with_logits(
                probe(embeddings[:, index]), batch["extra_targets"], reduction="none"
            )
            loss = loss + self.extra_target_weight * (errors.sum(dim=1) * batch["present"][:, index]).mean()
        self.log("reference/train_loss", loss)
        return loss

    def validation_step(self, batch: Batch, index: int) -> None:
        self._measure(batch, index, "tuning")

    def test_step(self, batch: Batch, index: int) -> None:
        embeddings = self._measure(batch, index, "evaluation")
        task, known = self.network.task, batch["label"] >= 0
        for source, metric in enumerate(self.partial_auroc if known.any() else ()):
            assert isinstance(metric, MulticlassAUROC)
            logits = self._fuse(embeddings, self._requirements[source][None, None], batch["present"])
            metric.update(logits.softmax(dim=1)[known], batch["label"][known])
            pattern = task.with_prerequisites(1 << source) | task.mandatory_pattern
            self.log(f"reference/evaluation_auroc/{task.pattern_name(pattern)}", metric)

    def _measure(self, batch: Batch, index: int, role: str) -> Tensor:
        embeddings, known = self._embed(batch), batch["label"] >= 0
        if known.any():
            # The same masks in every epoch, so that losses can be compared.
            loss = self._label_loss(batch, embeddings, torch.Generator(self.device).manual_seed(index))
            probabilities = self.network.fuse(embeddings).float().softmax(dim=1)[known]
            self.loss.update(loss, known.sum())
            self.accuracy.update(probabilities, batch["label"][known])
            self.auroc.update(probabilities, batch["label"][known])
        for name, metric in (("loss", self.loss), ("accuracy", self.accuracy), ("auroc", self.auroc)):
            self.log(f"reference/{role}_{name}", metric, prog_bar=name != "auroc")
        return embeddings
