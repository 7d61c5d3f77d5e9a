"""Where each file of a run lies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Stage = Literal["reference", "completion"]
STAGES: tuple[Stage, ...] = ("reference", "completion")


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def config(self) -> Path:
        """The resolved config of `fit`, as YAML."""
        return self.root / "config.yaml"

    @property
    def splits(self) -> Path:
        return self.root / "splits.json"

    @property
    def certificate(self) -> Path:
        """The newest certificate. Its provenance names its routed cases by relative path."""
        return self.root / "certificate.json"

    @property
    def preview(self) -> Path:
        """A plan that is newer than any certificate."""
        return self.root / "preview.json"

    @property
    def previewed_models(self) -> Path:
        return self.root / "previewed"

    @property
    def certificates(self) -> Path:
        """Every certificate that this run has issued."""
        return self.root / "certificates"

    @property
    def routed(self) -> Path:
        """One NPZ file per model and policy, named by its hash."""
        return self.root / "routed"

    @property
    def data(self) -> Path:
        """Any copy of the user's data: the frame of `routecert.fit`, or a large file's cache."""
        return self.root / "data"

    @property
    def seen(self) -> Path:
        """A coarse sketch of the cases, by which `recertify` knows a batch that was used before."""
        return self.root / "seen.npz"

    def checkpoints(self, stage: Stage) -> Path:
        return self.root / "checkpoints" / stage

    def model(self, stage: Stage) -> Path:
        """The finished model. It exists only once training is over."""
        return self.checkpoints(stage) / "model.ckpt"
