import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from marl_grid.evaluation.zero_sum import solve_zero_sum

GAMES = {
    "matching pennies": ([[1, -1], [-1, 1]], [1, 1], [1, 1], 0),
    "rock paper scissors": ([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [1, 1, 1], [1, 1, 1], 0),
    "odd or even": ([[-2, 3], [3, -4]], [7, 5], [7, 5], 1 / 12),
    "saddle point": ([[4, 1, -3], [3, 2, 5], [0, 1, 6]], [0, 1, 0], [0, 1, 0], 2),
    "two by four": ([[2, 3, 1, 5], [4, 1, 6, 0]], [5, 2], [0, 5, 2, 0], 17 / 7),
}


@pytest.mark.parametrize("name", GAMES)
def test_textbook_games(name):
    payoffs, rows, columns, value = GAMES[name]
    found = solve_zero_sum(np.array(payoffs, float))
    np.testing.assert_allclose(found.rows, np.divide(rows, sum(rows)), atol=1e-7)
    np.testing.assert_allclose(found.columns, np.divide(columns, sum(columns)), atol=1e-7)
    assert found.value == pytest.approx(value, abs=1e-7)


@given(arrays(int, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-9, 9)))
def test_neither_side_gains_by_leaving(payoffs):
    rows, columns, value = solve_zero_sum(1e-6 * payoffs + 5)
    value = (value - 5) * 1e6
    assert (rows @ payoffs).min() > value - 1e-4 and (payoffs @ columns).max() < value + 1e-4
