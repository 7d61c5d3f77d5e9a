"""Layers that the encoders and completion networks share."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn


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
