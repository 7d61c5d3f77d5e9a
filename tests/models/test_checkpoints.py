"""`load_from_checkpoint`, as a user of Lightning would call it."""

import shutil

import lightning
import pytest
import torch

from routecert.datamodules import Simulated
from routecert.errors import InputError
from routecert.models import ReferenceModule, VAEModule, load_reference
from routecert.networks.embedding import encode_present
from tests.runs import SIZES


def assert_holds_the_weights(module, path):
    stored, loaded = torch.load(path, weights_only=True)["state_dict"], module.state_dict()
    assert stored.keys() == loaded.keys()
    assert all(torch.equal(stored[name], loaded[name]) for name in stored)


@pytest.mark.parametrize("name", ["model.ckpt", "last.ckpt"])
@pytest.mark.parametrize("kind", [ReferenceModule, VAEModule])
def test_checkpoint_loads_away_from_its_run(trained, tmp_path, kind, name):
    path = shutil.copy(trained / "checkpoints" / kind.stage / name, tmp_path)
    assert_holds_the_weights(kind.load_from_checkpoint(path), path)


def test_loaded_reference_predicts_as_the_run_did_and_can_be_tested(trained):
    path, data = trained / "checkpoints/reference/model.ckpt", Simulated(sizes=SIZES)
    module, network = ReferenceModule.load_from_checkpoint(path).eval(), load_reference(path, data)
    batch = next(iter(data.loader("evaluation")))
    expected = network.fuse(encode_present(network, data.task, batch["sources"], batch["present"]))
    assert torch.equal(module(batch), expected)
    trainer = lightning.Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    (metrics,) = trainer.test(module, data.loader("evaluation"), verbose=False)
    assert metrics["reference/evaluation_accuracy"] > 0.6


def test_checkpoint_of_a_users_trainer_keeps_its_encoders(tmp_path):
    from examples.own_encoder import Gated

    data = Simulated(sizes=SIZES)
    module = ReferenceModule(hidden_size=5, encoders={data.task.names[0]: Gated()})
    module.build(data.task)
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(module)
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    loaded = ReferenceModule.load_from_checkpoint(tmp_path / "own.ckpt")
    assert type(loaded.network.encoders[0]) is Gated
    assert_holds_the_weights(loaded, tmp_path / "own.ckpt")


def test_checkpoint_of_the_other_stage_is_refused(trained):
    with pytest.raises(InputError, match="holds a completion model"):
        ReferenceModule.load_from_checkpoint(trained / "checkpoints/completion/model.ckpt")
