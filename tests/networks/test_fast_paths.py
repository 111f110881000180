"""Each fast path against the plain way to the same numbers."""

import numpy as np
import pytest
import torch

from marl_grid.envs.meters.profile import _sorted
from marl_grid.networks.architectures import MLP, Layers, outputs_of, torch_seed
from marl_grid.networks.heads import Categorical
from marl_grid.networks.repeats import once_each


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize(("hidden", "outputs"), [([], 3), ([64, 64], 1), ([70, 5, 20], 33)])
def test_dense_layers_give_the_outputs_and_gradients_of_torch(hidden, outputs, by_column):
    with torch_seed(0):
        network, rows = MLP(hidden=hidden).layers(17, outputs), torch.randn(2051, 17)
    rows = (rows.T.contiguous().T if by_column else rows).requires_grad_()
    plain, fast = Layers(*network)(rows), network(rows)
    expected, found = (
        torch.autograd.grad(result.square().mean(), [rows, *network.parameters()])
        for result in (plain, fast)
    )
    torch.testing.assert_close([fast, *found], [plain, *expected])
    acted = outputs_of(network.eval(), rows.detach().numpy())
    torch.testing.assert_close(torch.tensor(acted), plain)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 28, 47, 48, 64, 65])
def test_columns_are_sorted(count):
    values = np.random.default_rng(0).integers(50, size=(count, 300)).astype(np.float32)
    assert np.array_equal(_sorted(torch.from_numpy(values)), np.sort(values, axis=0))


def test_the_best_option_is_the_first_of_the_highest():
    scores = np.random.default_rng(0).integers(4, size=(100, 9)).astype(np.float32)
    expected = np.stack([scores[:, :6].argmax(axis=1), scores[:, 6:].argmax(axis=1)], axis=1)
    assert np.array_equal(Categorical([6, 3]).best(torch.from_numpy(scores)), expected)


@pytest.mark.parametrize("count", [0, 1, 500])
def test_equal_rows_are_scored_once(count):
    rng, asked = np.random.default_rng(0), []
    rows = rng.random((20, 7), np.float32)[rng.integers(20, size=count)]
    scores = once_each(lambda some: asked.append(len(some)) or some.sum(axis=1), rows)
    assert np.array_equal(scores, rows.sum(axis=1)) and asked == [min(count, 20)]
