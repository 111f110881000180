import numpy as np
import pytest

from marl_grid.core.arrays import Ratio
from marl_grid.evaluation.statistics import Estimate, mean
from marl_grid.reproduction.claims import difference, over_seeds, positive, span


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_difference_of_ratios_is_paired(seeds):
    rng = np.random.default_rng(0)
    weight = rng.integers(1, 20, (seeds, 400)).astype(float)
    luck = rng.normal(5, 3, weight.shape)
    first = Ratio(weight * (luck + 0.1 + rng.normal(0, 0.01, weight.shape)), weight)
    second = Ratio(weight * luck, weight)
    found = difference(first, second)
    assert found.value == pytest.approx((first.by_seed() - second.by_seed()).mean())
    assert 0.09 < found.low < found.value < found.high < 0.11


def test_with_equal_weights_it_is_the_mean_of_the_differences():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 50))
    found = difference(Ratio.per_episode(first), Ratio.per_episode(second), scale=100)
    assert found == pytest.approx(mean(100 * (first - second)))


def test_a_direction_needs_every_interval_above_zero():
    clear, unclear = Estimate(2, 1, 3), Estimate(2, -1, 5)
    assert positive([clear, clear]) == "reproduced"
    assert positive([clear, unclear]) == "not reproduced"
    assert positive([over_seeds(np.array([2.0]))]) == "not reproduced"


def test_a_span_names_its_ends():
    cases = {"b": Estimate(2, 1, 3), "c": Estimate(9, 8, 10), "a": Estimate(-1, -2, 0)}
    assert span(cases, 0, "%") == "a: -1% (-2 to 0) … c: 9% (8 to 10)"
