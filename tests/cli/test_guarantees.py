"""Each certifier on a trained run, through the real loop and command line."""

import json

import pytest

from routecert.certify import load_run
from routecert.run_folder import RunFolder
from tests.runs import QUIET, SIZES, SMALL, certificate_of, refusal, routecert, succeed


def certified(run, *args):
    """The certificate and its family, once it verifies and answers some evaluation cases."""
    succeed("certify", run, *args)
    assert routecert("verify", run) == 0
    certificate, family = load_run(RunFolder(run))
    evaluation = family[certificate.policy_index].of_role("evaluation")
    assert 0 < certificate.answers(evaluation).mean() == certificate.evaluation["answered_fraction"]
    return certificate, family


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ("--config simultaneous", "every pattern at once"),
        ("--config paper", "reference model"),
        ("--config cov", "prediction set"),
        ("--config cov --certification.a_min 0.5", "answers at least 50%"),
        ("--config coarsened", "cell of patterns"),
        ("--certification.cells pooled", "No single pattern"),
        ("--certification.cells global_cutoff", "guarantees nothing"),
        ("--certification.test split --certification.target label", "true label"),
    ],
)
def test_each_guarantee_is_one_option_away(run, args, words):
    assert words in certified(run, *args.split())[0].statement


def test_caps_by_class_and_on_misses_take_the_tasks_class_names(run):
    name = certificate_of(run)["task"]["classes"][0]
    caps = [f"--certification.{option}={json.dumps({name: 0.2})}" for option in ("class_alpha", "miss_cap")]
    certificate, _ = certified(run, *caps)
    assert {entry.alpha for entry in certificate.patterns if entry.emitted_class == name} == {0.2}
    assert certificate.misses[0].true_class == name


@pytest.mark.parametrize("certifier", ["sequential", "simultaneous", "select", "kfold"])
def test_family_of_stopping_cutoffs_is_routed_and_one_is_deployed(run, certifier):
    certificate, family = certified(run, "--config=family", f"--certification.family={certifier}")
    assert len({cases.cost.mean() for cases in family}) > 1
    deployed = family[certificate.policy_index].policy
    assert {entry.cutoff for entry in certificate.patterns} - {None} == {deployed.answer_cutoff}


def test_family_of_budgets_meets_its_aim(run):
    full = certificate_of(run)["evaluation"]["full_cost"]
    budgets = ["--policy.budget=null", f"--policy.family_budgets=[{full / 4}, {full}]"]
    free, _ = certified(run, *budgets, "--certification.family=simultaneous")
    cheap, _ = certified(
        run, *budgets, "--certification.family=simultaneous", "--certification.min_answered=0.05"
    )
    assert (cheap.policy_index, free.policy_index) == (0, 1)


def test_choice_to_buy_on_is_a_member_of_the_family(run):
    mix = certificate_of(run)["calibration"]["patterns"]
    first = next(iter(mix))
    args = [f"--policy.continue_from={json.dumps([first])}", "--certification.family=simultaneous"]
    certificate, (stops, continues) = certified(run, *args)
    pattern = certificate.task.parse_pattern(first)
    assert (stops.terminal == pattern).sum() > (continues.terminal == pattern).sum()


def test_family_is_refused_by_the_blind_certifier_before_training(tmp_path, capsys):
    args = ["--run_dir", tmp_path, *QUIET, *SMALL, "--config=family", "--certification.family=none"]
    assert "certification.family" in refusal(capsys, "fit", *args)
    assert not list(tmp_path.rglob("*.ckpt"))


def test_fit_audits_on_its_own_role(tmp_path):
    sizes = f"--data.sizes={json.dumps(SIZES | {'audit': 500})}"
    succeed("fit", tmp_path, *SMALL, sizes, "--certification.audit_cap=0.25")
    audits = [
        entry["audit"] for entry in certificate_of(tmp_path)["patterns"] if entry["status"] == "certified"
    ]
    assert audits
    assert all(0.1 < audit["label_risk_bound"] <= 0.25 for audit in audits)
    assert routecert("verify", tmp_path) == 0
