"""No certificate depends on the order of the rows, and sorted rows get no more false ones."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.unit_worlds import LARGE_UNITS_ERR
from benchmarks.validity_claims import sorted_rows
from routecert.cases import PolicyRecord
from routecert.certify import CertificationOptions, certify, certify_table
from routecert.study.resplits import resplit
from tests.certify.synthetic import random_cases, routed_cases


def shuffled(family, seed):
    order = np.random.default_rng(seed).permutation(len(family[0]))
    return [cases.take(order) for cases in family]


@pytest.mark.parametrize("digits", [1, 12])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"test": "split"},
        {"family": "select"},
        {"family": "kfold"},
        {"prevalence": {"sick": 0.3}, "bill_delta": 0.05},
    ],
    ids=str,
)
def test_shuffled_and_renumbered_rows_get_the_same_certificate(options, digits):
    cases = random_cases(sizes={"calibration": 1500, "evaluation": 300})
    cases = replace(cases, probabilities=cases.probabilities.round(digits), cost=cases.cost / 7)
    other = replace(cases, policy=PolicyRecord("other"), terminal=cases.terminal | 3)
    family, options = [cases, other][: 1 + ("family" in options)], CertificationOptions(0.15, **options)
    renumbered = [replace(each, case_id=cases.case_id, unit=cases.unit) for each in shuffled(family, 0)]
    certificate = certify(family, options)
    assert certificate.calibration["answered_fraction"] > 0.3
    assert certify(renumbered, options).to_json() == certificate.to_json()


@pytest.mark.parametrize("per_unit", ["one", "all"])
def test_shuffled_cases_of_units_get_the_same_certificate_and_resplits(per_unit):
    family = [LARGE_UNITS_ERR.draw(np.random.default_rng(0), calibration=300, evaluation=100)]
    options = CertificationOptions(0.2, per_unit=per_unit, bill_delta=0.05, miss_cap={"sick": 0.3})
    certificate = certify(family, options)
    assert certificate.bill.answered_bound > 0.3
    assert certify(shuffled(family, 0), options).to_json() == certificate.to_json()
    assert resplit(shuffled(family, 0), options, n_resplits=2) == resplit(family, options, n_resplits=2)


def test_table_with_ties_and_no_units_gets_the_same_certificate_in_any_order():
    rng = np.random.default_rng(0)
    confidence = rng.choice([0.6, 0.8, 1.0], 600)
    correct, certificates = rng.random(600) < 0.5 + 0.48 * confidence, []
    for order in (np.arange(600), np.argsort(correct), np.argsort(~correct)):
        certificates.append(certify_table(["p"] * 600, confidence[order], correct[order]).to_json())
    assert certificates[0]["patterns"][0]["status"] == "certified"
    assert certificates[0] == certificates[1] == certificates[2]


@pytest.mark.parametrize("options", [{}, {"test": "split"}, {"family": "select"}], ids=str)
def test_with_one_confidence_no_seed_passes_more_errors_than_the_whole_sample_allows(options):
    """20 errors in 260 is the first count that the exact test of all the cases refuses."""

    def n_passing(n_errors):
        cases = routed_cases([0.9] * 260, np.arange(260) < n_errors)
        tries = (certify([cases], CertificationOptions(seed=seed, **options)) for seed in range(20))
        return sum(each.patterns[0].status == "certified" for each in tries)

    assert n_passing(20) == 0
    assert n_passing(10) >= 18


def test_sorted_rows_get_few_false_certificates_and_would_get_many_if_divided_by_position():
    def false_share(**options):
        return np.mean([sorted_rows(np.random.default_rng(seed), 3, **options)[0] for seed in range(150)])

    assert false_share(test="split") < 0.1 < 0.15 < false_share(by_position=True)
