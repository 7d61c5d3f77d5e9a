"""Training the conditional VAE."""

import torch
from torch import Tensor

from routecert.models.completion import CompletionModule
from routecert.models.stage import Width
from routecert.networks.completion import CompletionShape, ConditionalVAE
from routecert.ranges import NotNegative, Positive


class VAEModule(CompletionModule):
    """A conditional VAE that completes any missing subset of sources."""

    network: ConditionalVAE

    def __init__(
        self,
        hidden_size: Width = 64,
        latent_size: Width = 8,
        noise_variance: Positive = 0.25,
        learning_rate: Positive = 8e-3,
        weight_decay: NotNegative = 0.01,
    ) -> None:
        """The conditional VAE.

        Args:
            hidden_size: Hidden units in the decoder. Routing time grows with its square.
            latent_size: The width of the latent noise.
            noise_variance: The variance of a standardised embedding that the latent need not explain.
                Lower values give more varied completions.
            learning_rate: AdamW's peak rate, after a warm-up and before a cosine decay.
            weight_decay: AdamW's weight decay.
        """
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.check_options()
        self.hidden_size, self.latent_size, self.noise_variance = hidden_size, latent_size, noise_variance

    def make_network(self, n_sources: int, embedding_size: int) -> ConditionalVAE:
        return ConditionalVAE(CompletionShape(n_sources, embedding_size, self.hidden_size, self.latent_size))

    def objective(
        self, embeddings: Tensor, observed: Tensor, present: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        network, hidden = self.network, present & ~observed
        seen, unseen = network.masked(embeddings, observed), network.masked(embeddings, hidden)
        mean, log_variance = network.posterior(torch.cat([seen, unseen], dim=1)).float().chunk(2, dim=1)
        log_variance = log_variance.clamp(-12, 6)
        latent = mean + (log_variance / 2).exp() * self.normal(mean.shape, generator)
        missing = network.widen(hidden)
        drawn = network.sample(network.condition(seen), missing, latent)
        error = ((drawn - unseen[:, : network.size]).square() * missing).sum(dim=1)
        divergence: Tensor = (mean.square() + log_variance.exp() - log_variance - 1).sum(dim=1) / 2
        return error / (2 * self.noise_variance) + divergence
