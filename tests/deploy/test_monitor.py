from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from routecert.certify import Certificate
from routecert.certify.entries import MissEntry
from routecert.deploy import Monitor
from routecert.deploy.evidence import evidence_against, first_alarm


def first_alarms(risks, threshold, streams=400):
    events = risks > np.random.default_rng(0).random((len(risks), streams)).T
    return np.array([first_alarm(evidence_against(0.1, own), threshold) or np.inf for own in events])


def test_evidence_has_expectation_one_at_the_cap():
    paths = np.array(list(product([False, True], repeat=8)))
    values = np.array([evidence_against(0.1, path) for path in paths])
    assert np.where(paths, 0.1, 0.9).prod(axis=1) @ values == pytest.approx([1] * 9)


def test_false_alarms_stay_under_delta_over_ten_thousand_looks():
    assert 0 < np.isfinite(first_alarms([0.1] * 10_000, 1 / 0.1)).mean() < 0.1


def test_doubled_risk_is_caught_within_two_hundred_outcomes_with_eight_patterns():
    assert np.median(first_alarms([0.2] * 400, 8 / 0.1)) <= 200


def test_a_long_good_record_does_not_hide_a_late_change():
    assert np.median(first_alarms([0.05] * 5000 + [0.2] * 1000, 3 / 0.1)) - 5000 < 400


@pytest.fixture
def certificate(trained):
    return Certificate.load(trained / "certificate.json")


def test_delta_is_split_and_an_alarm_stays_with_its_pattern(certificate):
    monitor = Monitor(certificate)
    first, second = list(monitor.risk)[:2]
    assert monitor.threshold == len(monitor.risk) / 0.1
    for outcome in ["worn"] * 10 + ["intact"] * 500:
        monitor.see_outcome(first, "intact", outcome)
        monitor.see_outcome(second, "intact", "intact")
    assert 1 < monitor.risk[first].alarm_at <= 10
    assert monitor.risk[second].alarm_at is None


def test_drift_is_raised_by_a_new_mix_but_not_by_one_within_calibration_noise(certificate):
    counts = certificate.calibration["patterns"]
    names, rng = sorted(counts, key=counts.get, reverse=True), np.random.default_rng(0)

    def drifts(factor, n):
        weights = np.array([counts[name] * (factor if name == names[0] else 1) for name in names])
        monitor = Monitor(certificate)
        for name in rng.choice(names, n, p=weights / weights.sum()):
            monitor.see_route(str(name))
        return monitor.mix[names[0]].alarm_at is not None

    assert not drifts(1.15, 10_000)
    assert drifts(0.3, 1000)


def watched(certificate, risks_by_visit, seed, n_units=300, known=1.0):
    """All first visits come before all second ones, and the monitor is read once the window has closed."""
    rng, monitor = np.random.default_rng(seed), Monitor(certificate)
    entry = next(iter(monitor.risk))
    for (visit, risk), unit in product(enumerate(risks_by_visit), range(n_units)):
        monitor.see_row(case := f"{unit}-{visit}", entry, entry, "intact", "", f"patient {unit}")
        if rng.random() < known:
            monitor.see_result(case, "worn" if rng.random() < risk else "intact")
    return monitor.risk[entry].verdict


def test_units_count_by_all_their_visits(certificate):
    """A random visit errs 6%, then 10% as the cap allows, and then 30%."""
    for risks, most in (([0.18, 0.03, 0.03, 0.03, 0.03], 0), ([0.38, 0.03, 0.03, 0.03, 0.03], 2)):
        assert [watched(certificate, risks, seed) for seed in range(20)].count("alarm") <= most
    assert {watched(certificate, [0.03, *[0.3675] * 4], seed) for seed in range(10)} == {"alarm"}


def test_few_known_outcomes_are_no_clean_bill(certificate):
    assert "no alarm" not in {watched(certificate, [0.4], seed, known=0.2) for seed in range(10)}
    assert watched(certificate, [0.02], 0, n_units=10) == "cannot tell"
    assert watched(certificate, [0.02], 0) == "no alarm"


@pytest.mark.parametrize(("missed", "verdict"), [(0.05, "no alarm"), (0.6, "alarm")])
def test_cap_on_misses_is_watched_while_the_cap_on_errors_holds(certificate, missed, verdict):
    monitor = Monitor(replace(certificate, misses=[MissEntry("worn", 0.1, 0.0, 100, 0, 0.02)]))
    entry, rng = next(iter(monitor.risk)), np.random.default_rng(0)
    for case in range(1000):
        truth = "worn" if case % 10 == 0 else "intact"
        monitor.see_row(str(case), entry, entry, "intact" if rng.random() < missed else truth, "")
        monitor.see_result(str(case), truth)
    assert (monitor.risk[entry].verdict, monitor.risk["missed worn"].verdict) == ("no alarm", verdict)
