from itertools import product

import numpy as np
import pytest

from routecert.certify import Certificate
from routecert.deploy import Monitor
from routecert.deploy.evidence import Evidence


def first_alarms(risks, threshold, streams=400):
    rng, evidence = np.random.default_rng(0), Evidence(np.full(streams, 0.1))
    alarms = np.full(streams, np.inf)
    for look, risk in enumerate(risks, 1):
        alarms[(evidence.update(rng.random(streams) < risk) >= threshold) & np.isinf(alarms)] = look
    return alarms


def test_evidence_has_expectation_one_at_the_cap():
    paths = np.array(list(product([False, True], repeat=8)))
    evidence = Evidence(np.full(len(paths), 0.1))
    values = [evidence.update(events) for events in paths.T]
    assert [np.where(paths, 0.1, 0.9).prod(axis=1) @ value for value in values] == pytest.approx([1] * 8)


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
