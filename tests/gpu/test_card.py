"""On a GPU if there is one, and otherwise on the pretend card."""

import json
import shutil
from functools import partial

import lightning
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from examples import own_completion, own_models
from routecert.acquire.options import POLICY_NAMES
from routecert.callbacks import CertificationCallback
from routecert.datamodules import Simulated
from routecert.models import DiffusionModule, ReferenceModule, VAEModule
from routecert.networks.precision import full_precision
from routecert.pipeline import Pipeline
from tests.datamodules import tiny
from tests.gpu.pretend_card import pretend_card
from tests.runs import certificate_of, pipeline_of, refusal, routecert, succeed

SIZES = {"reference": 300, "completion": 100, "tuning": 100, "calibration": 150, "evaluation": 100}
TINY = [f"--data.sizes={json.dumps(SIZES)}", "--trainer.max_epochs=2", "--data.batch_size=64"]
ON_GPU = ["--config=gpu", "--trainer.accelerator=gpu"]
only_pretend = pytest.mark.skipif(torch.cuda.is_available(), reason="a real card counts no waits")


@pytest.mark.gpu
def test_mixed_precision_run_takes_every_policy_and_certifies_again_on_the_cpu(tmp_path, capsys):
    three_sources = ["--config=mosei", f"--data.data_dir={tiny.mosei_mmsa(tmp_path / 'data')}"]
    few = ["--policy.completions=4", "--policy.hypotheticals=2", "--policy.budget=2"]
    succeed("fit", tmp_path, *three_sources, *ON_GPU, *few, "--trainer.max_epochs=1")
    assert f"Device: {torch.cuda.get_device_name()} (cuda:0)" in capsys.readouterr().out
    assert "MixedPrecision" in torch.load(tmp_path / "checkpoints/reference/last.ckpt")  # the loss scale
    on_gpu = certificate_of(tmp_path)["evaluation"]
    shutil.rmtree(tmp_path / "routed")
    succeed("certify", tmp_path)
    assert certificate_of(tmp_path)["evaluation"]["mean_cost"] == pytest.approx(on_gpu["mean_cost"], rel=0.02)
    for name in POLICY_NAMES:
        succeed("certify", tmp_path, "--trainer.accelerator=gpu", f"--policy.name={name}")
        assert certificate_of(tmp_path)["evaluation"]["n_cases"] == on_gpu["n_cases"]


class CountWaits(lightning.Callback):
    """Counts from the second step's start to the last one's, and so includes the loader and the bar."""

    def __init__(self, card):
        self.card, self.counts = card, []

    def on_train_batch_start(self, trainer, pl_module, batch, index):
        if index in (1, 3):
            self.counts.append(self.card.waits.copy())


@only_pretend
@pytest.mark.parametrize(
    ("config", "write", "completion"),
    [
        ("thyroid", tiny.thyroid, VAEModule),
        ("ptbxl", tiny.ptbxl, DiffusionModule),
        ("activities", tiny.activities, None),
    ],
)
def test_the_host_waits_in_a_training_step_only_for_the_loss_scaler(tmp_path, config, write, completion):
    flags = [f"--config={config}", f"--data.data_dir={write(tmp_path / 'data')}", "--data.batch_size=4"]
    data = pipeline_of(*flags).data
    reference = ReferenceModule(encoder_width=4)
    reference.build(data.task, len(next(iter(data.loader("reference"))).get("extra_targets", [[]])[0]))
    stages = [(reference, data.loader("reference"))]
    if completion:
        (module := completion()).build(data.task, 8)
        sources = len(data.task.sources)
        cases = TensorDataset(torch.randn(16, sources, 8), torch.ones(16, sources, dtype=torch.bool))
        stages.append((module, DataLoader(cases, 4)))
    for module, batches in stages:
        with pretend_card() as card:
            counter = CountWaits(card)
            short = {
                "max_epochs": 1,
                "limit_train_batches": 4,
                "enable_checkpointing": False,
                "logger": False,
            }
            trainer = lightning.Trainer(accelerator="gpu", precision="16-mixed", callbacks=counter, **short)
            trainer.fit(module, batches)
        waits = counter.counts[1] - counter.counts[0]
        assert [(place.split(":")[0], n) for place, n in waits.items()] == [("amp/grad_scaler.py", 2)]


@pytest.mark.gpu
def test_the_card_refuses_a_tensor_that_was_left_on_the_host():
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device="cuda") + torch.ones(2)


@pytest.fixture
def set_precision(request):
    def set_precision(switch, value):
        request.addfinalizer(partial(setattr, switch, "fp32_precision", switch.fp32_precision))
        switch.fp32_precision = value

    return set_precision


@pytest.mark.gpu
def test_callback_works_beside_tf32_flags_and_leaves_the_model_trainable(tmp_path, set_precision):
    set_precision(torch.backends.cuda.matmul, "tf32")
    data, model, seen = Simulated(sizes=SIZES), own_models.Classifier(40, 4), set()
    fuse = model.fuse
    model.fuse = lambda given: seen.add(torch.backends.cuda.matmul.fp32_precision) or fuse(given)
    callback = CertificationCallback(tmp_path, data, reference=model, policy="buy_everything")
    trainer = lightning.Trainer(accelerator="gpu", devices=1, callbacks=[callback], logger=False)
    trainer.test(own_completion.Idle(), [0])
    assert (seen, torch.backends.cuda.matmul.fp32_precision) == ({"ieee"}, "tf32")
    assert all(weight.is_cuda and not weight.is_inference() for weight in model.parameters())


@pytest.mark.parametrize(
    ("device", "switch", "fast"),
    [("cuda", torch.backends.cudnn.conv, "tf32"), ("cpu", torch.backends.mkldnn.matmul, "bf16")],
)
@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_routing_turns_reduced_precision_off_and_on_again(set_precision, device, switch, fast):
    set_precision(switch, fast)
    with full_precision(torch.device(device)):
        assert switch.fp32_precision == "ieee"
    assert switch.fp32_precision == fast


@only_pretend
def test_driver_that_is_too_old_gets_the_remedy(tmp_path, capsys):
    def too_old(*_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update")

    with pretend_card(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "get_device_capability", too_old)
        message = refusal(capsys, "fit", "--run_dir", tmp_path, *TINY)
    assert "too old (found version 12020)" in message
    assert "TORCH=cu126" in message


@only_pretend
def test_job_that_holds_a_gpu_trains_on_the_cpu_only_when_told_to(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_GPUS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert "asked for a GPU" in refusal(capsys, "fit", "--run_dir", tmp_path / "run", *TINY)
    assert not (tmp_path / "run").exists()
    trainer = {"accelerator": "cpu", "max_epochs": 1}
    Pipeline(
        Simulated(sizes=SIZES), run_dir=tmp_path, policy="buy_everything", completion=None, trainer=trainer
    ).fit()
    assert routecert("verify", tmp_path) == 0
