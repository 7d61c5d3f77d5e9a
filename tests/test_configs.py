"""Every shipped config, through the command line, on small generated files in the true format."""

import json

import pytest
import torch
import yaml

from routecert.cli import main
from tests.conftest import CHECKOUT
from tests.datamodules import tiny
from tests.runs import pipeline_of

CONFIGS = sorted((CHECKOUT / "configs").glob("*.yaml"))
DEFAULT = CHECKOUT / "configs/default.yaml"
WRITERS = {
    "PTBXL": tiny.ptbxl,
    "MHEALTH": tiny.mhealth,
    "MOSEI": tiny.mosei_sdk,
    "IEMOCAP": tiny.iemocap_mmin,
    "activities.h5": tiny.activities,
    "thyroid.csv": tiny.thyroid,
}
OTHER_FORMATS = [
    ("mosei", tiny.mosei_mmsa),
    ("mosei", tiny.mosei_mult),
    ("iemocap", tiny.iemocap_mult),
    ("iemocap", tiny.iemocap_dialogue_rnn),
]
SIZES = {"reference": 200, "completion": 60, "tuning": 40, "calibration": 40, "evaluation": 20}
SHORT = ["--wandb.mode=disabled", "--trainer.max_epochs=1", "--trainer.check_val_every_n_epoch=1"]


def data_of(config):
    return yaml.safe_load(config.read_text()).get("data", {})


def ptbxl_with_fibrillation(folder):
    for table in tiny.ptbxl(folder).rglob("*.csv"):
        table.write_text(table.read_text().replace("NDT", "AFIB"))
    return folder


def fit(configs, write, tmp_path):
    """Run a config briefly, check its certificate, and return it with the split record."""
    run = tmp_path / "run"
    flags = [f"--data.data_dir={write(tmp_path / 'data')}" if write else f"--data.sizes={json.dumps(SIZES)}"]
    if not torch.cuda.is_available():
        flags += ["--trainer.accelerator=cpu", "--trainer.devices=1", "--trainer.precision=32-true"]
    for stage in ("reference", "completion"):
        flags.append(f'--{stage}_trainer={{"max_epochs": 1}}')
    assert main(["fit", *(f"--config={c}" for c in configs), f"--run_dir={run}", *SHORT, *flags]) == 0
    assert main(["verify", str(run)]) == 0
    certificate, splits = (
        json.loads((run / f"{name}.json").read_text()) for name in ("certificate", "splits")
    )
    n_cases, n_listed = certificate["evaluation"]["n_cases"], len(splits["case_ids"]["evaluation"])
    if certificate["per_unit"] and n_cases > n_listed:  # all cases are routed, and the split lists one a unit
        assert n_listed == certificate["bill"]["n_units"]
    else:
        assert n_cases == n_listed
        assert splits["population"]["description"] in certificate["guarantee"]["statement"]
    return certificate, splits


@pytest.mark.slow
@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_shipped_config_runs_end_to_end(config, tmp_path):
    """An overlay runs over the benchmark that starts its name, and otherwise over the default one."""
    bases = [base for base in CONFIGS if config.stem.startswith(f"{base.stem}_")]
    if config.stem == "auto":  # for any data, and its search is far shorter over three sources
        bases = [config.with_stem("mosei")]
    stack = [config] if "class_path" in data_of(config) else [*(bases[:1] or [DEFAULT]), config]
    data = data_of(stack[0])
    write = WRITERS.get(data.get("init_args", {}).get("file") or data["class_path"])
    if config.stem == "ptbxl_af":
        write = ptbxl_with_fibrillation
    _, splits = fit(stack, write, tmp_path)
    assert splits["population"]["simulated"] == (write is None)


@pytest.mark.parametrize(("config", "write"), OTHER_FORMATS)
def test_other_file_format_runs_end_to_end(config, write, tmp_path):
    certificate, _ = fit([config], write, tmp_path)
    assert certificate["evaluation"]["full_cost"] == 3


def method_of(*configs):
    pipeline = pipeline_of(*(f"--config={config}" for config in configs))
    return pipeline.policy.name, pipeline.certification.target, pipeline.certification.scope


@pytest.mark.parametrize("config", ["paper", "mosei", "iemocap", "mhealth", "mhealth5", "cube", "synergy"])
def test_papers_config_has_the_papers_policy_target_and_scope(config):
    assert method_of(config) == ("look_ahead", "reference", "pointwise")


@pytest.mark.parametrize("overlay", ["masking", "coarsened", "cov", "family", "diffusion", "gpu", "auto"])
def test_overlay_keeps_the_target_and_scope_beneath_it(overlay):
    assert method_of("paper", overlay)[1:] == ("reference", "pointwise")
    assert method_of(overlay)[1:] == ("label", "simultaneous")
