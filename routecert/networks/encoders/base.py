"""What an encoder for one source must offer."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from routecert.parts import Configured
from routecert.task import SourceFormat


@dataclass(frozen=True)
class ReferenceShape:
    """The sizes that, with a task, rebuild a reference network, and the encoder that its ECGs get."""

    encoder_width: int
    embedding_size: int
    hidden_size: int
    dropout: float
    ecg_encoder: str = "ecg"


class Encoder(Configured, nn.Module):
    """Embeds one source. Its constructor takes plain options, and all that it learns is in its weights."""

    name: ClassVar[str]

    @abstractmethod
    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        """Make the layers for a source of this format."""

    @abstractmethod
    def forward(self, values: Tensor) -> Tensor:
        """Turn raw values (n, *form.shape) into (n, shape.embedding_size)."""

    def observe(self, values: Tensor) -> None:
        """See a batch of training cases before training, to fit any normalisation."""


class PreparingEncoder(Encoder):
    """One whose first steps have no weights and no chance, so that training takes them once for each case."""

    @abstractmethod
    def prepare(self, values: Tensor) -> Tensor:
        """Turn raw values into (n, any)."""

    @abstractmethod
    def embed(self, prepared: Tensor) -> Tensor: ...

    def forward(self, values: Tensor) -> Tensor:
        return self.embed(self.prepare(values))
