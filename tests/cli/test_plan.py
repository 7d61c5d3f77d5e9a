import json

import numpy as np
import pytest

from routecert.certify import CertificationOptions
from tests.certify.synthetic import certified_run, routed_cases
from tests.runs import refusal, routecert


def planned(capsys, *args):
    assert routecert("plan", *args, "--json") == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ("", "22 error-free"),
        ("--patterns 8", "42 error-free"),
        ("--patterns 8 --policies 20", "71 error-free"),
        ("--patterns 8 --policies 20 --sequential", "42 error-free"),
        ("--patterns 8 --continue_from 8", "+53 of them"),
    ],
)
def test_plan_gives_the_papers_counts(capsys, args, expected):
    assert routecert("plan", "--alpha", 0.1, "--delta", 0.1, *args.split()) == 0
    assert expected in capsys.readouterr().out


def test_planned_answers_pass_as_often_as_promised(capsys):
    plan = planned(capsys, "--risk", 0.05, "--power", 0.8, "--share", 0.25)
    errors = np.random.default_rng(0).binomial(plan["answers"], 0.05, 100_000)
    assert 0.795 < (errors <= plan["allowed_errors"]).mean() < 0.84
    assert plan["calibration_cases"] == 4 * plan["answers"]


def test_plan_of_a_run_counts_what_each_declined_pattern_lacks(tmp_path, capsys):
    certified_run(
        tmp_path,
        routed_cases([0.9] * 100, terminal=np.repeat([1, 7], [90, 10])),
        CertificationOptions(scope="pointwise"),
    )
    unused, row = planned(capsys, "--run_dir", tmp_path)["declined"]
    assert (unused["pattern"], unused["n_missing"]) == ("a+b", None)
    assert (row["pattern"], row["n_missing"], row["calibration_cases"]) == ("a+b+c", 12, 120)
    assert routecert("plan", "--run_dir", tmp_path) == 0
    assert "120" in capsys.readouterr().out


@pytest.mark.parametrize(
    "args",
    [
        "--alpha nan",
        "--delta 1",
        "--patterns 0",
        "--risk 0.1",
        "--share 0",
        "--alhpa 1",
        "--alpha 0.2 --run_dir x",
    ],
)
def test_bad_option_is_named(capsys, args):
    assert args.split()[0] in refusal(capsys, "plan", *args.split())
