"""Your own completion model beside a reference model that `fit` trained, on the default benchmark.

    python train.py fit --run_dir runs/default
    python examples/own_completion.py runs/default [RUN_DIR]

A poor completion model costs money and answers, and the certificate still holds.
"""

import sys

import lightning
import torch
from torch import Tensor, nn

from routecert.callbacks import CertificationCallback
from routecert.datamodules import Simulated
from routecert.models import load_reference


class IndependentNormals(nn.Module):
    """Draws each missing embedding from a normal distribution, whatever is observed."""

    def __init__(self, embeddings: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", embeddings.mean(dim=0))
        self.register_buffer("spread", embeddings.std(dim=0))
        self.noise_size = embeddings[0].numel()

    def complete(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        return self.mean + self.spread * noise.unflatten(2, self.mean.shape)


class Idle(lightning.LightningModule):
    def test_step(self, batch: object) -> None:
        """The callback reads the data itself."""


def main(data: Simulated, trained: str, run_dir: str) -> None:
    reference = load_reference(f"{trained}/checkpoints/reference/model.ckpt", data)
    embeddings = [
        torch.stack([reference.encode(name, batch["sources"]) for name in data.task.names], dim=1)
        for batch in data.loader("completion")
    ]
    completion = IndependentNormals(torch.cat(embeddings))
    callback = CertificationCallback(run_dir, data, completion, reference=reference, policy="look_ahead")
    lightning.Trainer(devices=1, callbacks=[callback], logger=False).test(Idle(), data.loader("evaluation"))


if __name__ == "__main__":
    main(Simulated(), sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "runs/own-completion")
