"""A completion model of your own, here a subclass of the VAE: python examples/own_vae.py [RUN_DIR]"""

import sys
from typing import Any

import torch
from torch import Tensor

from routecert import Pipeline, Run
from routecert.models import VAEModule
from routecert.networks import CompletionShape, ConditionalVAE


class BoundedVAE(ConditionalVAE):
    """Keeps each completed value within `limit` standard deviations."""

    def __init__(self, shape: CompletionShape, limit: float) -> None:
        super().__init__(shape)
        self.limit = limit

    def sample(self, condition: Tensor, missing: Tensor, noise: Tensor) -> Tensor:
        return self.limit * torch.tanh(super().sample(condition, missing, noise) / self.limit)


class BoundedVAEModule(VAEModule):
    def __init__(self, limit: float = 4.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limit = limit

    def make_network(self, n_sources: int, embedding_size: int) -> BoundedVAE:
        shape = CompletionShape(n_sources, embedding_size, self.hidden_size, self.latent_size)
        return BoundedVAE(shape, self.limit)


def main(run_dir: str, **settings: Any) -> Run:
    # The default policy, the planner, reads no completion model.
    settings = {"data": "Simulated", "policy": "look_ahead"} | settings
    run = Pipeline(completion=BoundedVAEModule(limit=3.0), run_dir=run_dir, **settings).fit()
    print(run.certificate.statement, run.certificate.evaluation, sep="\n")
    return run


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-vae")
