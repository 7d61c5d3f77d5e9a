"""The encoder for a row of numbers and categories."""

import torch
from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.layers import Standardize
from routecert.task import SourceFormat


class VectorEncoder(Encoder):
    """An MLP over standardised numbers and one-hot categories."""

    name = "vector"
    numeric: Tensor

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        width = shape.encoder_width
        self.categorical = {form.channels.index(name): len(seen) for name, seen in form.categories.items()}
        numeric = [column for column in range(form.shape[0]) if column not in self.categorical]
        # A list would be copied to the card at each step, and the host would wait for that.
        self.register_buffer("numeric", torch.tensor(numeric, dtype=torch.int64), persistent=False)
        self.standardize = Standardize(len(self.numeric))
        inputs = len(self.numeric) + sum(self.categorical.values())
        self.layers = nn.Sequential(
            *(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(shape.dropout)),
            *(nn.Linear(width, width), nn.GELU(), nn.Linear(width, shape.embedding_size)),
        )

    def observe(self, values: Tensor) -> None:
        self.standardize.observe(values[:, self.numeric])

    def forward(self, values: Tensor) -> Tensor:
        # asinh tames the long tails of lab values, and is nearly the identity near the mean.
        features = [torch.asinh(self.standardize(values[:, self.numeric]))]
        for column, count in self.categorical.items():
            codes = torch.arange(count, device=values.device)
            features.append((values[:, column, None] == codes).to(values.dtype))
        embedding: Tensor = self.layers(torch.cat(features, dim=1))
        return embedding
