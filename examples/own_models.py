"""Your own reference and completion models, certified in your own Trainer.

    python examples/own_models.py [RUN_DIR]

Neither model knows RouteCert: each only offers the methods of `routecert.protocols`.
"""

import sys
from collections.abc import Mapping

import lightning
import torch
from torch import Tensor, nn

from routecert.acquire import PolicyOptions
from routecert.callbacks import CertificationCallback
from routecert.datamodules import Simulated
from routecert.protocols import Batch


class Classifier(lightning.LightningModule):
    """An ordinary MLP over all the sensors. Its "embedding" of a sensor is the raw reading."""

    def __init__(self, n_inputs: int, n_classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(), nn.Linear(n_inputs, 64), nn.ReLU(), nn.Linear(64, n_classes)
        )

    def encode(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        return sources[name]

    def fuse(self, embeddings: Tensor) -> Tensor:
        return self.layers(embeddings)

    def training_step(self, batch: Batch) -> Tensor:
        return nn.functional.cross_entropy(self.fuse(readings(batch)), batch["label"])

    def test_step(self, batch: Batch) -> None:
        right = self.fuse(readings(batch)).argmax(dim=1) == batch["label"]
        self.log("accuracy", right.float().mean(), batch_size=len(right))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-2)


class Neighbours(nn.Module):
    """Completes a case from one of the stored cases that are nearest on its observed sensors."""

    noise_size = 1
    n_neighbours = 32

    def __init__(self, stored: Tensor) -> None:
        super().__init__()
        self.register_buffer("stored", stored)

    def complete(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        # Unobserved embeddings arrive as zeros, so they drop out of the product.
        distances = observed.float() @ self.stored.square().sum(dim=2).T
        distances -= 2 * embeddings.flatten(1) @ self.stored.flatten(1).T
        nearest = distances.topk(self.n_neighbours, largest=False).indices
        # The only randomness is the noise, so a case always gets the same completions.
        rank = (torch.special.ndtr(noise[..., 0]) * self.n_neighbours).long().clamp_max(self.n_neighbours - 1)
        return self.stored[nearest.gather(1, rank)]


def readings(batch: Batch) -> Tensor:
    return torch.stack(list(batch["sources"].values()), dim=1)


def main(run_dir: str) -> None:
    lightning.seed_everything(0)
    data = Simulated(sizes={"completion": 1000, "tuning": 500, "calibration": 1500, "evaluation": 500})
    model = Classifier(n_inputs=5 * 8, n_classes=len(data.task.classes))
    completion = Neighbours(torch.cat([readings(batch) for batch in data.loader("completion")]))
    callback = CertificationCallback(run_dir, data, completion, policy=PolicyOptions("look_ahead", budget=8))
    trainer = lightning.Trainer(
        max_epochs=8, devices=1, callbacks=[callback], logger=False, enable_checkpointing=False
    )
    trainer.fit(model, data.loader("reference", shuffle=True))
    trainer.test(model, data.loader("evaluation"))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-models")
