"""The default claim: every pattern at once, with δ shared by the counts, and guided by planning cases."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.unit_worlds import usual_worlds
from routecert.cases import NO_TARGET
from routecert.certify import CertificationOptions, Risk, certify, certify_table
from routecert.errors import InputError
from routecert.splits import REQUIRED_ROLES, SplitRecord, keep_splits
from routecert.store.verification import mismatches
from routecert.study.resplits import resplit
from tests.certify.synthetic import certified_run, random_cases, routed_cases
from tests.runs import routecert

SIZES = {"tuning": 400, "calibration": 1200, "audit": 600, "evaluation": 300}


class Mine(Risk):
    pass


class Declining(Risk):
    """Its entries show each cell's whole share of δ, where a passed test shows that test's part of it."""

    def certify_cell(self, cell):
        return cell.entry.declined("not tested")


SHARES = {"kind": f"{__name__}.Declining"}


def certified(cases, **options):
    return certify([cases], CertificationOptions(**options))


def table(**sizes):
    pattern = np.repeat(list(sizes), list(sizes.values()))
    return {"pattern": pattern, "confidence": np.full(len(pattern), 0.9), "correct": np.ones(len(pattern))}


def levels(certificate):
    return {entry.title: entry.level for entry in certificate.patterns}


def as_planning(cases):
    return replace(cases, role=np.where(cases.role == "tuning", "planning", cases.role))


def test_routed_cases_and_a_table_get_the_same_claim_by_default():
    of_cases, of_table = certified(random_cases()), certify_table(**table(a=30))
    assert of_cases.options == of_table.options
    for certificate in (of_cases, of_table):
        assert "disagree with the true label. This holds for every pattern at once" in certificate.statement
    assert (of_cases.bill.delta, of_table.bill) == (0.05, None)


@pytest.mark.parametrize(
    ("options", "scope", "target"),
    [
        ({"kind": "cov"}, "pointwise", "label"),
        ({"cells": "global_cutoff"}, "pointwise", "label"),
        ({"audit_cap": 0.3}, "simultaneous", "reference"),
        ({"kind": f"{__name__}.Mine"}, "simultaneous", "label"),
        ({"test": "split"}, "simultaneous", "label"),
        ({"per_unit": "all"}, "simultaneous", "label"),
        ({"prevalence": {"sick": 0.4}}, "simultaneous", "label"),
        *(({"family": name}, "simultaneous", "label") for name in ("sequential", "select", "kfold")),
    ],
    ids=str,
)
def test_no_default_conflicts_with_an_option_that_is_set(options, scope, target):
    certificate = certified(random_cases(sizes=SIZES), **options)
    assert (certificate.guarantee["scope"], certificate.guarantee["target"]) == (scope, target)
    assert certificate.evaluation["answered_fraction"] > 0.2


@pytest.mark.parametrize(
    ("shares", "ratio"), [("by_need", pytest.approx(3**0.5, rel=0.01)), ("by_size", 3), ("equal", 1)]
)
def test_delta_follows_the_counts_and_a_cell_too_thin_to_pass_gets_none(shares, ratio):
    def certified_with(n, **options):
        return certify_table(**table(a=300, b=100, c=n), delta_shares=shares, **options)

    certificate = certified_with(25, **SHARES)
    a, b, c = levels(certificate).values()
    assert (a + b, round(a / b, 9), c) == (pytest.approx(0.1), ratio, None)
    enough = 25 + certificate.patterns[2].n_missing
    assert certified_with(enough).cutoff("c") == 0
    assert certified_with(enough - 1).cutoff("c") == np.inf


def test_cell_that_is_sure_to_pass_leaves_most_of_delta_to_a_thin_one():
    cases = table(sure=1000, thin=100) | {"correct": np.append(np.ones(1000), np.arange(100) >= 5)}
    found = levels(certify_table(**cases, tuning=cases, **SHARES))
    assert found["thin"] > 3 * found["sure"]
    for shares, cutoff in (("by_need", 0), ("by_size", np.inf)):
        certificate = certify_table(**cases, tuning=cases, delta_shares=shares)
        assert (certificate.cutoff("sure"), certificate.cutoff("thin")) == (0, cutoff)


@pytest.mark.parametrize(
    "options", [{}, {"class_alpha": {"sick": 0.2}}, {"miss_cap": {"sick": 0.2}}, {"looks": 2}], ids=str
)
def test_shares_add_up_to_delta_whatever_the_calibration_confidences_and_outcomes(options):
    cases = random_cases(sizes=SIZES)
    tested = cases.role == "calibration"
    flatter = np.where(tested[:, None], 0.25 + cases.probabilities / 2, cases.probabilities)
    other = replace(cases, label=np.where(tested, 1 - cases.label, cases.label), probabilities=flatter)
    certificate = certified(cases, **options, **SHARES)
    assert levels(certified(other, **options, **SHARES)) == levels(certificate)
    spent = [entry.level or 0 for entry in (*certificate.patterns, *certificate.misses)]
    assert sum(spent) == pytest.approx(0.1 / options.get("looks", 1))


def test_share_of_a_cap_on_misses_does_not_follow_the_counts():
    cases = random_cases(sizes=SIZES)
    one_pattern = replace(cases, terminal=np.ones_like(cases.terminal))
    first, second = (certified(each, miss_cap={"sick": 0.2}).misses[0] for each in (cases, one_pattern))
    assert first.level == second.level


def test_shares_of_a_test_of_whole_units_do_not_follow_the_counts():
    cases = usual_worlds()[0].draw(np.random.default_rng(0), tuning=100, calibration=200)
    moved = (cases.role == "calibration") & (np.arange(len(cases)) % 2 == 0)
    other = replace(cases, terminal=np.where(moved, cases.task.full_pattern, cases.terminal))
    assert (
        levels(certified(other, per_unit="all"))["cheap"] == levels(certified(cases, per_unit="all"))["cheap"]
    )


def test_table_of_whole_units_with_no_tuning_table_gives_up_some_units_as_guides():
    certificate = certify_table(**table(a=1000), unit=np.arange(1000) // 5, per_unit="all")
    assert certificate.cutoff("a") == 0
    assert certificate.calibration["n_units"] == 160
    assert "40 calibration units chose the patterns" in certificate.notes[0]


def test_each_policy_of_a_family_shares_its_own_part_by_its_own_counts():
    first = routed_cases([0.9] * 400, terminal=np.repeat([1, 3], [300, 100]))
    second = routed_cases([0.9] * 400, terminal=7)
    options = CertificationOptions(family="simultaneous", max_cost=2, delta_shares="by_size", **SHARES)
    found = levels(certify([first, second], options))
    assert (found["a"], found["a+b"]) == pytest.approx((0.0375, 0.0125))


def test_cell_that_the_guides_show_to_be_hopeless_leaves_most_of_delta_to_a_close_call():
    correct = np.append(np.arange(200) >= 16, np.arange(200) % 2)
    guides = table(close=200, hopeless=200) | {"correct": correct}
    found = levels(certify_table(**table(close=300, hopeless=300), tuning=guides, **SHARES))
    assert found["close"] > 4 * found["hopeless"]


def test_label_certificate_needs_no_reference_decisions(tmp_path):
    cases = random_cases(sizes=SIZES)
    without = replace(cases, reference=np.full(len(cases), NO_TARGET))
    assert certified(without).to_json() == certified(cases).to_json()
    certified_run(tmp_path, as_planning(without))
    assert routecert("resplits", "--run_dir", tmp_path, "--resplits=2", "--certifiers", "all") == 0
    assert routecert("report", tmp_path) == routecert("verify", tmp_path) == 0


def test_planning_cases_guide_as_tuning_cases_do_and_are_never_tested_or_reported():
    cases = random_cases(sizes=SIZES)
    assert certified(as_planning(cases)).to_json() == certified(cases).to_json()
    assert certified(cases).patterns != certified(cases.take(cases.role != "tuning")).patterns
    options = CertificationOptions()
    assert resplit([as_planning(cases)], options, n_resplits=2) == resplit([cases], options, n_resplits=2)


@pytest.mark.parametrize("per_unit", [None, "auto"])
def test_planning_cases_may_repeat_one_another_and_no_held_out_case(per_unit):
    cases = as_planning(random_cases(sizes=SIZES))
    twice = cases.take(np.append(np.arange(400), np.arange(len(cases))))
    certificate = certified(twice, per_unit=per_unit)
    assert (certificate.calibration["n_cases"], certificate.per_unit) == (1200, None)
    for row, role in ((400, "calibration"), (-1, "evaluation")):
        leaked = replace(cases, unit=np.append(cases.unit[row], cases.unit[1:]))
        with pytest.raises(InputError, match=f"both the planning and the {role} role"):
            certified(leaked, per_unit=per_unit)


def test_planning_units_with_many_cases_bring_no_test_of_whole_units_to_single_cases():
    cases = usual_worlds()[0].draw(np.random.default_rng(0), planning=200, tuning=50, calibration=100)
    is_first = np.isin(np.arange(len(cases)), np.unique(cases.unit, return_index=True)[1])
    assert certified(cases).per_unit == "all"
    assert certified(cases.take(is_first | (cases.role == "planning"))).per_unit is None


@pytest.mark.parametrize(("training", "n_found"), [("case0", 0), ("another", 1)])
def test_verify_finds_a_planning_case_that_is_no_training_case(tmp_path, training, n_found):
    cases = random_cases(sizes={"planning": 1, "tuning": 50, "calibration": 50, "evaluation": 50})
    ids = {role: cases.of_role(role).case_id.tolist() for role in REQUIRED_ROLES}
    ids |= {"reference": [training], "completion": ["one more"]}
    keep_splits(tmp_path / "splits.json", SplitRecord(ids, ids, "hash"))
    run = certified_run(tmp_path, cases)
    found = mismatches(run, run.certificate)
    assert len(found) == n_found
    assert all("planning case 'case0'" in line for line in found)
