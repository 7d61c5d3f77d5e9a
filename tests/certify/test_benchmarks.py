"""Quick, seeded forms of the validity and power benchmarks, and the example."""

import runpy
from dataclasses import replace

import numpy as np
import pytest

from benchmarks import power, validity, validity_auto
from benchmarks.worlds import WORLDS
from tests.conftest import CHECKOUT

HARD, EDGE = WORLDS
HONEST = [
    pytest.param(method, marks=() if method.name.startswith("Default") else pytest.mark.slow)
    for method in validity.METHODS
    if not method.cheats
]


@pytest.mark.parametrize("method", HONEST, ids=lambda m: m.name)
def test_certifier_keeps_its_claim_while_answering(method):
    (result,) = validity.run(HARD, 80, [method])
    assert result.holds
    assert np.mean(result.answered[None]) > 0.1


def test_default_claim_holds_where_three_patterns_of_four_are_on_the_edge():
    names = ("Default", "Default, no tuning cases")
    for result in validity.run(EDGE, 150, [method for method in validity.METHODS if method.name in names]):
        assert ("any", None) in result.claims
        assert result.holds


@pytest.mark.parametrize("method", [m for m in validity.METHODS if m.cheats], ids=lambda m: m.name)
def test_harness_catches_the_cheat(method):
    (result,) = validity.run(EDGE, 300, [method], until_broken=True)
    assert not result.holds


def test_harness_catches_sets_that_cover_too_little():
    (cov,) = (method for method in validity.METHODS if method.name == "Cov")
    lax = replace(cov, options=replace(cov.options, alpha=0.13))
    (result,) = validity.run(EDGE, 60, [lax])
    assert not validity.Result(cov, result.claims).holds


def test_our_test_answers_more_than_every_rival_and_nears_the_best_possible():
    easy = power.synthetic_pools()[0]
    shares = {
        name: np.mean([*map(easy.answered, own)]) for name, own in power.measure(easy, 1000, 30).items()
    }
    assert shares["Ours"] > max(shares[name] for name in power.RIVALS)
    assert shares["Ours"] > 0.9 * easy.best_possible


def test_counterexample_covers_nothing_at_its_pattern(capsys):
    runpy.run_path(CHECKOUT / "examples" / "counterexample.py")
    overall, broken, mended = (
        float(line.split()[-1]) for line in capsys.readouterr().out.splitlines() if "  " in line
    )
    assert broken == 0
    assert [overall, mended] == pytest.approx([0.9, 0.9], abs=0.02)


@pytest.mark.parametrize("name", validity_auto.OTHER_ANSWERS)
def test_claims_hold_for_numbers_and_cascades(name):
    own, cases = validity_auto.fit_frame(0, name)
    certificates = list(validity_auto.redrawn(cases, own.options, 100, 0))
    assert validity_auto.holds(validity_auto.false_claims(certificates, own.options), own.options.delta)
    risks = [certificate.evaluation["selective_risk"] for certificate in certificates]
    assert np.mean(risks) > 0.6 * own.options.alpha  # so a weaker test would break its cap
