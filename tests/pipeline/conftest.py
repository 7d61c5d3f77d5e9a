import pytest

from routecert.datamodules import Simulated
from tests.runs import SIZES

TRAINER = {"max_epochs": 5, "accelerator": "cpu", "enable_progress_bar": False}


def small_data():
    return Simulated(sizes=SIZES, batch_size=64)


@pytest.fixture
def reusing(trained):
    """Arguments of a pipeline that trains nothing."""
    checkpoints = {f"{s}_ckpt": trained / f"checkpoints/{s}/model.ckpt" for s in ("reference", "completion")}
    return {"data": small_data(), "trainer": TRAINER, **checkpoints}
