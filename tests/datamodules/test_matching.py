import numpy as np
import pytest

from routecert.datamodules.roles.matching import matched_sample, matching_weights


@pytest.fixture
def population():
    """Two overlapping traits, and an eligible part that has too little of the first."""
    rng = np.random.default_rng(0)
    first = rng.random(8000) < 0.3
    traits = np.column_stack([first, rng.random(8000) < np.where(first, 0.6, 0.2)])
    return np.arange(8000).astype(str), traits, rng.random(8000) < np.where(first, 0.4, 0.8)


def test_weights_give_the_eligible_rows_the_mix_of_all_rows(population):
    _, traits, eligible = population
    weights = matching_weights(traits, eligible)
    assert weights @ traits == pytest.approx(traits.mean(axis=0), abs=1e-6)
    assert weights.sum() == pytest.approx(1)
    assert not weights[~eligible].any()


def test_a_trait_that_no_eligible_row_has_is_left_unmatched(population):
    _, traits, eligible = population
    with_absent = np.column_stack([traits, ~eligible])
    assert matching_weights(with_absent, eligible) == pytest.approx(matching_weights(traits, eligible))


def test_sample_is_eligible_distinct_and_closer_to_the_whole_than_an_even_draw(population):
    ids, traits, eligible = population
    rows = matched_sample(ids, traits, eligible, 2000, seed=0).astype(int)
    assert len(set(rows)) == 2000
    assert eligible[rows].all()
    assert traits[rows].mean(axis=0) == pytest.approx(traits.mean(axis=0), abs=0.025)
    assert traits[eligible, 0].mean() < traits[:, 0].mean() - 0.1


def test_sample_depends_on_the_seed_and_not_on_the_order_of_rows(population):
    chosen = set(matched_sample(*population, 500, seed=0))
    assert set(matched_sample(*(column[::-1] for column in population), 500, seed=0)) == chosen
    assert set(matched_sample(*population, 500, seed=1)) != chosen
