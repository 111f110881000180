import numpy as np
import pytest
from scipy import stats

from marl_grid.evaluation.statistics import improvement, mean, percent


def test_a_mean_has_students_interval():
    values = np.random.default_rng(0).normal(size=12)
    assert mean(values) == pytest.approx(
        (values.mean(), *stats.ttest_1samp(values, 0).confidence_interval())
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_intervals_of_a_percentage_cover_the_truth(sign):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        whole = rng.gamma(2, size=200)
        _, low, high = percent(0.1 * whole + rng.normal(size=200), sign * whole)
        covered += low < 10 < high
    assert 930 < covered < 970


@pytest.mark.parametrize("seeds", [3, 8])
@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_intervals_over_seeds_cover_the_truth(seeds, spread):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        luck = spread * rng.normal(size=(seeds, 1)) + rng.normal(size=100)
        _, low, high = mean(luck + 0.1 * rng.normal(size=(seeds, 100)))
        covered += low < 0 < high
    assert 270 < covered < 300


def test_seeds_are_pooled_by_their_interquartile_mean():
    seeds = np.array([1.0, 2, 3, 4, 5, 6, 7, 1000])
    assert mean(seeds[:, None].repeat(5, axis=1)).value == stats.trim_mean(seeds, 0.25) == 4.5


def test_the_probability_of_improvement_is_mann_whitneys():
    first, second = np.array([1, 3, 5, 5]), np.array([2, 5, 0])
    assert improvement(first, second) == pytest.approx(stats.mannwhitneyu(first, second)[0] / 12)
