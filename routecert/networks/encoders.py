"""Encoders for vectors and time series. Each holds its own normalisation, so weights carry it."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from routecert.task import SourceFormat


class Standardize(nn.Module):
    """Centres and scales each channel of (n, channels, ...) by statistics of the training cases."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))
        self._count = 0
        self._mean = torch.zeros(channels, dtype=torch.float64, device="cpu")
        self._squares = torch.zeros(channels, dtype=torch.float64, device="cpu")

    def observe(self, values: Tensor) -> None:
        """Add a batch to the statistics. Merging centred sums keeps a large offset from eating the spread."""
        rows = values.transpose(0, 1).flatten(1).cpu().double()
        added = rows.shape[1]
        if added == 0:
            return
        mean = rows.mean(1)
        shift, total = mean - self._mean, self._count + added
        self._squares += (rows - mean[:, None]).square().sum(1) + shift.square() * self._count * added / total
        self._mean += shift * added / total
        self._count = total
        spread = (self._squares / total).sqrt()
        self.mean.copy_(self._mean)
        self.scale.copy_(torch.where(spread > 1e-12, spread, 1.0))

    def forward(self, values: Tensor) -> Tensor:
        shape = (-1,) + (1,) * (values.ndim - 2)
        return (values - self.mean.view(shape)) / self.scale.view(shape)


class Encoder(nn.Module):
    """Turns a source's raw values into (n, E)."""

    def observe(self, values: Tensor) -> None:
        """See a batch of training cases before training, to fit any normalisation."""


class VectorEncoder(Encoder):
    """An MLP over standardised numbers and one-hot categories."""

    def __init__(self, form: SourceFormat, width: int, embedding_size: int, dropout: float) -> None:
        super().__init__()
        self.categorical = {form.channels.index(name): len(seen) for name, seen in form.categories.items()}
        self.numeric = [column for column in range(form.shape[0]) if column not in self.categorical]
        self.standardize = Standardize(len(self.numeric))
        inputs = len(self.numeric) + sum(self.categorical.values())
        self.layers = nn.Sequential(
            *(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout)),
            *(nn.Linear(width, width), nn.GELU(), nn.Linear(width, embedding_size)),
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


class ResidualBlock(nn.Module):
    """Halves time on (n, channels, 1, time). Two-dimensional kernels run channels-last, which is faster."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            convolution(inputs, outputs, 5, 2), nn.ReLU(), convolution(outputs, outputs, 3)
        )
        self.shortcut = convolution(inputs, outputs, 1, 2)

    def forward(self, signal: Tensor) -> Tensor:
        return torch.relu(self.body(signal) + self.shortcut(signal))


def convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class ResNet(nn.Module):
    """Maps (n, channels, time) to (n, last width, time / (stride · 2^blocks))."""

    def __init__(self, channels: int, widths: Iterable[int], stride: int = 1) -> None:
        super().__init__()
        sizes = list(widths)
        blocks = map(ResidualBlock, sizes, sizes[1:])
        self.layers = nn.Sequential(convolution(channels, sizes[0], 7, stride), nn.ReLU(), *blocks)

    def forward(self, signal: Tensor) -> Tensor:
        features: Tensor = self.layers(signal[:, :, None].contiguous(memory_format=torch.channels_last))
        return features[:, :, 0]


def pool_time(features: Tensor) -> Tensor:
    return torch.cat([features.mean(dim=2), features.amax(dim=2)], dim=1)


class SeriesEncoder(Encoder):
    """A small ResNet over standardised channels, pooled over time."""

    def __init__(self, form: SourceFormat, width: int, embedding_size: int, dropout: float) -> None:
        super().__init__()
        self.standardize = Standardize(form.shape[0])
        # Batch norm needs two time steps when a batch holds one case.
        blocks = sum(form.shape[1] > length for length in (2, 4))
        self.trunk = ResNet(form.shape[0], [max(width // 2, 1)] * blocks + [width])
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * width, embedding_size))

    def observe(self, values: Tensor) -> None:
        self.standardize.observe(values)

    def forward(self, values: Tensor) -> Tensor:
        embedding: Tensor = self.output(pool_time(self.trunk(self.standardize(values))))
        return embedding
