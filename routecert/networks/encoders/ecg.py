"""ResNets over short crops of an ECG, averaged along the record. It suits signals with no clear beats."""

import torch
from torch import Tensor, nn

from routecert.networks.encoders.base import Encoder, ReferenceShape
from routecert.networks.layers import ResNet, pool_time
from routecert.task import SourceFormat

CROP_SECONDS = 2.5
GAIN_SPREAD = 0.1  # of the log amplitude, in training


class EcgEncoder(Encoder):
    """Trains on one random crop per case, and otherwise averages half-overlapping crops.

    Amplitudes stay in mV, since they carry diagnoses. A crop is centred on its own mean, lead by lead, so
    no statistic of another lead or case can reach it.
    """

    name = "ecg"

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        width = shape.encoder_width
        leads, length = form.shape
        self.crop = min(length, round(CROP_SECONDS * (form.sampling_rate or 100)))
        self.trunk = ResNet(2 * leads, [width, width, 3 * width // 2, 2 * width], stride=2)
        self.output = nn.Sequential(
            *(nn.Dropout(shape.dropout), nn.Linear(4 * width, 4 * width), nn.ReLU()),
            *(nn.Dropout(shape.dropout), nn.Linear(4 * width, shape.embedding_size)),
        )

    def forward(self, values: Tensor) -> Tensor:
        n, device = len(values), values.device
        windows = values.unfold(2, self.crop, 1)
        if self.training:
            crops = windows[
                torch.arange(n, device=device), :, torch.randint(windows.shape[2], (n,), device=device)
            ]
            crops = crops * torch.exp(GAIN_SPREAD * torch.randn(n, 1, 1, device=device))
        else:
            crops = windows[:, :, :: max(self.crop // 2, 1)].transpose(1, 2).flatten(0, 1)
        crops = crops - crops.mean(dim=2, keepdim=True)
        # The compressed copy brings out Q waves and ST shifts, which are tiny beside the R wave.
        features = self.trunk(torch.cat([crops, torch.asinh(8 * crops) / 3], dim=1))
        embeddings: Tensor = self.output(pool_time(features))
        return torch.unflatten(embeddings, 0, (n, -1)).mean(dim=1)
