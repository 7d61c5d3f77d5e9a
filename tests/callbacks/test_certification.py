import lightning
import pytest
import torch

from examples import own_completion, own_models
from routecert.acquire import PolicyOptions
from routecert.callbacks import CertificationCallback
from routecert.datamodules import Simulated
from routecert.errors import InputError
from routecert.models import load_reference
from tests.runs import SIZES, certificate_of, refusal, routecert


def test_own_models_example_certifies_and_verifies(tmp_path, capsys):
    own_models.main(str(tmp_path))
    assert certificate_of(tmp_path)["evaluation"]["answered_fraction"] > 0.5
    assert routecert("verify", tmp_path) == 0
    assert "holds no finished run" in refusal(capsys, "certify", "--run_dir", tmp_path)


def test_own_completion_example_certifies(trained, tmp_path):
    own_completion.main(Simulated(sizes=SIZES), str(trained), str(tmp_path))
    assert certificate_of(tmp_path)["evaluation"]["answered_fraction"] > 0.3


@pytest.fixture
def parts(trained):
    data = Simulated(sizes=SIZES)
    reference = load_reference(trained / "checkpoints/reference/model.ckpt", data)
    return data, reference, own_completion.IndependentNormals(torch.randn(50, 5, 8))


def certified(run_dir, data, reference, completion, policy="buy_everything", **trainer):
    callback = CertificationCallback(
        run_dir, data, completion, reference=reference, policy=PolicyOptions(name=policy)
    )
    lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False, **trainer).test(
        own_completion.Idle(), [0, 1]
    )
    return callback.certificate


def test_users_limits_precision_and_training_mode_do_not_reach_the_certificate(parts, tmp_path):
    plain = certified(tmp_path / "plain", *parts)
    parts[1].train()
    assert certified(tmp_path / "odd", *parts, limit_test_batches=1, precision="bf16-mixed") == plain
    assert parts[1].training


@pytest.mark.parametrize("batches", [lambda found: found + found[-1:], lambda found: found[:-1]])
def test_loader_that_repeats_or_drops_cases_is_refused(parts, tmp_path, monkeypatch, batches):
    data, loader = parts[0], parts[0].loader
    monkeypatch.setattr(
        data, "loader", lambda role: batches(list(loader(role))) if role == "calibration" else loader(role)
    )
    with pytest.raises(InputError, match="calibration loader"):
        certified(tmp_path, *parts)
    assert not (tmp_path / "certificate.json").exists()


def test_nan_from_the_completion_model_never_becomes_an_answer(parts, tmp_path):
    parts[2].mean.fill_(torch.nan)
    certificate = certified(tmp_path, *parts, policy="look_ahead")
    assert certificate.evaluation["answered_fraction"] == 0
    assert all(entry.status == "declined" for entry in certificate.patterns)


def test_module_without_the_protocol_is_refused(parts, tmp_path):
    with pytest.raises(InputError, match="Idle lacks `encode`"):
        certified(tmp_path, parts[0], None, parts[2])


def test_missing_member_is_refused_before_the_users_own_training(parts, tmp_path):
    model = own_models.Classifier(40, 4)
    callback = CertificationCallback(tmp_path, parts[0], torch.nn.Identity())
    trainer = lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False, max_epochs=1)
    with pytest.raises(InputError, match="Identity lacks `noise_size`"):
        trainer.fit(model, parts[0].loader("reference"))
    assert trainer.global_step == 0


def test_completion_model_is_not_run_for_a_policy_that_needs_none(parts, tmp_path):
    parts[2].complete = lambda *args: pytest.fail("completed")
    policy = PolicyOptions(name="stop_on_confidence", confidence="direct")
    callback = CertificationCallback(tmp_path, parts[0], parts[2], reference=parts[1], policy=policy)
    lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False).test(own_completion.Idle(), [0])
    assert callback.certificate.evaluation["answered_fraction"] > 0.5


def test_completion_model_that_the_policy_does_not_read_is_named(parts, tmp_path, capsys):
    policy = PolicyOptions("buy_everything", confidence="direct")
    callback = CertificationCallback(tmp_path, parts[0], parts[2], reference=parts[1], policy=policy)
    lightning.Trainer(accelerator="cpu", callbacks=[callback], logger=False).test(own_completion.Idle(), [0])
    assert "The completion model is not used" in capsys.readouterr().out
