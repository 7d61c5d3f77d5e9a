"""The reference network: an encoder per source and a fusion head."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from routecert.errors import InputError
from routecert.networks.encoders import ENCODERS, default_encoder
from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.encoders.beat import BeatEncoder
from routecert.networks.encoders.blend import BlendEncoder
from routecert.parts import make_module
from routecert.task import Task


class ReferenceNetwork(nn.Module):
    """Meets the `ReferenceModel` protocol. A missing source's embedding is zero."""

    temperature: Tensor

    def __init__(self, task: Task, shape: ReferenceShape, encoders: Mapping[str, Any] | None = None) -> None:
        """`encoders` replaces, by source name, the encoder that a source's format picks."""
        super().__init__()
        self.task, self.shape, chosen = task, shape, encoders or {}
        task.pattern_of(chosen)
        self.encoders = nn.ModuleList()
        self._inputs: dict[str, list[str]] = {}
        for index, source in enumerate(task.sources):
            form, inputs = source.format, [source]
            if form.kind == "ecg":
                # Leads mean most side by side, and a stage's prerequisites are always bought by then.
                earlier = (task.sources[i] for i in task.members(task.with_prerequisites(1 << index)))
                inputs = [s for s in earlier if s.format.kind == "ecg" and s.format.shape[1] == form.shape[1]]
                form = replace(form, shape=(sum(s.format.shape[0] for s in inputs), form.shape[1]))
            if source.name not in chosen and form.kind not in ENCODERS:
                raise InputError(
                    f"We have no encoder for source {source.name!r}, of kind {form.kind} and shape "
                    f"{form.shape}. Give yours in reference.encoders."
                )
            given = copy.deepcopy(chosen.get(source.name, default_encoder(form.kind, shape)))
            encoder = make_module(f"reference.encoders.{source.name}", given, Encoder, ENCODERS)
            if isinstance(encoder, BeatEncoder | BlendEncoder):
                inputs.sort(key=lambda own: task.with_prerequisites(task.pattern_of([own.name])).bit_count())
            self._inputs[source.name] = [s.name for s in inputs]
            encoder.build(form, shape)
            self.encoders.append(encoder)
        self.hidden = nn.Linear(len(task.sources) * shape.embedding_size, shape.hidden_size)
        self.output = nn.Linear(shape.hidden_size, len(task.classes))
        self.register_buffer("temperature", torch.ones(()))

    @property
    def own_encoders(self) -> list[str]:
        """The sources whose encoder is not the one that their format picks."""
        pairs = zip(self.task.sources, self.encoders, strict=True)
        return [
            s.name
            for s, own in pairs
            if type(own) is not ENCODERS.get(default_encoder(s.format.kind, self.shape))
        ]

    def encoder(self, name: str) -> Encoder:
        encoder = self.encoders[self.task.names.index(name)]
        assert isinstance(encoder, Encoder)
        return encoder

    def inputs(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        """What a source's encoder reads."""
        values = [sources[needed] for needed in self._inputs[name]]
        return values[0] if len(values) == 1 else torch.cat(values, dim=1)

    def encode(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        embedding: Tensor = self.encoder(name)(self.inputs(name, sources))
        return embedding

    def fuse(self, embeddings: Tensor) -> Tensor:
        logits: Tensor = self.output(torch.relu(self.hidden(embeddings.flatten(1))))
        return logits / self.temperature
