import numpy as np
import pytest
from scipy import stats

from routecert.certify.procedures.ladders import Ladder, Sample, climb, grid, ranked_ladder, tuned_ladder


def sample_of(*groups):
    """From (confidence, right, wrong) counts."""
    confidence = np.concatenate([np.full(right + wrong, value) for value, right, wrong in groups])
    return Sample(confidence, np.concatenate([[False] * r + [True] * w for _, r, w in groups]))


def draw(rng, n, error):
    u = rng.random(n)
    return Sample(1 - u, rng.random(n) < error(u))


LADDER = Ladder(np.array([0.85, 0.75, 0.65, 0.0]), np.array([1, 0, 1, 0]))


def test_share_passes_on_when_its_whole_segment_passes():
    rungs = climb(LADDER, sample_of((0.9, 100, 0)), 0.1, 0.1)
    assert [rung.level for rung in rungs] == [0.05, 0.05, 0.1, 0.1]


def test_failure_forfeits_its_share_and_the_next_start_has_only_its_own():
    rungs = climb(LADDER, sample_of((0.9, 100, 0), (0.8, 0, 10), (0.7, 400, 0)), 0.1, 0.1)
    assert [(r.passed, r.level) for r in rungs] == [(True, 0.05), (False, 0.05), (True, 0.05), (True, 0.05)]


def test_walk_stops_at_the_first_failure_even_if_lower_cutoffs_would_pass():
    ladder = Ladder(LADDER.cutoffs, np.array([1, 0, 0, 0]))
    rungs = climb(ladder, sample_of((0.9, 100, 0), (0.8, 0, 10), (0.7, 10_000, 0)), 0.1, 0.1)
    assert [rung.passed for rung in rungs] == [True, False, False, False]


def test_rungs_chosen_by_rank_hand_nothing_down():
    sample = draw(np.random.default_rng(0), 150, np.zeros_like)
    rungs = climb(ranked_ladder(sample, 0.1, 0.1), sample, 0.1, 0.1)
    assert len(rungs) > 1
    assert sum(rung.level for rung in rungs) == pytest.approx(0.1)


def test_cutoffs_keep_clear_of_observed_and_saturated_confidences():
    confidence = np.concatenate([1 - 6e-8 * np.arange(100).clip(0, 3), np.linspace(0.5, 0.9, 5).repeat(20)])
    guide = Sample(confidence, np.zeros(200, dtype=bool))
    for cutoffs in (grid(guide, 500), ranked_ladder(guide, 0.1, 0.1).cutoffs):
        assert cutoffs[-1] == 0
        assert np.abs(cutoffs[:, None] - confidence).min() > 1e-6


@pytest.mark.parametrize("guided", [True, False])
def test_false_passes_stay_within_delta_when_every_cutoff_is_just_too_risky(guided):
    rng, repeats, false_passes = np.random.default_rng(1), 2000, 0
    several_starts = Ladder(np.linspace(0.7, 0, 15), np.tile([1, 0, 0, 0, 0], 3))
    for _ in range(repeats):
        sample = draw(rng, 190, lambda u: 0.1001)
        ladder = several_starts if guided else ranked_ladder(sample, 0.1, 0.1)
        false_passes += any(rung.passed for rung in climb(ladder, sample, 0.1, 0.1))
    assert 40 < false_passes < stats.binom.isf(1e-3, repeats, 0.1)


@pytest.mark.parametrize("overconfidence", [1, 3])
def test_confidence_helps_to_place_the_starts_where_tuning_cases_are_few(overconfidence):
    rng, answered = np.random.default_rng(3), {0: [], 300: []}

    def drawn(n):
        error = rng.random(n) ** 4 / 2
        return Sample(1 - error / overconfidence, rng.random(n) < error)

    for _ in range(300):
        guide, sample = drawn(30), drawn(100)
        for weight, shares in answered.items():
            rungs = climb(tuned_ladder(guide, 100, 0.1, 0.1, 3, confidence_weight=weight), sample, 0.1, 0.1)
            shares.append(max((rung.n_answered / 100 for rung in rungs if rung.passed), default=0))
    assert np.mean(answered[300]) > np.mean(answered[0]) + 0.02


def test_several_starts_rescue_a_pattern_whose_tuning_cases_flatter_it():
    rng, answered = np.random.default_rng(2), {1: [], 3: []}
    for _ in range(20):
        guide, sample = draw(rng, 2000, lambda u: 0.3 * u**4), draw(rng, 2000, lambda u: 0.6 * u**4)
        for n_starts, shares in answered.items():
            rungs = climb(tuned_ladder(guide, 2000, 0.1, 0.1, n_starts), sample, 0.1, 0.1)
            shares.append(max((1 - rung.cutoff for rung in rungs if rung.passed), default=0))
    assert min(answered[3]) > 0.85
    assert np.mean(answered[3]) >= np.mean(answered[1])
