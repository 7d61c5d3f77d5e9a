import numpy as np
import pytest

from routecert.datamodules import Cube, Simulated, Synergy
from routecert.errors import InputError
from tests.datamodules.reading import cases_of


def posterior_of(mixture, values, *names):
    observed = np.isin(mixture.task.names, names)
    return mixture.posterior(values, np.broadcast_to(observed, values.shape[:2]))


@pytest.mark.parametrize("module", [Simulated, Cube, Synergy])
def test_true_risk_from_the_posterior_matches_fresh_labels_at_any_pattern(module):
    mixture, rng = module().mixture, np.random.default_rng(0)
    values, components = mixture.draw(10_000, rng)
    observed = rng.random(values.shape[:2]) < 0.5
    posterior = mixture.posterior(np.where(observed[..., None], values, np.nan), observed)
    wrong = posterior.argmax(axis=1) != mixture.labels[components]
    assert wrong.mean() == pytest.approx(1 - posterior.max(axis=1).mean(), abs=0.012)


def test_a_fifth_of_simulated_cases_need_the_pair():
    mixture = Simulated().mixture
    values, _ = mixture.draw(5000, np.random.default_rng(0))
    resolved = [
        posterior_of(mixture, values, "thermal", name).max(axis=1) > 0.6 for name in mixture.task.names
    ]
    by_pair = posterior_of(mixture, values, "thermal", "strain", "vibration").max(axis=1) > 0.6
    assert (by_pair & ~np.any(resolved, axis=0)).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("mass", [0, 0.3, 1])
def test_synergy_has_the_given_mass_where_only_the_pair_gains(mass):
    mixture = Synergy(pair_mass=mass).mixture
    values, _ = mixture.draw(5000, np.random.default_rng(0))
    singles = [posterior_of(mixture, values, "context", name).max(axis=1) for name in mixture.task.names]
    by_pair = posterior_of(mixture, values, "context", "left", "right").max(axis=1) > 0.99
    assert (by_pair & (np.max(singles, axis=0) < 0.501)).mean() == pytest.approx(mass, abs=0.02)


def test_cube_puts_the_bits_of_the_class_at_its_offset():
    data = Cube()
    sixth = [case for case in cases_of(data, "reference").values() if case["label"] == 6]
    values = np.array([[case[name][0] for name in data.task.names] for case in sixth])
    assert values.mean(axis=0) == pytest.approx([0.5] * 6 + [0, 1, 1] + [0.5] * 11, abs=0.04)
    assert values.std(axis=0) == pytest.approx([0.3] * 6 + [0.1] * 3 + [0.3] * 11, abs=0.03)


def test_roles_are_drawn_apart_and_declared_simulated():
    data = Simulated(sizes={"reference": 40, "calibration": 40})
    other = Simulated(sizes={"reference": 40, "audit": 9})
    np.testing.assert_equal(cases_of(data, "reference"), cases_of(other, "reference"))
    cases = cases_of(data, "reference", "calibration")
    assert len({case["xray"].tobytes() for case in cases.values()}) == 80
    assert data.splits.population.simulated


@pytest.mark.parametrize("options", [{"sizes": {"test": 5}}, {"sizes": {"tuning": 0}}, {"pair_mass": 2}])
def test_bad_option_is_named(options):
    with pytest.raises(InputError, match=f"data.{next(iter(options))}"):
        Synergy(**options)
