"""The encoder for channels over time."""

from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.layers import ResNet, Standardize, pool_time
from routecert.task import SourceFormat


class SeriesEncoder(Encoder):
    """A small ResNet over standardised channels, pooled over time."""

    name = "series"

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        width = shape.encoder_width
        self.standardize = Standardize(form.shape[0])
        # Batch norm needs two time steps when a batch holds one case.
        blocks = sum(form.shape[1] > length for length in (2, 4))
        self.trunk = ResNet(form.shape[0], [max(width // 2, 1)] * blocks + [width])
        self.output = nn.Sequential(nn.Dropout(shape.dropout), nn.Linear(2 * width, shape.embedding_size))

    def observe(self, values: Tensor) -> None:
        self.standardize.observe(values)

    def forward(self, values: Tensor) -> Tensor:
        embedding: Tensor = self.output(pool_time(self.trunk(self.standardize(values))))
        return embedding
