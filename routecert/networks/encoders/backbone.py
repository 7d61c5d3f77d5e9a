"""An encoder around a network that exists already, such as a pretrained one."""

from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.task import SourceFormat


class Backbone(Encoder):
    """A subclass gives `make`. A small head on the network's flattened output is trained in any case."""

    def __init__(self, frozen: bool = True) -> None:
        """A `frozen` network keeps its weights and its statistics, and runs with no dropout."""
        super().__init__()
        self.frozen = frozen

    @abstractmethod
    def make(self, form: SourceFormat) -> nn.Module:
        """The network, which takes raw values (n, *form.shape). Its weights are stored with the run."""

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        self.trunk = self.make(form).requires_grad_(not self.frozen).eval()
        with torch.no_grad():
            width = self.trunk(torch.zeros(1, *form.shape)).numel()
        hidden = nn.Linear(width, shape.encoder_width), nn.GELU(), nn.Dropout(shape.dropout)
        self.head = nn.Sequential(*hidden, nn.Linear(shape.encoder_width, shape.embedding_size))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.train(mode and not self.frozen)
        return self

    def forward(self, values: Tensor) -> Tensor:
        embedding: Tensor = self.head(self.trunk(values).flatten(1))
        return embedding
