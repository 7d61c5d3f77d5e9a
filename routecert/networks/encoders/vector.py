"""The encoder for a row of numbers and categories."""

import torch
from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.layers import Standardize
from routecert.task import SourceFormat


class StandardizeColumns(Standardize):
    """Takes each column's statistics from the cells that are not blank."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self._filled = torch.zeros(channels, dtype=torch.float64, device="cpu")

    def observe(self, values: Tensor) -> None:
        columns = values.T.cpu().double()
        added = (~columns.isnan()).sum(1)
        total = (self._filled + added).clamp(min=1)
        mean = columns.nansum(1) / added.clamp(min=1)
        shift = mean - self._mean
        self._squares += (columns - mean[:, None]).square().nansum(
            1
        ) + shift.square() * self._filled * added / total
        self._mean += shift * added / total
        self._filled += added
        spread = (self._squares / total).sqrt()
        self.mean.copy_(self._mean)
        self.scale.copy_(torch.where(spread > 1e-12, spread, 1.0))


class VectorEncoder(Encoder):
    """An MLP over standardised numbers, one-hot categories, and a flag for each column that had gaps."""

    name = "vector"
    numeric: Tensor
    gaps: Tensor

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        width = shape.encoder_width
        self.categorical = {form.channels.index(name): len(seen) for name, seen in form.categories.items()}
        numeric = [column for column in range(form.shape[0]) if column not in self.categorical]
        # A list would be copied to the card at each step, and the host would wait for that.
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.int64), persistent=False)
        self.register_buffer("gaps", torch.tensor(form.gaps or (), dtype=torch.int64), persistent=False)
        self.allows_gaps = form.gaps is not None
        self.standardize = StandardizeColumns(len(self.numeric))
        inputs = len(self.numeric) + sum(self.categorical.values()) + len(self.gaps)
        self.layers = nn.Sequential(
            *(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(shape.dropout)),
            *(nn.Linear(width, width), nn.GELU(), nn.Linear(width, shape.embedding_size)),
        )

    def observe(self, values: Tensor) -> None:
        self.standardize.observe(values[:, self.numeric])

    def forward(self, values: Tensor) -> Tensor:
        numbers = self.standardize(values[:, self.numeric])
        if self.allows_gaps:
            numbers = numbers.masked_fill(numbers.isnan(), 0)
        # asinh tames the long tails of lab values, and is nearly the identity near the mean.
        features = [torch.asinh(numbers)]
        for column, count in self.categorical.items():
            codes = torch.arange(count, device=values.device)
            features.append((values[:, column, None] == codes).to(values.dtype))
        features.append(values[:, self.gaps].isnan().to(values.dtype))
        embedding: Tensor = self.layers(torch.cat(features, dim=1))
        return embedding
