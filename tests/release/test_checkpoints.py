"""`load_from_checkpoint` on what earlier releases stored."""

import shutil
from pathlib import Path

import pytest

from routecert.errors import InputError
from routecert.models import DiffusionModule, ReferenceModule, VAEModule
from tests.models.test_checkpoints import assert_holds_the_weights

RELEASED = Path(__file__).parent


@pytest.mark.parametrize(
    "run", ["format1/risk", "format1/diffusion", "format1/own_data", "format1/stopped", "format2/look_ahead"]
)
def test_released_checkpoints_load_within_their_run_folder(tmp_path, run):
    shutil.unpack_archive(RELEASED / f"{run}.zip", tmp_path)
    kinds = {"reference": ReferenceModule, "completion": DiffusionModule if "diffusion" in run else VAEModule}
    paths = list(tmp_path.glob("**/checkpoints/*/*.ckpt"))
    assert {path.parent.name for path in paths} == set(kinds)
    for path in paths:
        assert_holds_the_weights(kinds[path.parent.name].load_from_checkpoint(path), path)
    with pytest.raises(InputError, match="Load it from its place"):
        ReferenceModule.load_from_checkpoint(shutil.copy(paths[0], tmp_path))
