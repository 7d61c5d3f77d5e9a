"""A reference model that `fit` trained, for use in your own code."""

from pathlib import Path

from routecert.protocols import ReferenceModel, RoleData
from routecert.store.checkpoints import FinishedModel


def load_reference(path: str | Path, data: RoleData) -> ReferenceModel:
    """Load a finished checkpoint, frozen and on the CPU. It refuses other data and leaky splits."""
    model = FinishedModel.load(Path(path), "reference")
    model.check_data(data.task, data.splits)
    return model.reference(data.task)
