"""Training the diffusion completion model."""

import math
from typing import Annotated

import torch
from torch import Tensor

from routecert.models.completion import CompletionModule
from routecert.models.stage import Width
from routecert.networks.completion import CompletionShape, Diffusion
from routecert.ranges import NotNegative, Positive, Range


class DiffusionModule(CompletionModule):
    """A conditional diffusion model that completes any missing subset of sources."""

    network: Diffusion

    def __init__(
        self,
        hidden_size: Width = 64,
        steps: Annotated[int, Range(ge=1, le=10_000)] = 6,
        learning_rate: Positive = 8e-3,
        weight_decay: NotNegative = 0.01,
    ) -> None:
        """The diffusion model.

        Args:
            hidden_size: Hidden units in the denoiser.
            steps: Denoising steps per completion. Routing time grows in proportion.
            learning_rate: AdamW's peak rate, after a warm-up and before a cosine decay.
            weight_decay: AdamW's weight decay.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_options()
        self.hidden_size, self.steps = hidden_size, steps

    def make_network(self, n_sources: int, embedding_size: int) -> Diffusion:
        size = n_sources * embedding_size
        return Diffusion(CompletionShape(n_sources, embedding_size, self.hidden_size, size, self.steps))

    def objective(
        self, embeddings: Tensor, observed: Tensor, present: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        network = self.network
        clean = network.masked(embeddings, present)[:, : network.size]
        noise = self.normal(clean.shape, generator)
        # Classes are decided at high noise, where a few-step sampler also spends its steps.
        angle = torch.rand((len(clean), 1), device=self.device, generator=generator).sqrt() * math.pi / 2
        noisy = (angle.cos() * clean + angle.sin() * noise) * network.widen(~observed)
        velocity = network.velocity(noisy, angle, network.condition(network.masked(embeddings, observed)))
        error = velocity - (angle.cos() * noise - angle.sin() * clean)
        return (error.square() * network.widen(present & ~observed)).sum(dim=1)
