"""Completion networks. They work on standardised embeddings, flattened to (n, M·E)."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from routecert.networks.layers import Standardize
from routecert.parts import Configured


@dataclass(frozen=True)
class CompletionShape:
    """The sizes that rebuild a completion network. `steps` is the diffusion sampler's."""

    n_sources: int
    embedding_size: int
    hidden_size: int
    noise_size: int
    steps: int = 1


class CompletionNetwork(Configured, nn.Module):
    """Meets the `CompletionModel` protocol. A subclass gives `sample`, and may take further plain options."""

    name: ClassVar[str]

    def __init__(self, shape: CompletionShape) -> None:
        super().__init__()
        self.shape = shape
        self.size = shape.n_sources * shape.embedding_size
        self.standardize = Standardize(self.size)
        self.condition = nn.Linear(self.size + shape.n_sources, shape.hidden_size)

    @property
    def noise_size(self) -> int:
        return self.shape.noise_size

    def widen(self, mask: Tensor) -> Tensor:
        """Turn a mask over sources (n, M) into one over their values (n, M·E)."""
        return mask.repeat_interleave(self.shape.embedding_size, dim=1)

    def masked(self, embeddings: Tensor, mask: Tensor) -> Tensor:
        """Standardised values, zero outside the mask, followed by the mask: (n, M·E + M)."""
        values = torch.where(self.widen(mask), self.standardize(embeddings.flatten(1)), 0.0)
        return torch.cat([values, mask.to(values.dtype)], dim=1)

    def draw_weights(self) -> list[Tensor]:
        """The weights that one draw passes through, each as often as it does. They price routing."""
        return [weight for _ in range(self.shape.steps) for weight in self.parameters()]

    @abstractmethod
    def sample(self, condition: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        """Draw (n, K, M·E) from a condition (n, 1, H), a mask (n, 1, M·E) and noise (n, K, Z)."""

    def complete(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        condition = self.condition(self.masked(embeddings, observed))
        values = self.sample(condition[:, None], self.widen(~observed)[:, None], noise)
        return (values * self.standardize.scale + self.standardize.mean).view(
            *noise.shape[:2], *embeddings.shape[1:]
        )


class ConditionalVAE(CompletionNetwork):
    """A VAE with a standard normal prior, whose decoder also reads the observed sources.

    The noise enters the first layer additively, and the last layer is linear. `kernels` relies on
    both to fold this decoder into the reference head.
    """

    name = "vae"

    def __init__(self, shape: CompletionShape) -> None:
        super().__init__(shape)
        hidden = shape.hidden_size
        self.latent = nn.Linear(shape.noise_size, hidden, bias=False)
        self.hidden = nn.Linear(hidden, hidden)
        self.output = nn.Linear(hidden, self.size)
        self.posterior = nn.Sequential(
            nn.Linear(2 * (self.size + shape.n_sources), 2 * hidden),
            nn.GELU(),
            nn.Linear(2 * hidden, 2 * shape.noise_size),
        )

    def draw_weights(self) -> list[Tensor]:
        return [layer.weight for layer in (self.condition, self.latent, self.hidden, self.output)]

    def sample(self, condition: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        values: Tensor = self.output(torch.relu(self.hidden(torch.relu(condition + self.latent(noise)))))
        return values


class Diffusion(CompletionNetwork):
    """A v-predicting denoiser on a cosine schedule, with a deterministic few-step sampler (DDIM)."""

    name = "diffusion"

    def __init__(self, shape: CompletionShape) -> None:
        super().__init__(shape)
        hidden = shape.hidden_size
        self.noisy = nn.Linear(self.size, hidden, bias=False)
        self.clock = nn.Sequential(nn.Linear(1, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
        self.estimate = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, self.size)
        )
        # Embeddings lie near a low-dimensional surface, so most noise must be removed unchanged. A gated
        # skip does that without passing it through the narrow layers.
        self.skip = nn.Sequential(nn.Linear(1, hidden), nn.SiLU(), nn.Linear(hidden, 1))

    def velocity(self, noisy: Tensor, angle: Tensor, condition: Tensor) -> Tensor:
        """Predict cos·noise − sin·clean from noisy = cos·clean + sin·noise. `angle` is (..., 1)."""
        estimate: Tensor = self.estimate(condition + self.noisy(noisy) + self.clock(angle))
        skip: Tensor = self.skip(angle)
        return estimate + skip * noisy

    def sample(self, condition: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        step = math.pi / 2 / self.shape.steps
        values = noise
        for remaining in range(self.shape.steps, 0, -1):
            velocity = self.velocity(values * missing, noise.new_full((1,), remaining * step), condition)
            values = math.cos(step) * values - math.sin(step) * velocity
        return values


COMPLETION_NETWORKS: dict[str, type[CompletionNetwork]] = {"vae": ConditionalVAE, "diffusion": Diffusion}
