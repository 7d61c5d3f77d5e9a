"""What an encoder for one source must offer."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from routecert.parts import Configured
from routecert.task import SourceFormat


@dataclass(frozen=True)
class ReferenceShape:
    """The sizes that, with a task, rebuild a reference network."""

    encoder_width: int
    embedding_size: int
    hidden_size: int
    dropout: float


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
