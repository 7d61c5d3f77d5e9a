"""The reference network: an encoder per source and a fusion head."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from routecert.networks.ecg import EcgEncoder
from routecert.networks.encoders import Encoder, SeriesEncoder, VectorEncoder
from routecert.task import Task

ENCODERS = {"vector": VectorEncoder, "series": SeriesEncoder, "ecg": EcgEncoder}


@dataclass(frozen=True)
class ReferenceShape:
    """The sizes that, with a task, rebuild a reference network."""

    encoder_width: int
    embedding_size: int
    hidden_size: int
    dropout: float


class ReferenceNetwork(nn.Module):
    """Meets the `ReferenceModel` protocol. A missing source's embedding is zero."""

    temperature: Tensor

    def __init__(self, task: Task, shape: ReferenceShape) -> None:
        super().__init__()
        self.task, self.shape = task, shape
        self.encoders = nn.ModuleList()
        self._inputs: dict[str, list[str]] = {}
        for index, source in enumerate(task.sources):
            form, inputs = source.format, [source]
            if form.kind == "ecg":
                # Leads mean most side by side, and a stage's prerequisites are always bought by then.
                earlier = (task.sources[i] for i in task.members(task.with_prerequisites(1 << index)))
                inputs = [s for s in earlier if s.format.kind == "ecg" and s.format.shape[1] == form.shape[1]]
                form = replace(form, shape=(sum(s.format.shape[0] for s in inputs), form.shape[1]))
            self._inputs[source.name] = [s.name for s in inputs]
            encoder = ENCODERS[form.kind](form, shape.encoder_width, shape.embedding_size, shape.dropout)
            self.encoders.append(encoder)
        self.hidden = nn.Linear(len(task.sources) * shape.embedding_size, shape.hidden_size)
        self.output = nn.Linear(shape.hidden_size, len(task.classes))
        self.register_buffer("temperature", torch.ones(()))

    def encoder(self, name: str) -> Encoder:
        encoder = self.encoders[self.task.names.index(name)]
        assert isinstance(encoder, Encoder)
        return encoder

    def encode(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        values = [sources[needed] for needed in self._inputs[name]]
        embedding: Tensor = self.encoder(name)(values[0] if len(values) == 1 else torch.cat(values, dim=1))
        return embedding

    def fuse(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.output(torch.relu(self.hidden(embeddings.flatten(1))))
        return logits / self.temperature
