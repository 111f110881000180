import numpy as np
import pytest
from scipy import stats

from marl_grid.evaluation.statistics import mean, percent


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
