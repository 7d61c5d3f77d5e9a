"""What `fit` says beyond the certificate."""

from dataclasses import replace

import numpy as np
import pytest

from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions, certify
from routecert.report.summary import print_run
from routecert.splits import Population
from routecert.task import Source, Task

TASK = Task(tuple(Source(f"s{index}") for index in range(12)), ("well", "ill"))


def routed(n=4000, wrong=0.02, terminal=1, ill=0.5, untrue=0.0, rule=None):
    """`wrong` of the predictions differ from the reference, and `untrue` of those from the label."""
    random, names, zeros = np.random.default_rng(0), np.arange(n).astype(str), np.zeros(n, dtype=np.int64)
    prediction = random.random(n) < ill
    reference = prediction ^ (random.random(n) < wrong)
    confidence = random.uniform(0.6, 1, n)
    of_ill = np.where(prediction, confidence, 1 - confidence)
    return RoutedCases(
        *(TASK, PolicyRecord("policy", {"rule": rule or {}}), Population(), names, names),
        role=np.repeat(["calibration", "evaluation"], n // 2),
        start=zeros,
        available=zeros + TASK.full_pattern,
        route=(zeros + terminal)[:, None],
        terminal=zeros + terminal,
        cost=np.bitwise_count(zeros + terminal).astype(float),
        probabilities=np.stack([1 - of_ill, of_ill], axis=1),
        residual_size=zeros + 1,
        reference=reference.astype(np.int64),
        label=(reference ^ (random.random(n) < untrue)).astype(np.int64),
    )


def summary(capsys, cases, aims=None, **options):
    certificate = certify([cases], CertificationOptions(**options))
    print_run(replace(certificate, provenance={"policy_options": aims or {}}), cases)
    return capsys.readouterr().out


def test_error_against_the_true_label_is_printed_though_the_reference_is_the_target(capsys):
    cases = routed(untrue=0.2)
    text, held = summary(capsys, cases, target="reference"), cases.of_role("evaluation")
    assert f"right in {(held.reference == held.label).mean():.1%} of 2000 cases" in text
    assert (
        f"{(held.prediction != held.label).mean():.1%} of the answers are wrong. The certificate does not"
        in text
    )
    assert "Cause" not in text


@pytest.mark.parametrize(
    ("shape", "cause", "remedy"),
    [
        ({"wrong": 0.3}, "a weak model", "--config auto"),
        ({"terminal": np.arange(4000) % 1000 + 1}, "scattered patterns", "--config auto"),
        ({"n": 30}, "too few cases", "data.shares"),
        ({"terminal": 0, "wrong": 0.5}, "nothing bought", "policy.max_mean_cost"),
    ],
)
def test_run_that_certifies_little_names_its_one_cause_in_few_lines(capsys, shape, cause, remedy):
    lines = summary(capsys, routed(**shape)).splitlines()
    (line,) = (line for line in lines if "Cause" in line)
    assert cause in line
    assert remedy in line
    assert len(lines) < 30  # with the table of true classes


def test_thin_patterns_are_one_line(capsys):
    text = summary(capsys, routed(terminal=np.arange(4000) % 1000 + 1))
    assert "995 more patterns decline, with 1,990 calibration cases in all" in text


def test_class_that_is_never_answered_gets_the_cases_that_it_takes(capsys):
    cases = routed(ill=0.005, wrong=0)
    needed = np.ceil(22 * 2000 / cases.of_role("calibration").reference.sum())
    assert (
        f"No answer of ill is certified. Even with no error, it takes about {needed:.0f} calibration"
        in summary(capsys, cases, class_alpha={"well": 0.05})
    )


def test_frontier_is_printed_and_aims_that_fail_are_named(capsys):
    plan = {"name": "planner", "forecast": [1.0, 0.7], "frontier": [[1.0, 0.7], [6.0, 0.75]]}
    text = summary(capsys, routed(rule=plan), {"min_answered": 0.9})
    assert [line.split() for line in text.splitlines() if "this plan  " in line] == [
        ["this", "plan", "1", "70.0%"]
    ]
    assert "90.0% answered is out of reach" in text
    assert "the mean cost is 2, above 1.5" in summary(capsys, routed(terminal=3), {"max_mean_cost": 1.5})
    assert "aim" not in summary(capsys, routed(), {"max_mean_cost": 1.5})
