"""The encoder for channels over height and width."""

from itertools import pairwise

from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.layers import Standardize
from routecert.task import SourceFormat

_GRID = 4  # the last features keep this many places a side, as position often tells the class


class ImageEncoder(Encoder):
    """Convolutions over standardised channels, which halve the image until it is small."""

    name = "image"

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        channels, *sides = form.shape
        halvings = ((max(sides) - 1) // _GRID).bit_length()
        widths = [max(shape.encoder_width >> min(halvings - step, 2), 1) for step in range(halvings + 1)]
        layers = [_convolution(channels, widths[0], stride=1)]
        layers += [_convolution(inputs, outputs, stride=2) for inputs, outputs in pairwise(widths)]
        height, width = (-(-side >> halvings) for side in sides)
        self.standardize, self.trunk = Standardize(channels), nn.Sequential(*layers)
        self.output = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(shape.dropout),
            nn.Linear(widths[-1] * height * width, shape.embedding_size),
        )

    def observe(self, values: Tensor) -> None:
        self.standardize.observe(values)

    def forward(self, values: Tensor) -> Tensor:
        embedding: Tensor = self.output(self.trunk(self.standardize(values)))
        return embedding


def _convolution(inputs: int, outputs: int, stride: int) -> nn.Module:
    # Batch norm would fail on one case of one pixel.
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.GroupNorm(1, outputs), nn.GELU())
