"""An encoder of your own for one source: python examples/own_encoder.py [RUN_DIR]"""

import math
import sys
from typing import Any

import torch
from torch import Tensor, nn

from routecert import Pipeline, Run
from routecert.models import ReferenceModule
from routecert.networks import Encoder, ReferenceShape
from routecert.task import SourceFormat


class Gated(Encoder):
    """One gated layer over the flattened values."""

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.width = width

    def build(self, form: SourceFormat, shape: ReferenceShape) -> None:
        self.inner = nn.Linear(math.prod(form.shape), 2 * self.width)
        self.outer = nn.Linear(self.width, shape.embedding_size)

    def forward(self, values: Tensor) -> Tensor:
        signal, gate = self.inner(values.flatten(1)).chunk(2, dim=1)
        return self.outer(signal * torch.sigmoid(gate))


def main(run_dir: str, **settings: Any) -> Run:
    reference = ReferenceModule(encoders={"thermal": Gated(width=48)})
    run = Pipeline(reference=reference, run_dir=run_dir, **{"data": "Simulated"} | settings).fit()
    print(run.certificate.statement, run.certificate.evaluation, sep="\n")
    return run


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-encoder")
