"""The ECG encoder: a small convolutional network on a record's typical beat, beside its rhythm."""

import torch
from torch import Tensor, nn

from routecert.networks.beats import BEAT_SAMPLES, N_RHYTHM, N_VIEWS, typical_beats
from routecert.networks.encoders.base import PreparingEncoder, ReferenceShape
from routecert.networks.layers import convolution
from routecert.task import SourceFormat

_TIMING_LEADS = 2
_BASELINE = slice(18, 23)  # the PR segment
_GAIN_SPREAD, _MOST_SHIFT = 0.06, 1  # in training


class BeatEncoder(PreparingEncoder):
    """Its input holds the leads in the order of purchase, so its own come last.

    Beats are found in the first two, which every case with this source has bought. Amplitudes stay in mV,
    since they carry diagnoses. A lone lead is read beside the first one only, as the head joins the sources.
    """

    name = "beats"

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        n_leads, self.rate = form.shape[0], form.sampling_rate or 100
        self.is_lone = len(form.channels) == 1 and n_leads > _TIMING_LEADS
        self.n_leads = _TIMING_LEADS if self.is_lone else n_leads
        width = max(shape.encoder_width // 2 if self.is_lone else shape.encoder_width, 1)
        sizes, strides = [2 * self.n_leads, width, width, 2 * width, 2 * width], [1, 2, 2, 2]
        layers = map(convolution, sizes, sizes[1:], [5] * len(strides), strides)
        self.trunk = nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU(inplace=True))))
        self.dropout = nn.Dropout(shape.dropout)
        self.output = nn.Sequential(
            nn.Linear(sizes[-1] * BEAT_SAMPLES // 8 + N_RHYTHM, 6 * width),
            *(nn.SiLU(), nn.Dropout(shape.dropout), nn.Linear(6 * width, shape.embedding_size)),
        )

    def prepare(self, values: Tensor) -> Tensor:
        leads = torch.cat([values[:, :1], values[:, -1:]], dim=1) if self.is_lone else values
        views, rhythm = typical_beats(leads, values[:, :_TIMING_LEADS], self.rate)
        # Compression brings out Q waves and ST shifts, which are tiny beside the R wave.
        views = torch.asinh(4 * (views - views[..., _BASELINE].mean(dim=3, keepdim=True))) / 1.5
        return torch.cat([views.flatten(1), rhythm], dim=1)

    def embed(self, prepared: Tensor) -> Tensor:
        n, device = len(prepared), prepared.device
        views, rhythm = prepared[:, :-N_RHYTHM].view(n, N_VIEWS, self.n_leads, -1), prepared[:, -N_RHYTHM:]
        if self.training:
            views = views[torch.arange(n, device=device), torch.randint(N_VIEWS, (n,), device=device), None]
            shift = int(torch.randint(-_MOST_SHIFT, _MOST_SHIFT + 1, (), device="cpu"))
            views = views.roll(shift, dims=3) * (1 + _GAIN_SPREAD * torch.randn(n, 1, 1, 1, device=device))
        beats = views.flatten(0, 1)
        beats = torch.cat([beats, 2 * beats.diff(prepend=beats[..., :1])], dim=1)
        features = self.trunk(beats[:, :, None].contiguous(memory_format=torch.channels_last))
        features = self.dropout(features.permute(0, 2, 3, 1).reshape(n, views.shape[1], -1))
        embeddings: Tensor = self.output(
            torch.cat([features, rhythm[:, None].expand(-1, views.shape[1], -1)], 2)
        )
        return embeddings.mean(dim=1)
