import numpy as np
import pytest
import torch
from torch.distributions import Categorical as TorchCategorical
from torch.distributions import Normal

from marl_grid.core.draws import Draws
from marl_grid.networks.heads import Categorical, Gaussian

DRAWS = Draws(0, np.arange(20_000))


def test_categorical_samples_its_distribution():
    head, logits = Categorical([3, 2]), torch.tensor([[0.0, 1.0, -1.0, 30.0, 29.0]])
    outputs = logits.repeat(20_000, 1)
    choices, log_prob = head.sample(outputs, head.noise(DRAWS, 1)[:, 0])
    axes = [TorchCategorical(logits=part) for part in logits[0].split([3, 2])]
    for column, axis in zip(choices.T, axes, strict=True):
        assert np.bincount(column) / 20_000 == pytest.approx(axis.probs.numpy(), abs=0.01)
    expected = sum(axis.log_prob(torch.tensor(c)) for axis, c in zip(axes, choices.T, strict=True))
    np.testing.assert_allclose(log_prob, expected, atol=1e-5)
    np.testing.assert_allclose(head.log_prob(outputs, torch.tensor(choices)), expected, atol=1e-5)
    assert head.entropy(logits).item() == pytest.approx(
        sum(a.entropy().item() for a in axes), abs=1e-5
    )
    assert head.best(logits).tolist() == [[1, 0]]


def test_gaussian_samples_its_distribution():
    head, outputs = Gaussian(1), torch.tensor([[0.5, -1.0]]).repeat(20_000, 1)
    choices, log_prob = head.sample(outputs, head.noise(DRAWS, 1)[:, 0])
    normal = Normal(0.5, np.exp(-1))
    assert (choices.mean(), choices.std()) == pytest.approx((0.5, np.exp(-1)), abs=0.01)
    np.testing.assert_allclose(log_prob, normal.log_prob(torch.tensor(choices[:, 0])), atol=1e-5)
    assert head.entropy(outputs)[0].item() == pytest.approx(normal.entropy().item(), abs=1e-6)
