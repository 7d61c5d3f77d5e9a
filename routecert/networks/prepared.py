"""Keeping what encoders have prepared of each training case, from one epoch to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from routecert.networks.encoders.base import PreparingEncoder
from routecert.networks.reference import ReferenceNetwork

_MOST_VALUES = 1 << 28  # further cases are prepared each time


class PreparedCases:
    """By source and case id, in half precision."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Tensor]] = {}
        self._n_values = 0

    def of(
        self, network: ReferenceNetwork, name: str, sources: Mapping[str, Tensor], ids: Sequence[str]
    ) -> Tensor:
        encoder, known = network.encoder(name), self._rows.setdefault(name, {})
        assert isinstance(encoder, PreparingEncoder)
        if all(case in known for case in ids):
            return torch.stack([known[case] for case in ids]).float()
        with torch.no_grad():
            prepared = encoder.prepare(network.inputs(name, sources)).half()
        if self._n_values < _MOST_VALUES:
            self._n_values += prepared.numel()
            known.update(zip(ids, prepared, strict=True))
        return prepared.float()


@dataclass(frozen=True)
class WithPrepared:
    """A reference network, for one batch of training cases."""

    network: ReferenceNetwork
    prepared: PreparedCases
    ids: Sequence[str]

    def encode(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(encoder := self.network.encoder(name), PreparingEncoder):
            return self.network.encode(name, sources)
        return encoder.embed(self.prepared.of(self.network, name, sources, self.ids))

    def fuse(self, embeddings: Tensor) -> Tensor:
        return self.network.fuse(embeddings)
