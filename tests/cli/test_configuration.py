import re
import subprocess
import sys
from dataclasses import fields, replace
from pathlib import Path

import pytest
import yaml

from routecert.acquire import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.cli import COMMANDS
from routecert.errors import InputError
from routecert.pipeline.devices import check_card
from tests.datamodules import tiny
from tests.runs import pipeline_of, refusal, routecert


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("--certification.alpha 0", "certification.alpha"),
        ("--certification.alpha .nan", "certification.alpha"),
        ("--certification.delta 1", "certification.delta"),
        ("--certification.alpha much", "certification.alpha"),
        ("--certification.alpah 0.1", "Did you mean --certification.alpha"),
        ("--certification.alph 0.1", "Did you mean --certification.alpha"),
        ("--data.batch_sise 3", "batch_sise"),
        ("--data.costs {xray:-1}", "xray"),
        ("--data.costs.xray -1", "costs -1"),
        ("--data.data_dir somewhere", "--config ptbxl"),
        ("--config ptbxl --data.data_dir nowhere", "nowhere"),
        ("--config ptbxl", "--data.data_dir"),
        ("--config ptbxk", "ptbxl"),
        ("--policy.name best", "look_ahead"),
        ("--policy.budget .nan", "policy.budget"),
        ("--policy.cutoff 0.9", "stop_on_confidence"),
        ("--config auto --policy.hypotheticals 3", "no effect on the planner"),
        ("--certification.folds 4", "without certification.family kfold"),
        ("--certification.split_fraction 0.5", "without certification.test split"),
        ("--config paper --certification.n_starts 2", "without certification.test tuned_start"),
        ("--policy.family_budgets [2,4]", "certification.family"),
        ("--policy.completions 100000000000", "GB"),
        ("--policy.completions 20000 --policy.hypotheticals 100 --data.sizes.evaluation 100000", "days"),
        ("--reference.hidden_size 1000000000", "GB"),
        ("--reference.dropout 1", "reference.dropout"),
        ("--completion.latent_size 0", "completion.latent_size"),
        ("--completion_trainer.max_epoch 2", "max_epoch"),
        ("--trainer.precision bf16-true", "trainer.precision"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--reference_ckpt none.ckpt", "none.ckpt"),
        ("--policy.confidence direct --reference.source_dropout 0", "source_dropout"),
    ],
)
def test_bad_input_gets_one_message_before_anything_is_written(tmp_path, capsys, args, expected):
    message = refusal(capsys, "fit", "--run_dir", tmp_path / "run", "--config=default", *args.split())
    assert expected in message
    assert len(message) < 700
    assert not (tmp_path / "run").exists()


def test_papers_target_on_incomplete_cases_is_refused_before_training(tmp_path, capsys):
    rows = (f"{row + 0.5},{'' if row % 5 == 0 else row % 7},{row % 2}\n" for row in range(300))
    (tmp_path / "cases.csv").write_text("a,b,label\n" + "".join(rows))
    data = (
        "--data=OwnData",
        f"--data.data_dir={tmp_path / 'cases.csv'}",
        "--data.sources=[{name: a}, {name: b}]",
    )
    message = refusal(capsys, "fit", "--run_dir", tmp_path / "run", "--config=paper", *data)
    assert "data.complete_only" in message
    assert not (tmp_path / "run").exists()


def test_budget_below_the_first_stage_is_refused(tmp_path, capsys):
    tiny.ptbxl(tmp_path)
    message = refusal(capsys, "fit", "--config=ptbxl", f"--data.data_dir={tmp_path}", "--policy.budget=0.5")
    assert "every case pays for I" in message


@pytest.mark.parametrize(
    ("text", "expected"),
    [("polcy: {budget: 2}", "polcy"), ("a: [", "mine.yaml"), ("format_version: 9", "Upgrade")],
)
def test_bad_config_file_is_explained(tmp_path, capsys, text, expected):
    (tmp_path / "mine.yaml").write_text(text)
    assert expected in refusal(capsys, "fit", "--config", tmp_path / "mine.yaml")


def test_certify_needs_a_trained_run(tmp_path, capsys):
    assert "--run_dir" in refusal(capsys, "certify")
    assert "no finished run" in refusal(capsys, "certify", "--run_dir", tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit) as stopped:
        routecert(command, "--help")
    assert stopped.value.code == 0
    assert f"routecert {command}" in capsys.readouterr().out


def test_help_describes_each_option_and_the_chosen_data_set(capsys):
    with pytest.raises(SystemExit):
        routecert("fit", "--config", "ptbxl", "--help")
    text = capsys.readouterr().out
    options = [f"policy.{f.name}" for f in fields(PolicyOptions)]
    options += [f"certification.{f.name}" for f in fields(CertificationOptions)]
    for option in [
        *options,
        "data.data_dir",
        "data.stages",
        "data.masking",
        "completion.latent_size",
        "wandb.mode",
    ]:
        assert re.search(rf"--{option}\+? \S+\s+[^\s(-]", text), option
    assert len(text.splitlines()) < 300


def test_bare_help_lists_the_guarantee_without_torch():
    script = "import sys; sys.modules.update(torch=None, wandb=None); from routecert.cli import run; run()"
    text = subprocess.check_output([sys.executable, "-c", script, "fit", "--help"], text=True)
    for option in ("--run_dir", "--policy.max_mean_cost", "--certification.alpha", "--wandb.mode"):
        assert option in text


def test_flags_beat_configs_in_any_order_and_run_dir_stays_text():
    flags = ["--trainer.max_epochs=2", "--completion.steps=3", "--completion=DiffusionModule"]
    pipeline = pipeline_of(*flags, "--run_dir", "1e3", "--config=ptbxl")
    stored = pipeline.settings.stored
    assert (stored["trainer"]["max_epochs"], stored["completion"]["init_args"]["steps"]) == (2, 3)
    assert pipeline.run.folder.root == Path.cwd() / "1e3"


def test_print_config_gives_a_config_that_loads(tmp_path, capsys):
    with pytest.raises(SystemExit):
        routecert("fit", "--config=ptbxl", "--policy.seed=3", "--print_config")
    (tmp_path / "printed.yaml").write_text(capsys.readouterr().out)
    assert yaml.safe_load((tmp_path / "printed.yaml").read_text())["policy"]["seed"] == 3
    assert pipeline_of(f"--config={tmp_path / 'printed.yaml'}").policy.seed == 3


def test_paper_config_has_none_of_our_additions_even_over_ours():
    ours, paper = (pipeline_of(f"--config={name}") for name in ("ptbxl", "ptbxl_paper"))
    for pipeline in (
        paper,
        pipeline_of("--config=ptbxl", "--config=ptbxl_no_mi_cap", "--config=ptbxl_paper"),
    ):
        assert pipeline.policy == PolicyOptions(name="look_ahead", confidence="completions")
        assert pipeline.certification == replace(pipeline_of("--config=paper").certification, target="label")
    assert paper.settings.training() == ours.settings.training()


def test_v100_is_refused_with_the_remedy_only_where_torch_lacks_its_kernels():
    check_card((7, 0), "V100", ["sm_50", "sm_70", "sm_90"])
    check_card((8, 9), "L40", ["sm_80", "sm_86", "sm_90a"])
    check_card((13, 0), "a later card", ["sm_120", "compute_120"])
    with pytest.raises(InputError, match="TORCH=cu126"):
        check_card((7, 0), "V100", ["sm_75", "sm_80", "sm_120", "compute_120"])
