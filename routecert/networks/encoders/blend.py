"""An ECG encoder that reads both the typical beat and raw crops, which err on different records."""

import torch
from torch import Tensor

from routecert.networks.encoders.base import PreparingEncoder, ReferenceShape
from routecert.networks.encoders.beat import BeatEncoder
from routecert.networks.encoders.ecg import EcgEncoder
from routecert.task import SourceFormat


class BlendEncoder(PreparingEncoder):
    """In training each case goes through one of the two, so that neither leans on the other."""

    name = "blend"

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        self.beats, self.crops, self.form = BeatEncoder(), EcgEncoder(), form
        self.beats.build(form, shape)
        self.crops.build(form, shape)

    def prepare(self, values: Tensor) -> Tensor:
        return torch.cat([values.flatten(1), self.beats.prepare(values)], dim=1)

    def embed(self, prepared: Tensor) -> Tensor:
        n_raw, half = self.form.shape[0] * self.form.shape[1], len(prepared) // 2
        records, beats = prepared[:, :n_raw].unflatten(1, self.form.shape), prepared[:, n_raw:]
        if self.training and half:
            return torch.cat([self.beats.embed(beats[:half]), self.crops(records[half:])])
        embeddings: Tensor = (self.beats.embed(beats) + self.crops(records)) / 2
        return embeddings
